//! The shortcuts that need the monitor, and what it does about them on each tick.

use super::wait::NEW_ITEM;
use super::{Attention, Flow, Role};
use crate::pool::{TICK, Watched};

use cpukit::barrier;
use cpukit::sync::{AtomicBool, Mutex, Relaxed, store_load_fence};
use std::sync::Arc;

/// Many times what a batch should take, and short enough to be caught by the next tick.
const OVERDUE: u64 = TICK / 4;
/// Fewer items in a tick than this gain nothing from shortcuts.
const BUSY_ITEMS: u64 = 32;
/// Ending a watch interrupts every running thread, so it outlasts short gaps.
const QUIET_TICKS: u32 = if cfg!(loom) { 1 } else { 4 };

#[derive(Default)]
pub(super) struct Watch {
    on: AtomicBool,
    last_tick: Mutex<LastTick>,
}

#[derive(Default)]
struct LastTick {
    delivered: u64,
    tail: u64,
    quiet_ticks: u32,
}

impl Flow {
    pub(crate) fn can_be_watched(&self) -> bool {
        self.pool.monitor.is_running()
    }

    pub(super) fn is_watched(&self) -> bool {
        self.watch.on.load(Relaxed)
    }

    /// Follows the store that takes a shortcut.
    pub(crate) fn ensure_watched(self: &Arc<Self>) {
        // Pairs with the heavy barrier in `try_end_watch`.
        barrier::light();
        if !self.is_watched() && self.can_be_watched() && !self.watch.on.swap(true, Relaxed) {
            self.pool.monitor.watch(self.clone());
        }
    }

    pub(crate) fn take_seat(self: &Arc<Self>, role: Role) {
        if self.can_be_watched() && self.seats.take(role) {
            self.ensure_watched();
        }
    }

    pub(crate) fn leave_seat(self: &Arc<Self>, role: Role) {
        if self.seats.leave(role) {
            self.pass_on();
        }
    }

    /// Starts a stride of sink calls, which the next tick cuts short.
    pub(crate) fn begin_stride(self: &Arc<Self>) {
        if self.is_stride_overdue() {
            self.stride_overdue.store(false, Relaxed);
        }
        self.ensure_watched();
    }

    #[inline]
    pub(crate) fn is_stride_overdue(&self) -> bool {
        self.stride_overdue.load(Relaxed)
    }

    /// Unless `needs_next`, there may never be another tick.
    pub(crate) fn acknowledge_tick(self: &Arc<Self>, needs_next: bool) {
        self.attention.clear(Attention::TICK);
        if needs_next {
            self.ensure_watched();
        }
    }

    /// Lets the producer publish without a fence, until a thread goes to sleep on its items.
    pub(crate) fn stop_announcing(self: &Arc<Self>) {
        self.attention.clear(Attention::ANNOUNCE);
        self.ensure_watched();
        // Beyond loom: it takes the light barrier just before this for a full fence. The monitor would also
        // make up for it, a tick late. See `a_submit_that_races_the_workers_sleep_is_never_left_waiting`.
        store_load_fence();
        let unstaffed =
            self.staffing.engaged() == 0 && self.worker_limit() > 0 && !self.seats.any_taken();
        if unstaffed || self.consumer.is_armed_for(NEW_ITEM) {
            self.attention.raise(Attention::ANNOUNCE);
        }
    }

    /// Also ends the sink's stride. Returns whether any batch was recalled,
    /// and whether any still has unstarted items.
    fn recall_overdue(&self, now: u64) -> (bool, bool) {
        self.stride_overdue.store(true, Relaxed);
        let recalled = self.cursors.recall(now.saturating_sub(OVERDUE));
        if recalled.batches > 0 {
            self.gauges
                .counters
                .recalls
                .fetch_add(recalled.batches, Relaxed);
            self.pace.restart_batching();
        }
        (recalled.batches > 0, recalled.left_running)
    }

    /// Does whatever a shortcut may have left undone.
    fn rescue(self: &Arc<Self>, head_is_stuck: bool) {
        self.pass_on();
        if head_is_stuck && self.needs_drainer() {
            self.hand_off();
        }
        self.wake_consumer();
    }

    /// Under a weight, only a waiter can tell whether its item fits, so ending the watch wakes them all.
    /// This keeps that to two wake-ups a tick, however many there are.
    fn quiet_ticks_needed(&self) -> u32 {
        match self.attention.has_any(Attention::WEIGH) {
            true => QUIET_TICKS.max((self.room.waiting() / 2) as u32),
            false => QUIET_TICKS,
        }
    }

    fn has_unused_room(&self) -> bool {
        let head = self.cursors.head();
        self.cursors.tail() + self.least_room(self.stride())
            <= head + self.gauges.window.load(Relaxed)
    }

    /// Returns false if a shortcut is in use, and the caller must keep watching.
    fn try_end_watch(self: &Arc<Self>, now: u64) -> bool {
        let both = Attention::ANNOUNCE | Attention::TICK;
        self.watch.on.store(false, Relaxed);
        // Nothing would wake a late sleeper from now on.
        self.room.lower();
        // Pairs with the light barriers in `ensure_watched` and `Producer::push`. Where it is
        // refused, those have been full fences for at least a tick.
        let _ = barrier::heavy();
        let (_, batches_left) = self.recall_overdue(now);
        let in_use = batches_left || self.seats.any_taken() || self.attention.get() & both != both;
        self.rescue(true);
        if self.has_unused_room() {
            self.room.wake_all();
        }
        // If someone else has turned the watch back on, they have queued this pipeline afresh.
        !in_use || self.watch.on.swap(true, Relaxed)
    }
}

impl Watched for Flow {
    fn tick(self: Arc<Self>, now: u64) -> bool {
        if self.is_torn_down() {
            return false;
        }
        let (recalled, batches_left) = self.recall_overdue(now);
        let seat_lapsed = self.seats.expire();
        let unclaimed = self.cursors.unclaimed();
        let (delivered, enough_quiet) = (self.delivered(), self.quiet_ticks_needed());

        let mut last = self.watch.last_tick.lock();
        let streaming = unclaimed.end >= last.tail + BUSY_ITEMS;
        let busy = streaming || delivered >= last.delivered + BUSY_ITEMS;
        let (head_is_stuck, items_are_stale) =
            (delivered == last.delivered, unclaimed.start < last.tail);
        let quiet = !busy && !batches_left && !self.seats.any_taken();
        let quiet_ticks = if quiet { last.quiet_ticks + 1 } else { 0 };
        *last = LastTick {
            delivered,
            tail: unclaimed.end,
            quiet_ticks: if quiet_ticks >= enough_quiet {
                0
            } else {
                quiet_ticks
            },
        };
        drop(last);

        self.attention
            .raise(Attention::TICK | if streaming { 0 } else { Attention::ANNOUNCE });
        if quiet_ticks >= enough_quiet {
            return !self.try_end_watch(now);
        }
        if recalled || seat_lapsed || head_is_stuck || items_are_stale {
            self.rescue(head_is_stuck);
        }
        true
    }
}
