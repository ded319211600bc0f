//! Helpers from the application's own rayon pool.

use super::crew::{Crew, Task, Threads};
use super::registry;
use cpukit::fork::{PerProcess, Process};
use rayon_core::ThreadPool;
use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

/// A rayon pool of the application's, for [`Job::on`](crate::Job::on).
///
/// Its threads keep their own affinity and priority. A job never waits for them: if they are busy,
/// or were left behind by `fork`, the caller works alone. A job has as many threads as the pool,
/// counting the caller, or one more if the caller is outside the pool and has a CPU to spare.
///
/// Make one and keep it, or clone it: each has at most one task queued for each thread.
///
/// ```
/// use mtjob::{Job, Pool};
///
/// let rayon_pool = rayon_core::ThreadPoolBuilder::new().num_threads(4).build()?;
/// let pool = Pool::new(rayon_pool);
/// assert_eq!(Job::new(0..100).on(&pool).reduce(|range| range.len(), |a, b| a + b), Some(100));
/// # Ok::<(), rayon_core::ThreadPoolBuildError>(())
/// ```
#[derive(Clone)]
pub struct Pool(Option<Arc<Given>>);

struct Given {
    /// `None` only in a loom model.
    pool: Option<Arc<ThreadPool>>,
    crew: Arc<Crew>,
    process: Process,
}

impl Pool {
    /// Takes a `rayon::ThreadPool`, or an `Arc` of one.
    pub fn new(pool: impl Into<Arc<ThreadPool>>) -> Self {
        let pool = pool.into();
        let crew = Crew::new(Named(Arc::downgrade(&pool)), pool.current_num_threads());
        Self::given(Some(pool), crew)
    }

    pub(crate) fn given(pool: Option<Arc<ThreadPool>>, crew: Crew) -> Self {
        Self(Some(Arc::new(Given {
            pool,
            crew: Arc::new(crew),
            process: Process::current(),
        })))
    }

    /// Whichever pool a parallel iterator would use where the job is run: the one that the calling
    /// thread belongs to, or else the global one. rayon panics if it cannot start that.
    pub fn current_rayon() -> Self {
        Self(None)
    }

    /// The crew, and how many threads a job may have on it.
    pub(super) fn crew(&self, now: u64) -> Option<(Arc<Crew>, usize)> {
        let (crew, inside) = match self.0.as_deref() {
            Some(Given { process, .. }) if !process.is_current() => return None,
            Some(Given { pool, crew, .. }) => {
                let inside = pool
                    .as_ref()
                    .is_none_or(|pool| pool.current_thread_index().is_some());
                (crew.clone(), inside)
            }
            None => current_crew()?,
        };
        let threads = crew.most_helpers();
        let spare_cpu =
            !inside && registry::limits(now).is_some_and(|limits| limits.threads > threads);
        Some((crew, threads + usize::from(spare_cpu)))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pool = self.0.as_ref().and_then(|given| given.pool.as_ref());
        f.debug_tuple("Pool").field(&pool).finish()
    }
}

/// The crew for the calling thread's rayon pool, and whether the thread is one of its workers.
fn current_crew() -> Option<(Arc<Crew>, bool)> {
    static GLOBAL: PerProcess<Arc<Crew>> = PerProcess::new();
    // rayon does not say which pool a worker belongs to, so each has a crew of its own.
    thread_local!(static OWN: OnceCell<Arc<Crew>> = const { OnceCell::new() });
    static FIRST_USED_IN: std::sync::OnceLock<Process> = std::sync::OnceLock::new();

    if !FIRST_USED_IN.get_or_init(Process::current).is_current() {
        return None;
    }
    let new = || Arc::new(Crew::new(Current, rayon_core::current_num_threads()));
    match rayon_core::current_thread_index() {
        None => Some((GLOBAL.get_or_init(new).clone(), false)),
        Some(_) => (OWN.try_with(|own| (own.get_or_init(new).clone(), true))).ok(),
    }
}

/// Weak, so that a queued task does not keep the application's pool alive.
struct Named(std::sync::Weak<ThreadPool>);

impl Threads for Named {
    fn provide(&self, _: usize, _: u64) -> usize {
        self.0
            .upgrade()
            .map_or(0, |pool| pool.current_num_threads())
    }

    fn spawn(&self, task: Task) -> bool {
        (self.0.upgrade().map(|pool| pool.spawn(|| task.run()))).is_some()
    }
}

struct Current;

impl Threads for Current {
    fn provide(&self, _: usize, _: u64) -> usize {
        rayon_core::current_num_threads()
    }

    fn spawn(&self, task: Task) -> bool {
        rayon_core::spawn(|| task.run());
        true
    }
}
