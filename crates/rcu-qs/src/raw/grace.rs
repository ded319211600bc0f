//! Begins epochs, and finds out which of them every reader has passed.
//!
//! Any thread may look, and what it learns serves every other. That is how waiters share a grace
//! period, and a `membarrier` call.

use super::slot::{EPOCH_STEP, Epoch, FIRST_EPOCH, Slot, Standing};
use super::{local, registry};
use crate::stats::COUNTERS;
use cpukit::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release, shared_static, store_load_fence};
use crossbeam_utils::CachePadded;

type SharedEpoch = CachePadded<AtomicU64>;

shared_static!(BEGUN: SharedEpoch = CachePadded::new(AtomicU64::new(FIRST_EPOCH)));
// A `Reader` that has not seen this epoch is flagged as holding up a grace period.
shared_static!(FLAGGED: SharedEpoch = CachePadded::new(AtomicU64::new(FIRST_EPOCH)));
// Begun before a `membarrier` call that has returned. That call's fence and `poll`'s order it.
shared_static!(FLUSHED: SharedEpoch = CachePadded::new(AtomicU64::new(FIRST_EPOCH)));
shared_static!(PASSED: SharedEpoch = CachePadded::new(AtomicU64::new(FIRST_EPOCH)));

#[inline]
pub(crate) fn epoch() -> Epoch {
    BEGUN.load(Acquire)
}

/// Whoever sees the new epoch, even as a flag, sees what was unlinked before it and before earlier ones.
pub(crate) fn begin() -> Epoch {
    BEGUN.fetch_add(EPOCH_STEP, AcqRel) + EPOCH_STEP
}

/// Instead of `fetch_max`, whose ordering ThreadSanitizer does not see.
fn raising_to(epoch: Epoch) -> impl Fn(Epoch) -> Option<Epoch> {
    move |present| (present < epoch).then_some(epoch)
}

pub(crate) fn flag_readers(target: Epoch) {
    let _ = FLAGGED.try_update(Release, Relaxed, raising_to(target));
}

#[inline]
pub(crate) fn flagged() -> Epoch {
    FLAGGED.load(Acquire)
}

/// The latest epoch that every reader is known to have passed.
pub(crate) fn passed() -> Epoch {
    PASSED.load(Acquire)
}

/// Whether every reader has passed `target`. If they are `overdue`, flags and interrupts them.
pub(crate) fn is_over(target: Epoch, overdue: impl FnOnce() -> bool) -> bool {
    let Err(holdout) = poll(target) else {
        return true;
    };
    if !overdue() {
        return false;
    }
    if flagged() < target {
        flag_readers(epoch());
    }
    matches!(holdout, Standing::Silent(_)) && flush() && poll(target).is_ok()
}

/// Fails with the standing of the first slot that has not passed `target`.
fn poll(target: Epoch) -> Result<(), Standing> {
    if passed() >= target {
        return Ok(());
    }
    let (mut reached, flushed) = (epoch(), FLUSHED.load(Relaxed));
    // Pairs with the fence that follows a reader's store, and the one in `Slot::stop_fencing`.
    store_load_fence();
    for slot in registry::slots() {
        let standing = slot.standing();
        reached = reached.min(progress(slot, standing, flushed));
        if reached < target {
            return Err(standing);
        }
    }
    if PASSED
        .try_update(Release, Relaxed, raising_to(reached))
        .is_ok()
    {
        COUNTERS.grace_periods.fetch_add(1, Relaxed);
    }
    Ok(())
}

fn progress(slot: &Slot, standing: Standing, flushed: Epoch) -> Epoch {
    match standing {
        Standing::Reading(began) => began,
        Standing::Silent(seen)
            if local::own_unfenced().is_none_or(|own| !std::ptr::eq(own, slot)) =>
        {
            seen.max(flushed)
        }
        _ => Epoch::MAX,
    }
}

/// Returns false if the kernel refuses.
fn flush() -> bool {
    let begun = epoch();
    let flushed = cpukit::barrier::heavy();
    if flushed {
        FLUSHED.fetch_max(begun, Relaxed);
        COUNTERS.membarriers.fetch_add(1, Relaxed);
    }
    flushed
}

/// The slots that have not passed `target`, each with the epoch that it has reached. If they are
/// `overdue`, those that only seem not to have are cleared first.
pub(crate) fn holdouts(
    target: Epoch,
    overdue: bool,
) -> impl Iterator<Item = (&'static Slot, Epoch)> {
    let behind = move || {
        let flushed = FLUSHED.load(Relaxed);
        let reached = move |slot: &'static Slot| (slot, progress(slot, slot.standing(), flushed));
        registry::slots()
            .map(reached)
            .filter(move |&(_, reached)| reached < target)
    };
    if overdue && behind().any(|(slot, _)| slot.reading_since().is_none()) {
        flush();
    }
    behind()
}

/// The addresses that guards hold. One scan serves every list whose epochs had passed by then.
#[derive(Default)]
pub(crate) struct Hazards {
    passed: Epoch,
    addresses: Vec<usize>,
}

impl Hazards {
    /// In order. Complete for values that were unlinked before `epoch`, which must have passed.
    pub(crate) fn covering(&mut self, epoch: Epoch) -> &[usize] {
        if self.passed < epoch {
            self.passed = passed();
            self.addresses = Vec::from_iter(registry::slots().flat_map(Slot::protected));
            self.addresses.sort_unstable();
        }
        &self.addresses
    }
}
