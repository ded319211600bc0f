//! What the integration tests share. Those that stall a reader have a process to themselves.

#![allow(dead_code, reason = "each test binary uses a part")]

#[allow(unused_imports, reason = "as above")]
pub use pollster::block_on;
use rcu_qs::{Rcu, Reader, Section};
use std::thread;
pub use testkit::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Guard,
    Snapshot,
    Section,
    Reader,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Guard, Self::Snapshot, Self::Section, Self::Reader];
    pub const HOLDING_UP: [Self; 2] = [Self::Section, Self::Reader];

    pub fn read<T: Send + Sync + 'static, R>(self, cell: &Rcu<T>, look: impl FnOnce(&T) -> R) -> R {
        match self {
            Self::Guard => look(&cell.read()),
            Self::Snapshot => look(&cell.snapshot()),
            Self::Section => look(Section::new().get(cell)),
            Self::Reader => look(Reader::new().get(cell)),
        }
    }

    /// Runs `meanwhile` while a thread named `staller` is in the middle of a read.
    pub fn stall<T: Send + Sync + 'static, R>(
        self,
        cell: &Rcu<T>,
        meanwhile: impl FnOnce() -> R,
    ) -> R {
        let (inside, release) = (Gate::default(), Gate::default());
        thread::scope(|scope| {
            let staller = thread::Builder::new().name("staller".into());
            let read = || self.read(cell, |_| (inside.open(), release.pass()));
            let staller = staller.spawn_scoped(scope, read).unwrap();
            inside.pass();
            let result = meanwhile();
            release.open();
            staller.join().unwrap();
            result
        })
    }
}

/// Adds to a counter when it is dropped.
pub struct Counted(pub Counter);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.add();
    }
}

pub fn counted(drops: &Counter) -> Counted {
    Counted(drops.clone())
}

/// Runs `meanwhile` beside a thread that has read without fences, and is now asleep.
pub fn with_an_idle_reader<R>(meanwhile: impl FnOnce() -> R) -> R {
    let (has_read, release) = (Gate::default(), Gate::default());
    thread::scope(|scope| {
        scope.spawn(|| (drop(Section::new()), has_read.open(), release.pass()));
        has_read.pass();
        let result = meanwhile();
        release.open();
        result
    })
}
