//! Agreeing on one direction's terms.
//!
//! Each end sends its four packets without waiting for answers, and is ready when it has the other's. Both
//! take the same minimums. So connecting needs no help from the listener, and accepting none from the client.

use super::layout::LARGEST_MESSAGE;
use super::packet::{ACK, ATTR_INFO, DRING_REG, INFO, NACK, Packet, RDX, VER_INFO};
use crate::error::violation;
use crate::{Error, Result};

const MAJOR: u64 = 1;
const MINOR: u64 = 0;
const ORDER: [u16; 4] = [VER_INFO, ATTR_INFO, DRING_REG, RDX];

/// The sizes that both ends allow, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Of a message.
    #[doc(alias = "mtu")]
    pub message: usize,
    /// Of a frame of [segments](crate::Frame::segments). Zero if either end has no segmentation offload.
    pub offload: usize,
}

/// What one end brings.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Offer {
    pub(crate) limits: Limits,
    /// A sender's ring in bytes, or the number of a receiver's buffers.
    pub(crate) ring: usize,
    /// What a sender's ring may grow to.
    pub(crate) grown: usize,
}

#[derive(Debug)]
pub(crate) struct Handshake {
    ours: Offer,
    theirs: Offer,
    heard: usize,
    acknowledged: usize,
}

impl Handshake {
    pub(crate) fn new(ours: Offer) -> Self {
        Self {
            ours,
            theirs: Offer::default(),
            heard: 0,
            acknowledged: 0,
        }
    }

    pub(crate) fn greeting(&self) -> [Packet; 4] {
        let Offer {
            limits,
            ring,
            grown,
        } = self.ours;
        [
            Packet::new(INFO, VER_INFO, [MAJOR, MINOR]),
            Packet::new(
                INFO,
                ATTR_INFO,
                [limits.message as u64, limits.offload as u64],
            ),
            Packet::new(INFO, DRING_REG, [ring as u64, grown as u64]),
            Packet::new(INFO, RDX, [0; 2]),
        ]
    }

    pub(crate) fn ours(&self) -> Offer {
        self.ours
    }

    /// Once it is complete.
    pub(crate) fn theirs(&self) -> Option<Offer> {
        (self.heard == ORDER.len()).then_some(self.theirs)
    }

    pub(crate) fn agreed(&self) -> Limits {
        let (ours, theirs) = (self.ours.limits, self.theirs.limits);
        Limits {
            message: ours.message.min(theirs.message),
            offload: ours.offload.min(theirs.offload),
        }
    }

    /// The answer to a packet that was refused, if it needs one.
    pub(crate) fn refusal(packet: Packet) -> Option<Packet> {
        let fields = if packet.envelope == VER_INFO {
            [MAJOR, MINOR]
        } else {
            [0; 2]
        };
        (packet.kind == INFO).then_some(Packet::new(NACK, packet.envelope, fields))
    }

    /// Returns the answer, if it needs one.
    pub(crate) fn hear(&mut self, packet: Packet) -> Result<Option<Packet>> {
        let Packet {
            kind,
            envelope,
            fields,
        } = packet;
        let is_step = |step: usize| ORDER.get(step) == Some(&envelope);
        if kind == ACK && is_step(self.acknowledged) {
            self.acknowledged += 1;
            return Ok(None);
        }
        if envelope == VER_INFO && [INFO, NACK].contains(&kind) && fields[0] != MAJOR {
            return Err(Error::Version {
                ours: MAJOR,
                theirs: fields[0],
            });
        }
        if kind == NACK {
            return Err(violation!(
                "it refused the handshake's packet with envelope {envelope}"
            ));
        }
        if kind != INFO || !is_step(self.heard) {
            return Err(violation!("it sent {packet} out of turn"));
        }
        let [first, second] = fields.map(|field| usize::try_from(field).unwrap_or(usize::MAX));
        let answer = match envelope {
            VER_INFO => [MAJOR, MINOR],
            ATTR_INFO if first == 0 || first.max(second) > LARGEST_MESSAGE => {
                return Err(violation!("its limits are {first} and {second} bytes"));
            }
            ATTR_INFO => {
                self.theirs.limits = Limits {
                    message: first,
                    offload: second,
                };
                [self.agreed().message as u64, self.agreed().offload as u64]
            }
            DRING_REG => {
                (self.theirs.ring, self.theirs.grown) = (first, second);
                fields
            }
            _ => [0; 2],
        };
        self.heard += 1;
        Ok(Some(Packet::new(ACK, envelope, answer)))
    }
}
