//! When values are dropped, by whom, and how much may wait.

mod common;

use common::*;
use rcu_qs::*;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

#[test]
fn a_value_is_dropped_after_its_last_reader_with_no_further_call() {
    in_own_process(|| {
        for kind in Kind::ALL {
            let drops = Counter::default();
            let cell = Rcu::new(counted(&drops));
            kind.stall(&cell, || {
                thread::scope(|scope| _ = scope.spawn(|| cell.store(counted(&Counter::default()))));
                sleep(A_MOMENT);
                assert_eq!(drops.get(), 0, "under a {kind:?}");
            });
            eventually(|| drops.get() == 1);
        }
    });
}

#[test]
fn the_end_of_a_burst_is_dropped_and_then_nothing_wakes() {
    in_own_process(|| {
        Startup::new().init().unwrap();
        with_an_idle_reader(|| {
            let drops = Counter::default();
            let cell = Rcu::new(counted(&drops));
            (0..100_000).for_each(|_| cell.store(counted(&drops)));
            eventually(|| drops.get() == 100_000);
            #[cfg(target_os = "linux")]
            linux::await_stillness("rcu-qs");
        });
    });
}

#[test]
fn a_program_with_one_thread_drops_rare_updates_at_once_and_stays_that_way() {
    in_own_process(|| {
        let drops = Counter::default();
        let cell = Rcu::new(counted(&drops));
        for count in 1..10 {
            drop(cell.read());
            cell.store(counted(&drops));
            assert_eq!(drops.get(), count);
        }
        #[cfg(target_os = "linux")]
        assert_eq!(linux::threads_named("rcu-qs"), 0);
    });
}

#[test]
fn slow_writes_do_not_wait_for_a_batch_to_fill() {
    in_own_process(|| {
        Startup::new().background_thread(false).init().unwrap();
        with_an_idle_reader(|| {
            let drops = Counter::default();
            let cell = Rcu::new(counted(&drops));
            for count in 1..50 {
                sleep(Duration::from_micros(200));
                cell.store(counted(&drops));
                assert_eq!(drops.get(), count);
            }
        });
    });
}

#[test]
fn a_store_runs_no_other_cells_destructor_and_no_callback() {
    thread_local!(static STORING: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) });
    struct Of(usize, Counter);
    impl Drop for Of {
        fn drop(&mut self) {
            if STORING.get().is_some_and(|cell| cell != self.0) {
                self.1.add();
            }
        }
    }
    let strays = Counter::default();
    let cells = [0, 1].map(|cell| Rcu::new(Of(cell, strays.clone())));
    for n in 0..60_000 {
        let (at, callbacks) = (n / 3 % 2, Of(2, strays.clone()));
        STORING.set(Some(at));
        cells[at].store(Of(at, strays.clone()));
        defer_in_background(move || drop(callbacks));
        STORING.set(None);
        let callbacks = Of(2, strays.clone());
        defer(move || drop(callbacks));
    }
    barrier().unwrap();
    assert_eq!(strays.get(), 0);
}

#[test]
fn a_stalled_guard_or_snapshot_holds_only_its_own_value() {
    in_own_process(|| {
        for kind in [Kind::Guard, Kind::Snapshot] {
            let drops = Counter::default();
            let first = Arc::new(counted(&drops));
            let cell = Rcu::from(first.clone());
            kind.stall(&cell, || {
                for _ in 0..50_000 {
                    cell.store(first.clone());
                    cell.store(counted(&drops));
                }
                barrier().unwrap();
                assert!(drops.get() == 49_999 && Arc::strong_count(&first) == 2);
            });
        }
    });
}

#[test]
fn behind_a_stall_writes_slow_down_and_are_refused_until_it_ends() {
    in_own_process(|| {
        set_backlog_limit(160, 1 << 20);
        let cells = [
            (Rcu::new(0), 160),
            (Rcu::new(0).weighed_by(|_| 1 << 15), 32),
        ];
        for (kind, (cell, limit)) in Kind::HOLDING_UP.into_iter().zip(cells) {
            kind.stall(&cell, || {
                let accepted = (1..).take_while(|&n| cell.try_store(n).is_ok()).count();
                assert!(
                    (limit..=limit + limit / 16 + 1).contains(&accepted),
                    "{accepted}"
                );
                assert_eq!((cell.try_store(7), *cell.read()), (Err(Full(7)), accepted));
                assert!(try_defer(|| {}).is_err());

                let (began, before) = (Instant::now(), stats().throttled);
                (0..10).for_each(|n| cell.store(n));
                assert!(began.elapsed() > Duration::from_millis(100) && stats().throttled > before);

                let before = stats().throttled;
                for kind in [Kind::Guard, Kind::Section, Kind::Reader] {
                    kind.read(&cell, |_| (0..1000).for_each(|n| cell.store(n)));
                }
                assert_eq!(stats().throttled, before);
            });
            eventually(|| stats().backlog == 0);
            cell.try_store(0).unwrap();
            barrier().unwrap();
        }
    });
}

#[test]
fn a_stall_is_reported_with_its_thread_and_duration() {
    struct Log;
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    impl log::Log for Log {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            LINES.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    in_own_process(|| {
        log::set_logger(&Log).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        set_stall_threshold(A_MOMENT);
        for kind in Kind::HOLDING_UP {
            let ((sender, stalls), cell) = (std::sync::mpsc::channel(), Rcu::new(0));
            on_stall(move |stall| _ = sender.send(stall.clone()));
            kind.stall(&cell, || {
                cell.store(1);
                let [first, second] = [(); 2].map(|()| stalls.recv_timeout(PATIENCE).unwrap());
                assert_eq!(first.thread.unwrap().name(), Some("staller"));
                assert!(first.duration >= A_MOMENT && second.duration >= 2 * first.duration);
            });
            barrier().unwrap();
        }
        assert!(
            LINES.lock().unwrap()[0]
                .starts_with("thread `staller` has held up an RCU grace period for ")
        );
    });
}

#[test]
fn destructors_may_read_store_defer_and_panic() {
    static OTHER: RcuOption<Counted> = RcuOption::empty();
    struct Busy(Counter);
    impl Drop for Busy {
        fn drop(&mut self) {
            let later = counted(&self.0);
            drop((OTHER.read(), Section::new(), Reader::new(), stats()));
            OTHER.store(Arc::new(counted(&self.0)));
            defer(move || drop(later));
            reclaim();
            raise("destructor");
        }
    }
    in_own_process(|| {
        let drops = Counter::default();
        let cell = RcuOption::empty();
        (0..5_000).for_each(|_| cell.store(Arc::new(Busy(drops.clone()))));
        cell.store(None);
        barrier().unwrap();
        OTHER.store(None);
        barrier().unwrap();
        assert_eq!((drops.get(), stats().panics), (10_000, 5_000));
    });
}

#[test]
fn a_panic_in_a_change_or_a_weight_reaches_the_writer_and_loses_nothing() {
    let drops = Counter::default();
    let cell = Rcu::new(counted(&drops)).weighed_by(|_| raise("weight"));
    assert_eq!(
        panic_of(|| cell.update(|_| -> Counted { raise("change") })),
        "change"
    );
    assert_eq!(panic_of(|| cell.store(counted(&drops))), "weight");
    barrier().unwrap();
    assert_eq!(drops.get(), 1);
}

#[test]
fn neither_a_cells_old_address_nor_a_callbacks_type_makes_it_a_relative() {
    in_own_process(|| {
        Startup::new().background_thread(false).init().unwrap();
        let drops = Counter::default();
        let boxed = |drops: &Counter| -> Box<dyn FnOnce() + Send> {
            let counted = counted(drops);
            Box::new(|| drop(counted))
        };
        let mut cells = vec![
            Rcu::new(counted(&drops)),
            Rcu::new(counted(&Counter::default())),
        ];
        let section = Section::new();
        cells[0].store(counted(&Counter::default()));
        drop((section, cells.remove(0)));
        cells[0].store(counted(&Counter::default()));
        assert_eq!(drops.get(), 0);
        barrier().unwrap();

        let section = Section::new();
        defer(boxed(&drops));
        drop(section);
        defer(boxed(&Counter::default()));
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn a_writer_with_a_guard_does_not_outrun_the_background_thread() {
    in_own_process(|| {
        struct Slow;
        impl Drop for Slow {
            fn drop(&mut self) {
                spin(Duration::from_micros(50));
            }
        }
        set_backlog_limit(160, usize::MAX);
        let (cells, config) = ([(); 8].map(|()| Rcu::new(Slow)), Rcu::new(()));
        for cell in cells.iter().cycle().take(4000) {
            let _guard = config.read();
            cell.store(Slow);
        }
        assert!(stats().backlog < 400);
    });
}

#[test]
fn short_lived_writers_are_slowed_together() {
    in_own_process(|| {
        set_backlog_limit(0, 0);
        let (cell, began) = (Rcu::new(0), Instant::now());
        let store_on_a_new_thread = |_| thread::scope(|scope| _ = scope.spawn(|| cell.store(1)));
        Kind::Section.stall(&cell, || (0..11).for_each(store_on_a_new_thread));
        assert!(began.elapsed() > Duration::from_millis(100));
    });
}

#[test]
fn each_stall_is_blamed_on_its_reader_alone_and_the_hook_cannot_wait_for_itself() {
    in_own_process(|| {
        Startup::new().init().unwrap();
        set_stall_threshold(A_MOMENT);
        let (sender, stalls) = std::sync::mpsc::channel();
        on_stall(move |stall| _ = sender.send((stall.thread.clone().unwrap(), barrier())));
        with_an_idle_reader(|| {
            for length in [8, 2] {
                Kind::Reader.stall(&Rcu::new(()), || {
                    synchronize_timeout(length * A_MOMENT).unwrap_err()
                });
                let reports = Vec::from_iter(stalls.try_iter());
                let is_right = |(thread, result): &(thread::Thread, _)| {
                    thread.name() == Some("staller") && *result == Err(WaitError::InCallback)
                };
                assert!(!reports.is_empty() && reports.iter().all(is_right));
            }
        });
    });
}

#[test]
fn a_lone_writer_makes_its_own_room_however_many_threads_there_have_been() {
    in_own_process(|| {
        drop(Vec::from_iter((0..1000).map(|_| rcu_qs::Reader::new())));
        let cell = rcu_qs::Rcu::new(0).weighed_by(|_| 40 << 20);
        // Keeps the background thread from helping.
        let (gate, arrivals) = (Gate::default(), Counter::default());
        let (held, arrived) = (gate.clone(), arrivals.clone());
        std::thread::spawn(|| {
            rcu_qs::defer_in_background(move || {
                arrived.add();
                held.pass();
            })
        });
        eventually(|| arrivals.get() == 1);
        assert!((0..100).all(|n| cell.try_store(n).is_ok()));
        gate.open();
    });
}
