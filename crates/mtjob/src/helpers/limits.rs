//! What the calling thread is allowed, and passes on to the threads that it starts.

use cpukit::affinity::{self, Cpus};

pub(super) use os::ThreadId;

#[derive(PartialEq, Eq)]
pub(super) struct Limits {
    /// How many can run at once, under the affinity and the cgroup's quota.
    pub(super) threads: usize,
    /// Empty if the system does not say.
    pub(super) cpus: Cpus,
    attributes: os::Attributes,
    /// Threads of one process can be in different cgroups, each with a quota.
    cgroup: Option<Vec<u8>>,
}

impl Limits {
    /// Takes tens of microseconds.
    pub(super) fn read() -> Self {
        Self {
            // First, so that a change during the other reads is noticed at the next check.
            attributes: os::Attributes::read(),
            cpus: affinity::current().unwrap_or_default(),
            threads: affinity::parallelism(),
            cgroup: os::cgroup(),
        }
    }

    /// Checks the calling thread against all but the cgroup, in a microsecond or two.
    pub(super) fn still_hold(&self) -> bool {
        os::Attributes::read() == self.attributes
            && affinity::current().unwrap_or_default() == self.cpus
    }

    /// Gives the calling thread this priority, or the lowest, as far as it is allowed to.
    pub(super) fn adopt_priority(&self, lowest: bool) {
        self.attributes.adopt_priority(lowest);
    }
}

#[cfg(all(target_os = "linux", not(miri), not(portable)))]
#[expect(unsafe_code)]
mod os {
    use cpukit::clock::{self, MILLISECOND};
    use libc::{c_int, c_long, c_ulong};
    use rustix::process::{getpriority_process, setpriority_process};
    use rustix::thread::{Pid, gettid};

    const LOWEST_PRIORITY: i32 = 19;
    /// The most that Linux can be configured for.
    const NODES: usize = 1024;

    /// A call that is refused, as in a sandbox, gives the same answer every time.
    #[derive(PartialEq, Eq)]
    pub(super) struct Attributes {
        nice: Option<i32>,
        scheduler: c_long,
        real_time_priority: c_int,
        memory_policy: c_int,
        memory_nodes: [c_ulong; NODES / c_ulong::BITS as usize],
    }

    impl Attributes {
        pub(super) fn read() -> Self {
            let mut read = Self {
                nice: getpriority_process(None).ok(),
                // musl's wrappers for the scheduler calls only fail.
                // SAFETY: the call takes no pointer.
                scheduler: unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) },
                real_time_priority: 0,
                memory_policy: 0,
                memory_nodes: Default::default(),
            };
            if read.is_real_time() {
                // SAFETY: the kernel's `sched_param` is one `int`.
                unsafe {
                    libc::syscall(
                        libc::SYS_sched_getparam,
                        0,
                        &raw mut read.real_time_priority,
                    )
                };
            }
            let (policy, nodes) = (&raw mut read.memory_policy, &raw mut read.memory_nodes);
            // SAFETY: the kernel writes one `int`, and at most `NODES` bits.
            unsafe {
                libc::syscall(
                    libc::SYS_get_mempolicy,
                    policy,
                    nodes,
                    NODES,
                    0_usize,
                    0_usize,
                )
            };
            read
        }

        fn is_real_time(&self) -> bool {
            let policy = self.scheduler as c_int & !libc::SCHED_RESET_ON_FORK;
            matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR)
        }

        pub(super) fn adopt_priority(&self, lowest: bool) {
            if lowest && self.is_real_time() {
                // A real-time thread ignores its nice level.
                // SAFETY: the kernel reads a `sched_param`, which is one `int`.
                unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &0) };
            }
            // Only when it differs, so that a sandbox need not allow the call.
            let wanted = if lowest {
                Some(LOWEST_PRIORITY)
            } else {
                self.nice
            };
            if let Some(nice) = wanted.filter(|&nice| getpriority_process(None) != Ok(nice)) {
                let _ = setpriority_process(None, nice);
            }
        }
    }

    pub(super) fn cgroup() -> Option<Vec<u8>> {
        std::fs::read("/proc/thread-self/cgroup").ok()
    }

    pub(crate) struct ThreadId(Pid);

    impl ThreadId {
        pub(crate) fn current() -> Self {
            Self(gettid())
        }

        /// `join` returns a little before the kernel has forgotten a thread, and until then calls
        /// such as `unshare` still refuse a multithreaded process. A debugger can put that off for ever.
        pub(crate) fn await_removal(self) {
            let give_up_at = clock::now() + 100 * MILLISECOND;
            while getpriority_process(Some(self.0)).is_ok() && clock::now() < give_up_at {
                std::thread::yield_now();
            }
        }
    }
}

#[cfg(not(all(target_os = "linux", not(miri), not(portable))))]
mod os {
    #[derive(PartialEq, Eq)]
    pub(super) struct Attributes;

    impl Attributes {
        pub(super) fn read() -> Self {
            Self
        }

        pub(super) fn adopt_priority(&self, _: bool) {}
    }

    pub(super) fn cgroup() -> Option<Vec<u8>> {
        None
    }

    pub(crate) struct ThreadId;

    impl ThreadId {
        pub(crate) fn current() -> Self {
            Self
        }

        pub(crate) fn await_removal(self) {}
    }
}
