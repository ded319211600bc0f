//! Finding threads for unclaimed items, and running them in batches.

use super::wait::NEW_ITEM;
use super::{Attention, Engine, Flow, Role};
use crate::pool::{Duty, Job, Placement, Rights};
use crate::raw::lanes::Lane;
use crate::raw::signal::TOP;
use crate::raw::staffing::Need;
use cpukit::clock::{self, MICROSECOND};
use cpukit::sync::{Relaxed, store_load_fence};
use cpukit::thread::thread_cell;
use std::ops::Range;
use std::sync::Arc;

/// How long a worker keeps to one pipeline while others wait.
const TURN: u64 = 100 * MICROSECOND;
/// About how long a sleeping worker takes to arrive.
const WAKE_UP: u64 = 20 * MICROSECOND;
/// Fewer items than this are run one by one, unless the monitor is already awake.
const WORTH_WATCHING: u64 = 32;
/// Lets a streaming producer get ahead, so that the two do not fight over each cache line.
const GATHER_PAUSE: u64 = MICROSECOND;

thread_cell!(LAST_LANE: usize = 0);

impl Job for Flow {
    fn run(self: Arc<Self>, duty: Duty, generation: u64) {
        match duty {
            Duty::Serial => self.serve_hand_off(generation),
            _ => self.work(generation),
        }
    }

    fn node(&self) -> Option<usize> {
        self.origin.node()
    }
}

impl Flow {
    /// Items from here on may not start yet.
    pub(super) fn frontier(&self) -> u64 {
        let reach = match (&self.budget, self.shape.fixed_window) {
            (Some(budget), _) if budget.is_spent() => 1,
            (_, Some(_)) => return self.stop_position(),
            (_, None) => self.pace.reach(
                self.threads() as u64,
                self.pool.cpus() as u64,
                self.waits_for_sink(),
            ),
        };
        (self.cursors.head() + reach).min(self.stop_position())
    }

    /// Whether the head is held up by the sink or the consumer's own work, not by an item.
    fn waits_for_sink(&self) -> bool {
        let busy = if self.shape.has_sink {
            !self.reorder.is_free()
        } else {
            !self.seats.is_running(Role::Consumer)
        };
        busy && self.cursors.is_finished(self.cursors.head())
    }

    /// From the oldest unclaimed item to the last that may start, unless that is nothing.
    pub(super) fn claimable(&self) -> Option<Range<u64>> {
        let Range { start, end } = self.cursors.unclaimed();
        if start >= end.min(self.stop_position()) {
            return None;
        }
        let mut frontier = self.frontier();
        if start >= frontier {
            self.held_back.store(true, Relaxed);
            // Pairs with the fence in `head_moved`.
            store_load_fence();
            frontier = self.frontier();
        }
        (start < frontier).then_some(start..end.min(frontier))
    }

    fn has_work_for_a_thread(&self) -> bool {
        self.claimable().is_some() && self.cursors.has_free_lane()
    }

    pub(super) fn worker_limit(&self) -> usize {
        let threads = self.threads();
        threads.min(
            threads
                .max(self.pool.cpus())
                .saturating_sub(self.seats.occupied()),
        )
    }

    /// Whether the pipeline's other threads leave a CPU for one that waits. Without one, spinning
    /// would slow down the very work that it waits for.
    pub(super) fn has_spare_cpu(&self, role: Option<Role>) -> bool {
        if cfg!(loom) {
            // Nothing spins there, and these loads would multiply the interleavings.
            return false;
        }
        let own_seat = role.is_some_and(|role| self.seats.is_taken(role));
        self.staffing.engaged() + self.seats.occupied() < self.pool.cpus() + usize::from(own_seat)
    }

    /// Calls a worker if there is work for one, and none is about to look. Follows a fence.
    pub(crate) fn call_worker(self: &Arc<Self>) {
        self.engage(Need {
            limit: self.worker_limit(),
            urgent: false,
        });
    }

    fn engage(self: &Arc<Self>, need: Need) {
        if self.staffing.is_short(need)
            && self.has_work_for_a_thread()
            && self.staffing.try_engage(need)
        {
            self.pool.check_process();
            self.gauges.counters.worker_calls.fetch_add(1, Relaxed);
            if !self.pool.workers.push(self.clone()) {
                self.stand_in_for_worker();
            } else if self.pool.workers.is_starved() {
                // Pairs with the fence in `Signal::arm`.
                store_load_fence();
                self.wake_callers();
            }
        }
    }

    /// No worker could be started, so the thread that called for one makes its visit.
    #[cold]
    fn stand_in_for_worker(self: &Arc<Self>) {
        if self.cursors.has_lane_held_here() {
            // It passes the work on when it leaves that lane.
            let _ = self.staffing.leave(true);
        } else {
            self.work(self.pool.placement.generation());
        }
    }

    #[inline]
    pub(crate) fn announce_if_asked(self: &Arc<Self>, seq: u64) {
        if self.attention.has_any(Attention::ANNOUNCE) {
            self.announce(seq);
        }
    }

    /// Finds a thread for the item that was just published.
    fn announce(self: &Arc<Self>, seq: u64) {
        // Pairs with the fences in `Staffing`, `pass_on` and `Signal::arm`.
        // Beyond loom: it takes the light barrier just before this for a full fence. See
        // `a_submit_that_races_the_workers_sleep_is_never_left_waiting`.
        store_load_fence();
        let limit = self.worker_limit();
        // A worker that is waiting in the queue is not late, and another would wait behind it.
        let urgent = self.staffing.engaged() < limit
            && !self.pool.workers.is_starved()
            && self.lateness.is_late(self.cursors.unclaimed().start);
        let need = Need { limit, urgent };
        if self.consumer.is_armed_for(NEW_ITEM) || self.staffing.is_short(need) {
            if !Placement::is_crew_thread() {
                self.origin.move_here();
            }
            self.crowding.waking(|| {
                // A consumer that waits for this very item saves a wake-up by running it.
                if !(self.consumer.reach(NEW_ITEM) && self.cursors.head() == seq) {
                    self.engage(need);
                }
            });
        }
    }

    pub(super) fn nap_if_crowding(&self) -> bool {
        self.crowding.nap(|| self.cursors.tail())
    }

    /// Provides for the items that a runner has just left unclaimed, having seen `seen` beyond its
    /// first.
    fn share(self: &Arc<Self>, seen: u64) {
        let soon_done = self.can_be_watched() && self.pace.costs_under(WAKE_UP / (seen + 1));
        if !soon_done {
            self.call_worker();
        } else if !self.is_watched() && self.claimable().is_some() {
            // They can wait for this runner, if the monitor checks that it comes back.
            self.ensure_watched();
        }
    }

    /// Offers what is left to everyone else.
    pub(super) fn pass_on(self: &Arc<Self>) {
        // Pairs with the fences in `announce` and `Signal::arm`.
        store_load_fence();
        self.call_worker();
        self.wake_callers();
    }

    /// The workers may all be stuck in stages that wait for these callers.
    fn wake_callers(&self) {
        let callers_sleep = self.room.is_armed_for(TOP) || self.consumer.is_armed_for(NEW_ITEM);
        if callers_sleep && self.has_work_for_a_thread() {
            self.room.reach(TOP);
            self.consumer.reach(NEW_ITEM);
        }
    }

    pub(super) fn take_lane(&self) -> Option<Lane<'_>> {
        let lane = self.cursors.take_lane(LAST_LANE.with(|last| last.get()))?;
        LAST_LANE.with(|last| last.set(lane.index()));
        Some(lane)
    }

    /// A worker's visit, from the queue until there is nothing more for it.
    fn work(self: &Arc<Self>, generation: u64) {
        let mut searching = true;
        let engine = self.engine();
        if let Some((engine, mut lane)) =
            engine.as_deref().and_then(|e| Some((e, self.take_lane()?)))
        {
            let rights = Rights {
                generation,
                ..self.pool.placement.rights()
            };
            self.take_turn(engine, &mut lane, rights, &mut searching);
        }
        if self.staffing.leave(searching) {
            self.attention.raise(Attention::ANNOUNCE);
        }
        self.pass_on();
    }

    fn take_turn(
        self: &Arc<Self>,
        engine: &dyn Engine,
        lane: &mut Lane<'_>,
        rights: Rights,
        searching: &mut bool,
    ) {
        let turn_ends = clock::now() + TURN;
        let may_stay = || !self.pool.workers.is_starved() || clock::now() < turn_ends;
        loop {
            if let Some(items) = self.claimable() {
                let runner = Runner::Worker { searching };
                if let Some(first) = self.run_batch(engine, lane, items, rights.generation, runner)
                {
                    self.finished(first, Some((engine, rights)), &may_stay);
                }
            } else if self.is_over() || self.pool.workers.is_starved() {
                return;
            } else {
                if !std::mem::replace(searching, true) {
                    self.staffing.start_searching();
                }
                let found = clock::spin_until(|| self.claimable().is_some() || self.is_over());
                if !found && !self.nap_if_crowding() {
                    return;
                }
            }
            let surplus = self.staffing.engaged() > self.worker_limit();
            if surplus || !may_stay() || self.pool.placement.generation() != rights.generation {
                return;
            }
        }
    }

    fn batch_size(&self, available: u64) -> u64 {
        if !(self.is_watched() || (available >= WORTH_WATCHING && self.can_be_watched())) {
            return 1;
        }
        let fair_share = self.gauges.window.load(Relaxed) / (2 * self.threads() as u64);
        self.pace.batch().min(fair_share).max(1)
    }

    /// Claims and runs one batch from `items`. Returns its first item, if it started any.
    pub(super) fn run_batch(
        self: &Arc<Self>,
        engine: &dyn Engine,
        lane: &mut Lane<'_>,
        items: Range<u64>,
        generation: u64,
        runner: Runner<'_>,
    ) -> Option<u64> {
        let available = items.end - items.start;
        let (most, mut below) = (self.batch_size(available), items.end);
        let oldest_only = matches!(runner, Runner::Caller { oldest_only: true });
        if available < most / 4 && !oldest_only && !self.attention.has_any(Attention::ANNOUNCE) {
            clock::pause(GATHER_PAUSE);
            below = self.frontier();
        }
        let (index, began) = (lane.index(), clock::now());
        let claim = lane.claim(most, below, began)?;
        let Range { start, end } = claim.remaining();
        // A stop from now on interrupts the batch.
        if self.pool.placement.generation() != generation || end > self.stop_position() {
            return None;
        }
        if end - start > 1 {
            self.ensure_watched();
        }
        let by_caller = matches!(runner, Runner::Caller { .. });
        if let Runner::Worker {
            searching: searching @ true,
        } = runner
        {
            *searching = false;
            self.staffing.stop_searching();
        }
        self.share(items.end.saturating_sub(start + 1));
        let started = engine.run(index, claim);
        (started > 0).then(|| {
            self.pace
                .record(index, started, clock::now() - began, by_caller);
            start
        })
    }
}

pub(super) enum Runner<'a> {
    Worker { searching: &'a mut bool },
    Caller { oldest_only: bool },
}
