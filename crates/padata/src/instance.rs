//! A set of worker threads, and where they run.

use crate::error::ConfigError;
use crate::pipeline::Pipeline;
use crate::pool::{PoolOwner, Side, with_process_affinity};
use crate::raw::staffing::MAX_THREADS;
use crate::stats::InstanceStats;
use crate::stream::Stream;
use cpukit::affinity::{CPU_LIMIT, Cpus};
use cpukit::fork::PerProcess;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// Worker threads that any number of pipelines share, taking turns.
///
/// Clones refer to the same threads. They end when the last clone and the last pipeline on them
/// are gone.
///
/// ```
/// let instance = padata::Instance::builder().threads(2).build()?;
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let mut stream = instance.stream(|n: u32| n * n, move |square| sender.send(square).unwrap());
/// for n in 1..=3 {
///     stream.submit(n)?;
/// }
/// stream.finish()?;
/// assert!(receiver.iter().eq([1, 4, 9]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "padata_instance")]
#[derive(Clone)]
pub struct Instance {
    pub(crate) pool: Arc<PoolOwner>,
}

impl Instance {
    /// Starts with unbound workers, as many as this thread's affinity and CPU quota can run.
    #[doc(alias = "padata_alloc")]
    pub fn builder() -> InstanceBuilder {
        InstanceBuilder::default()
    }

    /// The instance that pipelines run on unless they are given another.
    ///
    /// It is built on first use, and again in a forked child, with default settings and the main
    /// thread's affinity. If it cannot start threads, callers run the items themselves.
    pub fn global() -> Self {
        struct Global {
            instance: Instance,
            started: bool,
        }
        static GLOBAL: PerProcess<Mutex<Option<Global>>> = PerProcess::new();

        let global = GLOBAL.get_or_init(Mutex::default).lock();
        let mut global = global.unwrap_or_else(PoisonError::into_inner);
        let global = global.get_or_insert_with(|| {
            let instance = with_process_affinity(|| {
                Self::builder().unstarted().expect("the defaults are valid")
            });
            Global {
                instance,
                started: false,
            }
        });
        global.started = global.started || global.instance.pool.start().is_ok();
        global.instance.clone()
    }

    /// Starts a stream that runs `parallel` on many items at once, and passes the results to
    /// `serial` in submission order. [`Pipeline`] has the other forms and the settings.
    #[doc(alias = "padata_alloc_shell")]
    pub fn stream<T, U>(
        &self,
        parallel: impl Fn(T) -> U + Send + Sync + 'static,
        serial: impl FnMut(U) + Send + 'static,
    ) -> Stream<T>
    where
        T: Send + 'static,
        U: Send + 'static,
    {
        Pipeline::new(parallel).on(self).stream(serial)
    }

    /// Moves the parallel stages to these CPUs. See [`InstanceBuilder::parallel_cpus`].
    ///
    /// Items submitted after this returns run in the new set, and earlier ones in either. Order is
    /// kept. A thread count that was left to the default follows the size of the set, up to
    /// the larger of the instance's first count and the CPUs that its builder could use.
    #[doc(alias = "padata_set_cpumask")]
    pub fn set_parallel_cpus(
        &self,
        cpus: impl IntoIterator<Item = usize>,
    ) -> Result<(), ConfigError> {
        self.pool.set_cpus(Side::Parallel, collect_cpus(cpus))
    }

    /// Moves the sinks to these CPUs. See [`InstanceBuilder::serial_cpus`].
    ///
    /// Items submitted after this returns are delivered in the new set, and earlier ones in either.
    #[doc(alias = "padata_set_cpumask")]
    pub fn set_serial_cpus(
        &self,
        cpus: impl IntoIterator<Item = usize>,
    ) -> Result<(), ConfigError> {
        self.pool.set_cpus(Side::Serial, collect_cpus(cpus))
    }

    /// The number of workers.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// What the workers are doing.
    pub fn stats(&self) -> InstanceStats {
        let (idle_threads, queued) = self.pool.workers.load();
        InstanceStats {
            threads: self.threads(),
            idle_threads,
            queued,
        }
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.stats()).finish()
    }
}

/// Stops at the first impossible number, so that `0..usize::MAX` is refused at once.
fn collect_cpus(cpus: impl IntoIterator<Item = usize>) -> Cpus {
    let mut set = Cpus::new();
    for cpu in cpus {
        set.insert(cpu);
        if cpu >= CPU_LIMIT {
            break;
        }
    }
    set
}

/// The settings of an [`Instance`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InstanceBuilder {
    threads: Option<usize>,
    parallel_cpus: Option<Cpus>,
    serial_cpus: Option<Cpus>,
    pinned: bool,
}

impl InstanceBuilder {
    /// The number of workers, from 1 to 4,096. No pipeline runs more items than this at once,
    /// counting those that its callers run.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Runs parallel stages only on these CPUs. Linux only.
    ///
    /// A caller runs items only if its own affinity lies within the set.
    pub fn parallel_cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.parallel_cpus = Some(collect_cpus(cpus));
        self
    }

    /// Runs streams' sinks only on these CPUs. Linux only.
    ///
    /// The iterator and [`try_for_each`](crate::try_for_each) hand results to the calling thread,
    /// wherever that runs.
    pub fn serial_cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.serial_cpus = Some(collect_cpus(cpus));
        self
    }

    /// Pins each worker to one CPU of the parallel set, in turn. Callers then run no items,
    /// unless they belong to another pipeline and no worker is free.
    ///
    /// Any worker can still take any item. Unbound workers do better when the machine is shared.
    pub fn pinned(mut self, pinned: bool) -> Self {
        self.pinned = pinned;
        self
    }

    /// Checks the settings and starts the threads.
    pub fn build(self) -> Result<Instance, ConfigError> {
        let instance = self.unstarted()?;
        instance.pool.start()?;
        Ok(instance)
    }

    fn unstarted(self) -> Result<Instance, ConfigError> {
        let threads = self
            .threads
            .map(|count| ConfigError::check("threads", count, MAX_THREADS));
        let pool = PoolOwner::new(
            threads.transpose()?,
            self.parallel_cpus,
            self.serial_cpus,
            self.pinned,
        )?;
        Ok(Instance {
            pool: Arc::new(pool),
        })
    }
}
