//! Notices a thread that shares a CPU with the producer that keeps waking it.
//!
//! Each wake-up then preempts the producer, and the woken thread spins for an item that cannot come
//! until it sleeps again: two context switches an item. A timed nap lets the producer get ahead.

use cpukit::clock::{self, MICROSECOND};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A thread on another CPU would still be spinning this soon after its wake-up returned.
const BOUNCE: u64 = 3 * MICROSECOND;
const BOUNCES_BEFORE_NAPPING: u64 = 3;
/// The kernel's timer slack adds about 50 µs.
const NAP: Duration = Duration::from_micros(10);
/// A nap in which fewer items arrive only delays them.
const WORTH_A_NAP: u64 = 8;

#[derive(Default)]
pub(crate) struct Crowding {
    woke_at: AtomicU64,
    bounces: AtomicU64,
}

impl Crowding {
    /// Surrounds a producer's call that wakes a thread.
    pub(crate) fn waking(&self, wake: impl FnOnce()) {
        let bounced = !cfg!(loom) && clock::now() < self.woke_at.load(Relaxed) + BOUNCE;
        self.bounces.store(
            if bounced {
                self.bounces.load(Relaxed) + 1
            } else {
                0
            },
            Relaxed,
        );
        wake();
        self.woke_at.store(clock::now(), Relaxed);
    }

    /// Naps if this thread is crowding the producer, and returns whether it did.
    pub(crate) fn nap(&self, published: impl Fn() -> u64) -> bool {
        if self.bounces.load(Relaxed) < BOUNCES_BEFORE_NAPPING {
            return false;
        }
        let before = published();
        std::thread::sleep(NAP);
        if published() < before + WORTH_A_NAP {
            self.bounces.store(0, Relaxed);
        }
        true
    }
}
