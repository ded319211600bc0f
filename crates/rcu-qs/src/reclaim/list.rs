//! One thread's entries, oldest first: those that are ready, sealed batches, and the open batch.

use super::backlog::{Backlog, Load};
use super::domain::Domain;
use super::entry::{Entry, Family};
use crate::raw::callback::Callback;
use crate::raw::grace::{self, Hazards};
use crate::raw::registry;
use crate::raw::slot::Epoch;
use crate::settings;
use cpukit::clock::MICROSECOND;

use std::collections::{BTreeMap, VecDeque, btree_map};
use std::ops::Range;

/// A batch is about this much of a writer's time. Large values take long to build, so few of them
/// wait together, although nothing says how large they are.
const BATCH_TIME: u64 = 50 * MICROSECOND;
const LARGEST_BATCH: usize = 512;
/// With many threads, batches grow to pay for looking at them all.
const ENTRIES_A_SLOT: usize = 4;
/// A writer with fewer entries than pay for a scan leaves it to the background thread.
const SLOTS_AN_ENTRY: usize = 16;
/// A scan of no more than these is always worth it.
const FEW_SLOTS: usize = 64;
/// A thread tells the backlog about its entries at least once for each such part of the limit.
const BATCHES_A_LIMIT: usize = 16;

/// Entries that must come quickly before they are batched.
const BUSY_STREAK: usize = if cfg!(loom) { 2 } else { 16 };
const LOOK_AHEAD: usize = 8;
const ENTRIES_A_SWAP: u64 = 32;

struct Batch {
    end: u64,
    target: Epoch,
    sealed_at: u64,
}

/// Positions count entries from the first that the list ever had.
#[derive(Default)]
pub(super) struct List {
    entries: VecDeque<Entry>,
    head: u64,
    ready_end: u64,
    batches: VecDeque<Batch>,
    /// What more the open batch may take. It is sealed once either runs out.
    room: Load,

    opened_at: u64,
    /// Batches in a row that came quickly.
    streak: usize,
    /// Values that are past their grace period but that a guard held, by address.
    guarded: BTreeMap<usize, Callback>,
    /// The latest epoch that a batch of this list has been promoted for.
    promoted: Epoch,
    /// Ready entries that their writer could not run, and that would have blocked the rest.
    stranded: BTreeMap<Family, Vec<Entry>>,
    stranded_count: usize,
    weight: usize,
    reported: Load,
    /// Whether the domain has this list among those with work.
    pub(super) enlisted: bool,
    /// The tail when the background thread last looked.
    pub(super) last_seen_tail: u64,
}

impl List {
    pub(super) fn head(&self) -> u64 {
        self.head
    }

    pub(super) fn tail(&self) -> u64 {
        self.head + self.entries.len() as u64
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.guarded.is_empty() && self.stranded.is_empty()
    }

    pub(super) fn load(&self) -> Load {
        Load {
            count: self.entries.len() + self.stranded_count,
            weight: self.weight,
        }
    }

    pub(super) fn has_ready(&self) -> bool {
        self.head < self.ready_end
    }

    pub(super) fn guarded(&self) -> usize {
        self.guarded.len()
    }

    /// Returns false if the open batch is now full.
    #[inline(always)]
    pub(super) fn push(&mut self, mut entry: Entry) -> bool {
        entry.weight =
            ((entry.weight as u64).min(Load::HEAVIEST) as usize).min(usize::MAX - self.weight);
        self.weight += entry.weight;
        self.room.count = self.room.count.saturating_sub(1);
        self.room.weight = self.room.weight.saturating_sub(entry.weight);
        self.entries.push_back(entry);
        self.room.count > 0 && self.room.weight > 0
    }

    /// Takes the oldest entry if it is ready, and is of the family or none is given.
    #[inline(always)]
    pub(super) fn pop(&mut self, family: Option<Family>) -> Option<Option<Callback>> {
        let oldest = self
            .entries
            .front()
            .filter(|_| self.head < self.ready_end)?;
        if family.is_some_and(|family| !family.includes(oldest)) {
            return None;
        }
        if oldest.is_value() && self.head + (LOOK_AHEAD as u64) < self.ready_end {
            self.entries[LOOK_AHEAD].prefetch();
        }
        let entry = self.entries.pop_front()?;
        self.head += 1;
        self.weight -= entry.weight;
        Some(entry.callback)
    }

    /// Moves every ready entry out of the way, to wait under its family.
    pub(super) fn strand_ready(&mut self) {
        let ready = (self.ready_end - std::mem::replace(&mut self.head, self.ready_end)) as usize;
        for entry in self.entries.drain(..ready) {
            if entry.callback.is_none() {
                self.weight -= entry.weight;
                continue;
            }
            self.stranded.entry(entry.family()).or_default().push(entry);
            self.stranded_count += 1;
        }
    }

    /// Those of the family, or all if none is given.
    pub(super) fn take_stranded(&mut self, family: Option<Family>) -> Vec<Option<Callback>> {
        let taken = match family {
            None => Vec::from_iter(std::mem::take(&mut self.stranded).into_values().flatten()),
            Some(family) if family.may_be_run_by_writers() => {
                self.stranded.remove(&family).unwrap_or_default()
            }
            Some(_) => Vec::new(),
        };
        self.stranded_count -= taken.len();
        self.weight -= taken.iter().map(|entry| entry.weight).sum::<usize>();
        taken.into_iter().map(|entry| entry.callback).collect()
    }

    fn sealed_end(&self) -> u64 {
        self.batches
            .back()
            .map_or(self.ready_end, |batch| batch.end)
    }

    /// Begins a grace period for the open batch, if that has anything from before `position`.
    pub(super) fn seal_to(&mut self, position: u64, now: u64) {
        if self.sealed_end() >= position {
            return;
        }
        let (end, target) = (self.tail(), grace::begin());
        grace::flag_readers(target);
        let size = end - self.sealed_end();
        self.batches.push_back(Batch {
            end,
            target,
            sealed_at: now,
        });

        let limit = settings::backlog_limit();
        let fitting = size * BATCH_TIME / now.saturating_sub(self.opened_at).max(1);
        self.streak = if fitting > 1 {
            self.streak.saturating_add(1)
        } else {
            0
        };
        let most = if self.is_busy() { 2 * size } else { 1 };
        let count = (fitting.min(most) as usize)
            .min(LARGEST_BATCH.max(ENTRIES_A_SLOT * registry::count()))
            .min(limit.count / BATCHES_A_LIMIT);
        self.opened_at = now;
        self.room = Load {
            count,
            weight: limit.weight / BATCHES_A_LIMIT,
        };
    }

    pub(super) fn is_worth_a_scan(&self) -> bool {
        let (load, limit) = (self.load(), settings::backlog_limit());
        registry::count() <= FEW_SLOTS.max(load.count * SLOTS_AN_ENTRY)
            || load.count >= limit.count / BATCHES_A_LIMIT
            || load.weight >= limit.weight / BATCHES_A_LIMIT
    }

    /// The time that sealing and scanning took says nothing about the values.
    pub(super) fn restart_clock(&mut self, now: u64) {
        self.opened_at = now;
    }

    /// Whether batching pays. Until it does, each entry is run as soon as it can be, and a program
    /// with one thread needs no second.
    pub(super) fn is_busy(&self) -> bool {
        self.streak >= BUSY_STREAK
    }

    /// Makes ready the batches whose grace period is over. Returns the epoch that the rest wait
    /// for first, and for how long they have.
    pub(super) fn promote(
        &mut self,
        now: u64,
        urgent: bool,
        hazards: &mut Hazards,
    ) -> Option<(Epoch, u64)> {
        let mut end = self.ready_end;
        let waiting = loop {
            let Some(oldest) = self.batches.front() else {
                break None;
            };
            let waited = now.saturating_sub(oldest.sealed_at);
            // With no background thread, this may be the last chance for a long time.
            let is_last_chance = || !self.is_busy() && Domain::get().has_no_thread();
            let overdue = || waited >= settings::overdue(urgent) || is_last_chance();
            if !grace::is_over(oldest.target, overdue) {
                break Some((oldest.target, waited));
            }
            let batch = end..oldest.end;
            (end, self.promoted) = (batch.end, oldest.target);
            self.batches.pop_front();
            self.scatter(batch);
        };
        if end > self.ready_end {
            self.set_aside_guarded(end, hazards);

            self.ready_end = end;
        }
        waiting
    }

    /// The allocator gives each freed value's memory to the next new one. If that went in address
    /// order, readers of the present value would keep taking the cache line of the next to be freed.
    /// The order carries over from batch to batch, so a few swaps in each are enough.
    /// No entry leaves its batch, since a barrier counts to the end of one.
    fn scatter(&mut self, batch: Range<u64>) {
        let (first, len) = ((batch.start - self.head) as usize, batch.end - batch.start);
        let mut random = batch.end;
        let mut pick = || {
            random = random.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1);
            first + (((random >> 32) * len) >> 32) as usize
        };
        for _ in 0..len / ENTRIES_A_SWAP {
            let (a, b) = (pick(), pick());
            if self.entries[a].is_value() && self.entries[b].is_value() {
                self.entries.swap(a, b);
            }
        }
    }

    fn set_aside_guarded(&mut self, end: u64, hazards: &mut Hazards) {
        let hazards = hazards.covering(self.promoted);
        if hazards.is_empty() {
            return;
        }
        let fresh = (self.ready_end - self.head) as usize..(end - self.head) as usize;
        for entry in self.entries.range_mut(fresh) {
            if hazards.binary_search(&entry.address).is_ok() {
                // One count is enough to keep a value, however often it was stored.
                if let btree_map::Entry::Vacant(place) = self.guarded.entry(entry.address) {
                    place.insert(entry.callback.take().expect("it is promoted only once"));
                }
            }
        }
    }

    /// Takes the values that were set aside and whose guards have gone.
    pub(super) fn take_unguarded(&mut self, hazards: &mut Hazards) -> Vec<Option<Callback>> {
        if self.guarded.is_empty() {
            return Vec::new();
        }
        let hazards = hazards.covering(self.promoted);
        let free = self
            .guarded
            .keys()
            .filter(|address| hazards.binary_search(address).is_err());
        let free = Vec::from_iter(free.copied());
        free.iter()
            .map(|address| self.guarded.remove(address))
            .collect()
    }

    pub(super) fn report_to(&mut self, backlog: &Backlog) {
        let load = self.load();
        backlog.change(std::mem::replace(&mut self.reported, load), load);
    }

    /// Frees the memory of a burst, and makes the next entry a batch of its own.
    pub(super) fn rest(&mut self) {
        self.entries.shrink_to(LARGEST_BATCH);
        self.batches.shrink_to(LARGEST_BATCH);
        (self.room, self.streak) = Default::default();
    }
}
