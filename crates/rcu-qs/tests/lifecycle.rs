//! Threads that end, reads that are leaked, forks and sandboxes.

#![cfg(target_os = "linux")]

mod common;

use common::linux::*;
use common::*;
use rcu_qs::*;
use std::cell::RefCell;
use std::sync::Arc;
use std::thread;

/// Replaces a value under each kind of reader, and checks that it is dropped only afterwards.
fn assert_reclaims() {
    for kind in Kind::ALL {
        let drops = Counter::default();
        let cell = Rcu::new(counted(&drops));
        (0..2000).for_each(|_| drop(cell.read()));
        kind.read(&cell, |_| {
            cell.store(counted(&Counter::default()));
            reclaim();
            assert_eq!(drops.get(), 0);
        });
        block_on(barrier_async()).unwrap();
        assert_eq!(drops.get(), 1);
    }
}

#[test]
fn slots_are_reused() {
    in_own_process(|| {
        let cell = Arc::new(Rcu::new(0));
        for kind in Kind::ALL.repeat(50) {
            let cell = cell.clone();
            thread::spawn(move || kind.read(&cell, |_| cell.store(1)))
                .join()
                .unwrap();
        }
        barrier().unwrap();
        assert!(stats().slots <= 2 && stats().backlog == 0);
    });
}

#[test]
fn thread_local_destructors_may_read_and_write() {
    struct AtExit(RefCell<Option<Section>>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            assert_eq!(synchronize(), Err(WaitError::Reading));
            self.0.take();
            assert_reclaims();
        }
    }
    thread_local!(static AT_EXIT: AtExit = const { AtExit(RefCell::new(None)) });
    in_own_process(|| {
        let use_it_last = || {
            AT_EXIT.with(|_| ());
            assert_reclaims();
            AT_EXIT.with(|at_exit| at_exit.0.replace(Some(Section::new())).is_none())
        };
        assert!(thread::spawn(use_it_last).join().unwrap());
        synchronize().unwrap();
    });
}

#[test]
fn a_read_that_is_leaked_outlives_its_thread() {
    type Leak = fn(&'static Rcu<Counted>) -> &'static Counted;
    let leaks: [Leak; 3] = [
        |cell| Box::leak(Box::new(cell.read())),
        |cell| Box::leak(Box::new(Section::new())).get(cell),
        |cell| Box::leak(Box::new(Reader::new())).get(cell),
    ];
    in_own_process(|| {
        for leak in leaks {
            in_a_fork(|| {
                let drops = Counter::default();
                let cell = &*Box::leak(Box::new(Rcu::new(counted(&drops))));
                let value = thread::spawn(move || leak(cell)).join().unwrap();
                thread::spawn(|| Kind::ALL.map(|kind| kind.read(cell, |_| ())))
                    .join()
                    .unwrap();
                cell.store(counted(&Counter::default()));
                let _ = barrier_timeout(A_MOMENT);
                assert_eq!((drops.get(), value.0.get()), (0, 0));
            });
        }
    });
}

#[test]
fn a_forked_child_forgets_the_other_threads_and_keeps_its_own_reads() {
    in_own_process(|| {
        Startup::new().init().unwrap();
        let (drops, section) = (Counter::default(), RefCell::new(None));
        let cell = Rcu::new(counted(&drops));
        Kind::Reader.stall(&cell, || {
            cell.store(counted(&Counter::default()));
            section.replace(Some(Section::new()));
            in_a_fork(|| {
                assert_eq!(synchronize(), Err(WaitError::Reading));
                section.take();
                with_an_idle_reader(assert_reclaims);
                let (own, cell) = (Counter::default(), RcuOption::empty());
                cell.store(Arc::new(counted(&own)));
                Kind::Section.read(&Rcu::new(()), |()| cell.store(None));
                eventually(|| own.get() == 1);
                assert_eq!(drops.get(), 0, "what was pending is the parent's to drop");
            });
            section.take();
        });
        eventually(|| drops.get() == 1);
    });
}

#[test]
fn readers_fence_where_membarrier_is_refused() {
    in_own_process(|| {
        refuse_system_calls(&[libc::SYS_membarrier]);
        Startup::new().init().unwrap();
        with_an_idle_reader(assert_reclaims);
    });
}

#[test]
fn a_sandbox_can_do_without_membarrier_and_threads() {
    in_own_process(|| {
        Startup::new()
            .membarrier(false)
            .background_thread(false)
            .init()
            .unwrap();
        with_an_idle_reader(|| {
            forbid_system_calls(&[libc::SYS_membarrier, libc::SYS_clone, libc::SYS_clone3]);
            assert_reclaims();
        });
    });
}

#[test]
fn after_an_eager_start_no_thread_is_needed() {
    in_own_process(|| {
        Startup::new().init().unwrap();
        forbid_system_calls(&[libc::SYS_clone, libc::SYS_clone3]);
        assert_reclaims();
        let refusal = Startup::new().background_thread(false).init().unwrap_err();
        assert!(
            refusal
                .to_string()
                .starts_with("it is too late to change `background_thread`")
        );
    });
}

#[test]
fn everything_but_prompt_drops_works_when_no_thread_can_be_started() {
    in_own_process(|| {
        refuse_new_threads();
        assert_reclaims();
        assert!(matches!(Startup::new().init(), Err(StartupError::Spawn(_))));
    });
}

#[test]
fn with_no_thread_one_cells_leftover_does_not_block_anothers_drops() {
    in_own_process(|| {
        refuse_new_threads();
        let (rare_drops, drops) = (Counter::default(), Counter::default());
        let (rare, busy) = (Rcu::new(counted(&rare_drops)), Rcu::new(counted(&drops)));
        Kind::Section.read(&rare, |_| rare.store(counted(&Counter::default())));
        (0..20_000).for_each(|_| busy.store(counted(&drops)));
        assert!(drops.get() > 18_000 && rare_drops.get() == 0);
        barrier().unwrap();
        assert_eq!(
            (drops.get(), rare_drops.get(), stats().backlog),
            (20_000, 1, 0)
        );
    });
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn a_wait_that_a_late_sandbox_makes_endless_is_an_error() {
    in_own_process(|| {
        Startup::new().init().unwrap();
        with_an_idle_reader(|| {
            refuse_system_calls_everywhere(&[libc::SYS_membarrier]);
            assert_eq!(synchronize(), Err(WaitError::Sandboxed));
            assert_eq!(block_on(barrier_async()), Err(WaitError::Sandboxed));
        });
        assert_eq!(synchronize_timeout(PATIENCE), Ok(()));
    });
}

#[test]
fn an_async_wait_does_not_cross_a_fork() {
    in_own_process(|| {
        let waiting = barrier_async();
        in_a_fork(|| assert_eq!(block_on(waiting), Err(WaitError::Forked)));
    });
}

#[test]
fn a_c_librarys_key_destructor_may_read() {
    extern "C" fn at_exit(_: *mut libc::c_void) {
        drop((Reader::new(), Section::new()));
    }
    let set_key = || {
        let mut key = 0;
        // SAFETY: the key is made before it is set, and its value is never followed.
        unsafe {
            assert_eq!(libc::pthread_key_create(&mut key, Some(at_exit)), 0);
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    };
    in_own_process(|| {
        thread::spawn(set_key).join().unwrap();
        synchronize_timeout(PATIENCE).unwrap();
    });
}
