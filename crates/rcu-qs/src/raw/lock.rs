//! A lock for data that one thread uses all the time and others seldom.
//!
//! Unlocking is a plain store, which halves a mutex's cost. So it wakes nobody: a waiter spins
//! briefly and then naps.

#![expect(unsafe_code)]

use cpukit::clock::{self, MICROSECOND};
use cpukit::sync::{Acquire, AtomicBool, Relaxed, Release, UnsafeCell};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

const SPIN: u64 = 20 * MICROSECOND;

pub(crate) struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Locked<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, T> {
        if !self.try_take() {
            self.wait();
        }
        Locked(self, PhantomData)
    }

    #[inline]
    fn try_take(&self) -> bool {
        self.held
            .compare_exchange(false, true, Acquire, Relaxed)
            .is_ok()
    }

    #[cold]
    fn wait(&self) {
        let try_lock = || !self.held.load(Relaxed) && self.try_take();
        let began = clock::now();
        while !(clock::watch_for(SPIN, try_lock) || try_lock()) {
            clock::nap(clock::now() - began, u64::MAX);
        }
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        self.0.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Locked<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Locked<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}
