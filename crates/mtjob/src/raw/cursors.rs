//! Hands out each cell of a job exactly once.
//!
//! The cells are split into segments, each with a cursor that only moves up. A thread starts on a
//! segment of its own, so its claims stay in its cache and a repeated job finds its data there too.
//! When that is finished it shares what is left of the others.
//!
//! The cursors publish nothing, so they are relaxed. The gate orders the work itself.

use crate::grid::{quotient, quotient_rounded_up};
use cpukit::prefetch::{Intent, prefetch};
use cpukit::sync::{AtomicUsize, Relaxed};
use smallvec::SmallVec;
use std::ops::Range;

/// Each thread looks at every segment before it leaves, so beyond this threads share them.
const MOST_EVEN_SEGMENTS: usize = 64;

/// A NUMA node, or no preference.
pub(crate) type Node = Option<usize>;

/// How many cells to claim.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub(crate) most: usize,
    /// Claims shrink towards the end of a segment so that threads finish together, but not below
    /// this.
    pub(crate) least: usize,
}

impl Ask {
    #[inline]
    pub(crate) fn exactly(cells: usize) -> Self {
        Self {
            most: cells,
            least: cells,
        }
    }

    /// At least one cell, and no more than `fair` unless that is too few to be worth a claim.
    #[inline]
    pub(crate) fn within(self, fair: usize) -> usize {
        fair.max(self.least).min(self.most).max(1)
    }
}

#[derive(Debug)]
#[repr(align(128))]
struct Segment {
    next: AtomicUsize,
    end: usize,
    node: Node,
}

impl Segment {
    #[inline]
    fn unclaimed(&self) -> Range<usize> {
        self.next.load(Relaxed)..self.end
    }

    #[inline]
    fn claim(&self, ask: Ask) -> Option<Range<usize>> {
        let mut next = self.next.load(Relaxed);
        while next < self.end {
            let left = self.end - next;
            let end = next + ask.within(left / 2).min(left);
            match self.next.compare_exchange(next, end, Relaxed, Relaxed) {
                Ok(_) => return Some(next..end),
                Err(moved) => next = moved,
            }
        }
        None
    }
}

#[derive(Debug, Default)]
pub struct Cursors {
    /// In ascending order, and never empty once `divide` has run.
    segments: SmallVec<Segment, 4>,
}

impl Cursors {
    /// Splits `cells`, which is not zero, evenly between `threads` and wherever the node changes.
    /// The first thread gets `head_start` more. Each of `nodes` gives the cell from which a node applies, in ascending order.
    #[inline]
    pub(crate) fn divide(
        &mut self,
        cells: usize,
        threads: usize,
        head_start: usize,
        nodes: &[(usize, Node)],
    ) {
        let head_start = head_start.min(cells / 2);
        let share = quotient_rounded_up(cells - head_start, threads.min(MOST_EVEN_SEGMENTS));
        let (mut start, mut share_end, mut node, mut changes) =
            (0, share + head_start, None, nodes);
        while start < cells {
            while let Some(((_, next), rest)) =
                changes.split_first().filter(|(at, _)| at.0 <= start)
            {
                (node, changes) = (*next, rest);
            }
            if start == share_end {
                share_end = share_end.saturating_add(share).min(cells);
            }
            let end = changes.first().map_or(share_end, |at| at.0.min(share_end));
            let next = AtomicUsize::new(start);
            self.segments.push(Segment { next, end, node });
            start = end;
        }
    }

    /// Asks for the segment that `seat` starts on when each thread has one, and for the caller's.
    #[inline]
    pub(crate) fn prefetch(&self, seat: usize) {
        if let Some(segment) = self.segments.get(seat) {
            prefetch(&segment.next, Intent::Write);
            prefetch(&self.segments[0].next, Intent::Read);
        }
    }

    /// The first segment on `node` from `from` on, going round.
    pub(crate) fn first_on(&self, node: Node, from: usize) -> Option<usize> {
        (self.round_from(from)).find(|&index| self.segments[index].node == node)
    }

    /// Spreads `threads` seats round the segments, with seat 0 at `origin`. A job that started
    /// alone can come to have more seats than that.
    #[inline]
    pub(crate) fn start_of(&self, seat: usize, threads: usize, origin: usize) -> usize {
        let count = self.segments.len();
        let start = origin + quotient_rounded_up(seat * count, threads);
        start - quotient(start, count) * count
    }

    #[inline]
    pub(crate) fn node_of(&self, segment: usize) -> Node {
        self.segments[segment].node
    }

    /// Claims from `segment`, moving it on if that is finished: to its own node's segments first.
    #[inline]
    pub(crate) fn claim(&self, segment: &mut usize, ask: Ask) -> Option<Range<usize>> {
        loop {
            if let Some(cells) = self.segments[*segment].claim(ask) {
                return Some(cells);
            }
            *segment = self.next_unfinished(*segment)?;
        }
    }

    fn next_unfinished(&self, from: usize) -> Option<usize> {
        let mut elsewhere = None;
        for index in self.round_from(from + 1) {
            if !self.segments[index].unclaimed().is_empty() {
                if self.node_of(index) == self.node_of(from) {
                    return Some(index);
                }
                elsewhere = elsewhere.or(Some(index));
            }
        }
        elsewhere
    }

    fn round_from(&self, from: usize) -> impl Iterator<Item = usize> {
        let count = self.segments.len();
        (from..from + count).map(move |index| index.checked_sub(count).unwrap_or(index))
    }

    /// In ascending order. Exact once every thread has stopped claiming.
    pub(crate) fn unclaimed(&self) -> impl Iterator<Item = Range<usize>> {
        (self.segments.iter().map(Segment::unclaimed)).filter(|cells| !cells.is_empty())
    }
}
