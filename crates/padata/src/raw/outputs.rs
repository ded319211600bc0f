//! The half of a ring that holds results waiting for their turn.

use super::cursors::{Cursors, Stamp};
use super::slots::{Slot, Wheel};
use cpukit::prefetch::{Intent, prefetch};
use cpukit::sync::{AcqRel, AtomicU8, OrderedArc};
use cpukit::unwind;
use std::sync::Arc;

/// Aligned so that promises, which clone the `Arc`, do not write to the line that readers use.
#[repr(align(128))]
pub(super) struct Outputs<U> {
    cursors: Arc<Cursors>,
    pub(super) slots: Wheel<Slot<U>>,
    /// For deferred rings: how many halves of a split vacancy have arrived at each slot.
    arrivals: Box<[AtomicU8]>,
}

impl<U> Outputs<U> {
    pub(super) fn new(cursors: Arc<Cursors>, deferred: bool) -> Self {
        let capacity = cursors.capacity() as usize;
        let arrivals = (0..if deferred { capacity } else { 0 }).map(|_| AtomicU8::new(0));
        Self {
            cursors,
            slots: Wheel::empty(capacity),
            arrivals: arrivals.collect(),
        }
    }

    /// Returns true for the second half to arrive, which finishes the item.
    fn arrive(&self, seq: u64) -> bool {
        let arrivals = &self.arrivals[seq as usize & (self.arrivals.len() - 1)];
        let second = arrivals.fetch_add(1, AcqRel) % 2 == 1;
        if second {
            self.cursors.stamps.at(seq).finish(self.cursors.lap(seq));
        }
        second
    }

    /// Removes every finished result, whether or not it is its turn.
    ///
    /// # Safety
    /// `head` is past every result that was taken, and nobody takes one from now on but by `sweep`,
    /// one call after another.
    unsafe fn sweep(&self, mut dispose: impl FnMut(U)) {
        for seq in self.cursors.head()..self.cursors.tail() {
            if self.cursors.is_finished(seq) {
                self.cursors.stamps.at(seq).undo(self.cursors.lap(seq));
                // SAFETY: the stamp showed a result, and now hides it from a later sweep.
                dispose(unsafe { self.slots.at(seq).take() });
            }
        }
    }
}

impl<U> Drop for Outputs<U> {
    fn drop(&mut self) {
        // SAFETY: the reader is gone, and it released what it took.
        unsafe { self.sweep(unwind::discard) };
    }
}

/// The right to finish one item.
pub(crate) struct Vacancy<'a, U> {
    outputs: &'a OrderedArc<Outputs<U>>,
    seq: u64,
    slot: &'a Slot<U>,
    stamp: (&'a Stamp, u8),
}

impl<'a, U> Vacancy<'a, U> {
    /// # Safety
    /// The caller holds the claim on `seq` in this ring, and makes no other vacancy for it.
    /// The slot, the stamp and the lap are those of `seq`.
    #[inline]
    pub(super) unsafe fn new(
        outputs: &'a OrderedArc<Outputs<U>>,
        seq: u64,
        slot: &'a Slot<U>,
        stamp: (&'a Stamp, u8),
    ) -> Self {
        Self {
            outputs,
            seq,
            slot,
            stamp,
        }
    }

    #[inline]
    pub(crate) fn seq(&self) -> u64 {
        self.seq
    }

    #[inline]
    pub(crate) fn fill(self, result: U) {
        // SAFETY: the writer saw the slot's previous result delivered before it published this
        // item, and the reader stays out until the stamp.
        unsafe { self.slot.put(result) };
        self.stamp.0.finish(self.stamp.1);
    }

    /// For deferred rings. The item finishes once the promise is kept and the hold is dropped.
    pub(crate) fn split(self) -> (Promise<U>, Hold<'a, U>) {
        (
            Promise {
                outputs: self.outputs.clone(),
                seq: self.seq,
            },
            Hold(self),
        )
    }
}

/// A vacancy that can move to any thread.
pub(crate) struct Promise<U> {
    outputs: OrderedArc<Outputs<U>>,
    seq: u64,
}

impl<U> Promise<U> {
    pub(crate) fn seq(&self) -> u64 {
        self.seq
    }

    /// Returns whether that finished the item.
    pub(crate) fn keep(self, result: U) -> bool {
        // SAFETY: as in `Vacancy::fill`. The other half of the split never touches the slot.
        unsafe { self.outputs.slots.at(self.seq).put(result) };
        self.outputs.arrive(self.seq)
    }
}

/// Keeps a promised item unfinished while the call that was given the promise might still panic.
pub(crate) struct Hold<'a, U>(Vacancy<'a, U>);

impl<U> Drop for Hold<'_, U> {
    fn drop(&mut self) {
        self.0.outputs.arrive(self.0.seq);
    }
}

/// The one place where results leave a ring.
pub(crate) struct Reader<U> {
    outputs: OrderedArc<Outputs<U>>,
    next: u64,
    /// The results from `next` up to here were seen to be finished.
    ready: u64,
}

impl<U> Reader<U> {
    pub(super) fn new(outputs: OrderedArc<Outputs<U>>) -> Self {
        Self {
            outputs,
            next: 0,
            ready: 0,
        }
    }

    /// The number of the next result.
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        self.next
    }

    #[inline]
    pub(crate) fn has_ready(&self) -> bool {
        self.next < self.ready
    }

    /// Looks at up to `most` results, and returns how many in a row can be taken.
    pub(crate) fn scan(&mut self, most: u64) -> u64 {
        let finished = self.outputs.cursors.count_finished(self.next, most);
        self.ready = self.next + finished;
        prefetch(self.outputs.slots.run(self.next..self.ready), Intent::Read);
        finished
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<U> {
        let seq = self.next;
        self.has_ready().then(|| {
            self.next = seq + 1;
            // SAFETY: `scan` saw its stamp, and `next` passes each number once.
            unsafe { self.outputs.slots.at(seq).take() }
        })
    }

    /// Passes the results that [`scan`](Self::scan) found to `deliver`, with their numbers, while
    /// `wanted` says so. Each is released when its call returns, and then `released` is told.
    #[inline]
    pub(crate) fn deliver(
        &mut self,
        wanted: impl Fn(u64) -> bool,
        mut deliver: impl FnMut(u64, U),
        released: impl Fn(u64),
    ) {
        let Outputs { cursors, slots, .. } = &*self.outputs;
        let (cursors, slots) = (&**cursors, slots.view());
        for seq in (self.next..self.ready).take_while(|&seq| wanted(seq)) {
            self.next = seq + 1;
            // SAFETY: as in `take`.
            deliver(seq, unsafe { slots.at(seq).take() });
            cursors.advance_head(seq + 1);
            released(seq + 1);
        }
    }

    /// Counts what was taken as delivered, which frees its slots.
    #[inline]
    pub(crate) fn release(&self) {
        self.outputs.cursors.advance_head(self.next);
    }

    /// Passes each finished result to `dispose` now, not when the last promise is gone.
    pub(crate) fn sweep(self, dispose: impl FnMut(U)) {
        self.release();
        // SAFETY: this is the only reader, it has released what it took, and it ends here.
        unsafe { self.outputs.sweep(dispose) };
    }
}

impl<U> Drop for Reader<U> {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(all(test, loom))]
impl<U> Reader<U> {
    /// Goes with [`Writer::skip_to`](super::inputs::Writer::skip_to).
    pub(crate) fn skip_to(&mut self, first: u64) {
        self.next = first;
        self.release();
    }
}
