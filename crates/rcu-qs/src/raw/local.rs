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
thread_cell!(READS: u32 = 0);

/// Gives up the thread's slot when the thread ends.
struct Tenancy(Cell<Option<&'static Slot>>);

impl Tenancy {
    fn slot(&self) -> &'static Slot {
        let slot =
            (self.0.get()).unwrap_or_else(|| registry::claim(None, Some(std::thread::current())));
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
    if let Some(slot) = own_unfenced() {
        return begin(slot, barrier::free);
    }
    let Ok(slot) = TENANCY.try_with(Tenancy::slot) else {
        // The thread is ending, so this read gets a slot to itself.
        let slot = registry::claim(None, None);
        let begun = begin(slot, store_load_fence);
        slot.give_up();
        return begun;
    };
    let reads = READS.with(|reads| reads.replace(reads.get().saturating_add(1)));
    let may_stop_fencing = (reads >= FENCED_READS || barrier::is_free()) && MEMBARRIER.commit();
    if may_stop_fencing && barrier::is_free() {
        slot.stop_fencing();
        UNFENCED.with(|unfenced| unfenced.set(Some(slot)));
        return begin(slot, barrier::free);
    } else if may_stop_fencing {
        barrier::accelerate();
    }
    begin(slot, store_load_fence)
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
        TENANCY.with(Tenancy::end);
        enter_slowly()
    })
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

/// The slots that the calling thread may be reading through.
pub(crate) fn slots() -> impl Iterator<Item = &'static Slot> {
    registry::slots().filter(|slot| slot.is_used_here())
}

/// Whether the calling thread has a section or an online reader.
pub(crate) fn is_holding_up() -> bool {
    slots().any(|slot| slot.reading_since().is_some())
}

pub(crate) fn has_a_guard() -> bool {
    slots().any(|slot| slot.protected().next().is_some())
}
