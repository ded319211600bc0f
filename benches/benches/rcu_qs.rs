//! rcu-qs's scaling curves: reads, stores and grace periods against the number of busy readers.

use benches::machine::thread_counts;
use benches::rcu_qs::{BLOCK, Kind, Ours, Scheme};
use clap::ValueEnum;
use criterion::{BenchmarkId, Criterion};

mod common;

/// The measuring thread is one of `threads`, and the others read.
fn by_threads(criterion: &mut Criterion, name: &str, act: fn(&dyn Scheme)) {
    let mut group = common::logarithmic_group(criterion, &format!("rcu-qs by threads, {name}"));
    for &kind in Kind::value_variants() {
        let scheme: &dyn Scheme = &Ours::new(kind);
        for threads in thread_counts() {
            group.bench_function(BenchmarkId::new(format!("{kind:?}"), threads), |timer| {
                scheme.with_readers(threads - 1, || timer.iter(|| act(scheme)));
            });
        }
    }
}

fn main() {
    common::run(&[
        |criterion| by_threads(criterion, "16,384 reads", |scheme| scheme.read(16 * BLOCK)),
        |criterion| by_threads(criterion, "a store", |scheme| scheme.store(1)),
        |criterion| {
            by_threads(criterion, "synchronize", |_| {
                rcu_qs::synchronize().expect("it is not reading")
            })
        },
    ]);
}
