//! The free parts of pages that small buffers share. Each is an aligned power of two, and joins its
//! other half as soon as both are free.

use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct Scraps {
    /// By size, then address.
    free: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Scraps {
    pub(super) fn total(&self) -> usize {
        self.total
    }

    /// The smallest of at least `size`.
    pub(super) fn take(&mut self, size: usize) -> Option<Range<usize>> {
        let (size, start) = *self.free.range((size, 0)..).next()?;
        self.free.remove(&(size, start));
        self.total -= size;
        Some(start..start + size)
    }

    /// Takes a part of one page, and returns the page if that completes it.
    pub(super) fn give(
        &mut self,
        mut part: Range<usize>,
        page_size: usize,
    ) -> Option<Range<usize>> {
        self.total += part.len();
        while !part.is_empty() {
            let mut size = 1 << part.start.trailing_zeros().min(part.len().ilog2());
            let mut start = part.start;
            part.start += size;
            while self.free.remove(&(size, start ^ size)) {
                (start, size) = (start & !size, 2 * size);
            }
            if size == page_size {
                self.total -= size;
                return Some(start..start + size);
            }
            self.free.insert((size, start));
        }
        None
    }
}
