//! Pipelines that items are submitted to.

#[cfg(feature = "futures")]
mod asynchronous;
mod submitter;

pub use submitter::Submitter;

use crate::control::Control;
use crate::engine::{Direct, Outcome};
use crate::error::{FinishError, FlushError, SubmitError};
use crate::flow::{Attention, Flow, Patience, Until};
use crate::instance::Instance;
use crate::intake::{self, Attempt, Producer, Refusal};
use crate::pipeline::Launched;
use crate::stats::Stats;
use cpukit::{clock, unwind};
use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

/// A stream whose stages borrow nothing. Its methods are those of [`ScopedStream`].
///
/// It takes items of type `T`, and finishes with the sink's state `S` or an error `E`.
pub type Stream<T, S = (), E = !> = ScopedStream<'static, T, S, E>;

/// Takes items, runs the parallel stage on many at once, and gives the results to the sink in
/// order.
///
/// The sink runs on whichever thread finishes the oldest item, one call at a time.
///
/// Dropping a stream is [`finish`](Self::finish) with the result ignored, so nothing accepted is
/// lost. One that has been used from async code finishes in the background instead.
#[doc(alias = "padata_shell")]
pub struct ScopedStream<'scope, T, S = (), E = !> {
    flow: Arc<Flow>,
    intake: Intake<T>,
    direct: Direct<'scope, T, ()>,
    outcome: Outcome<S, E>,
    _instance: Instance,
}

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each submit a load"
)]
enum Intake<T> {
    Own(Producer<T>),
    Shared(Submitter<T>),
    Closed,
}

impl<'scope, T: 'scope, S, E> ScopedStream<'scope, T, S, E> {
    pub(crate) fn new(launched: Launched<'scope, T, ()>, outcome: Outcome<S, E>) -> Self {
        let Launched {
            producer,
            direct,
            instance,
            ..
        } = launched;
        let flow = producer.flow().clone();
        Self {
            flow,
            intake: Intake::Own(producer),
            direct,
            outcome,
            _instance: instance,
        }
    }

    /// Adds an item. If the window is full, this waits, and may run stages meanwhile.
    ///
    /// With the default window it also runs both stages itself for as long as that measures faster
    /// than handing items over. So hold no lock that a stage needs, or see
    /// [`workers_only`](crate::Pipeline::workers_only).
    #[doc(alias = "padata_do_parallel")]
    #[inline]
    pub fn submit(&mut self, item: T) -> Result<(), SubmitError<T>> {
        if let Intake::Own(producer) = &mut self.intake
            && producer.is_open()
        {
            producer.push(item);
            return Ok(());
        }
        if self.direct.is_open(&self.flow) || self.review_direct() {
            return self
                .direct
                .call(&self.flow, item)
                .map(drop)
                .map_err(SubmitError::Stopped);
        }
        self.submit_with(item, Patience::Help)
    }

    #[inline(never)]
    fn review_direct(&mut self) -> bool {
        let Intake::Own(producer) = &mut self.intake else {
            return false;
        };
        if !self.direct.is_leased() {
            if !producer.governor.wants_direct() || self.flow.is_running_here() {
                return false;
            }
            self.flow
                .wait(Until::Delivered(producer.tail()), Patience::Help);
            producer.shut();
        }
        self.direct.review(&mut producer.governor)
    }
}

impl<T, S, E> ScopedStream<'_, T, S, E> {
    /// Adds an item if the window has room. It never waits, and never runs a stage.
    #[inline]
    pub fn try_submit(&mut self, item: T) -> Result<(), SubmitError<T>> {
        self.intake
            .attempt(&mut self.direct, item)
            .map_err(intake::refused)
    }

    /// Adds an item, waiting up to `timeout` for room. It never runs a stage.
    pub fn submit_timeout(&mut self, item: T, timeout: Duration) -> Result<(), SubmitError<T>> {
        match self.try_submit(item) {
            Err(SubmitError::Full(item)) => {
                self.submit_with(item, Patience::Until(clock::deadline(timeout)))
            }
            done => done,
        }
    }

    #[inline(never)]
    fn submit_with(&mut self, item: T, patience: Patience) -> Result<(), SubmitError<T>> {
        let helps = matches!(patience, Patience::Help);
        intake::submit(&self.flow, item, patience, |item| match &mut self.intake {
            // A wish for direct calls is left standing, for the next `submit` to act on.
            Intake::Own(producer) if helps && !self.direct.is_leased() => {
                let attempt = producer.try_push(item);
                if producer.governor.wants_direct() {
                    producer.shut();
                }
                attempt
            }
            intake => intake.attempt(&mut self.direct, item),
        })
    }

    /// Returns a handle through which other threads can submit to this stream.
    ///
    /// From then on every submit takes a lock, including this handle's.
    pub fn submitter(&mut self) -> Submitter<T> {
        let submitter = match std::mem::replace(&mut self.intake, Intake::Closed) {
            Intake::Own(mut producer) => {
                self.direct.end(&mut producer.governor);
                Submitter::new(self.flow.clone(), Some(producer))
            }
            Intake::Shared(submitter) => submitter,
            Intake::Closed => Submitter::new(self.flow.clone(), None),
        };
        self.intake = Intake::Shared(submitter.clone());
        submitter
    }

    /// Waits until every item accepted so far is delivered. It may run stages meanwhile.
    ///
    /// # Panics
    /// If called from one of this stream's own stages.
    pub fn flush(&self) -> Result<(), FlushError> {
        assert!(
            !self.flow.is_running_here(),
            "a stream cannot be flushed from its own stage"
        );
        self.flush_with(Patience::Help)
    }

    /// Like [`flush`](Self::flush), but it runs no stage and waits only up to `timeout`, which may
    /// be zero. After it succeeds, [`finish`](Self::finish) has no item to wait for.
    pub fn flush_timeout(&self, timeout: Duration) -> Result<(), FlushError> {
        self.flush_with(Patience::Until(clock::deadline(timeout)))
    }

    fn flush_with(&self, patience: Patience) -> Result<(), FlushError> {
        let tail = self.flow.cursors.tail();
        if !self.flow.wait(Until::Delivered(tail), patience) {
            return Err(FlushError::TimedOut);
        }
        self.flushed(tail)
    }

    /// Follows a wait for the items below `tail`, which also ends if the stream does.
    fn flushed(&self, tail: u64) -> Result<(), FlushError> {
        if self.flow.cursors.head() < tail || self.flow.attention.has_any(Attention::STOPPED) {
            Err(FlushError::Stopped)
        } else {
            Ok(())
        }
    }

    /// Closes the stream to all submitters, waits until everything accepted is delivered and the
    /// stages are dropped, and returns the sink's state.
    ///
    /// # Panics
    /// With the payload of the first panic in a stage, after every earlier result is delivered.
    /// Also if called from one of this stream's own stages.
    pub fn finish(self) -> Result<S, FinishError<E>> {
        let (state, result) = self.finish_with_state();
        result.map(|()| state)
    }

    /// Like [`finish`](Self::finish), but returns the sink's state even after an error.
    pub fn finish_with_state(mut self) -> (S, Result<(), FinishError<E>>) {
        assert!(
            !self.flow.is_running_here(),
            "a stream cannot be finished from its own stage"
        );
        self.wind_up();
        self.conclude()
    }

    /// Drops the items in flight, waits for the calls that have started, and returns the sink's
    /// state. It panics as [`finish`](Self::finish) does.
    pub fn cancel(self) -> S {
        self.flow.cancel();
        self.finish_with_state().0
    }

    /// Returns a handle that can cancel this stream or read its counters from another thread.
    pub fn control(&self) -> Control {
        Control(self.flow.clone())
    }

    /// The stream's counters.
    pub fn stats(&self) -> Stats {
        self.flow.stats()
    }

    fn close(&mut self) {
        self.direct.drop_lease();
        let producer = match std::mem::replace(&mut self.intake, Intake::Closed) {
            Intake::Own(producer) => Some(producer),
            Intake::Shared(submitter) => submitter.take_producer(),
            Intake::Closed => None,
        };
        if let Some(producer) = producer {
            producer.close();
            self.flow.dispose(producer);
        }
    }

    fn wind_up(&mut self) {
        self.close();
        self.flow.wait(Until::Delivered(u64::MAX), Patience::Help);
        self.flow.tear_down();
    }

    /// The engine must be torn down.
    fn conclude(&self) -> (S, Result<(), FinishError<E>>) {
        if let Some(payload) = self.flow.take_panic() {
            resume_unwind(payload);
        }
        let (state, error) = self
            .outcome
            .lock()
            .take()
            .expect("a dropped sink leaves its state");
        let cancelled = self.flow.was_cancelled().then_some(FinishError::Cancelled);
        (
            state,
            error
                .map(FinishError::Failed)
                .or(cancelled)
                .map_or(Ok(()), Err),
        )
    }
}

impl<T> Intake<T> {
    #[inline]
    fn attempt(&mut self, direct: &mut Direct<'_, T, ()>, item: T) -> Attempt<T> {
        match self {
            Self::Own(producer) => {
                if !producer.is_open() {
                    direct.end(&mut producer.governor);
                }
                producer.try_push(item)
            }
            Self::Shared(submitter) => submitter.attempt(item),
            Self::Closed => Err((item, Refusal::Stopped)),
        }
    }
}

impl<T, S, E> Drop for ScopedStream<'_, T, S, E> {
    fn drop(&mut self) {
        if !self.flow.pool.process.is_current() || self.flow.is_released() {
            return;
        }
        if self.flow.is_asynchronous() || self.flow.is_running_here() {
            self.close();
            return self.flow.abandon();
        }
        self.wind_up();
        self.flow
            .take_panic()
            .into_iter()
            .for_each(unwind::resume_in_drop);
    }
}

impl<T, S, E> fmt::Debug for ScopedStream<'_, T, S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.stats()).finish()
    }
}
