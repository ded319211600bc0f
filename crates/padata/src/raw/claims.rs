//! Hands out each published sequence number to exactly one holder at a time.
//!
//! A number is claimed from one shared cursor. If it is given back unstarted, it is claimed again
//! from a list, ahead of anything newer.

use super::cursors::Cursors;
use cpukit::sync::{Acquire, AtomicU64, Mutex, Relaxed, Release};
use crossbeam_utils::CachePadded;
use std::collections::BTreeMap;
use std::ops::Range;

const NONE_RETURNED: u64 = u64::MAX;

pub(super) struct Claims {
    tail: CachePadded<AtomicU64>,
    next: CachePadded<AtomicU64>,
    /// The first key of `returned`, so that the usual claim takes no lock.
    first_returned: AtomicU64,
    /// Start to end.
    returned: Mutex<BTreeMap<u64, u64>>,
}

impl Claims {
    pub(super) fn new() -> Self {
        Self {
            tail: CachePadded::new(AtomicU64::new(0)),
            next: CachePadded::new(AtomicU64::new(0)),
            first_returned: AtomicU64::new(NONE_RETURNED),
            returned: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn publish(&self, tail: u64) {
        self.tail.store(tail, Release);
    }

    /// Claims the oldest numbers: at most `most`, and all under `below`.
    pub(super) fn take(&self, most: u64, below: u64) -> Option<Range<u64>> {
        let trim = |start: u64, end: u64| {
            let end = end.min(below).min(start.saturating_add(most));
            (start < end).then_some(start..end)
        };
        if self.first_returned.load(Relaxed) != NONE_RETURNED {
            let mut returned = self.returned.lock();
            if let Some((&start, &end)) = returned.first_key_value() {
                let taken = trim(start, end)?;
                returned.pop_first();
                self.insert(&mut returned, taken.end..end);
                return Some(taken);
            }
        }
        let tail = self.tail.load(Acquire);
        let mut start = self.next.load(Relaxed);
        loop {
            let taken = trim(start, tail)?;
            match self
                .next
                .compare_exchange(start, taken.end, Relaxed, Relaxed)
            {
                Ok(_) => return Some(taken),
                Err(moved) => start = moved,
            }
        }
    }

    /// The caller must hold the claim on `unstarted`, and gives it up.
    pub(super) fn give_back(&self, unstarted: Range<u64>) {
        if !unstarted.is_empty() {
            self.insert(&mut self.returned.lock(), unstarted);
        }
    }

    fn insert(&self, returned: &mut BTreeMap<u64, u64>, range: Range<u64>) {
        if !range.is_empty() {
            returned.insert(range.start, range.end);
        }
        let first = returned.keys().next().copied();
        self.first_returned
            .store(first.unwrap_or(NONE_RETURNED), Relaxed);
    }
}

impl Cursors {
    /// How many items have been published. Only a claim gives access to one.
    pub(crate) fn tail(&self) -> u64 {
        self.claims.tail.load(Relaxed)
    }

    /// From the oldest unclaimed item to the tail. Some of those between may be claimed.
    pub(crate) fn unclaimed(&self) -> Range<u64> {
        let returned = self.claims.first_returned.load(Relaxed);
        returned.min(self.claims.next.load(Relaxed))..self.tail()
    }
}
