//! The two ways of reading that cover every cell at once, and so hold up grace periods.

#![expect(unsafe_code)]

use crate::cell::Readable;
use crate::raw::slot::{Epoch, Slot};
use crate::raw::{grace, local, registry};
use cpukit::sync::store_load_fence;
use cpukit::thread::thread_cell;
use std::fmt;
use std::marker::PhantomData;

type StaysOnItsThread = PhantomData<*const ()>;

/// Keeps every value that is read through it, from any number of cells, until it is dropped.
///
/// Sections need no set-up. Keep them short: while one is open, nothing that is replaced anywhere can
/// be dropped. Those that nest or overlap on a thread count as one, until the last of them ends.
///
/// ```
/// let (low, high) = (rcu_qs::Rcu::new(1), rcu_qs::Rcu::new(9));
/// let section = rcu_qs::Section::new();
/// assert_eq!(section.get(&high) - section.get(&low), 8);
/// ```
#[doc(alias = "rcu_read_lock", alias = "pin")]
#[must_use]
pub struct Section(&'static Slot, StaysOnItsThread);

impl Section {
    /// Begins a section.
    #[inline]
    pub fn new() -> Self {
        Self(local::enter(), PhantomData)
    }

    /// The cell's present value: `&T`, or `Option<&T>` for an optional cell.
    #[doc(alias = "rcu_dereference")]
    #[inline]
    pub fn get<'a, C: Readable>(&'a self, cell: &'a C) -> C::Ref<'a> {
        // SAFETY: the section is open while it is borrowed.
        unsafe { cell.load() }
    }
}

impl Drop for Section {
    #[inline]
    fn drop(&mut self) {
        self.0.leave();
    }
}

thread_cell!(LAST_READERS_SLOT: Option<&'static Slot> = None);

/// Reads with a plain load, for a thread that has a loop in which to call
/// [`quiescent`](Self::quiescent).
///
/// It keeps everything that it has read until then. One that neither reports nor goes
/// [`offline`](Self::offline) holds up every grace period, even while its thread sleeps.
///
/// ```
/// let limit = rcu_qs::Rcu::new(100);
/// let mut reader = rcu_qs::Reader::new();
/// for request in 0..10 {
///     assert!(request < *reader.get(&limit));
///     reader.quiescent();
/// }
/// reader.offline(rcu_qs::synchronize)?;
/// # Ok::<(), rcu_qs::WaitError>(())
/// ```
#[doc(alias = "qsbr")]
#[must_use]
pub struct Reader {
    /// Its own, so that it is independent of the thread's sections and other readers.
    slot: &'static Slot,
    seen: Epoch,
    thread: StaysOnItsThread,
}

impl Reader {
    /// Starts online.
    #[inline]
    pub fn new() -> Self {
        let slot = Self::claim_slot();
        Self {
            slot,
            seen: come_online(slot),
            thread: PhantomData,
        }
    }

    fn claim_slot() -> &'static Slot {
        let slot = registry::claim(
            LAST_READERS_SLOT.with(|last| last.get()),
            cpukit::thread::current(),
        );
        LAST_READERS_SLOT.with(|last| last.set(Some(slot)));
        slot
    }

    /// The cell's present value: `&T`, or `Option<&T>` for an optional cell.
    #[inline]
    pub fn get<'a, C: Readable>(&'a self, cell: &'a C) -> C::Ref<'a> {
        // SAFETY: the reader is online, and cannot report or go offline while it is borrowed.
        unsafe { cell.load() }
    }

    /// Lets go of everything read so far. It reports that only if this reader is flagged as holding
    /// up a grace period, and otherwise costs one load.
    #[doc(alias = "cond_resched")]
    #[inline]
    pub fn quiescent(&mut self) {
        let flagged = grace::flagged();
        if flagged > self.seen {
            rarely();
            self.report_having_seen(flagged);
        }
    }

    /// Like [`quiescent`](Self::quiescent), but always reports.
    #[doc(alias = "cond_resched_rcu_qs", alias = "rcu_quiescent_state")]
    #[inline]
    pub fn report_quiescent(&mut self) {
        self.report_having_seen(grace::epoch());
    }

    #[inline]
    fn report_having_seen(&mut self, epoch: Epoch) {
        self.slot.enter(epoch);
        self.seen = epoch;
    }

    /// Holds up nothing while `blocking` runs.
    #[doc(alias = "rcu_thread_offline")]
    #[inline]
    pub fn offline<R>(&mut self, blocking: impl FnOnce() -> R) -> R {
        self.slot.leave();
        let _until_it_returns_or_panics =
            std::mem::DropGuard::new(self, |reader| reader.seen = come_online(reader.slot));
        blocking()
    }
}

fn come_online(slot: &Slot) -> Epoch {
    let seen = grace::epoch();
    slot.enter(seen);
    // Pairs with the fence in `grace::poll`.
    store_load_fence();
    seen
}

impl Drop for Reader {
    #[inline]
    fn drop(&mut self) {
        self.slot.leave();
        self.slot.give_up();
    }
}

impl Default for Section {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl Default for Reader {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Section").finish_non_exhaustive()
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

/// Moves the branch that calls it out of the way of a hot loop.
#[cold]
#[inline]
fn rarely() {}
