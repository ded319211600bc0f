//! The other fork-join libraries, each at the settings that it offers for speed.

use super::Load;
use crate::machine::cores;
use crate::sampling::Contender;
use micropool::iter::{ExactParallelSourceExt, IntoExactParallelSource, ParallelIteratorExt};
use std::ops::Range;

/// Is given a way to run the job once, and returns a cost.
pub(super) type Measure = fn(&mut dyn FnMut()) -> f64;

/// Chunks a thread, for the peers that split a job beforehand.
const SPLITS: [usize; 3] = [1, 16, 128];

pub(super) fn contender<'a>(
    name: &str,
    load: &'a Load,
    measure: Measure,
    mut job: impl FnMut() + 'a,
) -> Contender<'a> {
    Contender::new(name, move || checked(load, measure, &mut job))
}

fn checked(load: &Load, measure: Measure, job: &mut dyn FnMut()) -> f64 {
    load.check(&mut *job);
    measure(job)
}

/// The number of chunks, and the items of each.
fn split(
    load: &Load,
    a_thread: usize,
) -> (usize, impl Fn(usize) -> Range<usize> + Copy + Sync + use<>) {
    let len = load.range().len();
    let size = len.div_ceil(a_thread * cores());
    (len.div_ceil(size), move |chunk| {
        chunk * size..len.min((chunk + 1) * size)
    })
}

pub(super) fn rayon(load: &Load, measure: Measure) -> Vec<Contender<'_>> {
    use rayon::prelude::{IntoParallelIterator, ParallelIterator};
    let by_item = || {
        IntoParallelIterator::into_par_iter(load.range()).for_each(|item| load.run(item..item + 1))
    };
    let by_chunk = SPLITS.map(|splits| {
        let (chunks, items) = split(load, splits);
        let job = move || {
            IntoParallelIterator::into_par_iter(0..chunks).for_each(|chunk| load.run(items(chunk)))
        };
        contender("rayon", load, measure, job)
    });
    [contender("rayon", load, measure, by_item)]
        .into_iter()
        .chain(by_chunk)
        .collect()
}

pub(super) fn micropool(load: &Load, measure: Measure) -> Vec<Contender<'_>> {
    let by_chunk = SPLITS.map(|splits| {
        let (chunks, items) = split(load, splits);
        contender("micropool", load, measure, move || {
            let chunks = (0..chunks)
                .into_par_iter()
                .with_thread_pool(micropool::split_per_item());
            chunks.for_each(|chunk| load.run(items(chunk)));
        })
    });
    by_chunk.into()
}

/// Its threads spin for as long as they live, so each sample has a pool of its own.
pub(super) fn forkunion(load: &Load, measure: Measure) -> Vec<Contender<'_>> {
    let by_chunk = SPLITS.map(|splits| {
        let (chunks, items) = split(load, splits);
        Contender::new("forkunion", move || {
            let topology = forkunion::Topology::new().expect("the topology can be read");
            let mut pool = forkunion::spawn(&topology, cores());
            let work = |prong: forkunion::Prong| load.run(items(prong.task_index));
            checked(load, measure, &mut || match splits {
                1 => drop(pool.for_n(chunks, work)),
                _ => drop(pool.for_n_dynamic(chunks, work)),
            })
        })
    });
    by_chunk.into()
}

#[cfg(have_tbb)]
pub(super) fn tbb(load: &Load, measure: Measure) -> Vec<Contender<'_>> {
    extern "C" fn run(load: &Load, start: usize, end: usize) {
        load.run(start..end);
    }
    #[expect(improper_ctypes, reason = "C++ only passes the reference back")]
    unsafe extern "C" {
        /// Keeps nothing after it returns.
        safe fn tbb_parallel_for(
            count: usize,
            chunks: usize,
            run: extern "C" fn(&Load, usize, usize),
            load: &Load,
        );
    }
    let by_chunk = [0, 1, SPLITS[2] * cores()].map(|chunks| {
        contender("oneTBB", load, measure, move || {
            tbb_parallel_for(load.range().len(), chunks, run, load)
        })
    });
    by_chunk.into()
}

#[cfg(not(have_tbb))]
pub(super) fn tbb(_: &Load, _: Measure) -> Vec<Contender<'_>> {
    Vec::new()
}

pub(super) fn all(load: &Load, measure: Measure) -> Vec<Contender<'_>> {
    [rayon, micropool, forkunion, tbb]
        .into_iter()
        .flat_map(|peer| peer(load, measure))
        .collect()
}
