//! Seeing that everything which is pending now gets run.

use super::domain::Domain;
use super::queue::Queue;
use cpukit::clock;
use std::sync::Arc;

/// Each queue that had work, and where that work ended.
pub(crate) struct Barrier(Vec<(Arc<Queue>, u64)>);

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
        Self(Domain::get().queues().into_iter().map(seal).collect())
    }

    /// Runs what is left, after such an epoch. Fails if another thread is in the middle of some.
    pub(crate) fn try_finish(&self) -> bool {
        let Some(_collector) = Domain::get().collector.try_lock() else {
            return self.0.is_empty();
        };
        self.0
            .iter()
            .for_each(|(queue, end)| _ = queue.collect(*end, true));
        !self
            .0
            .iter()
            .any(|(queue, end)| queue.is_running_before(*end))
    }
}
