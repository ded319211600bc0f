//! Ownership of a run of a pool's bytes.

use std::ops::Range;
use std::ptr::NonNull;

/// A block whose size is known from where it is kept.
#[derive(Debug)]
pub(crate) struct Start(pub(super) NonNull<u8>);

// SAFETY: it owns plain bytes, and gives no access to them.
unsafe impl Send for Start {}

/// Bytes that nobody else has. Dropping it leaks them.
#[derive(Debug)]
#[must_use]
pub(crate) struct Block {
    pub(crate) start: Start,
    pub(crate) size: usize,
}

impl Block {
    #[inline]
    pub(super) fn new(start: NonNull<u8>, size: usize) -> Self {
        let start = Start(start);
        Self { start, size }
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        let start = self.start.0.addr().get();
        start..start + self.size
    }

    /// Takes the last `size` bytes, if that leaves any.
    pub(crate) fn cut_last(&mut self, size: usize) -> Option<Self> {
        self.size = self.size.checked_sub(size).filter(|&left| left > 0)?;
        let start = NonNull::new(self.start.0.as_ptr().wrapping_add(self.size))?;
        Some(Self::new(start, size))
    }
}
