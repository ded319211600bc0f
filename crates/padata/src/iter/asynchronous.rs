//! An ordered map over an async source.

use super::results::Results;
use crate::control::Control;
use crate::flow::{Registration, Until};
use crate::intake::{Producer, Refusal};
use crate::pipeline::Pipeline;
use crate::stage::{Policy, Stage};
use crate::stats::Stats;
use cpukit::unwind;
use futures_core::{FusedStream, Stream};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// Adds [`ordered_map`](Self::ordered_map) to every async stream. Requires the `futures` feature.
pub trait StreamExt: Stream + Sized {
    /// Runs the blocking function `map` on all cores, and yields its results in input order.
    ///
    /// The source is polled by the task that polls the result. `map` runs only on workers.
    fn ordered_map<U, F>(self, map: F) -> AsyncOrderedMap<Self, U>
    where
        Self::Item: Send + 'static,
        U: Send + 'static,
        F: Fn(Self::Item) -> U + Send + Sync + 'static,
    {
        Pipeline::new(map).ordered_map_async(self)
    }
}

impl<S: Stream> StreamExt for S {}

impl<T, U, P, M> Pipeline<'static, T, U, P, M>
where
    T: Send + 'static,
    U: Send + 'static,
    P: Stage<T, U> + 'static,
    M: Policy<U>,
{
    /// [`StreamExt::ordered_map`] with this stage and these settings. Requires the `futures`
    /// feature.
    pub fn ordered_map_async<S: Stream<Item = T>>(self, source: S) -> AsyncOrderedMap<S, U> {
        let (launched, reader) = self.workers_only().launch_for_consumer();
        let flow = launched.producer.flow().clone();
        AsyncOrderedMap {
            registration: Registration::new(flow.clone()),
            results: Results::new(flow, reader, launched.instance),
            producer: launched.producer,
            source: Box::pin(source),
            too_heavy: None,
        }
    }
}

/// An async stream of a parallel stage's results, in the order of its source `S`.
///
/// A panic is raised by the poll that would have returned that item. Dropping it cancels what is in
/// flight, and never blocks. Requires the `futures` feature.
#[must_use = "streams do nothing unless polled"]
pub struct AsyncOrderedMap<S: Stream, U> {
    registration: Registration,
    results: Results<U>,
    producer: Producer<S::Item>,
    source: Pin<Box<S>>,
    /// An item that was read, and is waiting for the weight limit.
    too_heavy: Option<S::Item>,
}

// The source is boxed, and items are never pinned.
impl<S: Stream, U> Unpin for AsyncOrderedMap<S, U> {}

impl<S: Stream, U> AsyncOrderedMap<S, U> {
    /// Returns a handle that can cancel this map or read its counters from elsewhere.
    pub fn control(&self) -> Control {
        Control(self.results.flow.clone())
    }

    /// The map's counters.
    pub fn stats(&self) -> Stats {
        self.results.flow.stats()
    }

    /// Reads until the window is full, or the source has nothing ready.
    fn fill(&mut self, context: &mut Context<'_>) {
        while self.producer.is_open() || self.producer.reserve().is_ok() {
            let item = match self.too_heavy.take() {
                Some(item) => item,
                None => match self.source.as_mut().poll_next(context) {
                    Poll::Ready(Some(item)) => item,
                    Poll::Ready(None) => return self.producer.close(),
                    Poll::Pending => return,
                },
            };
            if let Err((item, Refusal::Full(_))) = self.producer.try_push(item) {
                self.too_heavy = Some(item);
                return;
            }
        }
    }
}

impl<S: Stream, U> Stream for AsyncOrderedMap<S, U> {
    type Item = U;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<U>> {
        let this = self.get_mut();
        loop {
            if let Some(output) = this.results.take() {
                return Poll::Ready(Some(output));
            }
            if this.results.has_ended() || this.results.flow.is_over() {
                this.results.end();
                return Poll::Ready(None);
            }
            if let Err(payload) = unwind::catch(|| this.fill(context)) {
                this.results
                    .flow
                    .stop_for_panic(this.producer.tail(), payload);
            }
            if this.results.scan() == 0 {
                ready!(this.registration.poll(Until::Result, context.waker()));
            }
        }
    }
}

impl<S: Stream, U> FusedStream for AsyncOrderedMap<S, U> {
    fn is_terminated(&self) -> bool {
        self.results.has_ended()
    }
}

impl<S: Stream, U> fmt::Debug for AsyncOrderedMap<S, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncOrderedMap")
            .field(&self.stats())
            .finish()
    }
}
