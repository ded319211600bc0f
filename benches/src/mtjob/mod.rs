//! mtjob's workloads.

#[cfg(feature = "peers")]
pub mod interfaces;
#[cfg(feature = "peers")]
mod memory;
#[cfg(feature = "peers")]
mod peers;
#[cfg(feature = "peers")]
mod targets;

#[cfg(feature = "peers")]
pub use targets::compare;

use crate::work::{churn, rounds_for};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In a skewed job, each of the last eighth of the items costs this many of the others.
const SKEW: u64 = 64;

/// A job whose items each compute a value and store it.
#[derive(Debug)]
pub struct Load {
    rounds: Vec<u32>,
    results: Vec<AtomicU64>,
}

impl Load {
    /// Takes about `nanos` on one thread, in items of 10 ns, or in 10,000 longer ones.
    pub fn even(nanos: u64) -> Self {
        let items = (nanos / 10).min(10_000);
        Self::of(vec![rounds_for((nanos / items) as f64); items as usize])
    }

    /// The same, with nine tenths of the time in the last eighth of the items.
    pub fn skewed(nanos: u64) -> Self {
        let eighth = (nanos / 10 / (7 + SKEW)).min(1_250);
        let cheap = nanos as f64 / (eighth * (7 + SKEW)) as f64;
        let mut rounds = vec![rounds_for(cheap); 7 * eighth as usize];
        rounds.resize(8 * eighth as usize, rounds_for(cheap * SKEW as f64));
        Self::of(rounds)
    }

    /// Items with these numbers of rounds.
    pub fn of(rounds: Vec<u32>) -> Self {
        let results = rounds.iter().map(|_| AtomicU64::new(0)).collect();
        Self { rounds, results }
    }

    /// The item numbers.
    pub fn range(&self) -> Range<usize> {
        0..self.rounds.len()
    }

    /// Runs some items.
    #[inline]
    pub fn run(&self, items: Range<usize>) {
        let inputs = items.clone().zip(&self.rounds[items.clone()]);
        for ((item, &rounds), result) in inputs.zip(&self.results[items]) {
            result.store(churn(item as u64 + 1, rounds), Relaxed);
        }
    }

    /// Panics unless `job` runs every item.
    pub fn check(&self, job: impl FnOnce()) {
        self.results
            .iter()
            .for_each(|result| result.store(0, Relaxed));
        job();
        assert!(self.results.iter().all(|result| result.load(Relaxed) != 0));
    }

    /// With default settings.
    pub fn on_mtjob(&self) {
        mtjob::Job::new(self.range()).run(|items| self.run(items));
    }
}

/// Like Linux's `struct page`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Descriptor([u64; 8]);

impl Descriptor {
    /// Different for each page.
    #[inline]
    pub fn new(page: usize) -> Self {
        Self([page as u64, 1, 0, 0, !0, 0, page as u64 >> 9, 0])
    }
}
