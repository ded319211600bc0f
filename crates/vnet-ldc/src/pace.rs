//! When to spin rather than sleep. It changes speed and CPU time, never results.

use cpukit::clock::{MICROSECOND, watch_for};

/// About what a sleep costs in CPU time, so a spin this short is always worth it.
const QUICK: u64 = 4 * MICROSECOND;
/// Long enough for a sleeping peer to wake and answer.
pub(crate) const PATIENT: u64 = 50 * MICROSECOND;
/// About the slowest that bytes move between cores.
const BYTES_A_NANOSECOND: u64 = 2;
const MOST_SKIPS: u32 = 1023;

/// How long to spin for a message. One-way traffic must not keep a core busy, so it gets only the time that
/// the sender needs to write the `last_bytes` again. With less, every large message would cost a sleep.
#[inline]
pub(crate) fn patience(expects_reply: bool, last_bytes: u64) -> u64 {
    match expects_reply {
        true => PATIENT,
        false => PATIENT.min(QUICK + last_bytes / BYTES_A_NANOSECOND),
    }
}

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
pub(crate) struct Spinner {
    backoff: Backoff,
    /// While a task spins by yielding.
    #[cfg(all(feature = "tokio", not(loom)))]
    until: Option<u64>,
}

impl Spinner {
    #[inline]
    pub(crate) fn spin(&mut self, nanos: u64, mut ready: impl FnMut() -> bool) -> bool {
        if !self.backoff.is_due() {
            return false;
        }
        let found = watch_for(nanos, &mut ready);
        self.backoff.record(found);
        found
    }
}

/// The same for a task, which lets others run between its looks.
#[cfg(all(feature = "tokio", not(loom)))]
impl Spinner {
    #[inline]
    pub(crate) fn is_under_way(&self) -> bool {
        self.until.is_some()
    }

    /// Returns whether to look again.
    pub(crate) fn goes_on(&mut self, found: bool) -> bool {
        let now = cpukit::clock::now;
        match self.until {
            None if !found && self.backoff.is_due() => self.until = Some(now() + PATIENT),
            Some(until) if found || now() >= until => {
                self.backoff.record(found);
                self.until = None;
            }
            _ => {}
        }
        self.is_under_way()
    }
}
