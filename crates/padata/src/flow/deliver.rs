//! Getting finished results to the sink or the consumer.

use super::wait::NEW_RESULT;
use super::{Delivered, Engine, Flow};
use crate::pool::{Duty, Job, Rights, Side};
use crate::raw::signal::TOP;
use cpukit::clock;
use cpukit::sync::{Relaxed, store_load_fence};
use std::sync::Arc;

/// A hand-off, as a job for a worker.
struct Errand(Arc<Flow>);

impl Job for Errand {
    fn run(self: Arc<Self>, _: Duty, generation: u64) {
        let _in_serial_set = self.0.pool.placement.visit(Side::Serial);
        self.0.serve_hand_off(generation);
    }
}

impl Flow {
    /// Whether the next result is ready.
    pub(crate) fn is_deliverable(&self) -> bool {
        let head = self.cursors.head();
        self.cursors.is_finished(head) && head < self.stop_position()
    }

    pub(super) fn needs_drainer(&self) -> bool {
        self.shape.has_sink && self.reorder.is_free() && self.is_deliverable()
    }

    /// Follows the finishing of items from `first` on. A thread with no `runner` runs no sink.
    pub(crate) fn finished(
        self: &Arc<Self>,
        first: u64,
        runner: Option<(&dyn Engine, Rights)>,
        may_stay: &dyn Fn() -> bool,
    ) {
        // Pairs with this fence on the thread that finishes the item before, and `Signal::arm`.
        store_load_fence();
        let behind_another =
            first > 0 && !self.cursors.is_finished(first - 1) && self.cursors.head() < first;
        if behind_another {
            return;
        }
        match runner {
            _ if !self.shape.has_sink => self.wake_consumer(),
            Some((engine, rights)) if rights.serial => {
                self.drain(engine, rights.generation, may_stay)
            }
            _ => self.hand_off(),
        }
    }

    pub(super) fn wake_consumer(&self) {
        if self.consumer.is_armed_for(NEW_RESULT) && self.is_deliverable() {
            self.consumer.reach(NEW_RESULT);
        }
    }

    /// Delivers what is finished, or leaves it to the thread that is delivering. Never waits.
    pub(super) fn drain(
        self: &Arc<Self>,
        engine: &dyn Engine,
        generation: u64,
        may_stay: &dyn Fn() -> bool,
    ) {
        let Some(mut draining) = self.reorder.request() else {
            return;
        };
        loop {
            let delivered = engine.deliver(generation);
            self.head_moved();
            if delivered == Delivered::All {
                match draining.try_release() {
                    Ok(()) => return,
                    Err(asked_again) => draining = asked_again,
                }
            }
            if delivered == Delivered::Misplaced || !may_stay() {
                draining.abandon();
                return self.hand_off();
            }
        }
    }

    /// Wakes whatever was waiting for the window.
    pub(crate) fn head_moved(self: &Arc<Self>) {
        // Pairs with the fences in `Signal::arm`, `claimable` and `stop`.
        store_load_fence();
        if self.room.advance(self.cursors.head()) && self.room.is_armed_for(TOP) {
            // Some were passed over, for others who may not use the room.
            self.ensure_watched();
        }
        if self.held_back.load(Relaxed) {
            self.held_back.store(false, Relaxed);
            self.pass_on();
        }
        self.release_if_abandoned();
    }

    /// Has a serial thread deliver. If none can be started, a worker does, or else this thread.
    pub(super) fn hand_off(self: &Arc<Self>) {
        if self.hand_off.ask() && !self.pool.serial.push(self.clone()) {
            self.has_used_errands.store(true, Relaxed);
            if !self.pool.workers.push(Arc::new(Errand(self.clone()))) {
                return self.serve_hand_off(self.pool.placement.generation());
            }
        }
        if self.is_hand_off_queued() {
            // Those threads may all be waiting, in other stages, for room in this pipeline.
            store_load_fence();
            self.room.reach(TOP);
        }
    }

    /// Whether a hand-off may have no thread on its way.
    pub(super) fn is_hand_off_queued(&self) -> bool {
        self.pool.serial.is_starved()
            || (self.has_used_errands.load(Relaxed) && self.pool.workers.is_starved())
    }

    pub(super) fn serve_hand_off(self: &Arc<Self>, generation: u64) {
        let Some(engine) = self.engine() else { return };
        let may_stay =
            || !self.pool.serial.is_starved() && self.pool.placement.generation() == generation;
        // While the flag stays up, finishing an item costs its thread no wake-up.
        while !cfg!(loom)
            && may_stay()
            && (self.needs_drainer()
                || (self.has_spare_cpu(None) && clock::spin_until(|| self.needs_drainer())))
        {
            self.drain(&*engine, generation, &may_stay);
        }
        self.hand_off.accept();
        self.drain(&*engine, generation, &may_stay);
    }
}
