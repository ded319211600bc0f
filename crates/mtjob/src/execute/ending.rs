//! What went wrong in a run, and which parts of it were completed.

use cpukit::sync::{AtomicBool, Mutex, Relaxed};
use cpukit::unwind::{self, Payload};
use std::ops::Range;

pub(crate) enum Fault<E> {
    Panic(Payload),
    Error(E),
    Cancelled,
}

/// Shared by a run's threads. `stopped` comes first, to share a cache line with the run's header.
#[repr(C)]
pub(super) struct Faults<E> {
    stopped: AtomicBool,
    /// In order of arrival, each with the chunk that it spoiled.
    list: Mutex<Vec<(Fault<E>, Range<usize>)>>,
    /// What threads had claimed and not started when they stopped.
    handed_back: Mutex<Vec<Range<usize>>>,
}

impl<E> Default for Faults<E> {
    fn default() -> Self {
        Self {
            stopped: AtomicBool::new(false),
            list: Mutex::default(),
            handed_back: Mutex::default(),
        }
    }
}

impl<E> Faults<E> {
    #[inline]
    pub(super) fn stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    #[cold]
    pub(super) fn record(&self, fault: Fault<E>, spoiled: Range<usize>) {
        let mut list = self.list.lock();
        self.stopped.store(true, Relaxed);
        list.push((fault, spoiled));
    }

    #[cold]
    pub(super) fn hand_back(&self, unstarted: Range<usize>) {
        self.handed_back.lock().push(unstarted);
    }

    /// Everything that no chunk was given, in ascending order.
    #[cold]
    pub(super) fn unstarted(&self, mut unclaimed: Vec<Range<usize>>) -> Vec<Range<usize>> {
        unclaimed.append(&mut self.handed_back.lock());
        unclaimed.sort_by_key(|range| range.start);
        unclaimed
    }

    #[cold]
    pub(super) fn ending(&self, whole: Range<usize>, unstarted: &[Range<usize>]) -> Ending<E> {
        let mut list = std::mem::take(&mut *self.list.lock());
        if unstarted.is_empty() {
            // It came too late to stop anything.
            list.retain(|(fault, _)| !matches!(fault, Fault::Cancelled));
        }
        let (mut faults, mut missing): (Vec<_>, Vec<_>) = list.into_iter().unzip();
        missing.extend_from_slice(unstarted);
        faults.sort_by_key(|fault| match fault {
            Fault::Panic(_) => 0,
            Fault::Error(_) => 1,
            Fault::Cancelled => 2,
        });
        let mut faults = faults.into_iter();
        let fault = faults.next();
        faults.for_each(unwind::discard);
        Ending(fault.map(|fault| (fault, complement(whole, missing))))
    }
}

/// The parts of `whole` outside `holes`, merged and in ascending order.
fn complement(whole: Range<usize>, mut holes: Vec<Range<usize>>) -> Vec<Range<usize>> {
    holes.retain(|hole| !hole.is_empty());
    holes.sort_by_key(|hole| hole.start);
    holes.push(whole.end..whole.end);
    let mut start = whole.start;
    let before = |hole: Range<usize>| std::mem::replace(&mut start, hole.end)..hole.start;
    let parts = holes.into_iter().map(before);
    parts.filter(|part| !part.is_empty()).collect()
}

/// The first panic, or else the first error, or else a cancellation, with the completed ranges.
#[must_use]
pub(crate) struct Ending<E>(Option<(Fault<E>, Vec<Range<usize>>)>);

impl<E> Ending<E> {
    pub(super) fn success() -> Self {
        Self(None)
    }

    /// Adds what failed chunks left behind to what is undone.
    pub(crate) fn also_undoing(mut self, leftovers: impl FnOnce() -> Vec<Range<usize>>) -> Self {
        if let Some((_, completed)) = &mut self.0 {
            completed.append(&mut leftovers());
        }
        self
    }

    /// After a fault, undoes every completed range, even if `undo` panics on one. Then raises the
    /// first panic, if there was any.
    #[inline]
    pub(crate) fn settle(
        self,
        mut undo: impl FnMut(Range<usize>),
        cancelled: impl FnOnce() -> E,
    ) -> Result<(), E> {
        let Some((mut fault, completed)) = self.0 else {
            return Ok(());
        };
        for range in completed {
            match (unwind::catch(|| undo(range)), &fault) {
                (Ok(()), _) => {}
                (Err(later), Fault::Panic(_)) => unwind::discard(later),
                (Err(first), _) => {
                    unwind::discard(std::mem::replace(&mut fault, Fault::Panic(first)))
                }
            }
        }
        match fault {
            Fault::Panic(payload) => std::panic::resume_unwind(payload),
            Fault::Error(error) => Err(error),
            Fault::Cancelled => Err(cancelled()),
        }
    }
}
