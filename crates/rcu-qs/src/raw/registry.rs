//! Every slot there is. Slots are reused and never freed, so a read may outlive its thread.

#![expect(unsafe_code)]

use super::slot::Slot;
use cpukit::sync::{Acquire, AtomicPtr, Relaxed, Release, shared_static};
use std::sync::atomic::AtomicUsize;
use std::thread::Thread;

shared_static!(NEWEST: AtomicPtr<Slot> = AtomicPtr::new(std::ptr::null_mut()));
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: each link is null or a leaked slot, published by the release in `add`.
    let follow = |link: *mut Slot| unsafe { link.as_ref() };
    std::iter::successors(follow(NEWEST.load(Acquire)), move |slot| {
        follow(slot.next.load(Relaxed))
    })
}

pub(crate) fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Tries `favourite` first.
pub(crate) fn claim(favourite: Option<&'static Slot>, thread: Option<Thread>) -> &'static Slot {
    let reused = favourite.filter(|slot| slot.try_claim());
    let slot = (reused.or_else(|| slots().find(|slot| slot.try_claim()))).unwrap_or_else(add);
    slot.sign(thread);
    slot
}

fn add() -> &'static Slot {
    static WATCHING_FORKS: cpukit::fork::ChildHandler = cpukit::fork::ChildHandler::new(in_child);
    extern "C" fn in_child() {
        slots()
            .filter(|slot| !slot.is_used_here())
            .for_each(Slot::abandon);
    }
    WATCHING_FORKS.install();

    let slot: &'static Slot = Box::leak(Box::new(Slot::new_claimed()));
    let link = |older| {
        slot.next.store(older, Relaxed);
        Some(std::ptr::from_ref(slot).cast_mut())
    };
    let _ = NEWEST.fetch_update(Release, Relaxed, link);
    COUNT.fetch_add(1, Relaxed);
    slot
}
