//! What a pool's handles and buffers share, and every path that takes its lock.
//!
//! A pool that is out of room closes its threads' caches and does every split. While anybody waits, the
//! caches stay closed. So whatever is freed after that comes through the lock, and serves the waiters.

use super::seat::{self, Seat};
use super::wait::Waiters;
use super::{Settings, Stats};
use crate::AllocError;
use crate::raw::{Block, DeadRoot, Remote, close_all};
use crate::store::{Cache, Pages, Store};
use cpukit::sync::Mutex;
use cpukit::unwind;
use crossbeam_utils::CachePadded;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) settings: Settings,
    state: CachePadded<Mutex<State>>,
}

#[derive(Debug)]
pub(super) struct State {
    settings: Settings,
    pub(super) store: Store,
    /// By their owner's id.
    pub(super) caches: BTreeMap<usize, Remote<Cache>>,
    pub(super) waiters: Waiters,
    /// The pool itself, from when its last handle goes until its last buffer does.
    orphan: Option<Arc<Shared>>,
}

impl Shared {
    pub(super) fn new(settings: Settings, pages: Pages) -> Self {
        let state = Mutex::new(State {
            settings,
            store: Store::new(settings, pages),
            caches: BTreeMap::new(),
            waiters: Waiters::default(),
            orphan: None,
        });
        let state = state.into();
        Self { settings, state }
    }

    /// Takes an `Arc` because this may end the orphan's hold on itself. `act` must run no user code.
    pub(super) fn locked<R>(self: &Arc<Self>, act: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = act(&mut state);
        if state.orphan.is_some() {
            state.wind_down();
        }
        state.serve_waiters();
        let served = state.waiters.take_served();
        drop(state);
        for waker in served {
            // One task's broken waker must not strand the others, or fail whoever freed a buffer.
            unwind::discard(unwind::catch(|| waker.wake()));
        }
        result
    }

    /// Goes ahead of anybody who is waiting.
    #[inline(always)]
    pub(crate) fn alloc(self: &Arc<Self>, size: usize) -> Result<Block, AllocError> {
        match seat::take(self, size) {
            Some(block) => Ok(block),
            None => self.alloc_slowly(size, true),
        }
    }

    #[cold]
    pub(super) fn alloc_slowly(
        self: &Arc<Self>,
        size: usize,
        goes_ahead: bool,
    ) -> Result<Block, AllocError> {
        let limit = self.settings.largest_buffer();
        if size > limit {
            return Err(AllocError::TooLarge {
                requested: size,
                limit,
            });
        }
        seat::with_seat(self, |seat| {
            self.locked(|state| {
                if !goes_ahead && !state.waiters.is_empty() {
                    return Err(state.refusal(size));
                }
                let cached = state.with_cache(seat, size, |cache, store| {
                    cache.refill(size, &mut store.depot);
                    cache.take(size)
                });
                cached.flatten().map_or_else(|| state.take(size), Ok)
            })
        })
    }

    pub(crate) fn free(self: &Arc<Self>, block: Block) {
        let (size, mut left) = (block.size, Some(block));
        seat::with_seat(self, |seat| {
            self.locked(|state| {
                state.with_cache(seat, 0, |cache, store| {
                    cache.make_room(size, &mut store.depot);
                    cache.put(&mut left)
                });
                left.into_iter().for_each(|block| state.store.put(block));
            });
        });
    }

    pub(crate) fn split_later(self: &Arc<Self>, dead: DeadRoot) {
        self.locked(|state| state.store.split_later(dead));
    }

    pub(crate) fn with_splits_done<R>(self: &Arc<Self>, act: impl FnOnce() -> R) -> R {
        self.locked(|state| {
            state.store.split_down_to(0);
            act()
        })
    }

    pub(super) fn orphan(self: &Arc<Self>) {
        self.locked(|state| {
            state.orphan = Some(self.clone());
            state.gather();
        });
    }

    pub(super) fn trim(self: &Arc<Self>) -> usize {
        let free = self.locked(|state| {
            state.gather();
            state.store.coalesce();
            state.free()
        });
        // Other threads get the lock in between, and what they free is not chased.
        let mut trimmed = 0;
        while trimmed < free {
            match self.locked(|state| state.store.pages.trim_some(usize::MAX)) {
                Some(size) => trimmed += size,
                None => break,
            }
        }
        self.locked(|state| state.store.pages.unmap_unused());
        trimmed
    }
}

impl State {
    /// Runs `act` if the cache may be open, which it is not when `wanted` more would leave the pool tight.
    fn with_cache<R>(
        &mut self,
        seat: Option<&Seat>,
        wanted: usize,
        act: impl FnOnce(&mut Cache, &mut Store) -> R,
    ) -> Option<R> {
        let budget = self.settings.budget;
        let is_roomy = self.store.out().saturating_add(wanted) <= budget - budget / 8;
        let open = is_roomy && self.waiters.is_empty() && self.orphan.is_none();
        let remote = self
            .caches
            .get_mut(&seat?.owner.id())
            .expect("a seat has a cache");
        seat?.owner.with(remote, open, |cache| {
            if !open {
                cache.empty_into(&mut self.store.depot);
            }
            open.then(|| act(cache, &mut self.store))
        })
    }

    pub(super) fn remove_cache(&mut self, seat: &Seat) {
        self.with_cache(Some(seat), usize::MAX, |_, _| ());
        self.caches.remove(&seat.owner.id());
    }

    /// Brings in every byte that no handle pins.
    fn gather(&mut self) {
        close_all(self.caches.values_mut(), |cache| {
            cache.empty_into(&mut self.store.depot)
        });
        self.store.split_down_to(0);
    }

    fn take(&mut self, requested: usize) -> Result<Block, AllocError> {
        let pages = requested.max(1).next_multiple_of(self.settings.page_size);
        let rounded = self.settings.rounded(requested);
        let mut taken = self.store.take(rounded);
        if !matches!(taken, Ok(Some(_))) {
            self.gather();
            // Rounding up is no reason to refuse.
            taken = self.store.take(rounded.min(pages));
        }
        let taken = taken.map_err(|cause| AllocError::Map { requested, cause })?;
        taken.ok_or_else(|| self.refusal(requested))
    }

    fn refusal(&self, requested: usize) -> AllocError {
        let (budget, pinned) = (self.settings.budget, self.store.pinned());
        let (free, largest) = (budget - pinned, self.store.pages.longest_free());
        if !self.settings.trims && largest < requested && requested <= free {
            return AllocError::Fragmented {
                requested,
                free,
                largest,
            };
        }
        AllocError::Exhausted {
            requested,
            pinned,
            budget,
        }
    }

    pub(super) fn serve_waiters(&mut self) {
        while let Some(size) = self.waiters.first_size() {
            match self.take(size) {
                Err(error) if error.is_worth_waiting() => return,
                outcome => self.waiters.serve_first(outcome),
            }
        }
    }

    fn free(&self) -> usize {
        self.store.pages.resident() - self.store.pinned()
    }

    /// Nobody can call `trim` on an orphan, so it does that whenever most of it is free.
    #[cold]
    fn wind_down(&mut self) {
        self.store.split_down_to(0);
        if self.store.out() == 0 {
            self.orphan = None;
        } else if self.settings.trims
            && self.free() > self.store.pinned().max(self.settings.frame_size)
        {
            self.store.coalesce();
            while self.store.pages.trim_some(usize::MAX).is_some() {}
        }
    }

    pub(super) fn stats(&mut self) -> Stats {
        self.gather();
        self.store.coalesce();
        let Store { pages, splits, .. } = &self.store;
        Stats {
            live: self.store.out(),
            pinned: self.store.pinned(),
            free: self.free(),
            resident: pages.resident(),
            mapped: pages.mapped(),
            trimmed: pages.trimmed(),
            splits: *splits,
            waiting: self.waiters.len(),
        }
    }
}
