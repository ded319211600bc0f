//! How callers wait: they help where they may, spin briefly, and then sleep.

use super::work::Runner;
use super::{Attention, Flow, Role};
use crate::pool::{Rights, Side};
use crate::raw::signal::{Armed, Signal, TOP};
use crate::sys::clock::{self, MICROSECOND, MILLISECOND};
use crate::sys::sync::{Relaxed, store_load_fence};
use crate::sys::thread::Parker;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

/// A consumer that would run items waits at this level, and one that would not at the next.
pub(super) const NEW_ITEM: u64 = 0;
pub(super) const NEW_RESULT: u64 = 1;

/// Above this cost a wake-up is too small a part of an item to be worth a caller's absence.
const HELP_BELOW: u64 = 250 * MICROSECOND;
/// Until this many items or this much work has passed, their cost is too uncertain to bet on.
const WARM_UP_ITEMS: u64 = 256;
const WARM_UP_TIME: u64 = 2 * MILLISECOND;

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
    fn arm(self: &Arc<Self>, until: Until, again: bool, helps: bool, waker: Waker) -> Armed {
        let (level, late) = match until {
            Until::Room { head, .. } if again || !self.can_be_watched() => (head, false),
            Until::Room { head, wake_at } => (wake_at, wake_at > head),
            Until::Delivered(head) => (head.min(self.stop_position()), false),
            Until::Result if helps => {
                self.attention.raise(Attention::ANNOUNCE);
                (NEW_ITEM, false)
            }
            Until::Result => (NEW_RESULT, false),
            Until::TornDown => (TOP, false),
        };
        let armed = self.signal(until).arm(level, waker);
        if late {
            self.ensure_watched();
        }
        armed
    }

    /// Returns false if patience ran out first.
    pub(crate) fn wait(self: &Arc<Self>, until: Until, patience: Patience) -> bool {
        let deadline = match patience {
            Patience::Help => None,
            Patience::Until(deadline) => deadline,
        };
        let mut slept = false;
        while !self.has_come(until) {
            if deadline.is_some_and(|at| Instant::now() >= at) {
                return false;
            }
            let rights = matches!(patience, Patience::Help)
                .then(|| self.helper_rights())
                .flatten();
            if rights.is_some_and(|rights| self.help(until.role(), rights)) {
                continue;
            }
            // A producer may have left an item to this thread, which will not be running it.
            self.call_worker();
            let is_worth_a_look = || {
                self.has_come(until)
                    || rights.is_some_and(|rights| self.has_chore(until.role(), rights))
            };

            if clock::spin_until(is_worth_a_look)
                || (until.role() == Role::Consumer && self.nap_if_crowding())
            {
                continue;
            }
            let parker = Parker::new();
            let helps = rights.is_some_and(|rights| rights.parallel);
            let armed = self.arm(until, slept, helps, parker.waker());
            if !is_worth_a_look() {
                parker.park(deadline);

                slept = true;
            }
            self.signal(until).disarm(armed);
        }
        true
    }

    /// The instance's own threads always help, or they could all wait for each other.
    pub(crate) fn helper_rights(&self) -> Option<Rights> {
        let placement = &self.pool.placement;
        (self.callers_help() || placement.is_own_thread()).then(|| placement.rights_with_visit())
    }

    fn is_warm(&self) -> bool {
        let head = self.cursors.head();
        head >= WARM_UP_ITEMS || (head > 0 && !self.pace.costs_under(WARM_UP_TIME / head))
    }

    /// Whether a caller may run items beyond the oldest, which could hold up its real job.
    fn may_run_ahead(&self, role: Role) -> bool {
        self.pace.costs_under(HELP_BELOW) && (role == Role::Producer || self.is_warm())
    }

    fn items_for(&self, role: Role) -> Option<Range<u64>> {
        let items = self.claimable()?;
        if self.may_run_ahead(role) {
            return Some(items);
        }
        (items.start == self.cursors.head()).then_some(items.start..items.start + 1)
    }

    fn awaits_serial_thread(&self) -> bool {
        self.handed_off.load(Relaxed) && self.needs_drainer()
    }

    fn has_chore(&self, role: Role, rights: Rights) -> bool {
        (rights.serial && self.awaits_serial_thread())
            || (rights.parallel && self.items_for(role).is_some() && self.cursors.has_free_lane())
    }

    /// Runs one batch, or delivers, on the calling thread. Returns false if there was nothing to do.
    pub(crate) fn help(self: &Arc<Self>, role: Role, rights: Rights) -> bool {
        let delivers = rights.serial && self.awaits_serial_thread();
        let items = (rights.parallel && !delivers)
            .then(|| self.items_for(role))
            .flatten();
        let Some(engine) = (delivers || items.is_some())
            .then(|| self.engine())
            .flatten()
        else {
            return false;
        };
        // Other submitters could keep a caller delivering for ever.
        let last = items
            .as_ref()
            .map_or_else(|| self.cursors.tail(), |items| items.end);
        let may_stay = || self.cursors.head() <= last;
        let Some(items) = items else {
            let _in_serial_set = self.pool.placement.visit(Side::Serial);
            self.drain(&*engine, rights.generation, &may_stay);
            return true;
        };

        let oldest_only = !self.may_run_ahead(role);
        let seated = !oldest_only && self.is_warm();
        if seated {
            // Before looking for a lane, so that a worker gives one up.
            self.take_seat(role);
        }
        let Some(mut lane) = self.take_lane() else {
            return false;
        };
        if seated {
            self.seats.set_running(role, true);
        }
        let in_parallel_set = self.pool.placement.visit(Side::Parallel);
        let first = self.run_batch(
            &*engine,
            &mut lane,
            items,
            rights.generation,
            Runner::Caller { oldest_only },
        );
        drop((lane, in_parallel_set));
        if seated {
            self.take_seat(role);
            self.seats.set_running(role, false);
        }
        self.pass_on();
        if let Some(first) = first {
            let here = Rights {
                generation: rights.generation,
                ..self.pool.placement.rights()
            };
            self.finished(first, Some((&*engine, here)), &may_stay);
        }
        true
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
}

#[cfg(feature = "futures")]
impl Registration {
    pub(crate) fn new(flow: Arc<Flow>) -> Self {
        Self { flow, armed: None }
    }

    /// The async form of [`Flow::wait`]. It neither spins nor helps.
    pub(crate) fn poll(&mut self, until: Until, waker: &Waker) -> std::task::Poll<()> {
        let again = self.cancel();
        if !self.flow.has_come(until) {
            self.armed = Some((until, self.flow.arm(until, again, false, waker.clone())));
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
