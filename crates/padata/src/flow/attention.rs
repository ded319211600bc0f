//! The one word that a producer reads for each item. While it is zero there is nothing else to do.

use cpukit::sync::{AtomicU8, Relaxed};

pub(crate) struct Attention(AtomicU8);

impl Attention {
    /// Each new item must be announced, with a fence. Cleared only while the monitor watches.
    pub(crate) const ANNOUNCE: u8 = 1;
    /// Time has passed.
    pub(crate) const TICK: u8 = 2;
    /// No more items are accepted.
    pub(crate) const STOPPED: u8 = 4;
    /// The consumer wants its source back.
    pub(crate) const RETURN_SOURCE: u8 = 8;

    /// Each item must be checked against a weight limit. Never cleared.
    pub(crate) const WEIGH: u8 = 16;

    pub(super) fn new() -> Self {
        Self(AtomicU8::new(Self::ANNOUNCE))
    }

    #[inline]
    pub(crate) fn get(&self) -> u8 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_any(&self, flags: u8) -> bool {
        self.get() & flags != 0
    }

    pub(crate) fn raise(&self, flags: u8) {
        self.0.fetch_or(flags, Relaxed);
    }

    pub(crate) fn clear(&self, flags: u8) {
        self.0.fetch_and(!flags, Relaxed);
    }
}
