//! The producer's periodic look at the clock, from which every adaptive choice is made.

use crate::flow::{Attention, Flow, Role, Until};
use crate::tune::{Mode, Trial, Window};
use cpukit::clock::{self, MICROSECOND, MILLISECOND};
use cpukit::sync::Relaxed;
use std::sync::Arc;

/// Items between reviews, and in the streak that shows that a producer is streaming.
const STREAK: u64 = 64;
/// Items between reviews while streaming.
const STREAMING_STREAK: u64 = 512;
/// At longer intervals than this, a fence for each item is lost in the noise.
const STREAMING_INTERVAL: u64 = 4 * MICROSECOND;
/// For slower items, calling another worker at once matters more than the fence.
const STREAMING_COST: u64 = 20 * MICROSECOND;
/// An outlier is remembered for this long, or for [`JITTER_MEMORY_FACTOR`] times its own length.
const JITTER_MEMORY: u64 = 50 * MILLISECOND;
const JITTER_MEMORY_FACTOR: u64 = 8;

pub(crate) struct Governor {
    flow: Arc<Flow>,
    window: Window,
    /// `None` if items must always pass through the ring.
    trial: Option<Trial>,
    /// The time and the tail at the start of this streak.
    streak: (u64, u64),
    streaming: bool,
    full_since_tick: bool,
    jitter_faded: u64,
}

impl Governor {
    pub(crate) fn new(flow: Arc<Flow>, may_go_direct: bool) -> Self {
        let now = clock::now();
        let governor = Self {
            window: Window::new(flow.cursors.capacity(), flow.threads() as u64, now),
            trial: (may_go_direct && flow.can_be_watched()).then(|| Trial::new(now)),
            streak: (now, 0),
            streaming: false,
            full_since_tick: false,
            jitter_faded: now,
            flow,
        };
        governor.publish_window();
        governor
    }

    #[inline]
    pub(crate) fn flow(&self) -> &Arc<Flow> {
        &self.flow
    }

    /// Returns the window and the stride.
    fn publish_window(&self) -> (u64, u64) {
        let size = self.flow.shape.fixed_window.unwrap_or(self.window.size());
        let stride = self.window.stride().min(size / 4).max(1);
        for (gauge, value) in [
            (&self.flow.gauges.window, size),
            (&self.flow.gauges.stride, stride),
        ] {
            if gauge.load(Relaxed) != value {
                gauge.store(value, Relaxed);
            }
        }
        (size, stride)
    }

    /// Returns the tail at which to review again, or what to wait for if the window is full.
    pub(super) fn review(&mut self, tail: u64) -> Result<u64, Until> {
        let (now, head) = (clock::now(), self.flow.cursors.head());
        self.review_streaming(now, tail);
        self.observe_ring(now, head, tail);

        let (size, stride) = self.publish_window();
        let least = self.flow.least_room(stride);
        if tail + least <= head + size {
            return Ok((head + size).min(
                tail + if self.streaming {
                    STREAMING_STREAK
                } else {
                    STREAK
                },
            ));
        }
        self.full_since_tick = true;
        Err(Until::Room {
            head: tail + least - size,
            wake_at: tail + 2 * stride - 1 - size,
        })
    }

    fn review_streaming(&mut self, now: u64, tail: u64) {
        let flow = &self.flow;
        let (count, elapsed) = (tail - self.streak.1, now - self.streak.0);
        if count >= STREAK || elapsed > MILLISECOND {
            self.streak = (now, tail);
            self.streaming = elapsed < count * STREAMING_INTERVAL
                && flow.pace.costs_under(STREAMING_COST)
                && flow.can_be_watched();
            match (self.streaming, flow.attention.has_any(Attention::ANNOUNCE)) {
                (true, true) => flow.stop_announcing(),
                (false, false) => flow.attention.raise(Attention::ANNOUNCE),
                _ => {}
            }
        }
        if flow.attention.has_any(Attention::TICK) {
            flow.acknowledge_tick(self.streaming);
            // A producer that sets the pace needs a CPU of its own.
            let is_ahead = tail - flow.cursors.head() > flow.gauges.window.load(Relaxed) / 2;
            if self.streaming && !self.full_since_tick && !is_ahead {
                flow.take_seat(Role::Producer);
            }
            self.full_since_tick = false;
        }
    }

    fn observe_ring(&mut self, now: u64, head: u64, tail: u64) {
        let pace = &self.flow.pace;
        if now - self.jitter_faded > JITTER_MEMORY.max(pace.jitter() * JITTER_MEMORY_FACTOR) {
            self.jitter_faded = now;
            pace.fade_jitter();
        }
        self.window
            .observe(now, head, tail, pace.cost(), pace.jitter());
        let cost = pace
            .cost()
            .filter(|_| pace.costs_under(Trial::MOST_INFLATED));
        if let Some((trial, cost)) = self.trial.as_mut().zip(cost) {
            trial.observe(now, self.flow.delivered(), cost);
        }
    }

    /// For a consumer that has run the first few items itself, with at least `remaining` to come.
    pub(crate) fn consider_opening(&mut self, remaining: usize) {
        if let Some((trial, cost)) = self.trial.as_mut().zip(self.flow.pace.cost()) {
            let threads = self.flow.threads().min(self.flow.pool.cpus()) as u64;
            trial.open(clock::now(), cost, remaining, threads);
        }
    }

    pub(crate) fn observe_direct_calls(&mut self) {
        if self.flow.attention.has_any(Attention::TICK) {
            self.flow.acknowledge_tick(true);
        }
        if let Some(trial) = &mut self.trial {
            trial.observe(clock::now(), self.flow.delivered(), 0.0);
        }
    }

    #[inline]
    pub(crate) fn wants_direct(&self) -> bool {
        self.trial
            .as_ref()
            .is_some_and(|trial| trial.wanted() == Mode::Direct)
    }

    pub(crate) fn direct_quota(&self) -> u64 {
        self.trial.as_ref().map_or(0, Trial::direct_quota)
    }

    pub(crate) fn switched(&mut self, mode: Mode) {
        let (now, tail) = (clock::now(), self.flow.cursors.tail());
        self.streak = (now, tail);
        if let Some(trial) = &mut self.trial {
            trial.switched(mode, now, self.flow.delivered());
        }
    }
}
