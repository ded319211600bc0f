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
pub use backend::Arc as OrderedArc;
pub use backend::MutexGuard;
pub use backend::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
#[cfg(loom)]
pub use loom::cell::UnsafeCell;
pub use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

#[cfg(loom)]
#[doc(hidden)]
pub use loom::lazy_static as loom_static;

/// Declares a static that holds these primitives. Loom makes it afresh for each run.
#[macro_export]
macro_rules! shared_static {
    ($name:ident: $type:ty = $initial:expr) => {
        #[cfg(not(loom))]
        static $name: $type = $initial;
        #[cfg(loom)]
        $crate::sync::loom_static!(static ref $name: $type = $initial;);
    };
}
pub use shared_static;

/// Orders this thread's earlier stores before its later loads.
///
/// When two threads each store, call this, and load what the other stores, at least one of them
/// sees the other's store. Every wake-up rests on that.
#[inline]
pub fn store_load_fence() {
    backend::atomic::fence(Ordering::SeqCst);
}

/// Makes the relaxed loads before it acquire.
#[inline]
pub fn acquire_fence() {
    backend::atomic::fence(Acquire);
}

/// A mutex without poisoning: panics in user code are caught, and reported instead.
#[derive(Debug, Default)]
pub struct Mutex<T>(backend::Mutex<T>);

impl<T> Mutex<T> {
    /// Unlocked.
    pub fn new(value: T) -> Self {
        Self(backend::Mutex::new(value))
    }

    /// Waits for the lock.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it is held.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// A condition variable for [`Mutex`].
#[derive(Debug, Default)]
pub struct Condvar(backend::Condvar);

impl Condvar {
    /// May return early.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// std's cell behind loom's interface.
#[cfg(not(loom))]
#[derive(Debug)]
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    /// Wraps a value.
    #[inline]
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    /// A read, which loom checks for races.
    #[inline]
    pub fn with<R>(&self, access: impl FnOnce(*const T) -> R) -> R {
        access(self.0.get())
    }

    /// A write, which loom checks for races.
    #[inline]
    pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
