//! Each way of running a job beside rayon's, on everyday work that nothing was tuned on.

use crate::row::{Target, Unit};
use crate::sampling::Contender;
use crate::table::{SLOW_PAIRS, Table};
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
        let timed = |name, run: &'_ dyn Fn() -> R| {
            assert_eq!(run(), plain(), "{name}: {case}");
            name
        };
        let [ours, rayon, mut plain] =
            [("mtjob", ours), ("rayon", rayon), ("loop", plain)].map(|(name, run)| {
                Contender::per_item(timed(name, run), 1, move |count| {
                    (0..count).for_each(|_| drop(black_box(run())))
                })
            });
        for row in self.versus(
            case,
            Unit::Microseconds,
            ours,
            vec![rayon],
            SLOW_PAIRS,
            Target::None,
        ) {
            let serial = plain.typical();
            row.set_beside(serial, serial / crate::machine::cores() as f64);
        }
    }
}

pub(super) fn compare(table: &mut Table<'_>) {
    for (size, len) in [("1,000", 1_000), ("1,000,000", 1_000_000)] {
        numbers(table, size, len);
        text(table, size, len);
    }
}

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
            &|| on_a_copy(&|all| all.chunks_exact_mut(WIDTH).for_each(<[_]>::sort_unstable)),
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
