//! What this thread's recent jobs took, as a guess at the next.
//!
//! Waking a helper costs more than a small job, but timing the first items before asking would
//! serialise a job of two long ones. So the caller starts alone only if the same code was quick
//! last time, and its first step can be a small part of the job.

use super::Outline;
use crate::helpers::LINGER;
use cpukit::clock::MICROSECOND;
use std::cell::Cell;

/// Below this, a job is over before a lingering helper can pay for its cache misses.
const WORTH_A_LINGERING_HELPER: u64 = 2 * MICROSECOND;
/// Below this, a job is over before a sleeping helper can pay for its wake-up.
const WORTH_A_WAKE_UP: u64 = 20 * MICROSECOND;
/// A shared job's time includes the cost of sharing, which can hide that it is small. So one that
/// seems to take less than this is now and then timed alone.
const MAY_BE_SMALL: u64 = 4 * WORTH_A_WAKE_UP;
const JOBS_BETWEEN_TRIALS: u8 = 255;
/// A first step is at most this fraction of a thread's share, which bounds a wrong guess's cost.
const FIRST_STEPS_A_THREAD: usize = 16;
const LONGEST_FIRST_STEP: f64 = (4 * MICROSECOND) as f64;
const SITES: usize = 16;

#[derive(Clone, Copy)]
struct Record {
    site: usize,
    /// The serial time of one index. From a shared job this is an upper bound.
    nanos: f64,
    threads: usize,
    jobs_until_trial: u8,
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

#[derive(Clone, Copy, Default)]
pub(super) struct Forecast {
    /// Whether the thread's last job has only just ended.
    pub(super) in_quick_succession: bool,
    pub(super) cell_nanos: f64,
    /// In cells. Zero if nothing is known.
    pub(super) first_step: usize,
    /// Set if the caller should start alone: how far it may fall behind before it asks for help.
    pub(super) alone_within: Option<u64>,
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
    let cell_nanos = record.nanos * outline.step as f64;
    let first_step = (outline.cells() / (FIRST_STEPS_A_THREAD * record.threads))
        .min((LONGEST_FIRST_STEP / cell_nanos) as usize);
    let worth_help = match in_quick_succession {
        true => WORTH_A_LINGERING_HELPER,
        false => WORTH_A_WAKE_UP,
    };
    let alone_under = match record.jobs_until_trial {
        0 => MAY_BE_SMALL,
        _ => worth_help,
    };
    let alone = first_step > 0 && record.nanos * (outline.len as f64) < alone_under as f64;
    Forecast {
        in_quick_succession,
        cell_nanos,
        first_step,
        alone_within: alone.then_some(worth_help / 2),
    }
}

/// `shared_by` is `None` for a job that asked for no help.
#[inline]
pub(super) fn record(outline: &Outline, began: u64, now: u64, shared_by: Option<usize>) {
    HISTORY.with(|history| {
        history.last_end.set(now);
        if outline.len == usize::MAX {
            return;
        }
        let last = history.recall(outline.site);
        let serial = (now - began).max(1) as f64 * shared_by.unwrap_or(1) as f64;
        history.slot(outline.site).set(Some(Record {
            site: outline.site,
            nanos: serial / outline.len as f64,
            threads: (shared_by.or(last.map(|last| last.threads))).unwrap_or(1),
            jobs_until_trial: match shared_by {
                Some(_) => last.map_or(0, |last| last.jobs_until_trial.saturating_sub(1)),
                None => JOBS_BETWEEN_TRIALS,
            },
        }));
    });
}
