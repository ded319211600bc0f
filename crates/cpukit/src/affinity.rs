//! The CPUs that the calling thread may run on.

use std::collections::BTreeSet;

pub use imp::{current, of_process, pin, restrict, running_on};

/// CPU numbers.
pub type Cpus = BTreeSet<usize>;

/// The most that Linux can be configured for. It refuses a mask with fewer bits than it has CPUs.
pub const CPU_LIMIT: usize = 8192;

/// How many threads can run at once, under the calling thread's affinity and CPU quota.
pub fn parallelism() -> usize {
    // With more than 1,024 CPUs, std overlooks the affinity.
    let allowed = current().map_or(usize::MAX, |cpus| cpus.len());
    std::thread::available_parallelism().map_or(1, |count| count.get().min(allowed))
}

#[cfg(all(target_os = "linux", not(loom), not(portable)))]
#[expect(unsafe_code)]
mod imp {
    use super::{CPU_LIMIT, Cpus};
    use libc::c_ulong;
    use std::io;

    const BITS: usize = c_ulong::BITS as usize;
    type Mask = [c_ulong; CPU_LIMIT / BITS];

    /// The calling thread's.
    pub fn current() -> io::Result<Cpus> {
        of_thread(0)
    }

    /// Where the calling thread is at this instant, if the system can say.
    pub fn running_on() -> Option<usize> {
        Some(rustix::thread::sched_getcpu())
    }

    /// The main thread's.
    pub fn of_process() -> io::Result<Cpus> {
        of_thread(std::process::id() as libc::pid_t)
    }

    fn of_thread(thread: libc::pid_t) -> io::Result<Cpus> {
        let mut mask: Mask = [0; CPU_LIMIT / BITS];
        // SAFETY: the size is the mask's.
        check(unsafe {
            libc::sched_getaffinity(thread, size_of::<Mask>(), mask.as_mut_ptr().cast())
        })?;
        let words = (0..).step_by(BITS).zip(mask).filter(|&(_, word)| word != 0);
        let members = |(first, word): (usize, c_ulong)| {
            (first..first + BITS).filter(move |cpu| word >> (cpu % BITS) & 1 == 1)
        };
        Ok(words.flat_map(members).collect())
    }

    fn check(status: libc::c_int) -> io::Result<()> {
        (status == 0)
            .then_some(())
            .ok_or_else(io::Error::last_os_error)
    }

    /// Confines the calling thread.
    pub fn restrict(cpus: &Cpus) -> io::Result<()> {
        let mut mask: Mask = [0; CPU_LIMIT / BITS];
        cpus.range(..CPU_LIMIT)
            .for_each(|&cpu| mask[cpu / BITS] |= 1 << (cpu % BITS));
        // SAFETY: the size is the mask's.
        check(unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) })
    }

    /// Confines the calling thread to one CPU. Unlike a set, this works on other systems too.
    pub fn pin(cpu: usize) -> io::Result<()> {
        restrict(&Cpus::from([cpu]))
    }
}

#[cfg(all(any(not(target_os = "linux"), portable), not(loom)))]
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
