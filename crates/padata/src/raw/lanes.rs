//! Lanes limit how many threads run a pipeline's items at once, and expose each thread's batch so
//! that its unstarted part can be recalled while the thread is stuck in one item.
//!
//! The runner stores `next` and then loads `interrupted`. The recaller stores `interrupted` and
//! then loads `next`. With a barrier between on both sides, at least one sees the other: either the
//! recaller leaves the item to the runner, or the runner does not start it. The runner has the
//! light side, so an item costs it no atomic read-modify-write.

use super::cursors::Cursors;
use cpukit::barrier::Light;
use cpukit::sync::{Acquire, AtomicBool, AtomicU64, AtomicUsize, Mutex, Relaxed, Release};
use cpukit::thread;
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
    /// Written under `batch`'s lock, and false while there is no batch.
    interrupted: AtomicBool,
    /// A claim of one item is not put here, since there would be nothing to recall.
    batch: Mutex<Option<Batch>>,
}

struct Batch {
    began: u64,
    light: Light,
    /// The runner owns the items below this.
    end: u64,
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

#[derive(Default)]
pub(crate) struct Recalled {
    pub(crate) batches: u64,
    /// Some batch was too young to recall.
    pub(crate) left_running: bool,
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

    /// Makes every runner give back its batch after its current item.
    pub(crate) fn interrupt(&self) {
        for span in &self.lanes.0 {
            let batch = span.batch.lock();
            span.interrupted.store(batch.is_some(), Relaxed);
        }
    }

    /// Makes the unstarted items claimable at once, in every batch that began by `cutoff`.
    pub(crate) fn recall(&self, cutoff: u64) -> Recalled {
        let mut recalled = Recalled::default();
        for span in &self.lanes.0 {
            let mut batch = span.batch.lock();
            let unstarted = |batch: &&mut Batch| span.next.load(Relaxed) < batch.end;
            let Some(batch) = batch.as_mut().filter(unstarted) else {
                continue;
            };
            if batch.began > cutoff {
                recalled.left_running = true;
                continue;
            }
            span.interrupted.store(true, Relaxed);
            // Pairs with the light barrier in `Starter::start`.
            if batch.light.heavy() {
                let started = span.next.load(Relaxed).min(batch.end);
                self.claims.give_back(started..batch.end);
                batch.end = started;
            }
            recalled.batches += 1;
        }
        recalled
    }
}

impl Lane<'_> {
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Claims the oldest items: at most `most`, and all under `below`.
    pub(crate) fn claim(&mut self, most: u64, below: u64, now: u64) -> Option<Claim<'_>> {
        let cursors = self.cursors;
        let items = cursors.claims.take(most, below)?;
        let span = &*cursors.lanes.0[self.index];
        span.next.store(items.start, Relaxed);
        let (exposed, light) = (items.end - items.start > 1, Light::current());
        if exposed {
            *span.batch.lock() = Some(Batch {
                began: now,
                light,
                end: items.end,
            });
        }
        Some(Claim {
            cursors,
            span,
            end: items.end,
            exposed,
            light,
        })
    }
}

/// Items that their holder may start, in order. The rest go back when it is dropped.
pub(crate) struct Claim<'a> {
    pub(super) cursors: &'a Cursors,
    span: &'a Span,
    end: u64,
    exposed: bool,
    light: Light,
}

/// A claim's per-item check, small enough to stay in registers.
#[derive(Clone, Copy)]
pub(super) struct Starter<'a> {
    span: &'a Span,
    light: Light,
}

impl Claim<'_> {
    /// What has not been started. Some of it may have been recalled.
    #[inline]
    pub(crate) fn remaining(&self) -> Range<u64> {
        self.span.next.load(Relaxed)..self.end
    }

    #[inline]
    pub(super) fn starter(&mut self) -> Starter<'_> {
        Starter {
            span: self.span,
            light: self.light,
        }
    }
}

impl Starter<'_> {
    /// `seq` must be the first of the claim's remaining items. If this returns true, the caller
    /// owns it.
    #[inline]
    pub(super) fn start(self, seq: u64) -> bool {
        self.span.next.store(seq + 1, Relaxed);
        // Pairs with the heavy barrier in `recall`.
        self.light.barrier();
        let interrupted = self.span.interrupted.load(Relaxed);
        if interrupted {
            // Whichever value a recall saw, the item goes back once: from there, or in `drop`.
            self.span.next.store(seq, Relaxed);
        }
        !interrupted
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut unstarted = self.remaining();
        if self.exposed {
            let mut batch = self.span.batch.lock();
            unstarted.end = batch.take().map_or(self.end, |batch| batch.end);
            self.span.interrupted.store(false, Relaxed);
        }
        self.cursors.claims.give_back(unstarted);
    }
}
