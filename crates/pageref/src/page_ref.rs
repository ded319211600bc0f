//! The handle that is shared.

use crate::raw::{Frozen, Writable};
use crate::slice_traits::{bounds, check_position, out_of_range};
use crate::{AllocError, LocalRef, PageBuf, Ticket};
use std::ops::{Deref, RangeBounds};

/// Shared bytes, like `Bytes`, that pin at most four times the pages they touch.
///
/// Cloning, slicing and dropping each cost one atomic operation at any length.
#[derive(Clone)]
#[doc(alias = "Bytes")]
#[must_use]
pub struct PageRef(pub(crate) Frozen);

impl PageRef {
    /// Empty, and of no pool.
    pub const fn new() -> Self {
        Self(Frozen::EMPTY)
    }

    /// A part of it, which pins only its own pages. Panics if the range is reversed or past the end.
    #[inline]
    #[track_caller]
    #[doc(alias = "get_page")]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let range = bounds(range, self.len());
        match self.0.slice(range.clone()) {
            Some(part) => Self(part),
            None => out_of_range(range, self.len()),
        }
    }

    /// The same, but `None` instead of a panic.
    #[inline]
    pub fn try_slice(&self, range: impl RangeBounds<usize>) -> Option<Self> {
        self.0.slice(bounds(range, self.len())).map(Self)
    }

    /// The slice that `part` borrows, as from a parser. Panics if it is not inside this one.
    #[inline]
    #[track_caller]
    pub fn slice_ref(&self, part: &[u8]) -> Self {
        let start = part.as_ptr().addr().wrapping_sub(self.as_ptr().addr());
        match self.try_slice(start..start.saturating_add(part.len())) {
            Some(part) => part,
            None if part.is_empty() => Self::new(),
            None => panic!("slice_ref: the bytes are not part of this buffer"),
        }
    }

    /// Takes the first `at` bytes. Panics if that is over the length.
    #[inline]
    #[track_caller]
    pub fn split_to(&mut self, at: usize) -> Self {
        check_position("split_to", at, self.len());
        let front = self.slice(..at);
        self.0.advance(at);
        front
    }

    /// Takes everything from `at` on. Panics if that is over the length.
    #[inline]
    #[track_caller]
    pub fn split_off(&mut self, at: usize) -> Self {
        check_position("split_off", at, self.len());
        let back = self.slice(at..);
        self.truncate(at);
        back
    }

    /// Keeps the first `len` bytes, and lets go of the pages that they do not need.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Lets go of everything.
    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// How much of the pool it keeps from reuse, perhaps together with other handles.
    pub fn pinned(&self) -> usize {
        self.0.pinned()
    }

    /// A copy in a buffer of its own size, or a clone if that would not pin less.
    ///
    /// Use it for a row that is much smaller than a page, and will be kept for long. The pool must
    /// have room for the copy.
    pub fn compact(&self) -> Result<Self, AllocError> {
        let copy = self.0.with_pool(|pool| {
            (pool.settings.rounded(self.len()) < self.pinned())
                .then(|| Writable::copy_of(pool, self, self.len()))
        });
        match copy.flatten() {
            Some(copy) => Ok(Self(copy?.freeze())),
            None => Ok(self.clone()),
        }
    }

    /// Makes it writable again with no copy, if no other handle pins any of its pages. Its tickets end.
    ///
    /// The capacity runs to the end of those pages. An empty handle has none, and fails.
    pub fn try_into_mut(self) -> Result<PageBuf, Self> {
        self.0.thaw().map(PageBuf).map_err(Self)
    }

    /// A way back to these bytes that does not keep them.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.0.downgrade())
    }

    /// A handle for one thread, whose clones and slices need no atomic operation.
    pub fn into_local(self) -> LocalRef {
        self.into()
    }
}

impl Default for PageRef {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for PageRef {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl bytes::Buf for PageRef {
    #[inline]
    fn remaining(&self) -> usize {
        self.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self
    }

    #[inline]
    #[track_caller]
    fn advance(&mut self, count: usize) {
        check_position("advance", count, self.len());
        self.0.advance(count);
    }

    fn copy_to_bytes(&mut self, len: usize) -> bytes::Bytes {
        self.split_to(len).into()
    }
}

impl From<PageBuf> for PageRef {
    #[inline]
    fn from(buffer: PageBuf) -> Self {
        buffer.freeze()
    }
}

/// With no copy. Slicing the `Bytes` further cannot narrow what it pins, so slice first.
impl From<PageRef> for bytes::Bytes {
    fn from(range: PageRef) -> Self {
        if range.is_empty() {
            Self::new()
        } else {
            Self::from_owner(range)
        }
    }
}
