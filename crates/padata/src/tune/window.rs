//! Sizes the window by time: it holds what the pipeline delivers in about a millisecond.
//!
//! Nothing can touch much memory in that long, so items need not be weighed to bound it. Where
//! some items take far longer than the rest, the window stretches to keep the other threads busy.

use cpukit::clock::MILLISECOND;

pub(super) const HORIZON: u64 = MILLISECOND;
const MAX_HORIZON: u64 = 8 * MILLISECOND;
pub(super) const MIN_ITEMS_PER_THREAD: u64 = 4;
/// As far as the window stretches for items too slow for [`MAX_HORIZON`] to cover.
pub(super) const UNEVEN_ITEMS_PER_THREAD: u64 = 32;
/// Lets a short burst in before anything has been measured.
const INITIAL_SIZE: u64 = 16;
const MAX_STEP: u64 = 4;

/// The default ring: enough slots for the cheapest items, unless they are large.
const DEFAULT_CAPACITY: usize = 4096;
const CAPACITY_PER_THREAD: usize = 256;
const DEFAULT_RING_BYTES: usize = 1 << 20;

pub(super) fn horizon(jitter: u64) -> u64 {
    // Where there are outliers, the longest so far is seldom the longest to come.
    (8 * jitter).clamp(HORIZON, MAX_HORIZON)
}

pub(crate) struct Window {
    size: u64,
    capacity: u64,
    threads: u64,
    /// Items delivered per nanosecond in the last sample.
    rate: f64,
    sample: Sample,
}

#[derive(Default)]
struct Sample {
    began: u64,
    head: u64,
    tail: u64,
    filled: bool,
}

impl Window {
    pub(crate) fn default_capacity(threads: usize, slot_bytes: usize) -> usize {
        let by_count = DEFAULT_CAPACITY.max(threads * CAPACITY_PER_THREAD);
        let by_bytes = DEFAULT_RING_BYTES / slot_bytes.max(1);
        by_count
            .min(by_bytes)
            .max(threads * MIN_ITEMS_PER_THREAD as usize)
    }

    pub(crate) fn new(capacity: u64, threads: u64, now: u64) -> Self {
        let size = INITIAL_SIZE
            .max(threads * MIN_ITEMS_PER_THREAD)
            .min(capacity);
        let sample = Sample {
            began: now,
            ..Sample::default()
        };
        Self {
            size,
            capacity,
            threads,
            rate: 0.0,
            sample,
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// How many items pass in a quarter of the horizon: the unit for wake-ups and bookkeeping.
    pub(crate) fn stride(&self) -> u64 {
        ((self.rate * (HORIZON / 4) as f64) as u64)
            .min(self.size / 4)
            .max(1)
    }

    /// `cost` is the parallel stage's nanoseconds an item, if known.
    pub(crate) fn observe(
        &mut self,
        now: u64,
        head: u64,
        tail: u64,
        cost: Option<f64>,
        jitter: u64,
    ) {
        self.sample.filled |= tail - head >= self.size - self.stride();
        let (delivered, elapsed) = (head - self.sample.head, now - self.sample.began);
        let overdue = elapsed > horizon(jitter);
        if delivered < self.size / 2 && !overdue {
            return;
        }
        // A burst of results that were held up behind a slow one is no sign of speed.
        let possible = cost.map_or(0.0, |cost| self.threads as f64 / cost);
        self.rate = (delivered as f64 / elapsed.max(1) as f64).min(possible);

        // A window that is neither full nor holding old items has nothing to prove.
        let gone_idle = overdue && head == tail;
        let backlogged = overdue && head < self.sample.tail;
        if (self.sample.filled && !gone_idle) || backlogged {
            let most = self.size * if self.sample.filled { MAX_STEP } else { 1 };
            self.size = self
                .target(jitter)
                .clamp(self.size / MAX_STEP, most)
                .min(self.capacity);
        }
        self.sample = Sample {
            began: now,
            head,
            tail,
            filled: false,
        };
    }

    fn target(&self, jitter: u64) -> u64 {
        let items_in = |nanos: u64| (self.rate * nanos as f64) as u64;
        let for_outliers = items_in(2 * jitter).min(self.threads * UNEVEN_ITEMS_PER_THREAD);
        items_in(horizon(jitter))
            .max(for_outliers)
            .max(self.threads * MIN_ITEMS_PER_THREAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the window full while one item is delivered every `interval`.
    fn saturate(window: &mut Window, clock: &mut (u64, u64), interval: u64, jitter: u64) {
        for _ in 0..200 {
            let step = window.stride();
            *clock = (clock.0 + step * interval, clock.1 + step);
            window.observe(clock.0, clock.1, clock.1 + window.size(), Some(1.0), jitter);
        }
    }

    #[test]
    fn holds_a_millisecond_of_items_within_its_bounds() {
        let (mut window, mut clock) = (Window::new(4096, 2, 0), (0, 0));
        for (interval, size) in [(10, 4096), (2_000, 500), (10 * MILLISECOND, 8), (10, 4096)] {
            saturate(&mut window, &mut clock, interval, 0);
            assert_eq!(window.size(), size, "one item every {interval} ns");
        }
    }

    #[test]
    fn stretches_over_outliers_but_not_without_limit() {
        let (mut window, mut clock) = (Window::new(1 << 20, 2, 0), (0, 0));
        saturate(&mut window, &mut clock, 2_000, MILLISECOND / 2);
        assert_eq!(window.size(), 2_000);
        saturate(&mut window, &mut clock, 2_000, 1_000 * MILLISECOND);
        assert_eq!(window.size(), 4_000);
        saturate(&mut window, &mut clock, MILLISECOND, 1_000 * MILLISECOND);
        assert_eq!(window.size(), 64);
    }

    #[test]
    fn keeps_its_size_while_idle() {
        let (mut window, mut clock) = (Window::new(4096, 2, 0), (0, 0));
        saturate(&mut window, &mut clock, 10, 0);
        let end = clock.1 + window.size();
        for second in 1..10 {
            window.observe(
                clock.0 + second * 1_000 * MILLISECOND,
                end,
                end,
                Some(1.0),
                0,
            );
        }
        assert_eq!(window.size(), 4096);
    }
}
