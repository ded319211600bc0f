//! The one switch between std's primitives and loom's.
//!
//! Values that only steer tuning or feed statistics use std's atomics directly: no protocol
//! depends on them, and modelling them would multiply the interleavings.

#[cfg(loom)]
use loom::sync as backend;
#[cfg(not(loom))]
use std::sync as backend;
use std::sync::{PoisonError, TryLockError};

/// For values whose destructor relies on `Arc`'s ordering. loom's has no `Weak` and no coercions.
pub(crate) use backend::Arc as OrderedArc;
pub(crate) use backend::MutexGuard;
pub(crate) use backend::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
#[cfg(loom)]
pub(crate) use loom::cell::UnsafeCell;
pub(crate) use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

/// Orders this thread's earlier stores before its later loads.
///
/// When two threads each store, call this, and load what the other stores, at least one of them
/// sees the other's store. Every wake-up in the crate rests on that.
#[inline]
pub(crate) fn store_load_fence() {
    backend::atomic::fence(Ordering::SeqCst);
}

/// A mutex without poisoning: panics in user code are caught, and reported in order instead.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(backend::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(backend::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// std's cell behind loom's interface.
#[cfg(not(loom))]
#[repr(transparent)]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
