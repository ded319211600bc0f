//! A pool's free memory, behind its lock.
//!
//! A freed block waits in the *depot* under its size. The depot is joined into runs of pages only when the
//! pool would otherwise grow. A dead root waits too, because its slices often follow it soon, and then there
//! is nothing to split.

mod cache;
mod class;
mod extents;
mod pages;
mod scraps;

pub(crate) use cache::Cache;
pub(crate) use class::Class;
pub(crate) use pages::Pages;

use crate::pool::Settings;
use crate::raw::{Block, DeadRoot};
use class::{Bins, Classes};
use scraps::Scraps;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;

/// Small blocks are cut from this much at a time.
const BATCH: usize = if cfg!(loom) { 1 } else { 64 << 10 };
const MOST_UNSPLIT: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct Store {
    settings: Settings,
    classes: Classes,
    pub(crate) depot: Bins,
    pub(crate) pages: Pages,
    scraps: Scraps,
    unsplit: VecDeque<DeadRoot>,
    unsplit_bytes: usize,
    pub(crate) splits: u64,
}

impl Store {
    pub(crate) fn new(settings: Settings, pages: Pages) -> Self {
        Self {
            settings,
            classes: Classes::new(settings.page_size),
            depot: Bins::new(),
            pages,
            scraps: Scraps::default(),
            unsplit: VecDeque::new(),
            unsplit_bytes: 0,
            splits: 0,
        }
    }

    /// In buffers, dead roots and threads' caches.
    pub(crate) fn out(&self) -> usize {
        self.pages.taken() - self.depot.bytes() - self.scraps.total()
    }

    /// That, and the rest of the pages that small blocks are in. Exact after [`coalesce`](Self::coalesce).
    pub(crate) fn pinned(&self) -> usize {
        self.out() + self.scraps.total()
    }

    /// `size` is a class's, or whole pages. `None` if there is no room.
    pub(crate) fn take(&mut self, size: usize) -> io::Result<Option<Block>> {
        let class = self.classes.of_size(size);
        self.split_down_to(self.unsplit_allowance());
        if let Some(block) = class.and_then(|class| self.depot.pop(class)) {
            return Ok(Some(block));
        }
        let mut run = self.reuse(size);
        if run.is_none() && self.depot.bytes() > 0 {
            self.coalesce();
            run = self.reuse(size);
        }
        if run.is_none() {
            run = self.pages.take_any(size.max(self.settings.page_size))?;
        }
        while let Some(extra) = run.as_mut().and_then(|run| run.cut_last(size)) {
            self.put(extra);
        }
        Ok(run)
    }

    /// A multiple of `size` that adds nothing to the resident size.
    fn reuse(&mut self, size: usize) -> Option<Block> {
        match self.scraps.take(size) {
            Some(scrap) => Some(self.pages.block(scrap)),
            None => (self.pages).take_warm(size.max(self.settings.page_size), BATCH.min(16 * size)),
        }
    }

    pub(crate) fn put(&mut self, block: Block) {
        match self.classes.of_size(block.size) {
            Some(class) => self.depot.push(class, block),
            None => self.pages.give(block.addresses()),
        }
    }

    /// Empties the depot into runs of pages.
    pub(crate) fn coalesce(&mut self) {
        let mut runs = Vec::from_iter(self.depot.drain().map(|block| block.addresses()));
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let is_adjacent = run.end == next.start;
            run.end = if is_adjacent { next.end } else { run.end };
            is_adjacent
        });
        runs.into_iter().for_each(|run| self.give(run));
    }

    fn give(&mut self, Range { start, end }: Range<usize>) {
        let page_size = self.settings.page_size;
        let first_page = start.next_multiple_of(page_size).min(end);
        let pages = first_page..(end - end % page_size).max(first_page);
        let completed =
            [start..pages.start, pages.end..end].map(|part| self.scraps.give(part, page_size));
        for pages in completed.into_iter().flatten().chain([pages]) {
            if !pages.is_empty() {
                self.pages.give(pages);
            }
        }
    }

    fn unsplit_allowance(&self) -> usize {
        MOST_UNSPLIT.min(self.settings.budget / 8)
    }

    pub(crate) fn split_later(&mut self, dead: DeadRoot) {
        self.unsplit_bytes += dead.size();
        self.unsplit.push_back(dead);
        if self.unsplit_bytes > self.unsplit_allowance() {
            self.split_down_to(self.unsplit_allowance());
        }
    }

    /// Oldest first, and goes on past the allowance for as long as they are free whole.
    pub(crate) fn split_down_to(&mut self, allowance: usize) {
        while let Some(dead) = self.unsplit.pop_front() {
            let size = dead.size();
            match dead.into_whole() {
                Ok(block) => self.put(block),
                Err(dead) if self.unsplit_bytes <= allowance => {
                    return self.unsplit.push_front(dead);
                }
                Err(dead) => {
                    self.splits += 1;
                    dead.split(|block| self.put(block));
                }
            }
            self.unsplit_bytes -= size;
        }
    }
}
