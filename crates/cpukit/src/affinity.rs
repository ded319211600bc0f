//! The CPUs that the calling thread may run on.

use std::collections::BTreeSet;

pub use imp::{current, of_process, pin, restrict, running_on};

/// CPU numbers.
pub type Cpus = BTreeSet<usize>;

/// One more than the highest CPU number that a set can hold.
pub const CPU_LIMIT: usize = 1024;

#[cfg(all(target_os = "linux", not(loom)))]
mod imp {
    use super::{CPU_LIMIT, Cpus};
    use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_getcpu, sched_setaffinity};
    use std::io;

    /// The calling thread's.
    pub fn current() -> io::Result<Cpus> {
        of_thread(None)
    }

    /// Where the calling thread is at this instant, if the system can say.
    pub fn running_on() -> Option<usize> {
        Some(sched_getcpu())
    }

    /// The main thread's.
    pub fn of_process() -> io::Result<Cpus> {
        of_thread(Pid::from_raw(std::process::id() as i32))
    }

    fn of_thread(thread: Option<Pid>) -> io::Result<Cpus> {
        let mask = sched_getaffinity(thread)?;
        let members = (0..CPU_LIMIT).filter(|&cpu| mask.is_set(cpu));
        Ok(members.take(mask.count() as usize).collect())
    }

    /// Confines the calling thread.
    pub fn restrict(cpus: &Cpus) -> io::Result<()> {
        let mut mask = CpuSet::new();
        cpus.range(..CPU_LIMIT).for_each(|&cpu| mask.set(cpu));
        Ok(sched_setaffinity(None, &mask)?)
    }

    /// Confines the calling thread to one CPU. Unlike a set, this works on other systems too.
    pub fn pin(cpu: usize) -> io::Result<()> {
        restrict(&Cpus::from([cpu]))
    }
}

#[cfg(all(not(target_os = "linux"), not(loom)))]
#[expect(missing_docs, reason = "as on Linux")]
mod imp {
    use super::Cpus;
    use std::io::{self, ErrorKind::Unsupported};

    pub fn current() -> io::Result<Cpus> {
        let cores = core_affinity::get_core_ids().ok_or(Unsupported)?;
        Ok(cores.into_iter().map(|core| core.id).collect())
    }

    pub use current as of_process;

    pub fn running_on() -> Option<usize> {
        None
    }

    pub fn restrict(_: &Cpus) -> io::Result<()> {
        Err(io::Error::new(Unsupported, "CPU sets need Linux"))
    }

    pub fn pin(id: usize) -> io::Result<()> {
        let pinned = core_affinity::set_for_current(core_affinity::CoreId { id });
        pinned.then_some(()).ok_or(Unsupported.into())
    }
}

/// A machine with two CPUs, where each model thread has its own mask.
#[cfg(loom)]
#[expect(missing_docs, reason = "as on Linux")]
mod imp {
    use super::Cpus;
    use std::io;

    crate::thread::thread_cell!(MASK: u8 = 0b11);

    pub fn current() -> io::Result<Cpus> {
        let mask = MASK.with(|mask| mask.get());
        Ok((0..2).filter(|cpu| mask & (1 << cpu) != 0).collect())
    }

    pub use current as of_process;

    pub fn running_on() -> Option<usize> {
        None
    }

    pub fn restrict(cpus: &Cpus) -> io::Result<()> {
        MASK.with(|mask| mask.set(cpus.iter().map(|cpu| 1 << cpu).sum()));
        Ok(())
    }

    pub fn pin(cpu: usize) -> io::Result<()> {
        restrict(&Cpus::from([cpu]))
    }
}
