//! The private pools that are kept, and each caller's cached view of its limits.

use super::crew::Crew;
use super::limits::Limits;
use super::private::{self, Style};
use cpukit::affinity::Cpus;
use cpukit::clock::MILLISECOND;
use cpukit::fork::{PerProcess, Process};
use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How long a caller trusts the limits that take a system call to read.
const QUICK_REFRESH: u64 = MILLISECOND;
/// The same for those that take tens of microseconds in `/proc` and `/sys`.
const FULL_REFRESH: u64 = 50 * MILLISECOND;
/// A pool that is in use is looked up at every full refresh, so one that was not is idle.
const IDLE: u64 = 2 * FULL_REFRESH;
/// All pools together have at most this many threads for each CPU that any of them may use.
const THREADS_A_CPU: usize = 4;

struct Entry {
    limits: Arc<Limits>,
    style: Style,
    crew: Arc<Crew>,
    used_at: u64,
}

fn pools() -> MutexGuard<'static, Vec<Entry>> {
    static POOLS: PerProcess<Mutex<Vec<Entry>>> = PerProcess::new();
    (POOLS.get_or_init(Mutex::default).lock()).unwrap_or_else(PoisonError::into_inner)
}

/// The number of pools, and of their threads.
pub(crate) fn census() -> (usize, usize) {
    let pools = pools();
    (
        pools.len(),
        pools.iter().map(|entry| entry.crew.strength()).sum(),
    )
}

/// `None` if there is no room for another pool, because the others are all in use.
fn look_up(limits: &Arc<Limits>, style: Style, now: u64) -> Option<Arc<Crew>> {
    let mut pools = pools();
    let matches = |entry: &&mut Entry| entry.style == style && entry.limits == *limits;
    if let Some(entry) = pools.iter_mut().find(matches) {
        entry.used_at = entry.used_at.max(now);
        return Some(entry.crew.clone());
    }
    pools.sort_by_key(|entry| std::cmp::Reverse(entry.used_at));
    while !has_room(&pools, limits) {
        let idle = pools.last().filter(|entry| entry.used_at + IDLE < now)?;
        idle.crew.dismiss(false);
        pools.pop();
    }
    let crew = private::crew(limits.clone(), style, limits.threads - 1);
    pools.push(Entry {
        limits: limits.clone(),
        style,
        crew: crew.clone(),
        used_at: now,
    });
    Some(crew)
}

fn has_room(pools: &[Entry], another: &Limits) -> bool {
    let all = || pools.iter().map(|entry| &*entry.limits).chain([another]);
    let cpus: Cpus = all()
        .flat_map(|limits| limits.cpus.iter().copied())
        .collect();
    let helpers: usize = all().map(|limits| limits.threads - 1).sum();
    helpers <= THREADS_A_CPU * cpus.len().max(another.threads)
}

struct View {
    process: Process,
    limits: Arc<Limits>,
    checked_at: u64,
    read_at: u64,
    /// The answer to the last look-up.
    found: Option<(Style, Option<Arc<Crew>>)>,
}

/// `None` while the thread is ending.
#[inline]
fn with_view<R>(now: u64, use_view: impl FnOnce(&mut View) -> Option<R>) -> Option<R> {
    thread_local!(static VIEW: RefCell<Option<View>> = const { RefCell::new(None) });
    let refresh_and_use = |view: &RefCell<Option<View>>| {
        let mut view = view.try_borrow_mut().ok()?;
        if !view.as_mut().is_some_and(|view| view.is_fresh(now)) {
            *view = Some(View::read(now));
        }
        use_view(view.as_mut()?)
    };
    VIEW.try_with(refresh_and_use).ok()?
}

impl View {
    #[cold]
    fn read(now: u64) -> Self {
        Self {
            process: Process::current(),
            limits: Arc::new(Limits::read()),
            checked_at: now,
            read_at: now,
            found: None,
        }
    }

    #[inline]
    fn is_fresh(&mut self, now: u64) -> bool {
        if !self.process.is_current() || now >= self.read_at + FULL_REFRESH {
            return false;
        }
        if now < self.checked_at + QUICK_REFRESH {
            return true;
        }
        self.checked_at = now;
        self.limits.still_hold()
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // Ending the parent's pool would take locks that its threads may have held.
            std::mem::forget(self.found.take());
        }
    }
}

/// The calling thread's.
pub(super) fn limits(now: u64) -> Option<Arc<Limits>> {
    with_view(now, |view| Some(view.limits.clone()))
}

/// The pool for the calling thread's limits, if they leave room for a helper.
#[inline]
pub(super) fn crew(style: Style, now: u64) -> Option<Arc<Crew>> {
    with_view(now, |view| {
        if view.limits.threads == 1 {
            return None;
        }
        view.found.take_if(|found| found.0 != style);
        let found = (view.found).get_or_insert_with(|| (style, look_up(&view.limits, style, now)));
        found.1.clone()
    })
}
