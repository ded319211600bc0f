//! The half of a ring that holds items waiting to run.

use super::cursors::Cursors;
use super::slots::{Slot, Wheel};
use cpukit::prefetch::{Intent, prefetch};
use cpukit::sync::OrderedArc;
use cpukit::unwind;
use std::sync::Arc;

pub(super) struct Inputs<T> {
    pub(super) cursors: Arc<Cursors>,
    pub(super) slots: Wheel<Slot<T>>,
}

impl<T> Inputs<T> {
    /// Claims every waiting item and passes it to `dispose`.
    pub(super) fn sweep(&self, mut dispose: impl FnMut(T)) {
        while let Some(claimed) = self.cursors.claims.take(u64::MAX, u64::MAX) {
            // SAFETY: a claimed number was published, and has no other holder.
            claimed.for_each(|seq| dispose(unsafe { self.slots.at(seq).take() }));
        }
    }
}

impl<T> Drop for Inputs<T> {
    fn drop(&mut self) {
        self.sweep(unwind::discard);
    }
}

/// The one place where items enter a ring.
pub(crate) struct Writer<T> {
    inputs: OrderedArc<Inputs<T>>,
    tail: u64,
    /// Never more than a lap ahead of a head that this writer has seen.
    limit: u64,
}

impl<T> Writer<T> {
    pub(super) fn new(inputs: OrderedArc<Inputs<T>>) -> Self {
        Self {
            inputs,
            tail: 0,
            limit: 0,
        }
    }

    #[inline]
    pub(crate) fn tail(&self) -> u64 {
        self.tail
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.tail < self.limit
    }

    /// Allows items below `limit`, as far as their slots are free.
    pub(crate) fn set_limit(&mut self, limit: u64) {
        let cursors = &self.inputs.cursors;
        self.limit = limit.min(cursors.head() + cursors.capacity());
        prefetch(
            self.inputs.slots.run(self.tail..self.limit.max(self.tail)),
            Intent::Write,
        );
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        assert!(self.has_room());
        let mut item = Some(item);
        self.extend(|| item.take(), || false);
    }

    /// Publishes items one by one while there is room, `next` has one, and `proceed` says so.
    /// Returns false if `next` ran out.
    #[inline]
    pub(crate) fn extend(
        &mut self,
        mut next: impl FnMut() -> Option<T>,
        proceed: impl Fn() -> bool,
    ) -> bool {
        let (slots, claims) = (self.inputs.slots.view(), &self.inputs.cursors.claims);
        for seq in self.tail..self.limit {
            // SAFETY: `limit` shows that the slot's previous item is delivered, and nobody can
            // claim this one until it is published.
            if !unsafe { slots.at(seq).put_if_some(&mut next) } {
                return false;
            }
            self.tail = seq + 1;
            claims.publish(seq + 1);
            if !proceed() {
                break;
            }
        }
        true
    }
}

#[cfg(all(test, loom))]
impl<T> Writer<T> {
    /// Makes an unused ring look as if `first` items had passed through it.
    pub(crate) fn skip_to(&mut self, first: u64) {
        let cursors = &self.inputs.cursors;
        self.tail = first;
        cursors.claims.publish(first);
        cursors.claims.take(first, first);
        for seq in first - cursors.capacity()..first {
            cursors.stamps.at(seq).finish(cursors.lap(seq));
        }
    }
}
