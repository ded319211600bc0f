//! Finding threads to help a job. They know nothing about chunks.

mod crew;
mod limits;
mod pool;
mod private;
mod registry;
pub(crate) mod station;

pub(crate) use crew::{Crew, LINGER};
#[cfg(all(test, loom))]
pub(crate) use crew::{Task, Threads};
pub use pool::Pool;
pub(crate) use registry::census;

use crate::raw::gate::Work;
use cpukit::thread::thread_cell;
use limits::Limits;
use std::sync::Arc;

thread_cell!(
    /// Whether this thread is running a job whose helpers must exit with it.
    MUST_LEAVE_NO_THREADS: bool = false
);

/// While this lasts, jobs on the calling thread behave as if they had `exit_with_job`.
pub(crate) struct Enclosure {
    was_enclosed: bool,
}

impl Enclosure {
    pub(crate) fn new() -> Self {
        Self {
            was_enclosed: MUST_LEAVE_NO_THREADS.with(|must| must.replace(true)),
        }
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        MUST_LEAVE_NO_THREADS.with(|must| must.set(self.was_enclosed));
    }
}

/// Which helpers a job asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Helpers {
    pub(crate) pool: Option<Pool>,
    pub(crate) low_priority: bool,
    pub(crate) pinned: bool,
    pub(crate) exit_with_job: bool,
}

impl Helpers {
    /// The CPU that pinned helpers should leave free.
    #[inline]
    pub(crate) fn caller_cpu(&self) -> Option<usize> {
        self.pinned.then(cpukit::affinity::running_on).flatten()
    }

    /// How many threads the caller could have, counting itself. Starts none.
    pub(crate) fn available(&self, now: u64) -> usize {
        match (&self.pool, station::home()) {
            (Some(pool), _) => pool.crew(now).map_or(1, |(_, threads)| threads),
            (None, Some(crew)) => crew.most_helpers(),
            (None, None) => registry::limits(now).map_or(1, |limits| limits.threads),
        }
    }

    fn lasting_crew(&self, now: u64) -> Option<(Arc<Crew>, usize)> {
        if let Some(pool) = &self.pool {
            return pool.crew(now);
        }
        // A nested job stays in its helper's pool, so nesting adds no threads.
        if let Some(crew) = station::home() {
            let threads = crew.most_helpers();
            return Some((crew, threads));
        }
        let crew = registry::crew(self.style(), now)?;
        let threads = crew.most_helpers() + 1;
        Some((crew, threads))
    }

    fn needs_own_crew(&self) -> bool {
        (self.exit_with_job || MUST_LEAVE_NO_THREADS.with(|must| must.get()))
            && self.pool.is_none()
            && station::home().is_none()
    }

    fn style(&self) -> private::Style {
        private::Style {
            low_priority: self.low_priority,
            pinned: self.pinned,
        }
    }
}

/// The helpers that one job may call on, for as long as the caller's limits stay the same.
pub(crate) struct Team {
    crew: Option<Arc<Crew>>,
    /// Counting the caller.
    threads: usize,
    /// Set if the crew is this job's alone: the limits that it was made for.
    own: Option<Arc<Limits>>,
}

impl Team {
    /// Starts threads if it must. `wanted` counts the caller.
    #[inline]
    pub(crate) fn gather(helpers: &Helpers, wanted: usize, now: u64) -> Self {
        let own = helpers.needs_own_crew().then(|| registry::limits(now));
        let found = match &own {
            None => helpers.lasting_crew(now),
            Some(limits) => limits.as_ref().map(|limits| {
                let threads = limits.threads.min(wanted);
                (
                    private::crew(limits.clone(), helpers.style(), threads - 1),
                    threads,
                )
            }),
        };
        let (crew, allowed) = found.unzip();
        let seats = allowed.unwrap_or(1).min(wanted).saturating_sub(1);
        Self {
            threads: 1 + crew.as_ref().map_or(0, |crew| crew.enlist(seats, now)),
            crew,
            own: own.flatten(),
        }
    }

    #[inline]
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Offers `work` to the helpers while `meanwhile` runs, and waits for those who took it.
    /// `meanwhile` is told whether the offer could be made.
    #[inline]
    pub(crate) fn lend<R>(
        &self,
        work: &dyn Work,
        linger: bool,
        meanwhile: impl FnOnce(bool) -> R,
    ) -> R {
        match &self.crew {
            Some(crew) if self.threads > 1 => crew.lend(self.threads - 1, work, linger, meanwhile),
            _ => meanwhile(false),
        }
    }

    /// Calls for any helpers that are missing. Returns false if another team should be gathered.
    pub(crate) fn review(&self, helpers: &Helpers, wanted: usize, now: u64) -> bool {
        self.crew.iter().for_each(Crew::call_helpers);
        if let Some(limits) = &self.own {
            return registry::limits(now).is_some_and(|current| current == *limits);
        }
        if helpers.needs_own_crew() {
            return true;
        }
        let fresh = Self::gather(helpers, wanted, now);
        let address = |team: &Self| team.crew.as_ref().map(Arc::as_ptr);
        (address(&fresh), fresh.threads) == (address(self), self.threads)
    }
}

impl Drop for Team {
    #[inline]
    fn drop(&mut self) {
        if let (Some(crew), Some(_)) = (&self.crew, &self.own) {
            crew.dismiss(true);
        }
    }
}
