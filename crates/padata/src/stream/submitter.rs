//! Submitting to one stream from many threads.

use crate::error::SubmitError;
use crate::flow::{Flow, Patience};
use crate::intake::{self, Attempt, Producer, Refusal};
use crate::stats::Stats;
use cpukit::clock;
use cpukit::sync::Mutex;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Submits to a [`Stream`](crate::Stream) from any thread.
///
/// Items are ordered by when they were accepted, so each thread's stay in its own order. A
/// submitter does not keep the stream open: once that finishes, items are returned as
/// [`Stopped`](SubmitError::Stopped).
pub struct Submitter<T> {
    pub(super) flow: Arc<Flow>,
    /// Never held while waiting, waking a thread or running a stage.
    producer: Arc<Mutex<Option<Producer<T>>>>,
}

impl<T> Submitter<T> {
    pub(super) fn new(flow: Arc<Flow>, producer: Option<Producer<T>>) -> Self {
        Self {
            flow,
            producer: Arc::new(Mutex::new(producer)),
        }
    }

    pub(super) fn take_producer(&self) -> Option<Producer<T>> {
        self.producer.lock().take()
    }

    #[inline]
    pub(super) fn attempt(&self, item: T) -> Attempt<T> {
        let published = match &mut *self.producer.lock() {
            Some(producer) => producer.try_publish(item),
            None => Err((item, Refusal::Stopped)),
        };
        published.map(|seq| self.flow.announce_if_asked(seq))
    }

    /// Adds an item. If the window is full, this waits, and may run stages meanwhile.
    pub fn submit(&self, item: T) -> Result<(), SubmitError<T>> {
        intake::submit(&self.flow, item, Patience::Help, |item| self.attempt(item))
    }

    /// Adds an item if the window has room. It never waits for room, and never runs a stage.
    pub fn try_submit(&self, item: T) -> Result<(), SubmitError<T>> {
        self.attempt(item).map_err(intake::refused)
    }

    /// Adds an item, waiting up to `timeout` for room. It never runs a stage.
    pub fn submit_timeout(&self, item: T, timeout: Duration) -> Result<(), SubmitError<T>> {
        let patience = Patience::Until(clock::deadline(timeout));
        intake::submit(&self.flow, item, patience, |item| self.attempt(item))
    }

    /// The stream's counters.
    pub fn stats(&self) -> Stats {
        self.flow.stats()
    }
}

impl<T> Clone for Submitter<T> {
    fn clone(&self) -> Self {
        Self {
            flow: self.flow.clone(),
            producer: self.producer.clone(),
        }
    }
}

impl<T> fmt::Debug for Submitter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Submitter").field(&self.stats()).finish()
    }
}
