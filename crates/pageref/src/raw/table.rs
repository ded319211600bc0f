//! The tail counts of one buffer. They are made a leaf at a time, so a few slices need few, and a scan
//! skips the rest.

use super::count::Count;
use super::lazy::LazyBox;
use super::window::{HEAD, Window, Windows};
use cpukit::sync::Mutex;
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

const COUNTS_A_LINE: usize = 8;
const LEAF: usize = COUNTS_A_LINE * COUNTS_A_LINE;

type Leaf = [Count; LEAF];

/// Neighbours go on different cache lines.
#[inline]
fn in_leaf(leaf: &Leaf, window: Window) -> &Count {
    &leaf[window * (COUNTS_A_LINE + 1) % LEAF]
}

#[derive(Debug)]
pub(super) struct Table {
    pub(super) windows: Windows,
    leaves: Box<[LazyBox<Leaf>]>,
    pub(super) roots: Mutex<Roots>,
}

impl Table {
    pub(super) fn new(windows: Windows) -> Self {
        let leaves = (0..windows.end().div_ceil(LEAF)).map(|_| LazyBox::new());
        Self {
            windows,
            leaves: leaves.collect(),
            roots: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn count(&self, window: Window) -> &Count {
        let empty = || std::array::from_fn(|_| Count::unheld());
        in_leaf(self.leaves[window / LEAF].get_or_init(empty), window)
    }

    pub(super) fn existing(&self, window: Window) -> Option<&Count> {
        Some(in_leaf(self.leaves[window / LEAF].get()?, window))
    }

    /// Visits the held windows inside this one, widest first.
    #[inline]
    pub(super) fn scan(
        &self,
        window: Window,
        mut visit: impl FnMut(Window, &Count) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut scan_level = |level: Range<Window>| {
            for index in level.start / LEAF..level.end.div_ceil(LEAF) {
                let Some(leaf) = self.leaves[index].get() else {
                    continue;
                };
                for window in level.start.max(index * LEAF)..level.end.min((index + 1) * LEAF) {
                    let count = in_leaf(leaf, window);
                    if count.is_held() {
                        visit(window, count)?;
                    }
                }
            }
            ControlFlow::Continue(())
        };
        match window {
            HEAD => scan_level(HEAD + 1..self.windows.end()),
            _ => self.windows.inside(window).try_for_each(scan_level),
        }
    }

    pub(super) fn is_held_inside(&self, window: Window) -> bool {
        self.scan(window, |_, _| ControlFlow::Break(())).is_break()
    }
}

/// The pages of each root, by their start. None is inside another, so their ends are in order too.
#[derive(Debug, Default)]
pub(super) struct Roots(BTreeMap<usize, usize>);

impl Roots {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn insert(&mut self, pages: Range<usize>) {
        self.0.insert(pages.start, pages.end);
    }

    pub(super) fn remove(&mut self, pages: &Range<usize>) {
        self.0.remove(&pages.start);
    }

    /// How far those that start by this page go.
    fn reach(&self, page: usize) -> usize {
        (self.0.range(..=page).next_back()).map_or(0, |(_, &end)| end)
    }

    pub(super) fn one_holds(&self, pages: &Range<usize>) -> bool {
        self.reach(pages.start) >= pages.end
    }

    pub(super) fn another_overlaps(&self, root: &Range<usize>) -> bool {
        let mut others = self
            .0
            .range(..root.end)
            .rev()
            .filter(|&(&start, _)| start != root.start);
        others.next().is_some_and(|(_, &end)| end > root.start)
    }

    /// The parts of `pages` that no root has.
    pub(super) fn gaps(&self, pages: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut from = self.reach(pages.start).max(pages.start);
        let roots = (self.0.range(pages.clone())).map(|(&start, &end)| start..end);
        (roots.chain(std::iter::once(pages.end..pages.end)))
            .map(move |root| std::mem::replace(&mut from, root.end)..root.start)
            .filter(|gap| !gap.is_empty())
    }
}
