//! rcu-qs's workloads.

#[cfg(feature = "peers")]
pub mod interfaces;
#[cfg(feature = "peers")]
mod peers;
#[cfg(feature = "peers")]
mod targets;

#[cfg(feature = "peers")]
pub use targets::{child, compare, stores};

use crate::machine::beside;
use crossbeam_utils::CachePadded;
use rcu_qs::{Rcu, Reader, Section};

/// Reads between two looks at whether to stop.
pub const BLOCK: u64 = 1024;

/// Each read adds its first word, which is one.
#[derive(Clone, Copy, Debug)]
pub struct Value(pub [u64; 4]);

/// What every write stores.
pub const VALUE: Value = Value([1; 4]);

/// A shared value, and one way of reading it.
pub trait Scheme: Sync {
    /// Makes a [`BLOCK`] of reads each time that `again` returns true, and returns their sum.
    fn read_while(&self, again: &mut dyn FnMut() -> bool) -> u64;

    /// Replaces the value this many times.
    fn store(&self, count: u64);
}

impl dyn Scheme + '_ {
    /// `count` is a multiple of [`BLOCK`].
    pub fn read(&self, count: u64) {
        let mut blocks = 0..count / BLOCK;
        assert_eq!(self.read_while(&mut || blocks.next().is_some()), count);
    }

    /// Runs `measure` while so many threads read flat out.
    pub fn with_readers<R>(&self, readers: usize, measure: impl FnOnce() -> R) -> R {
        beside(
            readers,
            |goes_on| assert_eq!(self.read_while(goes_on) % BLOCK, 0),
            measure,
        )
    }
}

/// The loop of [`Scheme::read_while`].
#[inline(always)]
pub fn sum_while(again: &mut dyn FnMut() -> bool, mut read: impl FnMut() -> u64) -> u64 {
    let mut sum = 0;
    while again() {
        (0..BLOCK).for_each(|_| sum += read());
    }
    sum
}

/// The ways of reading an [`Rcu`].
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[expect(missing_docs, reason = "as in the crate")]
pub enum Kind {
    Reader,
    Section,
    Guard,
    Snapshot,
}

/// With default settings.
#[derive(Debug)]
pub struct Ours(Kind, CachePadded<Rcu<Value>>);

impl Ours {
    /// Holds [`VALUE`].
    pub fn new(kind: Kind) -> Self {
        Self(kind, Rcu::new(VALUE).into())
    }
}

impl Scheme for Ours {
    fn read_while(&self, again: &mut dyn FnMut() -> bool) -> u64 {
        let cell = &*self.1;
        match self.0 {
            Kind::Reader => {
                let mut reader = Reader::new();
                sum_while(again, || (reader.get(cell).0[0], reader.quiescent()).0)
            }
            Kind::Section => sum_while(again, || Section::new().get(cell).0[0]),
            Kind::Guard => sum_while(again, || cell.read().0[0]),
            Kind::Snapshot => sum_while(again, || cell.snapshot().0[0]),
        }
    }

    fn store(&self, count: u64) {
        (0..count).for_each(|_| self.1.store(VALUE));
    }
}
