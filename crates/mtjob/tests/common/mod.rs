//! What the integration tests share.

#![allow(dead_code, reason = "each test binary uses a part")]

use mtjob::{Job, Pool};
use std::sync::{Arc, Mutex};
use std::thread;
pub use testkit::*;

pub fn rayon_pool(threads: usize) -> Arc<rayon_core::ThreadPool> {
    let builder = rayon_core::ThreadPoolBuilder::new().num_threads(threads);
    Arc::new(builder.build().unwrap())
}

/// Gives a job several threads, however few CPUs there are.
pub fn pool(threads: usize) -> Pool {
    Pool::new(rayon_pool(threads))
}

pub fn cpus() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// Holds each of a job's threads in its first chunk, until that many have arrived.
pub struct Meeting(usize, Counter, Gate);

impl Meeting {
    pub fn of(threads: usize) -> Self {
        Self(threads, Counter::default(), Gate::default())
    }

    pub fn attend(&self) {
        if self.1.add() == self.0 {
            self.2.open();
        }
        self.2.pass();
    }
}

/// Waits for every helper that the job plans, and returns what `look` gives on each.
pub fn on_each_helper<T: Send>(job: Job<'_>, look: impl Fn() -> T + Sync) -> Vec<T> {
    let (caller, meeting) = (thread::current().id(), Meeting::of(job.plan().threads()));
    let seen = Mutex::new(Vec::new());
    let arrive = || {
        if thread::current().id() != caller {
            let value = look();
            seen.lock().unwrap().push(value);
        }
        meeting.attend();
    };
    // A job that reports progress asks for help however quick the last one was.
    job.progress(|_| {}).with_state(arrive).run(|_| {});
    seen.into_inner().unwrap()
}

pub fn job() -> Job<'static> {
    Job::new(0..4096)
}

#[track_caller]
pub fn assert_sums(job: Job<'_>) {
    let len = job.plan().smallest_chunks().last().unwrap().end;
    let sum = job.reduce(|range| range.sum::<usize>(), |a, b| a + b);
    assert_eq!(sum, Some(len * (len - 1) / 2));
}
