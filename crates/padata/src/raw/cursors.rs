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
use super::slots::Wheel;
use cpukit::sync::{Acquire, AtomicU8, AtomicU64, Relaxed, Release};
use crossbeam_utils::CachePadded;

pub(crate) struct Cursors {
    pub(super) claims: Claims,
    pub(super) lanes: Lanes,
    head: CachePadded<AtomicU64>,
    pub(super) stamps: Wheel<Stamp>,
}

/// The lap in which a slot was last finished. The reader never has to reset it, and a byte is
/// enough because a slot only ever shows this lap or the one before.
pub(super) struct Stamp(AtomicU8);

impl Stamp {
    #[inline]
    pub(super) fn shows(&self, lap: u8) -> bool {
        self.0.load(Acquire) == lap
    }

    #[inline]
    pub(super) fn finish(&self, lap: u8) {
        self.0.store(lap, Release);
    }

    pub(super) fn undo(&self, lap: u8) {
        self.0.store(lap.wrapping_sub(1), Relaxed);
    }
}

impl Cursors {
    pub(super) fn new(capacity: usize, lanes: usize) -> Self {
        Self {
            claims: Claims::new(),
            lanes: Lanes::new(lanes),
            head: CachePadded::new(AtomicU64::new(0)),
            stamps: Wheel::new(
                (0..capacity)
                    .map(|_| Stamp(AtomicU8::new(u8::MAX)))
                    .collect(),
            ),
        }
    }

    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        self.stamps.len()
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
    pub(super) fn lap(&self, seq: u64) -> u8 {
        (seq >> self.capacity().trailing_zeros()) as u8
    }

    /// Meaningful for the `capacity` items from `head` on.
    #[inline]
    pub(crate) fn is_finished(&self, seq: u64) -> bool {
        self.stamps.at(seq).shows(self.lap(seq))
    }

    /// How many items in a row are finished from `first` on, up to `most`.
    pub(super) fn count_finished(&self, first: u64, most: u64) -> u64 {
        let (mut next, end) = (first, first + most.min(self.capacity()));
        while next < end {
            let (stamps, lap) = (self.stamps.run(next..end), self.lap(next));
            // Unrolled by eight, because a consumer pays for this loop on each item.
            let whole = stamps
                .as_chunks::<8>()
                .0
                .iter()
                .take_while(|eight| eight.iter().fold(true, |all, stamp| all & stamp.shows(lap)))
                .count()
                * 8;
            let finished = whole
                + stamps[whole..]
                    .iter()
                    .take_while(|stamp| stamp.shows(lap))
                    .count();
            next += finished as u64;
            if finished < stamps.len() {
                break;
            }
        }
        next - first
    }
}
