//! One thing to do after a grace period.

use crate::raw::callback::Callback;
use crate::raw::pointer::Unlinked;
use crate::stats::COUNTERS;
use cpukit::prefetch::{Intent, prefetch_line};
use cpukit::sync::Relaxed;
use cpukit::thread::thread_cell;
use cpukit::unwind;
use std::panic::Location;
use std::sync::atomic::AtomicUsize;

thread_cell!(IN_CALLBACK: bool = false);

#[inline]
pub(crate) fn is_in_callback() -> bool {
    IN_CALLBACK.with(|flag| flag.get())
}

/// With the code that they run, this says which entries may be run by the call that adds another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kin(usize);

impl Kin {
    pub(crate) const NONE: Self = Self(0);
    /// Values with no destructor are all alike.
    pub(crate) const PLAIN_VALUES: Self = Self(1);

    /// An even number.
    #[inline]
    #[track_caller]
    pub(crate) fn of_caller() -> Self {
        Self(std::ptr::from_ref(Location::caller()).addr())
    }

    /// An odd number, which `cell` keeps from its first use. An address could pass to another cell.
    #[inline]
    pub(crate) fn of_cell(cell: &AtomicUsize) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(3);
        if cell.load(Relaxed) == 0 {
            cell.store(NEXT.fetch_add(2, Relaxed), Relaxed);
        }
        Self(cell.load(Relaxed))
    }
}

pub(crate) struct Entry {
    /// `None` if it was moved aside for a guard.
    pub(super) callback: Option<Callback>,
    pub(super) kin: Kin,
    /// What a hazard would call the value. Odd for a callback, so that none does.
    pub(super) address: usize,
    pub(super) weight: usize,
}

impl Entry {
    #[inline]
    pub(crate) fn callback(
        callback: impl FnOnce() + Send + 'static,
        kin: Kin,
        weight: usize,
    ) -> Self {
        Self {
            callback: Some(Callback::new(callback)),
            kin,
            address: 1,
            weight,
        }
    }

    #[inline]
    pub(crate) fn value<T: Send + Sync + 'static>(
        old: Unlinked<T>,
        kin: Kin,
        weight: usize,
    ) -> Self {
        let address = std::ptr::from_ref::<T>(old.value()).addr();
        #[expect(unsafe_code)]
        // SAFETY: an entry runs only after a grace period, and when no hazard has its address.
        let release = move || drop(unsafe { old.into_arc() });
        Self {
            address,
            ..Self::callback(release, kin, weight)
        }
    }

    #[inline]
    pub(super) fn is_value(&self) -> bool {
        self.address & 1 == 0
    }

    /// Asks for a value's reference counts, whose line its readers still have.
    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch_line(
            self.address.wrapping_sub(2 * size_of::<usize>()),
            Intent::Write,
        );
    }

    #[inline]
    pub(super) fn family(&self) -> Family {
        Family(self.kin, self.callback.as_ref().map_or(0, Callback::code))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Family(Kin, usize);

impl Family {
    pub(super) const NONE: Self = Self(Kin::NONE, 0);

    #[inline]
    pub(super) fn includes(self, entry: &Entry) -> bool {
        let same_code = (entry.callback.as_ref()).is_none_or(|callback| callback.code() == self.1);
        entry.kin == self.0 && same_code && self.may_be_run_by_writers()
    }

    #[inline]
    pub(super) fn may_be_run_by_writers(self) -> bool {
        self.0 != Kin::NONE
    }
}

/// Never unwinds: a panic belongs to none of the calls that might be running it.
#[inline]
pub(super) fn run(callback: Option<Callback>) {
    if let Err(payload) = as_callback(|| callback.into_iter().for_each(Callback::run)) {
        report(payload);
    }
}

/// Runs the user's code from inside reclamation, where it must not wait for reclamation.
#[inline]
pub(crate) fn as_callback(code: impl FnOnce()) -> Result<(), unwind::Payload> {
    let outer = IN_CALLBACK.with(|flag| flag.replace(true));
    let outcome = unwind::catch(code);
    IN_CALLBACK.with(|flag| flag.set(outer));
    outcome
}

#[cold]
fn report(payload: unwind::Payload) {
    COUNTERS.panics.fetch_add(1, Relaxed);
    unwind::discard(payload);
    unwind::discard(unwind::catch(|| {
        log::error!("a deferred callback or destructor panicked")
    }));
}
