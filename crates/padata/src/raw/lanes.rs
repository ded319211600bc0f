//! Lanes limit how many threads run a pipeline's items at once, and expose each thread's batch so
//! that its unstarted part can be recalled while the thread is stuck in one item.
//!
//! The runner stores `next` and then loads `end`. The recaller stores `end` and then loads `next`.
//! With a barrier between on both sides, at least one sees the other: either the recaller leaves
//! the item to the runner, or the runner takes the lock and learns the final `end`. The runner has
//! the light side, so an item costs it no atomic read-modify-write.

use super::claims::Claims;
use super::cursors::Cursors;
use crate::sys::sync::{Acquire, AtomicU64, AtomicUsize, Mutex, Relaxed, Release};
use crate::sys::{barrier, thread};
use crossbeam_utils::CachePadded;
use std::ops::Range;

const NO_RUNNER: usize = 0;

pub(super) struct Lanes(Box<[CachePadded<Span>]>);

#[derive(Default)]
struct Span {
    /// The id of the thread that has the lane.
    runner: AtomicUsize,
    /// The first item not yet started. Only the runner writes it.
    next: AtomicU64,
    /// Written under `began`'s lock.
    end: AtomicU64,
    /// When the exposed batch began, if there is one.
    began: Mutex<Option<u64>>,
}

impl Lanes {
    pub(super) fn new(count: usize) -> Self {
        Self((0..count).map(|_| CachePadded::default()).collect())
    }
}

/// The right to claim and run items.
pub(crate) struct Lane<'a> {
    cursors: &'a Cursors,
    index: usize,
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        self.cursors.lanes.0[self.index]
            .runner
            .store(NO_RUNNER, Release);
    }
}

impl Cursors {
    /// Tries `preferred` first, to keep a thread with the state that is in its cache.
    pub(crate) fn take_lane(&self, preferred: usize) -> Option<Lane<'_>> {
        let count = self.lanes.0.len();
        let index = (0..count)
            .map(|step| (preferred + step) % count)
            .find(|&index| {
                let runner = &self.lanes.0[index].runner;
                runner.load(Relaxed) == NO_RUNNER
                    && runner
                        .compare_exchange(NO_RUNNER, thread::id(), Acquire, Relaxed)
                        .is_ok()
            })?;
        Some(Lane {
            cursors: self,
            index,
        })
    }

    pub(crate) fn has_free_lane(&self) -> bool {
        self.lanes
            .0
            .iter()
            .any(|span| span.runner.load(Relaxed) == NO_RUNNER)
    }

    pub(crate) fn has_lane_held_here(&self) -> bool {
        self.lanes
            .0
            .iter()
            .any(|span| span.runner.load(Relaxed) == thread::id())
    }

    /// Makes the unstarted items claimable again in every batch that began by `cutoff`.
    pub(crate) fn recall(&self, cutoff: u64) -> Recalled {
        let mut recalled = Recalled::default();
        for span in &self.lanes.0 {
            let began = span.began.lock();
            let Some(at) = *began else { continue };
            let (next, end) = (span.next.load(Relaxed), span.end.load(Relaxed));
            if next >= end {
                continue;
            }
            if at > cutoff {
                recalled.left_running = true;
                continue;
            }
            span.end.store(next, Relaxed);
            // Pairs with the light barrier in `Claim::next`.
            let started = if barrier::heavy() {
                span.next.load(Relaxed).min(end)
            } else {
                end
            };
            span.end.store(started, Relaxed);
            self.claims.give_back(started..end);
            recalled.batches += u64::from(started < end);
        }
        recalled
    }
}

#[derive(Default)]
pub(crate) struct Recalled {
    pub(crate) batches: u64,
    /// Some batch with unstarted items was too young to recall.
    pub(crate) left_running: bool,
}

impl Lane<'_> {
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Claims the oldest items: at most `most`, and all under `below`.
    pub(crate) fn claim(&mut self, most: u64, below: u64, now: u64) -> Option<Claim<'_>> {
        let Range { start, end } = self.cursors.claims.take(most, below)?;
        let span = &self.cursors.lanes.0[self.index];
        let exposed = end - start > 1;
        if exposed {
            let mut began = span.began.lock();
            *began = Some(now);
            span.next.store(start, Relaxed);
            span.end.store(end, Relaxed);
        }
        Some(Claim {
            cursors: self.cursors,
            span,
            next: start,
            end,
            exposed,
        })
    }
}

/// Yields each sequence number that its holder now owns. The rest go back when it is dropped.
pub(crate) struct Claim<'a> {
    pub(super) cursors: &'a Cursors,
    span: &'a Span,
    next: u64,
    end: u64,
    exposed: bool,
}

impl Claim<'_> {
    /// What is left, unless it has been recalled.
    pub(crate) fn remaining(&self) -> Range<u64> {
        self.next..self.end
    }

    #[inline]
    pub(super) fn next(&mut self) -> Option<u64> {
        let seq = self.next;
        if seq >= self.end {
            return None;
        }
        if self.exposed {
            self.span.next.store(seq + 1, Relaxed);
            // Pairs with the heavy barrier in `recall`.
            barrier::light();
            if seq >= self.span.end.load(Relaxed) && seq >= self.span.settled_end() {
                self.end = seq;
                return None;
            }
        }
        self.next = seq + 1;
        Some(seq)
    }
}

impl Span {
    #[cold]
    fn settled_end(&self) -> u64 {
        let _no_recall = self.began.lock();
        self.end.load(Relaxed)
    }

    fn withdraw(&self, claims: &Claims, next: u64) {
        let mut began = self.began.lock();
        *began = None;
        claims.give_back(next..self.end.load(Relaxed));
    }
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.exposed {
            self.span.withdraw(&self.cursors.claims, self.next);
        } else {
            self.cursors.claims.give_back(self.remaining());
        }
    }
}
