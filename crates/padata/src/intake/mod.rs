//! Admitting items to a pipeline, one thread at a time.

mod governor;
mod scale;

pub(crate) use governor::Governor;
pub(crate) use scale::Scale;

use crate::error::SubmitError;
use crate::flow::{Attention, Cause, Flow, Patience, Until};
use crate::raw::inputs::Writer;
use cpukit::barrier::{self, Light};
use cpukit::sync::{Relaxed, store_load_fence};
use std::sync::Arc;

/// Why an item was not admitted.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    Full(Until),
    Stopped,
}

/// The outcome of one attempt to submit.
pub(crate) type Attempt<T> = Result<(), (T, Refusal)>;

pub(crate) struct Producer<T> {
    writer: Writer<T>,
    pub(crate) governor: Governor,
    scale: Option<Scale<T>>,
}

impl<T> Producer<T> {
    pub(crate) fn new(writer: Writer<T>, governor: Governor, scale: Option<Scale<T>>) -> Self {
        if scale.is_some() || governor.flow().budget.is_some() {
            governor.flow().attention.raise(Attention::WEIGH);
        }
        Self {
            writer,
            governor,
            scale,
        }
    }

    #[inline]
    pub(crate) fn flow(&self) -> &Arc<Flow> {
        self.governor.flow()
    }

    pub(crate) fn tail(&self) -> u64 {
        self.writer.tail()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.flow().cursors.head() == self.tail()
    }

    /// Whether [`push`](Self::push) may be called with no other check.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.writer.has_room() && self.flow().attention.get() == 0
    }

    /// Makes [`is_open`](Self::is_open) false until the next [`reserve`](Self::reserve).
    pub(crate) fn shut(&mut self) {
        self.writer.set_limit(0);
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        let seq = self.publish(item);
        self.flow().announce_if_asked(seq);
    }

    #[inline]
    fn publish(&mut self, item: T) -> u64 {
        self.writer.push(item);
        // Pairs with the heavy barrier in `Flow::try_end_watch`.
        barrier::light();
        self.tail() - 1
    }

    /// Pushes items for as long as [`is_open`](Self::is_open) holds. Returns false if they run out.
    #[inline]
    pub(crate) fn extend(&mut self, next: impl FnMut() -> Option<T>) -> bool {
        if !self.is_open() {
            return true;
        }
        let (attention, light) = (&*self.governor.flow().attention, Light::current());
        let has_more = self.writer.extend(next, || {
            // As in `push`.
            light.barrier();
            attention.get() == 0
        });
        if has_more {
            self.flow().announce_if_asked(self.tail() - 1);
        }
        has_more
    }

    /// For a caller that is about to wait for this very item, and so will find it a thread.
    /// The ring must be empty, and a place reserved.
    pub(crate) fn push_for_self(&mut self, item: T) {
        if let Some(scale) = &mut self.scale {
            scale.admit(&item, self.writer.tail(), &self.governor.flow().cursors);
        }
        self.writer.push(item);
        store_load_fence();
    }

    /// Makes sure of a place for one more item, whatever it turns out to weigh.
    pub(crate) fn reserve(&mut self) -> Result<(), Refusal> {
        let attention = self.flow().attention.get();
        if attention & Attention::STOPPED != 0 {
            return Err(Refusal::Stopped);
        }
        if !self.writer.has_room() || attention & Attention::TICK != 0 {
            let limit = self.governor.review(self.writer.tail());
            self.writer.set_limit(limit.unwrap_or(0));
            limit.map_err(|until| self.full(until))?;
        }
        match &self.flow().budget {
            Some(budget) if budget.is_spent() => self.wait_for_one(self.flow().cursors.head()),
            _ => Ok(()),
        }
    }

    /// A refusal until the item at `head` is delivered, if there is one.
    fn wait_for_one(&self, head: u64) -> Result<(), Refusal> {
        if head == self.tail() {
            return Ok(());
        }
        Err(self.full(Until::Room {
            head: head + 1,
            wake_at: head + 1,
        }))
    }

    fn full(&self, until: Until) -> Refusal {
        self.flow()
            .gauges
            .counters
            .full_windows
            .fetch_add(1, Relaxed);
        Refusal::Full(until)
    }

    #[inline]
    pub(crate) fn try_push(&mut self, item: T) -> Attempt<T> {
        self.try_publish(item)
            .map(|seq| self.flow().announce_if_asked(seq))
    }

    /// Returns the item's number, which the caller must announce.
    #[inline]
    pub(crate) fn try_publish(&mut self, item: T) -> Result<u64, (T, Refusal)> {
        if !self.is_open()
            && let Err(refusal) = self.admit(&item)
        {
            return Err((item, refusal));
        }
        Ok(self.publish(item))
    }

    fn admit(&mut self, item: &T) -> Result<(), Refusal> {
        self.reserve()?;
        let (tail, cursors) = (self.writer.tail(), &self.governor.flow().cursors);
        let blocked_by = self
            .scale
            .as_mut()
            .and_then(|scale| scale.admit(item, tail, cursors));
        blocked_by.map_or(Ok(()), |head| self.wait_for_one(head))
    }

    /// Ends the input.
    pub(crate) fn close(&self) {
        self.flow().stop(self.tail(), Cause::Closed);
    }
}

/// Repeats `attempt` until the item is accepted, waiting between with no lock held.
pub(crate) fn submit<T>(
    flow: &Arc<Flow>,
    mut item: T,
    patience: Patience,
    mut attempt: impl FnMut(T) -> Attempt<T>,
) -> Result<(), SubmitError<T>> {
    let (mut in_queue, mut last_chance) = (None, false);
    loop {
        item = match attempt(item) {
            Ok(()) => return Ok(()),
            Err((item, Refusal::Stopped)) => return Err(SubmitError::Stopped(item)),
            Err((item, _)) if last_chance || flow.is_running_here() => {
                return Err(SubmitError::Full(item));
            }
            Err((item, Refusal::Full(until))) => {
                in_queue.get_or_insert_with(|| flow.join_queue());
                last_chance = !flow.wait(until, patience);
                item
            }
        };
    }
}

/// The error for a submit that does not wait.
pub(crate) fn refused<T>((item, refusal): (T, Refusal)) -> SubmitError<T> {
    match refusal {
        Refusal::Full(_) => SubmitError::Full(item),
        Refusal::Stopped => SubmitError::Stopped(item),
    }
}
