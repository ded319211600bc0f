//! A caller that is busy with a pipeline takes the place of a worker.
//!
//! One more thread than CPUs makes them preempt each other in the middle of batches. A caller can
//! walk away without notice, so a seat lapses unless it is taken again within each tick.

use cpukit::sync::{AtomicBool, AtomicU8, Relaxed};
use crossbeam_utils::CachePadded;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Producer,
    Consumer,
}

const TAKEN: u8 = 0b11;
/// The same two bits again, for seats that were taken since the last tick.
const RENEWED_SHIFT: u8 = 2;

#[derive(Default)]
pub(super) struct Seats {
    bits: AtomicU8,
    /// By role: a seated caller is in a batch, which may outlast the seat.
    running: [CachePadded<AtomicBool>; 2],
}

impl Seats {
    fn bits_of(role: Role) -> u8 {
        (1 | 1 << RENEWED_SHIFT) << role as u8
    }

    /// Returns whether anything changed.
    pub(super) fn take(&self, role: Role) -> bool {
        let bits = Self::bits_of(role);
        self.bits.load(Relaxed) & bits != bits && self.bits.fetch_or(bits, Relaxed) & bits != bits
    }

    /// Returns whether anything changed.
    pub(super) fn leave(&self, role: Role) -> bool {
        let bits = Self::bits_of(role);
        self.bits.load(Relaxed) & bits != 0 && self.bits.fetch_and(!bits, Relaxed) & bits != 0
    }

    pub(super) fn set_running(&self, role: Role, running: bool) {
        self.running[role as usize].store(running, Relaxed);
    }

    pub(super) fn is_running(&self, role: Role) -> bool {
        self.running[role as usize].load(Relaxed)
    }

    pub(super) fn is_taken(&self, role: Role) -> bool {
        self.bits.load(Relaxed) & (1 << role as u8) != 0
    }

    /// Whether any seat still has to lapse.
    pub(super) fn any_taken(&self) -> bool {
        self.bits.load(Relaxed) & TAKEN != 0
    }

    pub(super) fn occupied(&self) -> usize {
        let bits = self.bits.load(Relaxed);
        (0..2)
            .filter(|&role| bits & (1 << role) != 0 || self.running[role].load(Relaxed))
            .count()
    }

    /// Returns whether a seat lapsed.
    pub(super) fn expire(&self) -> bool {
        let lapse = |bits| (bits != 0).then_some(bits >> RENEWED_SHIFT);
        self.bits
            .try_update(Relaxed, Relaxed, lapse)
            .is_ok_and(|bits| bits & TAKEN != bits >> RENEWED_SHIFT)
    }
}
