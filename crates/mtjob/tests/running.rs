//! Inputs, per-thread state, progress and plans.

mod common;

use common::*;
use mtjob::Job;
use std::rc::Rc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

#[test]
fn an_empty_or_reversed_range_does_nothing() {
    for (start, end) in [(0, 0), (7, 3), (usize::MAX, usize::MAX), (usize::MAX, 0)] {
        Job::new(start..end).run(|_| panic!());
        assert_eq!(Job::new(start..end).reduce(|_| 1, |a, b| a + b), None);
        assert!(Job::new(start..end).collect_vec(|n| n).is_empty());
    }
}

#[test]
fn zero_sized_elements_are_each_given_once() {
    let count = |a: usize, b| a + b;
    let mut units = vec![(); usize::MAX];
    assert_eq!(
        Job::slice_mut(&mut units)
            .align_address(64)
            .reduce(|(_, chunk)| chunk.len(), count),
        Some(usize::MAX)
    );
    assert_eq!(
        Job::items(units).reduce(|(_, chunk)| chunk.len(), count),
        Some(usize::MAX)
    );
    assert_eq!(mtjob::vec_from_fn(1000, |_| ()).len(), 1000);
}

#[test]
fn ragged_rows_are_refused() {
    assert_eq!(
        panic_of(|| Job::rows(&[0; 10], 3)),
        "10 elements are not a whole number of rows of 3"
    );
    assert_eq!(
        panic_of(|| Job::rows(&[0; 10], 0)),
        "10 elements are not a whole number of rows of 0"
    );
    Job::rows(&[0; 0], 0).run(|_| panic!());
}

#[test]
fn a_walk_does_not_trust_its_size_hint() {
    struct Liar(std::ops::Range<usize>, usize);
    impl Iterator for Liar {
        type Item = usize;
        fn next(&mut self) -> Option<usize> {
            self.0.next()
        }
        fn size_hint(&self) -> (usize, Option<usize>) {
            (self.1, Some(self.1))
        }
    }
    for hint in [0, 10, 1 << 20, usize::MAX] {
        let counts =
            Job::walk(Liar(0..1000, hint)).fold(|| 0, |count, (_, items)| *count += items.count());
        assert_eq!(counts.iter().sum::<usize>(), 1000);
    }
}

#[test]
fn a_float_sum_has_the_same_bits_on_every_run() {
    let (pool, terms) = (
        pool(4),
        Vec::from_iter((1..300_000).map(|n| (n as f32).sin() * n as f32)),
    );
    let sum = |threads| {
        let job = Job::slice(&terms).on(&pool).max_threads(threads);
        job.reduce(|(_, terms)| terms.iter().sum::<f32>(), |a, b| a + b)
            .map(f32::to_bits)
    };
    assert!((0..40).all(|run| sum(run % 5) == sum(1)));
}

#[test]
fn each_thread_makes_its_own_state_and_drops_it_before_the_job_returns() {
    let (ledger, meeting) = (Ledger::default(), Meeting::of(3));
    let init = || {
        meeting.attend();
        (Rc::new(thread::current().id()), ledger.track(0))
    };
    let job = job().on(&pool(4)).max_threads(3).with_state(init);
    job.run(|((owner, _), _)| assert_eq!(**owner, thread::current().id()));
    assert!(ledger.made() == 3 && ledger.each_dropped_once());
}

#[test]
fn progress_rises_to_the_total_on_the_calling_thread() {
    for threads in [1, 3] {
        let (began, mut reports) = (Instant::now(), Vec::new());
        let not_send = Rc::new(());
        let job = Job::new(100..400).on(&pool(3)).max_threads(threads);
        job.progress(|done| reports.push((done, not_send.clone())))
            .run(|range| sleep(Duration::from_millis(range.len() as u64)));
        assert!(reports.is_sorted_by(|a, b| a.0 < b.0) && reports.last().unwrap().0 == 300);
        assert!((2..=began.elapsed().as_millis() / 10 + 1).contains(&(reports.len() as u128)));
    }
}

#[test]
fn a_plan_has_a_thread_for_each_min_chunk_or_alignment() {
    let pool = pool(64);
    let threads = |len, align, min_chunk, most| {
        let job = Job::new(0..len).align(align).min_chunk(min_chunk);
        job.max_threads(most).on(&pool).plan().threads()
    };
    assert_eq!(threads(100, 0, 30, 0), 3);
    assert_eq!(threads(100, 40, 30, 0), 2);
    assert_eq!(threads(100, 0, 101, 0), 1);
    assert_eq!(threads(100, 0, 0, 8), 8);
    assert_eq!(job().max_threads(usize::MAX).plan().threads(), cpus());
}

#[test]
fn a_job_that_started_alone_calls_every_helper_when_it_turns_slow() {
    let (pool, meeting, chunks) = (pool(4), Meeting::of(4), Counter::default());
    let run = |work: &(dyn Fn() + Sync)| Job::new(0..1 << 20).on(&pool).run(|_| work());
    for _ in 0..10 {
        run(&|| {});
        sleep(Duration::from_micros(100));
    }
    run(&|| match chunks.add() {
        1 => sleep(A_MOMENT),
        _ => meeting.attend(),
    });
}

#[test]
fn long_items_run_side_by_side_again_after_one_surprise() {
    let pool = pool(2);
    let run = |work: &(dyn Fn() + Sync)| {
        Job::new(0..2)
            .on(&pool)
            .run(|range| range.for_each(|_| work()))
    };
    let quick_ones = || (0..50).for_each(|_| run(&|| {}));
    quick_ones();
    run(&|| sleep(5 * A_MOMENT));
    quick_ones();
    let meeting = Meeting::of(2);
    run(&|| meeting.attend());
}

#[test]
fn a_walk_whose_iterator_waits_in_rayon_does_not_reenter_itself() {
    let (rayon, (done, finished)) = (rayon_pool(4), std::sync::mpsc::channel());
    let pool = mtjob::Pool::new(rayon.clone());
    thread::spawn(move || {
        let pause = || sleep(Duration::from_micros(200));
        for _ in 0..100 {
            let items = (0..8).inspect(|_| _ = rayon_core::join(pause, || (pause(), pause())));
            rayon.install(|| Job::walk(items).on(&pool).run(|_| {}));
        }
        done.send(())
    });
    finished.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn cheap_items_and_quick_jobs_do_not_make_one_chunk_of_a_slow_part() {
    let (pool, largest) = (pool(2), Counter::default());
    let run = |slow_from: usize, walked: bool| {
        let work = |chunk: std::ops::Range<usize>| {
            let slow = chunk.filter(|&n| n >= slow_from).count();
            largest.raise_to(slow);
            (0..slow).for_each(|_| spin(Duration::from_micros(50)));
        };
        match walked {
            true => Job::walk((0..1 << 30).take_while(|&n| n < 800))
                .on(&pool)
                .run(|(at, items)| work(at..at + items.len())),
            false => Job::new(0..800).on(&pool).run(work),
        }
    };
    for (quick_jobs, slow_from, walked) in [(0, 500, false), (20, 500, false), (20, 0, true)] {
        let on_a_new_thread = || {
            for _ in 0..quick_jobs {
                run(usize::MAX, walked);
                sleep(Duration::from_micros(50));
            }
            run(slow_from, walked);
        };
        thread::scope(|scope| _ = scope.spawn(on_a_new_thread));
        assert!(largest.get() <= 100);
    }
}
