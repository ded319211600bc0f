//! Lends a borrowed closure to `'static` helpers, and takes it back.
//!
//! | State | `work` belongs to | Helpers may |
//! |---|---|---|
//! | Free | nobody | |
//! | Taken | the lender, who writes it | |
//! | Open: taken, with vacancies | everyone, to read | enter, leave |
//! | Closed: taken, with none | those inside, to read | leave |
//!
//! A helper reads `work` only after it has entered, so one that arrives late finds the gate shut or
//! joins whichever job has it now. The lender waits only for those inside.

#![expect(unsafe_code)]

use cpukit::clock::{self, MICROSECOND};
use cpukit::sync::{Acquire, AtomicU32, Condvar, Mutex, Relaxed, Release, UnsafeCell};
use std::ptr::NonNull;

pub(crate) trait Work: Sync {
    /// Seats are numbered from 1, and are different for each helper.
    fn work(&self, seat: usize);
}

#[cfg(all(test, loom))]
impl<F: Fn(usize) + Sync> Work for F {
    fn work(&self, seat: usize) {
        self(seat);
    }
}

const COUNT_BITS: u32 = 15;
pub(crate) const MOST_SEATS: usize = (1 << COUNT_BITS) - 1;

const VACANCIES: u32 = MOST_SEATS as u32;
const ONE_INSIDE: u32 = 1 << COUNT_BITS;
const INSIDE: u32 = VACANCIES << COUNT_BITS;
const TAKEN: u32 = 1 << 30;
const LENDER_ASLEEP: u32 = 1 << 31;

/// About what it costs the lender to sleep and be woken.
const SPIN: u64 = 20 * MICROSECOND;

#[repr(align(128))]
pub(crate) struct Gate {
    state: AtomicU32,
    work: UnsafeCell<Option<NonNull<dyn Work>>>,
    bed: Mutex<()>,
    emptied: Condvar,
}

// SAFETY: the pointer is to a `Sync` closure, and `state` orders every access to it.
unsafe impl Send for Gate {}
// SAFETY: as above.
unsafe impl Sync for Gate {}

impl Gate {
    pub(crate) fn new() -> Self {
        Self {
            state: AtomicU32::new(0),
            work: UnsafeCell::new(None),
            bed: Mutex::default(),
            emptied: Condvar::default(),
        }
    }

    /// `None` if another job has the gate.
    #[inline]
    pub(crate) fn take(&self) -> Option<Taken<'_>> {
        // Acquires the last job's helpers' reads of `work`, through its lender.
        let taken = self.state.compare_exchange(0, TAKEN, Acquire, Relaxed);
        taken.is_ok().then(|| Taken(self))
    }

    #[inline]
    pub(crate) fn has_vacancy(&self) -> bool {
        self.state.load(Relaxed) & VACANCIES != 0
    }

    /// The helpers that are inside, and those that are still wanted.
    #[inline]
    pub(crate) fn demand(&self) -> usize {
        let state = self.state.load(Relaxed);
        ((state & VACANCIES) + (state & INSIDE) / ONE_INSIDE) as usize
    }

    /// Runs the lent closure, if there is a vacancy. `on_entry` is told whether any are left.
    pub(crate) fn visit(&self, on_entry: impl FnOnce(bool)) -> bool {
        let enter = |state: u32| (state & VACANCIES != 0).then(|| state - 1 + ONE_INSIDE);
        let Ok(before) = self.state.try_update(Acquire, Relaxed, enter) else {
            return false;
        };
        let seat = (before & VACANCIES) as usize;
        let _inside = Inside { gate: self, seat };
        on_entry(seat > 1);
        // SAFETY: entering acquired the lender's write, and nobody writes again until we have left.
        let work = self.work.with(|work| unsafe { *work });
        // SAFETY: `lend` keeps the closure borrowed until everyone has left.
        unsafe { work.expect("an open gate has work").as_ref().work(seat) };
        true
    }

    #[cold]
    fn sleep_until_empty(&self) {
        let mut bed = self.bed.lock();
        while self.state.fetch_or(LENDER_ASLEEP, Acquire) & INSIDE != 0 {
            bed = self.emptied.wait(bed);
        }
    }
}

/// Frees the gate when dropped, once its helpers have left.
pub(crate) struct Taken<'a>(&'a Gate);

impl Taken<'_> {
    /// Admits up to `seats` helpers to `work` while `meanwhile` runs.
    #[inline]
    pub(crate) fn lend<R>(self, seats: usize, work: &dyn Work, meanwhile: impl FnOnce() -> R) -> R {
        // SAFETY: this only erases the lifetime. `self` is dropped before the borrow ends, even in
        // a panic, and that waits for every helper.
        let work: &(dyn Work + 'static) = unsafe { std::mem::transmute(work) };
        // SAFETY: the gate is taken and not yet open, so nobody else can reach the cell.
        (self.0.work).with_mut(|cell| unsafe { *cell = Some(NonNull::from(work)) });
        (self.0.state).store(TAKEN | seats.min(MOST_SEATS) as u32, Release);
        meanwhile()
    }
}

impl Drop for Taken<'_> {
    #[inline]
    fn drop(&mut self) {
        let gate = self.0;
        let is_empty = || gate.state.load(Acquire) & INSIDE == 0;
        gate.state.fetch_and(!VACANCIES, Relaxed);
        if !(is_empty() || clock::watch_for(SPIN, is_empty)) {
            gate.sleep_until_empty();
        }
        gate.state.store(0, Release);
    }
}

struct Inside<'a> {
    gate: &'a Gate,
    seat: usize,
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        let gate = self.gate;
        if self.seat > 1 {
            // A helper leaves only when the job has nothing more for anyone.
            gate.state.fetch_and(!VACANCIES, Relaxed);
        }
        let before = gate.state.fetch_sub(ONE_INSIDE, Release);
        if before & (LENDER_ASLEEP | INSIDE) == LENDER_ASLEEP | ONE_INSIDE {
            // The lender holds the lock from its last look until it is waiting.
            drop(gate.bed.lock());
            gate.emptied.notify_all();
        }
    }
}
