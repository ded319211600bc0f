//! Every job covers its input once, and one that stops undoes and drops exactly what it should.

use super::{scaled, survive};
use crate::round::{Counted, Round, Scenario};
use mtjob::{Job, Pool, memory};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub const SCENARIOS: &[Scenario] = &[
    |round| many(round, all_or_nothing),
    |round| many(round, consume),
    |round| many(round, reduce_in_order),
    |round| many(round, collect),
    |round| many(round, nest),
    |round| many(round, write_memory),
];

const ITEMS: usize = scaled(100_000, 400);

struct Case<'a> {
    round: &'a mut Round,
    pool: Option<&'a Pool>,
    len: usize,
    /// Mostly past the end.
    fault_at: usize,
    panics: bool,
}

fn many(round: &mut Round, run: fn(Case<'_>)) {
    let builder =
        rayon_core::ThreadPoolBuilder::new().num_threads(round.size(round.threads).max(1));
    let pool = round
        .rng
        .bool()
        .then(|| round.granted(builder.build()))
        .flatten()
        .map(Pool::new);
    let (callers, repeats) = (
        round.size(round.threads).max(1),
        1 + round.size(scaled(200, 6)),
    );
    round.together(callers, |round, _| {
        // A run of jobs that are alike is what the scheduler learns from.
        let len = round.size(ITEMS / callers / repeats);
        for _ in 0..repeats.div_ceil(callers) {
            let (fault_at, panics) = (round.rng.usize(..=8 * len), round.rng.bool());
            run(Case {
                round,
                pool: pool.as_ref(),
                len,
                fault_at,
                panics,
            });
        }
    });
}

impl Case<'_> {
    fn settings<'j, I, C>(&mut self, job: Job<'j, I, C>) -> Job<'j, I, C> {
        let round = &mut *self.round;
        let job = match round.one_in(3) {
            true => job
                .align(round.size(100))
                .min_chunk(round.size(1000))
                .max_threads(round.size(300)),
            false => job,
        };
        match self.pool {
            Some(pool) => job.on(pool),
            None => (job.low_priority(round.one_in(40)).pinned(round.one_in(20)))
                .exit_with_job(round.one_in(40)),
        }
    }

    fn items(&self) -> Vec<Counted> {
        Vec::from_iter((0..self.len as u64).map(|n| self.round.count(n)))
    }

    /// Fails or panics on the chunk that has the fault.
    fn begin_chunk(&self) -> impl Fn(Range<usize>) -> Result<(), ()> + use<> {
        let (pace, fault_at, panics) = (self.round.pace, self.fault_at, self.panics);
        move |chunk| {
            pace.dawdle(chunk.start as u64);
            match chunk.contains(&fault_at) {
                true if panics => testkit::raise("planted"),
                true => Err(()),
                false => Ok(()),
            }
        }
    }

    /// Returns whether the job succeeded.
    fn check<T>(&self, job: impl FnOnce() -> Result<T, ()>) -> Option<T> {
        let outcome = survive(job);
        let expected = match self.fault_at < self.len {
            true => (!self.panics).then_some(false),
            false => Some(true),
        };
        assert_eq!(outcome.as_ref().map(Result::is_ok), expected);
        outcome?.ok()
    }
}

fn all_or_nothing(mut case: Case<'_>) {
    let (mut visits, begin) = (vec![0_u8; case.len], case.begin_chunk());
    let job = case.settings(Job::slice_mut(&mut visits));
    let work = |(offset, chunk): (usize, &mut [u8])| {
        begin(offset..offset + chunk.len())
            .map(|()| chunk.iter_mut().for_each(|visits| *visits += 1))
    };
    let done = case.check(|| {
        job.try_run(work, |(_, chunk)| {
            chunk.iter_mut().for_each(|visits| *visits ^= 1)
        })
    });
    assert!(visits.iter().all(|&visits| visits == done.is_some().into()));
}

/// A cancelled job leaves the items that no chunk was given.
fn consume(mut case: Case<'_>) {
    let (mut items, cancelled, pace) = (case.items(), AtomicBool::new(false), case.round.pace);
    let seen = Vec::from_iter((0..case.len).map(|_| AtomicBool::new(false)));
    let see = |item: Counted| {
        assert!(
            !seen[item.get() as usize].swap(true, Relaxed),
            "given twice"
        )
    };
    let fault_at = case.fault_at as u64;
    let work = |offset: usize, chunk: &mut dyn Iterator<Item = Counted>| {
        pace.dawdle(offset as u64);
        for (item, index) in chunk.zip(offset as u64..) {
            assert_eq!(item.get(), index);
            cancelled.fetch_or(index == fault_at, Relaxed);
            see(item);
        }
    };
    let is_cancelled = || cancelled.load(Relaxed);
    if case.round.rng.bool() {
        let job = case
            .settings(Job::drain(&mut items))
            .cancel_if(is_cancelled);
        let ended = job.run(|(offset, mut chunk)| work(offset, &mut chunk));
        assert_eq!(ended.is_ok(), items.is_empty());
        items.into_iter().for_each(see);
    } else {
        let mut items = items.into_iter();
        let job = case.settings(Job::walk(&mut items)).cancel_if(is_cancelled);
        assert!(
            job.run(|(offset, mut chunk)| work(offset, &mut chunk))
                .is_ok()
                || is_cancelled()
        );
        items.for_each(see);
    }
    assert!(
        seen.into_iter().all(AtomicBool::into_inner),
        "an item was lost"
    );
}

fn reduce_in_order(mut case: Case<'_>) {
    let (job, begin) = (case.settings(Job::new(0..case.len)), case.begin_chunk());
    let round = &*case.round;
    let map = |chunk: Range<usize>| begin(chunk.clone()).map(|()| (chunk, round.count(0)));
    let join = |(left, _): (Range<usize>, Counted), (right, counted): (Range<usize>, Counted)| {
        assert_eq!(left.end, right.start);
        (left.start..right.end, counted)
    };
    if let Some(whole) = case.check(|| job.try_reduce(map, join)) {
        assert_eq!(whole.map_or(0..0, |(range, _)| range), 0..case.len);
    }
}

fn collect(mut case: Case<'_>) {
    let (job, begin) = (case.settings(Job::new(0..case.len)), case.begin_chunk());
    let make = |index: usize| begin(index..index + 1).map(|()| case.round.count(index as u64));
    if let Some(built) = case.check(|| job.try_collect_vec(make)) {
        assert!(built.iter().map(Counted::get).eq(0..case.len as u64));
    }
}

fn nest(mut case: Case<'_>) {
    let mut items = case.items();
    let sums = case.settings(Job::slice_mut(&mut items)).fold(
        || 0,
        |sum, (_, outer)| {
            mtjob::for_each_chunk_mut(outer, |_, inner| {
                inner.iter_mut().for_each(|item| *item.get_mut() += 1)
            });
            *sum += outer.iter().map(Counted::get).sum::<u64>();
        },
    );
    assert_eq!(sums.iter().sum::<u64>(), (1..=case.len as u64).sum());
}

fn write_memory(mut case: Case<'_>) {
    let (mut words, value) = (
        vec![1_u64; scaled(60, 2) * case.len],
        case.round.rng.u64(..),
    );
    case.settings(Job::slice_mut(&mut words)).fill(value);
    case.settings(Job::slice_mut(&mut words))
        .prefault()
        .unwrap();
    assert!(words.iter().all(|&word| word == value));
    memory::zero(&mut words);
    assert!(words.iter().all(|&word| word == 0));
    memory::release(words);
}
