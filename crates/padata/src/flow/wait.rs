//! How callers wait: they help where they may, spin briefly, and then sleep.

use super::{Attention, Flow, Role};
use crate::pool::Placement;
use crate::raw::signal::{Armed, Signal, TOP, Turn};
use cpukit::clock::{self, MICROSECOND};
use cpukit::sync::store_load_fence;
use cpukit::thread::Parker;
use std::mem::DropGuard;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// A consumer that would run items waits at this level, and one that would not at the next.
pub(super) const NEW_ITEM: u64 = 0;
pub(super) const NEW_RESULT: u64 = 1;

/// With the kernel's timer slack, about a quarter of a window.
const NAP: u64 = 200 * MICROSECOND;
/// A nap that gathers fewer results than this from each CPU only delays them.
const WORTH_A_NAP: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// Wait for as long as it takes, and run stages meanwhile.
    Help,
    /// Run nothing, since a stage cannot be interrupted. `None` never gives up.
    Until(Option<Instant>),
}

/// What a caller waits for. All but the last also end when the pipeline does.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    /// The head reaches `head`. A sleeper is left until `wake_at`, to make its wake-up count.
    /// It gives up as soon as the pipeline refuses new items.
    Room { head: u64, wake_at: u64 },
    /// The head reaches this position.
    Delivered(u64),
    /// The next result is ready, or the source needs a thread.
    Result,
    /// The engine has been dropped.
    TornDown,
}

impl Until {
    fn role(self) -> Role {
        if matches!(self, Self::Result) {
            Role::Consumer
        } else {
            Role::Producer
        }
    }
}

impl Flow {
    pub(crate) fn has_come(&self, until: Until) -> bool {
        match until {
            Until::Room { head, .. } => {
                self.cursors.head() >= head || self.attention.has_any(Attention::STOPPED)
            }
            Until::Delivered(head) => self.cursors.head() >= head.min(self.stop_position()),
            Until::Result => self.is_deliverable() || self.is_over() || self.is_source_unattended(),
            Until::TornDown => self.is_torn_down(),
        }
    }

    fn signal(&self, until: Until) -> &Signal {
        if until.role() == Role::Consumer {
            &self.consumer
        } else {
            &self.room
        }
    }

    /// The caller must look again before it sleeps.
    fn arm(
        self: &Arc<Self>,
        until: Until,
        again: bool,
        turn: Turn,
        place: Option<Armed>,
        waker: Waker,
    ) -> Armed {
        if matches!(until, Until::Room { .. }) && turn != Turn::Helper {
            // Its CPU is free for a worker.
            self.leave_seat(Role::Producer);
        }
        let (level, late) = match until {
            Until::Room { head, .. } if again || !self.can_be_watched() => (head, false),
            Until::Room { head, wake_at } => (wake_at, wake_at > head),
            Until::Delivered(head) => (head.min(self.stop_position()), false),
            Until::Result if turn == Turn::Helper => {
                self.attention.raise(Attention::ANNOUNCE);
                (NEW_ITEM, false)
            }
            Until::Result => (NEW_RESULT, false),
            Until::TornDown => (TOP, false),
        };
        // The crate's own threads may be the only ones that can stand in, so none is passed over.
        let queues = matches!(until, Until::Room { .. })
            && self.can_be_watched()
            && !Placement::is_crew_thread();
        let turn = if queues { turn } else { Turn::Always };
        let armed = self.signal(until).arm(level, turn, place, waker);
        if late {
            self.ensure_watched();
        }
        armed
    }

    /// Whether every CPU has a worker, with cheap items to last through a nap. A consumer that was woken for
    /// each batch would then only keep taking the CPU from one.
    fn is_saturated(&self) -> bool {
        if cfg!(loom) || self.has_spare_cpu(Some(Role::Consumer)) {
            return false;
        }
        let waiting = self.cursors.unclaimed();
        let for_each_cpu = waiting.end.saturating_sub(waiting.start) / self.pool.cpus() as u64;
        for_each_cpu > 0
            && self.pace.costs_under(NAP / WORTH_A_NAP)
            && !self.pace.costs_under(NAP / for_each_cpu)
    }

    /// Returns false if patience ran out first.
    pub(crate) fn wait(self: &Arc<Self>, until: Until, patience: Patience) -> bool {
        let deadline = match patience {
            Patience::Help => None,
            Patience::Until(deadline) => deadline,
        };
        let (mut slept, mut napped) = (false, false);
        while !self.has_come(until) {
            self.pool.check_process();
            if deadline.is_some_and(|at| Instant::now() >= at) {
                return false;
            }
            let helper = matches!(patience, Patience::Help).then(|| self.helper(until.role()));
            // Once it has slept, a caller that still gets no lane is behind blocked stages.
            if helper.is_some_and(|helper| self.help_as(helper, !slept)) {
                continue;
            }
            // A producer may have left an item to this thread, which will not be running it.
            self.call_worker();
            let is_worth_a_look =
                || self.has_come(until) || helper.is_some_and(|helper| self.has_chore(helper));
            let is_consumer = until.role() == Role::Consumer;
            if (self.has_spare_cpu(Some(until.role())) && clock::spin_until(is_worth_a_look))
                || (is_consumer && self.nap_if_crowding())
            {
                continue;
            }
            let parker = Parker::default();
            let turn = match helper.is_some_and(|helper| helper.might_run_items()) {
                true => Turn::Helper,
                false => Turn::Bystander,
            };
            if is_consumer && turn == Turn::Bystander && !napped && self.is_saturated() {
                let soon = Instant::now() + Duration::from_nanos(NAP);
                parker.park(Some(deadline.map_or(soon, |at| at.min(soon))));
                napped = true;
                continue;
            }
            let armed = self.arm(until, slept, turn, None, parker.waker());
            if !is_worth_a_look() {
                parker.park(deadline);
                slept = true;
            }
            self.signal(until).disarm(armed);
        }
        true
    }

    /// Held by a submitting thread from its first wait. However it leaves, there may be room for the next.
    pub(crate) fn join_queue(&self) -> impl Sized {
        DropGuard::new(self, |flow| _ = flow.room.reach(flow.cursors.head()))
    }

    /// Wakes the consumer for a reason other than a result.
    pub(crate) fn alert_consumer(&self) {
        store_load_fence();
        self.consumer.reach(NEW_RESULT);
    }
}

/// A task's place among the sleepers.
#[cfg(feature = "futures")]
pub(crate) struct Registration {
    flow: Arc<Flow>,
    armed: Option<(Until, Armed)>,
    /// Its place in the queue, and how many times it has gone back there.
    place: Option<(Armed, u8)>,
}

#[cfg(feature = "futures")]
impl Registration {
    pub(crate) fn new(flow: Arc<Flow>) -> Self {
        Self {
            flow,
            armed: None,
            place: None,
        }
    }

    /// The async form of [`Flow::wait`]. It neither spins nor helps.
    pub(crate) fn poll(&mut self, until: Until, waker: &Waker) -> std::task::Poll<()> {
        let again = self.cancel();
        if !self.flow.has_come(until) {
            // Losing a turn must not cost it the next, but a heavy item must not keep every turn either.
            const MOST_RETURNS: u8 = 8;
            let kept = self.place.filter(|&(_, returns)| returns < MOST_RETURNS);
            let armed = self.flow.arm(
                until,
                again,
                Turn::Task,
                kept.map(|(place, _)| place),
                waker.clone(),
            );
            self.place = Some((armed, kept.map_or(0, |(_, returns)| returns + 1)));
            self.armed = Some((until, armed));
            if !self.flow.has_come(until) {
                return std::task::Poll::Pending;
            }
            self.cancel();
        }
        std::task::Poll::Ready(())
    }

    fn cancel(&mut self) -> bool {
        self.armed
            .take()
            .map(|(until, armed)| self.flow.signal(until).disarm(armed))
            .is_some()
    }
}

#[cfg(feature = "futures")]
impl Drop for Registration {
    fn drop(&mut self) {
        self.cancel();
    }
}
