//! A thread that looks over busy pipelines every millisecond, and sleeps when none is busy.
//!
//! The hot paths bet that items are cheap: they batch, skip wake-ups and never read the clock
//! between items. The monitor notices when a bet is lost. It runs no stage, so it is never stuck.

use super::placement::Placement;
use cpukit::barrier;
use cpukit::clock::{self, MILLISECOND};
use cpukit::sync::{Mutex, Relaxed};
use cpukit::thread::{self, JoinHandle, Parker};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Waker;
use std::time::Duration;

pub(crate) const TICK: u64 = MILLISECOND;
/// A program that is busy for less than this would not earn back the cost of faster barriers.
const TICKS_BEFORE_ACCELERATING: u64 = 5;

pub(crate) trait Watched: Send + Sync {
    /// Returns whether to keep watching.
    fn tick(self: Arc<Self>, now: u64) -> bool;
}

#[derive(Default)]
pub(crate) struct Monitor {
    state: Mutex<State>,
    running: AtomicBool,
}

#[derive(Default)]
struct State {
    arrivals: Vec<Arc<dyn Watched>>,
    asleep: Option<Waker>,
    thread: Option<JoinHandle<()>>,
    closed: bool,
}

impl Monitor {
    /// Without a monitor, pipelines make no bets.
    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.running.load(Relaxed)
    }

    pub(crate) fn watch(&self, pipeline: Arc<dyn Watched>) {
        let mut state = self.state.lock();
        if state.closed {
            return;
        }
        state.arrivals.push(pipeline);
        let asleep = state.asleep.take();
        drop(state);
        asleep.into_iter().for_each(Waker::wake);
    }

    pub(super) fn start(self: &Arc<Self>, placement: &Arc<Placement>) -> io::Result<()> {
        let mut state = self.state.lock();
        // Under loom a model ticks by hand, or has no monitor.
        if state.thread.is_none() && !cfg!(loom) {
            let (monitor, placement) = (self.clone(), placement.clone());
            let body = move || monitor.run(&placement);
            state.thread = Some(thread::spawn("padata-monitor".into(), body)?);
            self.running.store(true, Relaxed);
        }
        Ok(())
    }

    pub(super) fn close(&self) -> Option<JoinHandle<()>> {
        let mut state = self.state.lock();
        state.closed = true;
        state.arrivals.clear();
        state.asleep.take().into_iter().for_each(Waker::wake);
        state.thread.take()
    }

    fn run(&self, placement: &Placement) {
        let parker = Parker::default();
        let mut watched = Vec::new();
        let mut generation = placement.place_monitor();
        for ticks in 1.. {
            if !self.wait_for_tick(&mut watched, &parker) {
                return;
            }
            if generation != placement.generation() {
                generation = placement.place_monitor();
            }
            Self::tick(&mut watched, clock::now());
            if ticks == TICKS_BEFORE_ACCELERATING {
                barrier::accelerate();
            }
        }
    }

    /// Returns false once closed.
    fn wait_for_tick(&self, watched: &mut Vec<Arc<dyn Watched>>, parker: &Parker) -> bool {
        let mut due = None;
        loop {
            let mut state = self.state.lock();
            watched.append(&mut state.arrivals);
            if state.closed {
                return false;
            }
            let now = clock::now();
            let pause = match watched.is_empty() {
                true => None,
                false => Some(due.get_or_insert(now + TICK).saturating_sub(now)),
            };
            if pause == Some(0) {
                return true;
            }
            // While it ticks, only `close` is worth a wake-up, and that can wait for the tick.
            state.asleep = pause.is_none().then(|| parker.waker());
            drop(state);
            parker.park(pause.map(Duration::from_nanos).and_then(clock::deadline));
        }
    }

    fn tick(watched: &mut Vec<Arc<dyn Watched>>, now: u64) {
        watched.retain(|pipeline| pipeline.clone().tick(now));
    }
}

#[cfg(all(test, loom))]
impl Monitor {
    pub(crate) fn enable_by_hand(&self) {
        self.running.store(true, Relaxed);
    }

    pub(crate) fn tick_by_hand(&self) {
        let mut watched = std::mem::take(&mut self.state.lock().arrivals);
        Self::tick(&mut watched, 2 * TICK);
        self.state.lock().arrivals.append(&mut watched);
    }
}
