//! Counters for seeing what a pipeline or an instance is doing.

/// A pipeline's counters. They are read one by one while it runs, so they may differ slightly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Items accepted. One that its caller runs directly counts once it is delivered.
    pub submitted: u64,
    /// Results passed to the sink or the consumer.
    pub delivered: u64,
    /// The most items that may be in flight at present.
    pub window: usize,
    /// Times that an item found the window full.
    pub full_windows: u64,
    /// Groups of items that a thread claimed at once.
    pub batches: u64,
    /// Batches that overran, and had their unstarted items given to other threads.
    pub recalled_batches: u64,
    /// Items run by a thread that was submitting, reading the source or waiting for results.
    pub run_by_callers: u64,
    /// Times that a worker was asked to join in.
    pub worker_calls: u64,
}

impl Stats {
    /// Items accepted and not yet delivered.
    pub fn in_flight(&self) -> u64 {
        self.submitted.saturating_sub(self.delivered)
    }
}

/// An instance's workers at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InstanceStats {
    /// The number of workers.
    pub threads: usize,
    /// Workers that are asleep.
    pub idle_threads: usize,
    /// Pipelines that are waiting for a worker.
    pub queued: usize,
}
