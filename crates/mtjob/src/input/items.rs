//! Moving the items out of a vector.

use super::{Chunk, Layout, Lend, Source};
use std::iter::FusedIterator;
use std::ops::Range;
use std::{fmt, ptr, slice};

/// The input of [`Job::items`](crate::Job::items) and [`Job::drain`](crate::Job::drain).
#[derive(Debug)]
pub struct Items<'a, T> {
    /// Empty while the input is open, so that at worst items are leaked.
    home: Home<'a, T>,
    /// Set on opening.
    buffer: *mut T,
    len: usize,
}

#[derive(Debug)]
enum Home<'a, T> {
    Owned(Vec<T>),
    Borrowed(&'a mut Vec<T>),
}

// SAFETY: sharing it gives each item to one thread.
unsafe impl<T: Send> Sync for Items<'_, T> {}

impl<'a, T> Items<'a, T> {
    pub(crate) fn owned(items: Vec<T>) -> Self {
        Self::new(items.len(), Home::Owned(items))
    }

    pub(crate) fn borrowed(items: &'a mut Vec<T>) -> Self {
        Self::new(items.len(), Home::Borrowed(items))
    }

    fn new(len: usize, home: Home<'a, T>) -> Self {
        let buffer = ptr::null_mut();
        Self { home, buffer, len }
    }

    /// Leaves a borrowed vector empty, with no allocation.
    pub(crate) fn into_vec(mut self) -> Vec<T> {
        std::mem::take(self.vec())
    }

    fn vec(&mut self) -> &mut Vec<T> {
        match &mut self.home {
            Home::Owned(items) => items,
            Home::Borrowed(items) => items,
        }
    }
}

impl<'c, T> Lend<'c> for Items<'_, T> {
    type Chunk = (usize, Drain<'c, T>);
    type Done = Range<usize>;
}

impl<T: Send> Source for Items<'_, T> {
    type Local = ();

    fn range(&self) -> Range<usize> {
        0..self.len
    }

    fn open(&mut self) {
        // SAFETY: zero is always a valid length.
        unsafe { self.vec().set_len(0) };
        self.buffer = self.vec().as_mut_ptr();
    }

    unsafe fn chunk<'c>(&'c self, (): &mut (), range: Range<usize>) -> Chunk<'c, Self> {
        // SAFETY: the range is in bounds, and neither another chunk nor the vector owns its items.
        let items = unsafe { slice::from_raw_parts_mut(self.buffer.add(range.start), range.len()) };
        (range.start, Drain(items.iter_mut()))
    }

    unsafe fn close(&mut self, unclaimed: &[Range<usize>]) {
        let (buffer, mut kept) = (self.buffer, 0);
        for range in unclaimed {
            // SAFETY: these items were never moved out, and earlier ranges end at or before `kept`.
            unsafe { ptr::copy(buffer.add(range.start), buffer.add(kept), range.len()) };
            kept += range.len();
        }
        // SAFETY: that many items were just moved to the front.
        unsafe { self.vec().set_len(kept) };
    }

    fn done(&mut self, range: Range<usize>) -> Range<usize> {
        range
    }
}

impl<T> Layout for Items<'_, T> {
    fn layout(&self) -> (*const u8, usize) {
        match &self.home {
            Home::Owned(items) => items.as_slice().layout(),
            Home::Borrowed(items) => items.as_slice().layout(),
        }
    }
}

/// One chunk's items, by value. Those that are not taken are dropped with it.
pub struct Drain<'a, T>(slice::IterMut<'a, T>);

impl<T> Drain<'_, T> {
    /// The items that are left.
    pub fn as_slice(&self) -> &[T] {
        self.0.as_slice()
    }
}

impl<T> Iterator for Drain<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        // SAFETY: the drain owns the item, and has stepped past it.
        self.0.next().map(|item| unsafe { ptr::read(item) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<T> DoubleEndedIterator for Drain<'_, T> {
    #[inline]
    fn next_back(&mut self) -> Option<T> {
        // SAFETY: as in `next`.
        self.0.next_back().map(|item| unsafe { ptr::read(item) })
    }
}

impl<T> ExactSizeIterator for Drain<'_, T> {}

impl<T> FusedIterator for Drain<'_, T> {}

impl<T> Drop for Drain<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the drain owns the items that are left.
        unsafe { ptr::drop_in_place(std::mem::take(&mut self.0).into_slice()) };
    }
}

impl<T: fmt::Debug> fmt::Debug for Drain<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Drain").field(&self.as_slice()).finish()
    }
}
