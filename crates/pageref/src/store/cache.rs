//! One thread's free blocks.

use super::class::{Bins, Class, Classes};
use crate::pool::Settings;
use crate::raw::{Block, Start};

/// Blocks of one size. Half of them move to or from the depot at a time.
const DEPTH: usize = 64;

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Cache {
    /// The block that was freed last. A loop on one size uses only this, with no lookup and no counter.
    latest: Option<Start>,
    /// Its class. The limit leaves room for one such block.
    latest_class: Class,
    /// A request that is known to get that class.
    latest_request: usize,
    limit: usize,
    bins: Bins,
    classes: Classes,
}

impl Cache {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            latest: None,
            latest_class: Class::NONE,
            latest_request: 0,
            limit: settings.thread_cache,
            bins: Bins::new(),
            classes: Classes::new(settings.page_size),
        }
    }

    #[inline(always)]
    pub(crate) fn take_latest(&mut self, request: usize) -> Option<Block> {
        let start = self.latest.take_if(|_| request == self.latest_request)?;
        let size = self.latest_class.size;
        Some(Block { start, size })
    }

    /// Takes the block if it can.
    #[inline(always)]
    pub(crate) fn put_latest(&mut self, block: &mut Option<Block>) {
        if let Some(block) =
            block.take_if(|block| self.latest.is_none() && block.size == self.latest_class.size)
        {
            self.latest = Some(block.start);
        }
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, request: usize) -> Option<Block> {
        let class = self.classes.holding(request)?;
        if class.size == self.latest_class.size {
            self.latest_request = request;
        }
        self.take_latest(request).or_else(|| self.bins.pop(class))
    }

    /// Takes the block if there is room. Never allocates.
    #[inline(always)]
    pub(crate) fn put(&mut self, block: &mut Option<Block>) -> Option<()> {
        let class = self.classes.of_size(block.as_ref()?.size)?;
        if self.latest.is_some() {
            self.bins
                .has_a_place(self.latest_class)
                .then(|| self.shelve_latest())?;
        }
        if self.bins.bytes() + class.size <= self.limit {
            (self.latest_class, self.latest_request) = (class, class.size);
            self.put_latest(block);
        }
        Some(())
    }

    #[inline(always)]
    fn shelve_latest(&mut self) {
        let class = std::mem::replace(&mut self.latest_class, Class::NONE);
        if let Some(start) = self.latest.take() {
            let size = class.size;
            self.bins.push(class, Block { start, size });
        }
    }

    /// The same, but a bin that is full first gives up half of its blocks.
    fn shelve(&mut self, depot: &mut Bins) {
        if self.latest.is_some() {
            self.bins.make_places(self.latest_class, DEPTH);
            if !self.bins.has_a_place(self.latest_class) {
                self.bins.pass(self.latest_class, DEPTH / 2, depot);
            }
        }
        self.shelve_latest();
    }

    pub(crate) fn refill(&mut self, size: usize, depot: &mut Bins) {
        self.shelve(depot);
        if let Some(class) = self
            .classes
            .holding(size)
            .filter(|&class| self.bins.count(class) == 0)
        {
            let room = (self.limit - self.bins.bytes()) / class.size;
            self.bins.make_places(class, DEPTH);
            depot.pass(class, room.min(DEPTH) / 2, &mut self.bins);
        }
    }

    pub(crate) fn make_room(&mut self, size: usize, depot: &mut Bins) {
        self.shelve(depot);
        let Some(class) = self.classes.of_size(size).filter(|_| size <= self.limit) else {
            return;
        };
        if self.bins.bytes() + size > self.limit {
            self.bins
                .pass(class, self.bins.count(class).div_ceil(2), depot);
        }
        if self.bins.bytes() + size > self.limit {
            self.bins.pass_all(depot);
        }
    }

    pub(crate) fn empty_into(&mut self, depot: &mut Bins) {
        self.shelve(depot);
        if self.bins.bytes() > 0 {
            self.bins.pass_all(depot);
        }
    }
}
