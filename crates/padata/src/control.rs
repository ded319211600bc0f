//! Watching and cancelling a pipeline from elsewhere.

use crate::flow::Flow;
use crate::stats::Stats;
use std::fmt;
use std::sync::Arc;

/// Cancels a pipeline or reads its counters, from any thread. It does not keep the pipeline alive.
#[derive(Clone)]
pub struct Control(pub(crate) Arc<Flow>);

impl Control {
    /// Stops the pipeline without waiting for it.
    ///
    /// Calls that have started run to their end. Nothing else is accepted, started or delivered,
    /// and the items in flight are dropped when the pipeline is. An iterator ends, once any `next`
    /// that it has called on its source returns, and a stream finishes with
    /// [`Cancelled`](crate::FinishError::Cancelled).
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Whether cancelling or dropping the pipeline is what stopped it.
    pub fn is_cancelled(&self) -> bool {
        self.0.was_cancelled()
    }

    /// The pipeline's counters.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.stats()).finish()
    }
}
