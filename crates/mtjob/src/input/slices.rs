//! Slices, and rows of them.

use super::{Chunk, Done, Layout, Lend, Source};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice::{self, ChunksExact, ChunksExactMut};

impl<'a, T> Lend<'_> for &'a [T] {
    type Chunk = (usize, &'a [T]);
    type Done = Self::Chunk;
}

impl<T: Sync> Source for &[T] {
    type Local = ();

    fn range(&self) -> Range<usize> {
        0..self.len()
    }

    unsafe fn chunk<'c>(&'c self, (): &mut (), range: Range<usize>) -> Chunk<'c, Self> {
        (range.start, &self[range])
    }

    fn done<'c>(&'c mut self, range: Range<usize>) -> Done<'c, Self> {
        (range.start, &self[range])
    }
}

impl<T> Layout for &[T] {
    fn layout(&self) -> (*const u8, usize) {
        (self.as_ptr().cast(), size_of::<T>())
    }
}

/// The input of [`Job::slice_mut`](crate::Job::slice_mut).
#[derive(Debug)]
pub struct SliceMut<'a, T>(NonNull<[T]>, PhantomData<&'a mut [T]>);

// SAFETY: sharing it gives each element to one thread.
unsafe impl<T: Send> Sync for SliceMut<'_, T> {}

impl<'a, T> SliceMut<'a, T> {
    pub(crate) fn new(slice: &'a mut [T]) -> Self {
        Self(slice.into(), PhantomData)
    }

    pub(crate) fn into_inner(mut self) -> &'a mut [T] {
        // SAFETY: chunks borrow from `self`, so none is left.
        unsafe { self.0.as_mut() }
    }
}

impl<'c, T> Lend<'c> for SliceMut<'_, T> {
    type Chunk = (usize, &'c mut [T]);
    type Done = Self::Chunk;
}

impl<T: Send> Source for SliceMut<'_, T> {
    type Local = ();

    fn range(&self) -> Range<usize> {
        0..self.0.len()
    }

    unsafe fn chunk<'c>(&'c self, (): &mut (), range: Range<usize>) -> Chunk<'c, Self> {
        // SAFETY: the range is in bounds, and no other chunk overlaps it.
        let chunk = unsafe {
            slice::from_raw_parts_mut(self.0.cast::<T>().add(range.start).as_ptr(), range.len())
        };
        (range.start, chunk)
    }

    fn done<'c>(&'c mut self, range: Range<usize>) -> Done<'c, Self> {
        // SAFETY: chunks borrow from `self`, so none is left.
        (range.start, &mut unsafe { self.0.as_mut() }[range])
    }
}

impl<T> Layout for SliceMut<'_, T> {
    fn layout(&self) -> (*const u8, usize) {
        (self.0.as_ptr().cast(), size_of::<T>())
    }
}

/// The input of [`Job::rows`](crate::Job::rows) and [`Job::rows_mut`](crate::Job::rows_mut).
#[derive(Debug)]
pub struct Rows<S> {
    slice: S,
    width: usize,
    count: usize,
}

impl<S: Source> Rows<S> {
    #[track_caller]
    pub(crate) fn new(slice: S, width: usize) -> Self {
        let len = slice.range().len();
        assert!(
            len == 0 || len.checked_rem(width) == Some(0),
            "{len} elements are not a whole number of rows of {width}"
        );
        let width = width.max(1);
        let count = len / width;
        Self {
            slice,
            width,
            count,
        }
    }

    fn elements(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start * self.width..rows.end * self.width
    }
}

impl<'a, T> Lend<'_> for Rows<&'a [T]> {
    type Chunk = (usize, ChunksExact<'a, T>);
    type Done = Self::Chunk;
}

impl<T: Sync> Source for Rows<&[T]> {
    type Local = ();

    fn range(&self) -> Range<usize> {
        0..self.count
    }

    unsafe fn chunk<'c>(&'c self, (): &mut (), rows: Range<usize>) -> Chunk<'c, Self> {
        let chunk = &self.slice[self.elements(&rows)];
        (rows.start, chunk.chunks_exact(self.width))
    }

    fn done<'c>(&'c mut self, rows: Range<usize>) -> Done<'c, Self> {
        let chunk = &self.slice[self.elements(&rows)];
        (rows.start, chunk.chunks_exact(self.width))
    }
}

impl<'c, T> Lend<'c> for Rows<SliceMut<'_, T>> {
    type Chunk = (usize, ChunksExactMut<'c, T>);
    type Done = Self::Chunk;
}

impl<T: Send> Source for Rows<SliceMut<'_, T>> {
    type Local = ();

    fn range(&self) -> Range<usize> {
        0..self.count
    }

    unsafe fn chunk<'c>(&'c self, local: &'c mut (), rows: Range<usize>) -> Chunk<'c, Self> {
        // SAFETY: different rows hold different elements.
        let (_, chunk) = unsafe { self.slice.chunk(local, self.elements(&rows)) };
        (rows.start, chunk.chunks_exact_mut(self.width))
    }

    fn done<'c>(&'c mut self, rows: Range<usize>) -> Done<'c, Self> {
        let (_, chunk) = self.slice.done(self.elements(&rows));
        (rows.start, chunk.chunks_exact_mut(self.width))
    }
}

impl<S: Layout> Layout for Rows<S> {
    fn layout(&self) -> (*const u8, usize) {
        let (address, size) = self.slice.layout();
        // An empty slice can have rows of any width.
        (address, size.saturating_mul(self.width))
    }
}
