//! The barrier that one process can force on another.

use cpukit::sync::store_load_fence;
use rustix::thread::{MembarrierCommand, membarrier};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

static IS_REGISTERING: AtomicBool = AtomicBool::new(false);
static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

/// Whether other processes' barriers reach this one. Registering orders every thread before it returns.
#[inline]
pub(crate) fn is_registered() -> bool {
    cfg!(loom) || IS_REGISTERED.load(Relaxed)
}

/// It blocks for milliseconds, so it gets a short-lived thread. Without that, the sender goes on fencing.
pub(crate) fn register() {
    if !IS_REGISTERING.load(Relaxed) && !IS_REGISTERING.swap(true, Relaxed) {
        let register = || {
            IS_REGISTERED.store(
                membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(),
                Relaxed,
            )
        };
        drop(cpukit::thread::spawn("vnet-ldc-setup".into(), register));
    }
}

/// Returns whether the kernel did it.
pub(crate) fn try_barrier() -> bool {
    cfg!(loom) || membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}

/// For a caller whose [`try_barrier`] has worked. If it has been forbidden since, this instead waits far
/// longer than a store can stay in a CPU's buffer, and returns false.
pub(crate) fn barrier() -> bool {
    store_load_fence();
    try_barrier() || (std::thread::sleep(Duration::from_millis(1)), false).1
}
