#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

pub mod cancel;
mod execute;
mod grid;
mod helpers;
pub mod input;
mod job;
pub mod memory;
#[cfg(all(test, loom))]
mod models;
mod plan;
mod raw;
mod schedule;
mod stats;

pub use cancel::Cancelled;
pub use helpers::Pool;
pub use job::Job;
pub use plan::Plan;
pub use stats::{Stats, stats};

/// Calls `work(offset, chunk)` on many threads, for chunks that cover `slice` exactly once.
///
/// [`Job::slice_mut`] has the settings.
///
/// ```
/// let mut squares = vec![0; 1000];
/// mtjob::for_each_chunk_mut(&mut squares, |offset, chunk| {
///     for (square, n) in chunk.iter_mut().zip(offset..) {
///         *square = n * n;
///     }
/// });
/// assert_eq!(squares[999], 998_001);
/// ```
pub fn for_each_chunk_mut<T: Send>(slice: &mut [T], work: impl Fn(usize, &mut [T]) + Sync) {
    Job::slice_mut(slice).run(|(offset, chunk)| work(offset, chunk));
}

/// Builds `[make(0), make(1), …]` on many threads, on huge pages if it takes 32 MiB or more.
///
/// If `make` panics, the values built so far are dropped. [`Job::collect_vec`] has the settings.
///
/// ```
/// let names = mtjob::vec_from_fn(1000, |n| format!("row {n}"));
/// assert_eq!(names[999], "row 999");
/// ```
pub fn vec_from_fn<T: Send>(len: usize, make: impl Fn(usize) -> T + Sync) -> Vec<T> {
    Job::new(0..len).collect_vec(make)
}
