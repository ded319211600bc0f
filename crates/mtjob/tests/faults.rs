//! Errors, panics and cancellation.

mod common;

use common::*;
use mtjob::{Cancelled, Job};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::Duration;

#[test]
fn the_first_error_is_returned_and_no_chunk_starts_after_it() {
    let (meeting, started) = (Meeting::of(3), Counter::default());
    let result = job().on(&pool(3)).max_threads(3).try_for_each(|_| {
        let place = started.add();
        meeting.attend();
        if place > 1 {
            sleep(5 * A_MOMENT);
        }
        if place == 3 { Ok(()) } else { Err(place) }
    });
    assert_eq!((result, started.get()), (Err(1), 3));
}

#[test]
fn a_panic_reaches_the_caller_after_the_helpers_have_left() {
    let (pool, caller) = (pool(3), thread::current().id());
    for on_caller in [true, false] {
        let (meeting, inside) = (Meeting::of(3), Counter::default());
        let work = |_| {
            meeting.attend();
            if (thread::current().id() == caller) == on_caller {
                raise("work");
            }
            inside.add();
            sleep(A_MOMENT);
            inside.subtract();
        };
        assert_eq!(
            panic_of(|| job().on(&pool).max_threads(3).run(work)),
            "work"
        );
        assert_eq!(inside.get(), 0);
        assert_sums(job().on(&pool));
    }
}

#[test]
fn a_panic_outranks_an_earlier_error() {
    let (meeting, started) = (Meeting::of(2), Counter::default());
    let work = |_| {
        let place = started.add();
        meeting.attend();
        if place == 1 {
            return Err(Bomb("the error's destructor"));
        }
        sleep(A_MOMENT);
        raise("work")
    };
    let job = job().on(&pool(2)).max_threads(2);
    assert_eq!(panic_of(|| job.try_for_each(work)), "work");
}

#[test]
fn a_failed_vector_drops_what_it_had_built() {
    for bad in [0, 1, 499, 500, 999] {
        let ledger = Ledger::default();
        let make = |n| {
            if n == bad {
                raise("make")
            } else {
                ledger.track(n as u64)
            }
        };
        assert_eq!(panic_of(|| mtjob::vec_from_fn(1000, make)), "make");
        let make = |n| {
            if n == bad {
                Err(n)
            } else {
                Ok(ledger.track(n as u64))
            }
        };
        assert_eq!(
            Job::new(0..1000).on(&pool(3)).try_collect_vec(make).err(),
            Some(bad)
        );
        assert!(ledger.each_dropped_once());
    }
}

#[test]
fn a_destructor_that_panics_leaves_the_other_items_dropped_once() {
    let ledger = Ledger::default();
    let item = |n| (ledger.track(n), (n == 300).then(|| Bomb("item")));
    let items: Vec<_> = (0..1000).map(item).collect();
    assert_eq!(
        panic_of(|| Job::items(items).on(&pool(3)).run(|_| {})),
        "item"
    );
    let walk = Job::walk((0..1000).map(item)).on(&pool(3));
    assert_eq!(panic_of(|| walk.run(|_| {})), "item");
    assert!(ledger.each_dropped_once());
}

#[test]
fn a_panic_in_any_callback_reaches_the_caller() {
    let pool = pool(3);
    let job = || job().on(&pool);
    assert_eq!(
        panic_of(|| job().with_state(|| raise("init")).run(|_: (&mut (), _)| {})),
        "init"
    );
    assert_eq!(
        panic_of(|| job().with_state(|| Bomb("state")).run(|_| {})),
        "state"
    );
    assert_eq!(
        panic_of(|| job().progress(|_| raise("progress")).run(|_| {})),
        "progress"
    );
    assert_eq!(
        panic_of(|| job().cancel_if(|| raise("cancel")).run(|_| {})),
        "cancel"
    );
    assert_eq!(
        panic_of(|| job().reduce(|_| (), |(), ()| raise("combine"))),
        "combine"
    );
    let items = (0..100).inspect(|&n| {
        if n == 50 {
            raise("next")
        }
    });
    assert_eq!(panic_of(|| Job::walk(items).on(&pool).run(|_| {})), "next");
    assert_sums(job());
}

#[test]
fn every_range_is_undone_even_if_undo_panics() {
    let (meeting, mut undone) = (Meeting::of(2), Vec::new());
    // Each thread completes the first index of its half, and fails on the second.
    let work = |chunk: std::ops::Range<usize>| match chunk.start % 2 {
        0 => {
            sleep(A_MOMENT);
            Ok(())
        }
        _ => {
            meeting.attend();
            Err(())
        }
    };
    let undo = |range| {
        undone.push(range);
        raise("undo")
    };
    let job = Job::new(0..4).on(&pool(2)).max_threads(2);
    assert_eq!(panic_of(|| job.try_run(work, undo)), "undo");
    assert_eq!(undone, [0..1, 2..3]);
}

#[test]
fn a_cancelled_job_stops_early_and_is_undone() {
    for threads in [1, 3] {
        let (stop, mut marks) = (AtomicBool::new(false), vec![false; 100_000]);
        let (job, done) = (Job::slice_mut(&mut marks).on(&pool(3)), Counter::default());
        let result: io::Result<()> = job
            .max_threads(threads)
            .cancel_if(|| stop.load(SeqCst))
            .try_run(
                |(_, chunk)| {
                    for mark in chunk {
                        spin(Duration::from_micros(20));
                        *mark = true;
                        stop.fetch_or(done.add() == 100, SeqCst);
                    }
                    Ok(())
                },
                |(_, chunk)| chunk.fill(false),
            );
        assert_eq!(result.unwrap_err().to_string(), "the job was cancelled");
        assert!((100..10_000).contains(&done.get()) && !marks.contains(&true));
    }
}

#[test]
fn a_cancellation_counts_only_if_it_stopped_something() {
    assert_eq!(job().cancel_if(|| true).run(|_| panic!()), Err(Cancelled));
    assert_eq!(job().cancel_if(|| true).collect_vec(|n| n), Err(Cancelled));
    assert_eq!(
        job().cancel_if(|| true).reduce(|_| (), |(), ()| ()),
        Err(Cancelled)
    );
    let done = Counter::default();
    let job = job().on(&pool(3)).cancel_if(|| done.get() == 4096);
    assert_eq!(job.run(|range| range.for_each(|_| _ = done.add())), Ok(()));
}

#[test]
fn a_failed_vector_stops_before_it_drops_anything() {
    struct Watched<'a>(&'a Counter);
    impl Drop for Watched<'_> {
        fn drop(&mut self) {
            self.0.add();
            sleep(Duration::from_millis(1));
        }
    }
    let dropped = Counter::default();
    let result = Job::new(0..400)
        .min_chunk(50)
        .on(&pool(2))
        .try_collect_vec(|n| {
            assert_eq!(dropped.get(), 0);
            sleep(Duration::from_micros(100));
            if n == 49 {
                Err(n)
            } else {
                Ok(Watched(&dropped))
            }
        });
    assert_eq!(result.err(), Some(49));
}
