//! Sizes one thread's steps by how long its last one took.

use super::history::{Approach, Forecast};
use super::{Ran, Step};
use crate::raw::cursors::Ask;
use cpukit::clock::{self, MICROSECOND};

/// Long enough to hide a reading of the clock.
const SHORTEST_STEP: u64 = 4 * MICROSECOND;
/// Long enough to hide a claim that misses the cache.
const SHORTEST_CLAIM: f32 = 250.0;
/// In a dash, taking over another thread's work costs about what it saves.
const SHORTEST_DASH_CLAIM: f32 = 5000.0;
/// Steps lengthen to this fraction of the time so far, which bounds what an uneven one can lose.
const STEPS_SO_FAR: u64 = 128;
/// A few cheap cells say little about the next thousand.
const MOST_GROWTH: usize = 16;
/// However cheap cells have been, the rest may not be. So a thread's share takes at least this many.
const FEWEST_STEPS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    ask: Ask,
    longest: u64,
    largest: usize,
    /// Zero until the clock is first read.
    began: u64,
}

impl Pace {
    #[inline]
    pub(super) fn new(forecast: &Forecast, longest: u64, share: usize) -> Self {
        let ask = match forecast.approach() {
            Approach::Dash { .. } => Ask {
                most: usize::MAX,
                least: forecast.cells_in(SHORTEST_DASH_CLAIM),
            },
            _ => Ask::exactly(
                forecast
                    .first_step
                    .min(forecast.cells_in(SHORTEST_STEP as f32))
                    .max(1),
            ),
        };
        Self {
            ask,
            longest,
            largest: share / FEWEST_STEPS,
            began: 0,
        }
    }

    /// Takes steps until the job ends, or until `go_on`, given the time, returns false.
    #[inline]
    pub(super) fn run(
        &mut self,
        step: &mut Step<'_>,
        mut go_on: impl FnMut(u64) -> bool,
    ) -> Option<Ran> {
        if self.ask.most == usize::MAX {
            return Some(finish(step, self.ask));
        }
        let mut last = clock::now();
        if self.began == 0 {
            self.began = last;
        }
        loop {
            let cells = match step(self.ask) {
                Ran::Cells(cells) => cells,
                end => return Some(end),
            };
            let now = clock::now();
            let cells_a_nano = cells as f32 / (now - last).max(1) as f32;
            let nanos = ((now - self.began) / STEPS_SO_FAR).clamp(SHORTEST_STEP, self.longest);
            let most = (cells_a_nano * nanos as f32) as usize;
            self.ask = Ask {
                most: most
                    .min(cells.saturating_mul(MOST_GROWTH))
                    .min(self.largest)
                    .max(1),
                least: (cells_a_nano * SHORTEST_CLAIM) as usize,
            };
            last = now;
            if !go_on(now) {
                return None;
            }
        }
    }
}

/// Takes steps to the end of the job, without reading the clock.
#[inline]
pub(super) fn finish(step: &mut Step<'_>, ask: Ask) -> Ran {
    loop {
        if let end @ (Ran::Out | Ran::Stopped) = step(ask) {
            return end;
        }
    }
}
