//! pageref's scaling curves: each operation against threads, and against size.

use benches::machine::{beside, thread_counts};
use benches::pageref::{MIB, PAGE, frozen, pool, repeat};
use criterion::{BenchmarkId, Criterion};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

mod common;

const BATCH: u64 = 1000;

/// The measuring thread is one of `threads`, and the others do the same with another number.
fn by_threads(criterion: &mut Criterion) {
    let mut group = common::logarithmic_group(criterion, "pageref by threads, 1,000 operations");
    let pool = pool();
    let all = frozen(&pool);
    let acts: [(&str, &(dyn Fn(usize) + Sync)); 3] = [
        ("alloc and free", &|_| {
            repeat(BATCH, || pool.try_alloc(PAGE))
        }),
        ("slice a page each", &|n| {
            repeat(BATCH, || all.slice(n * PAGE % MIB..=n * PAGE % MIB))
        }),
        ("clone one handle", &|_| repeat(BATCH, || all.clone())),
    ];
    for (name, act) in acts {
        for threads in thread_counts() {
            group.bench_function(BenchmarkId::new(name, threads), |timer| {
                let numbers = AtomicUsize::new(1);
                let others = |goes_on: &mut dyn FnMut() -> bool| {
                    let number = numbers.fetch_add(1, Relaxed);
                    while goes_on() {
                        act(number);
                    }
                };
                beside(threads - 1, others, || timer.iter(|| act(0)));
            });
        }
    }
}

fn by_size(criterion: &mut Criterion) {
    let mut group = common::logarithmic_group(criterion, "pageref by bytes");
    let pool = pool();
    let all = pool
        .try_alloc_zeroed(32 * MIB)
        .expect("there is room")
        .freeze();
    for size in [64, PAGE, 16 * PAGE, MIB, 16 * MIB] {
        group.bench_function(BenchmarkId::new("alloc and free", size), |timer| {
            timer.iter(|| pool.try_alloc(size))
        });
        group.bench_function(BenchmarkId::new("slice", size), |timer| {
            timer.iter(|| all.slice(..size))
        });
    }
}

fn main() {
    common::run(&[by_threads, by_size]);
}
