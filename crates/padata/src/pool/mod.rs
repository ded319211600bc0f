//! The threads behind an instance. They know nothing about items.

mod crew;
mod locality;
mod monitor;
mod placement;

pub(crate) use crew::{Crew, Duty, Job};
pub(crate) use locality::Origin;
pub(crate) use monitor::{Monitor, TICK, Watched};
pub(crate) use placement::{Placement, Rights, Side, with_process_affinity};

use crate::error::ConfigError;
use cpukit::affinity::Cpus;
use cpukit::fork::Process;
use cpukit::sync::{Mutex, Relaxed};
use cpukit::unwind;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub(crate) struct Pool {
    pub(crate) placement: Arc<Placement>,
    pub(crate) workers: Arc<Crew>,
    /// Run sinks that the finishing thread may not. Started on demand.
    pub(crate) serial: Arc<Crew>,
    /// One for each source that is being read. Started on demand.
    pub(crate) feeders: Arc<Crew>,
    pub(crate) monitor: Arc<Monitor>,
    /// The thread count that was asked for, if any.
    requested_threads: Option<usize>,
    /// The most workers that any CPU set can lead to.
    pub(crate) max_threads: usize,
    threads: AtomicUsize,
    cpus: AtomicUsize,
    resizing: Mutex<()>,
    pub(crate) process: Process,
}

impl Pool {
    pub(crate) fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// How many threads can run at once in the parallel set, within the CPU quota.
    pub(crate) fn cpus(&self) -> usize {
        self.cpus.load(Relaxed)
    }

    /// Its threads are not in a forked child, and would be waited for without end.
    #[inline]
    pub(crate) fn check_process(&self) {
        assert!(
            self.process.is_current(),
            "a padata instance or pipeline from before `fork` cannot be used in the child"
        );
    }

    /// Starts any workers that are missing, and the monitor.
    pub(crate) fn start(&self) -> Result<(), ConfigError> {
        self.workers.fill().map_err(ConfigError::Spawn)?;
        self.monitor
            .start(&self.placement)
            .map_err(ConfigError::Spawn)
    }

    pub(crate) fn set_cpus(&self, side: Side, cpus: Cpus) -> Result<(), ConfigError> {
        self.check_process();
        let _in_order = self.resizing.lock();
        let usable = self.placement.set(side, cpus)?;
        if side == Side::Parallel {
            let threads = self
                .requested_threads
                .unwrap_or(usable)
                .min(self.max_threads);
            self.cpus.store(usable, Relaxed);
            self.threads.store(threads, Relaxed);
            self.workers.set_limit(threads);
        }
        Ok(())
    }
}

/// Keeps a pool's threads alive. Instances and live pipelines share one.
pub(crate) struct PoolOwner(Arc<Pool>);

impl PoolOwner {
    /// No thread is started yet.
    pub(crate) fn new(
        requested_threads: Option<usize>,
        parallel: Option<Cpus>,
        serial: Option<Cpus>,
        pinned: bool,
    ) -> Result<Self, ConfigError> {
        let placement = Arc::new(Placement::new(pinned)?);
        let unrestricted = placement::parallelism();
        let cpus = match parallel {
            Some(cpus) => placement.set(Side::Parallel, cpus)?,
            None => unrestricted,
        };
        if let Some(cpus) = serial {
            placement.set(Side::Serial, cpus)?;
        }
        let threads = requested_threads.unwrap_or(cpus);
        let max_threads = requested_threads.unwrap_or(cpus.max(unrestricted));
        let crew = |duty, limit| Crew::new(duty, limit, placement.clone());
        Ok(Self(Arc::new(Pool {
            workers: crew(Duty::Parallel, threads),
            serial: crew(Duty::Serial, max_threads),
            feeders: crew(Duty::Feed, usize::MAX),
            monitor: Arc::default(),
            placement,
            requested_threads,
            max_threads,
            threads: AtomicUsize::new(threads),
            cpus: AtomicUsize::new(cpus),
            resizing: Mutex::default(),
            process: Process::current(),
        })))
    }
}

impl Deref for PoolOwner {
    type Target = Arc<Pool>;

    fn deref(&self) -> &Arc<Pool> {
        &self.0
    }
}

impl Drop for PoolOwner {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return;
        }
        let mut threads = self.workers.close();
        threads.extend(self.serial.close());
        threads.extend(self.monitor.close());
        // A feeder may be blocked in its source, and ends when that returns.
        self.feeders.close();
        if !self.placement.is_own_thread() {
            threads
                .into_iter()
                .map(|thread| thread.join())
                .for_each(unwind::discard);
        }
    }
}
