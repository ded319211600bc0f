//! padata's scaling curves: time against threads, and against the work in each item.

use benches::machine::thread_counts;
use benches::padata::{ordered_map, ordered_map_on, sequential, submit, try_for_each};
use benches::work::Work;
use criterion::{BenchmarkId, Criterion};
use padata::Instance;
mod common;

/// Items for about 10 ms on one thread.
fn items_for(nanos: u64) -> u64 {
    10_000_000 / nanos
}

fn by_threads(criterion: &mut Criterion) {
    for (label, nanos) in [("100 ns", 100), ("1 us", 1_000), ("100 us", 100_000)] {
        by_threads_at(criterion, label, nanos);
    }
}

fn by_threads_at(criterion: &mut Criterion, label: &str, nanos: u64) {
    let (work, count) = (Work::nanos(nanos), items_for(nanos));
    let mut group = common::group(
        criterion,
        &format!("padata by threads, 10 ms of {label} items"),
    );
    for threads in thread_counts() {
        let instance = Instance::builder()
            .threads(threads)
            .build()
            .expect("the threads can be started");
        let id = |name| BenchmarkId::new(name, threads);
        group.bench_function(id("submit"), |timer| {
            timer.iter(|| submit::<u64>(&instance, work, count))
        });
        group.bench_function(id("ordered_map"), |timer| {
            timer.iter(|| ordered_map_on::<u64>(&instance, work, count))
        });
    }
}

fn by_work(criterion: &mut Criterion) {
    let mut group = common::logarithmic_group(criterion, "padata by ns an item, 10 ms of work");
    for nanos in [10, 100, 1_000, 10_000, 100_000] {
        let (work, count) = (Work::nanos(nanos), items_for(nanos));
        let id = |name| BenchmarkId::new(name, nanos);
        group.bench_function(id("loop"), |timer| {
            timer.iter(|| sequential::<u64>(work, count))
        });
        group.bench_function(id("submit"), |timer| {
            timer.iter(|| submit::<u64>(&Instance::global(), work, count))
        });
        group.bench_function(id("ordered_map"), |timer| {
            timer.iter(|| ordered_map::<u64>(work, count))
        });
        group.bench_function(id("try_for_each"), |timer| {
            timer.iter(|| try_for_each::<u64>(work, count))
        });
    }
}

fn main() {
    common::run(&[by_threads, by_work]);
}
