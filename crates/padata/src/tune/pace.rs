//! What the runners have learned about the cost of a pipeline's items.

use super::window::{HORIZON, MIN_ITEMS_PER_THREAD, UNEVEN_ITEMS_PER_THREAD, horizon};
use cpukit::clock::MICROSECOND;
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Long enough to hide the cache misses of a claim, short enough to keep results prompt.
const BATCH_TIME: u64 = 80 * MICROSECOND;
const MAX_BATCH: u64 = 4096;
/// One cheap item says little about the next thousand.
const BATCH_GROWTH: u64 = 4;

/// Costs are kept in picoseconds, because an item can take less than a nanosecond.
const PICOS: u64 = 1_000;
const UNKNOWN: u64 = u64::MAX;

pub(crate) struct Pace {
    shared: CachePadded<Shared>,
    lanes: Box<[CachePadded<LaneLog>]>,
}

/// Read by every runner, so written only when it changes by enough to matter.
struct Shared {
    cost: AtomicU64,
    batch: AtomicU64,
    /// The longest recent delay, in nanoseconds, from an item much slower than its neighbours.
    jitter: AtomicU64,
}

/// Written only by the lane's holder.
#[derive(Default)]
struct LaneLog {
    last_cost: AtomicU64,
    last_count: AtomicU64,
    batches: AtomicU64,
    items_by_callers: AtomicU64,
}

fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

fn store_if_changed(target: &AtomicU64, value: u64) {
    if target.load(Relaxed).abs_diff(value) > value / 4 {
        target.store(value, Relaxed);
    }
}

impl Pace {
    pub(crate) fn new(lanes: usize) -> Self {
        let shared = Shared {
            cost: UNKNOWN.into(),
            batch: 1.into(),
            jitter: 0.into(),
        };
        let lanes = (0..lanes).map(|_| CachePadded::default()).collect();
        Self {
            shared: CachePadded::new(shared),
            lanes,
        }
    }

    pub(crate) fn record(&self, lane: usize, count: u64, nanos: u64, by_caller: bool) {
        let (log, shared) = (&self.lanes[lane], &self.shared);
        add(&log.batches, 1);
        add(&log.items_by_callers, if by_caller { count } else { 0 });
        let cost = (nanos.saturating_mul(PICOS) / count).max(1);
        let (last_cost, last_count) = (log.last_cost.load(Relaxed), log.last_count.load(Relaxed));
        log.last_cost.store(cost, Relaxed);
        log.last_count.store(count, Relaxed);

        // A slow batch is an outlier if the next is fast, and a change of pace if it is slow too.
        let usual = if last_count == 0 {
            cost
        } else {
            cost.min(last_cost)
        };
        store_if_changed(&shared.cost, usual);
        let excess = last_cost.saturating_sub(cost.saturating_mul(2)) / PICOS * last_count;
        if excess > shared.jitter.load(Relaxed) {
            shared.jitter.store(excess, Relaxed);
        }
        let most = self.batch().max(count * BATCH_GROWTH).min(MAX_BATCH);
        store_if_changed(&shared.batch, (BATCH_TIME * PICOS / usual).clamp(1, most));
    }

    /// How many items to claim at once.
    pub(crate) fn batch(&self) -> u64 {
        self.shared.batch.load(Relaxed)
    }

    /// After a batch overran, the next items may be costly too.
    pub(crate) fn restart_batching(&self) {
        self.shared.batch.store(1, Relaxed);
    }

    /// False until an item has been measured.
    pub(crate) fn costs_under(&self, nanos: u64) -> bool {
        self.shared.cost.load(Relaxed) < nanos * PICOS
    }

    /// Nanoseconds an item, once one has been measured.
    pub(crate) fn cost(&self) -> Option<f64> {
        let cost = self.shared.cost.load(Relaxed);
        (cost != UNKNOWN).then(|| cost as f64 / PICOS as f64)
    }

    pub(crate) fn jitter(&self) -> u64 {
        self.shared.jitter.load(Relaxed)
    }

    pub(crate) fn fade_jitter(&self) {
        self.shared.jitter.store(self.jitter() / 2, Relaxed);
    }

    /// How far past the head items may run. The window normally binds first; this holds back items
    /// that were admitted as cheap and turn out slow, or whose results would only queue for the
    /// sink.
    pub(crate) fn reach(&self, threads: u64, cpus: u64, waits_for_sink: bool) -> u64 {
        let (time, per_thread) = match waits_for_sink {
            true => (HORIZON / 2, MIN_ITEMS_PER_THREAD),
            false => (HORIZON + horizon(self.jitter()), UNEVEN_ITEMS_PER_THREAD),
        };
        let by_time = threads.min(cpus) * time * PICOS / self.shared.cost.load(Relaxed);
        by_time.max(threads * per_thread)
    }

    /// Batches run, and items that callers ran in them.
    pub(crate) fn totals(&self) -> (u64, u64) {
        self.lanes.iter().fold((0, 0), |(batches, items), log| {
            (
                batches + log.batches.load(Relaxed),
                items + log.items_by_callers.load(Relaxed),
            )
        })
    }
}
