//! Helpers keep to the caller's limits. With one CPU there are no helpers to check.

#![cfg(all(target_os = "linux", not(portable)))]

mod common;

use common::linux::*;
use common::*;
use mtjob::Job;
use std::collections::BTreeSet;
use std::thread::{self, sleep};
use std::time::Duration;

const NOTICE: Duration = Duration::from_millis(100);

fn nice() -> i32 {
    rustix::process::getpriority_process(None).unwrap()
}

#[test]
fn helpers_have_the_nice_level_of_whoever_calls() {
    in_own_process(|| {
        let check = || assert_eq!(on_each_helper(job(), nice), vec![nice(); cpus() - 1]);
        let raise_and_check = move || {
            rustix::process::nice(3).unwrap();
            sleep(NOTICE);
            check();
        };
        thread::spawn(move || (raise_and_check(), raise_and_check()))
            .join()
            .unwrap();
        check();
    });
}

#[test]
fn a_caller_on_one_cpu_works_alone_until_it_has_more() {
    in_own_process(|| {
        let (everywhere, helpers) = (affinity(), cpus() - 1);
        for cpus in [&everywhere, &everywhere[..1], &everywhere] {
            confine_this_thread(cpus.to_vec());
            sleep(NOTICE);
            assert_eq!(
                on_each_helper(job(), affinity),
                vec![cpus; helpers.min(cpus.len() - 1)]
            );
        }
    });
}

#[test]
fn a_running_job_follows_a_change_of_limits() {
    in_own_process(|| {
        let (caller, changed, seen) = (
            thread::current().id(),
            std::sync::OnceLock::new(),
            Counter::default(),
        );
        let wanted = (nice() + 5).min(19);
        let job = Job::new(0..1 << 30).cancel_if(|| seen.get() >= 50 || cpus() == 1);
        let result = job.run(|range| {
            if thread::current().id() == caller {
                changed
                    .get_or_init(|| (rustix::process::nice(5).unwrap(), std::time::Instant::now()));
            } else if nice() == wanted {
                seen.add();
            } else {
                assert!(changed.get().is_none_or(|(_, at)| at.elapsed() < PATIENCE));
            }
            spin(Duration::from_micros(10) * range.len() as u32);
        });
        assert!(result.is_err());
    });
}

#[test]
fn low_priority_helpers_leave_the_caller_and_other_jobs_alone() {
    in_own_process(|| {
        let (usual, helpers) = (nice(), cpus() - 1);
        assert_eq!(
            on_each_helper(job().low_priority(true), nice),
            vec![19; helpers]
        );
        assert_eq!(on_each_helper(job(), nice), vec![usual; helpers]);
        assert_eq!(nice(), usual);
    });
}

#[test]
fn pinned_helpers_have_a_cpu_each() {
    in_own_process(|| {
        let (everywhere, helpers) = (affinity(), cpus() - 1);
        let places = BTreeSet::from_iter(on_each_helper(job().pinned(true), affinity));
        assert_eq!(places.len(), helpers);
        assert!(
            places
                .iter()
                .all(|place| place.len() == 1 && everywhere.contains(&place[0]))
        );
        assert_eq!(
            on_each_helper(job(), affinity),
            vec![everywhere.clone(); helpers]
        );
        assert_eq!(affinity(), everywhere);
    });
}

#[test]
fn a_sandbox_that_refuses_the_queries_still_gets_helpers() {
    in_own_process(|| {
        refuse_system_calls(&[
            libc::SYS_getpriority,
            libc::SYS_setpriority,
            libc::SYS_get_mempolicy,
            libc::SYS_sched_getscheduler,
            libc::SYS_sched_setaffinity,
        ]);
        let job = job().pinned(true).low_priority(true);
        assert_eq!(on_each_helper(job, || ()).len(), cpus() - 1);
    });
}

#[test]
fn a_job_that_began_on_one_cpu_gets_helpers_when_it_has_more() {
    in_own_process(|| {
        let (everywhere, helped, caller) = (affinity(), Counter::default(), thread::current().id());
        let is_done = || helped.get() > 0 || cpus() == 1;
        pin_this_thread(everywhere[0]);
        Job::new(0..30_000).run(|range| {
            for _ in range {
                match thread::current().id() == caller {
                    true => confine_this_thread(everywhere.clone()),
                    false => _ = helped.add(),
                }
                if helped.get() == 0 && everywhere.len() > 1 {
                    sleep(Duration::from_micros(50));
                }
            }
        });
        assert!(is_done());
    });
}
