//! Where in a job each thread starts, and which NUMA node it runs on.

use crate::grid::Grid;
use crate::helpers::station;
use crate::input::Share;
use crate::raw::cursors::Node;
use cpukit::numa;
use std::ops::Range;

#[derive(Default)]
pub(super) struct Seating {
    by_node: bool,
    /// The caller's first segment.
    origin: usize,
}

impl Seating {
    /// Sets up the share's cursors.
    #[inline]
    pub(super) fn divide(
        share: &mut Share,
        head_start: usize,
        nodes: &[(usize, Range<usize>)],
    ) -> Self {
        if nodes.is_empty() {
            share
                .cursors
                .divide(share.grid.cells(), share.threads, head_start, &[]);
            return Self::default();
        }
        let changes = node_changes(&share.grid, nodes);
        (share.cursors).divide(share.grid.cells(), share.threads, 0, &changes);
        Self {
            by_node: true,
            origin: (share.cursors.first_on(numa::current(), 0)).unwrap_or(0),
        }
    }

    #[inline]
    pub(super) fn start(&self, share: &Share, seat: usize) -> usize {
        if seat == 0 {
            return self.origin;
        }
        let start = share.cursors.start_of(seat, share.threads, self.origin);
        if !self.by_node {
            station::move_to(None);
        } else if !station::can_move() {
            return (share.cursors.first_on(numa::current(), start)).unwrap_or(start);
        }
        start
    }

    /// Moves a helper to the node of the segment that it is about to work on.
    #[inline]
    pub(super) fn follow(&self, share: &Share, seat: usize, segment: usize) {
        if self.by_node && seat != 0 {
            station::move_to(share.cursors.node_of(segment));
        }
    }
}

/// The cell from which each node applies. `nodes` is sorted by the start of its ranges.
fn node_changes(grid: &Grid, nodes: &[(usize, Range<usize>)]) -> Vec<(usize, Node)> {
    let (mut changes, mut covered) = (Vec::new(), 0);
    for (node, range) in nodes {
        let cells = grid.cell_from(range.start).max(covered)..grid.cell_from(range.end);
        if cells.is_empty() {
            continue;
        }
        match changes[..] {
            [.., (_, last), (end, _)] if last == Some(*node) && end == cells.start => {
                _ = changes.pop()
            }
            _ => changes.push((cells.start, Some(*node))),
        }
        changes.push((cells.end, None));
        covered = cells.end;
    }
    changes
}
