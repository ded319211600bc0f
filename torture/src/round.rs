//! What a scenario is given: dice, threads, values that are counted, and ways of being slow.

use fastrand::Rng;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

pub type Scenario = fn(&mut Round);

static REFUSALS: AtomicU64 = AtomicU64::new(0);

pub fn refusals() -> u64 {
    REFUSALS.load(Relaxed)
}

#[derive(Clone)]
pub struct Round {
    pub rng: Rng,
    /// From 1 up, and mostly few.
    pub threads: usize,
    pub pace: Pace,
    /// Whether the system may refuse threads, descriptors or memory.
    is_scarce: bool,
    /// Each live [`Counted`] has a clone.
    census: Arc<()>,
}

/// A number on the heap, where a sanitizer sees a race on it or a use after its drop.
#[derive(Debug)]
pub struct Counted(Box<u64>, #[expect(dead_code)] Arc<()>);

impl Counted {
    pub fn get(&self) -> u64 {
        *self.0
    }

    pub fn get_mut(&mut self) -> &mut u64 {
        &mut self.0
    }
}

/// One item in so many is slow.
#[derive(Clone, Copy)]
pub struct Pace(u64);

impl Pace {
    pub fn dawdle(self, item: u64) {
        let mut rng = Rng::with_seed(item ^ self.0);
        if rng.u64(..self.0) == 0 {
            match rng.u8(..32) {
                0 => thread::sleep(Duration::from_micros(rng.u64(..3000))),
                1..4 => thread::yield_now(),
                _ => testkit::spin(Duration::from_nanos(rng.u64(..20_000))),
            }
        }
    }
}

impl Round {
    /// Fails unless every counted value is then dropped.
    pub fn play(seed: u64, max_threads: usize, is_scarce: bool, scenario: Scenario) {
        let mut round = Self {
            rng: Rng::with_seed(seed),
            threads: 1,
            pace: Pace(1),
            is_scarce,
            census: Arc::default(),
        };
        round.threads = round.size(max_threads).max(1);
        round.pace = Pace(8 + round.size(1 << 20) as u64);
        scenario(&mut round);
        testkit::eventually(|| Arc::strong_count(&round.census) == 1);
    }

    /// Up to `most`, with each order of magnitude as likely as the next.
    pub fn size(&mut self, most: usize) -> usize {
        let scale = self.rng.u32(..=most.max(1).ilog2() + 1);
        self.rng.usize((1 << scale) / 2..=1 << scale).min(most)
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    pub fn count(&self, value: u64) -> Counted {
        Counted(value.into(), self.census.clone())
    }

    /// The same round, with dice of its own.
    pub fn fork(&mut self) -> Self {
        Self {
            rng: self.rng.fork(),
            ..self.clone()
        }
    }

    /// For a call that needs something of the system. Where that is scarce, it may fail.
    #[track_caller]
    pub fn granted<T>(&self, outcome: Result<T, impl Display>) -> Option<T> {
        if let Err(error) = &outcome {
            const CAUSES: [&str; 6] = [
                "os error",
                "too many open",
                "in flight",
                "not accepted",
                "ulimit",
                "membarrier",
            ];
            let (message, _) = (error.to_string(), REFUSALS.fetch_add(1, Relaxed));
            let is_clear = CAUSES.iter().any(|cause| message.contains(cause));
            assert!(self.is_scarce && is_clear, "{message}");
        }
        outcome.ok()
    }

    pub fn is_scarce(&self) -> bool {
        self.is_scarce
    }

    /// Runs `body` so many times at once. Those that get no thread run afterwards, on this one.
    pub fn together(&mut self, count: usize, body: impl Fn(&mut Self, usize) + Sync) {
        thread::scope(|scope| {
            let (body, mut left) = (&body, vec![0]);
            for index in 1..count {
                let mut round = self.fork();
                let started =
                    thread::Builder::new().spawn_scoped(scope, move || body(&mut round, index));
                left.extend(self.granted(started).is_none().then_some(index));
            }
            left.into_iter()
                .for_each(|index| body(&mut self.fork(), index));
        });
    }
}
