//! A caller that is busy with a pipeline takes the place of a worker.
//!
//! One more thread than CPUs makes them preempt each other in the middle of batches. A caller can
//! walk away without notice, so a seat lapses unless it is taken again within each tick.

use crate::sys::sync::{AtomicU8, Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Producer,
    Consumer,
}

const TAKEN: u8 = 0b11;
/// The same two bits again, for seats that were taken since the last tick.
const RENEWED_SHIFT: u8 = 2;

#[derive(Default)]
pub(super) struct Seats(AtomicU8);

impl Seats {
    fn bits(role: Role) -> u8 {
        (1 | 1 << RENEWED_SHIFT) << role as u8
    }

    /// Returns whether anything changed.
    pub(super) fn take(&self, role: Role) -> bool {
        let bits = Self::bits(role);
        self.0.load(Relaxed) & bits != bits && self.0.fetch_or(bits, Relaxed) & bits != bits
    }

    /// Returns whether anything changed.
    pub(super) fn leave(&self, role: Role) -> bool {
        let bits = Self::bits(role);
        self.0.load(Relaxed) & bits != 0 && self.0.fetch_and(!bits, Relaxed) & bits != 0
    }

    pub(super) fn taken(&self) -> usize {
        (self.0.load(Relaxed) & TAKEN).count_ones() as usize
    }

    /// Returns whether a seat lapsed.
    pub(super) fn expire(&self) -> bool {
        let lapse = |bits| (bits != 0).then_some(bits >> RENEWED_SHIFT);
        self.0
            .fetch_update(Relaxed, Relaxed, lapse)
            .is_ok_and(|bits| bits & TAKEN != bits >> RENEWED_SHIFT)
    }
}
