//! When the caller asks for help, and how much each thread does between looks at the clock.
//! Nothing here is generic, and nothing here changes a result.

mod history;
mod pace;

use crate::grid::quotient;
use crate::helpers::{Helpers, Team, station};
use crate::raw::cursors::Ask;
use crate::raw::gate::Work;
use cpukit::clock::{self, MICROSECOND, MILLISECOND};
use cpukit::sync::{AtomicBool, Relaxed};
use history::{Approach, Forecast};
use pace::{Pace, finish};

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
/// A job, as its helpers see it.
pub(crate) trait Help: Sync {
    /// Seats a helper, and lets the driver have it.
    fn help(&self, seat: usize, driver: &mut Driver<'_>);
}

/// What is known of a job before it runs.
pub(crate) struct Outline {
    /// The same for jobs that run the same code.
    pub(crate) site: usize,
    /// The most that its size and settings allow.
    pub(crate) threads: usize,
    /// `usize::MAX` if it is not known.
    pub(crate) len: usize,
    pub(crate) cells: usize,
    /// Indices in a cell.
    pub(crate) step: usize,
    /// Whether a cancellation, a progress report or a starved helper needs steps to be short.
    pub(crate) watched: bool,
    /// Whether a chunk's items are held in memory together.
    pub(crate) buffered: bool,
}

pub(crate) struct Schedule<'a> {
    outline: &'a Outline,
    helpers: &'a Helpers,
    began: u64,
    forecast: Forecast,
    /// `None` while the caller expects to finish before help would pay.
    team: Option<Team>,
}

impl<'a> Schedule<'a> {
    #[inline(always)]
    pub(crate) fn new(outline: &'a Outline, helpers: &'a Helpers) -> Self {
        let mut schedule = Self {
            outline,
            helpers,
            began: 0,
            forecast: Forecast::NONE,
            team: None,
        };
        if outline.threads > 1 {
            schedule.began = clock::now();
            schedule.forecast = history::forecast(outline, schedule.began);
            if schedule.forecast.approach() != Approach::Alone {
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

    /// How many more cells the caller should start with than a helper.
    #[inline]
    pub(crate) fn head_start(&self) -> usize {
        match self.forecast.approach() {
            Approach::Dash { head_start } => self.forecast.cells_in(head_start.into()),
            _ => 0,
        }
    }

    /// Runs the caller's steps to the end of the job, and returns when every helper has left.
    pub(crate) fn lead(&mut self, step: &mut Step<'_>, help: &dyn Help) {
        let end = match self.forecast.approach() {
            Approach::Alone => (self.try_alone(step)).unwrap_or_else(|| self.share(step, help)),
            // Even with no helper, since the limits may change.
            _ if self.outline.threads > 1 => self.share(step, help),
            _ => return self.solo(step),
        };
        if matches!(end, Ran::Out) {
            history::record(self.outline, &self.forecast, self.began, self.threads());
        }
    }

    fn solo(&self, step: &mut Step<'_>) {
        if self.outline.watched || self.outline.buffered {
            Pace::new(&Forecast::NONE, LONGEST_STEP, usize::MAX).run(step, |_| true);
        } else {
            finish(step, Ask::exactly(usize::MAX));
        }
    }

    /// Gives up as soon as the job runs well behind its forecast.
    fn try_alone(&mut self, step: &mut Step<'_>) -> Option<Ran> {
        let mut done = 0;
        // After a pause, a few more looks at the clock cost little beside a wake-up.
        let parts = if self.forecast.in_quick_succession {
            2
        } else {
            8
        };
        let later_steps = std::iter::repeat_n(self.outline.cells / parts, parts - 1);
        for ask in std::iter::once(self.forecast.first_step).chain(later_steps) {
            match step(Ask::exactly(ask.max(1))) {
                Ran::Cells(ran) => done += ran,
                end => return Some(end),
            }
            if self.forecast.is_overrun(done, clock::now() - self.began) {
                self.forecast = Forecast {
                    in_quick_succession: self.forecast.in_quick_succession,
                    ..Forecast::NONE
                };
                return None;
            }
        }
        Some(finish(step, Ask::exactly(usize::MAX)))
    }

    fn share(&mut self, step: &mut Step<'_>, help: &dyn Help) -> Ran {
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
        let pace_at_first = Pace::new(&forecast, longest, quotient(outline.cells, self.threads()));
        let mut pace = pace_at_first;
        loop {
            let team = (self.team)
                .get_or_insert_with(|| Team::gather(helpers, outline.threads, clock::now()));
            let brief = Brief {
                help,
                pace: pace_at_first,
                caller_cpu: helpers.caller_cpu(),
                recalled: AtomicBool::new(false),
            };
            let end = team.lend(&brief, forecast.in_quick_succession, |lent| {
                let mut review_at = None;
                let end = pace.run(step, |now| {
                    if now < *review_at.get_or_insert(now + REVIEW) {
                        return true;
                    }
                    review_at = None;
                    lent && team.review(helpers, outline.threads, now)
                });
                if end.is_none() {
                    brief.recalled.store(true, Relaxed);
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

/// What a helper reads first. It has cache lines to itself, away from the caller's busy stack.
#[repr(align(128))]
struct Brief<'a> {
    help: &'a dyn Help,
    pace: Pace,
    caller_cpu: Option<usize>,
    recalled: AtomicBool,
}

impl Work for Brief<'_> {
    fn work(&self, seat: usize) {
        station::arrive(self.caller_cpu);
        self.help.help(seat, &mut |step| {
            { self.pace }.run(step, |_| !self.recalled.load(Relaxed));
        });
    }
}
