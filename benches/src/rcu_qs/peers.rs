//! The other ways of sharing a value that changes, each as its documentation advises for speed.

use super::{Scheme, VALUE, Value, sum_while};
use crossbeam_epoch as epoch;
use crossbeam_utils::CachePadded;
use seize::Guard as _;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub(super) type Peer = (&'static str, Box<dyn Scheme>);

/// Never frees, so it is only a limit.
struct Bare(CachePadded<AtomicPtr<Value>>);

fn boxed() -> *mut Value {
    Box::into_raw(Box::new(VALUE))
}

pub(super) fn bare() -> Peer {
    (
        "a bare pointer",
        Box::new(Bare(AtomicPtr::new(boxed()).into())),
    )
}

impl Scheme for Bare {
    fn read_while(&self, again: &mut dyn FnMut() -> bool) -> u64 {
        // SAFETY: no value is ever freed.
        sum_while(again, || unsafe { (*self.0.load(Acquire)).0[0] })
    }

    fn store(&self, count: u64) {
        (0..count).for_each(|_| self.0.store(boxed(), Release));
    }
}

/// Whether reads take a reference count, and the cell.
struct ArcSwap(bool, CachePadded<arc_swap::ArcSwap<Value>>);

pub(super) fn arc_swap(full: bool) -> Peer {
    (
        "arc-swap",
        Box::new(ArcSwap(full, arc_swap::ArcSwap::from_pointee(VALUE).into())),
    )
}

impl Scheme for ArcSwap {
    fn read_while(&self, again: &mut dyn FnMut() -> bool) -> u64 {
        match self.0 {
            true => sum_while(again, || Arc::as_ref(&self.1.load_full()).0[0]),
            false => sum_while(again, || self.1.load().0[0]),
        }
    }

    fn store(&self, count: u64) {
        (0..count).for_each(|_| self.1.store(Arc::new(VALUE)));
    }
}

struct Kovan(CachePadded<kovan::Atom<Value>>);

pub(super) fn kovan() -> Peer {
    ("kovan", Box::new(Kovan(kovan::Atom::new(VALUE).into())))
}

impl Scheme for Kovan {
    fn read_while(&self, again: &mut dyn FnMut() -> bool) -> u64 {
        sum_while(again, || self.0.load().0[0])
    }

    fn store(&self, count: u64) {
        (0..count).for_each(|_| self.0.store(VALUE));
    }
}

struct Crossbeam(CachePadded<epoch::Atomic<Value>>);

pub(super) fn crossbeam() -> Peer {
    (
        "crossbeam-epoch",
        Box::new(Crossbeam(epoch::Atomic::new(VALUE).into())),
    )
}

impl Scheme for Crossbeam {
    fn read_while(&self, again: &mut dyn FnMut() -> bool) -> u64 {
        // SAFETY: the pointer is never null, and the thread is pinned.
        sum_while(again, || unsafe {
            self.0.load(Acquire, &epoch::pin()).deref().0[0]
        })
    }

    fn store(&self, count: u64) {
        for _ in 0..count {
            let guard = &epoch::pin();
            // SAFETY: the old value has just been unlinked, by this thread alone.
            unsafe { guard.defer_destroy(self.0.swap(epoch::Owned::new(VALUE), AcqRel, guard)) };
        }
    }
}

struct Seize(seize::Collector, CachePadded<AtomicPtr<Value>>);

pub(super) fn seize(batch: usize) -> Peer {
    let collector = seize::Collector::new().batch_size(batch);
    (
        "seize",
        Box::new(Seize(collector, AtomicPtr::new(boxed()).into())),
    )
}

impl Scheme for Seize {
    fn read_while(&self, again: &mut dyn FnMut() -> bool) -> u64 {
        sum_while(again, || {
            let guard = self.0.enter();
            // SAFETY: the pointer is never null, and the guard protects it.
            unsafe { (*guard.protect(&self.1, Acquire)).0[0] }
        })
    }

    fn store(&self, count: u64) {
        // SAFETY: the old value is a box that has just been unlinked, by this thread alone.
        (0..count).for_each(|_| unsafe {
            self.0
                .retire(self.1.swap(boxed(), AcqRel), seize::reclaim::boxed)
        });
    }
}

/// One of liburcu's flavours.
#[derive(Clone, Copy)]
pub(super) struct Urcu {
    name: &'static str,
    read: extern "C" fn(u64, Again, &mut &mut dyn FnMut() -> bool) -> u64,
    store: extern "C" fn(),
    pub(super) synchronize: extern "C" fn(),
}

type Again = extern "C" fn(&mut &mut dyn FnMut() -> bool) -> bool;

macro_rules! flavour {
    ($function:ident, $name:literal, $read:ident, $store:ident, $synchronize:ident) => {
        /// `None` if liburcu is not installed.
        pub(super) fn $function() -> Option<Urcu> {
            #[cfg(have_urcu)]
            {
                #[allow(improper_ctypes, reason = "C only passes the reference back")]
                unsafe extern "C" {
                    safe fn $read(
                        block: u64,
                        again: Again,
                        context: &mut &mut dyn FnMut() -> bool,
                    ) -> u64;
                    safe fn $store();
                    safe fn $synchronize();
                }
                // Gives the cell its first value, so that reading is safe.
                $store();
                Some(Urcu {
                    name: $name,
                    read: $read,
                    store: $store,
                    synchronize: $synchronize,
                })
            }
            #[cfg(not(have_urcu))]
            None
        }
    };
}

flavour!(
    memb,
    "liburcu memb",
    peer_memb_read,
    peer_memb_store,
    peer_memb_synchronize
);
flavour!(
    qsbr,
    "liburcu qsbr",
    peer_qsbr_read,
    peer_qsbr_store,
    peer_qsbr_synchronize
);

impl Urcu {
    pub(super) fn peer(self) -> Peer {
        (self.name, Box::new(self))
    }
}

impl Scheme for Urcu {
    fn read_while(&self, mut again: &mut dyn FnMut() -> bool) -> u64 {
        extern "C" fn ask(again: &mut &mut dyn FnMut() -> bool) -> bool {
            again()
        }
        (self.read)(super::BLOCK, ask, &mut again)
    }

    fn store(&self, count: u64) {
        (0..count).for_each(|_| (self.store)());
    }
}
