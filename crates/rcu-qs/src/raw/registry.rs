//! Every slot there is. Slots are reused and never freed, so a read may outlive its thread.

#![expect(unsafe_code)]

use super::slot::Slot;
use cpukit::sync::{Acquire, AtomicPtr, Relaxed, Release, shared_static};
use cpukit::thread::thread_cell;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::Thread;

shared_static!(NEWEST: AtomicPtr<Slot> = AtomicPtr::new(std::ptr::null_mut()));
/// Only a hint, which saves a search. Loom needs each run of a model to start alike.
static MAY_HAVE_VACANCY: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// The slots that a thread has ever claimed. Most have one, and need not look at the others.
#[derive(Clone, Copy)]
enum Claimed {
    None,
    One(&'static Slot),
    Several,
}

thread_cell!(CLAIMED: Claimed = Claimed::None);

fn follow(link: *mut Slot) -> Option<&'static Slot> {
    // SAFETY: each link is null or a leaked slot, published by the release in `add`.
    unsafe { link.as_ref() }
}

fn from(first: Option<&'static Slot>) -> impl Iterator<Item = &'static Slot> {
    std::iter::successors(first, |slot| follow(slot.next.load(Relaxed)))
}

pub(crate) fn slots() -> impl Iterator<Item = &'static Slot> {
    from(follow(NEWEST.load(Acquire)))
}

pub(super) fn note_vacancy() {
    if !MAY_HAVE_VACANCY.load(Relaxed) {
        MAY_HAVE_VACANCY.store(true, Relaxed);
    }
}

fn search(start: Option<&'static Slot>) -> Option<&'static Slot> {
    if !(MAY_HAVE_VACANCY.load(Relaxed) || cfg!(loom)) {
        return None;
    }
    let found = from(start).chain(slots()).find(|slot| slot.try_claim());
    if found.is_none() {
        MAY_HAVE_VACANCY.store(false, Relaxed);
    }
    found
}

pub(crate) fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Looks from `start` on, and then at the rest.
pub(crate) fn claim(start: Option<&'static Slot>, thread: Option<Thread>) -> &'static Slot {
    let slot = search(start).unwrap_or_else(add);
    slot.sign(thread);
    CLAIMED.with(|claimed| {
        claimed.set(match claimed.get() {
            Claimed::None => Claimed::One(slot),
            Claimed::One(only) if std::ptr::eq(only, slot) => Claimed::One(slot),
            _ => Claimed::Several,
        })
    });
    slot
}

/// The slots that the calling thread may be reading through.
pub(crate) fn used_here() -> impl Iterator<Item = &'static Slot> {
    let (candidates, most) = match CLAIMED.with(|claimed| claimed.get()) {
        Claimed::None => (from(None), 0),
        Claimed::One(only) => (from(Some(only)), 1),
        Claimed::Several => (from(slots().next()), usize::MAX),
    };
    candidates.take(most).filter(|slot| slot.is_used_here())
}

fn add() -> &'static Slot {
    static WATCHING_FORKS: cpukit::fork::ChildHandler = cpukit::fork::ChildHandler::new(in_child);
    extern "C" fn in_child() {
        slots()
            .filter(|slot| !slot.is_used_here())
            .for_each(Slot::abandon);
        note_vacancy();
    }
    WATCHING_FORKS.install();

    let slot: &'static Slot = Box::leak(Box::new(Slot::new_claimed()));
    let link = |older| {
        slot.next.store(older, Relaxed);
        Some(std::ptr::from_ref(slot).cast_mut())
    };
    let _ = NEWEST.try_update(Release, Relaxed, link);
    COUNT.fetch_add(1, Relaxed);
    slot
}
