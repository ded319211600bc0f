//! Counters for the whole process. No read touches one.

use crate::raw::registry;
use crate::reclaim::Domain;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[repr(align(128))]
pub(crate) struct Counters {
    pub(crate) grace_periods: AtomicU64,
    pub(crate) membarriers: AtomicU64,
    pub(crate) throttled: AtomicU64,
    pub(crate) stalls: AtomicU64,
    pub(crate) panics: AtomicU64,
}

pub(crate) static COUNTERS: Counters = Counters {
    grace_periods: AtomicU64::new(0),
    membarriers: AtomicU64::new(0),
    throttled: AtomicU64::new(0),
    stalls: AtomicU64::new(0),
    panics: AtomicU64::new(0),
};

/// What reclamation has been doing, from [`stats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Replaced values and callbacks that are waiting now.
    pub backlog: usize,
    /// Their declared weight.
    pub backlog_bytes: usize,
    /// Replaced values that are waiting only for a guard.
    pub guarded: usize,
    /// The most threads and [`Reader`](crate::Reader)s that have been registered at once.
    pub slots: usize,
    /// Grace periods that have ended. One can serve many waiters and batches.
    pub grace_periods: u64,
    /// Calls of `membarrier`, each of which interrupts the process's running threads.
    pub membarriers: u64,
    /// Writes that slept because of the backlog.
    pub throttled: u64,
    /// Stalls that were reported.
    pub stalls: u64,
    /// Deferred callbacks and destructors that panicked.
    pub panics: u64,
}

/// Counts since the process started.
pub fn stats() -> Stats {
    let (load, guarded) = Domain::get().pending();
    Stats {
        backlog: load.count,
        backlog_bytes: load.weight,
        guarded,
        slots: registry::count(),
        grace_periods: COUNTERS.grace_periods.load(Relaxed),
        membarriers: COUNTERS.membarriers.load(Relaxed),
        throttled: COUNTERS.throttled.load(Relaxed),
        stalls: COUNTERS.stalls.load(Relaxed),
        panics: COUNTERS.panics.load(Relaxed),
    }
}
