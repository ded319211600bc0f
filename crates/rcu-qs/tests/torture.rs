//! A stress test in the manner of Linux's rcutorture.
//!
//! A writer replaces an element, waits for a grace period in one of several ways, and then marks
//! the old element as expired. No reader may see that mark on an element that it is holding.

mod common;

use common::*;
use rcu_qs::*;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// The highest element that has expired, for each writer. Elements are numbered in order.
type Expired = std::sync::Arc<AtomicU64>;
type Flavour = fn(&Rcu<Element>, Element);

/// Its drop is checked too, which is what guards promise.
struct Element {
    number: u64,
    expired: Expired,
    dropped: AtomicBool,
}

impl Drop for Element {
    fn drop(&mut self) {
        self.dropped.store(true, Relaxed);
    }
}

fn replace_and(cell: &Rcu<Element>, new: Element, wait: impl FnOnce()) {
    let (old, expired) = (new.number - 1, new.expired.clone());
    cell.store(new);
    wait();
    expired.fetch_max(old, Relaxed);
}

const SOUND: [Flavour; 4] = [
    |cell, new| replace_and(cell, new, || synchronize().unwrap()),
    |cell, new| replace_and(cell, new, || barrier().unwrap()),
    |cell, new| {
        replace_and(cell, new, || {
            let grace_period = GracePeriod::start();
            while !grace_period.is_over() {
                thread::yield_now();
            }
        });
    },
    |cell, new| {
        let (old, expired) = (new.number - 1, new.expired.clone());
        cell.store(new);
        defer(move || _ = expired.fetch_max(old, Relaxed));
    },
];

/// Waits for a grace period that began too early.
const BROKEN: Flavour = |cell, new| {
    let grace_period = GracePeriod::start();
    grace_period.wait().unwrap();
    replace_and(cell, new, || grace_period.wait().unwrap());
};

/// Returns how many reads went wrong. Stops at the first.
fn torture(flavour: Flavour, kind: Kind, time: Duration) -> u64 {
    let expired = Expired::default();
    let element = |number| Element {
        number,
        expired: expired.clone(),
        dropped: false.into(),
    };
    let (cell, faults, began) = (Rcu::new(element(1)), AtomicU64::new(0), Instant::now());
    let goes_on = || began.elapsed() < time && faults.load(Relaxed) == 0;
    let hold = |element: &Element, turn: u32| {
        let number = element.number;
        match turn % 4096 {
            0 => thread::sleep(Duration::from_micros(50)),
            pause => (0..pause % 16).for_each(|_| std::hint::spin_loop()),
        }
        let has_expired = Kind::HOLDING_UP.contains(&kind) && expired.load(Relaxed) >= number;
        if has_expired
            || element.dropped.load(Relaxed)
            || std::hint::black_box(element).number != number
        {
            faults.fetch_add(1, Relaxed);
        }
    };
    let read_a_while = || {
        let mut reader = (kind == Kind::Reader).then(Reader::new);
        for turn in 0..10_000 {
            match &mut reader {
                Some(reader) => {
                    hold(reader.get(&cell), turn);
                    if turn % 100 == 0 {
                        reader.offline(|| ())
                    } else {
                        reader.quiescent()
                    }
                }
                None => kind.read(&cell, |element| hold(element, turn)),
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while goes_on() {
                // A new thread each time, so that registration and exit are tortured too.
                thread::scope(|scope| _ = scope.spawn(read_a_while));
            }
        });
        (2..)
            .take_while(|_| goes_on())
            .for_each(|number| flavour(&cell, element(number)));
    });
    faults.into_inner()
}

fn sound_flavours_pass_and_the_broken_one_is_caught() {
    for kind in Kind::ALL {
        assert_eq!(
            SOUND.map(|flavour| torture(flavour, kind, Duration::from_millis(100))),
            [0; 4],
            "{kind:?}"
        );
    }
    for kind in Kind::HOLDING_UP {
        assert!(torture(BROKEN, kind, PATIENCE) > 0, "{kind:?}");
    }
}

#[test]
fn with_membarrier() {
    in_own_process(|| {
        Startup::new().init().unwrap();
        sound_flavours_pass_and_the_broken_one_is_caught();
    });
}

#[test]
fn with_fences() {
    in_own_process(|| {
        Startup::new().membarrier(false).init().unwrap();
        sound_flavours_pass_and_the_broken_one_is_caught();
    });
}
