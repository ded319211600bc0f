//! Each thread's own free blocks, for each pool that it uses.

use super::Shared;
use crate::raw::{Block, Owner, Remote, biased};
use crate::store::{Bins, Class};
use cpukit::thread::thread_owned;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

/// Blocks of one size. Half of them move to or from the depot at a time.
const DEPTH: usize = 64;

thread_owned!(SEATS: RefCell<Vec<Seat>> = RefCell::new(Vec::new()));

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Cache {
    page_size: usize,
    limit: usize,
    pub(super) bins: Bins,
}

impl Cache {
    #[inline]
    pub(super) fn take(&mut self, size: usize) -> Option<Block> {
        self.bins.pop(Class::holding(size, self.page_size)?)
    }

    #[inline]
    fn has_room(&self, class: Class) -> bool {
        self.bins.count(class) < DEPTH && self.bins.bytes() + class.size <= self.limit
    }

    #[inline]
    pub(super) fn put(&mut self, block: Block) -> Option<Block> {
        match Class::of(&block, self.page_size).filter(|&class| self.has_room(class)) {
            Some(class) => self.bins.push(class, block),
            None => return Some(block),
        }
        None
    }

    pub(super) fn refill(&mut self, size: usize, depot: &mut Bins) {
        if let Some(class) =
            Class::holding(size, self.page_size).filter(|&class| self.bins.count(class) == 0)
        {
            let room = (self.limit - self.bins.bytes()) / class.size;
            depot.pass(class, room.min(DEPTH) / 2, &mut self.bins);
        }
    }

    pub(super) fn make_room(&mut self, block: &Block, depot: &mut Bins) {
        let Some(class) = Class::of(block, self.page_size).filter(|class| class.size <= self.limit)
        else {
            return;
        };
        if !self.has_room(class) {
            self.bins
                .pass(class, self.bins.count(class).div_ceil(2), depot);
        }
        if !self.has_room(class) {
            self.bins.pass_all(depot);
        }
    }
}

/// A thread's side of its cache in one pool.
#[derive(Debug)]
pub(super) struct Seat {
    /// The pool's address, which `pool` keeps from being used again.
    key: usize,
    pool: Weak<Shared>,

    pub(super) owner: Owner<Cache>,
}

impl Seat {
    fn new(pool: &Arc<Shared>) -> (Self, Remote<Cache>) {
        let (owner, remote) = biased(Cache {
            page_size: pool.settings.page_size,
            limit: pool.settings.thread_cache,
            bins: Bins::new(),
        });
        let seat = Self {
            key: Arc::as_ptr(pool).addr(),
            pool: Arc::downgrade(pool),

            owner,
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
#[inline]
fn on_seat<R>(pool: *const Shared, act: impl FnOnce(&Seat) -> Option<R>) -> Option<R> {
    let on_seats = |seats: &RefCell<Vec<Seat>>| {
        let seats = seats.try_borrow().ok()?;
        let at = seats.binary_search_by_key(&pool.addr(), |seat| seat.key);
        act(&seats[at.ok()?])
    };
    SEATS.try_with(on_seats).ok()?
}

#[inline]
pub(super) fn take(pool: &Shared, size: usize) -> Option<Block> {
    on_seat(pool, |seat| {
        seat.owner.try_with(|cache| cache.take(size))?
    })
}

/// Once the block is in, the pool may be gone at any moment. So it is known only by its address.
#[inline]
pub(crate) fn put(pool: *const Shared, block: Block) -> Result<(), Block> {
    let mut left = Some(block);
    on_seat(pool, |seat| {
        seat.owner
            .try_with(|cache| left = left.take().and_then(|block| cache.put(block)))
    });
    left.map_or(Ok(()), Err)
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
