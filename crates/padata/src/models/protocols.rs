//! Each lock-free protocol alone.

use super::{Item, Items, check};
use crate::raw::lease::Lease;
use crate::raw::outputs::Reader;
use crate::raw::reorder::{HandOff, ReorderLock};
use crate::raw::ring::Ring;
use crate::raw::signal::{Signal, Turn};
use cpukit::sync::{AtomicU64, Relaxed, store_load_fence};
use cpukit::thread::Parker;
use loom::thread;
use std::sync::Arc;

type ItemRing = Arc<Ring<Item, Item>>;

/// A ring that holds items numbered from zero.
fn filled(items: &Items, count: u64, lanes: usize) -> (ItemRing, Reader<Item>) {
    let (mut writer, ring, reader) = Ring::new(count as usize, lanes, false);
    writer.set_limit(count);
    (0..count).for_each(|n| writer.push(items.make(n)));
    (Arc::new(ring), reader)
}

/// Runs one batch, if there is a lane and an item for it.
fn run_batch(ring: &ItemRing, most: u64) {
    let Some(mut lane) = ring.cursors().take_lane(0) else {
        return;
    };
    if let Some(mut claim) = lane.claim(most, u64::MAX, 0) {
        ring.run(&mut claim, |mut item, vacancy| {
            assert_eq!(item.value(), vacancy.seq());
            assert!(
                !ring.cursors().is_finished(vacancy.seq()),
                "an item ran twice"
            );
            vacancy.fill(item);
            true
        });
    }
}

fn spawn_runner(ring: &ItemRing, most: u64) -> thread::JoinHandle<()> {
    let ring = ring.clone();
    thread::spawn(move || run_batch(&ring, most))
}

fn take_finished(reader: &mut Reader<Item>, seen: &mut Vec<u64>) {
    reader.scan(u64::MAX / 2);
    reader.deliver(|_| true, |_, mut item| seen.push(item.value()), |_| ());
}

/// One slot, with the writer, a runner and the reader each on its own thread.
#[test]
fn a_slot_is_reused_only_after_delivery() {
    check(Some(3), || {
        let items = Items::default();
        let (mut writer, ring, mut reader) = Ring::new(1, 1, false);
        let ring = Arc::new(ring);
        let (runner, mut seen) = (ring.clone(), Vec::new());
        let runner = thread::spawn(move || (0..2).for_each(|_| run_batch(&runner, 1)));
        let consumer = thread::spawn(move || (take_finished(&mut reader, &mut seen), reader, seen));
        for n in 0..2 {
            writer.set_limit(u64::MAX);
            if writer.has_room() {
                writer.push(items.make(n));
            }
        }
        runner.join().unwrap();
        let ((), mut reader, mut seen) = consumer.join().unwrap();
        run_batch(&ring, 1);
        take_finished(&mut reader, &mut seen);
        assert!(seen.into_iter().eq(0..writer.tail()));
        items.assert_all_dropped();
    });
}

/// The writer learns from the head alone that another thread has emptied the slot.
#[test]
fn an_item_is_taken_before_its_slot_is_refilled() {
    check(None, || {
        let items = Items::default();
        let (mut writer, ring, mut reader) = Ring::new(1, 1, false);
        writer.set_limit(u64::MAX);
        writer.push(items.make(0));
        let consumer = thread::spawn(move || {
            let (ring, mut seen) = (Arc::new(ring), Vec::new());
            run_batch(&ring, 1);
            take_finished(&mut reader, &mut seen);
            (ring, reader, seen)
        });
        while !writer.has_room() {
            thread::yield_now();
            writer.set_limit(u64::MAX);
        }
        writer.push(items.make(1));
        let (ring, mut reader, mut seen) = consumer.join().unwrap();
        run_batch(&ring, 1);
        take_finished(&mut reader, &mut seen);
        assert_eq!(seen, [0, 1]);
    });
}

/// A pipeline is torn down while its feeder is still publishing.
#[test]
fn a_sweep_against_a_push_drops_the_item_once() {
    check(None, || {
        let items = Items::default();
        let (mut writer, ring, _reader) = Ring::<Item, ()>::new(1, 1, false);
        let sweeper = thread::spawn(move || ring.sweep(drop));
        writer.set_limit(1);
        writer.push(items.make(0));
        sweeper.join().unwrap();
        drop(writer);
        items.assert_all_dropped();
    });
}

/// The index and the one-byte stamp both wrap between these three items.
#[test]
fn the_sequence_wraps_under_three_workers() {
    const LAPS: u64 = 256;
    check(Some(2), || {
        let items = Items::default();
        let (mut writer, ring, mut reader) = Ring::new(4, 3, false);
        let (ring, first) = (Arc::new(ring), 4 * LAPS - 1);
        writer.skip_to(first);
        reader.skip_to(first);
        writer.set_limit(u64::MAX);
        (first..first + 3).for_each(|n| writer.push(items.make(n)));
        let runners = [spawn_runner(&ring, 1), spawn_runner(&ring, 1)];
        let mut seen = Vec::new();
        run_batch(&ring, 1);
        take_finished(&mut reader, &mut seen);
        runners
            .into_iter()
            .for_each(|runner| runner.join().unwrap());
        (0..2).for_each(|_| run_batch(&ring, 3));
        take_finished(&mut reader, &mut seen);
        assert!(seen.into_iter().eq(first..first + 3));
        items.assert_all_dropped();
    });
}

#[test]
fn a_recalled_batch_runs_each_item_once() {
    check(Some(3), || {
        let items = Items::default();
        let (ring, mut reader) = filled(&items, 3, 2);
        let runner = spawn_runner(&ring, 3);
        ring.cursors().recall(0);
        run_batch(&ring, 3);
        runner.join().unwrap();
        let mut seen = Vec::new();
        (0..2).for_each(|_| run_batch(&ring, 3));
        take_finished(&mut reader, &mut seen);
        assert_eq!(seen, [0, 1, 2]);
        items.assert_all_dropped();
    });
}

/// Two runners share one lane, while a third thread recalls from it.
#[test]
fn a_lane_passes_its_span_to_the_next_runner() {
    check(Some(2), || {
        let items = Items::default();
        let (ring, mut reader) = filled(&items, 4, 1);
        let runners = [spawn_runner(&ring, 2), spawn_runner(&ring, 1)];
        ring.cursors().recall(0);
        runners
            .into_iter()
            .for_each(|runner| runner.join().unwrap());
        let mut seen = Vec::new();
        (0..3).for_each(|_| run_batch(&ring, 4));
        take_finished(&mut reader, &mut seen);
        assert_eq!(seen, [0, 1, 2, 3]);
    });
}

#[test]
fn a_promise_and_its_hold_finish_the_item_once() {
    check(None, || {
        let items = Items::default();
        let (mut writer, ring, mut reader) = Ring::<(), Item>::new(1, 1, true);
        writer.set_limit(1);
        writer.push(());
        let (mut lane, mut keeper) = (ring.cursors().take_lane(0).unwrap(), None);
        ring.run(&mut lane.claim(1, 1, 0).unwrap(), |(), vacancy| {
            let ((promise, _hold), items) = (vacancy.split(), items.clone());
            keeper = Some(thread::spawn(move || promise.keep(items.make(7))));
            true
        });
        let mut seen = Vec::new();
        take_finished(&mut reader, &mut seen);
        keeper.unwrap().join().unwrap();
        take_finished(&mut reader, &mut seen);
        assert_eq!(seen, [7]);
        items.assert_all_dropped();
    });
}

/// Each thread finishes an item and asks for the lock. The inner mutex only hands out the reader:
/// it must never be found locked.
#[test]
fn a_result_published_during_unlock_is_delivered_by_one_drainer() {
    check(Some(3), || {
        let items = Items::default();
        let (ring, reader) = filled(&items, 2, 2);
        let shared = Arc::new((
            ReorderLock::default(),
            std::sync::Mutex::new((reader, Vec::new(), items.make(0))),
        ));
        let finish_one = {
            let shared = shared.clone();
            move || {
                run_batch(&ring, 1);
                let mut holding = shared.0.request();
                while let Some(draining) = holding {
                    let mut serial = shared.1.try_lock().expect("two drainers at once");
                    let (reader, seen, sink_state) = &mut *serial;
                    sink_state.value();
                    take_finished(reader, seen);
                    drop(serial);
                    holding = draining.try_release().err();
                }
            }
        };
        let other = thread::spawn(finish_one.clone());
        finish_one();
        other.join().unwrap();
        assert_eq!(shared.1.lock().unwrap().1, [0, 1]);
    });
}

/// The holder gives up, and the next knows of it through the lock alone.
#[test]
fn an_abandoned_lock_passes_on_the_sinks_state() {
    check(None, || {
        let shared = Arc::new((
            ReorderLock::default(),
            std::sync::Mutex::new(Items::default().make(0)),
        ));
        let visit = move || {
            if let Some(draining) = shared.0.request() {
                shared.1.try_lock().expect("two drainers at once").value();
                draining.abandon();
            }
        };
        let other = thread::spawn(visit.clone());
        visit();
        other.join().unwrap();
    });
}

#[test]
fn a_result_that_finds_a_hand_off_pending_is_seen_by_its_thread() {
    check(None, || {
        let shared = Arc::new((HandOff::default(), AtomicU64::new(0)));
        assert!(shared.0.ask());
        let finishing = shared.clone();
        let finishing = thread::spawn(move || {
            finishing.1.store(1, Relaxed);
            finishing.0.ask()
        });
        shared.0.accept();
        let seen = shared.1.load(Relaxed) == 1;
        assert!(finishing.join().unwrap() || seen);
    });
}

#[test]
fn a_signal_wakes_every_level_that_was_reached() {
    check(Some(3), || {
        let shared = Arc::new((Signal::new(), AtomicU64::new(0)));
        let waiters = [1, 2].map(|level| {
            let shared = shared.clone();
            thread::spawn(move || {
                let (signal, reached) = &*shared;
                while reached.load(Relaxed) < level {
                    let parker = Parker::default();
                    let armed = signal.arm(level, Turn::Always, None, parker.waker());
                    if reached.load(Relaxed) < level {
                        parker.park(None);
                    }
                    signal.disarm(armed);
                }
            })
        });
        for (level, waiter) in (1..).zip(waiters) {
            shared.1.store(level, Relaxed);
            store_load_fence();
            shared.0.reach(level);
            waiter.join().unwrap();
        }
    });
}

#[test]
fn a_lease_is_never_revoked_during_a_call() {
    check(None, || {
        let items = Items::default();
        let (mut state, closure_alive) = (items.make(0), Arc::new(()));
        let captured = closure_alive.clone();
        let (mut lease, revoker) = Lease::new(Box::new(move |()| _ = (state.value(), &captured)));
        let holder = thread::spawn(move || ([lease.call(()), lease.call(())], lease));
        let revoked = revoker.try_revoke();
        assert_eq!(Arc::strong_count(&closure_alive) == 1, revoked);
        let (results, mut lease) = holder.join().unwrap();
        assert!(results != [Err(()), Ok(())] && lease.call(()).is_err());
        drop(lease);
        items.assert_all_dropped();
    });
}
