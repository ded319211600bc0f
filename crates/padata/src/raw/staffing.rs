//! Counts the workers that a pipeline has, so that one is woken only when none is about to look.
//!
//! A worker is *engaged* from the moment it is asked for until it leaves, and *searching* while it
//! is certain to look at the ring before it runs user code. Whoever adds work fences and then reads
//! this word. A worker that stops searching, or leaves, fences and then looks for work.

use crate::sys::sync::{AtomicU32, Relaxed, store_load_fence};

const SEARCHING: u32 = 1;
const ENGAGED: u32 = 1 << 16;

/// The most that either count can hold, rounded down to a plausible machine.
pub(crate) const MAX_THREADS: usize = 4096;

#[derive(Default)]
pub(crate) struct Staffing(AtomicU32);

fn is_short(word: u32, limit: usize) -> bool {
    word % ENGAGED == 0 && ((word / ENGAGED) as usize) < limit
}

impl Staffing {
    pub(crate) fn engaged(&self) -> usize {
        (self.0.load(Relaxed) / ENGAGED) as usize
    }

    /// Whether nobody is searching and fewer than `limit` are engaged.
    pub(crate) fn is_short(&self, limit: usize) -> bool {
        is_short(self.0.load(Relaxed), limit)
    }

    /// If this returns true, the caller must send a worker, which arrives searching.
    #[must_use]
    pub(crate) fn try_engage(&self, limit: usize) -> bool {
        let engage = |word| is_short(word, limit).then_some(word + ENGAGED + SEARCHING);
        self.0.fetch_update(Relaxed, Relaxed, engage).is_ok()
    }

    pub(crate) fn start_searching(&self) {
        self.0.fetch_add(SEARCHING, Relaxed);
    }

    pub(crate) fn stop_searching(&self) {
        self.0.fetch_sub(SEARCHING, Relaxed);
        store_load_fence();
    }

    /// Returns whether that was the last worker. The caller must fence and look for work.
    #[must_use]
    pub(crate) fn leave(&self, searching: bool) -> bool {
        self.0.fetch_sub(ENGAGED + u32::from(searching), Relaxed) / ENGAGED == 1
    }
}
