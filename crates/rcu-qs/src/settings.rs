//! What applies to the whole process.

use crate::error::StartupError;
use crate::reclaim::{Domain, Load};
use crate::stall::{self, Stall};
use cpukit::clock::{MICROSECOND, MILLISECOND};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// A busy reader shows a new epoch well within this.
static OVERDUE_TO_A_WAITER: AtomicU64 =
    AtomicU64::new(if cfg!(loom) { 0 } else { 2 * MICROSECOND });
/// Keeps `membarrier` to a few percent of a busy writer's time.
static OVERDUE: AtomicU64 = AtomicU64::new(200 * MICROSECOND);
static STALL_THRESHOLD: AtomicU64 = AtomicU64::new(1000 * MILLISECOND);
static MOST_ENTRIES: AtomicUsize = AtomicUsize::new(32_768);
static MOST_BYTES: AtomicUsize = AtomicUsize::new(64 << 20);

pub(crate) static MEMBARRIER: Choice = Choice::new();
pub(crate) static BACKGROUND_THREAD: Choice = Choice::new();

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Sets how long a grace period waits before it flags [`Reader`](crate::Reader)s, and interrupts
/// threads that seem idle with `membarrier`. A longer time means fewer interrupts and later drops.
///
/// By default it is 200 µs, or 2 µs once a caller is waiting. A caller that waits, and a batch of
/// writes, flag readers at once.
pub fn set_overdue(time: Duration) {
    OVERDUE.store(nanos(time), Relaxed);
    OVERDUE_TO_A_WAITER.store(nanos(time), Relaxed);
}

pub(crate) fn overdue(someone_waits: bool) -> u64 {
    (if someone_waits {
        &OVERDUE_TO_A_WAITER
    } else {
        &OVERDUE
    })
    .load(Relaxed)
}

/// Sets how many replaced values and callbacks may be waiting, and their declared weight, before
/// writers are slowed down. The defaults are 32,768 and 64 MiB.
///
/// Each writing thread can pass a limit by a sixteenth before that is noticed.
pub fn set_backlog_limit(count: usize, bytes: usize) {
    MOST_ENTRIES.store(count, Relaxed);
    MOST_BYTES.store(bytes, Relaxed);
}

pub(crate) fn backlog_limit() -> Load {
    Load {
        count: MOST_ENTRIES.load(Relaxed),
        weight: MOST_BYTES.load(Relaxed),
    }
}

/// Sets how long a reader may hold up a grace period before it is reported. The default is a second.
pub fn set_stall_threshold(time: Duration) {
    STALL_THRESHOLD.store(nanos(time), Relaxed);
}

pub(crate) fn stall_threshold() -> u64 {
    STALL_THRESHOLD.load(Relaxed)
}

/// Calls `hook` for each stall, as well as logging a warning. Replaces any earlier hook.
///
/// A stall is reported again each time that its length has doubled. The hook runs on whichever
/// thread notices: the background thread, a writer or a waiter.
pub fn on_stall(hook: impl Fn(&Stall) + Send + Sync + 'static) {
    stall::set_hook(Box::new(hook));
}

/// Something that is on unless it is turned off before its first use.
pub(crate) struct Choice(AtomicU8);

impl Choice {
    const OPEN: u8 = 2;

    const fn new() -> Self {
        Self(AtomicU8::new(Self::OPEN))
    }

    /// Returns whether it is on from now on.
    pub(crate) fn settle(&self, on: bool) -> bool {
        if self.0.load(Relaxed) == Self::OPEN {
            let _ = self
                .0
                .compare_exchange(Self::OPEN, on.into(), Relaxed, Relaxed);
        }
        !self.is_off()
    }

    pub(crate) fn commit(&self) -> bool {
        self.settle(true)
    }

    pub(crate) fn is_off(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

/// Sets the crate up now rather than on first use, for a program that is about to enter a sandbox.
///
/// ```
/// rcu_qs::Startup::new().membarrier(false).background_thread(false).init()?;
/// # Ok::<(), rcu_qs::StartupError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `init`"]
pub struct Startup {
    membarrier: bool,
    background_thread: bool,
}

impl Startup {
    /// With both on.
    pub fn new() -> Self {
        Self {
            membarrier: true,
            background_thread: true,
        }
    }

    /// If off, the system call is never made, and each guard and section begins with a fence.
    pub fn membarrier(self, membarrier: bool) -> Self {
        Self { membarrier, ..self }
    }

    /// If off, no thread is ever started. Whatever a write cannot drop itself then waits for
    /// [`reclaim`](crate::reclaim()) or [`barrier`](crate::barrier), and async waits poll busily.
    pub fn background_thread(self, background_thread: bool) -> Self {
        Self {
            background_thread,
            ..self
        }
    }

    /// Registers for `membarrier`, which can take several milliseconds, and starts the thread.
    pub fn init(self) -> Result<(), StartupError> {
        for (setting, choice, on) in [
            ("membarrier", &MEMBARRIER, self.membarrier),
            (
                "background_thread",
                &BACKGROUND_THREAD,
                self.background_thread,
            ),
        ] {
            if choice.settle(on) != on {
                return Err(StartupError::TooLate { setting });
            }
        }
        if self.membarrier {
            cpukit::barrier::accelerate_now();
        }
        if self.background_thread {
            Domain::get().start_now().map_err(StartupError::Spawn)?;
        }
        Ok(())
    }
}

impl Default for Startup {
    fn default() -> Self {
        Self::new()
    }
}
