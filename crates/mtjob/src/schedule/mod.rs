//! When the caller asks for help, and how much each thread does between looks at the clock.
//! Nothing here is generic, and nothing here changes a result.

mod history;
mod pace;

use crate::helpers::{Helpers, Team, station};
use crate::raw::cursors::Ask;
use cpukit::clock::{self, MICROSECOND, MILLISECOND};
use cpukit::sync::{AtomicBool, Relaxed};
use history::Forecast;
use pace::Pace;

/// How often the caller checks its limits, and that it has the helpers it wanted.
const REVIEW: u64 = MILLISECOND;
/// The longest step, which bounds the wait for a cancellation.
const LONGEST_STEP: u64 = MILLISECOND;
/// The caller waits for a step that a starved helper has begun, and cannot raise its priority.
const LONGEST_LOW_PRIORITY_STEP: u64 = 20 * MICROSECOND;

/// The result of asking a thread to run some cells.
#[derive(Clone, Copy)]
pub(crate) enum Ran {
    Cells(usize),
    /// None are left to claim.
    Out,
    Stopped,
}

pub(crate) type Step<'a> = dyn FnMut(Ask) -> Ran + 'a;
/// Takes one thread through its steps.
pub(crate) type Driver<'a> = dyn FnMut(&mut Step<'_>) + 'a;
/// Seats a helper, and lets the driver have it.
pub(crate) type Help<'a> = dyn Fn(usize, &mut Driver<'_>) + Sync + 'a;

/// What is known of a job before it runs.
#[derive(Clone, Copy)]
pub(crate) struct Outline {
    /// The same for jobs that run the same code.
    pub(crate) site: usize,
    /// The most that its size and settings allow.
    pub(crate) threads: usize,
    pub(crate) len: usize,
    /// Indices in a cell.
    pub(crate) step: usize,
    /// Whether a cancellation or a progress report could be waiting on a step.
    pub(crate) watched: bool,
    /// Whether a chunk's items are held in memory together.
    pub(crate) buffered: bool,
}

impl Outline {
    fn cells(&self) -> usize {
        self.len / self.step
    }
}

pub(crate) struct Schedule<'a> {
    outline: Outline,
    helpers: &'a Helpers,
    began: u64,
    forecast: Forecast,
    /// `None` while the caller expects to finish before help would pay.
    team: Option<Team>,
}

impl<'a> Schedule<'a> {
    #[inline]
    pub(crate) fn new(outline: Outline, helpers: &'a Helpers) -> Self {
        let mut schedule = Self {
            outline,
            helpers,
            began: 0,
            forecast: Forecast::default(),
            team: None,
        };
        if outline.threads > 1 {
            schedule.began = clock::now();
            schedule.forecast = history::forecast(&outline, schedule.began);
            if schedule.forecast.alone_within.is_none() {
                schedule.team = Some(Team::gather(helpers, outline.threads, schedule.began));
            }
        }
        schedule
    }

    /// How many threads to divide the job between at first.
    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.team.as_ref().map_or(1, Team::threads)
    }

    /// Runs the caller's steps to the end of the job, and returns when every helper has left.
    pub(crate) fn lead(&mut self, step: &mut Step<'_>, help: &Help<'_>) {
        let end = match self.forecast.alone_within {
            Some(slack) => (self.try_alone(step, slack)).unwrap_or_else(|| self.share(step, help)),
            None if self.threads() > 1 => self.share(step, help),
            None => return self.solo(step),
        };
        if matches!(end, Ran::Out) {
            let threads = self.team.as_ref().map(Team::threads);
            history::record(&self.outline, self.began, clock::now(), threads);
        }
    }

    fn solo(&self, step: &mut Step<'_>) {
        if self.outline.watched || self.outline.buffered {
            Pace::new(1, LONGEST_STEP).run(step, |_| true);
        } else {
            while let Ran::Cells(_) = step(Ask::exactly(usize::MAX)) {}
        }
    }

    /// Gives up as soon as the job runs well behind its forecast.
    fn try_alone(&mut self, step: &mut Step<'_>, slack: u64) -> Option<Ran> {
        let (cells, mut done) = (self.outline.cells(), 0);
        let mut ask = self.forecast.first_step;
        loop {
            match step(Ask::exactly(ask)) {
                Ran::Cells(ran) => done += ran,
                end => return Some(end),
            }
            let allowed = (2.0 * self.forecast.cell_nanos * done as f64) as u64 + slack;
            if clock::now() - self.began > allowed {
                self.forecast.first_step = 1;
                return None;
            }
            ask = cells / 3;
        }
    }

    fn share(&mut self, step: &mut Step<'_>, help: &Help<'_>) -> Ran {
        let Self {
            helpers,
            outline,
            forecast,
            ..
        } = *self;
        let longest = match helpers.low_priority {
            true => LONGEST_LOW_PRIORITY_STEP,
            false => LONGEST_STEP,
        };
        let mut pace = Pace::new(forecast.first_step, longest);
        loop {
            let team = (self.team)
                .get_or_insert_with(|| Team::gather(helpers, outline.threads, clock::now()));
            let recalled = AtomicBool::new(false);
            let (recalled, caller_cpu) = (&recalled, helpers.caller_cpu());
            let first_step = forecast.first_step;
            let follow = move |seat| {
                station::arrive(caller_cpu);
                help(seat, &mut |step| {
                    Pace::new(first_step, longest).run(step, |_| !recalled.load(Relaxed));
                });
            };
            let end = team.lend(&follow, forecast.in_quick_succession, |lent| {
                let mut review_at = None;
                let end = pace.run(step, |now| {
                    if now < *review_at.get_or_insert(now + REVIEW) {
                        return true;
                    }
                    review_at = None;
                    lent && team.review(helpers, outline.threads, now)
                });
                if end.is_none() {
                    recalled.store(true, Relaxed);
                }
                end
            });
            match end {
                Some(end) => return end,
                None if team.review(helpers, outline.threads, clock::now()) => {}
                None => self.team = None,
            }
        }
    }
}
