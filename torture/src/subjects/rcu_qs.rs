//! No reader sees a value that was dropped or whose grace period has ended, no update is lost, and
//! every callback runs once.

use super::scaled;
use crate::round::{Counted, Round, Scenario};
use rcu_qs::{GracePeriod, Rcu, RcuOption, Reader, Section};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub const SCENARIOS: &[Scenario] = &[
    |round| mix(round, 1),
    |round| mix(round, 30),
    |round| mix(round, 1000),
];

const OPERATIONS: usize = scaled(30_000, 200);

struct Element {
    number: Counted,
    /// Set once a grace period has followed its replacement.
    is_expired: AtomicBool,
    panics_when_dropped: bool,
}

impl Drop for Element {
    fn drop(&mut self) {
        *self.number.get_mut() = u64::MAX;
        if self.panics_when_dropped {
            testkit::raise("planted");
        }
    }
}

struct World {
    cells: Vec<Rcu<Element>>,
    /// Its values are only ever dropped by the crate.
    bombs: RcuOption<Element>,
    total: Rcu<Counted>,
    updates: AtomicU64,
    deferred: AtomicU64,
    called: Arc<AtomicU64>,
}

fn element(round: &mut Round, panics_when_dropped: bool) -> Element {
    let number = round.rng.u32(..).into();
    Element {
        number: round.count(number),
        is_expired: false.into(),
        panics_when_dropped,
    }
}

fn hold(round: &mut Round, element: &Element, holds_up_grace_periods: bool) {
    let number = element.number.get();
    round.pace.dawdle(round.rng.u64(..));
    assert!(
        number != u64::MAX && std::hint::black_box(element).number.get() == number,
        "it was dropped"
    );
    assert!(
        !(holds_up_grace_periods && element.is_expired.load(Relaxed)),
        "its grace period has ended"
    );
}

impl World {
    fn cell(&self, round: &mut Round) -> &Rcu<Element> {
        &self.cells[round.rng.usize(..self.cells.len())]
    }

    fn read(&self, round: &mut Round) {
        let cell = self.cell(round);
        match round.rng.u8(..40) {
            0 => {
                let mut reader = Reader::new();
                for turn in 0..round.size(50) {
                    hold(round, reader.get(cell), true);
                    if turn % 7 == 6 {
                        reader.offline(|| ())
                    } else {
                        reader.quiescent()
                    }
                }
            }
            1 => {
                let guards = Vec::from_iter((0..round.size(12)).map(|_| self.cell(round).read()));
                guards
                    .clone()
                    .iter()
                    .for_each(|guard| hold(round, guard, false));
            }
            2..6 => hold(round, &cell.snapshot(), false),
            6..24 => hold(round, &cell.read(), false),
            _ => {
                let section = Section::new();
                let element = section.get(cell);
                round.one_in(8).then(|| self.read(round));
                section
                    .get(&self.bombs)
                    .inspect(|bomb| hold(round, bomb, true));
                hold(round, element, true);
            }
        }
    }

    fn replace_and_wait(&self, round: &mut Round) {
        let old = self.cell(round).swap(element(round, false));
        let waited = match round.rng.u8(..5) {
            0 => rcu_qs::synchronize(),
            1 => rcu_qs::barrier(),
            2 => pollster::block_on(rcu_qs::synchronize_async()),
            3 => pollster::block_on(rcu_qs::barrier_async()),
            _ => GracePeriod::start().wait(),
        };
        old.is_expired
            .fetch_or(round.granted(waited).is_some(), Relaxed);
    }

    fn write(&self, round: &mut Round) {
        match round.rng.u8(..) {
            0 => self.replace_and_wait(round),
            1..4 => self.bombs.store(Arc::new(element(round, true))),
            4..60 => {
                self.total.update(|total| round.count(total.get() + 1));
                self.updates.fetch_add(1, Relaxed);
            }
            kind @ 60..140 => {
                let (old, called) = (
                    self.cell(round).swap(element(round, false)),
                    self.called.clone(),
                );
                let expire = move || {
                    old.is_expired.store(true, Relaxed);
                    called.fetch_add(1, Relaxed);
                };
                if kind < 70 {
                    rcu_qs::defer_in_background(expire)
                } else {
                    rcu_qs::defer(expire)
                }
                self.deferred.fetch_add(1, Relaxed);
            }
            _ => self.cell(round).store(element(round, false)),
        }
    }
}

fn mix(round: &mut Round, reads_a_write: u32) {
    let world = World {
        cells: Vec::from_iter((0..=round.size(16)).map(|_| Rcu::new(element(round, false)))),
        bombs: RcuOption::empty(),
        total: Rcu::new(round.count(0)),
        updates: 0.into(),
        deferred: 0.into(),
        called: Arc::default(),
    };
    let threads = round.threads;
    round.together(threads, |round, _| {
        for _ in 0..OPERATIONS / threads {
            if round.one_in(reads_a_write + 1) {
                world.write(round)
            } else {
                world.read(round)
            }
        }
    });
    world.bombs.store(None);
    rcu_qs::barrier().unwrap();
    assert_eq!(world.called.load(Relaxed), world.deferred.load(Relaxed));
    assert_eq!(world.total.read().get(), world.updates.load(Relaxed));
}
