//! Finishing an item later, from any thread.

use crate::engine::Inspector;
use crate::error::TokenDropped;
use crate::flow::Flow;
use crate::raw::outputs::Promise;
use cpukit::unwind;
use std::fmt;
use std::sync::Arc;

/// One item's place in the order, given to a [deferred](crate::Pipeline::deferred) stage.
///
/// Later results wait until it is completed or dropped. Neither of those blocks, or runs the sink
/// on the calling thread.
#[must_use = "dropping a token reports its item as dropped"]
pub struct Token<V> {
    position: u64,
    pledge: Option<Pledge<Result<V, TokenDropped>>>,
}

impl<V> Token<V> {
    pub(crate) fn new(pledge: Pledge<Result<V, TokenDropped>>) -> Self {
        Self {
            position: pledge.promise.seq(),
            pledge: Some(pledge),
        }
    }

    /// Gives the item its result. If the pipeline has ended, the result is dropped.
    #[doc(alias = "padata_do_serial")]
    pub fn complete(mut self, result: V) {
        if let Some(pledge) = self.pledge.take() {
            pledge.keep(Ok(result));
        }
    }

    /// How many items came before this one.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the pipeline has stopped before this item, so that its result is not needed.
    pub fn is_cancelled(&self) -> bool {
        self.pledge
            .as_ref()
            .is_some_and(|pledge| self.position >= pledge.flow.stop_position())
    }
}

impl<V> Drop for Token<V> {
    fn drop(&mut self) {
        if let Some(pledge) = self.pledge.take() {
            pledge.keep(Err(TokenDropped {
                position: self.position,
            }));
        }
    }
}

impl<V> fmt::Debug for Token<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("position", &self.position)
            .finish()
    }
}

/// Everything that is needed to finish an item without the engine.
#[expect(
    missing_debug_implementations,
    reason = "public only to appear in a sealed trait"
)]
pub struct Pledge<U> {
    pub(crate) promise: Promise<U>,
    pub(crate) flow: Arc<Flow>,
    pub(crate) inspector: Inspector<U>,
    pub(crate) is_last: fn(&U) -> bool,
}

impl<U> Pledge<U> {
    fn keep(self, output: U) {
        let (seq, flow) = (self.promise.seq(), self.flow);
        if seq >= flow.stop_position() {
            return;
        }
        let inspect = || {
            self.inspector
                .inspect(&flow, seq, &output, (self.is_last)(&output))
        };
        if let Err(payload) = unwind::catch(inspect) {
            flow.stop_for_panic(seq, payload);
        }
        if self.promise.keep(output) {
            flow.finished(seq, None, &|| false);
        }
    }
}
