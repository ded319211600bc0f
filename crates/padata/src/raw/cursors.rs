//! The positions in a ring, which do not depend on the types of its items.
//!
//! Items are numbered from zero by a `u64`, which at one a nanosecond lasts 584 years.
//!
//! | Sequence numbers | State | Slot owner |
//! |---|---|---|
//! | below `head` | delivered | the writer, for the next lap |
//! | stamped | finished | the reader |
//! | claimed | running, or waiting in a batch | the holder of the claim |
//! | unclaimed, below `tail` | published | whoever claims it |
//!
//! Ownership moves in a circle of release-acquire pairs: `tail`, the stamp, then `head`.

use super::claims::Claims;
use super::lanes::Lanes;
use crate::sys::sync::{Acquire, AtomicU8, AtomicU64, Relaxed, Release};
use crossbeam_utils::CachePadded;

pub(crate) struct Cursors {
    pub(super) claims: Claims,
    pub(super) lanes: Lanes,
    head: CachePadded<AtomicU64>,
    /// For each slot, the lap in which it was last finished. The reader never has to reset one,
    /// and a byte is enough because a slot only ever shows this lap or the one before.
    stamps: Box<[AtomicU8]>,
}

impl Cursors {
    pub(super) fn new(capacity: usize, lanes: usize) -> Self {
        Self {
            claims: Claims::new(),
            lanes: Lanes::new(lanes),
            head: CachePadded::new(AtomicU64::new(0)),
            stamps: (0..capacity).map(|_| AtomicU8::new(u8::MAX)).collect(),
        }
    }

    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        self.stamps.len() as u64
    }

    /// The oldest item that is not yet delivered.
    #[inline]
    pub(crate) fn head(&self) -> u64 {
        self.head.load(Acquire)
    }

    #[inline]
    pub(super) fn advance_head(&self, head: u64) {
        self.head.store(head, Release);
    }

    #[inline]
    fn stamp(&self, seq: u64) -> (&AtomicU8, u8) {
        let lap = seq >> self.stamps.len().trailing_zeros();
        (
            &self.stamps[seq as usize & (self.stamps.len() - 1)],
            lap as u8,
        )
    }

    /// Meaningful for the `capacity` items from `head` on.
    #[inline]
    pub(crate) fn is_finished(&self, seq: u64) -> bool {
        let (stamp, lap) = self.stamp(seq);
        stamp.load(Acquire) == lap
    }

    #[inline]
    pub(super) fn mark_finished(&self, seq: u64) {
        let (stamp, lap) = self.stamp(seq);
        stamp.store(lap, Release);
    }

    pub(super) fn unmark_finished(&self, seq: u64) {
        let (stamp, lap) = self.stamp(seq);
        stamp.store(lap.wrapping_sub(1), Relaxed);
    }
}
