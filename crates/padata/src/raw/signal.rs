//! Wakes threads and tasks when a level is reached, at the cost of one load while nobody waits.
//!
//! A waiter calls [`Signal::arm`], which fences, and then looks again before it sleeps. A notifier
//! makes its change, fences, and calls [`Signal::reach`]. One of the two sees the other.

use cpukit::sync::{AtomicU64, Mutex, Relaxed, store_load_fence};
use cpukit::unwind;
use std::collections::BTreeMap;
use std::task::Waker;

const NOBODY: u64 = u64::MAX;
/// The highest level there is.
pub(crate) const TOP: u64 = NOBODY - 1;

pub(crate) struct Signal {
    /// No higher than the lowest level that anyone waits for.
    level: AtomicU64,
    sleepers: Mutex<Sleepers>,
}

#[derive(Default)]
struct Sleepers {
    next_key: u64,
    /// The last level given to [`Signal::advance`].
    advanced_to: u64,
    wakers: BTreeMap<(Turn, u64), Waker>,
}

/// Submitters compete for room, so only those that have waited longest are woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Turn {
    Always,
    /// One thread that would run items. If it gets a place, it wakes the next.
    Helper,
    /// The same, of those that would not.
    Bystander,
    /// As many tasks as there are new places for. A task may be dropped or neglected, and so cannot be
    /// relied on to wake the next.
    Task,
}

#[derive(Clone, Copy)]
enum Extent {
    InTurn,
    Advance,
    All,
}

/// More than one, so that they can fill a window that is growing.
const TASKS_A_PLACE: u64 = 2;

impl Sleepers {
    fn take(&mut self, level: u64, extent: Extent) -> Vec<Waker> {
        let (threads, tasks) = match extent {
            Extent::All => (u64::MAX, u64::MAX),
            Extent::InTurn => (1, 1),
            Extent::Advance => {
                let places = level.saturating_sub(self.advanced_to);
                self.advanced_to += places;
                (1, places.saturating_mul(TASKS_A_PLACE))
            }
        };
        let mut due = Vec::new();
        for (turn, most) in [
            (Turn::Always, u64::MAX),
            (Turn::Helper, threads),
            (Turn::Bystander, threads),
            (Turn::Task, tasks),
        ] {
            let first = |wakers: &BTreeMap<_, _>| {
                wakers
                    .range((turn, 0)..=(turn, u64::MAX))
                    .next()
                    .map(|(&key, _)| key)
            };
            due.extend((0..most).map_while(|_| self.wakers.remove(&first(&self.wakers)?)));
        }
        due
    }
}

/// Identifies one call of [`Signal::arm`].
#[must_use]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Armed((Turn, u64));

impl Signal {
    pub(crate) fn new() -> Self {
        Self {
            level: AtomicU64::new(NOBODY),
            sleepers: Mutex::default(),
        }
    }

    /// A waiter that gives its last `place` keeps that place in the queue.
    pub(crate) fn arm(&self, level: u64, turn: Turn, place: Option<Armed>, waker: Waker) -> Armed {
        let mut sleepers = self.sleepers.lock();
        let key = place.map_or((turn, sleepers.next_key), |Armed(key)| key);
        sleepers.next_key += 1;
        sleepers.wakers.insert(key, waker);
        self.level
            .store(self.level.load(Relaxed).min(level).min(TOP), Relaxed);
        drop(sleepers);
        store_load_fence();
        Armed(key)
    }

    pub(crate) fn disarm(&self, armed: Armed) {
        let mut sleepers = self.sleepers.lock();
        let waker = sleepers.wakers.remove(&armed.0);
        if waker.is_some() && sleepers.wakers.is_empty() {
            self.level.store(NOBODY, Relaxed);
        }
        // A task's waker may own anything, so it is dropped outside the lock.
        drop(sleepers);
    }

    #[inline]
    pub(crate) fn is_armed_for(&self, level: u64) -> bool {
        level >= self.level.load(Relaxed)
    }

    /// If anyone waits for `level` or less, wakes those whose turn it is and returns true.
    #[inline]
    pub(crate) fn reach(&self, level: u64) -> bool {
        self.is_armed_for(level) && self.wake(level, Extent::InTurn)
    }

    /// The same, for a level that only rises, by one for each new place.
    #[inline]
    pub(crate) fn advance(&self, level: u64) -> bool {
        self.is_armed_for(level) && self.wake(level, Extent::Advance)
    }

    /// Any level will now do, for those that are waiting. The caller must fence, and look at the level.
    pub(crate) fn lower(&self) {
        if self.is_armed_for(TOP) {
            let sleepers = self.sleepers.lock();
            if !sleepers.wakers.is_empty() {
                self.level.store(0, Relaxed);
            }
        }
    }

    pub(crate) fn waiting(&self) -> usize {
        self.sleepers.lock().wakers.len()
    }

    pub(crate) fn wake_all(&self) {
        let _ = self.is_armed_for(TOP) && self.wake(TOP, Extent::All);
    }

    #[cold]
    fn wake(&self, level: u64, extent: Extent) -> bool {
        let mut sleepers = self.sleepers.lock();
        if !self.is_armed_for(level) {
            return false;
        }
        let wakers = sleepers.take(level, extent);
        if sleepers.wakers.is_empty() {
            self.level.store(NOBODY, Relaxed);
        }
        drop(sleepers);
        // A task's waker is foreign code, and no protocol here may be left half done.
        wakers
            .into_iter()
            .for_each(|waker| unwind::discard(unwind::catch(|| waker.wake())));
        true
    }
}
