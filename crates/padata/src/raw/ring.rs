//! A ring as a whole: one writer, many runners and one reader. See [`Cursors`] for who owns what.

use super::cursors::Cursors;
use super::inputs::{Inputs, Writer};
use super::lanes::Claim;
use super::outputs::{Outputs, Reader, Vacancy};
use super::slots::Slots;
use std::sync::Arc;

/// The runners' view of a ring.
pub(crate) struct Ring<T, U> {
    inputs: Arc<Inputs<T>>,
    outputs: Arc<Outputs<U>>,
}

impl<T, U> Ring<T, U> {
    pub(crate) fn new(window: usize, lanes: usize, deferred: bool) -> (Writer<T>, Self, Reader<U>) {
        let capacity = window.next_power_of_two();
        let cursors = Arc::new(Cursors::new(capacity, lanes));
        let outputs = Arc::new(Outputs::new(cursors.clone(), deferred));
        let inputs = Arc::new(Inputs {
            cursors,
            slots: Slots::new(capacity),
        });
        let (writer, reader) = (Writer::new(inputs.clone()), Reader::new(outputs.clone()));
        (writer, Self { inputs, outputs }, reader)
    }

    pub(crate) fn cursors(&self) -> &Arc<Cursors> {
        &self.inputs.cursors
    }

    /// Takes the claim's next item, with the place for its result.
    #[inline]
    pub(crate) fn start(&self, claim: &mut Claim<'_>) -> Option<(T, Vacancy<'_, U>)> {
        assert!(std::ptr::eq(claim.cursors, &*self.inputs.cursors));
        let seq = claim.next()?;
        // SAFETY: the claim is on this ring, and yields a published number to one holder, once.
        unsafe {
            Some((
                self.inputs.slots.take(seq),
                Vacancy::new(&self.outputs, seq),
            ))
        }
    }

    /// Passes each unclaimed item to `dispose` now, not when the writer is gone.
    pub(crate) fn sweep(&self, dispose: impl FnMut(T)) {
        self.inputs.sweep(dispose);
    }
}
