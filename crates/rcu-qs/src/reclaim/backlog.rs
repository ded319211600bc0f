//! How much is waiting on all threads together. Each reports once a batch.

use crate::settings;
use cpukit::clock::{self, MICROSECOND};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Several times what a wake-up costs.
const NAP_FOR_EACH_SLEEPER: u64 = 20 * MICROSECOND;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) count: usize,
    pub(crate) weight: usize,
}

impl Load {
    /// An entry counts for no more than this, so that totals do not overflow.
    pub(super) const HEAVIEST: u64 = 1 << 40;
}

#[derive(Default)]
pub(super) struct Backlog {
    count: AtomicU64,
    weight: AtomicU64,
    /// How long the next write sleeps. Shared, or each new thread would start from nothing.
    pub(super) pause: AtomicU64,
    sleepers: AtomicU64,
    /// Rarely written, so that every store can afford to look.
    seems_full: CachePadded<AtomicBool>,
}

impl Backlog {
    pub(super) fn change(&self, from: Load, to: Load) {
        if from != to {
            self.count
                .fetch_add((to.count as u64).wrapping_sub(from.count as u64), Relaxed);
            self.weight
                .fetch_add((to.weight as u64).wrapping_sub(from.weight as u64), Relaxed);
            self.is_full();
        }
    }

    #[inline]
    pub(super) fn seems_full(&self) -> bool {
        self.seems_full.load(Relaxed)
    }

    /// The more writers wait, the less often each looks, or they would take the CPU from the thread that
    /// they are waiting for.
    pub(super) fn nap(&self, waited: u64, most: u64) {
        let for_others = (self.sleepers.fetch_add(1, Relaxed) * NAP_FOR_EACH_SLEEPER).min(most);
        std::thread::sleep(std::time::Duration::from_nanos(for_others));
        clock::nap(waited, most - for_others);
        self.sleepers.fetch_sub(1, Relaxed);
    }

    pub(super) fn is_full(&self) -> bool {
        let limit = settings::backlog_limit();
        let full = self.count.load(Relaxed) > limit.count as u64
            || self.weight.load(Relaxed) > limit.weight as u64;
        if full != self.seems_full() {
            self.seems_full.store(full, Relaxed);
            self.pause.store(0, Relaxed);
        }
        full
    }
}
