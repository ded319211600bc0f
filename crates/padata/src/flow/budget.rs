//! The weight of results that are finished and not yet delivered.

use cpukit::sync::{AtomicU64, Relaxed};
use crossbeam_utils::CachePadded;

/// Keeps the sum of a whole ring's weights from overflowing.
const HEAVIEST: u64 = u64::MAX >> (crate::pipeline::MAX_WINDOW.ilog2() + 1);

pub(crate) struct OutputBudget {
    limit: u64,
    held: CachePadded<AtomicU64>,
    /// By slot. Written before the stamp and read after it.
    weights: Box<[AtomicU64]>,
}

impl OutputBudget {
    pub(crate) fn new(limit: usize, capacity: u64) -> Self {
        let weights = (0..capacity).map(|_| AtomicU64::new(0)).collect();
        Self {
            limit: (limit as u64).min(HEAVIEST),
            held: CachePadded::default(),
            weights,
        }
    }

    fn weight(&self, seq: u64) -> &AtomicU64 {
        &self.weights[seq as usize & (self.weights.len() - 1)]
    }

    pub(crate) fn charge(&self, seq: u64, weight: usize) {
        let weight = (weight as u64).min(self.limit);
        self.weight(seq).store(weight, Relaxed);
        self.held.fetch_add(weight, Relaxed);
    }

    pub(crate) fn refund(&self, seq: u64) {
        self.held.fetch_sub(self.weight(seq).load(Relaxed), Relaxed);
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.held.load(Relaxed) >= self.limit
    }
}
