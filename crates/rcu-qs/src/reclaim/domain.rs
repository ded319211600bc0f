//! The queues that have work, and the background thread that sees to them.

use super::backlog::{Backlog, Load};
use super::entry::is_in_callback;
use super::queue::Queue;
use crate::settings::BACKGROUND_THREAD;
use cpukit::clock::{self, MILLISECOND};
use cpukit::fork::PerProcess;
use cpukit::sync::{Mutex, MutexGuard, shared_static};
use cpukit::thread::{self, Parker};
use cpukit::{affinity, unwind};
use std::io;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

/// An entry is left to its own thread for one tick.
const TICK: u64 = MILLISECOND;
/// Ticks lengthen to this while a reader or a guard holds everything up.
const LONGEST_TICK: u64 = 10 * MILLISECOND;

/// Something that a task awaits.
pub(crate) trait Goal: Send + Sync {
    /// Works towards it, and wakes the task if it is reached.
    fn advance(&self) -> bool;
}

/// A forked child has its own, so what was pending is run only in the parent.
#[derive(Default)]
pub(crate) struct Domain {
    pub(super) backlog: Backlog,
    agenda: Mutex<Agenda>,
    /// Held by whoever is running other threads' entries.
    pub(super) collector: Mutex<()>,
}

#[derive(Default)]
struct Agenda {
    queues: Vec<Arc<Queue>>,
    goals: Vec<Weak<dyn Goal>>,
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
        self.rouse(agenda, false);
    }

    /// Returns false if there is no background thread to see to it.
    pub(crate) fn pursue(&'static self, goal: Weak<dyn Goal>) -> bool {
        let agenda = self.agenda.lock();
        if !self.rouse(agenda, false) {
            return false;
        }
        let mut agenda = self.agenda.lock();
        agenda.goals.push(goal);
        self.rouse(agenda, true)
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
        thread::spawn("rcu-qs".into(), || self.serve())?;
        agenda.state = State::Awake;
        Ok(())
    }

    fn serve(&self) {
        // Whoever happened to start it may be pinned to a busy CPU.
        let _ = affinity::of_process().and_then(|cpus| affinity::restrict(&cpus));
        let (parker, mut tick) = (Parker::new(), TICK);
        self.agenda.lock().thread = Some(parker.waker());
        loop {
            let is_moving = self.tend(self.collector.lock(), false);
            tick = if is_moving {
                TICK
            } else {
                (2 * tick).min(LONGEST_TICK)
            };
            let has_goals = self.advance_goals();
            let mut agenda = self.agenda.lock();
            if agenda.queues.is_empty() && agenda.goals.is_empty() {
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

    fn advance_goals(&self) -> bool {
        let mut goals = std::mem::take(&mut self.agenda.lock().goals);
        // A task's waker is foreign code.
        let is_open = |goal: &Weak<dyn Goal>| {
            unwind::catch(|| goal.upgrade().is_some_and(|goal| !goal.advance()))
        };
        goals.retain(|goal| is_open(goal).map_err(unwind::discard) == Ok(true));
        let mut agenda = self.agenda.lock();
        agenda.goals.append(&mut goals);
        !agenda.goals.is_empty()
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
        let (all, mut is_moving) = (all || self.backlog.seems_full(), false);
        for queue in self.queues() {
            let mut list = queue.list.lock();
            let tail = list.tail();
            let last_seen = std::mem::replace(&mut list.last_seen_tail, tail);
            drop(list);
            is_moving |=
                queue.collect(if all { tail } else { last_seen }, all) | (tail != last_seen);
        }
        self.agenda.lock().queues.retain(|queue| {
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
