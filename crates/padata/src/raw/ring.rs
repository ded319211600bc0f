//! A ring as a whole: one writer, many runners and one reader. See [`Cursors`] for who owns what.

use super::cursors::Cursors;
use super::inputs::{Inputs, Writer};
use super::lanes::Claim;
use super::outputs::{Outputs, Reader, Vacancy};
use super::slots::Wheel;
use cpukit::prefetch::{Intent, prefetch};
use cpukit::sync::OrderedArc;
use std::sync::Arc;

/// The runners' view of a ring.
pub(crate) struct Ring<T, U> {
    inputs: OrderedArc<Inputs<T>>,
    outputs: OrderedArc<Outputs<U>>,
}

impl<T, U> Ring<T, U> {
    pub(crate) fn new(window: usize, lanes: usize, deferred: bool) -> (Writer<T>, Self, Reader<U>) {
        let capacity = window.next_power_of_two();
        let cursors = Arc::new(Cursors::new(capacity, lanes));
        let outputs = OrderedArc::new(Outputs::new(cursors.clone(), deferred));
        let inputs = OrderedArc::new(Inputs {
            cursors,
            slots: Wheel::empty(capacity),
        });
        let (writer, reader) = (Writer::new(inputs.clone()), Reader::new(outputs.clone()));
        (writer, Self { inputs, outputs }, reader)
    }

    pub(crate) fn cursors(&self) -> &Arc<Cursors> {
        &self.inputs.cursors
    }

    /// Passes the claim's items to `run` with the places for their results, while it returns true.
    /// It stops early at the end of a lap.
    #[inline]
    pub(crate) fn run<'a>(
        &'a self,
        claim: &mut Claim<'_>,
        mut run: impl FnMut(T, Vacancy<'a, U>) -> bool,
    ) {
        let (cursors, outputs) = (&*self.inputs.cursors, &self.outputs);
        assert!(std::ptr::eq(claim.cursors, cursors));
        let items = claim.remaining();
        let (starter, lap) = (claim.starter(), cursors.lap(items.start));
        let inputs = self.inputs.slots.run(items.clone());
        let (slots, stamps) = (
            outputs.slots.run(items.clone()),
            cursors.stamps.run(items.clone()),
        );
        prefetch(inputs, Intent::Read);
        prefetch(slots, Intent::Write);
        prefetch(stamps, Intent::Write);
        for (offset, ((input, slot), stamp)) in inputs.iter().zip(slots).zip(stamps).enumerate() {
            let seq = items.start + offset as u64;
            if !starter.start(seq) {
                break;
            }
            // SAFETY: the claim is on this ring, and gives a published number to one holder, once.
            let (item, vacancy) =
                unsafe { (input.take(), Vacancy::new(outputs, seq, slot, (stamp, lap))) };
            if !run(item, vacancy) {
                break;
            }
        }
    }

    /// Passes each unclaimed item to `dispose` now, not when the writer is gone.
    pub(crate) fn sweep(&self, dispose: impl FnMut(T)) {
        self.inputs.sweep(dispose);
    }
}
