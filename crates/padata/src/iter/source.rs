//! Reading a source on a thread of its own, so that results flow while it blocks.

use crate::flow::{Attention, Flow, Patience, Role};
use crate::intake::{self, Producer, Refusal};
use crate::pool::{Duty, Job};
use cpukit::sync::{AtomicBool, Mutex, Relaxed};
use cpukit::unwind;
use std::sync::{Arc, Weak};

/// A source, and the right to add its items.
pub(super) struct Feed<I: Iterator> {
    pub(super) source: I,
    pub(super) producer: Producer<I::Item>,
}

/// Where a feed lies when the consumer is not calling the stage directly.
pub(super) struct Station<I: Iterator> {
    pub(super) feed: Mutex<Option<Feed<I>>>,
    /// A feeder is here, so the consumer should leave the lock to it.
    pub(super) staffed: AtomicBool,
}

pub(super) struct Feeder<I: Iterator> {
    pub(super) flow: Arc<Flow>,
    /// Weak, so that a feeder that starts late has nothing of the user's to drop.
    pub(super) station: Weak<Station<I>>,
}

impl<I: Iterator> Feed<I> {
    /// Runs `read`, and makes a panic from the source the pipeline's next result.
    #[inline]
    pub(super) fn guarded<R>(&mut self, read: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        unwind::catch(|| read(self)).unwrap_or_else(|payload| {
            self.producer
                .flow()
                .stop_for_panic(self.producer.tail(), payload);
            None
        })
    }

    /// Closes the pipeline if the source has ended.
    #[inline]
    pub(super) fn next(&mut self) -> Option<I::Item> {
        let item = self.source.next();
        if item.is_none() {
            self.producer.close();
        }
        item
    }

    /// Returns `Some` if it stops so that the consumer can take the source.
    fn pump(&mut self, flow: &Arc<Flow>) -> Option<()> {
        loop {
            if !self.producer.extend(|| self.source.next()) {
                self.producer.close();
                return None;
            }
            // Room comes first, so that no item is read before the window can hold it.
            let reserved = self.producer.reserve();
            if self.producer.governor.wants_direct()
                || flow.attention.has_any(Attention::RETURN_SOURCE)
            {
                return Some(());
            }
            match reserved {
                Ok(()) => {
                    let item = self.next()?;
                    intake::submit(flow, item, Patience::Help, |item| {
                        self.producer.try_push(item)
                    })
                    .ok()?;
                }
                Err(Refusal::Full(until)) => drop(flow.wait(until, Patience::Help)),
                Err(Refusal::Stopped) => return None,
            }
        }
    }
}

impl<I: Iterator<Item: Send> + Send> Job for Feeder<I> {
    fn run(self: Arc<Self>, _: Duty, _: u64) {
        let flow = &self.flow;
        flow.become_feeder();
        let mut handed_back = false;
        flow.feed(|| {
            let Some(station) = self.station.upgrade() else {
                return;
            };
            station.staffed.store(true, Relaxed);
            // If the feed is not there, the consumer has begun direct calls since it asked for this thread.
            handed_back = (station.feed.lock().as_mut())
                .is_none_or(|feed| feed.guarded(|feed| feed.pump(flow)).is_some());
            station.staffed.store(false, Relaxed);
            flow.dispose(station);
        });
        if handed_back {
            flow.set_source_unattended(true);
            flow.alert_consumer();
        }
        while flow.help(Role::Producer) {}
        flow.leave_seat(Role::Producer);
    }
}
