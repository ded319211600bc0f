//! mtjob's scaling curves: time against threads, `min_chunk` and the size of the job.

use benches::machine::thread_counts;
use benches::mtjob::{Descriptor, Load};
use criterion::{BenchmarkId, Criterion};
use mtjob::{Job, Pool};

mod common;

const MILLISECOND: u64 = 1_000_000;
/// 256 MiB.
const DESCRIPTORS: usize = 1 << 22;

fn by_threads(criterion: &mut Criterion) {
    let loads = [
        ("even", Load::even(10 * MILLISECOND)),
        ("skewed", Load::skewed(10 * MILLISECOND)),
    ];
    let mut group = common::group(criterion, "mtjob by threads");
    for threads in thread_counts() {
        // A private pool never has more threads than CPUs.
        let rayon = rayon_core::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build();
        let pool = Pool::new(rayon.expect("the threads can be started"));
        let job = |range| Job::new(range).on(&pool).max_threads(threads);
        for (shape, load) in &loads {
            group.bench_function(
                BenchmarkId::new(format!("10 ms, {shape}"), threads),
                |timer| timer.iter(|| job(load.range()).run(|items| load.run(items))),
            );
        }
        group.bench_function(BenchmarkId::new("build 256 MiB", threads), |timer| {
            timer.iter(|| job(0..DESCRIPTORS).collect_vec(Descriptor::new))
        });
    }
}

fn by_min_chunk(criterion: &mut Criterion) {
    let mut group =
        common::logarithmic_group(criterion, "mtjob by min_chunk, 1 ms in 10,000 items");
    for (shape, load) in [
        ("even", Load::even(MILLISECOND)),
        ("skewed", Load::skewed(MILLISECOND)),
    ] {
        for min_chunk in [1, 10, 100, 1_000, 2_500, 10_000] {
            group.bench_function(BenchmarkId::new(shape, min_chunk), |timer| {
                timer.iter(|| {
                    Job::new(load.range())
                        .min_chunk(min_chunk)
                        .run(|items| load.run(items))
                })
            });
        }
    }
}

fn by_size(criterion: &mut Criterion) {
    let mut group = common::logarithmic_group(criterion, "mtjob by ns a job");
    for nanos in (2..=7).map(|power| 10_u64.pow(power)) {
        let load = Load::even(nanos);
        group.bench_function(BenchmarkId::new("loop", nanos), |timer| {
            timer.iter(|| load.run(load.range()))
        });
        group.bench_function(BenchmarkId::new("mtjob", nanos), |timer| {
            timer.iter(|| load.on_mtjob())
        });
    }
}

fn main() {
    common::run(&[by_threads, by_min_chunk, by_size]);
}
