//! What this thread's recent jobs took, as a guess at the next.
//!
//! Waking a helper costs more than a small job, but timing the first items before asking would
//! serialise a job of two long ones. So the caller starts alone only if the same code was quick
//! last time, and its first step is a small part of the job. A job of a few cells has no such part,
//! so it gambles only while the same code has not lately been slow out of the blue.

use super::Outline;
use crate::helpers::LINGER;
use cpukit::clock::MICROSECOND;
use std::cell::Cell;

/// Below this, a job is over before a sleeping helper can pay for its wake-up.
const WORTH_A_WAKE_UP: f32 = (20 * MICROSECOND) as f32;
/// A shared job's time includes the wake-up, which can hide that it is small. So one that seems to
/// take less than this is timed alone once in so many.
const MAY_BE_SMALL: f32 = 4.0 * WORTH_A_WAKE_UP;
const JOBS_BETWEEN_TIMINGS: u16 = 256;

/// The best approach to a job this short depends on how even it is, and on how far apart the cores
/// are. So such jobs, when they come in quick succession, try each at the start of every cycle.
const SHORT: f32 = (10 * MICROSECOND) as f32;
const CYCLE: u16 = 4096;
/// The job of the cycle with which each approach's trial ends. The second waits for a helper to wake.
const TRIALS: [(Approach, u16); 3] = [
    (Approach::Alone, 2),
    (Approach::Dash, 64),
    (Approach::Paced, 80),
];
/// Below this, no core is near enough.
const WORTH_TRYING: f32 = 400.0;
/// An interrupt says nothing about which way is faster, so their times rise only slowly.
const MOST_RISE: f32 = 1.03;

/// A first step is at most this fraction of a thread's share, which bounds a wrong guess's cost.
const FIRST_STEPS_A_THREAD: usize = 16;
/// After a job that was slower than forecast, no gamble is taken for this many times its length.
const WARINESS: u64 = 64;
const SITES: usize = 16;

/// Times are in nanoseconds an index.
#[derive(Clone, Copy)]
struct Record {
    site: usize,
    threads: usize,
    jobs: u16,
    /// The last job's.
    wall: f32,
    /// The last job's on one thread. From a shared job this is an upper bound.
    serial: f32,
    /// The best of late, by [`Approach`].
    best: [f32; 3],
    wary_until: u64,
}

struct History {
    last_end: Cell<u64>,
    records: [Cell<Option<Record>>; SITES],
}

thread_local!(static HISTORY: History = const {
    History { last_end: Cell::new(0), records: [const { Cell::new(None) }; SITES] }
});

impl History {
    #[inline]
    fn slot(&self, site: usize) -> &Cell<Option<Record>> {
        let hash = (site as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.records[(hash >> (u64::BITS - SITES.ilog2())) as usize]
    }

    #[inline]
    fn recall(&self, site: usize) -> Option<Record> {
        // loom needs each run of a model to start alike.
        (self.slot(site).get()).filter(|record| record.site == site && !cfg!(loom))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Approach {
    /// Ask for help, and size steps by the clock.
    #[default]
    Paced,
    /// Ask for help, and size claims by the forecast: the job is too short to read the clock.
    Dash,
    /// Ask for help only after falling behind the forecast.
    Alone,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Forecast {
    pub(super) approach: Approach,
    /// Whether the thread's last job has only just ended.
    pub(super) in_quick_succession: bool,
    /// Zero if nothing is known.
    pub(super) cell_nanos: f32,
    /// The most cells that a thread may run before it has timed any.
    pub(super) first_step: usize,
}

impl Forecast {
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

impl Record {
    #[inline]
    fn after_a_pause(&self, len: f32) -> Approach {
        let alone_under = match self.jobs % JOBS_BETWEEN_TIMINGS {
            0 => MAY_BE_SMALL,
            _ => WORTH_A_WAKE_UP,
        };
        match self.serial * len < alone_under {
            true => Approach::Alone,
            false => Approach::Paced,
        }
    }

    #[inline]
    fn in_quick_succession(&self, len: f32) -> Approach {
        let best = |approach: Approach| self.best[approach as usize];
        if self.wall * len >= SHORT {
            return Approach::Paced;
        }
        if best(Approach::Alone) * len < WORTH_TRYING {
            return Approach::Alone;
        }
        let trial = TRIALS.iter().find(|(_, end)| self.jobs % CYCLE < *end);
        let faster = |a, b| if best(b) < best(a) { b } else { a };
        let fastest = || faster(faster(Approach::Dash, Approach::Alone), Approach::Paced);
        trial.map_or_else(fastest, |&(approach, _)| approach)
    }
}

#[inline]
pub(super) fn forecast(outline: &Outline, now: u64) -> Forecast {
    let (last_end, record) =
        HISTORY.with(|history| (history.last_end.get(), history.recall(outline.site)));
    let in_quick_succession = now.saturating_sub(last_end) < LINGER;
    let Some(record) = record.filter(|_| !outline.watched && outline.len != usize::MAX) else {
        return Forecast {
            in_quick_succession,
            ..Forecast::default()
        };
    };
    let first_step = outline.cells / (FIRST_STEPS_A_THREAD * record.threads);
    let approach = match in_quick_succession {
        true => record.in_quick_succession(outline.len as f32),
        false => record.after_a_pause(outline.len as f32),
    };
    let is_gamble = approach == Approach::Dash || first_step == 0;
    Forecast {
        approach: match is_gamble && now < record.wary_until {
            true => Approach::Paced,
            false => approach,
        },
        in_quick_succession,
        cell_nanos: record.serial * outline.step as f32,
        first_step: first_step.max(1),
    }
}

#[inline]
pub(super) fn record(outline: &Outline, began: u64, approach: Approach, threads: usize) {
    let now = cpukit::clock::now();
    HISTORY.with(|history| {
        history.last_end.set(now);
        if outline.len == usize::MAX {
            return;
        }
        let mut record = history.recall(outline.site).unwrap_or(Record {
            site: outline.site,
            threads: 1,
            jobs: u16::MAX,
            serial: f32::INFINITY,
            wall: 0.0,
            best: [f32::INFINITY; 3],
            wary_until: 0,
        });
        let nanos = (now - began).max(1);
        if nanos as f32 > MAY_BE_SMALL && record.serial * (outline.len as f32) < WORTH_A_WAKE_UP {
            record.wary_until = record.wary_until.max(now + WARINESS * nanos);
        }
        let wall = nanos as f32 / outline.len as f32;
        if record.jobs % CYCLE == 0 {
            record.best = [f32::INFINITY; 3];
        }
        let best = &mut record.best[approach as usize];
        *best = wall.min(*best * MOST_RISE);
        record.wall = wall;
        record.serial = wall * threads as f32;
        if approach != Approach::Alone {
            record.threads = threads;
        }
        record.jobs = record.jobs.wrapping_add(1);
        history.slot(outline.site).set(Some(record));
    });
}
