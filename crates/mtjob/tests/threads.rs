//! The caller can always finish alone, and helpers come and go as promised.

#![cfg(target_os = "linux")]

mod common;

use common::linux::*;
use common::*;
use mtjob::{Job, Pool};
use std::thread;

#[test]
fn a_job_finishes_while_the_private_pool_is_busy_and_runs_nobody_elses_work() {
    in_own_process(|| {
        let (held, release, this) = (Counter::default(), Gate::default(), thread::current().id());
        let hold = |_| {
            assert_ne!(thread::current().id(), this);
            held.add();
            release.pass();
        };
        thread::scope(|scope| {
            scope.spawn(|| job().run(hold));
            eventually(|| held.get() == cpus());
            (0..1000).for_each(|_| assert_sums(job()));
            release.open();
        });
    });
}

#[test]
fn tasks_do_not_pile_up_on_a_blocked_pool() {
    in_own_process(|| {
        let (rayon, release) = (rayon_pool(2), Gate::default());
        let (pool, held) = (Pool::new(rayon.clone()), Counter::default());
        let (gate, count) = (release.clone(), held.clone());
        rayon.spawn_broadcast(move |_| _ = (count.add(), gate.pass()));
        eventually(|| held.get() == 2);
        (0..1000).for_each(|_| assert_sums(job().on(&pool)));
        assert!((1..=2).contains(&mtjob::stats().helper_calls));
        release.open();
    });
}

#[test]
fn an_applications_pool_supplies_the_helpers() {
    let rayon = rayon_pool(3);
    let is_inside = || rayon.current_thread_index().is_some();
    let on = |pool: &Pool| on_each_helper(job().on(pool).max_threads(3), is_inside);
    assert_eq!(on(&Pool::new(rayon.clone())), [true; 2]);
    assert_eq!(rayon.install(|| on(&Pool::current_rayon())), [true; 2]);
    let global = on_each_helper(
        job().on(&Pool::current_rayon()),
        rayon_core::current_thread_index,
    );
    assert!(global.len() == cpus() - 1 && global.iter().all(Option::is_some));
}

#[test]
fn nested_jobs_and_many_callers_share_one_pool() {
    in_own_process(|| {
        let nest = |_| Job::new(0..3).run(|range| range.for_each(|_| assert_sums(job())));
        thread::scope(|scope| {
            for _ in 0..32 {
                scope.spawn(|| Job::new(0..8).run(|range| range.for_each(nest)));
            }
        });
        assert_eq!(on_each_helper(job(), || ()).len(), cpus() - 1);
        eventually(|| threads_named("mtjob") == cpus() - 1);
        assert_eq!(mtjob::stats().threads, cpus() - 1);
    });
}

#[test]
fn callers_with_many_different_limits_do_not_multiply_the_threads() {
    in_own_process(|| {
        thread::scope(|scope| {
            for nice in 0..20 {
                scope.spawn(move || {
                    rustix::process::nice(nice).unwrap();
                    assert_sums(job());
                });
            }
        });
        eventually(|| threads_named("mtjob") <= 4 * affinity().len());
    });
}

#[test]
fn a_job_finishes_when_no_thread_can_be_started() {
    in_own_process(|| {
        refuse_new_threads();
        assert_sums(job());
        assert_sums(job().exit_with_job(true));
        let stats = mtjob::stats();
        assert_eq!((stats.threads, stats.failed_starts > 0), (0, cpus() > 1));
    });
}

#[test]
fn a_forked_child_gets_helpers_of_its_own_and_never_waits_for_its_parents() {
    in_own_process(|| {
        let pools = [pool(2), Pool::current_rayon()];
        let use_all = || {
            assert_eq!(on_each_helper(job(), || ()).len(), cpus() - 1);
            pools.iter().for_each(|pool| assert_sums(job().on(pool)));
        };
        use_all();
        in_a_fork(|| {
            use_all();
            in_a_fork(use_all);
        });
        use_all();
    });
}

#[test]
fn helpers_can_exit_with_the_job() {
    in_own_process(|| {
        let before = threads_named("");
        for _ in 0..50 {
            let nested = || assert_sums(job());
            assert_eq!(
                on_each_helper(job().exit_with_job(true), nested).len(),
                cpus() - 1
            );
            assert_eq!(threads_named(""), before);
        }
        panic_of(|| job().exit_with_job(true).run(|_| raise("work")));
        assert_eq!(threads_named(""), before);
    });
}

#[test]
fn a_job_nested_in_one_whose_helpers_exit_leaves_none_behind() {
    in_own_process(|| {
        let before = threads_named("");
        let outer = Job::new(0..8).exit_with_job(true);
        outer.run(|range| range.for_each(|_| assert_sums(job())));
        let outer = || Job::new(0..8).max_threads(1).exit_with_job(true);
        let nested = || _ = on_each_helper(job(), || ());
        let work = |range: std::ops::Range<usize>| if range.end == 8 { Err(()) } else { Ok(()) };
        outer()
            .progress(|_| {})
            .try_run(work, |_| nested())
            .unwrap_err();
        outer().min_chunk(3).reduce(|_| (), |(), ()| nested());
        assert_eq!(threads_named(""), before);
    });
}

#[test]
fn a_plan_and_a_job_for_one_thread_start_none() {
    in_own_process(|| {
        assert_eq!(job().plan().threads(), cpus());
        assert_sums(job().max_threads(1));
        assert_eq!(mtjob::stats().threads, 0);
    });
}

#[test]
fn idle_helpers_never_wake() {
    in_own_process(|| {
        if !on_each_helper(job(), || ()).is_empty() {
            await_stillness("mtjob");
        }
    });
}
