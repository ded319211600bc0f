//! A rayon pool of our own, for callers with one set of limits.
//!
//! Threads inherit their limits from whoever starts them, and a nice level cannot be lowered again.
//! So a pool is started by a caller that has its limits, and never serves one with others.

use super::crew::{Crew, Task, Threads};
use super::limits::{Limits, ThreadId};
use super::station;
use crate::stats::FAILED_STARTS;
use cpukit::clock::MILLISECOND;
use cpukit::thread::{self, JoinHandle};
use rayon_core::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, Weak};

/// After threads could not be started, how long to do without.
const RETRY_AFTER: u64 = 100 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Style {
    pub(super) low_priority: bool,
    pub(super) pinned: bool,
}

/// What a private pool's threads are to be like.
pub(super) struct Charter {
    pub(super) limits: Arc<Limits>,
    pub(super) style: Style,
    pub(super) crew: Weak<Crew>,
}

struct Private {
    charter: Arc<Charter>,
    most: usize,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    pool: Option<ThreadPool>,
    /// Includes those of smaller pools that this one replaced.
    threads: Vec<JoinHandle<ThreadId>>,
    retry_at: u64,
}

/// Starts no thread until a job needs it.
pub(super) fn crew(limits: Arc<Limits>, style: Style, most: usize) -> Arc<Crew> {
    Arc::new_cyclic(|crew| {
        let crew = crew.clone();
        let charter = Arc::new(Charter {
            limits,
            style,
            crew,
        });
        let state = RwLock::default();
        Crew::new(
            Private {
                charter,
                most,
                state,
            },
            most,
        )
    })
}

impl Private {
    fn start(&self, size: usize, threads: &mut Vec<JoinHandle<ThreadId>>) -> Option<ThreadPool> {
        let mut started = Vec::new();
        let spawn = |worker: ThreadBuilder| {
            let (charter, index) = (self.charter.clone(), worker.index());
            let body = move || {
                station::enrol(charter, index);
                worker.run();
                ThreadId::current()
            };
            started.push(thread::spawn(format!("mtjob-{index}"), body)?);
            Ok(())
        };
        let pool = ThreadPoolBuilder::new()
            .num_threads(size)
            .spawn_handler(spawn)
            .build();
        if pool.is_ok() {
            threads.append(&mut started);
        } else {
            FAILED_STARTS.fetch_add(1, Relaxed);
            // rayon has told them to end, and a smaller pool needs their places.
            wait_for(started);
        }
        pool.ok()
    }
}

fn wait_for(threads: Vec<JoinHandle<ThreadId>>) {
    (threads.into_iter().filter_map(|thread| thread.join().ok())).for_each(ThreadId::await_removal);
}

impl Threads for Private {
    /// A rayon pool cannot grow, so this replaces it with one at least twice the size.
    fn provide(&self, wanted: usize, now: u64) -> usize {
        let size_of = |state: &State| {
            state
                .pool
                .as_ref()
                .map_or(0, ThreadPool::current_num_threads)
        };
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let present = size_of(&state);
        let may_start = || station::home().is_some() || self.charter.limits.still_hold();
        if present >= wanted || now < state.retry_at || !may_start() {
            return present;
        }
        let mut size = wanted.max(2 * present).min(self.most);
        while size > present {
            if let Some(pool) = self.start(size, &mut state.threads) {
                state.pool = Some(pool);
                break;
            }
            state.retry_at = now + RETRY_AFTER;
            size /= 2;
        }
        size_of(&state)
    }

    fn spawn(&self, task: Task) -> bool {
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        let run = || {
            station::refresh();
            task.run();
        };
        (state.pool.as_ref().map(|pool| pool.spawn(run))).is_some()
    }

    fn dismiss(&self, wait: bool) {
        let never_again = State {
            retry_at: u64::MAX,
            ..State::default()
        };
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let State { pool, threads, .. } = std::mem::replace(&mut *state, never_again);
        drop((state, pool));
        if wait {
            wait_for(threads);
        }
    }
}
