//! Sizes one thread's steps by how long its last one took.

use super::{Ran, Step};
use crate::raw::cursors::Ask;
use cpukit::clock::{self, MICROSECOND};

/// Long enough to hide a reading of the clock.
const SHORTEST_STEP: u64 = 4 * MICROSECOND;
/// Long enough to hide a claim that misses the cache.
const SHORTEST_CLAIM: f64 = 250.0;
/// Steps lengthen to this fraction of the time so far, which bounds what an uneven one can lose.
const STEPS_SO_FAR: u64 = 128;
/// A few cheap cells say little about the next thousand.
const MOST_GROWTH: usize = 16;

pub(super) struct Pace {
    ask: Ask,
    longest: u64,
    began: Option<u64>,
}

impl Pace {
    pub(super) fn new(first_step: usize, longest: u64) -> Self {
        Self {
            ask: Ask::exactly(first_step.max(1)),
            longest,
            began: None,
        }
    }

    /// Takes steps until the job ends, or until `go_on`, given the time, returns false.
    #[inline]
    pub(super) fn run(
        &mut self,
        step: &mut Step<'_>,
        mut go_on: impl FnMut(u64) -> bool,
    ) -> Option<Ran> {
        let mut last = clock::now();
        let began = *self.began.get_or_insert(last);
        loop {
            let cells = match step(self.ask) {
                Ran::Cells(cells) => cells,
                end => return Some(end),
            };
            let now = clock::now();
            let cells_a_nano = cells as f64 / (now - last).max(1) as f64;
            let nanos = ((now - began) / STEPS_SO_FAR).clamp(SHORTEST_STEP, self.longest);
            let most = (cells_a_nano * nanos as f64) as usize;
            self.ask = Ask {
                most: most.min(cells.saturating_mul(MOST_GROWTH)).max(1),
                least: (cells_a_nano * SHORTEST_CLAIM) as usize,
            };
            last = now;
            if !go_on(now) {
                return None;
            }
        }
    }
}
