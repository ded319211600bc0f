//! A box that the first user fills. Unlike `OnceLock` it is one word, never waits, and loom can see it.

use cpukit::sync::{Acquire, AtomicPtr, Relaxed, Release};
use std::marker::PhantomData;

#[derive(Debug)]
pub(super) struct LazyBox<T>(AtomicPtr<T>, PhantomData<Box<T>>);

impl<T: Send + Sync> LazyBox<T> {
    pub(super) fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub(super) fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null, or came from a box that lasts as long as `self`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    pub(super) fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.fill(init))
    }

    #[cold]
    fn fill(&self, init: impl FnOnce() -> T) -> &T {
        let fresh = Box::into_raw(Box::new(init()));
        let race = (self.0).compare_exchange(std::ptr::null_mut(), fresh, Release, Acquire);
        // SAFETY: both pointers came from boxes, and nobody else has seen the loser's.
        unsafe {
            &*race.map(|_| fresh).unwrap_or_else(|winner| {
                drop(Box::from_raw(fresh));
                winner
            })
        }
    }
}

impl<T> Drop for LazyBox<T> {
    #[inline]
    fn drop(&mut self) {
        let value = self.0.load(Relaxed);
        if !value.is_null() {
            // SAFETY: it came from a box, which nobody can reach any more.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}
