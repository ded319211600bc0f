//! Chunking, undo and reductions, over random settings.

mod common;

use common::*;
use mtjob::{Job, Pool};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::Duration;

static POOL: LazyLock<Pool> = LazyLock::new(|| pool(4));

#[derive(Clone, Copy, Debug)]
struct Settings {
    align: usize,
    min_chunk: usize,
    max_threads: usize,
    on_pool: bool,
}

impl Settings {
    fn apply<I>(self, job: Job<'_, I>) -> Job<'_, I> {
        let job = job.align(self.align).min_chunk(self.min_chunk);
        let job = job.max_threads(self.max_threads);
        if self.on_pool { job.on(&POOL) } else { job }
    }

    /// `chunks` is in ascending order.
    fn check(self, whole: &Range<usize>, chunks: &[Range<usize>]) {
        assert!(chunks.iter().all(|chunk| !chunk.is_empty()));
        assert_eq!(
            merged(chunks),
            Vec::from_iter((!whole.is_empty()).then(|| whole.clone()))
        );
        for (place, chunk) in chunks.iter().enumerate().skip(1) {
            assert_eq!(chunk.start % self.align.max(1), 0);
            assert!(chunk.len() >= self.min_chunk || place == chunks.len() - 1);
        }
    }
}

/// Small, near either end of `usize`, or anything.
fn sizes() -> impl Strategy<Value = usize> + Clone {
    prop_oneof![
        3 => 0..4_usize,
        3 => 0..70_usize,
        2 => 0..5_000_usize,
        2 => (0..5_000_usize).prop_map(|short| usize::MAX - short),
        1 => (0..3_usize).prop_map(|short| usize::MAX - short),
        1 => any::<usize>(),
    ]
}

fn settings(size: impl Strategy<Value = usize> + Clone) -> impl Strategy<Value = Settings> {
    let threads = prop_oneof![0..6_usize, Just(usize::MAX)];
    (size.clone(), size, threads, any::<bool>()).prop_map(
        |(align, min_chunk, max_threads, on_pool)| Settings {
            align,
            min_chunk,
            max_threads,
            on_pool,
        },
    )
}

fn merged(sorted: &[Range<usize>]) -> Vec<Range<usize>> {
    let runs = sorted.chunk_by(|a, b| a.end == b.start);
    runs.map(|run| run[0].start..run[run.len() - 1].end)
        .collect()
}

#[derive(Default)]
struct Log(Mutex<Vec<Range<usize>>>);

impl Log {
    fn add(&self, chunk: Range<usize>) {
        // Long enough for helpers to arrive.
        spin(Duration::from_micros(10));
        self.0.lock().unwrap().push(chunk);
    }

    fn sorted(self) -> Vec<Range<usize>> {
        let mut chunks = self.0.into_inner().unwrap();
        chunks.sort_by_key(|chunk| chunk.start);
        chunks
    }
}

/// Neither associative nor commutative, so it shows any change of chunks or grouping.
fn mix(a: u64, b: u64) -> u64 {
    (a.rotate_left(17) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0x006d_746a_6f62),
        failure_persistence: None,
        cases: 512,
        ..ProptestConfig::default()
    })]

    #[test]
    fn chunks_cover_any_range_once_and_keep_to_the_settings(
        start in sizes(), end in sizes(), settings in settings(sizes()),
    ) {
        let (log, threads) = (Log::default(), Mutex::new(HashSet::new()));
        let job = settings.apply(Job::new(start..end));
        let plan = job.plan();
        job.run(|chunk| {
            threads.lock().unwrap().insert(thread::current().id());
            log.0.lock().unwrap().push(chunk);
        });
        settings.check(&(start..end), &log.sorted());
        prop_assert!(settings.max_threads == 0 || plan.threads() <= settings.max_threads);
        prop_assert!(settings.max_threads != 1 || threads.into_inner().unwrap().len() <= 1);
        if plan.smallest_chunks().len() < 10_000 {
            settings.check(&(start..end), &Vec::from_iter(plan.smallest_chunks()));
        }
    }

    #[test]
    fn a_reduction_covers_any_range_once(start in sizes(), end in sizes(), settings in settings(sizes())) {
        let chunks = settings.apply(Job::new(start..end)).reduce(|chunk| vec![chunk], |a, b| [a, b].concat());
        let chunks = chunks.unwrap_or_default();
        settings.check(&(start..end), &chunks);
        prop_assert!(chunks.len() <= 4096);
    }

    #[test]
    fn every_input_gives_each_element_at_its_offset(len in 0..400_usize, settings in settings(0..20_usize)) {
        let values = || Vec::from_iter(0..len);
        type See<'a> = dyn Fn(usize, Vec<usize>) + Sync + 'a;
        let check = |run: &dyn Fn(&See<'_>)| {
            let log = Log::default();
            run(&|offset, chunk| {
                assert!(chunk.iter().copied().eq(offset..offset + chunk.len()));
                log.add(offset..offset + chunk.len());
            });
            settings.check(&(0..len), &log.sorted());
        };
        let in_rows = || Vec::from_iter((0..3 * len).map(|n| n / 3));
        check(&|see| settings.apply(Job::slice(&values())).run(|(at, chunk)| see(at, chunk.into())));
        check(&|see| settings.apply(Job::slice_mut(&mut values())).run(|(at, chunk)| see(at, chunk.into())));
        check(&|see| settings.apply(Job::items(values())).run(|(at, chunk)| see(at, chunk.collect())));
        check(&|see| settings.apply(Job::walk(values())).run(|(at, chunk)| see(at, chunk.collect())));
        check(&|see| settings.apply(Job::walk((0..).take_while(|&n| n < len))).run(|(at, chunk)| see(at, chunk.collect())));
        check(&|see| settings.apply(Job::rows(&in_rows(), 3)).run(|(at, rows)| see(at, rows.map(|row| row[2]).collect())));
        check(&|see| settings.apply(Job::rows_mut(&mut in_rows(), 3)).run(|(at, rows)| see(at, rows.map(|row| row[0]).collect())));
        prop_assert_eq!(settings.apply(Job::new(0..len)).collect_vec(|n| n), values());
    }

    #[test]
    fn address_alignment_cuts_as_close_after_a_multiple_as_any_element_is(
        skip in 0..100_usize, width in 1..50_usize, bytes in 1..300_usize,
    ) {
        let memory = vec![0_u8; skip + 700 * width];
        let excess = |row: usize| (memory.as_ptr().addr() + skip + row * width) % bytes;
        let least = (0..bytes).map(excess).min().unwrap();
        let plan = Job::rows(&memory[skip..], width).align_address(bytes).plan();
        let cuts = plan.smallest_chunks().skip(1).map(|chunk| chunk.start);
        prop_assert!(cuts.eq((1..700).filter(|&row| excess(row) == least)));
    }

    #[test]
    fn undo_sees_exactly_the_completed_chunks(
        start in sizes(), len in 1..600_usize, bad in any::<[prop::sample::Index; 2]>(),
        settings in settings(0..20_usize), panics: bool,
    ) {
        let start = start.min(usize::MAX - len);
        let bad = bad.map(|bad| start + bad.index(len));
        let (completed, mut undone) = (Log::default(), Vec::new());
        let work = |chunk: Range<usize>| match bad.into_iter().find(|bad| chunk.contains(bad)) {
            Some(bad) if panics => raise(bad),
            Some(bad) => Err(bad),
            None => {
                completed.add(chunk);
                Ok(())
            }
        };
        let mut run = || settings.apply(Job::new(start..start + len)).try_run(work, |done| undone.push(done));
        let reported = if panics { panic_of(run).parse().unwrap() } else { run().unwrap_err() };
        prop_assert!(bad.contains(&reported));
        prop_assert_eq!(undone, merged(&completed.sorted()));
    }

    #[test]
    fn a_walk_undoes_exactly_its_completed_chunks(len in 1..200_usize, bad: prop::sample::Index, settings in settings(0..20_usize)) {
        let (completed, mut undone) = (Log::default(), Vec::new());
        let work = |chunk: Range<usize>| {
            let is_good = !chunk.contains(&bad.index(len));
            is_good.then(|| completed.add(chunk)).ok_or(())
        };
        let job = settings.apply(Job::walk(0..len));
        job.try_run(|(at, items)| work(at..at + items.len()), |done| undone.push(done)).unwrap_err();
        prop_assert_eq!(undone, merged(&completed.sorted()));
    }

    #[test]
    fn a_stopped_job_keeps_the_items_that_no_chunk_was_given(
        len in 1..400_u64, bad: prop::sample::Index, settings in settings(0..20_usize), walk: bool,
    ) {
        let (ledger, given, bad) = (Ledger::default(), Log::default(), bad.index(len as usize));
        let mut items: Vec<_> = (0..len).map(|n| ledger.track(n)).collect();
        let work = |chunk: Range<usize>| {
            given.add(chunk.clone());
            if chunk.contains(&bad) { Err(()) } else { Ok(()) }
        };
        if walk {
            let mut rest = items.into_iter();
            settings.apply(Job::walk(&mut rest)).try_for_each(|(at, chunk)| work(at..at + chunk.len())).unwrap_err();
            items = rest.collect();
        } else {
            settings.apply(Job::drain(&mut items)).try_for_each(|(at, chunk)| work(at..at + chunk.len())).unwrap_err();
        }
        let given = given.sorted();
        let kept = (0..len).filter(|&n| !given.iter().any(|chunk| chunk.contains(&(n as usize))));
        prop_assert!(items.into_iter().map(|item| item.value).eq(kept));
        prop_assert!(ledger.each_dropped_once());
    }

    #[test]
    fn a_reduction_is_the_same_on_any_number_of_threads(len in 0..3_000_usize, settings in settings(0..20_usize)) {
        let alone = Settings { max_threads: 1, ..settings };
        let leaf = |start: usize, len: usize| {
            spin(Duration::from_micros(1));
            mix(start as u64, len as u64)
        };
        let indexed = |settings: Settings| settings.apply(Job::new(0..len)).reduce(|chunk| leaf(chunk.start, chunk.len()), mix);
        let walked = |settings: Settings| settings.apply(Job::walk(0..len)).reduce(|(at, chunk)| leaf(at, chunk.len()), mix);
        prop_assert_eq!(indexed(settings), indexed(alone));
        prop_assert_eq!(walked(settings), walked(alone));
    }
}
