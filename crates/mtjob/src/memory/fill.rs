//! Jobs that give every element the same value.

use super::{LARGE, Zeroable, stream};
use crate::Job;
use crate::cancel::{Cancellation, Cancelled};
use crate::input::{SliceMut, Source};
use std::mem::{MaybeUninit, needs_drop};

/// Takes a few microseconds from the cache.
const BYTES_A_CHUNK: usize = 256 << 10;

impl<'s, T: Send, C: Cancellation> Job<'_, SliceMut<'s, T>, C> {
    /// Sets every element to `value`.
    ///
    /// On x86-64, 32 MiB or more are written past the cache, which is faster and leaves other data
    /// there. Memory that has never been touched fills faster after [`prefault`](Job::prefault).
    pub fn fill(self, value: T) -> C::Output<()>
    where
        T: Copy + Sync,
    {
        C::output(self.fill_with(&value).map(drop))
    }

    /// Sets every element to zero, in the way that [`fill`](Job::fill) does. Old values are dropped.
    pub fn zero(self) -> C::Output<()>
    where
        T: Zeroable,
    {
        C::output(self.zeroed().map(drop))
    }

    fn zeroed(self) -> Result<&'s mut [T], Cancelled>
    where
        T: Zeroable,
    {
        self.each_part(|chunk, large| {
            if needs_drop::<T>() {
                return chunk.fill_with(T::zeroed);
            }
            let (start, len) = (chunk.as_mut_ptr().cast::<u8>(), size_of_val(chunk));
            // SAFETY: zero is a valid `T`, and the old values need no dropping.
            unsafe { stream::zero(start, len, large) };
        })
    }

    fn fill_with(self, value: &T) -> Result<&'s mut [T], Cancelled>
    where
        T: Copy + Sync,
    {
        self.each_part(|chunk, large| match large {
            true => stream::fill(chunk, value),
            false => stream::fill_in_cache(chunk, value),
        })
    }

    /// `write` is told whether the whole slice is too large for the cache.
    fn each_part(self, write: impl Fn(&mut [T], bool) + Sync) -> Result<&'s mut [T], Cancelled> {
        let large = self.input.range().len() * size_of::<T>() >= LARGE;
        let mut job = self.default_min_chunk(
            BYTES_A_CHUNK
                .checked_div(size_of::<T>())
                .unwrap_or(usize::MAX),
        );
        let ending = job.each_chunk(|(_, chunk)| {
            write(chunk, large);
            Ok(())
        });
        ending.settle(|_| {}, || Cancelled)?;
        Ok(job.input.into_inner())
    }
}

impl<'s, T: Send, C: Cancellation> Job<'_, SliceMut<'s, MaybeUninit<T>>, C> {
    /// Like [`fill`](Job::fill), and returns the slice as initialised.
    pub fn fill_uninit(self, value: T) -> C::Output<&'s mut [T]>
    where
        T: Copy + Sync,
    {
        let filled = self.fill_with(&MaybeUninit::new(value));
        // SAFETY: every element was written.
        C::output(filled.map(|slice| unsafe { slice.assume_init_mut() }))
    }

    /// Like [`zero`](Job::zero), and returns the slice as initialised.
    pub fn zero_uninit(self) -> C::Output<&'s mut [T]>
    where
        T: Zeroable,
    {
        // SAFETY: every byte was zeroed, which makes a valid `T`.
        C::output(
            self.zeroed()
                .map(|slice| unsafe { slice.assume_init_mut() }),
        )
    }
}
