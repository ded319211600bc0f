//! A store-load fence whose cost falls on one side.
//!
//! [`light`] on one thread and [`heavy`] on another act as a pair of
//! [`store_load_fence`]s. They start as exactly that. Once
//! [`accelerate`] has taken effect, `light` is free and `heavy` is a `membarrier` call.
//!
//! Loom has no interrupts, so `tests/barrier.rs` checks that form on the real CPU.

use crate::sync::store_load_fence;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

#[cfg(loom)]
pub use imp::{Kernel, model};
pub use imp::{accelerate, accelerate_now, heavy};

/// Whether [`free`] may be used from now on.
#[inline]
pub fn is_free() -> bool {
    imp::is_asymmetric()
}

/// False if the kernel refuses [`heavy`] to this thread. It costs as much, and is not relied on to order.
pub fn is_available() -> bool {
    heavy()
}

/// The light barrier, for a thread that has seen [`is_free`].
#[inline]
pub fn free() {
    #[cfg(loom)]
    imp::stand_in_for_interrupt();
    compiler_fence(SeqCst);
}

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

#[cfg(all(target_os = "linux", not(loom), not(miri), not(portable)))]
mod imp {
    use crate::sync::{Acquire, AtomicBool, AtomicU8, Relaxed, Release, store_load_fence};
    use crossbeam_utils::CachePadded;
    use rustix::thread::{MembarrierCommand, membarrier};

    const FENCES: u8 = 0;
    /// `heavy` calls the kernel, but `light` still fences.
    const REGISTERED: u8 = 1;
    const ASYMMETRIC: u8 = 2;
    /// The kernel refused a call after accepting one, as under a late seccomp filter. `light`
    /// fences again. `heavy` goes on asking, since a filter may cover only some threads.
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
        if MODE.load(Relaxed) == FENCES {
            return true;
        }
        let ordered = membarrier(MembarrierCommand::PrivateExpedited).is_ok();
        if !ordered {
            MODE.store(REFUSED, Relaxed);
        }
        store_load_fence();
        ordered
    }

    static STARTED: AtomicBool = AtomicBool::new(false);

    /// Registration blocks for milliseconds, so it gets a short-lived thread.
    pub fn accelerate() {
        if !STARTED.load(Relaxed) && !STARTED.swap(true, Relaxed) {
            // Without that thread the fences stay, which is only slower.
            drop(crate::thread::spawn("cpukit-setup".into(), register));
        }
    }

    /// Registers on the calling thread.
    pub fn accelerate_now() {
        STARTED.store(true, Relaxed);
        register();
    }

    fn register() {
        if membarrier(MembarrierCommand::RegisterPrivateExpedited).is_err() {
            return;
        }
        let _ = MODE.compare_exchange(FENCES, REGISTERED, Relaxed, Relaxed);
        // A `heavy` that still read FENCES is complete before this barrier is, and so before any
        // `light` skips its fence.
        if heavy() {
            let _ = MODE.compare_exchange(REGISTERED, ASYMMETRIC, Release, Relaxed);
        }
    }
}

#[cfg(all(not(loom), any(not(target_os = "linux"), miri, portable)))]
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

    pub fn accelerate_now() {}
}

#[cfg(loom)]
#[expect(missing_docs, reason = "as on Linux")]
mod imp {
    use std::sync::Mutex;

    /// What a model takes the kernel to do.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Kernel {
        /// It has no `membarrier`.
        Lacking,
        /// Loom has no interrupts, so both sides are fences.
        Granting,
        /// It has stopped granting the call. Here the light side really is nothing.
        Refusing,
    }

    static KERNEL: Mutex<Kernel> = Mutex::new(Kernel::Lacking);

    pub fn model(kernel: Kernel) {
        *KERNEL.lock().unwrap() = kernel;
    }

    fn is(kernel: Kernel) -> bool {
        *KERNEL.lock().unwrap() == kernel
    }

    pub(super) fn is_asymmetric() -> bool {
        !is(Kernel::Lacking)
    }

    pub(super) fn stand_in_for_interrupt() {
        if is(Kernel::Granting) {
            super::store_load_fence();
        }
    }

    #[must_use]
    pub fn heavy() -> bool {
        super::store_load_fence();
        !is(Kernel::Refusing)
    }

    pub fn accelerate() {}

    pub fn accelerate_now() {}
}
