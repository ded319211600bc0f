//! A value that its thread uses with no atomic operation, and that another can still take away.
//!
//! The owner says that it is busy, and then looks whether the value is open. A closer shuts it, and then
//! looks whether the owner is busy. The closer's `membarrier` orders both.

use cpukit::barrier;
use cpukit::clock::{self, MICROSECOND};
use cpukit::sync::{Acquire, AtomicBool, AtomicU8, Relaxed, Release, UnsafeCell, store_load_fence};
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

const CLOSED: u8 = 0;
/// Open, in a process that has no `membarrier` yet.
const FENCED: u8 = 1;
const UNFENCED: u8 = 2;

/// Aligned so that two threads' values share no cache line.
#[derive(Debug)]
#[repr(C, align(128))]
pub(super) struct Biased<T> {
    busy: AtomicBool,
    /// Only the [`Remote`] changes it.
    state: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has the value.
unsafe impl<T: Send> Sync for Biased<T> {}

/// The side that is quick.
#[derive(Debug)]
pub(crate) struct Owner<T>(Arc<Biased<T>>, PhantomData<Cell<()>>);

/// The side that opens and closes.
#[derive(Debug)]
pub(crate) struct Remote<T> {
    shared: Arc<Biased<T>>,
    state: u8,
}

/// Starts closed.
pub(crate) fn biased<T>(value: T) -> (Owner<T>, Remote<T>) {
    let shared = Arc::new(Biased {
        busy: AtomicBool::new(false),
        state: AtomicU8::new(CLOSED),
        value: UnsafeCell::new(value),
    });
    let state = CLOSED;
    (Owner(shared.clone(), PhantomData), Remote { shared, state })
}

struct Busy<'a>(&'a AtomicBool);

impl Drop for Busy<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl<T> Owner<T> {
    /// Different from that of any other whose remote is alive.
    pub(crate) fn id(&self) -> usize {
        self.as_ptr().addr()
    }

    pub(super) fn as_ptr(&self) -> *const Biased<T> {
        Arc::as_ptr(&self.0)
    }

    /// `None` if it is closed, or would be quicker if it were opened again.
    pub(crate) fn try_with<R>(&self, access: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: this is the owner.
        unsafe { self.0.try_with(Biased::is_open_after_a_fence, access) }
    }

    /// Opens or closes it, and gives access either way.
    pub(crate) fn with<R>(
        &self,
        remote: &mut Remote<T>,
        open: bool,
        access: impl FnOnce(&mut T) -> R,
    ) -> R {
        assert!(Arc::ptr_eq(&self.0, &remote.shared));
        let _busy = self.0.become_busy().expect("it is not in use");
        remote.set(match open {
            true if barrier::is_free() => UNFENCED,
            true => FENCED,
            false => CLOSED,
        });
        // SAFETY: the caller has both sides.
        (self.0.value).with_mut(|value| access(unsafe { &mut *value }))
    }
}

impl<T> Biased<T> {
    /// `None` if it is busy already, as under a global allocator that uses this crate.
    #[inline(always)]
    fn become_busy(&self) -> Option<Busy<'_>> {
        (!self.busy.load(Relaxed)).then(|| {
            self.busy.store(true, Relaxed);
            Busy(&self.busy)
        })
    }

    /// # Safety
    ///
    /// The caller is the owner, and `is_open_otherwise` is true only if it is open after a fence.
    #[inline(always)]
    pub(super) unsafe fn try_with<R>(
        &self,
        is_open_otherwise: fn(&Self) -> bool,
        access: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let _busy = self.become_busy()?;
        barrier::free();
        if self.state.load(Relaxed) != UNFENCED && !is_open_otherwise(self) {
            return None;
        }
        // SAFETY: a closer waits until it is not busy. Only the owner opens it, so it has seen the last.
        Some(self.value.with_mut(|value| access(unsafe { &mut *value })))
    }

    fn is_open_after_a_fence(&self) -> bool {
        if barrier::is_free() || self.state.load(Relaxed) == CLOSED {
            return false;
        }
        store_load_fence();
        self.state.load(Relaxed) == FENCED
    }
}

impl<T> Remote<T> {
    fn set(&mut self, state: u8) {
        if std::mem::replace(&mut self.state, state) != state {
            self.shared.state.store(state, Relaxed);
        }
    }
}

/// Closes those that are open, and visits their values. If the kernel has stopped granting `membarrier`,
/// those that rely on it are left for their owners to visit.
pub(crate) fn close_all<'a, T: 'a>(
    remotes: impl Iterator<Item = &'a mut Remote<T>>,
    mut visit: impl FnMut(&mut T),
) {
    let mut open = Vec::from_iter(
        remotes
            .filter(|remote| remote.state != CLOSED)
            .map(|remote| {
                let state = remote.state;
                remote.set(CLOSED);
                (state, remote)
            }),
    );
    store_load_fence();
    if open.iter().any(|&(state, _)| state == UNFENCED) && !barrier::heavy() {
        open.retain(|&(state, _)| state == FENCED);
    }
    for (_, Remote { shared, .. }) in open {
        let (is_idle, began) = (|| !shared.busy.load(Acquire), clock::now());
        while !(is_idle() || clock::watch_for(MICROSECOND, is_idle)) {
            clock::nap(clock::now() - began, u64::MAX);
        }
        // SAFETY: the owner has left, and cannot come back without the remote.
        shared.value.with_mut(|value| visit(unsafe { &mut *value }));
    }
}
