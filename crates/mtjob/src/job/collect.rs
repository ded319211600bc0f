//! Building a vector in place.

#![expect(unsafe_code)]

use super::Job;
use crate::cancel::{Cancellation, Cancelled, ReportsAs};
use crate::memory::{self, LARGE};
use cpukit::sync::Mutex;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

impl<C: Cancellation> Job<'_, Range<usize>, C> {
    /// Builds a vector of `make(index)` for each index of the range, in order.
    ///
    /// One of 32 MiB or more is put on huge pages where the system has them. If the job stops
    /// early, the values built so far are dropped.
    pub fn collect_vec<T: Send>(self, make: impl Fn(usize) -> T + Sync) -> C::Output<Vec<T>> {
        C::output(self.collect_or(
            LARGE,
            move |index, slot| Ok(slot.write(make(index))),
            || Cancelled,
        ))
    }

    /// Like [`collect_vec`](Job::collect_vec), but returns the first error to occur.
    pub fn try_collect_vec<T: Send, E: Send>(
        self,
        make: impl Fn(usize) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E>
    where
        C: ReportsAs<E>,
    {
        self.collect_or(
            LARGE,
            move |index, slot| Ok(slot.write(make(index)?)),
            C::error,
        )
    }

    /// Asks for huge pages if the vector takes `huge_from` bytes or more.
    pub(crate) fn collect_or<T: Send, E: Send>(
        mut self,
        huge_from: usize,
        // It must fill the slot. Returning the value in a `Result` would copy a large one twice.
        fill: impl Fn(usize, &mut MaybeUninit<T>) -> Result<&mut T, E> + Sync,
        cancelled: impl FnOnce() -> E,
    ) -> Result<Vec<T>, E> {
        let (first, len) = (self.input.start, self.input.len());
        let mut vec = Vec::with_capacity(len);
        let spare = &mut vec.spare_capacity_mut()[..len];
        if size_of_val(spare) >= huge_from {
            memory::Region::of(spare).ask_for_huge_pages();
        }
        let slots = Slots(spare.as_mut_ptr(), first);
        let leftovers = &Mutex::new(Vec::new());
        let ending = self.each_chunk(move |range| {
            // SAFETY: a job's chunks are inside its range, and do not overlap.
            let chunk = unsafe { slots.get(&range) };
            let mut built = Built(range.start..range.start, leftovers);
            for (slot, index) in chunk.iter_mut().zip(range) {
                fill(index, slot)?;
                built.0.end += 1;
            }
            std::mem::forget(built);
            Ok(())
        });
        // SAFETY: every thread has left, and each range is given once and is full.
        let undo =
            |range| unsafe { ptr::drop_in_place(ptr::from_mut(slots.get(&range)) as *mut [T]) };
        let ending = ending.also_undoing(|| std::mem::take(&mut *leftovers.lock()));
        ending.settle(undo, cancelled)?;
        // SAFETY: the job succeeded, so every slot is full.
        unsafe { vec.set_len(len) };
        Ok(vec)
    }
}

/// A vector's spare capacity, and the index that its first slot is for.
struct Slots<T>(*mut MaybeUninit<T>, usize);

// SAFETY: sharing it gives each slot to one thread.
unsafe impl<T: Send> Sync for Slots<T> {}

impl<T> Copy for Slots<T> {}

impl<T> Clone for Slots<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Slots<T> {
    /// # Safety
    ///
    /// The slots exist, and nothing else uses them during `'a`.
    unsafe fn get<'a>(&self, indices: &Range<usize>) -> &'a mut [MaybeUninit<T>] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.0.add(indices.start - self.1), indices.len()) }
    }
}

/// What a chunk has built. If the chunk fails, dropping those values there would delay the news.
struct Built<'a>(Range<usize>, &'a Mutex<Vec<Range<usize>>>);

impl Drop for Built<'_> {
    #[inline]
    fn drop(&mut self) {
        self.1.lock().push(self.0.clone());
    }
}
