//! padata's scaling curves: time against threads, and against the work in each item.

use benches::machine::cores;
use benches::padata::{ordered_map, ordered_map_on, sequential, submit, try_for_each};
use benches::work::Work;
use criterion::{AxisScale, BenchmarkId, Criterion, PlotConfiguration, SamplingMode};
use padata::Instance;
use std::time::Duration;

/// Items for about 10 ms on one thread.
fn items_for(nanos: u64) -> u64 {
    10_000_000 / nanos
}

/// Powers of two and the core count, up to twice that to show what too many threads cost.
fn thread_counts() -> Vec<usize> {
    let powers = (0..)
        .map(|power| 1 << power)
        .take_while(|&threads| threads < cores());
    powers.chain([cores(), 2 * cores()]).collect()
}

fn by_threads(criterion: &mut Criterion, label: &str, nanos: u64) {
    let (work, count) = (Work::nanos(nanos), items_for(nanos));
    let mut group = criterion.benchmark_group(format!("padata by threads, 10 ms of {label} items"));
    // With a throughput set, criterion would draw no curve against the thread count.
    group.sampling_mode(SamplingMode::Flat);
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
    let mut group = criterion.benchmark_group("padata by ns an item, 10 ms of work");
    group.plot_config(PlotConfiguration::default().summary_scale(AxisScale::Logarithmic));
    group.sampling_mode(SamplingMode::Flat);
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
    let mut criterion = Criterion::default()
        .sample_size(20)
        .nresamples(10_000)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600))
        .configure_from_args();
    for (label, nanos) in [("100 ns", 100), ("1 us", 1_000), ("100 us", 100_000)] {
        by_threads(&mut criterion, label, nanos);
    }
    by_work(&mut criterion);
    criterion.final_summary();
    eprintln!("The plots are in target/criterion/report/index.html");
}
