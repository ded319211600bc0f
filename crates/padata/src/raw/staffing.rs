//! Counts the workers that a pipeline has, so that one is woken only when none is about to look.
//!
//! A worker is *engaged* from the moment it is asked for until it leaves, and *searching* while it
//! is certain to look at the ring before it runs user code. Whoever adds work fences and then reads
//! this word. A worker that stops searching, or leaves, fences and then looks for work.

use cpukit::sync::{AtomicU32, Relaxed, store_load_fence};

const SEARCHING: u32 = 1;
const ENGAGED: u32 = 1 << 16;

/// The most that either count can hold, rounded down to a plausible machine.
pub(crate) const MAX_THREADS: usize = 4096;

#[derive(Default)]
pub(crate) struct Staffing(AtomicU32);

/// When a pipeline should get another worker.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// Never more than this many.
    pub(crate) limit: usize,
    /// Even if one is searching.
    pub(crate) urgent: bool,
}

impl Need {
    fn is_unmet(self, word: u32) -> bool {
        (self.urgent || word.is_multiple_of(ENGAGED)) && ((word / ENGAGED) as usize) < self.limit
    }
}

impl Staffing {
    pub(crate) fn engaged(&self) -> usize {
        (self.0.load(Relaxed) / ENGAGED) as usize
    }

    pub(crate) fn is_short(&self, need: Need) -> bool {
        need.is_unmet(self.0.load(Relaxed))
    }

    /// If this returns true, the caller must send a worker, which arrives searching.
    #[must_use]
    pub(crate) fn try_engage(&self, need: Need) -> bool {
        let engage = |word| need.is_unmet(word).then_some(word + ENGAGED + SEARCHING);
        self.0.try_update(Relaxed, Relaxed, engage).is_ok()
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
