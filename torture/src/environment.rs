//! The restrictions that a victim can put itself under.

use anyhow::{Result, ensure};
use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use std::sync::{Mutex, OnceLock};
use std::thread;
use testkit::linux;

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Environment {
    Ordinary,
    OneCpu,
    /// The kernel refuses a mask of 1,024 CPUs as too small.
    ManyCpus,
    NoThreads,
    FewThreads,
    FewFiles,
    LittleAddresses,
    /// Every new mapping is locked, within a small limit.
    LittleLocked,
    NoHugePages,
    /// A seccomp filter refuses `membarrier`, io_uring, `madvise` and the scheduler's calls.
    Sandbox,
    /// The same, once the crate has come to rely on them.
    LateSandbox,
    NonRoot,
    /// Each round is in a child that is forked while other threads are playing theirs.
    Forked,
    /// Each round is in a thread-local's destructor, or in `atexit` while other threads play on.
    Exiting,
}

fn limit(resource: Resource, most: usize) -> rustix::io::Result<()> {
    let most = Some(most as u64);
    setrlimit(
        resource,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
}

fn give_up_root() -> Result<()> {
    rustix::thread::set_thread_gid(Gid::from_raw(NOBODY))?;
    Ok(rustix::thread::set_thread_uid(Uid::from_raw(NOBODY))?)
}

/// Rust aborts if `malloc` fails. So it gets its address space first, and only `mmap` runs short.
fn reserve_heap() {
    // SAFETY: these only tune the allocator, and there is no other thread yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
    drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 30)));
}

fn enter_sandbox() {
    linux::refuse_system_calls_everywhere(&[
        libc::SYS_membarrier,
        libc::SYS_io_uring_setup,
        libc::SYS_madvise,
        libc::SYS_sched_setaffinity,
        libc::SYS_get_mempolicy,
        libc::SYS_setpriority,
    ]);
}

/// Calls its closure when dropped.
struct Last(Box<dyn Fn() + Send>);

impl Drop for Last {
    fn drop(&mut self) {
        self.0();
    }
}

impl Environment {
    pub fn is_scarce(self) -> bool {
        use Environment::*;
        matches!(
            self,
            NoThreads
                | FewThreads
                | FewFiles
                | LittleAddresses
                | LittleLocked
                | Sandbox
                | LateSandbox
        )
    }

    /// With these ignored at the start, std gives threads no signal stack. It aborts if it cannot map
    /// one, and records them under a lock that `fork` can leave held.
    pub fn ignored_signals(self) -> &'static [i32] {
        match self {
            Self::LittleAddresses | Self::LittleLocked | Self::Forked | Self::Exiting => {
                &[libc::SIGSEGV, libc::SIGBUS]
            }
            _ => &[],
        }
    }

    /// The process has one thread. `play` runs the round with a given seed.
    pub fn enter(self, play: impl Fn(u64)) -> Result<()> {
        match self {
            Self::Ordinary | Self::Forked | Self::Exiting => {}
            Self::OneCpu => linux::pin_this_thread(linux::affinity()[0]),
            Self::ManyCpus => linux::refuse_small_cpu_masks(),
            Self::NoThreads => linux::refuse_new_threads(),
            Self::FewThreads => {
                give_up_root()?;
                limit(Resource::Nproc, 6)?;
            }
            Self::FewFiles => limit(Resource::Nofile, 24)?,
            Self::LittleAddresses => {
                reserve_heap();
                limit(
                    Resource::As,
                    linux::bytes_of("/proc/self/status", "VmSize") + (24 << 20),
                )?;
            }
            Self::LittleLocked => {
                reserve_heap();
                limit(Resource::Memlock, 8 << 20)?;
                give_up_root()?;
                rustix::mm::mlockall(rustix::mm::MlockAllFlags::FUTURE)?;
            }
            Self::NoHugePages => {
                rustix::thread::disable_transparent_huge_pages(true)?;
                ensure!(rustix::thread::transparent_huge_pages_are_disabled()?);
            }
            Self::Sandbox => enter_sandbox(),
            Self::LateSandbox => {
                (0..12).for_each(play);
                enter_sandbox();
            }
            Self::NonRoot => give_up_root()?,
        }
        Ok(())
    }

    pub fn surround(self, play: impl Fn(u64) + Copy + Send + 'static, seed: u64) {
        static AT_EXIT: OnceLock<Mutex<Option<Last>>> = OnceLock::new();
        extern "C" fn at_exit() {
            drop(AT_EXIT.get().and_then(|last| last.lock().ok()?.take()));
        }
        thread_local!(static AT_THREAD_EXIT: OnceLock<Last> = const { OnceLock::new() });

        let last = move || Last(Box::new(move || play(seed)));
        let into_the_other_round =
            || testkit::spin(std::time::Duration::from_micros(seed * 7919 % 3000));
        match self {
            Self::Forked => {
                let other = thread::spawn(move || play(!seed));
                into_the_other_round();
                linux::in_a_fork(|| play(seed));
                other.join().unwrap();
            }
            Self::Exiting if fastrand::Rng::with_seed(seed).bool() => {
                // Destructors run last first, so the crate's own thread-locals are gone by then.
                let body = move || {
                    AT_THREAD_EXIT.with(|slot| _ = slot.get_or_init(last));
                    play(!seed);
                };
                thread::spawn(body).join().unwrap();
            }
            Self::Exiting => linux::in_a_fork(|| {
                play(seed / 2);
                AT_EXIT.get_or_init(|| Some(last()).into());
                // SAFETY: the handler is a safe function.
                unsafe { libc::atexit(at_exit) };
                thread::spawn(move || play(!seed));
                std::process::exit(0);
            }),
            _ => play(seed),
        }
    }
}
