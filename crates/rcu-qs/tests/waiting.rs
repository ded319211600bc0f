//! Grace periods and barriers.

mod common;

use common::*;
use rcu_qs::*;
use std::thread::{self, sleep};
use std::time::Duration;

type Wait = fn() -> Result<(), WaitError>;

const WAITS: [Wait; 6] = [
    synchronize,
    barrier,
    || synchronize_timeout(PATIENCE),
    || GracePeriod::start().wait(),
    || block_on(synchronize_async()),
    || block_on(barrier_async()),
];

#[test]
fn every_wait_lasts_as_long_as_an_earlier_section_or_reader() {
    in_own_process(|| {
        for kind in Kind::HOLDING_UP {
            let (waiters, polled) = kind.stall(&Rcu::new(()), || {
                let (waiters, polled) = (WAITS.map(thread::spawn), GracePeriod::start());
                assert_eq!(synchronize_timeout(A_MOMENT), Err(WaitError::TimedOut));
                assert_eq!(barrier_timeout(Duration::ZERO), Err(WaitError::TimedOut));
                assert!(!polled.is_over() && !waiters.iter().any(|waiter| waiter.is_finished()));
                (waiters, polled)
            });
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Ok(()); 6]);
            eventually(|| polled.is_over());
        }
    });
}

#[test]
fn no_wait_is_held_up_by_a_guard_a_later_section_or_an_offline_reader() {
    let (cell, mut reader) = (Rcu::new(()), Reader::new());
    let _guard = cell.read();
    assert_eq!(reader.offline(|| WAITS.map(|wait| wait())), [Ok(()); 6]);
    drop(reader);
    let grace_period = GracePeriod::start();
    let _later = Section::new();
    grace_period.wait().unwrap();
}

#[test]
fn waiting_for_ones_own_read_is_an_error() {
    for kind in Kind::HOLDING_UP {
        let results = kind.read(&Rcu::new(()), |()| WAITS.map(|wait| wait()));
        assert_eq!(results, [Err(WaitError::Reading); 6]);
    }
    let mut reader = Reader::new();
    panic_of(|| reader.offline(|| raise("blocking")));
    assert_eq!(synchronize(), Err(WaitError::Reading));
}

#[test]
fn a_callback_may_wait_for_a_grace_period_but_not_for_callbacks() {
    let (sender, results) = std::sync::mpsc::channel();
    defer_in_background(move || sender.send(WAITS.map(|wait| wait())).unwrap());
    let (fine, refused) = (Ok(()), Err(WaitError::InCallback));
    assert_eq!(
        results.recv_timeout(PATIENCE),
        Ok([fine, refused, fine, fine, fine, refused])
    );
}

#[test]
fn the_cheap_check_reports_only_when_flagged() {
    in_own_process(|| {
        set_overdue(Duration::MAX);
        let (mut reader, first) = (Reader::new(), GracePeriod::start());
        reader.quiescent();
        assert!(!first.is_over());
        reader.report_quiescent();
        assert!(first.is_over());

        let second = GracePeriod::start();
        set_overdue(Duration::ZERO);
        assert!(
            !second.is_over(),
            "a silent reader is never presumed quiescent"
        );
        reader.quiescent();
        assert!(second.is_over());
    });
}

#[test]
fn a_readers_report_does_not_end_its_threads_other_reads() {
    in_own_process(|| {
        let (mut reader, mut other, section) = (Reader::new(), Reader::new(), Section::new());
        let grace_period = GracePeriod::start();
        reader.report_quiescent();
        drop(section);
        assert!(!grace_period.is_over());
        let (section, later) = (Section::new(), GracePeriod::start());
        other.report_quiescent();
        reader.report_quiescent();
        assert!(grace_period.is_over() && !later.is_over());
        drop(section);
    });
}

#[test]
fn sections_nest_to_any_depth_and_end_in_any_order() {
    in_own_process(|| {
        for last in [0, 254, 255, 999] {
            let mut sections = Vec::from_iter((0..1000).map(|_| Section::new()));
            let (grace_period, last) = (GracePeriod::start(), sections.remove(last));
            drop(sections);
            assert_eq!(grace_period.wait(), Err(WaitError::Reading));
            drop(last);
            grace_period.wait().unwrap();
        }
        assert!(stats().slots <= 5);
    });
}

#[test]
#[cfg(target_os = "linux")]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn an_idle_thread_is_interrupted_once_it_is_overdue_and_once_for_all_waiters() {
    in_own_process(|| {
        Startup::new().init().unwrap();
        with_an_idle_reader(|| {
            set_overdue(Duration::MAX);
            let grace_periods = [(); 100].map(|()| GracePeriod::start());
            assert_eq!(
                grace_periods[0].wait_timeout(A_MOMENT),
                Err(WaitError::TimedOut)
            );
            set_overdue(Duration::ZERO);
            assert!(grace_periods.iter().all(GracePeriod::is_over));
            assert_eq!((stats().membarriers, stats().grace_periods), (1, 1));
        });
    });
}

#[test]
fn a_barrier_waits_for_every_threads_callbacks_even_one_that_is_running() {
    let (started, done) = (Gate::default(), Counter::default());
    let defer_some = || {
        for _ in 0..1000 {
            let done = done.clone();
            defer(move || _ = done.add());
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(defer_some)));
    let (gate, slow) = (started.clone(), counted(&done));
    defer_in_background(move || _ = (gate.open(), sleep(A_MOMENT), slow));
    started.pass();
    barrier().unwrap();
    assert_eq!(done.get(), 4001);
}

#[test]
fn an_abandoned_async_wait_leaves_nothing_behind() {
    in_own_process(|| {
        Kind::Section.stall(&Rcu::new(()), || {
            let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
            assert!(
                Box::pin(synchronize_async())
                    .as_mut()
                    .poll(context)
                    .is_pending()
            );
            #[cfg(target_os = "linux")]
            linux::await_stillness("rcu-qs");
        });
    });
}

#[test]
fn a_barrier_covers_its_values_among_later_ones() {
    in_own_process(|| {
        for _ in 0..10 {
            let (earlier, later) = (Counter::default(), Counter::default());
            let cell = Rcu::new(counted(&earlier));
            let barrier = Kind::Section.stall(&cell, || {
                (0..999).for_each(|_| cell.store(counted(&earlier)));
                cell.store(counted(&later));
                let barrier = barrier_async();
                (0..1000).for_each(|_| cell.store(counted(&later)));
                barrier
            });
            block_on(barrier).unwrap();
            assert_eq!(earlier.get(), 1000);
        }
    });
}

#[test]
fn a_barrier_ends_while_another_thread_keeps_the_backlog_full() {
    in_own_process(|| {
        set_backlog_limit(1000, usize::MAX);
        thread::spawn(|| {
            loop {
                defer_in_background(|| spin(Duration::from_micros(20)));
            }
        });
        eventually(|| stats().throttled > 0);
        (0..5).for_each(|_| barrier_timeout(PATIENCE).unwrap());
    });
}
