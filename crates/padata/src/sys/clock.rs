//! Time in nanoseconds, and short spins. Under loom time stands still and nothing spins.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) const MICROSECOND: u64 = 1_000;
pub(crate) const MILLISECOND: u64 = 1_000_000;

/// Roughly what sleeping and being woken costs.
const SPIN_LIMIT: u64 = 5 * MICROSECOND;
/// Each look takes a cache line from the thread that is writing it, so leave it some peace.
const POLL_GAP: u64 = MICROSECOND / 2;

pub(crate) fn now() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    if cfg!(loom) {
        return 0;
    }
    EPOCH.elapsed().as_nanos() as u64
}

/// `None` for a timeout too long to represent, which is as good as none.
pub(crate) fn deadline(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

pub(crate) fn pause(nanos: u64) {
    let until = now() + nanos;
    while !cfg!(loom) && now() < until {
        std::hint::spin_loop();
    }
}

/// Polls briefly, and never yields: on a busy machine a yield costs a whole time slice.
pub(crate) fn spin_until(mut ready: impl FnMut() -> bool) -> bool {
    !cfg!(loom)
        && (0..SPIN_LIMIT / POLL_GAP).any(|_| {
            pause(POLL_GAP);
            ready()
        })
}
