//! Counters for the whole process. None is touched by a job whose helpers are already awake.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) static HELPER_CALLS: AtomicU64 = AtomicU64::new(0);
pub(crate) static HELPER_VISITS: AtomicU64 = AtomicU64::new(0);
pub(crate) static FAILED_STARTS: AtomicU64 = AtomicU64::new(0);

/// What the helpers have been doing, from [`stats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Private pools being kept: one for each combination of limits that callers have had lately.
    pub pools: usize,
    /// The threads in those pools.
    pub threads: usize,
    /// Tasks given to a pool. Each may cost its caller the few microseconds of a wake-up.
    pub helper_calls: u64,
    /// Times that a helper joined a job. A helper adds its count when its task ends.
    pub helper_visits: u64,
    /// Times that a pool's threads could not be started, so that jobs ran on fewer.
    pub failed_starts: u64,
}

/// Counts since the process started.
pub fn stats() -> Stats {
    let (pools, threads) = crate::helpers::census();
    Stats {
        pools,
        threads,
        helper_calls: HELPER_CALLS.load(Relaxed),
        helper_visits: HELPER_VISITS.load(Relaxed),
        failed_starts: FAILED_STARTS.load(Relaxed),
    }
}
