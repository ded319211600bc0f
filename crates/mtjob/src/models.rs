//! Loom models, run by `cargo xtask loom-check`. `mutants.toml` lists faults that they must catch.
//!
//! Loom's threads stand in for rayon's. Everything else is as shipped.

use crate::helpers::{Crew, Task, Threads};
use crate::raw::cursors::{Ask, Cursors};
use crate::raw::gate::Gate;
use crate::{Job, Pool};
use cpukit::model::{Item, Items, check};
use cpukit::sync::{Condvar, Mutex, Relaxed, UnsafeCell};
use loom::thread;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// A pool whose threads end when they have no task. Loom allows only five threads in all.
struct ModelThreads {
    size: usize,
    /// Loom cannot see std's lock, so it orders nothing that the crew should order itself.
    state: Arc<std::sync::Mutex<Roster>>,
}

#[derive(Default)]
struct Roster {
    started: usize,
    running: usize,
    waiting: Vec<Task>,
}

impl ModelThreads {
    fn new(size: usize) -> Self {
        let state = Arc::default();
        Self { size, state }
    }
}

impl Threads for ModelThreads {
    fn provide(&self, _: usize, _: u64) -> usize {
        self.size
    }

    fn spawn(&self, task: Task) -> bool {
        let mut state = self.state.lock().unwrap();
        if state.started >= self.size && state.running > 0 {
            state.waiting.push(task);
            return true;
        }
        state.started += 1;
        state.running += 1;
        drop(state);
        let state = self.state.clone();
        let next = move || {
            let Roster {
                running, waiting, ..
            } = &mut *state.lock().unwrap();
            *running -= usize::from(waiting.is_empty());
            waiting.pop()
        };
        let tasks = std::iter::once(task).chain(std::iter::from_fn(next));
        cpukit::thread::spawn("helper".into(), || tasks.for_each(Task::run)).is_ok()
    }
}

fn crew(helpers: usize) -> Arc<Crew> {
    let crew = Crew::new(ModelThreads::new(helpers), helpers);
    assert_eq!(crew.enlist(helpers, 0), helpers);
    Arc::new(crew)
}

fn pool(threads: usize) -> Pool {
    Pool::given(None, Crew::new(ModelThreads::new(threads - 1), threads))
}

/// Stands for what a job borrows: helpers read it, and its owner writes it before and after.
struct Borrowed(UnsafeCell<()>);

#[expect(unsafe_code)]
// SAFETY: there is no data. Loom checks the accesses.
unsafe impl Sync for Borrowed {}

impl Borrowed {
    fn lend_through(gate: &Gate, seats: usize) {
        let Some(taken) = gate.take() else { return };
        let (borrowed, seats_taken) = (&Self(UnsafeCell::new(())), AtomicUsize::new(0));
        let work = |seat| {
            assert!((1..=seats).contains(&seat));
            assert_eq!(seats_taken.fetch_or(1 << seat, Relaxed) & (1 << seat), 0);
            borrowed.read();
        };
        taken.lend(seats, &work, thread::yield_now);
        borrowed.0.with_mut(|_| ());
    }

    fn read(&self) {
        self.0.with(|_| ());
    }
}

fn gate_with_helpers(helpers: usize, lend: impl FnOnce(&Arc<Gate>)) {
    let gate = Arc::new(Gate::new());
    let visit = |gate: Arc<Gate>| thread::spawn(move || gate.visit(|_| {}));
    let helpers: Vec<_> = (0..helpers).map(|_| visit(gate.clone())).collect();
    lend(&gate);
    helpers
        .into_iter()
        .for_each(|helper| _ = helper.join().unwrap());
    assert!(gate.demand() == 0 && gate.take().is_some());
}

#[test]
fn a_late_helper_is_waited_for_or_shut_out() {
    check(None, || {
        gate_with_helpers(1, |gate| Borrowed::lend_through(gate, 1))
    });
}

#[test]
fn the_last_of_two_helpers_wakes_the_caller() {
    check(Some(4), || {
        gate_with_helpers(2, |gate| Borrowed::lend_through(gate, 2))
    });
}

#[test]
fn two_helpers_race_for_one_seat() {
    check(Some(4), || {
        gate_with_helpers(2, |gate| Borrowed::lend_through(gate, 1))
    });
}

#[test]
fn two_callers_reuse_a_gate_under_a_late_helper() {
    check(Some(3), || {
        gate_with_helpers(1, |gate| {
            let other = gate.clone();
            let other = thread::spawn(move || Borrowed::lend_through(&other, 1));
            Borrowed::lend_through(gate, 1);
            other.join().unwrap();
        });
    });
}

#[test]
fn three_threads_claim_each_cell_once() {
    check(Some(2), || {
        let mut cursors = Cursors::default();
        cursors.divide(4, 2, 0, &[]);
        let cursors = Arc::new(cursors);
        let claimant = |seat| {
            let cursors = cursors.clone();
            move || {
                let mut segment = cursors.start_of(seat, 3, 0);
                let claim = || cursors.claim(&mut segment, Ask { most: 2, least: 1 });
                std::iter::from_fn(claim).flatten().collect::<Vec<_>>()
            }
        };
        let others = [1, 2].map(|seat| thread::spawn(claimant(seat)));
        let mut cells = claimant(0)();
        cells.extend(others.into_iter().flat_map(|other| other.join().unwrap()));
        cells.sort_unstable();
        assert_eq!(cells, [0, 1, 2, 3]);
    });
}

/// Waits inside a job until `seats` helpers are in it together, so a missing one is a deadlock.
fn insist_on_helpers(crew: &Arc<Crew>, seats: usize) {
    let (arrived, changed) = (Mutex::new(0), Condvar::default());
    let meet = |arriving| {
        let mut arrived = arrived.lock();
        *arrived += arriving;
        changed.notify_all();
        while *arrived < seats {
            arrived = changed.wait(arrived);
        }
    };
    crew.lend(seats, &|_| meet(1), false, |lent| {
        assert!(lent);
        meet(0);
    });
}

#[test]
fn a_job_that_opens_as_a_task_ends_gets_its_helper() {
    check(Some(3), || {
        let crew = crew(1);
        crew.lend(1, &|_| {}, false, |_| {});
        insist_on_helpers(&crew, 1);
    });
}

#[test]
fn helpers_call_the_rest() {
    check(Some(0), || insist_on_helpers(&crew(3), 3));
}

#[test]
fn a_job_writes_each_element_once() {
    check(Some(3), || {
        let items = Items::default();
        let mut slice = [0, 1, 2].map(|value| (items.make(value), 0));
        Job::slice_mut(&mut slice)
            .on(&pool(2))
            .run(|(offset, chunk)| {
                for ((item, visits), index) in chunk.iter_mut().zip(offset..) {
                    assert_eq!(item.value(), index as u64);
                    *visits += 1;
                }
            });
        assert_eq!(slice.map(|(_, visits)| visits), [1; 3]);
        items.assert_all_dropped();
    });
}

#[test]
fn an_error_undoes_exactly_the_completed_chunks() {
    check(Some(3), || {
        let items = Items::default();
        let mut input: Vec<Item> = (0..4).map(|value| items.make(value)).collect();
        let (completed, mut undone) = (AtomicUsize::new(0), 0);
        let bits = |range: std::ops::Range<usize>| (1 << range.end) - (1 << range.start);

        let result = Job::drain(&mut input).on(&pool(2)).try_run(
            |(offset, chunk)| {
                let range = offset..offset + chunk.len();
                if range.contains(&2) {
                    return Err(bits(range));
                }
                completed.fetch_or(bits(range), Relaxed);
                Ok(())
            },
            |range| undone |= bits(range),
        );
        let left: usize = input.drain(..).map(|mut item| 1 << item.value()).sum();
        assert_eq!(undone, completed.into_inner());
        assert_eq!(undone + left + result.unwrap_err(), 0b1111);
        items.assert_all_dropped();
    });
}
