//! The fixed ranges of a buffer's pages that have a count.
//!
//! A window is one page, or two adjacent aligned runs of 2^k pages. So any range fits in one of at most
//! four times its size, and the smallest window of a range lies inside every other that holds the range.

use std::ops::{Range, RangeInclusive};

/// Wider windows have lower numbers.
pub(super) type Window = usize;

/// The whole buffer.
pub(super) const HEAD: Window = 2;

/// The windows of a buffer of 2^`order` pages, for an order of at least one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Windows {
    order: u8,
}

impl Windows {
    #[inline]
    pub(super) fn over(pages: usize) -> Option<Self> {
        (pages > 1).then(|| Self {
            order: pages.next_power_of_two().ilog2() as u8,
        })
    }

    /// The first of those whose runs are 2^`shift` pages.
    #[inline]
    fn first_pair(self, shift: u32) -> Window {
        (1 << self.order) >> shift
    }

    #[inline]
    fn first_single(self) -> Window {
        2 << self.order
    }

    /// One more than the highest number.
    pub(super) fn end(self) -> Window {
        3 << self.order
    }

    #[inline]
    pub(super) fn smallest_over(self, pages: RangeInclusive<usize>) -> Window {
        let (first, last) = pages.into_inner();
        let Some(shift) = (last - first).checked_ilog2() else {
            return self.first_single() + first;
        };
        let shift = shift + u32::from((last >> shift) - (first >> shift) > 1);
        self.first_pair(shift) + (first >> shift)
    }

    /// They may run past the end of the buffer.
    pub(super) fn pages_of(self, window: Window) -> Range<usize> {
        if let Some(page) = window.checked_sub(self.first_single()) {
            return page..page + 1;
        }
        let shift = u32::from(self.order) - window.ilog2();
        let start = (window - self.first_pair(shift)) << shift;
        start..start + (2 << shift)
    }

    /// The narrower windows inside this one, widest first.
    pub(super) fn inside(self, window: Window) -> impl Iterator<Item = Range<Window>> {
        let Range { start, end } = self.pages_of(window);
        let levels = (end - start).ilog2();
        let pairs = (0..levels.saturating_sub(1)).rev().map(move |shift| {
            let first = self.first_pair(shift);
            first + (start >> shift)..first + (end >> shift) - 1
        });
        let singles = self.first_single() + start..self.first_single() + end;
        pairs.chain((levels > 0).then_some(singles))
    }

    /// This window and those that it is inside, widest first.
    pub(super) fn around(self, window: Window) -> impl Iterator<Item = Window> {
        let Range { start, end } = self.pages_of(window);
        let wider = ((end - start).ilog2()..self.order.into()).rev();
        let pairs = wider.flat_map(move |shift| {
            let first = self.first_pair(shift);
            let lowest = ((end - 1) >> shift).saturating_sub(1);
            first + lowest..=first + (start >> shift).min(first - 2)
        });
        pairs.chain([window])
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_geometry_matches_a_search() {
        let holds = |outer: &Range<usize>, inner: &Range<usize>| {
            outer.start <= inner.start && inner.end <= outer.end
        };
        for pages in [2, 4, 8, 32] {
            let windows = Windows::over(pages).unwrap();
            let all = (HEAD..windows.end()).map(|window| (window, windows.pages_of(window)));
            let all = Vec::from_iter(all.filter(|(_, span)| span.end <= pages));
            let those = |wanted: &dyn Fn(&Range<usize>) -> bool| {
                Vec::from_iter(all.iter().filter(|(_, span)| wanted(span)).map(|w| w.0))
            };
            for (window, span) in &all {
                let inside = Vec::from_iter(windows.inside(*window).flatten());
                assert_eq!(inside, those(&|other| holds(span, other) && other != span));
                let around = Vec::from_iter(windows.around(*window));
                assert_eq!(around, those(&|other| holds(other, span)));
            }
            for (first, last) in (0..pages).flat_map(|a| (a..pages).map(move |b| (a, b))) {
                let window = windows.smallest_over(first..=last);
                let over = those(&|other| holds(other, &(first..last + 1)));
                assert_eq!(Vec::from_iter(windows.around(window)), over);
                assert!(windows.pages_of(window).len() <= 4 * (last + 1 - first));
            }
        }
    }
}
