//! The pool's address space: which pages are free, and which of those may be resident.
//!
//! A *frame* is the place of one huge page. Touching any byte of a frame can make all of it resident, and
//! khugepaged refills one that is partly resident. So a frame counts as resident all or nothing, unless it
//! has been barred from huge pages.

use super::extents::Extents;
use crate::pool::{Backing, Settings};
use crate::raw::Block;
use crate::raw::os::Mapping;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

const FIRST_MAPPING: usize = 64 << 20;
/// How much is given back under one hold of the lock.
const TRIM_STEP: usize = 32 << 20;
/// Each run of barred frames costs two of the 65,530 mappings that a process may have.
const MOST_BARRED_RUNS: usize = if cfg!(test) { 4 } else { 2048 };

#[derive(Debug)]
pub(crate) struct Pages {
    settings: Settings,
    mappings: BTreeMap<usize, Mapping>,
    mapped: usize,
    free: Extents,
    /// Those of `free` that may be resident.
    warm: Extents,
    barred: Extents,
    trimmed: u64,
}

impl Pages {
    pub(crate) fn new(settings: Settings, prefault: bool) -> io::Result<Self> {
        let mut pages = Self {
            settings,
            mappings: BTreeMap::new(),
            mapped: 0,
            free: Extents::default(),
            warm: Extents::default(),
            barred: Extents::default(),
            trimmed: 0,
        };
        let (budget, is_hugetlb) = (settings.budget, settings.backing == Backing::Hugetlb);
        let mut first = match (is_hugetlb, prefault || !settings.trims) {
            (true, _) => Mapping::hugetlb(budget)?,
            (_, true) => Mapping::new(budget, settings.frame_size)?,
            (_, false) => Mapping::new(budget.min(FIRST_MAPPING), settings.frame_size)?,
        };
        if prefault {
            first.prefault();
        }
        if prefault || is_hugetlb {
            pages.warm.insert(first.usable());
        }
        pages.add(first);
        Ok(pages)
    }

    pub(crate) fn mapped(&self) -> usize {
        self.mapped
    }

    pub(crate) fn taken(&self) -> usize {
        self.mapped - self.free.total()
    }

    pub(crate) fn resident(&self) -> usize {
        self.taken() + self.warm.total()
    }

    pub(crate) fn trimmed(&self) -> u64 {
        self.trimmed
    }

    pub(crate) fn longest_free(&self) -> usize {
        self.free.longest().map_or(0, |run| run.len())
    }

    pub(crate) fn addresses(&self) -> Vec<Range<usize>> {
        self.mappings.values().map(Mapping::usable).collect()
    }

    fn add(&mut self, mapping: Mapping) -> Range<usize> {
        let range = mapping.usable();
        self.mappings.insert(range.start, mapping);
        self.mapped += range.len();
        self.free.insert(range.clone());
        range
    }

    fn mapping_at(&self, address: usize) -> &Mapping {
        let below = self.mappings.range(..=address).next_back();
        below.expect("the address is the pool's").1
    }

    /// For a range that has been taken.
    pub(super) fn block(&self, range: Range<usize>) -> Block {
        self.mapping_at(range.start).block(range)
    }

    fn room(&self) -> usize {
        self.settings.budget - self.taken()
    }

    fn take(&mut self, range: Range<usize>) -> Block {
        self.free.remove(&range);
        self.warm.remove(&range);
        self.block(range)
    }

    pub(super) fn give(&mut self, range: Range<usize>) {
        self.free.insert(range.clone());
        self.warm.insert(range.clone());
        // A barred frame that is wholly free starts afresh, or a busy pool would end up with no huge pages.
        let size = self.settings.frame_size;
        let touched = range.start - range.start % size..range.end.next_multiple_of(size);
        if self.barred.overlaps(&touched) && self.barred.runs() < MOST_BARRED_RUNS {
            let free = self
                .free
                .inside(touched)
                .map(|run| self.whole_frames(&run))
                .find(|frames| !frames.is_empty());
            for frames in Vec::from_iter(
                free.into_iter()
                    .flat_map(|frames| self.barred.inside(frames)),
            ) {
                self.trim(frames);
            }
        }
    }

    /// A multiple of `size` that is resident already, up to `most`.
    pub(super) fn take_warm(&mut self, size: usize, most: usize) -> Option<Block> {
        let run = self.warm.best_fit(size)?;
        let len = run.len().min(most.max(size)).min(self.room()) / size * size;
        (len > 0).then(|| self.take(run.start..run.start + len))
    }

    /// `None` if it is over the budget, or fits nowhere in a pool that cannot grow.
    pub(super) fn take_any(&mut self, size: usize) -> io::Result<Option<Block>> {
        let start = match self.free.best_fit(size) {
            _ if size > self.room() => return Ok(None),
            Some(run) => run.start,
            None if self.settings.trims => self.grow(size)?.start,
            None => return Ok(None),
        };
        let range = start..start + size;
        let is_fresh = |frame: &Range<usize>| !self.barred.overlaps(frame) && self.is_cold(frame);
        let fresh = Vec::from_iter(self.partial_frames(&range).filter(is_fresh));
        // Otherwise the rest of a fresh frame, as the longest run, would be the first to go. Every later buffer
        // would then be faulted in page by page, while holes that fit none of them stayed resident.
        if self.warm.total() > self.settings.budget / 2 {
            self.trim_to_fit(fresh.len() * self.settings.frame_size);
        }
        fresh.into_iter().for_each(|frame| self.warm.insert(frame));
        self.unbar(self.whole_frames(&range));
        let block = self.take(range.clone());
        self.trim_to_fit(0);
        // khugepaged may have a frame back once all of it counts as resident.
        for frame in self.partial_frames(&range) {
            if self.barred.overlaps(&frame)
                && self
                    .free
                    .inside(frame.clone())
                    .all(|run| self.warm.contains(&run))
            {
                self.unbar(frame);
            }
        }
        Ok(Some(block))
    }

    /// Until `more` would be within the budget, or nothing more can go.
    fn trim_to_fit(&mut self, more: usize) {
        while let Some(excess @ 1..) = (self.resident() + more).checked_sub(self.settings.budget) {
            if self.trim_some(excess).is_none() {
                break;
            }
        }
    }

    /// Survivors can block any amount of address space, so only the bytes in use have a budget.
    fn grow(&mut self, size: usize) -> io::Result<Range<usize>> {
        let (frame_size, mapped) = (self.settings.frame_size, self.mapped);
        let map = |size: usize| Mapping::new(size.next_multiple_of(frame_size), frame_size);
        self.unmap_unused();
        let mapping = map(size.max(mapped)).or_else(|_| map(size))?;
        Ok(self.add(mapping))
    }

    fn is_cold(&self, range: &Range<usize>) -> bool {
        self.free.contains(range) && !self.warm.overlaps(range)
    }

    fn whole_frames(&self, range: &Range<usize>) -> Range<usize> {
        let size = self.settings.frame_size;
        range.start.next_multiple_of(size)..range.end - range.end % size
    }

    /// Those that the range begins or ends in the middle of.
    fn partial_frames(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let size = self.settings.frame_size;
        let frame = |edge: usize| {
            (!edge.is_multiple_of(size)).then(|| edge - edge % size..edge - edge % size + size)
        };
        let (first, last) = (frame(range.start), frame(range.end));
        let last = last.filter(|last| Some(last) != first.as_ref());
        let end = self.mapping_at(range.start).usable().end;
        // A frame that the mapping ends in never gets a huge page.
        first
            .into_iter()
            .chain(last)
            .filter(move |frame| frame.end <= end)
    }

    fn bar(&mut self, frame: Range<usize>) {
        if self.barred.contains(&frame) {
            return;
        }
        let mapping = self.mapping_at(frame.start);
        let frames = match self.barred.runs() {
            ..MOST_BARRED_RUNS => frame,
            _ => self.whole_frames(&mapping.usable()),
        };
        mapping.allow_huge_pages(frames.clone(), false);
        self.barred.insert(frames);
    }

    fn unbar(&mut self, frames: Range<usize>) {
        if frames.is_empty() || !self.barred.overlaps(&frames) {
            return;
        }
        let would_add_a_run = self.barred.contains(&(frames.start - 1..frames.end + 1));
        if !would_add_a_run || self.barred.runs() < MOST_BARRED_RUNS {
            (self.mapping_at(frames.start)).allow_huge_pages(frames.clone(), true);
            self.barred.remove(&frames);
        }
    }

    /// Gives back some free pages, and returns their size. It breaks as few huge pages as it can.
    pub(crate) fn trim_some(&mut self, wanted: usize) -> Option<usize> {
        let already_broken = || {
            self.barred
                .iter()
                .find_map(|frames| self.warm.inside(frames).next())
        };
        let longest = self.warm.longest().filter(|_| self.settings.trims)?;
        let whole = Some(self.whole_frames(&longest)).filter(|frames| !frames.is_empty());
        let mut run = already_broken().or(whole).unwrap_or(longest);
        run.end = (run.end)
            .min((run.start + wanted.min(TRIM_STEP)).next_multiple_of(self.settings.frame_size));
        self.trim(run)
    }

    fn trim(&mut self, run: Range<usize>) -> Option<usize> {
        let warm = self.warm.total();
        self.warm.remove(&run);
        let mut cold = self.whole_frames(&run);
        for frame in self.partial_frames(&run) {
            if self.is_cold(&frame) {
                cold = cold.start.min(frame.start)..cold.end.max(frame.end);
            } else {
                let page = run.start.max(frame.start);
                self.bar(frame);
                (self.mapping_at(page)).break_huge_page(page..page + self.settings.page_size);
            }
        }
        if !self.mapping_at(run.start).discard(run.clone()) {
            self.warm.insert(run);
            return None;
        }
        self.unbar(cold);
        let trimmed = warm - self.warm.total();
        self.trimmed += trimmed as u64;
        Some(trimmed)
    }

    /// Returns their address space and page tables.
    pub(crate) fn unmap_unused(&mut self) {
        for range in self.addresses() {
            if self.settings.trims && self.is_cold(&range) {
                self.free.remove(&range);
                self.barred.remove(&range);
                self.mappings.remove(&range.start);
                self.mapped -= range.len();
            }
        }
    }
}

#[cfg(all(test, target_os = "linux", not(loom), not(portable)))]
mod tests {
    use crate::Pool;

    #[test]
    fn scattered_survivors_add_few_kernel_mappings() {
        testkit::in_own_process(|| {
            let mappings = || {
                std::fs::read_to_string("/proc/self/maps")
                    .unwrap()
                    .lines()
                    .count()
            };
            let pool = Pool::builder().build().unwrap();
            let before = mappings();
            let all = pool.try_alloc_zeroed(128 << 20).unwrap().freeze();
            let kept = Vec::from_iter((0..32).map(|n| all.slice(n << 22..(n << 22) + 1)));
            drop(all);
            pool.trim();
            assert_eq!(pool.stats().resident, kept.len() * pool.page_size());
            assert!(mappings() <= before + 4 * super::MOST_BARRED_RUNS);
        });
    }
}
