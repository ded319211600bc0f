//! What one reader shows to writers. Only the thread that is using a slot writes its words.

use cpukit::sync::{Acquire, AtomicBool, AtomicU64, Relaxed, Release, store_load_fence};
use cpukit::thread::thread_cell;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread::Thread;

/// The low byte of an epoch is always 1. So as it stands, an epoch is both a section of depth one
/// and a hazard that is free.
pub(crate) type Epoch = u64;

pub(crate) const FIRST_EPOCH: Epoch = 1;
pub(crate) const EPOCH_STEP: u64 = 1 << 8;
const DEPTH: u64 = EPOCH_STEP - 1;
/// One is kept for taking a reference count.
pub(crate) const HAZARDS: usize = 5;

/// The address of a value that is being read, which is even, or else the last epoch seen.
pub(crate) struct Hazard(AtomicU64);

impl Hazard {
    #[inline]
    pub(crate) fn is_free(&self) -> bool {
        self.0.load(Relaxed) & 1 == 1
    }

    #[inline]
    pub(crate) fn set(&self, address: usize) {
        // A writer that sees this instead of the clearing before it must be ordered as well.
        self.0.store(address as u64, Release);
    }

    #[inline]
    pub(crate) fn clear(&self, seen: Epoch) {
        self.0.store(seen, Release);
    }

    fn read(&self) -> Result<Epoch, usize> {
        let word = self.0.load(Acquire);
        if word & 1 == 1 {
            Ok(word)
        } else {
            Err(word as usize)
        }
    }
}

/// How far a slot is known to have got.
#[derive(Clone, Copy)]
pub(crate) enum Standing {
    /// In a section that began in this epoch.
    Reading(Epoch),
    /// Idle as far as can be seen, and has seen this epoch. It may have begun a section since.
    Silent(Epoch),
    Idle,
}

/// A scan reads only the first cache line.
#[repr(C, align(128))]
pub(crate) struct Slot {
    /// The epoch that the outermost section began in, with the depth as its low byte.
    section: AtomicU64,
    pub(crate) hazards: [Hazard; HAZARDS],
    /// Fixed before the slot is published.
    pub(super) next: AtomicPtr<Slot>,
    /// Whether its thread relies on `membarrier`.
    unfenced: AtomicBool,
    claimed: AtomicBool,
    /// The last thread to claim it, which may be reading through it still.
    user: AtomicUsize,
    thread: Mutex<Option<Thread>>,
}

impl Slot {
    pub(super) fn new_claimed() -> Self {
        Self {
            section: AtomicU64::new(0),
            hazards: std::array::from_fn(|_| Hazard(AtomicU64::new(FIRST_EPOCH))),
            next: AtomicPtr::default(),
            unfenced: AtomicBool::new(false),
            claimed: AtomicBool::new(true),
            user: AtomicUsize::new(0),
            thread: Mutex::new(None),
        }
    }

    /// Fails while a read that outlived the last claim is still open.
    pub(super) fn try_claim(&self) -> bool {
        if self.claimed.load(Relaxed) || self.claimed.swap(true, Acquire) {
            return false;
        }
        let unused = self.reading_since().is_none() && self.protected().next().is_none();
        if !unused {
            self.claimed.store(false, Release);
        }
        unused
    }

    pub(super) fn sign(&self, thread: Option<Thread>) {
        self.user.store(this_thread(), Relaxed);
        *self.thread.lock().unwrap_or_else(PoisonError::into_inner) = thread;
    }

    /// Reads that are open stay protected, but no more may begin.
    pub(crate) fn give_up(&self) {
        self.unfenced.store(false, Release);
        self.claimed.store(false, Release);
        super::registry::note_vacancy();
    }

    /// In a forked child, for a thread that did not come with it.
    pub(super) fn abandon(&self) {
        self.section.store(0, Relaxed);
        self.hazards
            .iter()
            .for_each(|hazard| hazard.clear(FIRST_EPOCH));
        self.unfenced.store(false, Relaxed);
        self.claimed.store(self.thread.try_lock().is_err(), Relaxed);
    }

    pub(super) fn stop_fencing(&self) {
        self.unfenced.store(true, Relaxed);
        // Pairs with the fence in `grace::poll`.
        store_load_fence();
    }

    pub(crate) fn is_used_here(&self) -> bool {
        self.user.load(Relaxed) == this_thread()
    }

    pub(crate) fn thread(&self) -> Option<Thread> {
        self.thread.try_lock().ok()?.clone()
    }

    #[inline]
    pub(super) fn is_outside(&self) -> bool {
        self.section.load(Relaxed) & DEPTH == 0
    }

    /// Begins an outermost section, or ends one and begins the next.
    #[inline]
    pub(crate) fn enter(&self, seen: Epoch) {
        self.section.store(seen, Release);
    }

    /// Fails if sections are nested as deeply as they can be.
    pub(super) fn try_nest(&self) -> bool {
        let word = self.section.load(Relaxed);
        (word & DEPTH < DEPTH)
            .then(|| self.section.store(word + 1, Release))
            .is_some()
    }

    #[inline]
    pub(crate) fn leave(&self) {
        self.section.store(self.section.load(Relaxed) - 1, Release);
    }

    pub(crate) fn reading_since(&self) -> Option<Epoch> {
        let word = self.section.load(Acquire);
        (word & DEPTH != 0).then_some(word & !DEPTH | 1)
    }

    pub(crate) fn protected(&self) -> impl Iterator<Item = usize> {
        self.hazards.iter().filter_map(|hazard| hazard.read().err())
    }

    pub(super) fn standing(&self) -> Standing {
        // These vouch for the section word, so they are read before it.
        let seen = self.unfenced.load(Acquire).then(|| {
            let seen = self.hazards.iter().filter_map(|hazard| hazard.read().ok());
            seen.fold(FIRST_EPOCH, Epoch::max)
        });
        let word = self.section.load(Acquire);
        match (word & DEPTH, word & !DEPTH | 1, seen) {
            (1.., began, _) => Standing::Reading(began),
            (0, began, Some(seen)) => Standing::Silent(seen.max(began)),
            (0, _, None) => Standing::Idle,
        }
    }
}

/// Never reused, unlike an address, so that no thread takes a dead one's leaked read for its own.
fn this_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_cell!(NUMBER: usize = 0);
    NUMBER.with(|number| {
        if number.get() == 0 {
            number.set(NEXT.fetch_add(1, Relaxed));
        }
        number.get()
    })
}
