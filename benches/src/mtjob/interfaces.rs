//! Each way of running a job beside rayon's, on everyday work that nothing was tuned on.

use crate::survey::{Fresh, crowd, on_threads};
use crate::table::Table;
use mtjob::Job;
use rayon::prelude::*;
use std::collections::LinkedList;
use std::fmt::{Debug, Write};
use std::hint::black_box;

const WIDTH: usize = 100;

impl Table<'_> {
    /// Each of the three must give the same result.
    fn interface<R: PartialEq + Debug>(
        &mut self,
        case: &str,
        [ours, rayon, plain]: [&dyn Fn() -> R; 3],
    ) {
        self.jobs(case, ours, &[("rayon", rayon)], plain);
    }
}

/// Adds every row.
pub fn compare(table: &mut Table<'_>) {
    for (size, len) in [("1,000", 1_000), ("1,000,000", 1_000_000)] {
        numbers(table, size, len);
        text(table, size, len);
    }
    settings(table);
    table.in_fresh_processes("mtjob", FRESH, &[("items", 100_000_000), ("callers", 1000)]);
}

fn roots(range: std::ops::Range<usize>) -> u64 {
    range.map(|n| black_box(n).isqrt() as u64).sum()
}

fn roots_by_job(job: Job<'_>) -> u64 {
    job.reduce(roots, |a, b| a + b).unwrap_or(0)
}

fn roots_by_rayon(len: usize) -> u64 {
    (0..len).into_par_iter().map(|n| roots(n..n + 1)).sum()
}

fn settings(table: &mut Table<'_>) {
    const LEN: usize = 100_003;
    let mut row = |case: &str, len, job: &dyn Fn(Job<'static>) -> Job<'static>| {
        table.interface(
            case,
            [
                &|| roots_by_job(job(Job::new(0..len))),
                &|| roots_by_rayon(len),
                &|| roots(0..len),
            ],
        );
    };
    row("reduce, 1", 1, &|job| job);
    row("reduce, 10", 10, &|job| job);
    row("reduce, 100,000,000", 100_000_000, &|job| job);
    row("align and min_chunk", LEN, &|job| {
        job.align(7).min_chunk(333)
    });
    row("progress", LEN, &|job| {
        job.progress(|done| _ = black_box(done))
    });
    row("low_priority", LEN, &|job| job.low_priority(true));
    row("pinned", LEN, &|job| job.pinned(true));
    row("on rayon's pool", LEN, &|job| {
        job.on(&mtjob::Pool::current_rayon())
    });
    let scoped = || {
        let (parts, each) = (
            crate::machine::cores(),
            LEN.div_ceil(crate::machine::cores()),
        );
        std::thread::scope(|scope| {
            let others =
                Vec::from_iter((1..parts).map(|part| {
                    scope.spawn(move || roots(part * each..LEN.min((part + 1) * each)))
                }));
            roots(0..each)
                + others
                    .into_iter()
                    .flat_map(|other| other.join())
                    .sum::<u64>()
        })
    };
    let alone = || roots_by_job(Job::new(0..LEN).exit_with_job(true));
    table.jobs(
        "exit_with_job",
        &alone,
        &[("scoped threads", &scoped)],
        &|| roots(0..LEN),
    );
    let at_once =
        |run: fn() -> u64| on_threads(crowd(), |_| (0..10).for_each(|_| _ = black_box(run())));
    table.interface(
        &format!("{} callers at once", crowd()),
        [
            &|| at_once(|| roots_by_job(Job::new(0..LEN / 10))),
            &|| at_once(|| roots_by_rayon(LEN / 10)),
            &|| (0..10 * crowd()).for_each(|_| _ = black_box(roots(0..LEN / 10))),
        ],
    );
    let large = |n: usize| [n; 509];
    table.interface(
        "vec_from_fn, 4 kB structs",
        [
            &|| mtjob::vec_from_fn(1000, large),
            &|| (0..1000).into_par_iter().map(large).collect(),
            &|| (0..1000).map(large).collect(),
        ],
    );
}

/// For [`Table::in_fresh_processes`].
pub const FRESH: &[Fresh] = &[
    ("first", |_| {
        assert_eq!(roots_by_job(Job::new(0..1000)), roots(0..1000))
    }),
    ("first: rayon", |_| {
        assert_eq!(roots_by_rayon(1000), roots(0..1000))
    }),
    ("items", |len| _ = black_box(roots_by_job(Job::new(0..len)))),
    ("callers", |threads| {
        on_threads(threads, |_| {
            _ = black_box(roots_by_job(Job::new(0..100_000)))
        })
    }),
];

fn numbers(table: &mut Table<'_>, size: &str, len: usize) {
    let values = &Vec::from_iter((0..len as u32).map(|n| n.wrapping_mul(0x9e37_79b9) >> 8));
    let wide = |&value: &u32| u64::from(value);
    table.interface(
        &format!("reduce, {size}"),
        [
            &|| Job::slice(values).reduce(|(_, chunk)| chunk.iter().map(wide).sum(), |a, b| a + b),
            &|| Some(values.par_iter().map(wide).sum::<u64>()),
            &|| Some(values.iter().map(wide).sum()),
        ],
    );
    let root = |n: usize| (values[n] as f32).sqrt();
    table.interface(
        &format!("vec_from_fn, {size}"),
        [
            &|| mtjob::vec_from_fn(len, root),
            &|| (0..len).into_par_iter().map(root).collect(),
            &|| (0..len).map(root).collect(),
        ],
    );
    let count = |counts: &mut Vec<u32>, chunk: &[u32]| {
        chunk
            .iter()
            .for_each(|&value| counts[value as usize % 256] += 1)
    };
    let add = |a: Vec<u32>, b: Vec<u32>| a.iter().zip(b).map(|(a, b)| a + b).collect();
    let counted = |mut counts, chunk: &[u32]| (count(&mut counts, chunk), counts).1;
    let empty = || vec![0; 256];
    table.interface(
        &format!("fold, {size}"),
        [
            &|| {
                Job::slice(values)
                    .fold(empty, |counts, (_, chunk)| count(counts, chunk))
                    .into_iter()
                    .reduce(add)
            },
            &|| {
                values
                    .par_chunks(WIDTH)
                    .fold(empty, counted)
                    .reduce_with(add)
            },
            &|| Some(counted(empty(), values)),
        ],
    );
    let on_a_copy = |sort: &dyn Fn(&mut [u32])| {
        let mut copy = values.clone();
        sort(&mut copy);
        copy
    };
    table.interface(
        &format!("rows_mut, {size}"),
        [
            &|| {
                on_a_copy(&|all| {
                    Job::rows_mut(all, WIDTH).run(|(_, rows)| rows.for_each(<[_]>::sort_unstable))
                })
            },
            &|| {
                on_a_copy(&|all| {
                    all.par_chunks_exact_mut(WIDTH)
                        .for_each(<[_]>::sort_unstable)
                })
            },
            &|| {
                on_a_copy(&|all| {
                    all.as_chunks_mut::<WIDTH>()
                        .0
                        .iter_mut()
                        .for_each(|row| row.sort_unstable())
                })
            },
        ],
    );
    let scale = |value: &mut u32| *value = (*value as f32).ln() as u32;
    table.interface(
        &format!("for_each_chunk_mut, {size}"),
        [
            &|| {
                on_a_copy(&|all| {
                    mtjob::for_each_chunk_mut(all, |_, chunk| chunk.iter_mut().for_each(scale))
                })
            },
            &|| on_a_copy(&|all| all.par_iter_mut().for_each(scale)),
            &|| on_a_copy(&|all| all.iter_mut().for_each(scale)),
        ],
    );
    let shared = std::cell::RefCell::new(vec![0_u64; len]);
    let filled = |fill: &dyn Fn(&mut [u64])| {
        let mut all = shared.borrow_mut();
        all[len - 1] = 0;
        fill(black_box(&mut all));
        all[len - 1]
    };
    table.interface(
        &format!("fill, {size}"),
        [
            &|| filled(&|all| mtjob::memory::fill(all, 7)),
            &|| filled(&|all| all.par_chunks_mut(8192).for_each(|chunk| chunk.fill(7))),
            &|| filled(&|all| all.fill(7)),
        ],
    );
}

fn text(table: &mut Table<'_>, size: &str, len: usize) {
    let lines = &Vec::from_iter((0..len).map(|n| (n as f64 / 7.0).to_string()));
    let parse = |line: &str| line.parse::<f64>().map(|value| value as usize);
    let whole = |line: &str| parse(line).expect("it is a number");
    let list = &LinkedList::from_iter(lines.iter().map(String::as_str));
    table.interface(
        &format!("walk, {size}"),
        [
            &|| {
                Job::walk(list).reduce(
                    |(_, lines)| lines.map(|line| whole(line)).sum(),
                    |a, b| a + b,
                )
            },
            &|| Some(list.par_iter().map(|line| whole(line)).sum::<usize>()),
            &|| Some(list.iter().map(|line| whole(line)).sum()),
        ],
    );
    let borrowed = || Vec::from_iter(lines.iter().map(String::as_str));
    table.interface(
        &format!("items, {size}"),
        [
            &|| Job::items(borrowed()).reduce(|(_, lines)| lines.map(whole).sum(), |a, b| a + b),
            &|| Some(borrowed().into_par_iter().map(whole).sum::<usize>()),
            &|| Some(borrowed().into_iter().map(whole).sum()),
        ],
    );
    table.interface(
        &format!("try_collect_vec, {size}"),
        [
            &|| Job::new(0..len).try_collect_vec(|n| parse(&lines[n])),
            &|| lines.par_iter().map(|line| parse(line)).collect(),
            &|| lines.iter().map(|line| parse(line)).collect(),
        ],
    );
    let print = |line: &mut String, n: usize| (line.clear(), write!(black_box(line), "{n}")).1;
    table.interface(
        &format!("with_state and cancel_if, {size}"),
        [
            &|| {
                let job = Job::new(0..len)
                    .with_state(String::new)
                    .cancel_if(|| black_box(false));
                job.run(|(line, range)| range.for_each(|n| _ = print(line, n)))
                    .is_ok()
            },
            &|| {
                (0..len)
                    .into_par_iter()
                    .try_for_each_init(String::new, print)
                    .is_ok()
            },
            &|| {
                let mut line = String::new();
                (0..len).try_for_each(|n| print(&mut line, n)).is_ok()
            },
        ],
    );
}
