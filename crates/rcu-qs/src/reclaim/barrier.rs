//! Seeing that everything which is pending now gets run.

use super::domain::Domain;
use super::queue::Queue;
use cpukit::clock;
use std::sync::{Arc, OnceLock};

pub(crate) struct Barrier {
    /// Each queue that had work, and where that work ended.
    ends: Vec<(Arc<Queue>, u64)>,
    request: OnceLock<u64>,
}

impl Barrier {
    /// Every entry is ready once an epoch that is begun after this has passed.
    pub(crate) fn new() -> Self {
        let seal = |queue: Arc<Queue>| {
            let mut list = queue.list.lock();
            let tail = list.tail();
            list.seal_to(tail, clock::now());
            drop(list);
            (queue, tail)
        };
        Self {
            ends: Domain::get().queues().into_iter().map(seal).collect(),
            request: OnceLock::new(),
        }
    }

    /// Whether nothing was pending, so that only the grace period remains.
    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// After such an epoch, any thread's next round finishes the work. Runs one if nobody else is.
    pub(crate) fn try_finish(&self) -> bool {
        let domain = Domain::get();
        let request = *self.request.get_or_init(|| domain.request_round());
        let is_served = || self.is_empty() || domain.has_served(request);
        if !is_served() {
            domain.reclaim();
        }
        is_served()
            && !self
                .ends
                .iter()
                .any(|(queue, end)| queue.is_running_before(*end))
    }
}
