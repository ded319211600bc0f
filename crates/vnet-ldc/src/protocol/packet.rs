//! Control packets.

pub(crate) const PACKET: usize = 64;

/// A packet's type and subtype.
pub(crate) type Kind = [u8; 2];
pub(crate) const INFO: Kind = [1, 1];
pub(crate) const ACK: Kind = [1, 2];
pub(crate) const NACK: Kind = [1, 4];
pub(crate) const DATA_INFO: Kind = [2, 1];
pub(crate) const DATA_ACK: Kind = [2, 2];

pub(crate) const VER_INFO: u16 = 1;
pub(crate) const ATTR_INFO: u16 = 2;
pub(crate) const DRING_REG: u16 = 3;
pub(crate) const RDX: u16 = 5;
const LANES: u16 = 0x20;
const DRING_DATA: u16 = 0x42;
const DESCRIPTORS: u16 = 0x50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packet {
    pub(crate) kind: Kind,
    pub(crate) envelope: u16,
    pub(crate) fields: [u64; 2],
}

impl Packet {
    pub(crate) const LANES: Self = Self::new(INFO, LANES, [u64::from_le_bytes(*b"vnet-ldc"), 0]);
    pub(crate) const START: Self = Self::new(DATA_INFO, DRING_DATA, [0; 2]);
    pub(crate) const TAKEN: Self = Self::new(DATA_ACK, DRING_DATA, [0; 2]);

    /// For the record that ends there.
    pub(crate) fn fds(end: u64) -> Self {
        Self::new(DATA_INFO, DESCRIPTORS, [end, 0])
    }

    pub(crate) const fn new(kind: Kind, envelope: u16, fields: [u64; 2]) -> Self {
        Self {
            kind,
            envelope,
            fields,
        }
    }

    pub(crate) fn encode(self) -> [u8; PACKET] {
        let mut bytes = [0; PACKET];
        bytes[..2].copy_from_slice(&self.kind);
        bytes[2..4].copy_from_slice(&self.envelope.to_le_bytes());
        bytes[8..24].copy_from_slice(self.fields.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8; PACKET]) -> Self {
        let field = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]));
        Self::new(
            [bytes[0], bytes[1]],
            u16::from_le_bytes([bytes[2], bytes[3]]),
            [field(8), field(16)],
        )
    }
}

impl std::fmt::Display for Packet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ([kind, subtype], envelope) = (self.kind, self.envelope);
        write!(
            f,
            "a packet of type {kind}, subtype {subtype} and envelope {envelope:#x}"
        )
    }
}
