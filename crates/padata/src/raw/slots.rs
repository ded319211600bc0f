//! Storage indexed by sequence number. Which slots are full is the caller's knowledge.

use crate::sys::sync::UnsafeCell;
use std::mem::MaybeUninit;

pub(super) struct Slots<T>(Box<[UnsafeCell<MaybeUninit<T>>]>);

// SAFETY: values are only moved in and out, by one thread at a time, and never shared.
unsafe impl<T: Send> Sync for Slots<T> {}

impl<T> Slots<T> {
    pub(super) fn new(capacity: usize) -> Self {
        assert!(capacity.is_power_of_two());
        #[cfg(loom)]
        let cells = (0..capacity).map(|_| UnsafeCell::new(MaybeUninit::uninit()));
        #[cfg(loom)]
        return Self(cells.collect());
        #[cfg(not(loom))]
        // SAFETY: a cell is transparent over `MaybeUninit`, which needs no initialisation.
        Self(unsafe { Box::new_uninit_slice(capacity).assume_init() })
    }

    #[inline]
    fn cell(&self, seq: u64) -> &UnsafeCell<MaybeUninit<T>> {
        &self.0[seq as usize & (self.0.len() - 1)]
    }

    /// # Safety
    /// Every other access to this slot happens before or after this call.
    #[inline]
    pub(super) unsafe fn put(&self, seq: u64, value: T) {
        // SAFETY: the caller has the slot to itself.
        self.cell(seq)
            .with_mut(|slot| unsafe { slot.cast::<T>().write(value) });
    }

    /// # Safety
    /// As for [`put`](Self::put), and a value was put for `seq` and has not been taken.
    #[inline]
    pub(super) unsafe fn take(&self, seq: u64) -> T {
        // SAFETY: the caller has the slot to itself, and it is full.
        self.cell(seq)
            .with_mut(|slot| unsafe { slot.cast::<T>().read() })
    }
}
