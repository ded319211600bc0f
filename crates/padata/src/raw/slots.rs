//! Storage indexed by sequence number. Which slots are full is the caller's knowledge.

use cpukit::sync::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::Range;

#[repr(transparent)]
pub(super) struct Slot<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: values are only moved in and out, by one thread at a time, and never shared.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    /// # Safety
    /// Every other access to this slot happens before or after this call.
    #[inline]
    pub(super) unsafe fn put(&self, value: T) {
        // SAFETY: the caller has the slot to itself.
        self.0
            .with_mut(|slot| unsafe { slot.cast::<T>().write(value) });
    }

    /// Puts the value if there is one. Unwrapping a large one first would copy it twice more.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub(super) unsafe fn put_if_some(&self, make: impl FnOnce() -> Option<T>) -> bool {
        let made = make();
        let Some(value) = &made else { return false };
        // SAFETY: the caller has the slot to itself, and the original is forgotten.
        self.0
            .with_mut(|slot| unsafe { slot.cast::<T>().copy_from_nonoverlapping(value, 1) });
        std::mem::forget(made);
        true
    }

    /// # Safety
    /// As for [`put`](Self::put), and the slot holds a value that has not been taken.
    #[inline]
    pub(super) unsafe fn take(&self) -> T {
        // SAFETY: the caller has the slot to itself, and it is full.
        self.0.with_mut(|slot| unsafe { slot.cast::<T>().read() })
    }
}

/// An array whose length is a power of two, where a sequence number wraps round to its index.
pub(super) struct Wheel<E> {
    entries: Box<[E]>,
    mask: usize,
}

impl<E> Wheel<E> {
    pub(super) fn new(entries: Box<[E]>) -> Self {
        assert!(entries.len().is_power_of_two());
        Self {
            mask: entries.len() - 1,
            entries,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    #[inline]
    pub(super) fn at(&self, seq: u64) -> &E {
        self.view().at(seq)
    }

    #[inline]
    pub(super) fn view(&self) -> View<'_, E> {
        View {
            entries: &self.entries,
            mask: self.mask,
        }
    }

    /// The entries for `seqs`, up to the end of the lap.
    #[inline]
    pub(super) fn run(&self, seqs: Range<u64>) -> &[E] {
        let rest = &self.entries[seqs.start as usize & self.mask..];
        &rest[..(rest.len() as u64).min(seqs.end - seqs.start) as usize]
    }
}

/// A wheel by value, which a loop can keep in registers across atomic operations.
pub(super) struct View<'a, E> {
    entries: &'a [E],
    mask: usize,
}

impl<'a, E> View<'a, E> {
    #[inline]
    pub(super) fn at(&self, seq: u64) -> &'a E {
        // SAFETY: the mask is one less than the length.
        unsafe { self.entries.get_unchecked(seq as usize & self.mask) }
    }
}

impl<T> Wheel<Slot<T>> {
    /// Touches no memory, so a large ring costs only what it uses.
    pub(super) fn empty(capacity: usize) -> Self {
        #[cfg(loom)]
        let slots = (0..capacity)
            .map(|_| Slot(UnsafeCell::new(MaybeUninit::uninit())))
            .collect();
        #[cfg(not(loom))]
        // SAFETY: a slot is transparent over `MaybeUninit`, which needs no initialisation.
        let slots = unsafe { Box::new_uninit_slice(capacity).assume_init() };
        Self::new(slots)
    }
}
