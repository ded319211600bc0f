//! Notices a worker that should have claimed an item by now.
//!
//! On a busy machine a worker that was woken, or was spinning, can wait a whole time slice for its
//! CPU. Another worker may get one at once.

use cpukit::clock::{self, MICROSECOND};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Longer than waking an idle core takes.
const LATE: u64 = 50 * MICROSECOND;

/// Submitters that race here can only call a worker early or late.
#[derive(Default)]
pub(crate) struct Lateness {
    /// One more than the oldest item that was seen unclaimed, and when that was first seen.
    item: AtomicU64,
    since: AtomicU64,
}

impl Lateness {
    /// Returns true at most once in each period for which `oldest` stays unclaimed.
    pub(crate) fn is_late(&self, oldest: u64) -> bool {
        let now = clock::now();
        let same_item = self.item.load(Relaxed) == oldest + 1;
        let late = same_item && now > self.since.load(Relaxed) + LATE;
        if late || !same_item {
            self.item.store(oldest + 1, Relaxed);
            self.since.store(now, Relaxed);
        }
        late
    }
}
