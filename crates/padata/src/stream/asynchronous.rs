//! The async forms of a stream's waiting calls. None of them runs a stage.

use super::{ScopedStream, Submitter};
use crate::error::{FinishError, FlushError, SubmitError};
use crate::flow::{Flow, Registration, Until};
use crate::intake::{Attempt, Refusal};
use std::future::poll_fn;
use std::sync::Arc;

async fn wait(flow: &Arc<Flow>, until: Until) {
    let mut registration = Registration::new(flow.clone());
    poll_fn(|context| registration.poll(until, context.waker())).await;
}

async fn submit<T>(
    flow: &Arc<Flow>,
    mut item: T,
    mut attempt: impl FnMut(T) -> Attempt<T>,
) -> Result<(), SubmitError<T>> {
    flow.mark_asynchronous();
    let mut registration = None;
    loop {
        item = match attempt(item) {
            Ok(()) => return Ok(()),
            Err((item, Refusal::Stopped)) => return Err(SubmitError::Stopped(item)),
            Err((item, Refusal::Full(until))) => {
                let registration =
                    registration.get_or_insert_with(|| Registration::new(flow.clone()));
                poll_fn(|context| registration.poll(until, context.waker())).await;
                item
            }
        };
    }
}

/// Requires the `futures` feature. Once any of these is used, only workers run the stream's stages.
impl<T, S, E> ScopedStream<'_, T, S, E> {
    /// Adds an item, waiting for room. If the future is dropped first, so is the item.
    pub async fn submit_async(&mut self, item: T) -> Result<(), SubmitError<T>> {
        submit(&self.flow, item, |item| {
            self.intake.attempt(&mut self.direct, item)
        })
        .await
    }

    /// Waits until every item accepted so far is delivered.
    pub async fn flush_async(&self) -> Result<(), FlushError> {
        self.flow.mark_asynchronous();
        let tail = self.flow.cursors.tail();
        wait(&self.flow, Until::Delivered(tail)).await;
        self.flushed(tail)
    }

    /// The async form of [`finish`](Self::finish). If the future is dropped, the stream finishes in
    /// the background.
    pub fn finish_async(mut self) -> impl Future<Output = Result<S, FinishError<E>>> {
        self.flow.mark_asynchronous();
        self.close();
        // The thread that delivers the last result then drops the stages too.
        self.flow.abandon();
        async move {
            wait(&self.flow, Until::TornDown).await;
            let (state, result) = self.conclude();
            result.map(|()| state)
        }
    }
}

impl<T> Submitter<T> {
    /// Adds an item, waiting for room. If the future is dropped first, so is the item.
    ///
    /// Requires the `futures` feature. From then on only workers run the stream's stages.
    pub async fn submit_async(&self, item: T) -> Result<(), SubmitError<T>> {
        submit(&self.flow, item, |item| self.attempt(item)).await
    }
}
