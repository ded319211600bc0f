//! Noticing `fork`, after which the other threads are gone and their locks may be held for ever.

#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Tells a process from its ancestors, without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(usize);

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self(FORKS.load(Relaxed))
    }

    /// False in a child that was forked after this was taken.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// Takes no `Once`, which a fork could leave locked. Racing threads only count each fork twice.
#[cfg(unix)]
fn count_forks() {
    use std::sync::atomic::{AtomicBool, Ordering::Release};
    static COUNTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    if !COUNTING.load(Acquire) {
        // SAFETY: the handler only adds to an atomic, which is safe in a forked child.
        let registered = unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0;
        COUNTING.store(registered, Release);
    }
}

/// A static that starts afresh in a forked child. The parent's value is leaked there.
#[derive(Debug, Default)]
pub struct PerProcess<T: 'static>(AtomicPtr<(Process, T)>, PhantomData<T>);

impl<T: Sync> PerProcess<T> {
    /// Holds no value yet.
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    /// Never waits, so racing threads may each call `init`. All get the same value.
    pub fn get_or_init(&self, init: impl Fn() -> T) -> &'static T {
        loop {
            let seen = self.0.load(Acquire);
            // SAFETY: the pointer is null, or was published below and is never freed.
            if let Some((process, value)) = unsafe { seen.as_ref() } {
                if process.is_current() {
                    return value;
                }
            }
            let fresh = Box::into_raw(Box::new((Process::current(), init())));
            let published = self.0.compare_exchange(seen, fresh, AcqRel, Relaxed);
            if published.is_err() {
                // SAFETY: it came from a box, and no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
