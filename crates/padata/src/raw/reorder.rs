//! The reorder lock: a try-lock whose losers leave their work to the holder.
//!
//! Every step is a read-modify-write of one word. So a request comes either before the release,
//! which then fails and sends the holder round again, or after it, and then wins the lock.

use cpukit::sync::{AcqRel, Acquire, AtomicBool, AtomicU8, AtomicUsize, Relaxed, Release};
use cpukit::thread;

const FREE: u8 = 0;
const LOCKED: u8 = 1;
/// Results were published after the holder last began to look.
const AGAIN: u8 = 2;

#[derive(Default)]
pub(crate) struct ReorderLock {
    state: AtomicU8,
    /// The holder's thread id, or zero.
    holder: AtomicUsize,
}

/// Must end with [`try_release`](Self::try_release) or [`abandon`](Self::abandon).
#[must_use]
pub(crate) struct Draining<'a>(&'a ReorderLock);

impl ReorderLock {
    /// Either wins the lock, or makes the holder look again.
    pub(crate) fn request(&self) -> Option<Draining<'_>> {
        let ask = |state| {
            Some(if state == FREE {
                LOCKED
            } else {
                LOCKED | AGAIN
            })
        };
        (self.state.try_update(AcqRel, Relaxed, ask) == Ok(FREE)).then(|| self.hold())
    }

    fn hold(&self) -> Draining<'_> {
        self.holder.store(thread::id(), Relaxed);
        Draining(self)
    }

    pub(crate) fn is_free(&self) -> bool {
        self.state.load(Relaxed) == FREE
    }

    pub(crate) fn is_held_here(&self) -> bool {
        self.holder.load(Relaxed) == thread::id()
    }
}

impl Draining<'_> {
    /// Gives the lock back to the caller if there has been a request since it last asked.
    pub(crate) fn try_release(self) -> Result<(), Self> {
        self.0.holder.store(0, Relaxed);
        let release = |state| Some(if state == LOCKED { FREE } else { LOCKED });
        match self.0.state.try_update(AcqRel, Relaxed, release) {
            Ok(LOCKED) => Ok(()),
            _ => Err(self.0.hold()),
        }
    }

    /// Unlocks regardless. The caller must have another thread request the lock.
    pub(crate) fn abandon(self) {
        self.0.holder.store(0, Relaxed);
        // A swap, so that the next holder also sees what each loser had published.
        self.0.state.swap(FREE, Release);
    }
}

/// Up while another thread has been asked to request the lock, so that it is asked only once.
#[derive(Default)]
pub(crate) struct HandOff(AtomicBool);

impl HandOff {
    /// Returns whether the caller is the one who must find that thread.
    pub(crate) fn ask(&self) -> bool {
        !self.0.swap(true, Release)
    }

    pub(crate) fn is_asked(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Answers everyone who has asked. The caller must then request the lock.
    pub(crate) fn accept(&self) {
        self.0.swap(false, Acquire);
    }
}
