//! Which CPUs each stage may run on.
//!
//! Each change of a set starts a new *generation*. A thread checks that it is in the right place
//! for the current generation, takes its items, and then checks that the generation is the same.
//! An item submitted after a change is therefore never run under the old sets. A thread moves only
//! between calls, so no call starts in one set and ends in another.

use super::crew::Duty;
use super::locality::Whereabouts;
use crate::error::ConfigError;
use crate::raw::staffing::MAX_THREADS;
use cpukit::affinity::{self, CPU_LIMIT, Cpus};
use cpukit::sync::{AtomicU64, Mutex, Relaxed};
use cpukit::thread::thread_cell;
use std::io;

/// The generation of an instance that has never been pinned or given a set.
const UNRESTRICTED: u64 = 0;

thread_cell!(
    /// The address of the placement whose worker, serial or monitor thread this is.
    EMPLOYER: usize = 0
);

thread_cell!(IS_CREW: bool = false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Parallel,
    Serial,
}

#[repr(align(128))]
pub(crate) struct Placement {
    generation: AtomicU64,
    /// By [`Side`]. `None` allows any CPU.
    sets: Mutex<[Option<Cpus>; 2]>,
    /// The builder's affinity. Threads started later would inherit that of whoever needed them.
    home: Option<Cpus>,
    pinned: bool,
}

/// The stages that a thread may run, for as long as the generation lasts.
#[derive(Clone, Copy)]
pub(crate) struct Rights {
    pub(crate) generation: u64,
    pub(crate) parallel: bool,
    pub(crate) serial: bool,
}

/// Moves a thread back when dropped.
pub(crate) struct Visit(Option<Cpus>);

/// Follows the calling thread's affinity and the cgroup's CPU quota.
pub(super) fn parallelism() -> usize {
    if cfg!(loom) {
        return 2;
    }
    affinity::parallelism().min(MAX_THREADS)
}

impl Placement {
    pub(super) fn new(pinned: bool) -> Result<Self, ConfigError> {
        let home = affinity::current();
        let home = match pinned {
            true => Some(
                home.and_then(check_pinning)
                    .map_err(|source| ConfigError::Affinity {
                        setting: "pinned",
                        source,
                    })?,
            ),
            false => home.ok(),
        };
        let generation = AtomicU64::new(UNRESTRICTED + u64::from(pinned));
        Ok(Self {
            generation,
            sets: Mutex::default(),
            home,
            pinned,
        })
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_unrestricted(&self) -> bool {
        self.generation() == UNRESTRICTED
    }

    /// Returns how many threads can run at once in the new set.
    pub(super) fn set(&self, side: Side, cpus: Cpus) -> Result<usize, ConfigError> {
        let setting = ["parallel_cpus", "serial_cpus"][side as usize];
        let usable = check_set(setting, &cpus)?;
        let mut sets = self.sets.lock();
        sets[side as usize] = Some(cpus);
        self.generation.fetch_add(1, Relaxed);
        Ok(usable)
    }

    /// Moves a crew's thread to where it belongs.
    pub(super) fn place_thread(&self, duty: Duty, index: usize) -> Whereabouts {
        IS_CREW.with(|is_crew| is_crew.set(true));
        if duty != Duty::Feed {
            EMPLOYER.with(|employer| employer.set(self.address()));
        }
        let side = if duty == Duty::Serial {
            Side::Serial
        } else {
            Side::Parallel
        };
        let is_worker = duty == Duty::Parallel;
        let (generation, cpus) = self.place(side, (self.pinned && is_worker).then_some(index));
        Whereabouts::new(generation, cpus.filter(|_| is_worker && !self.pinned))
    }

    pub(super) fn place_monitor(&self) -> u64 {
        EMPLOYER.with(|employer| employer.set(self.address()));
        self.place(Side::Parallel, None).0
    }

    /// Returns the generation that it followed, and the side's CPUs.
    fn place(&self, side: Side, pin_index: Option<usize>) -> (u64, Option<Cpus>) {
        let sets = self.sets.lock();
        let generation = self.generation();
        let cpus = sets[side as usize].clone().or_else(|| self.home.clone());
        drop(sets);
        // The set was accepted when it was given. If its CPUs have all been taken away since, the
        // thread stays where the kernel has put it, as running threads do.
        let _ = match (&cpus, pin_index) {
            (Some(cpus), Some(index)) => cpus
                .iter()
                .cycle()
                .nth(index)
                .map(|&cpu| affinity::pin(cpu)),
            (cpus, _) => cpus.as_ref().map(affinity::restrict),
        };
        (generation, cpus)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(crate) fn is_own_thread(&self) -> bool {
        EMPLOYER.with(|employer| employer.get()) == self.address()
    }

    /// What the calling thread may run where it is.
    pub(crate) fn rights(&self) -> Rights {
        if self.is_unrestricted() {
            return Rights {
                generation: UNRESTRICTED,
                parallel: true,
                serial: true,
            };
        }
        let here = affinity::current().ok();
        let sets = self.sets.lock();
        let [parallel, serial] = sets.each_ref().map(|set| match (set, &here) {
            (Some(set), here) => here.as_ref().is_some_and(|here| here.is_subset(set)),
            (None, _) => true,
        });
        // A guest among pinned workers would share a CPU with one of them.
        let parallel = parallel && (!self.pinned || self.is_own_thread());
        Rights {
            generation: self.generation(),
            parallel,
            serial,
        }
    }

    /// Whether this thread belongs to any instance, and so may be moved by [`visit`](Self::visit).
    pub(crate) fn is_crew_thread() -> bool {
        IS_CREW.with(|is_crew| is_crew.get())
    }

    /// Moves one of the crate's own threads into a side's set, if it is outside.
    pub(crate) fn visit(&self, side: Side) -> Visit {
        if self.is_unrestricted() || !Self::is_crew_thread() {
            return Visit(None);
        }
        let set = self.sets.lock()[side as usize].clone();
        let moved =
            |(set, here): &(Cpus, Cpus)| !here.is_subset(set) && affinity::restrict(set).is_ok();
        Visit(
            set.zip(affinity::current().ok())
                .filter(moved)
                .map(|(_, here)| here),
        )
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|origin| drop(affinity::restrict(origin)));
    }
}

/// Tries an affinity without disturbing the caller's.
fn on_scratch_thread<R: Send>(probe: impl FnOnce() -> io::Result<R> + Send) -> io::Result<R> {
    if cfg!(loom) {
        let _restore = Visit(affinity::current().ok());
        return probe();
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, probe)?;
        thread.join().expect("a probe runs no user code")
    })
}

/// Calls `build` with the main thread's affinity, so that one pinned caller does not confine a
/// pool that the whole process shares.
pub(crate) fn with_process_affinity<R: Send>(build: impl Fn() -> R + Sync) -> R {
    let elsewhere = affinity::of_process()
        .ok()
        .filter(|cpus| affinity::current().ok().as_ref() != Some(cpus));
    let built = elsewhere
        .and_then(|cpus| on_scratch_thread(|| affinity::restrict(&cpus).map(|()| build())).ok());
    built.unwrap_or_else(build)
}

fn check_pinning(home: Cpus) -> io::Result<Cpus> {
    on_scratch_thread(|| home.first().map_or(Ok(()), |&cpu| affinity::pin(cpu)))?;
    Ok(home)
}

fn check_set(setting: &'static str, cpus: &Cpus) -> Result<usize, ConfigError> {
    let unavailable = |cpu| ConfigError::UnavailableCpu { setting, cpu };
    let (&first, &last) = cpus
        .first()
        .zip(cpus.last())
        .ok_or(ConfigError::NoCpus { setting })?;
    if last >= CPU_LIMIT {
        return Err(unavailable(last));
    }
    let probe =
        || affinity::restrict(cpus).and_then(|()| Ok((affinity::current()?, parallelism())));
    // The kernel drops the CPUs that it cannot grant, and refuses a set with none left.
    match on_scratch_thread(probe) {
        Ok((granted, usable)) => cpus
            .difference(&granted)
            .next()
            .map_or(Ok(usable), |&cpu| Err(unavailable(cpu))),
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Err(unavailable(first)),
        Err(source) => Err(ConfigError::Affinity { setting, source }),
    }
}
