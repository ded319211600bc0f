//! The same workloads on other libraries, each at several settings so that its best one counts.

use super::source;
use crate::machine::cores;
use crate::sampling::Contender;
use crate::work::{Check, Item, Work};
use crossbeam_channel::{Receiver, bounded};
use pariter::IteratorExt as _;
use parseq::ParallelIterator as _;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

const QUEUE_DEPTHS: [usize; 2] = [1024, 16_384];
const CHUNK_SIZES: [usize; 5] = [64, 512, 4096, 32_768, 262_144];

/// Holds results until it is their turn.
pub(super) struct Reorder<U> {
    next: usize,
    early: BTreeMap<usize, U>,
}

impl<U> Reorder<U> {
    pub(super) fn new() -> Self {
        Self {
            next: 0,
            early: BTreeMap::new(),
        }
    }

    pub(super) fn insert(&mut self, index: usize, result: U, mut sink: impl FnMut(U)) {
        if index != self.next {
            self.early.insert(index, result);
            return;
        }
        let mut ready = Some(result);
        while let Some(result) = ready {
            sink(result);
            self.next += 1;
            ready = self.early.remove(&self.next);
        }
    }
}

/// The caller sends each item to `workers` threads, and `collect` runs on one more.
fn push<T: Item>(
    (work, count): (Work, u64),
    (workers, depth): (usize, usize),
    send: impl Fn(usize, T) + Clone + Send,
    collect: impl FnOnce() -> Check + Send,
) {
    let (submit, items) = bounded(depth);
    thread::scope(|scope| {
        for send in vec![send; workers] {
            let items: Receiver<(usize, T)> = items.clone();
            scope.spawn(move || {
                items
                    .iter()
                    .for_each(|(index, item)| send(index, item.map(work)))
            });
        }
        scope.spawn(|| collect().expect(count));
        source(count)
            .enumerate()
            .for_each(|item| submit.send(item).expect("the workers are running"));
        drop(submit);
    });
}

fn crossbeam<T: Item>(job: (Work, u64), settings: (usize, usize)) {
    let (finished, results) = bounded(settings.1);
    let send = move |index, result: T| {
        finished
            .send((index, result))
            .expect("the collector is running")
    };
    push(job, settings, send, || {
        let (mut reorder, mut check) = (Reorder::new(), Check::default());
        results.iter().for_each(|(index, result)| {
            reorder.insert(index, result, |result| check.accept(result))
        });
        check
    });
}

fn ordered_channel<T: Item>(job: (Work, u64), settings: (usize, usize)) {
    let (finished, results) = ordered_channel::bounded(settings.1);
    let send = move |index, result: T| {
        finished
            .send(index, result)
            .expect("the collector is running")
    };
    push(job, settings, send, || Check::of(results));
}

pub(super) fn pushing<T: Item>(work: Work) -> Vec<Contender<'static>> {
    let mut peers = Vec::new();
    let mut worker_counts = vec![(cores() - 1).max(1), cores()];
    worker_counts.dedup();
    for settings in worker_counts
        .into_iter()
        .flat_map(|workers| QUEUE_DEPTHS.map(|depth| (workers, depth)))
    {
        peers.push(Contender::on("crossbeam", work, move |work, n| {
            crossbeam::<T>((work, n), settings)
        }));
        peers.push(Contender::on("ordered-channel", work, move |work, n| {
            ordered_channel::<T>((work, n), settings)
        }));
    }
    peers
}

fn par_bridge(work: Work, count: u64) {
    let serial = Mutex::new((Reorder::new(), Check::default()));
    source::<u64>(count)
        .enumerate()
        .par_bridge()
        .for_each(|(index, item)| {
            let result = item.map(work);
            let (reorder, check) = &mut *serial.lock().expect("no check has failed");
            reorder.insert(index, result, |result| check.accept(result));
        });
    serial
        .into_inner()
        .expect("no check has failed")
        .1
        .expect(count);
}

#[cfg(have_tbb)]
fn tbb(work: Work, count: u64, tokens: usize) {
    extern "C" fn map(work: &Work, item: u64) -> u64 {
        item.map(*work)
    }
    extern "C" fn sink(check: &mut Check, result: u64) {
        check.accept(result);
    }
    #[expect(improper_ctypes, reason = "C++ only passes the references back")]
    unsafe extern "C" {
        /// Calls `sink` on one thread at a time, and keeps nothing after it returns.
        safe fn tbb_ordered_pipeline(
            count: u64,
            tokens: usize,
            map: extern "C" fn(&Work, u64) -> u64,
            work: &Work,
            sink: extern "C" fn(&mut Check, u64),
            check: &mut Check,
        );
    }
    let mut check = Check::default();
    tbb_ordered_pipeline(count, tokens, map, &work, sink, &mut check);
    check.expect(count);
}

/// Peers that read a source item by item.
pub(super) fn unchunked(work: Work) -> Vec<Contender<'static>> {
    let map = |work| move |item: u64| item.map(work);
    let mut peers = vec![Contender::on("par_bridge", work, par_bridge)];
    for depth in [16 * cores(), QUEUE_DEPTHS[0], QUEUE_DEPTHS[1]] {
        peers.push(Contender::on("pariter", work, move |work, n| {
            Check::of(
                source(n).parallel_map_custom(|options| options.buffer_size(depth), map(work)),
            )
            .expect(n);
        }));
        peers.push(Contender::on("parseq", work, move |work, n| {
            Check::of(source(n).map_parallel_limit(cores(), depth, map(work))).expect(n);
        }));
        #[cfg(have_tbb)]
        peers.push(Contender::on("oneTBB", work, move |work, n| {
            tbb(work, n, depth)
        }));
    }
    peers
}

/// Reads a chunk, maps it in parallel and delivers it, from inside the pool and reusing its
/// buffers.
fn rayon_in_chunks(work: Work, count: u64, size: usize) {
    rayon::scope(|_| {
        let (mut items, mut check) = (source::<u64>(count), Check::default());
        let (mut chunk, mut results) = (Vec::new(), Vec::new());
        loop {
            chunk.extend(items.by_ref().take(size));
            if chunk.is_empty() {
                return check.expect(count);
            }
            chunk
                .par_drain(..)
                .map(|item| item.map(work))
                .collect_into_vec(&mut results);
            results.drain(..).for_each(|result| check.accept(result));
        }
    });
}

/// Maps whole chunks at once and reorders them, so that no thread waits at the end of a chunk.
fn rayon_over_chunks(work: Work, count: u64, size: usize) {
    let mut items = source::<u64>(count);
    let read = move || {
        Some(items.by_ref().take(size).collect::<Vec<_>>()).filter(|chunk| !chunk.is_empty())
    };
    let serial = Mutex::new((Reorder::new(), Check::default()));
    std::iter::from_fn(read)
        .enumerate()
        .par_bridge()
        .for_each(|(index, chunk)| {
            let results: Vec<u64> = chunk.into_iter().map(|item| item.map(work)).collect();
            let (reorder, check) = &mut *serial.lock().expect("no check has failed");
            reorder.insert(index, results, |results| {
                results.into_iter().for_each(|result| check.accept(result))
            });
        });
    serial
        .into_inner()
        .expect("no check has failed")
        .1
        .expect(count);
}

pub(super) fn chunked(work: Work) -> Vec<Contender<'static>> {
    let within = CHUNK_SIZES.map(|size| {
        Contender::on(format!("par_iter by {size}"), work, move |work, n| {
            rayon_in_chunks(work, n, size)
        })
    });
    let across = [1, 16, 256, 4096].map(|size| {
        Contender::on(format!("par_bridge by {size}"), work, move |work, n| {
            rayon_over_chunks(work, n, size)
        })
    });
    within.into_iter().chain(across).collect()
}

/// A whole short input at once.
pub(super) fn par_iter(work: Work, count: u64) {
    let results: Vec<u64> = (0..count as usize)
        .into_par_iter()
        .map(|item| (item as u64).map(work))
        .collect();
    Check::of(results.into_iter()).expect(count);
}
