//! Loom models, run by `cargo xtask loom-check`. `mutants.toml` lists faults that they must catch.
//!
//! There is no background thread here: `reclaim` and `barrier` run the code that it does.

use crate::raw::pointer::Pointer;
use crate::raw::{grace, local, registry};
use crate::{Rcu, Reader, Section, Startup, barrier, defer, reclaim, synchronize};
use cpukit::barrier::Kernel;
use cpukit::sync::{OrderedArc, Relaxed, UnsafeCell};
use loom::thread;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// Stands for a value's memory, and outlives it.
struct Life {
    memory: UnsafeCell<()>,
    ends: AtomicUsize,
}

#[expect(unsafe_code)]
// SAFETY: there is no data. Loom checks the accesses.
unsafe impl Sync for Life {}

impl Life {
    fn new() -> &'static Self {
        Box::leak(Box::new(Self {
            memory: UnsafeCell::new(()),
            ends: 0.into(),
        }))
    }

    fn read(&self) {
        self.memory.with(|_| assert_eq!(self.ends.load(Relaxed), 0));
    }

    fn end(&self) {
        self.memory.with_mut(|_| self.ends.fetch_add(1, Relaxed));
    }

    fn assert_ended(&self) {
        self.memory.with(|_| assert_eq!(self.ends.load(Relaxed), 1));
    }
}

struct Value(&'static Life);

impl Drop for Value {
    fn drop(&mut self) {
        self.0.end();
    }
}

fn check(kernel: Kernel, preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    cpukit::barrier::model(kernel);
    cpukit::model::check(Some(preemptions), move || {
        Startup::new().background_thread(false).init().unwrap();
        // Loom orders the first use of a static before every other, which would hide races.
        barrier().unwrap();
        model();
    });
}

/// Runs each of `readers` on a thread, while the value is replaced and then dropped if it can be.
fn replace_under(kernel: Kernel, preemptions: usize, readers: &'static [fn(&Rcu<Value>)]) {
    check(kernel, preemptions, move || {
        let old = Life::new();
        let cell = Arc::new(Rcu::new(Value(old)));
        let start = |&read: &fn(&Rcu<Value>)| {
            let cell = cell.clone();
            thread::spawn(move || read(&cell))
        };
        let threads = Vec::from_iter(readers.iter().map(start));
        cell.store(Value(Life::new()));
        barrier().unwrap();
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        barrier().unwrap();
        old.assert_ended();
    });
}

fn in_a_section(cell: &Rcu<Value>) {
    Section::new().get(cell).0.read();
}

fn under_a_guard(cell: &Rcu<Value>) {
    cell.read().0.read();
}

fn in_two_sections(cell: &Rcu<Value>) {
    in_a_section(cell);
    in_a_section(cell);
}

#[test]
fn fenced_sections_against_a_grace_period() {
    replace_under(Kernel::Lacking, 3, &[in_two_sections]);
}

#[test]
fn unfenced_sections_against_membarrier() {
    replace_under(Kernel::Granting, 3, &[in_two_sections]);
}

#[test]
fn a_silent_thread_is_not_presumed_idle() {
    replace_under(Kernel::Refusing, 3, &[in_two_sections]);
}

#[test]
fn a_cleared_guard_vouches_for_its_thread() {
    replace_under(
        Kernel::Refusing,
        3,
        &[|cell| {
            under_a_guard(cell);
            in_a_section(cell);
            under_a_guard(cell);
        }],
    );
}

#[test]
fn the_outer_section_may_end_first() {
    replace_under(
        Kernel::Lacking,
        3,
        &[|cell| {
            let (outer, inner) = (Section::new(), Section::new());
            let value = inner.get(cell);
            drop(outer);
            value.0.read();
        }],
    );
}

#[test]
fn a_guard_against_retirement() {
    replace_under(
        Kernel::Granting,
        3,
        &[|cell| {
            under_a_guard(cell);
            under_a_guard(cell);
        }],
    );
}

#[test]
fn a_guard_against_two_retirements() {
    replace_under(
        Kernel::Lacking,
        2,
        &[under_a_guard, |cell| {
            cell.store(Value(Life::new()));
            reclaim();
        }],
    );
}

#[test]
fn a_guard_outlasts_a_section_that_delayed_its_value() {
    replace_under(
        Kernel::Lacking,
        4,
        &[|cell| {
            let (section, guard) = (Section::new(), cell.read());
            drop(section);
            thread::yield_now();
            guard.0.read();
        }],
    );
}

#[test]
fn a_snapshots_count_against_retirement() {
    replace_under(Kernel::Lacking, 3, &[|cell| cell.snapshot().0.read()]);
}

#[test]
fn a_cloned_guard_outlives_its_original() {
    replace_under(
        Kernel::Lacking,
        3,
        &[|cell| {
            let copy = cell.read().clone();
            copy.0.read();
        }],
    );
}

#[test]
fn a_reader_reports_against_a_grace_period() {
    replace_under(
        Kernel::Lacking,
        3,
        &[|cell| {
            let mut reader = Reader::new();
            reader.get(cell).0.read();
            reader.quiescent();
            reader.get(cell).0.read();
            reader.report_quiescent();
            reader.get(cell).0.read();
        }],
    );
}

#[test]
fn a_reader_goes_offline_and_comes_back() {
    replace_under(
        Kernel::Lacking,
        3,
        &[|cell| {
            let mut reader = Reader::new();
            reader.get(cell).0.read();
            reader.offline(|| {});
            reader.get(cell).0.read();
        }],
    );
}

#[test]
fn threads_register_and_exit_against_a_scan() {
    replace_under(Kernel::Granting, 2, &[in_a_section, in_a_section]);
}

#[test]
fn a_waiter_relies_on_anothers_scan() {
    replace_under(
        Kernel::Lacking,
        2,
        &[in_a_section, |_| synchronize().unwrap()],
    );
}

#[test]
fn racing_updates_lose_no_write() {
    check(Kernel::Lacking, 2, || {
        let cell = Arc::new(Rcu::new(0));
        let add = |cell: Arc<Rcu<u32>>| drop(cell.update(|old| OrderedArc::new(old + 1)));
        let other = cell.clone();
        let other = thread::spawn(move || add(other));
        add(cell.clone());
        other.join().unwrap();
        assert_eq!(*cell.read(), 2);
        barrier().unwrap();
    });
}

fn end_later(life: &'static Life) {
    defer(move || life.end());
}

#[test]
fn a_barrier_waits_for_a_callback_that_its_owner_is_running() {
    check(Kernel::Lacking, 3, || {
        let (first, section) = (Life::new(), Section::new());
        end_later(first);
        drop(section);
        let other = thread::spawn(move || {
            barrier().unwrap();
            first.assert_ended();
        });
        end_later(Life::new());
        end_later(Life::new());
        other.join().unwrap();
        barrier().unwrap();
    });
}

#[test]
fn a_callback_is_not_lost_as_its_queue_is_dismissed() {
    check(Kernel::Lacking, 3, || {
        let (first, second, section) = (Life::new(), Life::new(), Section::new());
        end_later(first);
        drop(section);
        let other = thread::spawn(reclaim);
        let section = Section::new();
        end_later(second);
        drop(section);
        barrier().unwrap();
        [first, second].into_iter().for_each(Life::assert_ended);
        other.join().unwrap();
    });
}

#[test]
fn a_barrier_waits_for_a_callback_that_was_behind_anothers() {
    check(Kernel::Lacking, 3, || {
        let (first, second, section) = (Life::new(), Life::new(), Section::new());
        defer(move || first.end());
        end_later(second);
        drop(section);
        let other = thread::spawn(move || {
            barrier().unwrap();
            [first, second].into_iter().for_each(Life::assert_ended);
        });
        end_later(Life::new());
        other.join().unwrap();
        barrier().unwrap();
    });
}

/// The reader learns of the store only through a later epoch, which another thread flags.
#[test]
fn a_flag_carries_earlier_epochs() {
    replace_under(
        Kernel::Lacking,
        2,
        &[
            |cell| {
                let mut reader = Reader::new();
                thread::yield_now();
                reader.quiescent();
                reader.get(cell).0.read();
            },
            |_| grace::flag_readers(grace::begin()),
        ],
    );
}

#[test]
fn a_section_that_nests_vouches_for_the_last() {
    replace_under(
        Kernel::Refusing,
        3,
        &[|cell| {
            in_a_section(cell);
            let _outer = Section::new();
            in_a_section(cell);
        }],
    );
}

/// The loser of the race reads the winner's value, having seen only the pointer.
#[test]
fn a_swap_or_an_exchange_passes_on_a_new_value() {
    type Cell = Pointer<loom::cell::Cell<u8>>;
    let ways: [fn(&Cell, _, _) -> _; 2] = [
        |cell, _, new| cell.swap(new),
        |cell, expected, new| cell.compare_exchange(expected, new).ok()?,
    ];
    for exchange in ways {
        check(Kernel::Lacking, 2, move || {
            let value = OrderedArc::new(loom::cell::Cell::new(0));
            let (cell, address) = (OrderedArc::new(Cell::new(None)), OrderedArc::as_ptr(&value));
            let writer = cell.clone();
            let writer = thread::spawn(move || {
                value.set(1);
                exchange(&writer, std::ptr::null(), Some(value));
            });
            let old = exchange(&cell, address, None);
            #[expect(unsafe_code)]
            // SAFETY: there are no readers.
            let old = old.map(|old| unsafe { old.into_arc() });
            assert!(old.is_none_or(|old| old.get() == 1));
            writer.join().unwrap();
        });
    }
}

/// Each user leaves the slot's words as it found them, so one that saw stale words would show.
#[test]
fn a_slot_passes_from_one_user_to_the_next() {
    check(Kernel::Lacking, 3, || {
        let (slot, turns) = (registry::claim(None, None), Life::new());
        slot.give_up();
        let take_a_turn = move || {
            let claimed = registry::claim(None, None);
            if std::ptr::eq(claimed, slot) {
                turns.memory.with_mut(|_| ());
            }
            claimed.give_up();
        };
        let other = thread::spawn(take_a_turn);
        take_a_turn();
        other.join().unwrap();
    });
}

/// As in a thread-local's destructor. Another thread takes the slot once it is free.
#[test]
fn a_read_outlives_its_claim() {
    replace_under(
        Kernel::Lacking,
        2,
        &[
            |cell| {
                let section = Section::new();
                local::end_tenancy();
                section.get(cell).0.read();
            },
            in_a_section,
        ],
    );
}

#[test]
fn nobody_claims_a_slot_that_is_still_being_read() {
    check(Kernel::Lacking, 2, || {
        let slot = registry::claim(None, None);
        let claim_another = move || assert!(!std::ptr::eq(registry::claim(None, None), slot));
        let others = [(); 2].map(|()| thread::spawn(claim_another));
        slot.enter(grace::epoch());
        slot.give_up();
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}
