//! A store-load fence whose cost falls on one side.
//!
//! [`light`] on one thread and [`heavy`] on another act as a pair of
//! [`store_load_fence`]s. They start as exactly that. Once
//! [`accelerate`] has taken effect, `light` is free and `heavy` is a `membarrier` call.

use crate::sync::store_load_fence;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

pub use imp::{accelerate, heavy};

/// The light barrier in the form that it needs now. That form stays correct, so a loop can keep it.
#[derive(Clone, Copy, Debug)]
pub struct Light {
    fences: bool,
}

impl Light {
    /// Free if the process has been accelerated.
    #[inline]
    pub fn current() -> Self {
        Self {
            fences: !imp::is_asymmetric(),
        }
    }

    /// The other side of this form of the barrier. Returns false if the kernel refuses it.
    #[must_use]
    pub fn heavy(self) -> bool {
        if self.fences {
            store_load_fence();
        }
        self.fences || heavy()
    }

    /// Pairs with [`heavy`](Self::heavy).
    #[inline]
    pub fn barrier(self) {
        if self.fences {
            store_load_fence();
        }
        compiler_fence(SeqCst);
    }
}

/// Pairs with [`heavy`].
#[inline]
pub fn light() {
    Light::current().barrier();
}

#[cfg(all(target_os = "linux", not(loom), not(miri)))]
mod imp {
    use crate::sync::{Acquire, AtomicU8, Relaxed, Release, store_load_fence};
    use crossbeam_utils::CachePadded;
    use rustix::thread::{MembarrierCommand, membarrier};
    use std::sync::Once;

    const FENCES: u8 = 0;
    /// `heavy` calls the kernel, but `light` still fences.
    const REGISTERED: u8 = 1;
    const ASYMMETRIC: u8 = 2;
    /// The kernel refused a call after accepting one, as under a late seccomp filter.
    const REFUSED: u8 = 3;

    static MODE: CachePadded<AtomicU8> = CachePadded::new(AtomicU8::new(FENCES));

    #[inline]
    pub(super) fn is_asymmetric() -> bool {
        MODE.load(Acquire) == ASYMMETRIC
    }

    /// Returns false if it could not order the other threads.
    #[must_use]
    pub fn heavy() -> bool {
        store_load_fence();
        match MODE.load(Relaxed) {
            FENCES => true,
            REFUSED => false,
            _ => {
                let ordered = membarrier(MembarrierCommand::PrivateExpedited).is_ok();
                if !ordered {
                    MODE.store(REFUSED, Relaxed);
                }
                store_load_fence();
                ordered
            }
        }
    }

    /// Registration blocks for milliseconds, so it gets a short-lived thread.
    pub fn accelerate() {
        static STARTED: Once = Once::new();
        // Without that thread the fences stay, which is only slower.
        STARTED.call_once(|| drop(crate::thread::spawn("cpukit-setup".into(), register)));
    }

    fn register() {
        if membarrier(MembarrierCommand::RegisterPrivateExpedited).is_err() {
            return;
        }
        MODE.store(REGISTERED, Relaxed);
        // A `heavy` that still read FENCES is complete before this barrier is, and so before any
        // `light` skips its fence.
        if heavy() {
            let _ = MODE.compare_exchange(REGISTERED, ASYMMETRIC, Release, Relaxed);
        }
    }
}

#[cfg(not(all(target_os = "linux", not(loom), not(miri))))]
#[expect(missing_docs, reason = "as on Linux")]
mod imp {
    #[inline]
    pub(super) fn is_asymmetric() -> bool {
        false
    }

    #[must_use]
    pub fn heavy() -> bool {
        super::store_load_fence();
        true
    }

    pub fn accelerate() {}
}
