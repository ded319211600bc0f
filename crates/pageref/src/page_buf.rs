//! The buffer that is written.

use crate::raw::Writable;
use crate::slice_traits::check_position;
use crate::{AllocError, PageRef};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::{fmt, io};

/// What is left of a buffer that was cut into pieces grows back to its first size, up to this. It is what
/// `BytesMut` does.
const MOST_REGAINED: usize = 64 << 10;

/// Copying this much takes less time than a split.
const MOST_MOVED: usize = 8 << 10;

/// A buffer with one owner, which derefs to the bytes written. It is like `BytesMut`.
///
/// A write past its capacity moves it to a larger buffer of the same pool. That never waits: if the pool has
/// no room, the `try_` forms and `io::Write` return an error, and the rest panic.
///
/// ```
/// # let pool = pageref::Pool::builder().build()?;
/// let mut buffer = pool.try_alloc(1 << 20)?;
/// buffer.extend_from_slice(b"first");
/// let first = buffer.split().freeze();      // and keep writing
/// buffer.extend_from_slice(b"second");
/// assert_eq!((&first[..], &buffer[..]), (&b"first"[..], &b"second"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "BytesMut")]
#[must_use]
pub struct PageBuf(pub(crate) Writable);

impl PageBuf {
    /// How much it can hold without moving.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Makes it shareable. If it is mostly unused, the spare pages return to the pool.
    ///
    /// The bytes stay where they are, unless up to 8 KiB are in a buffer of over 16 KiB and four times their
    /// size. Those move to a buffer that fits, if the pool has room, which is quicker than splitting this one.
    /// In a pool that never trims they always stay.
    #[inline(always)]
    pub fn freeze(self) -> PageRef {
        if self.capacity() > 2 * MOST_MOVED && self.len() <= MOST_MOVED.min(self.capacity() / 4 - 1)
        {
            return self.freeze_fitted();
        }
        PageRef(self.0.freeze())
    }

    #[inline(never)]
    fn freeze_fitted(self) -> PageRef {
        let fitted = self.0.with_pool(|pool| {
            // A pool that never trims may be registered with a device, and cannot undo the fragmentation.
            let is_worth_it = pool.settings.splittable
                && pool.settings.trims
                && self.0.is_whole()
                && !self.is_empty();
            is_worth_it.then(|| Writable::copy_of(pool, &self, self.len()).ok())?
        });
        PageRef(fitted.unwrap_or(self.0).freeze())
    }

    /// The unwritten part. Call [`set_len`](Self::set_len) after filling it.
    #[inline]
    pub fn spare_capacity_mut(&mut self) -> &mut [MaybeUninit<u8>] {
        self.0.spare()
    }

    /// Makes room for `additional` more bytes. On an error the contents are as they were.
    #[inline]
    pub fn try_reserve(&mut self, additional: usize) -> Result<(), AllocError> {
        if additional <= self.capacity() - self.len() {
            return Ok(());
        }
        self.grow(self.len().saturating_add(additional))
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Result<(), AllocError> {
        let original = self.0.original_capacity();
        // Moving to the front must gain as much as it copies, or a sliding window would be quadratic.
        let ample = needed.max(2 * self.len());
        if ample <= original {
            self.0.reclaim();
        }
        if needed <= self.capacity() {
            return Ok(());
        }

        let regained = if self.0.is_remainder() {
            original.min(MOST_REGAINED)
        } else {
            0
        };
        let mut size = ample.max(regained);
        self.0 = loop {
            match self.0.with_pool(|pool| Writable::copy_of(pool, self, size)) {
                Ok(larger) => break larger,
                Err(_) if size > needed => size = needed + (size - needed) / 2,
                Err(error) => {
                    self.0.reclaim();
                    return if needed <= self.capacity() {
                        Ok(())
                    } else {
                        Err(error)
                    };
                }
            }
        };

        Ok(())
    }

    /// The same, but panics if the pool has no room.
    #[inline]
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        if let Err(error) = self.try_reserve(additional) {
            panic!("{error}");
        }
    }

    /// Appends all of `bytes`, or none.
    #[inline]
    pub fn try_extend_from_slice(&mut self, bytes: &[u8]) -> Result<(), AllocError> {
        self.try_reserve(bytes.len())?;
        self.0.append(bytes);
        Ok(())
    }

    /// The same, but panics if the pool has no room.
    #[inline]
    #[track_caller]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.0.append(bytes);
    }

    /// Truncates it, or fills it up to `len` with `byte`.
    #[inline]
    #[track_caller]
    pub fn resize(&mut self, len: usize, byte: u8) {
        self.truncate(len);
        let more = len - self.len();
        self.reserve(more);
        self.0.append_copies(byte, more);
    }

    /// Keeps the first `len` bytes, and the capacity.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Keeps the capacity.
    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Takes the bytes written, and leaves the spare capacity. Even with none left, it pins a page.
    #[inline]
    pub fn split(&mut self) -> Self {
        self.split_to(self.len())
    }

    /// Takes the first `at` bytes. Panics if that is over the length.
    #[inline]
    #[track_caller]
    pub fn split_to(&mut self, at: usize) -> Self {
        check_position("split_to", at, self.len());
        Self(self.0.split_to(at))
    }

    /// Takes everything from `at` on. Panics if that is over the capacity.
    #[track_caller]
    pub fn split_off(&mut self, at: usize) -> Self {
        check_position("split_off", at, self.capacity());
        let front = self.0.split_to(at);
        Self(std::mem::replace(&mut self.0, front))
    }
}

impl Deref for PageBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for PageBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut()
    }
}

impl AsMut<[u8]> for PageBuf {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl std::borrow::BorrowMut<[u8]> for PageBuf {
    fn borrow_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl bytes::Buf for PageBuf {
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
        self.0.shrink(count..self.capacity());
    }

    fn copy_to_bytes(&mut self, len: usize) -> bytes::Bytes {
        self.split_to(len).into()
    }
}

impl io::Write for PageBuf {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        Ok(self.try_extend_from_slice(bytes)?)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        let total = (parts.iter()).fold(0_usize, |total, part| total.saturating_add(part.len()));
        self.try_reserve(total)?;
        parts.iter().for_each(|part| self.0.append(part));
        Ok(total)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Write for PageBuf {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.try_extend_from_slice(text.as_bytes())).map_err(|_| fmt::Error)
    }
}

impl Extend<u8> for PageBuf {
    fn extend<I: IntoIterator<Item = u8>>(&mut self, bytes: I) {
        let bytes = bytes.into_iter();
        self.reserve(bytes.size_hint().0);
        bytes.for_each(|byte| self.extend_from_slice(&[byte]));
    }
}

impl<'a> Extend<&'a u8> for PageBuf {
    fn extend<I: IntoIterator<Item = &'a u8>>(&mut self, bytes: I) {
        self.extend(bytes.into_iter().copied());
    }
}

impl From<PageBuf> for bytes::Bytes {
    fn from(buffer: PageBuf) -> Self {
        buffer.freeze().into()
    }
}
