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
    wakers: BTreeMap<(Turn, u64), Waker>,
}

/// Submitters compete for room, so they are woken one at a time. Each that gets some wakes the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Turn {
    Always,
    /// The longest waiting of those that would run items.
    Helper,
    /// The longest waiting of those that would not.
    Bystander,
}

/// Identifies one call of [`Signal::arm`].
#[must_use]
#[derive(Debug)]
pub(crate) struct Armed((Turn, u64));

impl Signal {
    pub(crate) fn new() -> Self {
        Self {
            level: AtomicU64::new(NOBODY),
            sleepers: Mutex::default(),
        }
    }

    pub(crate) fn arm(&self, level: u64, turn: Turn, waker: Waker) -> Armed {
        let mut sleepers = self.sleepers.lock();
        let key = (turn, sleepers.next_key);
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
        self.is_armed_for(level) && self.wake(level, false)
    }

    pub(crate) fn wake_all(&self) {
        let _ = self.is_armed_for(TOP) && self.wake(TOP, true);
    }

    #[cold]
    fn wake(&self, level: u64, all: bool) -> bool {
        let mut sleepers = self.sleepers.lock();
        if !self.is_armed_for(level) {
            return false;
        }
        let mut wakers = std::mem::take(&mut sleepers.wakers);
        if !all {
            let mut queued = wakers.split_off(&(Turn::Helper, 0));
            for turn in [Turn::Helper, Turn::Bystander] {
                let first = queued
                    .range((turn, 0)..=(turn, u64::MAX))
                    .next()
                    .map(|(&key, _)| key);
                wakers.extend(first.and_then(|key| queued.remove_entry(&key)));
            }
            sleepers.wakers = queued;
        }
        if sleepers.wakers.is_empty() {
            self.level.store(NOBODY, Relaxed);
        }
        drop(sleepers);
        // A task's waker is foreign code, and no protocol here may be left half done.
        wakers
            .into_values()
            .for_each(|waker| unwind::discard(unwind::catch(|| waker.wake())));
        true
    }
}
