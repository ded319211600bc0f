//! Pipelines that read a source and yield results.

#[cfg(feature = "futures")]
pub(crate) mod asynchronous;
mod results;
mod source;

use crate::control::Control;
use crate::engine::Direct;
use crate::error::NotReady;
use crate::flow::{Attention, Flow, Patience, Role, Until};
use crate::pipeline::{Launched, Pipeline};
use crate::pool::Job;
use crate::raw::extent::Extent;
use crate::raw::outputs::Reader;
use crate::stats::Stats;
use cpukit::clock::{self, MICROSECOND};
use cpukit::sync::{AtomicBool, Mutex, Relaxed};
use results::Results;
use source::{Feed, Feeder, Station};
use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::Duration;

/// Results that took less than this to make are not worth the cache misses of fetching them.
const TRICKLE: u64 = 2 * MICROSECOND;

/// Items that show whether the rest are cheap, and are over before a feeder can wake.
const SAMPLE: u64 = 4;

/// Adds [`ordered_map`](Self::ordered_map) to every iterator.
pub trait IteratorExt: Iterator + Sized {
    /// Like [`map`](Iterator::map), but runs `map` on all cores.
    ///
    /// Results come in input order, each as soon as it and those before it are finished, even
    /// while the source blocks. To borrow, use [`scope`](crate::scope()) or
    /// [`try_for_each`](crate::try_for_each). For settings, use [`Pipeline`].
    ///
    /// ```
    /// use padata::IteratorExt;
    ///
    /// assert!((1..=3).ordered_map(|n| n * n).eq([1, 4, 9]));
    /// ```
    fn ordered_map<U, F>(self, map: F) -> OrderedMap<Self, U>
    where
        Self: Send + 'static,
        Self::Item: Send,
        U: Send + 'static,
        F: Fn(Self::Item) -> U + Send + Sync + 'static,
    {
        Pipeline::new(map).ordered_map(self)
    }
}

impl<I: Iterator> IteratorExt for I {}

/// An ordered map that borrows nothing. Its methods are those of [`ScopedOrderedMap`].
pub type OrderedMap<I, U> = ScopedOrderedMap<'static, I, U>;

/// An iterator over the results of a parallel stage, in the order of its source `I`.
///
/// Nothing starts before the first result is asked for. From then on the source is read ahead, up
/// to the window, and mostly on another thread. While `next` waits, it runs cheap items itself.
///
/// A panic in the stage or the source is raised by the `next` that would have returned that item.
///
/// Dropping it cancels what is in flight, and waits for nothing: a call that is running, in the
/// stage or the source, ends in the background.
#[must_use = "iterators are lazy"]
pub struct ScopedOrderedMap<'scope, I: Iterator, U> {
    direct: Direct<'scope, I::Item, U>,
    /// The feed, while this thread reads it and calls the stage directly.
    local: Option<Feed<I>>,
    feeder: FeederCall,
    results: Results<U>,
    station: Arc<Station<I>>,
    extent: Extent<'scope>,
    trickling: bool,
}

/// The request for a feeder thread, which is withdrawn when dropped.
struct FeederCall {
    flow: Arc<Flow>,
    job: Option<Arc<dyn Job>>,
}

impl Drop for FeederCall {
    fn drop(&mut self) {
        let pool = &self.flow.pool;
        if let Some(job) = self.job.as_ref().filter(|_| pool.process.is_current()) {
            pool.feeders.retract(job);
        }
    }
}

impl<'scope, I, U> ScopedOrderedMap<'scope, I, U>
where
    I: Iterator<Item: Send + 'scope> + Send + 'scope,
    U: 'scope,
{
    pub(crate) fn new(
        source: I,
        launched: Launched<'scope, I::Item, U>,
        reader: Reader<U>,
    ) -> Self {
        let Launched {
            producer,
            direct,
            extent,
            instance,
        } = launched;
        let flow = producer.flow().clone();
        let feed = Mutex::new(Some(Feed { source, producer }));
        Self {
            direct,
            local: None,
            feeder: FeederCall {
                flow: flow.clone(),
                job: None,
            },
            results: Results::new(flow, reader, instance),
            station: Arc::new(Station {
                feed,
                staffed: AtomicBool::new(false),
            }),
            extent,
            trickling: false,
        }
    }

    /// Returns the next result if it is ready, or `Ok(None)` at the end. It never waits, reads the
    /// source or runs the stage.
    pub fn try_next(&mut self) -> Result<Option<U>, NotReady> {
        self.next_timeout(Duration::ZERO)
    }

    /// Like [`try_next`](Self::try_next), but waits up to `timeout` for the result.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<U>, NotReady> {
        match self.results.take() {
            Some(output) => Ok(Some(output)),
            None => self.advance(Patience::Until(clock::deadline(timeout))),
        }
    }

    /// Stops reading, and returns the source with the results of the items that were read ahead.
    ///
    /// This waits for those items, and for any pending `next` on the source. After an error from a
    /// fallible stage, or a cancellation, the items that were read ahead have been dropped.
    ///
    /// ```
    /// use padata::IteratorExt;
    ///
    /// let mut doubled = (0..1000).ordered_map(|n| n * 2);
    /// assert_eq!(doubled.next(), Some(0));
    /// let (source, read_ahead) = doubled.into_source();
    /// assert!(read_ahead.into_iter().chain(source.map(|n| n * 2)).eq((1..1000).map(|n| n * 2)));
    /// ```
    pub fn into_source(mut self) -> (I, Vec<U>) {
        self.results.flow.attention.raise(Attention::RETURN_SOURCE);
        let read_ahead = self.by_ref().collect();
        let feed = self
            .station
            .feed
            .lock()
            .take()
            .expect("an ended iterator has put its feed back");
        (feed.source, read_ahead)
    }

    #[inline(never)]
    fn advance(&mut self, patience: Patience) -> Result<Option<U>, NotReady> {
        let helps = matches!(patience, Patience::Help);
        while !self.results.has_ended() {
            if let Some(output) = self.advance_directly(helps) {
                return Ok(Some(output));
            }
            if self.results.flow.is_over() {
                self.end(helps);
                break;
            }
            if helps && self.trickling {
                self.let_results_gather();
            }
            let found = self.results.scan();
            let flow = &self.results.flow;
            self.trickling =
                found > 0 && found < flow.stride() && flow.pace.costs_under(TRICKLE / found);
            if let Some(output) = self.results.take() {
                return Ok(Some(output));
            }
            self.attend_source(helps);
            if self.local.is_none() && !self.results.flow.wait(Until::Result, patience) {
                return Err(NotReady);
            }
        }
        Ok(None)
    }

    /// Following another thread result by result would slow it down, and leave this one idle.
    fn let_results_gather(&self) {
        let flow = &self.results.flow;
        // Until the feeder arrives, nothing is on its way but what this thread reads.
        if flow.cursors.head() < flow.cursors.tail() && !flow.help(Role::Consumer) {
            clock::pause(TRICKLE / 2);
        }
    }

    /// Makes a direct call if they are to go on, and otherwise puts the feed back.
    fn advance_directly(&mut self, helps: bool) -> Option<U> {
        let governor = &mut self.local.as_mut()?.producer.governor;
        if helps
            && self.direct.review(governor)
            && let Some(output) = self.call_directly()
        {
            return Some(output);
        }
        let mut feed = self.local.take()?;
        self.direct.end(&mut feed.producer.governor);
        *self.station.feed.lock() = Some(feed);
        None
    }

    /// `None` means that the pipeline has stopped.
    #[inline]
    fn call_directly(&mut self) -> Option<U> {
        let item = self.local.as_mut()?.guarded(Feed::next)?;
        let flow = &self.results.flow;
        if flow.attention.has_any(Attention::STOPPED) {
            return None;
        }
        self.direct.call(flow, item).ok()?
    }

    /// Sees to it that more items will come, when no result is ready.
    fn attend_source(&mut self, helps: bool) {
        let flow = &self.results.flow;
        if flow.is_source_unattended() {
            flow.set_source_unattended(false);
            self.feeder.job = None;
        }
        let feed = match self.feeder.job {
            None => Some(self.station.feed.lock()),
            Some(_) if helps && !self.station.staffed.load(Relaxed) => self.station.feed.try_lock(),
            Some(_) => None,
        };
        let Some(mut slot) = feed.filter(|_| !flow.attention.has_any(Attention::STOPPED)) else {
            return;
        };
        let Some(feed) = slot.as_mut() else { return };
        if flow.attention.has_any(Attention::RETURN_SOURCE) {
            return feed.producer.close();
        }
        let read = feed.producer.tail();
        let hint = |feed: &mut Feed<I>| feed.guarded(|feed| Some(feed.source.size_hint()));
        if helps && read == SAMPLE && flow.delivered() == SAMPLE {
            let Some((fewest, _)) = hint(feed) else {
                return;
            };
            feed.producer.governor.consider_opening(fewest);
        }
        if helps && feed.producer.governor.wants_direct() {
            if feed.producer.is_drained() {
                self.local = slot.take();
            }
            return;
        }
        // A false hint costs no more than a late start.
        let is_lone_item = helps
            && read <= 1
            && feed.producer.is_drained()
            && hint(feed).is_none_or(|(_, most)| most.is_some_and(|most| most as u64 <= 1 - read));
        if self.feeder.job.is_none() && !is_lone_item {
            self.direct.end(&mut feed.producer.governor);
            let feeder = Feeder {
                flow: flow.clone(),
                station: Arc::downgrade(&self.station),
            };
            let job = self.extent.erase_feeder(Arc::new(feeder));
            self.feeder.job = flow.pool.feeders.push(job.clone()).then_some(job);
        }
        // Until the feeder wakes, which a short input never waits for, this thread reads. With
        // nothing in flight, no result can be held up if the source blocks.
        let has_no_feeder = self.feeder.job.is_none();
        if (helps || has_no_feeder) && feed.producer.is_drained() && feed.producer.reserve().is_ok()
        {
            feed.guarded(|feed| feed.next().map(|item| feed.producer.push_for_self(item)));
            if !helps {
                // The caller may not be about to wait.
                flow.call_worker();
            }
        }
    }

    fn end(&mut self, helps: bool) {
        // After a whole input no call is running, so the stage can be dropped before `None`.
        if helps && self.results.flow.ran_to_completion() {
            self.results.flow.tear_down();
            self.results.flow.wait_for_feeder();
        }
        self.results.end();
    }
}

impl<I: Iterator, U> ScopedOrderedMap<'_, I, U> {
    /// Returns a handle that can cancel this iterator or read its counters from another thread.
    pub fn control(&self) -> Control {
        Control(self.results.flow.clone())
    }

    /// The iterator's counters.
    pub fn stats(&self) -> Stats {
        self.results.flow.stats()
    }
}

impl<'scope, I, U> Iterator for ScopedOrderedMap<'scope, I, U>
where
    I: Iterator<Item: Send + 'scope> + Send + 'scope,
    U: 'scope,
{
    type Item = U;

    #[inline(always)]
    fn next(&mut self) -> Option<U> {
        let output = match self.direct.is_open(&self.results.flow) {
            true => self.call_directly(),
            false => self.results.take(),
        };
        output.or_else(|| self.advance(Patience::Help).unwrap_or(None))
    }
}

impl<'scope, I: Iterator, U> FusedIterator for ScopedOrderedMap<'scope, I, U> where Self: Iterator {}

impl<I: Iterator, U> fmt::Debug for ScopedOrderedMap<'_, I, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OrderedMap").field(&self.stats()).finish()
    }
}
