//! The handle for one thread.

use crate::PageRef;
use crate::slice_traits::{bounds, check_position, out_of_range};
use std::ops::{Deref, Range, RangeBounds};
use std::rc::Rc;

/// A [`PageRef`] that stays on its thread, and clones as cheaply as an `Rc`.
///
/// Its slices all pin what that `PageRef` did. To keep one for long, use [`to_shared`](Self::to_shared).
///
/// ```compile_fail,E0277
/// let local = pageref::PageRef::new().into_local();
/// std::thread::spawn(move || drop(local));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct LocalRef {
    whole: Rc<PageRef>,
    part: Range<usize>,
}

impl LocalRef {
    /// A part of it. Panics if the range is reversed or past the end.
    #[inline]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let range = bounds(range, self.part.len());
        match self.try_slice(range.clone()) {
            Some(part) => part,
            None => out_of_range(range, self.len()),
        }
    }

    /// The same, but `None` instead of a panic.
    #[inline]
    pub fn try_slice(&self, range: impl RangeBounds<usize>) -> Option<Self> {
        let Range { start, end } = bounds(range, self.part.len());
        (start <= end && end <= self.part.len()).then(|| Self {
            whole: self.whole.clone(),
            part: self.part.start + start..self.part.start + end,
        })
    }

    /// Takes the first `at` bytes. Panics if that is over the length.
    #[inline]
    #[track_caller]
    pub fn split_to(&mut self, at: usize) -> Self {
        let front = self.slice(..at);
        self.part.start += at;
        front
    }

    /// Keeps the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.part.end = self.part.start + len.min(self.part.len());
    }

    /// A handle for any thread, which pins only the pages of these bytes.
    #[inline]
    pub fn to_shared(&self) -> PageRef {
        self.whole.slice(self.part.clone())
    }
}

impl From<PageRef> for LocalRef {
    fn from(whole: PageRef) -> Self {
        let (part, whole) = (0..whole.len(), Rc::new(whole));
        Self { whole, part }
    }
}

impl Deref for LocalRef {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.whole[self.part.clone()]
    }
}

impl bytes::Buf for LocalRef {
    #[inline]
    fn remaining(&self) -> usize {
        self.part.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self
    }

    #[inline]
    #[track_caller]
    fn advance(&mut self, count: usize) {
        check_position("advance", count, self.part.len());
        self.part.start += count;
    }

    fn copy_to_bytes(&mut self, len: usize) -> bytes::Bytes {
        self.split_to(len).to_shared().into()
    }
}
