//! What this thread's recent jobs took, as a guess at the next.
//!
//! Waking a helper costs more than a small job, but timing the first items before asking would
//! serialise a job of two long ones. So the caller starts alone only if the same code was quick
//! last time, and its first step is a small part of the job. That is a gamble, which is not
//! taken if the same code has lately been slow out of the blue.

use super::Outline;
use crate::grid::quotient;
use crate::helpers::LINGER;
use cpukit::clock::{self, MICROSECOND};
use std::cell::RefCell;

/// Below this, a job is over before a sleeping helper can pay for its wake-up.
const WORTH_A_WAKE_UP: f32 = (20 * MICROSECOND) as f32;
/// A shared job's time includes the wake-up, which can hide that it is small. So one that seems to
/// take less than this is timed alone once in so many.
const MAY_BE_SMALL: f32 = 4.0 * WORTH_A_WAKE_UP;
const JOBS_BETWEEN_TIMINGS: u16 = 256;

/// The best approach to a job this short depends on how even it is, and on how far apart the cores
/// are. So such jobs, when they come in quick succession, try each at the start of every cycle.
const SHORT: f32 = (200 * MICROSECOND) as f32;
const CYCLE: u16 = 4096;
/// The job of the cycle with which each approach's trial ends. The second waits for a helper to wake.
const TRIALS: [(Approach, u16); 5] = [
    (Approach::Alone, 3),
    (Approach::Paced, 64),
    (Approach::Dash { head_start: 0 }, 80),
    (Approach::Dash { head_start: 350 }, 96),
    (Approach::Dash { head_start: 1000 }, 112),
];
const ALONE: usize = 0;
const PACED: usize = 1;
/// Below this, no core is near enough.
const WORTH_TRYING: f32 = 400.0;
/// An interrupt or a cold cache says nothing about which way is faster. So a time this far above the
/// average is clipped, and one this far below replaces it.
const OUTLIER: f32 = 1.5;
const WEIGHT_OF_A_JOB: f32 = 0.125;
/// After the trials, jobs this short are timed only once in so many, to save reading the clock.
const TINY: f32 = (4 * MICROSECOND) as f32;
const TINY_JOBS_A_TIMING: u16 = 4;

/// A first step is at most this fraction of a thread's share, which bounds a wrong guess's cost.
const FIRST_STEPS_A_THREAD: usize = 16;
/// After a job that was slower than forecast, no gamble is taken for this many times its length.
const WARINESS: u64 = 16;
const SITES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Approach {
    /// Ask for help, and size steps by the clock.
    Paced,
    /// Ask for help, and size claims by the forecast, without reading the clock. The caller's share
    /// is longer by some nanoseconds, for the time that a helper takes to join and leave.
    Dash { head_start: u16 },
    /// Ask for help only after falling behind the forecast.
    Alone,
}

#[derive(Clone, Copy)]
pub(super) struct Forecast {
    /// An index into [`TRIALS`].
    pub(super) trial: usize,
    /// Whether the thread's last job has only just ended.
    pub(super) in_quick_succession: bool,
    /// Zero if nothing is known.
    pub(super) cell_nanos: f32,
    /// The most cells that a thread may run before it has timed any.
    pub(super) first_step: usize,
}

impl Forecast {
    pub(super) const NONE: Self = Self {
        trial: PACED,
        in_quick_succession: false,
        cell_nanos: 0.0,
        first_step: 1,
    };

    #[inline]
    pub(super) fn approach(&self) -> Approach {
        TRIALS[self.trial].0
    }

    #[inline]
    pub(super) fn cells_in(&self, nanos: f32) -> usize {
        (nanos / self.cell_nanos) as usize
    }

    /// Whether a caller that started alone should ask for help, having taken `nanos` over `cells`.
    #[inline]
    pub(super) fn is_overrun(&self, cells: usize, nanos: u64) -> bool {
        let slack = match self.in_quick_succession {
            true => MICROSECOND as f32,
            false => WORTH_A_WAKE_UP / 2.0,
        };
        nanos as f32 > 2.0 * self.cell_nanos * cells as f32 + slack
    }
}

/// Times are in nanoseconds an index.
struct Record {
    /// Zero if the record is unused.
    site: usize,
    threads: usize,
    jobs: u16,
    /// The last job's.
    wall: f32,
    /// The last job's on one thread. From a shared job this is an upper bound.
    serial: f32,
    /// The average of late, for each of [`TRIALS`], and which of those is lowest.
    usual: [f32; TRIALS.len()],
    fastest: usize,
    wary_until: u64,
}

impl Record {
    const UNUSED: Self = Self {
        site: 0,
        threads: 1,
        jobs: u16::MAX,
        wall: f32::INFINITY,
        serial: f32::INFINITY,
        usual: [f32::INFINITY; TRIALS.len()],
        fastest: PACED,
        wary_until: 0,
    };

    #[inline]
    fn after_a_pause(&self, len: f32) -> usize {
        let alone_under = match self.jobs % JOBS_BETWEEN_TIMINGS {
            0 => MAY_BE_SMALL,
            _ => WORTH_A_WAKE_UP,
        };
        if self.serial * len < alone_under {
            ALONE
        } else {
            PACED
        }
    }

    #[inline]
    fn in_quick_succession(&self, len: f32) -> usize {
        if self.wall * len >= SHORT {
            return PACED;
        }
        if self.usual[ALONE] * len < WORTH_TRYING {
            return ALONE;
        }
        match self.trial().unwrap_or(self.fastest) {
            ALONE if self.serial * len >= WORTH_A_WAKE_UP => PACED,
            trial => trial,
        }
    }

    #[inline]
    fn trial(&self) -> Option<usize> {
        TRIALS.iter().position(|(_, end)| self.jobs % CYCLE < *end)
    }

    fn add_timing(&mut self, trial: usize, threads: usize, len: f32, began: u64, now: u64) {
        let nanos = (now - began).max(1);
        if nanos as f32 > MAY_BE_SMALL + 4.0 * self.serial * len {
            self.wary_until = self.wary_until.max(now + WARINESS * nanos);
        }
        self.wall = nanos as f32 / len;
        self.serial = self.wall * threads as f32;
        if self.jobs.is_multiple_of(CYCLE) {
            self.usual = Self::UNUSED.usual;
        }
        let usual = &mut self.usual[trial];
        *usual = match self.wall * OUTLIER < *usual {
            true => self.wall,
            false => *usual + (self.wall.min(*usual * OUTLIER) - *usual) * WEIGHT_OF_A_JOB,
        };
        let faster = |a: usize, b: usize| if self.usual[b] < self.usual[a] { b } else { a };
        self.fastest = (0..TRIALS.len()).fold(trial, faster);
        if trial != ALONE {
            self.threads = threads;
        }
    }
}

struct History {
    last_end: u64,
    records: [Record; SITES],
}

/// Gives the time that the last job ended, and the record that this site would have.
#[inline]
fn with_history<R>(site: usize, consult: impl FnOnce(&mut u64, &mut Record) -> R) -> R {
    thread_local!(static HISTORY: RefCell<History> = const {
        RefCell::new(History { last_end: 0, records: [Record::UNUSED; SITES] })
    });
    let slot = (site as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SITES.ilog2());
    HISTORY.with_borrow_mut(|history| {
        consult(&mut history.last_end, &mut history.records[slot as usize])
    })
}

#[inline]
pub(super) fn forecast(outline: &Outline, now: u64) -> Forecast {
    with_history(outline.site, |last_end, record| {
        let in_quick_succession = now.saturating_sub(*last_end) < LINGER;
        if record.site != outline.site || outline.watched || outline.len == usize::MAX {
            return Forecast {
                in_quick_succession,
                ..Forecast::NONE
            };
        }
        let first_step = quotient(outline.cells / FIRST_STEPS_A_THREAD, record.threads);
        let trial = match in_quick_succession {
            true => record.in_quick_succession(outline.len as f32),
            false => record.after_a_pause(outline.len as f32),
        };
        Forecast {
            trial: if now < record.wary_until {
                PACED
            } else {
                trial
            },
            in_quick_succession,
            cell_nanos: record.serial * outline.step as f32,
            first_step: first_step.max(1),
        }
    })
}

#[inline]
pub(super) fn record(outline: &Outline, forecast: &Forecast, began: u64, threads: usize) {
    with_history(outline.site, |last_end, record| {
        let len = outline.len as f32;
        // Loom needs each run of a model to start alike.
        if outline.len == usize::MAX || cfg!(loom) {
            return *last_end = clock::now();
        }
        if record.site != outline.site {
            *record = Record {
                site: outline.site,
                ..Record::UNUSED
            };
        }
        let is_routine =
            forecast.trial != PACED && forecast.in_quick_succession && record.trial().is_none();
        if is_routine && record.wall * len < TINY && record.jobs % TINY_JOBS_A_TIMING != 0 {
            // If the job ran long, the next one seems to follow a pause, and is timed.
            *last_end = began + (record.wall * len) as u64;
        } else {
            *last_end = clock::now();
            record.add_timing(forecast.trial, threads, len, began, *last_end);
        }
        record.jobs = record.jobs.wrapping_add(1);
    });
}
