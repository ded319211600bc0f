//! Noticing `fork`, after which the other threads are gone and their locks may be held for ever.

#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Tells a process from its ancestors, without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(usize);

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        static COUNTING: ChildHandler = ChildHandler::new(count);
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        COUNTING.install();
        Self(FORKS.load(Relaxed))
    }

    /// False in a child that was forked after this was taken.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A function that runs in each forked child. It may use only atomics.
#[derive(Debug)]
#[cfg_attr(not(unix), expect(dead_code))]
pub struct ChildHandler {
    handler: extern "C" fn(),
    installed: AtomicBool,
}

impl ChildHandler {
    /// Does nothing until it is installed.
    pub const fn new(handler: extern "C" fn()) -> Self {
        let installed = AtomicBool::new(false);
        Self { handler, installed }
    }

    /// Takes no `Once`, which a fork could leave locked. So after a race the handler runs twice.
    #[inline]
    pub fn install(&self) {
        #[cfg(unix)]
        if !self.installed.load(Acquire) {
            // SAFETY: the handler is a safe function.
            let installed = unsafe { libc::pthread_atfork(None, None, Some(self.handler)) } == 0;
            self.installed
                .store(installed, std::sync::atomic::Ordering::Release);
        }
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
            if let Some((process, value)) = unsafe { seen.as_ref() }
                && process.is_current()
            {
                return value;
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
