//! Reporting readers that hold up a grace period for too long.

use crate::raw::grace;
use crate::raw::slot::{Epoch, Slot};
use crate::reclaim::as_callback;
use crate::settings;
use crate::stats::COUNTERS;
use cpukit::unwind;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Thread;
use std::time::Duration;

type Hook = Box<dyn Fn(&Stall) + Send + Sync>;

/// A reader that is holding up a grace period, for [`on_stall`](crate::on_stall).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// `None` for a read that began while its thread was ending.
    pub thread: Option<Thread>,
    /// How long the grace period has waited.
    pub duration: Duration,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self
            .thread
            .as_ref()
            .map(|thread| (thread.name(), thread.id()))
        {
            Some((Some(name), _)) => write!(f, "thread `{name}`"),
            Some((None, id)) => write!(f, "{id:?}"),
            None => write!(f, "a thread that is ending"),
        }?;
        write!(
            f,
            " has held up an RCU grace period for {:.1?}",
            self.duration
        )
    }
}

struct Reports {
    hook: Option<Arc<Hook>>,
    /// By slot: the epoch that it was stuck in at its last report, and how long the wait had been.
    last: BTreeMap<usize, (Epoch, u64)>,
}

static REPORTS: Mutex<Reports> = Mutex::new(Reports {
    hook: None,
    last: BTreeMap::new(),
});

pub(crate) fn set_hook(hook: Hook) {
    let old = REPORTS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .hook
        .replace(hook.into());
    drop(old);
}

/// For anyone who has waited so many nanoseconds for `target`, and holds none of a queue's locks.
#[inline]
pub(crate) fn check(target: Epoch, waited: u64) {
    if waited >= settings::stall_threshold() {
        report(target, waited);
    }
}

#[cold]
fn report(target: Epoch, waited: u64) {
    let Ok(mut reports) = REPORTS.try_lock() else {
        return;
    };
    let is_news = |&(slot, reached): &(&Slot, Epoch)| {
        let last = reports
            .last
            .entry(std::ptr::from_ref(slot).addr())
            .or_default();
        let is_news = last.0 != reached || waited / 2 > last.1;
        is_news.then(|| *last = (reached, waited)).is_some()
    };
    let stalled =
        Vec::from_iter(grace::holdouts(target, waited >= settings::overdue(false)).filter(is_news));
    let hook = reports.hook.clone();
    drop(reports);
    for (slot, _) in stalled {
        let stall = Stall {
            thread: slot.thread(),
            duration: Duration::from_nanos(waited),
        };
        COUNTERS.stalls.fetch_add(1, Relaxed);
        unwind::discard(as_callback(|| {
            log::warn!("{stall}");
            hook.iter().for_each(|hook| hook(&stall));
        }));
    }
    unwind::discard(hook);
}
