//! Packets, and the keys and routes that they are sealed under.
//!
//! A packet is a header and a payload. The gateway fills in the header's last two fields, encrypts the payload
//! and adds a tag, which covers the header too.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};

/// The packet's number in 8 bytes, then its key's generation and its route in 4 each.
pub const HEADER: usize = 16;
pub const TAG: usize = 16;
const DESTINATIONS: usize = 256;

/// Both ends derive every generation from it.
pub type Secret = [u8; 32];

pub struct Tables {
    pub generation: u32,
    cipher: Aes256Gcm,
    routes: Vec<u32>,
}

pub fn header(number: u64) -> [u8; HEADER] {
    u128::from(number).to_le_bytes()
}

/// The number, generation and route.
pub fn fields(packet: &[u8]) -> Result<(u64, u32, u32)> {
    let header = u128::from_le_bytes(*packet.first_chunk().context("a packet has no header")?);
    Ok((header as u64, (header >> 64) as u32, (header >> 96) as u32))
}

impl Tables {
    pub fn new(secret: &Secret, generation: u32) -> Self {
        let key: [u8; 32] = Sha256::new()
            .chain_update(secret)
            .chain_update(generation.to_le_bytes())
            .finalize()
            .into();
        Self {
            generation,
            cipher: Aes256Gcm::new(&key.into()),
            routes: (0..DESTINATIONS as u32)
                .map(|destination| destination.wrapping_mul(generation) % 61)
                .collect(),
        }
    }

    fn route(&self, number: u64) -> u32 {
        self.routes[number as usize % DESTINATIONS]
    }

    /// Returns the tag. The nonce is the packet's number and generation, which the peer never repeats.
    pub fn seal(&self, packet: &mut [u8]) -> Result<[u8; TAG]> {
        let (number, ..) = fields(packet)?;
        let (header, payload) = packet.split_at_mut(HEADER);
        header[8..].copy_from_slice(
            [self.generation, self.route(number)]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        let tag =
            self.cipher
                .encrypt_inout_detached(header[..12].try_into()?, header, payload.into());
        Ok(tag
            .map_err(|_| anyhow!("packet {number} is too long"))?
            .into())
    }

    /// Returns the payload.
    pub fn open<'a>(&self, packet: &'a mut [u8]) -> Result<&'a [u8]> {
        let (number, _, route) = fields(packet)?;
        ensure!(
            route == self.route(number),
            "packet {number} has the wrong route"
        );
        let (header, rest) = packet.split_at_mut(HEADER);
        let (payload, tag) = rest
            .split_last_chunk_mut::<TAG>()
            .context("a packet has no tag")?;
        let opened = (self.cipher).decrypt_inout_detached(
            header[..12].try_into()?,
            header,
            (&mut *payload).into(),
            &(*tag).into(),
        );
        opened.map_err(|_| anyhow!("packet {number} does not decrypt"))?;
        Ok(payload)
    }
}

#[test]
fn any_changed_byte_is_noticed() -> Result<()> {
    let tables = Tables::new(&[1; 32], 7);
    let mut packet = [&header(5)[..], b"payload"].concat();
    let tag = tables.seal(&mut packet)?;
    packet.extend(tag);
    for at in 0..packet.len() {
        let mut changed = packet.clone();
        changed[at] ^= 1;
        assert!(tables.open(&mut changed).is_err());
    }
    assert_eq!(tables.open(&mut packet)?, b"payload");
    Ok(())
}
