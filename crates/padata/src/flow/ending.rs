//! Where and why a pipeline ends, and the dropping of its engine afterwards.

use super::{Attention, Engine, Flow, Patience, Until};
use crate::pool::TICK;
use crate::raw::lease::Revoke;
use cpukit::sync::{Acquire, AtomicBool, AtomicU64, Mutex, Relaxed, Release, store_load_fence};
use cpukit::unwind::{self, Payload};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

/// One a tick. A handle that was not leaked is dropped well within that.
const MOST_REFUSALS: u32 = 5000;

pub(crate) enum Cause {
    /// A stage returned an error, which is the last result.
    Failed,
    /// `None` once the payload has been passed on.
    Panicked(Option<Payload>),
    /// The input ended.
    Closed,
    Cancelled,
}

impl Cause {
    /// Of two causes at one position, a plain loop would have met the lower. In a tie the first
    /// stands.
    fn rank(&self) -> u8 {
        match self {
            Self::Failed => 0,
            Self::Panicked(_) => 1,
            Self::Closed | Self::Cancelled => 2,
        }
    }
}

pub(super) struct Ending {
    /// The first item that will not be delivered. Only ever lowered, under `record`'s lock.
    position: AtomicU64,
    record: Mutex<Record>,
    engine: OnceLock<Weak<dyn Engine>>,
    /// No handle will wait for the end, so whoever reaches it releases the engine.
    abandoned: AtomicBool,
    torn_down: AtomicBool,
    /// Held by the feeder while it can reach the source.
    feeding: Mutex<()>,
    /// The source is not exhausted, and no feeder is on it or on its way.
    source_unattended: AtomicBool,
}

#[derive(Default)]
struct Record {
    cause: Option<Cause>,
    /// Keeps the engine alive between visits.
    engine: Option<Arc<dyn Engine>>,
    lease: Option<Arc<dyn Revoke>>,
    destructor_panic: Option<Payload>,
}

impl Ending {
    pub(super) fn new() -> Self {
        Self {
            position: AtomicU64::new(u64::MAX),
            record: Mutex::default(),
            engine: OnceLock::new(),
            abandoned: AtomicBool::new(false),
            torn_down: AtomicBool::new(false),
            feeding: Mutex::default(),
            source_unattended: AtomicBool::new(false),
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        unwind::discard(self.cause.take());
        unwind::discard(self.destructor_panic.take());
    }
}

/// An engine's hold on its flow. It must be the engine's last field to be dropped.
pub(crate) struct Tenancy(pub(crate) Arc<Flow>);

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.ending.torn_down.store(true, Release);
        // Pairs with the fence in `Signal::arm`.
        store_load_fence();
        self.0.room.wake_all();
    }
}

impl Flow {
    pub(crate) fn install(&self, engine: Arc<dyn Engine>) {
        self.ending.engine.get_or_init(|| Arc::downgrade(&engine));
        let mut record = self.ending.record.lock();
        // A scope that is ending may have released the pipeline already.
        if record.cause.is_none() {
            record.engine = Some(engine.clone());
        }
        drop(record);
    }

    pub(super) fn engine(&self) -> Option<Arc<dyn Engine>> {
        self.ending.engine.get()?.upgrade()
    }

    pub(crate) fn note_lease(&self, lease: Arc<dyn Revoke>) {
        self.ending.record.lock().lease = Some(lease);
    }

    #[inline]
    pub(crate) fn stop_position(&self) -> u64 {
        self.ending.position.load(Relaxed)
    }

    /// Whether every result that will be delivered has been.
    pub(crate) fn is_over(&self) -> bool {
        let position = self.stop_position();
        position != u64::MAX && self.cursors.head() >= position
    }

    /// Accepts no more items, and delivers none from `position` on, unless it stops earlier.
    #[cold]
    pub(crate) fn stop(&self, position: u64, cause: Cause) {
        let cuts_short = !matches!(cause, Cause::Closed);
        let mut record = self.ending.record.lock();
        let earlier = |old: &Cause| (position, cause.rank()) < (self.stop_position(), old.rank());
        let unused = if record.cause.as_ref().is_none_or(earlier) {
            self.ending.position.store(position, Relaxed);
            record.cause.replace(cause)
        } else {
            Some(cause)
        };
        self.attention.raise(Attention::STOPPED);
        drop(record);
        if cuts_short {
            self.cursors.interrupt();
        }
        unwind::discard(unused);
        // Its fence pairs with those in `Signal::arm` and `head_moved`.
        self.alert_consumer();
        self.room.wake_all();
        self.release_if_abandoned();
    }

    pub(crate) fn stop_for_panic(&self, position: u64, payload: Payload) {
        self.stop(position, Cause::Panicked(Some(payload)));
    }

    pub(crate) fn cancel(&self) {
        self.stop(self.cursors.head(), Cause::Cancelled);
    }

    pub(crate) fn was_cancelled(&self) -> bool {
        matches!(self.ending.record.lock().cause, Some(Cause::Cancelled))
    }

    pub(crate) fn ran_to_completion(&self) -> bool {
        matches!(self.ending.record.lock().cause, Some(Cause::Closed))
    }

    pub(crate) fn take_destructor_panic(&self) -> Option<Payload> {
        self.ending.record.lock().destructor_panic.take()
    }

    /// The panic that ended the pipeline, or else one from a destructor. Each is given out once.
    pub(crate) fn take_panic(&self) -> Option<Payload> {
        let mut record = self.ending.record.lock();
        let from_stage = match &mut record.cause {
            Some(Cause::Panicked(payload)) => payload.take(),
            _ => None,
        };
        from_stage.or_else(|| record.destructor_panic.take())
    }

    /// Drops one of the user's values, and keeps a panic for the caller.
    pub(crate) fn dispose<T>(&self, value: T) {
        let Err(payload) = unwind::catch(|| drop(value)) else {
            return;
        };
        let mut record = self.ending.record.lock();
        let first = record.destructor_panic.take();
        let (kept, unused) = match first {
            Some(first) => (first, Some(payload)),
            None => (payload, None),
        };
        record.destructor_panic = Some(kept);
        drop(record);
        unwind::discard(unused);
    }

    /// The last thread to leave the engine from now on drops it.
    pub(crate) fn release(&self) {
        let engine = self.ending.record.lock().engine.take();
        drop(engine);
    }

    pub(crate) fn is_released(&self) -> bool {
        self.ending.record.lock().engine.is_none()
    }

    /// Leaves a stopped pipeline to finish in the background.
    pub(crate) fn abandon(&self) {
        self.ending.abandoned.store(true, Relaxed);
        // Pairs with the fences in `head_moved` and `stop`.
        store_load_fence();
        self.release_if_abandoned();
    }

    pub(super) fn release_if_abandoned(&self) {
        if self.ending.abandoned.load(Relaxed) && self.is_over() {
            self.release();
        }
    }

    pub(crate) fn is_torn_down(&self) -> bool {
        self.ending.torn_down.load(Acquire)
    }

    /// Releases the engine, and waits until the stages and every item in the ring are dropped.
    pub(crate) fn tear_down(self: &Arc<Self>) {
        self.release();
        self.wait(Until::TornDown, Patience::Until(None));
    }

    /// Runs a feeder's session, unless the pipeline has stopped.
    pub(crate) fn feed(&self, session: impl FnOnce()) {
        let _feeding = self.ending.feeding.lock();
        if !self.attention.has_any(Attention::STOPPED) {
            session();
        }
    }

    /// The pipeline must have stopped.
    pub(crate) fn wait_for_feeder(&self) {
        drop(self.ending.feeding.lock());
    }

    pub(crate) fn is_source_unattended(&self) -> bool {
        self.ending.source_unattended.load(Relaxed)
    }

    pub(crate) fn set_source_unattended(&self, unattended: bool) {
        self.ending.source_unattended.store(unattended, Relaxed);
    }

    /// Whether [`dismantle`](Self::dismantle) has nothing left to do.
    pub(crate) fn is_dismantled(&self) -> bool {
        self.is_torn_down() && self.ending.feeding.try_lock().is_some() && {
            let record = self.ending.record.lock();
            record.destructor_panic.is_none()
                && !matches!(record.cause, Some(Cause::Panicked(Some(_))))
        }
    }

    /// Returns once no thread can reach this pipeline's stages or source, even through a handle
    /// that was leaked. Gives a panic that no handle will raise.
    pub(crate) fn dismantle(self: &Arc<Self>) -> Option<Payload> {
        let abandoned = self.ending.abandoned.load(Relaxed);
        if abandoned {
            self.wait(Until::Delivered(u64::MAX), Patience::Help);
        }
        self.cancel();
        let lease = self.ending.record.lock().lease.take();
        let mut refusals = 0;
        while !self.is_torn_down() && lease.as_ref().is_some_and(|lease| !lease.try_revoke()) {
            refusals += u32::from(!cpukit::barrier::is_available());
            assert!(
                refusals < MOST_REFUSALS,
                "a scope cannot take back a leaked handle, because `membarrier` is now refused"
            );
            std::thread::sleep(Duration::from_nanos(TICK));
        }
        self.tear_down();
        self.wait_for_feeder();
        match abandoned {
            true => self.take_panic(),
            false => self.take_destructor_panic(),
        }
    }
}
