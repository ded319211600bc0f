//! What tasks are awaiting, for the background thread to work towards.

use crate::raw::grace;
use crate::raw::slot::Epoch;
use cpukit::sync::Mutex;
use cpukit::unwind;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};

/// It cannot be reached until its epoch has passed.
pub(crate) trait Goal: Send + Sync {
    fn epoch(&self) -> Epoch;

    /// Works towards it, and wakes the task if it is reached.
    fn advance(&self) -> bool;
}

type Key = (Epoch, usize);

fn key(goal: &dyn Goal) -> Key {
    (goal.epoch(), std::ptr::from_ref(goal).addr())
}

#[derive(Default)]
pub(crate) struct Goals(Mutex<BTreeMap<Key, Weak<dyn Goal>>>);

impl Goals {
    pub(super) fn add(&self, goal: &Arc<dyn Goal>) {
        self.0.lock().insert(key(&**goal), Arc::downgrade(goal));
    }

    pub(crate) fn remove(&self, goal: &dyn Goal) {
        self.0.lock().remove(&key(goal));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Stops at the first whose epoch has not passed, so that a stall costs the same for any number.
    pub(super) fn advance(&self) {
        let next = |after| {
            let goals = self.0.lock();
            (goals.range((Excluded(after), Unbounded)).next())
                .map(|(&key, goal)| (key, goal.upgrade()))
        };
        let mut after = (0, 0);
        while let Some((key, goal)) = next(after) {
            after = key;
            // A task's waker is foreign code.
            let advance = || {
                goal.inspect(|goal| _ = goal.advance().then(|| self.remove(&**goal)))
                    .is_some()
            };
            let is_awaited = unwind::catch(advance).map_err(unwind::discard) == Ok(true);
            if is_awaited && grace::passed() < key.0 {
                break;
            }
        }
    }
}
