//! Times the ring against running each item directly on the caller, and keeps the faster.
//!
//! For the cheapest items, and for boxes that one thread allocates and another frees, moving an
//! item between cores costs more than the work. No estimate predicts that, so it is tried.

use cpukit::clock::{MICROSECOND, MILLISECOND};

/// Long enough for several batches.
const PERIOD: u64 = 300 * MICROSECOND;
/// Threads need this long to get going, and it is not held against them.
const RING_START: u64 = 150 * MICROSECOND;
/// Nor does the window open in fewer items than this, unless the ring is crawling.
const RING_ITEMS: u64 = 768;
const LONGEST_PERIOD: u64 = MILLISECOND;
/// A plain loop shows its rate at once.
const DIRECT_PROBE: u64 = 50 * MICROSECOND;
/// Wait this many times as long as trying the slower mode again would lose.
const PATIENCE: f64 = 200.0;

const SHORTEST_WAIT: u64 = 4 * MILLISECOND;
const LONGEST_WAIT: u64 = 250 * MILLISECOND;
/// Direct calls hold up the caller, so a tie goes to the ring.
const DIRECT_MARGIN: f64 = 1.05;
/// If direct calls win at more nanoseconds an item than this, the ring was probably disturbed.
const SURPRISING_ITEM: f64 = 400.0;
const CLEAR_LEAD: f64 = 1.4;

/// The first few items may be smaller than the rest by this factor.
const SAMPLE_DOUBT: f64 = 3.0;

/// About what an iterator loses to waking its threads and waiting for them.
const START_UP: u64 = 300 * MICROSECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Ring,
    Direct,
}

pub(crate) struct Trial {
    current: Mode,
    wanted: Mode,
    /// The time and the delivered count when this period began.
    mark: (u64, u64),
    /// The settled mode's items per nanosecond.
    settled_rate: f64,
    probing: bool,
    starting: bool,
    next_probe: u64,
    /// While the job may still prove too short to share.
    opening_until: Option<u64>,
    /// Direct calls may be refused, and asking again would get nowhere.
    may_open: bool,
    /// The best guess at what an item costs when no other thread is in its way.
    least_cost: f64,
}

impl Mode {
    fn other(self) -> Self {
        if self == Self::Ring {
            Self::Direct
        } else {
            Self::Ring
        }
    }

    fn score(self, rate: f64) -> f64 {
        if self == Self::Ring {
            rate * DIRECT_MARGIN
        } else {
            rate
        }
    }
}

impl Trial {
    /// Slower items always gain from a second thread.
    pub(crate) const SLOWEST_ITEM: u64 = 2 * MICROSECOND;

    /// Threads that fight over the allocator can make a cheap item cost this much on the ring.
    pub(crate) const MOST_INFLATED: u64 = 8 * Self::SLOWEST_ITEM;

    pub(crate) fn new(now: u64) -> Self {
        Self {
            current: Mode::Ring,
            wanted: Mode::Ring,
            mark: (now, 0),
            settled_rate: 0.0,
            probing: false,
            starting: true,
            next_probe: now,
            opening_until: None,
            may_open: true,
            least_cost: f64::MAX,
        }
    }

    pub(crate) fn wanted(&self) -> Mode {
        self.wanted
    }

    /// Begins with direct calls, unless `remaining` items of this cost are sure to repay `threads`.
    pub(crate) fn open(&mut self, now: u64, cost: f64, remaining: usize, threads: u64) {
        self.least_cost = self.least_cost.min(cost * SAMPLE_DOUBT);
        let break_even = START_UP + START_UP / (threads - 1).max(1);
        let is_short =
            cost < Self::SLOWEST_ITEM as f64 && cost * (remaining as f64) < break_even as f64;
        if std::mem::take(&mut self.may_open) && is_short {
            // A job of unknown length may be long, and all of this lost.
            let patience = if remaining == 0 {
                START_UP
            } else {
                2 * break_even
            };
            (self.wanted, self.opening_until) = (Mode::Direct, Some(now + patience));
        }
    }

    /// How many direct calls to make before the next [`observe`](Self::observe).
    pub(crate) fn direct_quota(&self) -> u64 {
        ((self.settled_rate * DIRECT_PROBE as f64) as u64).max(128)
    }

    /// The pipeline is now in `mode`. If that is not the wanted one, it could not be had.
    pub(crate) fn switched(&mut self, mode: Mode, now: u64, delivered: u64) {
        if mode != self.wanted {
            (self.probing, self.next_probe) = (false, now + LONGEST_WAIT);
        }
        self.starting = mode == Mode::Ring;
        self.opening_until.take_if(|_| mode == Mode::Ring);
        (self.current, self.wanted, self.mark) = (mode, mode, (now, delivered));
    }

    /// `cost` is the parallel stage's nanoseconds an item, as measured on the ring.
    pub(crate) fn observe(&mut self, now: u64, delivered: u64, cost: f64) {
        if let Some(until) = self.opening_until {
            if now >= until {
                self.wanted = Mode::Ring;
            }
            return;
        }
        let (elapsed, count) = (now - self.mark.0, delivered - self.mark.1);
        let direct = self.current == Mode::Direct;
        if !direct {
            self.least_cost = self.least_cost.min(cost);
            if self.least_cost >= Self::SLOWEST_ITEM as f64 {
                return;
            }
        }
        let period = match (direct, self.probing) {
            (true, true) => DIRECT_PROBE,
            (false, _) if self.starting => RING_START,
            _ => PERIOD,
        };
        let too_few = !direct && count < RING_ITEMS && elapsed < LONGEST_PERIOD;
        if elapsed < period || too_few {
            return;
        }
        self.mark = (now, delivered);
        if std::mem::take(&mut self.starting) {
            return;
        }
        let rate = count as f64 / elapsed as f64;
        let slowest = if direct {
            Self::SLOWEST_ITEM
        } else {
            Self::MOST_INFLATED
        };
        // A probe of the ring that crawls has lost, which says nothing about the items.
        if elapsed > count * slowest && (direct || !self.probing) {
            self.least_cost = rate.recip();
            (self.wanted, self.probing, self.settled_rate) = (Mode::Ring, false, rate);
            self.next_probe = self.next_probe.max(now + SHORTEST_WAIT);
        } else if self.wanted != self.current {
            // The switch is still to come.
        } else if self.probing {
            self.judge(rate, now);
        } else {
            let collapsed = direct && rate < self.settled_rate / 2.0;
            self.settled_rate = if collapsed {
                rate
            } else {
                // A short probe seldom meets an outlier, so it is compared with the best of late.
                rate.max((rate + 7.0 * self.settled_rate) / 8.0)
            };
            // Moving items between cores inflates their cost, so even a ring that seems well ahead of a
            // plain loop is tried against one, but not during a short job.
            let seems_ahead = !direct && self.settled_rate * self.least_cost > CLEAR_LEAD;
            if collapsed || now >= self.next_probe + if seems_ahead { LONGEST_WAIT } else { 0 } {
                (self.wanted, self.probing) = (self.current.other(), true);
            }
        }
    }

    fn judge(&mut self, rate: f64, now: u64) {
        let slower = rate.min(self.settled_rate) / rate.max(self.settled_rate);
        if self.current.score(rate) > self.current.other().score(self.settled_rate) {
            self.settled_rate = rate;
        } else {
            self.wanted = self.current.other();
        }
        let would_lose = (RING_START + PERIOD) as f64 * (1.0 - slower);
        let surprising = self.wanted == Mode::Direct && self.settled_rate * SURPRISING_ITEM < 1.0;
        let longest = if surprising {
            2 * SHORTEST_WAIT
        } else {
            LONGEST_WAIT
        };
        self.next_probe = now + ((would_lose * PATIENCE) as u64).clamp(SHORTEST_WAIT, longest);
        self.probing = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Run {
        trial: Trial,
        now: u64,
        delivered: u64,
    }

    impl Run {
        /// Runs for a second at these nanoseconds an item, and returns the share spent direct.
        fn direct_share(&mut self, ring: u64, direct: u64) -> f64 {
            let (began, mut direct_time) = (self.now, 0);
            while self.now < began + 1_000 * MILLISECOND {
                let is_direct = self.trial.current == Mode::Direct;
                let each = if is_direct { direct } else { ring };
                // The monitor's tick forces a look every millisecond.
                let items = (MILLISECOND / each).min(100);
                self.now += items * each;
                self.delivered += items;
                direct_time += if is_direct { items * each } else { 0 };
                self.trial.observe(self.now, self.delivered, direct as f64);
                if self.trial.wanted != self.trial.current {
                    self.trial
                        .switched(self.trial.wanted, self.now, self.delivered);
                }
            }
            direct_time as f64 / (self.now - began) as f64
        }
    }

    #[test]
    fn follows_the_faster_mode_as_the_items_change() {
        let mut run = Run {
            trial: Trial::new(0),
            now: 0,
            delivered: 0,
        };
        assert!(run.direct_share(250, 120) > 0.98);
        assert!(run.direct_share(500, 1_000) < 0.02);
        assert!(run.direct_share(8, 2) > 0.9);
        assert!(run.direct_share(50_000, 100_000) < 0.02);
    }

    #[test]
    fn a_job_that_may_be_short_opens_with_direct_calls() {
        let wanted = |cost, remaining, after| {
            let mut trial = Trial::new(0);
            trial.open(0, cost, remaining, 2);
            trial.observe(after, 1, cost);
            trial.wanted()
        };
        assert_eq!(wanted(200.0, 0, START_UP / 2), Mode::Direct);
        for (cost, remaining, after) in [(200.0, 0, START_UP), (200.0, 10_000, 1), (9000.0, 0, 1)] {
            assert_eq!(wanted(cost, remaining, after), Mode::Ring);
        }
    }

    #[test]
    fn an_opening_that_was_refused_is_not_asked_for_again() {
        let mut trial = Trial::new(0);
        trial.open(0, 200.0, 0, 2);
        trial.switched(Mode::Ring, 1, 0);
        trial.open(2, 200.0, 0, 2);
        assert_eq!(trial.wanted(), Mode::Ring);
    }

    #[test]
    fn a_ring_that_crawls_on_items_that_began_cheap_is_tried_against_direct_calls_once() {
        for (direct_cost, wins) in [(400, true), (5000, false)] {
            let (mut trial, mut now, mut calls) = (Trial::new(0), 0, 0);
            trial.open(0, 400.0, 1 << 20, 2);
            for delivered in 1..=20_000 {
                let mode = trial.wanted();
                if mode != trial.current {
                    trial.switched(mode, now, delivered);
                }
                calls += u64::from(mode == Mode::Direct);
                now += if mode == Mode::Direct {
                    direct_cost
                } else {
                    2500
                };
                trial.observe(now, delivered, 5000.0);
            }
            assert!(
                if wins {
                    calls > 18_000
                } else {
                    (1..50).contains(&calls)
                },
                "{calls}"
            );
        }
    }

    #[test]
    fn a_tie_and_slow_items_stay_on_the_ring() {
        let mut run = Run {
            trial: Trial::new(0),
            now: 0,
            delivered: 0,
        };
        assert!(run.direct_share(300, 300) < 0.02);
        assert!(run.direct_share(10_000, 5_000) < 0.001);
    }
}
