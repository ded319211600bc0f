//! The calling thread's slot, and how a read begins on it.

use super::slot::{HAZARDS, Hazard, Slot};
use super::{grace, registry};
use crate::settings::MEMBARRIER;
use cpukit::barrier;
use cpukit::sync::store_load_fence;
use cpukit::thread::{thread_cell, thread_owned};
use std::cell::Cell;

/// A thread that reads less than this never causes `membarrier` to be set up.
const FENCED_READS: u32 = 1000;

thread_owned!(TENANCY: Tenancy = Tenancy(Cell::new(None)));
thread_cell!(
    /// The same slot, once its reads need no fence.
    UNFENCED: Option<&'static Slot> = None
);
thread_cell!(
    /// `None` on a thread that never stops fencing.
    READS: Option<u32> = Some(0)
);

/// Gives up the thread's slot when the thread ends.
struct Tenancy(Cell<Option<&'static Slot>>);

impl Tenancy {
    fn slot(&self) -> &'static Slot {
        let slot =
            (self.0.get()).unwrap_or_else(|| registry::claim(None, cpukit::thread::current()));
        self.0.set(Some(slot));
        slot
    }

    fn end(&self) {
        let _ = UNFENCED.try_with(Cell::take);
        self.0.take().into_iter().for_each(Slot::give_up);
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.end();
    }
}

#[inline]
pub(super) fn own_unfenced() -> Option<&'static Slot> {
    UNFENCED.with(Cell::get)
}

/// Gives `begin` a slot, and the barrier that must follow its store.
fn with_slot<R>(begin: impl FnOnce(&'static Slot, fn()) -> R) -> R {
    let own = own_unfenced().or_else(|| {
        TENANCY
            .try_with(Tenancy::slot)
            .ok()
            .inspect(|slot| count_fenced_read(slot))
    });
    // If the thread is ending, this read gets a slot to itself.
    let slot = own.unwrap_or_else(|| registry::claim(None, None));
    let begun = match own_unfenced() {
        Some(_) => begin(slot, barrier::free),
        None => begin(slot, store_load_fence),
    };
    if own.is_none() {
        slot.give_up();
    }
    begun
}

fn count_fenced_read(slot: &'static Slot) {
    let Some(reads) = READS.with(Cell::get) else {
        return;
    };
    READS.with(|count| count.set(Some(reads.saturating_add(1))));
    let may_stop_fencing = (reads >= FENCED_READS || barrier::is_free()) && MEMBARRIER.commit();
    if may_stop_fencing && barrier::is_free() {
        slot.stop_fencing();
        UNFENCED.with(|unfenced| unfenced.set(Some(slot)));
    } else if may_stop_fencing {
        barrier::accelerate();
    }
}

/// For a thread that is mostly idle, which every grace period would otherwise have to interrupt.
pub(crate) fn always_fence() {
    READS.with(|count| count.set(None));
}

/// Begins a section. The caller must [`leave`](Slot::leave) the slot on this thread.
#[inline]
pub(crate) fn enter() -> &'static Slot {
    match own_unfenced() {
        Some(slot) if slot.is_outside() => {
            slot.enter(grace::epoch());
            barrier::free();
            slot
        }
        _ => enter_slowly(),
    }
}

#[cold]
fn enter_slowly() -> &'static Slot {
    let entered = with_slot(|slot, barrier| {
        if !slot.is_outside() {
            return slot.try_nest().then_some(slot);
        }
        slot.enter(grace::epoch());
        barrier();
        Some(slot)
    });
    entered.unwrap_or_else(|| {
        end_tenancy();
        enter_slowly()
    })
}

/// The thread's next read gets another slot.
pub(crate) fn end_tenancy() {
    TENANCY.with(Tenancy::end);
}

/// The hazard that needs no more than [`barrier::free`], if it is free.
#[inline]
pub(super) fn first_hazard() -> Option<&'static Hazard> {
    let hazard = &own_unfenced()?.hazards[0];
    hazard.is_free().then_some(hazard)
}

/// Gives `protect` a free hazard, its barrier, and whether it must be cleared again at once.
pub(super) fn with_hazard<R>(protect: impl FnOnce(&'static Hazard, fn(), bool) -> R) -> R {
    with_slot(|slot, barrier| {
        let lasting = slot.hazards[..HAZARDS - 1]
            .iter()
            .find(|hazard| hazard.is_free());
        protect(
            lasting.unwrap_or(&slot.hazards[HAZARDS - 1]),
            barrier,
            lasting.is_none(),
        )
    })
}

/// Whether the calling thread has a section or an online reader.
pub(crate) fn is_holding_up() -> bool {
    registry::used_here().any(|slot| slot.reading_since().is_some())
}

pub(crate) fn has_a_guard() -> bool {
    registry::used_here().any(|slot| slot.protected().next().is_some())
}
