//! Where results go, in order.

use crate::stage::Policy;
use cpukit::sync::Mutex;
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) trait Sink<U>: Send {
    /// What a caller that ran the item directly gets back.
    type Receipt;

    /// `None` is a failure, which the sink remembers.
    fn accept(&mut self, output: U) -> Option<Self::Receipt>;

    /// Whether this receipt is the last that the pipeline gives.
    fn is_last(_: &Self::Receipt) -> bool {
        false
    }
}

/// For a pipeline with a consumer.
pub(crate) struct PassThrough<M>(pub(crate) PhantomData<fn(M)>);

impl<U, M: Policy<U>> Sink<U> for PassThrough<M> {
    type Receipt = U;

    #[inline]
    fn accept(&mut self, output: U) -> Option<U> {
        Some(output)
    }

    #[inline]
    fn is_last(output: &U) -> bool {
        M::is_last(output)
    }
}

/// Where a stream's handle finds the sink's state and error once the sink is dropped.
pub(crate) type Outcome<S, E> = Arc<Mutex<Option<(S, Option<E>)>>>;

/// A stream's sink.
pub(crate) struct Fold<S, E, F> {
    /// `None` only while being dropped.
    progress: Option<(S, Option<E>)>,
    step: F,
    outcome: Outcome<S, E>,
}

impl<S, E, F> Fold<S, E, F> {
    pub(crate) fn new(state: S, step: F) -> (Self, Outcome<S, E>) {
        let outcome = Arc::new(Mutex::new(None));
        (
            Self {
                progress: Some((state, None)),
                step,
                outcome: outcome.clone(),
            },
            outcome,
        )
    }
}

impl<U, S: Send, E: Send, F: FnMut(&mut S, U) -> Result<(), E> + Send> Sink<U> for Fold<S, E, F> {
    type Receipt = ();

    #[inline]
    fn accept(&mut self, output: U) -> Option<()> {
        let (state, error) = self.progress.as_mut()?;
        (self.step)(state, output)
            .map_err(|failure| *error = Some(failure))
            .ok()
    }
}

impl<S, E, F> Drop for Fold<S, E, F> {
    fn drop(&mut self) {
        *self.outcome.lock() = self.progress.take();
    }
}
