//! Callbacks that run after a grace period.

use crate::error::Full;
use crate::reclaim::{Domain, Entry, Kin, if_room, retire};

/// Runs `callback` once every [`Section`](crate::Section) and [`Reader`](crate::Reader) that is
/// reading now has let go. Guards and snapshots keep their own values, and are not waited for.
///
/// This may run callbacks that the same line deferred on this thread, even this one. So hold no lock
/// that `callback` takes, or else use [`defer_in_background`]. It is slowed by the backlog as
/// [`store`](crate::Rcu::store) is. A panic in a callback is logged and counted, and goes no further.
#[doc(alias = "call_rcu")]
#[inline]
#[track_caller]
pub fn defer<F: FnOnce() + Send + 'static>(callback: F) {
    defer_weighted(size_of::<F>(), callback);
}

/// Like [`defer`], for a callback that keeps this many bytes until it runs.
#[inline]
#[track_caller]
pub fn defer_weighted(bytes: usize, callback: impl FnOnce() + Send + 'static) {
    let kin = Kin::of_caller();
    retire(move || Entry::callback(callback, kin, bytes));
}

/// Like [`defer`], but gives the callback back if the backlog is over its limit.
#[track_caller]
pub fn try_defer<F: FnOnce() + Send + 'static>(callback: F) -> Result<(), Full<F>> {
    let kin = Kin::of_caller();
    if_room(callback, |callback| {
        retire(move || Entry::callback(callback, kin, size_of::<F>()))
    })
}

/// Like [`defer`], but runs no callback, so the caller may hold any lock. Only the background
/// thread, [`barrier`](crate::barrier) and [`reclaim()`] run this one.
pub fn defer_in_background<F: FnOnce() + Send + 'static>(callback: F) {
    retire(move || Entry::callback(callback, Kin::NONE, size_of::<F>()));
}

/// Drops the values and runs the callbacks, of every thread, that no reader is holding up. Never
/// waits. A program that has [no background thread](crate::Startup) must call this regularly.
pub fn reclaim() {
    Domain::get().reclaim();
}
