//! Initialises an array of 64-byte page descriptors, as a kernel does at boot, on each number of
//! threads.

use anyhow::{Result, ensure};
use clap::Parser;
use mtjob::Job;
use std::time::{Duration, Instant};

/// Descriptors that share a 2 MiB page.
const BLOCK: usize = (2 << 20) / size_of::<Page>();
const RUNS: usize = 3;

/// Prints the time and speed-up for each thread count.
#[derive(Parser)]
struct Arguments {
    /// The size of the array. Each GiB describes 64 GiB of memory.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    gib: u16,
}

#[derive(Debug, PartialEq)]
#[repr(C)]
struct Page {
    flags: u64,
    /// An empty list points to itself.
    list: [u64; 2],
    mapping: u64,
    index: u64,
    private: u64,
    map_count: i32,
    references: u32,
    cgroup: u64,
}

impl Page {
    fn new(number: usize) -> Self {
        let (number, section) = (number as u64, number as u64 >> 15);
        Self {
            flags: section << 32,
            list: [number; 2],
            mapping: 0,
            index: 0,
            private: 0,
            map_count: -1,
            references: 1,
            cgroup: 0,
        }
    }
}

/// The best of a few runs, since the first touch of memory is erratic. Checks every descriptor.
fn time(pages: usize, build: impl Fn() -> Vec<Page>) -> Result<Duration> {
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        let began = Instant::now();
        let table = build();
        best = best.min(began.elapsed());
        ensure!(table.len() == pages, "the table is the wrong length");
        Job::slice(&table).try_for_each(|(first, chunk)| {
            let mut numbered = chunk.iter().zip(first..);
            ensure!(
                numbered.all(|(page, number)| *page == Page::new(number)),
                "a descriptor is wrong"
            );
            Ok(())
        })?;
        mtjob::memory::release(table);
    }
    Ok(best)
}

fn build(pages: usize, threads: usize) -> Vec<Page> {
    Job::new(0..pages)
        .min_chunk(BLOCK)
        .max_threads(threads)
        .collect_vec(Page::new)
}

fn main() -> Result<()> {
    let Arguments { gib } = Arguments::parse();
    let pages = usize::from(gib) * ((1 << 30) / size_of::<Page>());
    Vec::<Page>::new().try_reserve_exact(pages)?;
    let most = Job::new(0..pages).plan().threads();
    println!("{pages} descriptors, {gib} GiB\n\n   threads        ms   v. 1 thread   v. a loop");

    let plain = time(pages, || (0..pages).map(Page::new).collect())?;
    println!("{:>10} {:>9.1}", "a loop", plain.as_secs_f64() * 1e3);
    let mut alone = None;
    for threads in (1..=most).filter(|&threads| threads.is_power_of_two() || threads == most) {
        let took = time(pages, || build(pages, threads))?;
        let [over_one, over_loop] =
            [*alone.get_or_insert(took), plain].map(|base| base.div_duration_f64(took));
        println!(
            "{threads:>10} {:>9.1} {over_one:>12.2}x {over_loop:>10.2}x",
            took.as_secs_f64() * 1e3
        );
    }
    Ok(())
}

#[test]
fn the_check_passes_a_right_table_and_fails_a_wrong_one() {
    assert_eq!(size_of::<Page>(), 64);
    assert!(time(3 * BLOCK + 1, || build(3 * BLOCK + 1, 2)).is_ok());
    assert!(time(9, || mtjob::vec_from_fn(9, |number| Page::new(number % 8))).is_err());
}
