//! What a caller may run while it would otherwise wait.

use super::work::Runner;
use super::{Flow, Role};
use crate::pool::{Placement, Rights, Side};
use cpukit::clock::{MICROSECOND, MILLISECOND};

use cpukit::thread::thread_cell;
use std::ops::Range;
use std::sync::Arc;

/// Above this cost a wake-up is too small a part of an item to be worth a caller's absence.
const HELP_BELOW: u64 = 250 * MICROSECOND;
/// Until this many items or this much work has passed, their cost is too uncertain to bet on.
const WARM_UP_ITEMS: u64 = 256;
const WARM_UP_TIME: u64 = 2 * MILLISECOND;

thread_cell!(
    /// The address of the flow whose source this thread reads.
    FEEDS: usize = 0
);

#[derive(Clone, Copy)]
pub(super) struct Helper {
    role: Role,
    /// What it may run as a matter of course.
    rights: Rights,
    /// It may run anything when no thread is free to. The threads that are not may be in stages
    /// that wait for this one, so every thread of the crate does this, on any instance.
    stands_in: bool,
}

impl Helper {
    pub(super) fn might_run_items(self) -> bool {
        self.rights.parallel || self.stands_in
    }
}

impl Flow {
    /// A feeder need not stand in for its own pipeline, whose consumer does.
    pub(crate) fn become_feeder(&self) {
        FEEDS.with(|feeds| feeds.set(std::ptr::from_ref(self).addr()));
    }

    pub(super) fn helper(&self, role: Role) -> Helper {
        let (here, allowed) = (self.pool.placement.rights(), self.callers_help());
        let rights = Rights {
            parallel: here.parallel && allowed,
            serial: here.serial && allowed,
            ..here
        };
        let is_own_feeder = FEEDS.with(|feeds| feeds.get()) == std::ptr::from_ref(self).addr();
        Helper {
            role,
            rights,
            stands_in: Placement::is_crew_thread() && !is_own_feeder,
        }
    }

    fn is_warm(&self) -> bool {
        let head = self.cursors.head();
        head >= WARM_UP_ITEMS || (head > 0 && !self.pace.costs_under(WARM_UP_TIME / head))
    }

    /// Whether a caller may run items beyond the oldest, which could hold up its real job.
    fn may_run_ahead(&self, role: Role) -> bool {
        self.pace.costs_under(HELP_BELOW) && (role == Role::Producer || self.is_warm())
    }

    fn items_for(&self, helper: Helper) -> Option<Range<u64>> {
        let allowed =
            helper.rights.parallel || (helper.stands_in && self.pool.workers.is_starved());
        let items = allowed.then(|| self.claimable())??;
        if self.may_run_ahead(helper.role) {
            return Some(items);
        }
        (items.start == self.cursors.head()).then_some(items.start..items.start + 1)
    }

    fn has_results_for(&self, helper: Helper) -> bool {
        self.hand_off.is_asked()
            && (helper.rights.serial || (helper.stands_in && self.is_hand_off_queued()))
            && self.needs_drainer()
    }

    pub(super) fn has_chore(&self, helper: Helper) -> bool {
        self.has_results_for(helper)
            || (self.items_for(helper).is_some() && self.cursors.has_free_lane())
    }

    /// Runs one batch, or delivers, on the calling thread. Returns false if there was nothing to
    /// do.
    pub(crate) fn help(self: &Arc<Self>, role: Role) -> bool {
        self.help_as(self.helper(role), true)
    }

    /// With `displace`, a worker is asked to give up its lane if none is free.
    pub(super) fn help_as(self: &Arc<Self>, helper: Helper, displace: bool) -> bool {
        let (role, generation) = (helper.role, helper.rights.generation);
        let delivers = self.has_results_for(helper);
        let items = if delivers {
            None
        } else {
            self.items_for(helper)
        };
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
            self.drain(&*engine, generation, &may_stay);
            return true;
        };

        let oldest_only = !self.may_run_ahead(role);
        let seated = !oldest_only && helper.rights.parallel && self.is_warm();
        let lane = self.take_lane();
        if seated && (displace || lane.is_some()) {
            self.take_seat(role);
        }
        let Some(mut lane) = lane else { return false };
        self.seats.set_running(role, seated);
        let in_parallel_set =
            (!helper.rights.parallel).then(|| self.pool.placement.visit(Side::Parallel));
        let first = self.run_batch(
            &*engine,
            &mut lane,
            items,
            generation,
            Runner::Caller { oldest_only },
        );
        drop((lane, in_parallel_set));
        if seated {
            self.take_seat(role);
            self.seats.set_running(role, false);
        }
        self.pass_on();
        if let Some(first) = first {
            self.finished(first, Some((&*engine, helper.rights)), &may_stay);
        }
        true
    }
}
