//! When to spin rather than sleep. It changes speed and CPU time, never results.

use cpukit::clock::{MICROSECOND, watch_for};

/// About what a sleep costs in CPU time, so a spin this short is always worth it.
const QUICK: u64 = 4 * MICROSECOND;
/// Long enough for a sleeping peer to wake and answer.
const PATIENT: u64 = 50 * MICROSECOND;
const MOST_SKIPS: u32 = 1023;

/// After each failure it skips 0, 1, 3, 7… tries, and each success halves that.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    skips: u32,
    penalty: u32,
}

impl Backoff {
    pub(crate) fn is_due(&mut self) -> bool {
        let is_due = self.skips == 0;
        self.skips = self.skips.saturating_sub(1);
        is_due
    }

    pub(crate) fn record(&mut self, paid: bool) {
        if paid {
            self.penalty /= 2;
        } else {
            self.skips = self.penalty;
            self.penalty = MOST_SKIPS.min(2 * self.penalty + 1);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Spinner(Backoff);

impl Spinner {
    /// A long spin pays only while `is_waited_for`. One-way traffic would otherwise keep a core busy.
    #[inline]
    pub(crate) fn spin(&mut self, is_waited_for: bool, mut ready: impl FnMut() -> bool) -> bool {
        if !self.0.is_due() {
            return false;
        }
        let found = watch_for(if is_waited_for { PATIENT } else { QUICK }, &mut ready);
        self.0.record(found);
        found
    }
}
