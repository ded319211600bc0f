//! A first-in, first-out queue of jobs, and the threads that sleep on it.

use super::locality::Occupancy;
use super::placement::Placement;
use cpukit::clock;
use cpukit::sync::{AtomicBool, Mutex, MutexGuard, Relaxed};
use cpukit::thread::{self, JoinHandle, Parker};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use std::task::Waker;
use std::time::{Duration, Instant};

/// How long an idle feeder waits for another source before it exits.
const FEEDER_LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Duty {
    Parallel,
    Serial,
    Feed,
}

pub(crate) trait Job: Send + Sync {
    /// `generation` names the placement that this thread is in.
    fn run(self: Arc<Self>, duty: Duty, generation: u64);

    /// The NUMA node that a worker should run it on, if that has room.
    fn node(&self) -> Option<usize> {
        None
    }
}

pub(crate) struct Crew {
    duty: Duty,
    placement: Arc<Placement>,
    state: Mutex<State>,
    starved: AtomicBool,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<dyn Job>>,
    /// By index, which is also a pinned worker's place in the CPU set.
    threads: BTreeMap<usize, JoinHandle<()>>,
    /// The last to fall asleep has the warmest cache, and is woken first.
    asleep: Vec<Sleeper>,
    /// Threads that are on their way to the queue.
    waking: usize,
    /// Threads with this index or above exit. Zero once closed.
    limit: usize,
    occupancy: Occupancy,
}

struct Sleeper {
    index: usize,
    node: Option<usize>,
    waker: Waker,
}

impl Crew {
    pub(super) fn new(duty: Duty, limit: usize, placement: Arc<Placement>) -> Arc<Self> {
        let state = Mutex::new(State {
            limit,
            ..State::default()
        });
        Arc::new(Self {
            duty,
            placement,
            state,
            starved: AtomicBool::new(false),
        })
    }

    /// Whether some job is waiting with no thread on its way. Running jobs should then take turns.
    #[inline]
    pub(crate) fn is_starved(&self) -> bool {
        self.starved.load(Relaxed)
    }

    /// Returns false, and drops the job, if no thread could be started to run it.
    #[must_use]
    pub(crate) fn push(self: &Arc<Self>, job: Arc<dyn Job>) -> bool {
        let mut state = self.state.lock();
        state.queue.push_back(job);
        let sleeper = self.find_thread(&mut state);
        // A feeder keeps its thread, so one must not queue behind another.
        let stranded = state.threads.is_empty() || (self.duty == Duty::Feed && state.is_starved());
        let refused = stranded.then(|| state.queue.pop_back());
        self.unlock(state);
        sleeper.into_iter().for_each(Waker::wake);
        refused.is_none()
    }

    /// Removes a job that has not started.
    pub(crate) fn retract(&self, job: &Arc<dyn Job>) {
        let mut state = self.state.lock();
        state.queue.retain(|queued| !Arc::ptr_eq(queued, job));
        self.unlock(state);
    }

    /// Threads asleep, and jobs queued.
    pub(crate) fn load(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.asleep.len(), state.queue.len())
    }

    pub(super) fn fill(self: &Arc<Self>) -> io::Result<()> {
        let mut state = self.state.lock();
        while self.spawn(&mut state)? {}
        Ok(())
    }

    pub(super) fn set_limit(self: &Arc<Self>, limit: usize) {
        let mut state = self.state.lock();
        state.limit = limit;
        state.wake_all();
        while state.is_starved() && matches!(self.spawn(&mut state), Ok(true)) {}
        self.unlock(state);
    }

    pub(super) fn close(&self) -> Vec<JoinHandle<()>> {
        let mut state = self.state.lock();
        state.limit = 0;
        state.wake_all();
        let threads = std::mem::take(&mut state.threads);
        let stale = std::mem::take(&mut state.queue);
        self.unlock(state);
        drop(stale);
        threads.into_values().collect()
    }

    fn unlock(&self, state: MutexGuard<'_, State>) {
        if self.is_starved() != state.is_starved() {
            self.starved.store(state.is_starved(), Relaxed);
        }
    }

    /// Returns a thread for the caller to wake, if the queue needs one and none had to be started.
    fn find_thread(self: &Arc<Self>, state: &mut State) -> Option<Waker> {
        if !state.is_starved() {
            return None;
        }
        let wanted = state.queue.back().and_then(|job| job.node());
        let already_there = (state.asleep.iter()).rposition(|sleeper| sleeper.node == wanted);
        let Some(place) = already_there.or(state.asleep.len().checked_sub(1)) else {
            // If this fails, the threads that exist take turns.
            let _ = self.spawn(state);
            return None;
        };
        state.waking += 1;
        Some(state.asleep.remove(place).waker)
    }

    /// Returns false if the crew is complete.
    fn spawn(self: &Arc<Self>, state: &mut State) -> io::Result<bool> {
        let count = state.threads.len();
        let has_gaps = state
            .threads
            .last_key_value()
            .is_some_and(|(&last, _)| last >= count);
        let mut indices = if has_gaps { 0 } else { count }..state.limit;
        let Some(index) = indices.find(|index| !state.threads.contains_key(index)) else {
            return Ok(false);
        };
        let name = match self.duty {
            Duty::Parallel => format!("padata-{index}"),
            Duty::Serial => format!("padata-serial-{index}"),
            Duty::Feed => format!("padata-source-{index}"),
        };
        let crew = self.clone();
        state
            .threads
            .insert(index, thread::spawn(name, move || crew.serve(index))?);
        state.waking += 1;
        Ok(true)
    }

    fn serve(self: Arc<Self>, index: usize) {
        let parker = Parker::default();
        let mut place = self.placement.place_thread(self.duty, index);
        let mut state = self.state.lock();
        state.waking -= 1;
        while index < state.limit {
            if let Some(job) = state.queue.pop_front() {
                let mut booked = place.book(job.node(), &mut state.occupancy);
                self.unlock(state);
                if place.generation != self.placement.generation() {
                    place = self.placement.place_thread(self.duty, index);
                    if booked.is_some() {
                        let occupancy = &mut self.state.lock().occupancy;
                        occupancy.vacate(booked);
                        booked = place.book(booked, occupancy);
                    }
                }
                place.go(booked);
                job.run(self.duty, place.generation);
                state = self.state.lock();
                state.occupancy.vacate(booked);
            } else {
                let woken;
                (state, woken) = self.sleep(state, index, place.node(), &parker);
                if !woken {
                    break;
                }
            }
        }
        state.threads.remove(&index);
        let successor = self.find_thread(&mut state);
        self.unlock(state);
        successor.into_iter().for_each(Waker::wake);
    }

    /// Returns false if the thread was idle for so long that it should exit.
    fn sleep<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        index: usize,
        node: Option<usize>,
        parker: &Parker,
    ) -> (MutexGuard<'a, State>, bool) {
        let retire_at = (self.duty == Duty::Feed)
            .then(|| clock::deadline(FEEDER_LINGER))
            .flatten();
        let waker = parker.waker();
        state.asleep.push(Sleeper { index, node, waker });
        loop {
            self.unlock(state);
            parker.park(retire_at);
            state = self.state.lock();
            let Some(place) = state
                .asleep
                .iter()
                .rposition(|sleeper| sleeper.index == index)
            else {
                state.waking -= 1;
                return (state, true);
            };
            if !cfg!(loom) && retire_at.is_some_and(|at| Instant::now() >= at) {
                state.asleep.remove(place);
                return (state, false);
            }
        }
    }
}

impl State {
    fn is_starved(&self) -> bool {
        self.queue.len() > self.waking
    }

    fn wake_all(&mut self) {
        self.waking += self.asleep.len();
        self.asleep
            .drain(..)
            .for_each(|sleeper| sleeper.waker.wake());
    }
}
