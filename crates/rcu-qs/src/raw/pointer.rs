//! A shared pointer that owns one reference count, and the ways of keeping what it points to.

#![expect(unsafe_code)]

use super::slot::Hazard;
use super::{grace, local};
use cpukit::barrier;
use cpukit::sync::{AcqRel, Acquire, AtomicPtr, OrderedArc as Arc, Relaxed};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

pub(crate) struct Pointer<T>(AtomicPtr<T>, PhantomData<Arc<T>>);

/// The count that a pointer had on its last value. Readers may still be relying on it.
pub(crate) struct Unlinked<T>(ManuallyDrop<Arc<T>>);

fn into_raw<T>(value: Option<Arc<T>>) -> *mut T {
    value.map_or(ptr::null_mut(), |value| Arc::into_raw(value).cast_mut())
}

/// # Safety
///
/// `raw` is null, or is from [`into_raw`] and comes with a count.
unsafe fn from_raw<T>(raw: *mut T) -> Option<Arc<T>> {
    // SAFETY: the caller's promise.
    (!raw.is_null()).then(|| unsafe { Arc::from_raw(raw) })
}

impl<T> Pointer<T> {
    #[cfg(not(loom))]
    pub(crate) const fn null() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub(crate) fn new(value: Option<Arc<T>>) -> Self {
        Self(AtomicPtr::new(into_raw(value)), PhantomData)
    }

    /// Every read borrows the pointer, so none is open.
    pub(crate) fn take(&mut self) -> Option<Arc<T>> {
        let raw = self.0.load(Relaxed);
        self.0.store(ptr::null_mut(), Relaxed);
        // SAFETY: the count was the pointer's.
        unsafe { from_raw(raw) }
    }

    /// Valid until the section or quiescent period that the caller is in ends.
    #[inline]
    pub(crate) fn load(&self) -> *const T {
        self.0.load(Acquire)
    }

    #[inline]
    pub(crate) fn swap(&self, new: Option<Arc<T>>) -> Option<Unlinked<T>> {
        // SAFETY: the count was the pointer's.
        unsafe { from_raw(self.0.swap(into_raw(new), AcqRel)) }.map(Unlinked::new)
    }

    /// Gives `new` back if the pointer is not to `current`.
    pub(crate) fn compare_exchange(
        &self,
        current: *const T,
        new: Option<Arc<T>>,
    ) -> Result<Option<Unlinked<T>>, Option<Arc<T>>> {
        let new = into_raw(new);
        match self
            .0
            .compare_exchange(current.cast_mut(), new, AcqRel, Relaxed)
        {
            // SAFETY: the count was the pointer's.
            Ok(old) => Ok(unsafe { from_raw(old) }.map(Unlinked::new)),
            // SAFETY: nobody else has seen it.
            Err(_) => Err(unsafe { from_raw(new) }),
        }
    }
}

impl<T: Send + Sync + 'static> Pointer<T> {
    /// The present value, and what keeps it for as long as the pointer is borrowed.
    #[inline]
    pub(crate) fn protect(&self) -> Option<(NonNull<T>, Hold<'_>)> {
        let quick = local::first_hazard()
            .and_then(|hazard| Some((self.try_protect(hazard, barrier::free)?, Some(hazard))));
        let (raw, hazard) = quick.unwrap_or_else(|| self.protect_slowly());
        let value = NonNull::new(raw);
        let hold = Hold {
            hazard,
            value: raw.cast(),
            count: count::<T>,
            pointer: PhantomData,
        };
        Some((value?, hold))
    }

    /// Leaves the hazard free if the pointer changed meanwhile.
    #[inline(always)]
    fn try_protect(&self, hazard: &Hazard, barrier: fn()) -> Option<*mut T> {
        let first = self.0.load(Relaxed).addr();
        hazard.set(first);
        barrier();
        // The first value may have been freed and its address reused, so only this one is used.
        let second = self.0.load(Acquire);
        if second.addr() != first {
            hazard.clear(grace::epoch());
            return None;
        }
        Some(second)
    }

    /// With no hazard to spare, takes a count instead.
    #[cold]
    #[inline(never)]
    fn protect_slowly(&self) -> (*mut T, Option<&'static Hazard>) {
        local::with_hazard(|hazard, barrier, is_last| {
            let raw = loop {
                if let Some(raw) = self.try_protect(hazard, barrier) {
                    break raw;
                }
            };
            if is_last {
                // SAFETY: the hazard keeps the value.
                unsafe { count::<T>(raw.cast(), Change::Add) };
                hazard.clear(grace::epoch());
            }
            (raw, (!is_last).then_some(hazard))
        })
    }
}

impl<T> Drop for Pointer<T> {
    fn drop(&mut self) {
        self.take();
    }
}

impl<T> Unlinked<T> {
    fn new(value: Arc<T>) -> Self {
        Self(ManuallyDrop::new(value))
    }

    pub(crate) fn value(&self) -> &Arc<T> {
        &self.0
    }

    /// # Safety
    ///
    /// The result is dropped only after a grace period, and when no hazard names it.
    pub(crate) unsafe fn into_arc(self) -> Arc<T> {
        ManuallyDrop::into_inner(self.0)
    }
}

enum Change {
    Add,
    Remove,
}

/// # Safety
///
/// `value` is null, or is in a live `Arc<T>`. A count that is removed is the caller's.
unsafe fn count<T>(value: *const (), change: Change) {
    match change {
        _ if value.is_null() => {}
        // SAFETY: the caller's promise.
        Change::Add => unsafe { Arc::increment_strong_count(value.cast::<T>()) },
        // SAFETY: the caller's promise.
        Change::Remove => unsafe { Arc::decrement_strong_count(value.cast::<T>()) },
    }
}

/// Keeps a value by a hazard, or else by a count. It stays on its thread, because clearing the
/// hazard tells writers what that thread has seen.
pub(crate) struct Hold<'a> {
    hazard: Option<&'static Hazard>,
    value: *const (),
    count: unsafe fn(*const (), Change),
    /// A pointer that is dropped lets go of its value without looking for hazards.
    pointer: PhantomData<&'a ()>,
}

impl Clone for Hold<'_> {
    /// Takes a count, since a scan could miss an address that moved from one hazard to another.
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the value.
        unsafe { (self.count)(self.value, Change::Add) };
        Self {
            hazard: None,
            ..*self
        }
    }
}

impl Drop for Hold<'_> {
    #[inline]
    fn drop(&mut self) {
        match self.hazard {
            Some(hazard) => hazard.clear(grace::epoch()),
            // SAFETY: the count is this hold's.
            None => unsafe { (self.count)(self.value, Change::Remove) },
        }
    }
}
