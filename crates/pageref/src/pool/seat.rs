//! How a thread finds its cache in each pool that it uses.

use super::Shared;
use crate::raw::{Block, Recallable, Remote, biased, with_recent};
use crate::store::Cache;
use cpukit::thread::thread_owned;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

thread_owned!(SEATS: RefCell<Vec<Seat>> = RefCell::new(Vec::new()));

/// A thread's side of its cache in one pool.
#[derive(Debug)]
pub(super) struct Seat {
    /// The pool's address, which `pool` keeps from being used again.
    key: usize,
    pool: Weak<Shared>,

    pub(super) owner: Recallable,
}

impl Seat {
    fn new(pool: &Arc<Shared>) -> (Self, Remote<Cache>) {
        let (owner, remote) = biased(Cache::new(&pool.settings));
        let seat = Self {
            key: Arc::as_ptr(pool).addr(),
            pool: Arc::downgrade(pool),

            owner: Recallable::new(owner),
        };
        (seat, remote)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.locked(|state| state.remove_cache(self));
        }
    }
}

/// `None` if the thread has no seat there, or is ending.
fn on_seat<R>(pool: *const Shared, act: impl FnOnce(&Seat) -> Option<R>) -> Option<R> {
    let on_seats = |seats: &RefCell<Vec<Seat>>| {
        let seats = seats.try_borrow().ok()?;
        let seat = &seats[seats
            .binary_search_by_key(&pool.addr(), |seat| seat.key)
            .ok()?];
        seat.owner.remember(seat.key);
        act(seat)
    };
    SEATS.try_with(on_seats).ok()?
}

/// `None` if the cache is closed. `act` must not allocate.
#[inline(always)]
fn on_cache<R>(pool: *const Shared, mut act: impl FnMut(&mut Cache) -> R) -> Option<R> {
    #[cold]
    fn after_a_search<R>(pool: *const Shared, act: impl FnOnce(&mut Cache) -> R) -> Option<R> {
        on_seat(pool, |seat| seat.owner.try_with(act))
    }
    match with_recent(pool.addr(), &mut act) {
        None => after_a_search(pool, act),
        done => done,
    }
}

#[inline(always)]
pub(super) fn take(pool: &Shared, size: usize) -> Option<Block> {
    #[inline(never)]
    fn take_any(pool: &Shared, size: usize) -> Option<Block> {
        on_cache(pool, move |cache| cache.take(size))?
    }
    match with_recent(std::ptr::from_ref(pool).addr(), |cache| {
        cache.take_latest(size)
    }) {
        Some(Some(block)) => Some(block),
        _ => take_any(pool, size),
    }
}

/// Once the block is in, the pool may be gone at any moment. So it is known only by its address.
#[inline(always)]
pub(crate) fn put_latest(pool: *const Shared, block: &mut Option<Block>) {
    with_recent(pool.addr(), |cache| cache.put_latest(block));
}

/// The same, for a block of any size.
#[inline(always)]
pub(crate) fn put(pool: *const Shared, block: &mut Option<Block>) {
    on_cache(pool, |cache| cache.put(block));
}

/// Gives `act` the thread's seat, which it makes if it can.
pub(super) fn with_seat<R>(pool: &Arc<Shared>, act: impl FnOnce(Option<&Seat>) -> R) -> R {
    let mut act = Some(act);
    let mut seated = || on_seat(Arc::as_ptr(pool), |seat| Some(act.take()?(Some(seat))));
    let done = seated().or_else(|| add_seat(pool).and_then(|()| seated()));
    done.unwrap_or_else(|| act.expect("it has not been called")(None))
}

#[cold]
fn add_seat(pool: &Arc<Shared>) -> Option<()> {
    let add = |seats: &RefCell<Vec<Seat>>| {
        let mut seats = seats
            .try_borrow_mut()
            .ok()
            .filter(|_| pool.settings.thread_cache > 0)?;
        seats.retain(|seat| seat.pool.strong_count() > 0);
        let (seat, remote) = Seat::new(pool);
        pool.locked(|state| state.caches.insert(seat.owner.id(), remote));
        let at = seats.partition_point(|other| other.key < seat.key);
        seats.insert(at, seat);
        Some(())
    };
    SEATS.try_with(add).ok()?
}
