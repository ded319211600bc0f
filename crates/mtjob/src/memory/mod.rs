//! Faulting in, filling and releasing large amounts of memory on many threads.
//!
//! Each function is short for a method of [`Job`], which has the settings.
//!
//! ```
//! use mtjob::{Job, memory};
//!
//! let mut table = vec![0_u64; 1 << 22];
//! memory::prefault(&mut table)?;
//! memory::fill(&mut table, u64::MAX);
//! Job::slice_mut(&mut table).max_threads(2).low_priority(true).zero();
//! memory::release(table);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Only a type for which zero is a valid value can be zeroed:
//!
//! ```compile_fail,E0277
//! mtjob::memory::zero(&mut [&1, &2]);
//! ```

#![expect(unsafe_code)]

mod fill;
mod os;
mod pages;
mod stream;

#[doc(no_inline)]
pub use bytemuck::Zeroable;
pub use pages::Region;

use crate::Job;
use std::io;
use std::mem::MaybeUninit;

/// From this size memory does not fit in a cache, and has a mapping to itself under the usual
/// allocators, so that advice about it ends when it is freed.
pub(crate) const LARGE: usize = 32 << 20;

/// Backs every page of `memory` now, so that later writes do not fault. See [`Job::prefault`].
pub fn prefault<T: Send>(memory: &mut [T]) -> io::Result<()> {
    Job::slice_mut(memory).prefault()
}

/// Sets every element to `value`. See [`Job::fill`].
pub fn fill<T: Copy + Send + Sync>(memory: &mut [T], value: T) {
    Job::slice_mut(memory).fill(value);
}

/// Initialises every element to `value`.
pub fn fill_uninit<T: Copy + Send + Sync>(memory: &mut [MaybeUninit<T>], value: T) -> &mut [T] {
    Job::slice_mut(memory).fill_uninit(value)
}

/// Sets every element to zero. See [`Job::zero`].
pub fn zero<T: Zeroable + Send>(memory: &mut [T]) {
    Job::slice_mut(memory).zero();
}

/// Initialises every element to zero.
pub fn zero_uninit<T: Zeroable + Send>(memory: &mut [MaybeUninit<T>]) -> &mut [T] {
    Job::slice_mut(memory).zero_uninit()
}

/// Like [`vec_from_fn`](crate::vec_from_fn), but asks for huge pages at any size.
///
/// Below 32 MiB the allocator may reuse the memory after the vector is freed, with the request still
/// in force.
pub fn huge_vec_from_fn<T: Send>(len: usize, make: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let Ok(vec) = Job::new(0..len).collect_or(
        0,
        move |index, slot| Ok::<_, !>(slot.write(make(index))),
        || unreachable!("nothing can cancel it"),
    );
    vec
}

/// Drops `vec`, returning its pages to the system on many threads. See [`Job::release`].
pub fn release<T: Send>(vec: Vec<T>) {
    Job::items(vec).release();
}

/// Like [`release`], for another owner of bytes, such as a `memmap2::MmapMut`.
///
/// A shared mapping's contents stay in its file. Private bytes are lost, so the owner's destructor
/// must not need them.
pub fn release_mapping(mut mapping: impl AsMut<[u8]> + 'static) {
    let region = Region::of(mapping.as_mut());
    // SAFETY: the bytes are ours until `mapping` is dropped, and any value is valid for them.
    unsafe { Job::region(region).discard() };
}
