//! Matches one pool's threads to the jobs that want them.
//!
//! A job opens a gate. A *task* runs on the pool and visits whichever gates are open, so it is never
//! stale, and there are never more tasks than threads however long the pool is blocked.
//!
//! A job that opens a gate and a task that ends each fence and then call for helpers. At least one
//! of them sees the other, so an open gate is not left without a task.

use crate::raw::gate::{Gate, MOST_SEATS, Work};
use crate::stats::{HELPER_CALLS, HELPER_VISITS};
use cpukit::clock::{self, MICROSECOND, MILLISECOND};
use cpukit::sync::{AtomicUsize, Relaxed, store_load_fence};
use cpukit::thread::thread_cell;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// How long a task waits for another job, when jobs have been arriving that fast.
pub(crate) const LINGER: u64 = 5 * MICROSECOND;
/// After this a task ends between jobs, to give the pool's other work a turn.
const TENURE: u64 = MILLISECOND;
/// Each thread wakes this many, and those wake the rest.
const FAN_OUT: usize = 2;
const MOST_GATES: usize = 128;

thread_cell!(
    /// A chunk that waits in rayon can be handed a task. Running it would put a job inside a chunk,
    /// perhaps the same job, under whatever locks that chunk holds.
    IN_A_JOB: bool = false
);

/// `work` must not unwind.
#[inline]
fn in_a_job<R>(work: impl FnOnce() -> R) -> R {
    let outer = IN_A_JOB.with(|inside| inside.replace(true));
    let result = work();
    IN_A_JOB.with(|inside| inside.set(outer));
    result
}

/// The threads behind a crew.
pub(crate) trait Threads: Send + Sync {
    /// Starts up to `wanted` if they do not exist yet, and returns how many there are.
    fn provide(&self, wanted: usize, now: u64) -> usize;

    /// Returns false if the task will never run.
    fn spawn(&self, task: Task) -> bool;

    /// Tells threads that are ours to end.
    fn dismiss(&self, _wait: bool) {}
}

pub(crate) struct Crew {
    threads: Box<dyn Threads>,
    most_helpers: usize,
    /// How many threads exist.
    strength: AtomicUsize,
    gates: Box<[Gate]>,
    /// Gates from here on have never been taken.
    gates_used: AtomicUsize,
    linger: AtomicBool,
    /// Queued or running.
    tasks: CachePadded<AtomicUsize>,
}

impl Crew {
    pub(crate) fn new(threads: impl Threads + 'static, most_helpers: usize) -> Self {
        let gates = (2 * (most_helpers + 1)).min(MOST_GATES);
        Self {
            threads: Box::new(threads),
            most_helpers: most_helpers.min(MOST_SEATS),
            strength: AtomicUsize::new(0),
            gates: (0..gates).map(|_| Gate::new()).collect(),
            gates_used: AtomicUsize::new(0),
            linger: AtomicBool::new(false),
            tasks: CachePadded::default(),
        }
    }

    #[inline]
    pub(crate) fn most_helpers(&self) -> usize {
        self.most_helpers
    }

    pub(crate) fn strength(&self) -> usize {
        self.strength.load(Relaxed)
    }

    /// Starts threads if there are too few, and returns how many of `wanted` there are.
    #[inline]
    pub(crate) fn enlist(&self, wanted: usize, now: u64) -> usize {
        let (wanted, mut strength) = (wanted.min(self.most_helpers), self.strength());
        if strength < wanted {
            strength = self.threads.provide(wanted, now);
            self.strength.fetch_max(strength, Relaxed);
        }
        strength.min(wanted)
    }

    pub(crate) fn dismiss(&self, wait: bool) {
        self.threads.dismiss(wait);
    }

    /// See [`Team::lend`](super::Team::lend).
    #[inline]
    pub(crate) fn lend<R>(
        self: &Arc<Self>,
        seats: usize,
        work: &dyn Work,
        linger: bool,
        meanwhile: impl FnOnce(bool) -> R,
    ) -> R {
        let mut gates = self.gates.iter().enumerate();
        let Some((index, gate)) = gates.find_map(|(index, gate)| Some((index, gate.take()?)))
        else {
            return meanwhile(false);
        };
        if index >= self.gates_used.load(Relaxed) {
            self.gates_used.fetch_max(index + 1, Relaxed);
        }
        if self.linger.load(Relaxed) != linger {
            self.linger.store(linger, Relaxed);
        }
        gate.lend(seats, work, || {
            // Pairs with the fence in `Task::run`, and with this one in other jobs.
            store_load_fence();
            self.call_helpers();
            in_a_job(|| meanwhile(true))
        })
    }

    #[inline]
    fn gates(&self) -> &[Gate] {
        &self.gates[..self.gates_used.load(Relaxed)]
    }

    /// Adds a few tasks, if the open gates want more than there are.
    pub(crate) fn call_helpers(self: &Arc<Self>) {
        let one_more = |tasks: usize| {
            let demand = || self.gates().iter().map(Gate::demand).sum::<usize>();
            (tasks < self.strength() && tasks < demand()).then_some(tasks + 1)
        };
        for _ in 0..FAN_OUT {
            if self.tasks.try_update(Relaxed, Relaxed, one_more).is_err() {
                return;
            }
            HELPER_CALLS.fetch_add(1, Relaxed);
            if !self.threads.spawn(Task(self.clone())) {
                self.tasks.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Returns false if no gate was open.
    fn help_one_job(self: &Arc<Self>) -> bool {
        let pass_on_the_call = |vacancies_left| {
            if vacancies_left {
                self.call_helpers();
            }
        };
        (self.gates().iter()).any(|gate| gate.visit(pass_on_the_call))
    }

    fn await_a_job(&self) -> bool {
        self.linger.load(Relaxed)
            && clock::watch_for(LINGER, || self.gates().iter().any(Gate::has_vacancy))
    }
}

/// One turn on a pool's thread.
pub(crate) struct Task(Arc<Crew>);

impl Task {
    pub(crate) fn run(self) {
        let (crew, mut visits) = (self.0, 0);
        if IN_A_JOB.with(|inside| inside.get()) {
            // Another task would come straight back. Each open job calls again at its next review.
            crew.tasks.fetch_sub(1, Relaxed);
            return;
        }
        let until = clock::now() + TENURE;
        loop {
            if in_a_job(|| crew.help_one_job()) {
                visits += 1;
            } else if !crew.await_a_job() {
                break;
            } else {
                continue;
            }
            if clock::now() >= until {
                break;
            }
        }
        HELPER_VISITS.fetch_add(visits, Relaxed);
        crew.tasks.fetch_sub(1, Relaxed);
        // Pairs with the fence in `Crew::lend`.
        store_load_fence();
        crew.call_helpers();
    }
}
