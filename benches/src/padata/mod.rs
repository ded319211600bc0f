//! padata's workloads: numbered items through each public interface, with default settings.

#[cfg(feature = "peers")]
mod footprint;
#[cfg(feature = "peers")]
mod gzip;
#[cfg(feature = "peers")]
pub mod interfaces;
#[cfg(feature = "peers")]
mod latency;
#[cfg(feature = "peers")]
mod peers;
#[cfg(feature = "peers")]
mod targets;

#[cfg(feature = "peers")]
pub use targets::{child, compare};

use crate::work::{Check, Item, Work};
use padata::{Instance, IteratorExt, Pipeline};
use std::hint::black_box;

/// The input that every contender reads. It cannot be indexed or split.
pub fn source<T: Item>(count: u64) -> impl Iterator<Item = T> + Send + 'static {
    (0..black_box(count)).map(T::new)
}

/// The plain loop.
pub fn sequential<T: Item>(work: Work, count: u64) {
    Check::of(source::<T>(count).map(|item| item.map(work))).expect(count);
}

/// One `submit` for each item.
pub fn submit<T: Item>(instance: &Instance, work: Work, count: u64) {
    let pipeline = Pipeline::new(move |item: T| item.map(work)).on(instance);
    let mut stream = pipeline.fold(Check::default(), Check::accept);
    for item in source(count) {
        stream.submit(item).expect("the stream is running");
    }
    stream.finish().expect("nothing fails").expect(count);
}

/// A `for` loop over `ordered_map`.
pub fn ordered_map<T: Item>(work: Work, count: u64) {
    Check::of(source::<T>(count).ordered_map(move |item| item.map(work))).expect(count);
}

/// The same on a given instance.
pub fn ordered_map_on<T: Item>(instance: &Instance, work: Work, count: u64) {
    let pipeline = Pipeline::new(move |item: T| item.map(work)).on(instance);
    Check::of(pipeline.ordered_map(source(count))).expect(count);
}

/// One call of `try_for_each`.
pub fn try_for_each<T: Item>(work: Work, count: u64) {
    let mut check = Check::default();
    let sink = |result| {
        check.accept(result);
        Ok::<(), !>(())
    };
    let Ok(()) = padata::try_for_each(source::<T>(count), |item| item.map(work), sink);
    check.expect(count);
}
