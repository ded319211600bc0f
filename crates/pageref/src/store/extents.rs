//! A set of addresses, kept as maximal runs that can be found by place or by length.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct Extents {
    ends: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Extents {
    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn runs(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn longest(&self) -> Option<Range<usize>> {
        self.by_len.last().map(|&(len, start)| start..start + len)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.ends.iter().map(|(&start, &end)| start..end)
    }

    /// The parts of the runs that are in the range, from the top.
    pub(super) fn inside(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let below = self
            .ends
            .range(..range.end)
            .rev()
            .take_while(move |&(_, &end)| end > range.start);
        below.map(move |(&start, &end)| start.max(range.start)..end.min(range.end))
    }

    /// The shortest run of at least `len`, and of those the lowest.
    pub(super) fn best_fit(&self, len: usize) -> Option<Range<usize>> {
        let &(len, start) = self.by_len.range((len, 0)..).next()?;
        Some(start..start + len)
    }

    fn last_starting_by(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.ends.range(..=address).next_back()?;
        Some(start..end)
    }

    fn last_overlapping(&self, range: &Range<usize>) -> Option<Range<usize>> {
        (self.last_starting_by(range.end - 1)).filter(|run| run.end > range.start)
    }

    pub(super) fn overlaps(&self, range: &Range<usize>) -> bool {
        self.last_overlapping(range).is_some()
    }

    pub(super) fn contains(&self, range: &Range<usize>) -> bool {
        (self.last_starting_by(range.start)).is_some_and(|run| run.end >= range.end)
    }

    pub(super) fn insert(&mut self, mut range: Range<usize>) {
        while let Some(run) =
            (self.last_starting_by(range.end)).filter(|run| run.end >= range.start)
        {
            self.unlink(&run);
            range = range.start.min(run.start)..range.end.max(run.end);
        }
        self.link(range);
    }

    pub(super) fn remove(&mut self, range: &Range<usize>) {
        while let Some(run) = self.last_overlapping(range) {
            self.unlink(&run);
            self.link(range.end..run.end);
            if run.start <= range.start {
                return self.link(run.start..range.start);
            }
        }
    }

    fn link(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.ends.insert(run.start, run.end);
            self.by_len.insert((run.len(), run.start));
            self.total += run.len();
        }
    }

    fn unlink(&mut self, run: &Range<usize>) {
        self.ends.remove(&run.start);
        self.by_len.remove(&(run.len(), run.start));
        self.total -= run.len();
    }
}
