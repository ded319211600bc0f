//! Runs a job: the only code that calls the user's work. Generic over the user's types.

mod ending;
mod progress;
mod seating;

pub(crate) use ending::{Ending, Fault};
pub(crate) use progress::Progress;

use crate::cancel::Cancellation;
use crate::input::{Chunk, Cut, Input, Share};
use crate::job::Settings;
use crate::raw::cursors::{Ask, Cursors};
use crate::schedule::{Driver, Help, Outline, Ran, Schedule};
use cpukit::prefetch::{Intent, prefetch};
use cpukit::unwind;
use ending::Faults;
use progress::Reporter;
use seating::Seating;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A reduction has at least this many chunks if it can, and more as the square root of its size.
const FIXED_CHUNKS: Range<usize> = 128..4096;

/// What the threads of a run do.
pub(crate) struct Steps<W, F> {
    pub(crate) cut: Cut,
    /// Is given the thread's tally, and a chunk with its number.
    pub(crate) work: W,
    /// Is given a thread's tally when it leaves.
    pub(crate) finish: F,
}

/// In this order, so that a helper needs few of the cache lines that the caller has written.
#[repr(C)]
struct Run<'a, I, C, T, E, W, F> {
    input: &'a I,
    cancel: &'a C,
    steps: Steps<W, F>,
    /// Counts finished indices, if anyone asked.
    done: Option<&'a AtomicUsize>,
    seating: Seating,
    faults: Faults<E>,
    share: Share,
    tally: PhantomData<fn(T)>,
}

/// One thread's part in a run.
struct Hand<L, T> {
    local: L,
    tally: T,
    segment: usize,
    /// The chunk that is running, or that failed.
    running: Range<usize>,
    /// The rest of its claim.
    unstarted: Range<usize>,
}

/// Returns once every thread has left. Panics in the user's code are caught.
pub(crate) fn execute<I, C, T, E, W, F>(
    input: &mut I,
    cancel: &C,
    settings: &mut Settings<'_>,
    steps: Steps<W, F>,
) -> Ending<E>
where
    I: Input,
    C: Cancellation,
    T: Default,
    E: Send,
    W: for<'c> Fn(&mut T, usize, Chunk<'c, I>) -> Result<(), E> + Sync,
    F: Fn(T) + Sync,
{
    settings.enclose();
    let range = input.range();
    let threads = settings.threads_for(range.len());
    // A size hint may be wrong, so it only guides the thread count.
    let mut grid = settings.grid(if I::WALKED {
        0..usize::MAX
    } else {
        range.clone()
    });
    if grid.cells() == 0 {
        return Ending::success();
    }
    if steps.cut == Cut::Fixed && !I::WALKED {
        let chunks = (grid.cells().isqrt() / 4).clamp(FIXED_CHUNKS.start, FIXED_CHUNKS.end);
        grid = grid.coarsened(chunks);
    }
    let outline = Outline {
        site: execute::<I, C, T, E, W, F> as fn(_, _, _, _) -> _ as usize,
        threads: threads.min(grid.cells()),
        len: if input.is_exact() {
            range.len()
        } else {
            usize::MAX
        },
        cells: if I::WALKED {
            range.len() / grid.step()
        } else {
            grid.cells()
        },
        step: grid.step(),
        watched: C::POSSIBLE || settings.progress.is_some() || settings.helpers.low_priority,
        buffered: I::WALKED,
    };
    let mut schedule = Schedule::new(&outline, &settings.helpers);
    let reporter = settings.progress.as_mut().map(Reporter::new);
    let done = crossbeam_utils::CachePadded::new(AtomicUsize::new(0));

    input.open();
    let mut run = Run {
        input: &*input,
        cancel,
        done: reporter.is_some().then_some(&*done),
        seating: Seating::default(),
        faults: Faults::default(),
        share: Share {
            grid,
            cut: steps.cut,
            threads: schedule.threads(),
            cursors: Cursors::default(),
        },
        steps,
        tally: PhantomData,
    };
    let nodes = if I::WALKED { &[][..] } else { &settings.nodes };
    run.seating = Seating::divide(&mut run.share, schedule.head_start(), nodes);
    run.lead(&mut schedule, reporter);

    let (ending, unstarted) = match run.faults.stopped() {
        true => {
            let unstarted = run.faults.unstarted(run.input.unclaimed(&run.share));
            (
                run.faults.ending(run.input.extent(&run.share), &unstarted),
                unstarted,
            )
        }
        false => (Ending::success(), Vec::new()),
    };
    #[expect(unsafe_code)]
    // SAFETY: every thread has left, and they leave nothing unstarted unless they were stopped.
    unsafe {
        input.close(&unstarted);
    }
    ending
}

impl<I, C, T, E, W, F> Run<'_, I, C, T, E, W, F>
where
    I: Input,
    C: Cancellation,
    T: Default,
    E: Send,
    W: for<'c> Fn(&mut T, usize, Chunk<'c, I>) -> Result<(), E> + Sync,
    F: Fn(T) + Sync,
{
    fn lead(&self, schedule: &mut Schedule<'_>, mut reporter: Option<Reporter<'_, '_>>) {
        let report = |reporter: &mut Option<Reporter<'_, '_>>, last| {
            if let (Some(active), Some(done)) = (&mut *reporter, self.done)
                && let Err(payload) = unwind::catch(|| active.report(done.load(Relaxed), last))
            {
                self.faults.record(Fault::Panic(payload), 0..0);
                *reporter = None;
            }
        };
        self.attend(0, &mut |step| {
            let mut step_and_report = |ask| {
                let ran = step(ask);
                report(&mut reporter, false);
                ran
            };
            schedule.lead(&mut step_and_report, self);
        });
        report(&mut reporter, true);
    }

    /// Takes part in the run for as long as `driver` asks for steps. Never unwinds.
    fn attend(&self, seat: usize, driver: &mut Driver<'_>) {
        let mut hand = Hand {
            local: I::Local::default(),
            tally: T::default(),
            segment: self.seating.start(&self.share, seat),
            running: 0..0,
            unstarted: 0..0,
        };
        driver(&mut |ask| {
            let fault = match unwind::catch(|| self.step(&mut hand, seat, ask)) {
                Ok(Ok(ran)) => return ran,
                Ok(Err(fault)) => fault,
                Err(payload) => Fault::Panic(payload),
            };
            self.faults.record(fault, hand.running.clone());
            Ran::Stopped
        });
        if !hand.unstarted.is_empty() {
            self.faults.hand_back(hand.unstarted);
        }
        let Hand { local, tally, .. } = hand;
        let finished = unwind::catch(|| (self.steps.finish)(tally));
        for outcome in [finished, unwind::catch(|| drop(local))] {
            if let Err(payload) = outcome {
                self.faults.record(Fault::Panic(payload), 0..0);
            }
        }
    }

    /// Runs about `ask.most` cells, in as many chunks as the input gives them.
    fn step(
        &self,
        hand: &mut Hand<I::Local, T>,
        seat: usize,
        mut ask: Ask,
    ) -> Result<Ran, Fault<E>> {
        let mut cells = 0_usize;
        let mut number = 0;
        while ask.most > 0 || !hand.unstarted.is_empty() {
            if self.faults.stopped() {
                return Ok(Ran::Stopped);
            }
            if self.cancel.is_raised() {
                return Err(Fault::Cancelled);
            }
            if hand.unstarted.is_empty() {
                let claim =
                    (self.input).claim(&self.share, &mut hand.segment, &mut hand.local, ask);
                let Some(claim) = claim else {
                    return Ok(Ran::Out);
                };
                self.seating.follow(&self.share, seat, hand.segment);
                (hand.unstarted, number) = (claim.range, claim.number);
                cells = cells.saturating_add(claim.cells);
                ask.most = ask.most.saturating_sub(claim.cells);
            }
            let end = match self.share.cut {
                Cut::Fixed if !I::WALKED => self.share.grid.boundary(number + 1),
                _ => hand.unstarted.end,
            };
            let range = std::mem::replace(&mut hand.unstarted.start, end)..end;
            hand.running = range.clone();
            #[expect(unsafe_code)]
            // SAFETY: the input is open, and this is a new part of a claim on a share of its range.
            let chunk = unsafe { self.input.chunk(&mut hand.local, range) };
            (self.steps.work)(&mut hand.tally, number, chunk).map_err(Fault::Error)?;
            let finished = std::mem::take(&mut hand.running);
            if let Some(done) = self.done {
                done.fetch_add(finished.len(), Relaxed);
            }
            number += 1;
        }
        Ok(Ran::Cells(cells))
    }
}

impl<I, C, T, E, W, F> Help for Run<'_, I, C, T, E, W, F>
where
    I: Input,
    C: Cancellation,
    T: Default,
    E: Send,
    W: for<'c> Fn(&mut T, usize, Chunk<'c, I>) -> Result<(), E> + Sync,
    F: Fn(T) + Sync,
{
    fn help(&self, seat: usize, driver: &mut Driver<'_>) {
        // The caller has just written these. One wait for all of them is most of a small job's gain.
        prefetch(&self.input, Intent::Read);
        prefetch(&self.share.grid, Intent::Read);
        self.share.cursors.prefetch(seat);
        self.attend(seat, driver);
    }
}
