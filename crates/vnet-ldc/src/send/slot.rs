//! Writing in place.

#![expect(unsafe_code)]

use super::Sender;
use crate::protocol::producer::Place;
use crate::{Error, Result};
use std::ops::{Deref, DerefMut};

/// Room in the ring, from [`Sender::reserve`]. Dropping it sends nothing.
///
/// It starts with zeros, or leftovers of this port's earlier messages. The peer can read it at any time.
#[derive(Debug)]
#[must_use]
pub struct Slot<'a> {
    sender: &'a mut Sender,
    place: Place,
}

impl<'a> Slot<'a> {
    /// The place must be in the ring.
    #[inline]
    pub(super) fn new(sender: &'a mut Sender, place: Place) -> Self {
        Self { sender, place }
    }

    /// Sends its first `len` bytes.
    #[inline]
    pub fn send(self, len: usize) -> Result<()> {
        let limit = self.place.descriptor.len();
        if len > limit {
            return Err(Error::TooLarge { len, limit });
        }

        self.sender.push(self.place.descriptor.with_len(len));
        self.sender.publish()
    }
}

impl Deref for Slot<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: only the sender can write its ring, and that is borrowed.
        unsafe { (self.sender.producer.own).slice(self.place.offset, self.place.descriptor.len()) }
    }
}

impl DerefMut for Slot<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the ring is sealed against the peer's writes, and a receiver reads only published records.
        unsafe {
            (self.sender.producer.own).slice_mut(self.place.offset, self.place.descriptor.len())
        }
    }
}
