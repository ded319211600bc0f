//! Reporting readers that hold up a grace period for too long.

use crate::raw::grace;
use crate::raw::slot::Epoch;
use crate::settings;
use crate::stats::COUNTERS;
use cpukit::unwind;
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
    /// The passed epoch at the last report, and how long the wait had been.
    last: (Epoch, u64),
}

static REPORTS: Mutex<Reports> = Mutex::new(Reports {
    hook: None,
    last: (0, 0),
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
    let passed = grace::passed();
    if reports.last.0 == passed && waited / 2 <= reports.last.1 {
        return;
    }
    reports.last = (passed, waited);
    let hook = reports.hook.clone();
    drop(reports);
    for slot in grace::holdouts(target) {
        let stall = Stall {
            thread: slot.thread(),
            duration: Duration::from_nanos(waited),
        };
        COUNTERS.stalls.fetch_add(1, Relaxed);
        unwind::discard(unwind::catch(|| {
            log::warn!("{stall}");
            hook.iter().for_each(|hook| hook(&stall));
        }));
    }
    unwind::discard(hook);
}
