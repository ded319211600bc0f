//! Waiting for a grace period, and for what was deferred before it.

use crate::error::WaitError;
use crate::raw::slot::Epoch;
use crate::raw::{grace, registry};
use crate::reclaim::{Barrier, Domain, Goal, is_in_callback};
use crate::{settings, stall};
use cpukit::clock::{self, MICROSECOND, MILLISECOND};
use cpukit::fork::Process;
use std::future::poll_fn;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

/// About what it costs to sleep and be woken.
const SPIN: u64 = 20 * MICROSECOND;
/// A thread that is only between two reads shows itself within this.
const WITHOUT_MEMBARRIER: u64 = 100 * MILLISECOND;
/// A busy reader answers within these, so they are taken without reading the clock.
const QUICK_LOOKS: usize = if cfg!(loom) { 0 } else { 16 };

/// Waits until every [`Section`](crate::Section) that is open now has ended, and every online
/// [`Reader`](crate::Reader) has been quiescent. Guards and snapshots are not waited for.
///
/// It spins for 20 µs and then sleeps. Concurrent callers share a grace period.
///
/// # Errors
///
/// If one of those readers is on this thread, or a sandbox has [made the wait endless](WaitError::Sandboxed).
#[doc(alias = "synchronize_rcu")]
pub fn synchronize() -> Result<(), WaitError> {
    synchronize_timeout(Duration::MAX)
}

/// Like [`synchronize`], with a time limit.
pub fn synchronize_timeout(timeout: Duration) -> Result<(), WaitError> {
    wait(grace::begin(), None, timeout)
}

/// Like [`synchronize`], under any executor. The grace period begins at the call.
pub fn synchronize_async() -> impl Future<Output = Result<(), WaitError>> + Send {
    GracePeriod::start().wait_async()
}

/// Like [`synchronize`], and also waits for every callback that was deferred before the call, and
/// for the drop of every value that was replaced before it and that no guard or snapshot holds.
///
/// It may run those itself, so hold no lock that they take.
///
/// # Errors
///
/// Also if it is called from such a callback or destructor.
#[doc(alias = "rcu_barrier")]
pub fn barrier() -> Result<(), WaitError> {
    barrier_timeout(Duration::MAX)
}

/// Like [`barrier`], with a limit on the time spent waiting. Callbacks that it runs can overrun that.
pub fn barrier_timeout(timeout: Duration) -> Result<(), WaitError> {
    let barrier = start_barrier()?;
    wait(grace::begin(), Some(&barrier), timeout)
}

/// Like [`barrier`], under any executor. The background thread runs the callbacks.
pub fn barrier_async() -> impl Future<Output = Result<(), WaitError>> + Send {
    let (barrier, grace_period, process) =
        (start_barrier(), GracePeriod::start(), Process::current());
    async move { wait_async(grace_period, Some(barrier?), process).await }
}

fn start_barrier() -> Result<Barrier, WaitError> {
    match is_in_callback() {
        true => Err(WaitError::InCallback),
        false => Ok(Barrier::new()),
    }
}

/// A grace period that the caller looks in on, instead of waiting.
///
/// ```
/// let section = rcu_qs::Section::new();
/// let grace_period = rcu_qs::GracePeriod::start();
/// assert!(!grace_period.is_over());
/// drop(section);
/// grace_period.wait()?;
/// # Ok::<(), rcu_qs::WaitError>(())
/// ```
#[doc(alias = "start_poll_synchronize_rcu")]
#[derive(Clone, Copy, Debug)]
pub struct GracePeriod {
    target: Epoch,
    began: u64,
}

impl GracePeriod {
    /// Begins one for the readers that [`synchronize`] would wait for now.
    pub fn start() -> Self {
        Self {
            target: grace::begin(),
            began: clock::now(),
        }
    }

    /// Never waits. Once readers are [overdue](crate::set_overdue), it flags or interrupts them.
    #[doc(alias = "poll_state_synchronize_rcu")]
    pub fn is_over(&self) -> bool {
        self.look(false)
    }

    /// See [`synchronize`]. A [`Reader`](crate::Reader) on this thread must have gone offline, or called
    /// `report_quiescent` since the start.
    pub fn wait(&self) -> Result<(), WaitError> {
        self.wait_timeout(Duration::MAX)
    }

    /// See [`synchronize_timeout`].
    pub fn wait_timeout(&self, timeout: Duration) -> Result<(), WaitError> {
        wait(self.target, None, timeout)
    }

    /// See [`synchronize_async`].
    pub fn wait_async(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        wait_async(*self, None, Process::current())
    }

    fn look(&self, someone_waits: bool) -> bool {
        let mut waited = 0;
        let is_over = grace::is_over(self.target, || {
            waited = clock::now().saturating_sub(self.began);
            waited >= settings::overdue(someone_waits)
        });
        if !is_over {
            stall::check(self.target, waited);
        }
        is_over
    }

    /// How a wait for this and the barrier ends, if it does now.
    fn outcome(&self, barrier: Option<&Barrier>) -> Option<Result<(), WaitError>> {
        if self.look(true) {
            return barrier.is_none_or(Barrier::try_finish).then_some(Ok(()));
        }
        let is_hopeless = clock::now() - self.began > WITHOUT_MEMBARRIER
            && grace::holdouts(self.target, false).any(|(slot, _)| slot.reading_since().is_none())
            && !cpukit::barrier::is_available();
        is_hopeless.then_some(Err(WaitError::Sandboxed))
    }

    fn refuse_to_wait_for_self(&self) -> Result<(), WaitError> {
        match registry::used_here().any(|slot| {
            slot.reading_since()
                .is_some_and(|began| began < self.target)
        }) {
            true => Err(WaitError::Reading),
            false => Ok(()),
        }
    }
}

/// Readers never wake anyone, which would cost them a load, so a waiter looks again after each nap.
fn wait(target: Epoch, barrier: Option<&Barrier>, timeout: Duration) -> Result<(), WaitError> {
    grace::flag_readers(target);
    let quick_look = |_| {
        std::hint::spin_loop();
        grace::is_over(target, || false)
    };
    if barrier.is_none() && (0..QUICK_LOOKS).any(quick_look) {
        return Ok(());
    }
    let grace_period = GracePeriod {
        target,
        began: clock::now(),
    };
    let timeout = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
    grace_period.refuse_to_wait_for_self()?;
    loop {
        if let Some(outcome) = grace_period.outcome(barrier) {
            return outcome;
        }
        match clock::now() - grace_period.began {
            waited if waited >= timeout => return Err(WaitError::TimedOut),
            ..SPIN if !cfg!(loom) => std::hint::spin_loop(),
            waited => clock::nap(waited, timeout - waited),
        }
    }
}

struct Awaited {
    grace_period: GracePeriod,
    barrier: Option<Barrier>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    outcome: Option<Result<(), WaitError>>,
    task: Option<Waker>,
}

impl Awaited {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        Domain::get().goals.remove(self);
    }
}

impl Goal for Awaited {
    fn epoch(&self) -> Epoch {
        self.grace_period.target
    }
    fn advance(&self) -> bool {
        let Some(outcome) = self.grace_period.outcome(self.barrier.as_ref()) else {
            return false;
        };
        self.progress().outcome = Some(outcome);
        let task = self.progress().task.take();
        task.into_iter().for_each(Waker::wake);
        true
    }
}

async fn wait_async(
    grace_period: GracePeriod,
    barrier: Option<Barrier>,
    process: Process,
) -> Result<(), WaitError> {
    grace::flag_readers(grace_period.target);
    if barrier.as_ref().is_none_or(Barrier::is_empty)
        && process.is_current()
        && grace_period.look(true)
    {
        return Ok(());
    }
    let awaited = Arc::new(Awaited {
        grace_period,
        barrier,
        progress: Mutex::default(),
    });
    let mut is_pursued = false;
    poll_fn(|context| {
        if !process.is_current() {
            return Poll::Ready(Err(WaitError::Forked));
        }
        // A waker is foreign code, so it is cloned and dropped outside the lock.
        let task = context.waker().clone();
        let _previous = awaited.progress().task.replace(task);
        if let Some(outcome) = awaited.progress().outcome {
            return Poll::Ready(outcome);
        }
        grace_period.refuse_to_wait_for_self()?;
        if awaited.barrier.is_some() && is_in_callback() {
            return Poll::Ready(Err(WaitError::InCallback));
        }
        // A callback may be keeping the background thread from this.
        is_pursued =
            !is_in_callback() && (is_pursued || Domain::get().pursue(&(awaited.clone() as _)));
        if !is_pursued && !awaited.advance() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}
