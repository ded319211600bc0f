//! The queues that have work, and the background thread that sees to them.

use super::backlog::{Backlog, Load};
use super::entry::is_in_callback;
use super::goals::{Goal, Goals};
use super::queue::Queue;
use crate::raw::grace::Hazards;
use crate::raw::local;
use crate::settings::BACKGROUND_THREAD;
use cpukit::affinity;
use cpukit::clock::{self, MILLISECOND};
use cpukit::fork::PerProcess;
use cpukit::sync::{Mutex, MutexGuard, shared_static};
use cpukit::thread::{self, Parker};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

/// An entry is left to its own thread for one tick.
const TICK: u64 = MILLISECOND;
/// Ticks lengthen to this while a reader or a guard holds everything up.
const LONGEST_TICK: u64 = 10 * MILLISECOND;

/// A forked child has its own, so what was pending is run only in the parent.
#[derive(Default)]
pub(crate) struct Domain {
    pub(super) backlog: Backlog,
    pub(crate) goals: Goals,
    agenda: Mutex<Agenda>,
    /// Held by whoever is running other threads' entries.
    collector: Mutex<()>,
    has_failed_to_start: AtomicBool,
}

#[derive(Default)]
struct Agenda {
    queues: Vec<Arc<Queue>>,
    /// Barriers each ask for a round of everything that is ready. These count the requests, and those
    /// that such a round has served.
    requested: u64,
    served: u64,
    /// Since the background thread last looked. It then stays for a tick even if a barrier has done the work, or
    /// each store before a barrier would wake it.
    has_enlisted: bool,
    thread: Option<Waker>,
    state: State,
    /// After the thread could not be started.
    retry_at: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Absent,
    Asleep,
    Awake,
}

impl Domain {
    pub(crate) fn get() -> &'static Self {
        shared_static!(DOMAIN: PerProcess<Domain> = PerProcess::new());
        DOMAIN.get_or_init(Self::default)
    }

    /// Whether writers are on their own.
    pub(super) fn has_no_thread(&self) -> bool {
        BACKGROUND_THREAD.is_off() || self.has_failed_to_start.load(Relaxed)
    }

    pub(super) fn queues(&self) -> Vec<Arc<Queue>> {
        self.agenda.lock().queues.clone()
    }

    /// What is waiting for a grace period or to be run, and how many values wait for a guard.
    pub(crate) fn pending(&self) -> (Load, usize) {
        (self.queues().iter()).fold(Default::default(), |(total, guarded), queue| {
            let list = queue.list.lock();
            let Load { count, weight } = list.load();
            let total = Load {
                count: total.count + count,
                weight: total.weight.saturating_add(weight),
            };
            (total, guarded + list.guarded())
        })
    }

    pub(super) fn enlist(&'static self, queue: Arc<Queue>) {
        let mut agenda = self.agenda.lock();
        agenda.queues.push(queue);
        agenda.has_enlisted = true;
        self.rouse(agenda, false);
    }

    /// Returns false if there is no background thread to see to it.
    pub(crate) fn pursue(&'static self, goal: &Arc<dyn Goal>) -> bool {
        self.goals.add(goal);
        self.rouse(self.agenda.lock(), true)
    }

    pub(super) fn retry_start(&'static self) {
        if self.has_failed_to_start.load(Relaxed) {
            self.hurry();
        }
    }

    /// Cuts the background thread's tick short.
    pub(super) fn hurry(&'static self) {
        self.rouse(self.agenda.lock(), true);
    }

    /// Returns false if there is no thread.
    fn rouse(&'static self, mut agenda: MutexGuard<'_, Agenda>, hurry: bool) -> bool {
        if agenda.state == State::Absent {
            if !BACKGROUND_THREAD.commit() || clock::now() < agenda.retry_at {
                return false;
            }
            let started = self.start(&mut agenda);
            drop(agenda);
            return (started
                .inspect_err(|error| log::warn!("cannot start rcu-qs's thread: {error}")))
            .is_ok();
        }
        let was_asleep = std::mem::replace(&mut agenda.state, State::Awake) == State::Asleep;
        let thread = agenda.thread.clone().filter(|_| was_asleep || hurry);
        drop(agenda);
        thread.into_iter().for_each(Waker::wake);
        true
    }

    pub(crate) fn start_now(&'static self) -> io::Result<()> {
        let mut agenda = self.agenda.lock();
        match agenda.state {
            State::Absent => self.start(&mut agenda),
            _ => Ok(()),
        }
    }

    fn start(&'static self, agenda: &mut Agenda) -> io::Result<()> {
        agenda.retry_at = clock::now() + 10 * LONGEST_TICK;
        let started = thread::spawn("rcu-qs".into(), || self.serve());
        self.has_failed_to_start.store(started.is_err(), Relaxed);
        started?;
        agenda.state = State::Awake;
        Ok(())
    }

    fn serve(&self) {
        // Whoever happened to start it may be pinned to a busy CPU.
        let _ = affinity::of_process().and_then(|cpus| affinity::restrict(&cpus));
        local::always_fence();
        let (parker, mut tick) = (Parker::default(), TICK);
        self.agenda.lock().thread = Some(parker.waker());
        loop {
            let is_moving = self.tend(self.collector.lock(), false);
            tick = if is_moving {
                TICK
            } else {
                (2 * tick).min(LONGEST_TICK)
            };
            self.goals.advance();
            let mut agenda = self.agenda.lock();
            let has_goals = !self.goals.is_empty();
            let has_enlisted = std::mem::take(&mut agenda.has_enlisted);
            if agenda.queues.is_empty() && !has_goals && !has_enlisted {
                agenda.state = State::Asleep;
                drop(agenda);
                parker.park(None);
            } else {
                drop(agenda);
                let nanos = if has_goals { tick / 4 } else { tick };
                parker.park(clock::deadline(Duration::from_nanos(nanos)));
            }
        }
    }

    pub(super) fn request_round(&self) -> u64 {
        let mut agenda = self.agenda.lock();
        agenda.requested += 1;
        agenda.requested
    }

    pub(super) fn has_served(&self, request: u64) -> bool {
        self.agenda.lock().served >= request
    }

    /// Runs everything that is ready, unless another thread is doing so.
    pub(crate) fn reclaim(&self) {
        if let Some(collector) = (!is_in_callback())
            .then(|| self.collector.try_lock())
            .flatten()
        {
            self.tend(collector, true);
        }
    }

    /// Runs the entries that were there last time, or all. Returns whether any came or went.
    fn tend(&self, _collector: MutexGuard<'_, ()>, all: bool) -> bool {
        let agenda = self.agenda.lock();
        let (queues, requested) = (agenda.queues.clone(), agenda.requested);
        let all = all || requested > agenda.served || self.backlog.seems_full();
        drop(agenda);

        let (mut is_moving, now) = (false, clock::now());
        // All are sealed first, so that one scan can end all their grace periods.
        let seal = |queue: &Arc<Queue>| {
            let mut list = queue.list.lock();
            let tail = list.tail();
            let last_seen = std::mem::replace(&mut list.last_seen_tail, tail);

            is_moving |= tail != last_seen;
            let end = if all { tail } else { last_seen };
            list.seal_to(end, now);
            end
        };
        let ends = Vec::from_iter(queues.iter().map(seal));
        let mut hazards = Hazards::default();
        for (queue, end) in queues.iter().zip(ends) {
            is_moving |= queue.collect(end, all, &mut hazards);
        }

        let mut agenda = self.agenda.lock();
        agenda.served = requested;
        agenda.queues.retain(|queue| {
            let mut list = queue.list.lock();
            list.enlisted = !list.is_empty() || queue.is_running_before(u64::MAX);
            if !list.enlisted {
                list.report_to(&self.backlog);
                list.rest();
            }
            list.enlisted
        });
        is_moving
    }
}
