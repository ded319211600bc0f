//! Items with a known cost, and a check that their results arrive whole and in order.

use crate::machine::seconds;
use std::hint::black_box;
use std::sync::LazyLock;

/// A result keeps its item's number in these bits, so that its order can be checked.
const NUMBER: u64 = (1 << 40) - 1;
/// How many items a skewed pattern has before it repeats.
pub const PATTERN: u64 = 1 << 15;

/// From this many nanoseconds on, an item's time is proportional to its rounds.
const LINEAR_FROM: f64 = 1e4;

/// What the parallel stage does to item number `n`.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Nothing that the compiler can remove.
    None,
    /// The same number of rounds for each item.
    Even(u32),
    /// Rounds by item, repeating.
    Skewed(&'static [u32]),
}

/// A dependent chain that cannot be vectorised or shortened. Never inlined, so that every
/// contender runs the same instructions.
#[inline(never)]
pub(crate) fn churn(n: u64, rounds: u32) -> u64 {
    let mut state = n | 1;
    for _ in 0..rounds {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
    }
    n | (state & !NUMBER)
}

/// Measured in a plain loop, where short items overlap a little.
pub(crate) fn rounds_for(nanos: f64) -> u32 {
    if nanos > LINEAR_FROM {
        return (nanos * rounds_a_nano()) as u32;
    }
    let nanos_for = |rounds: u32| {
        let items = u64::from((200_000 / rounds).max(1));
        let time =
            || seconds(|| (0..items).for_each(|n| _ = black_box(churn(n, black_box(rounds)))));
        (0..9).map(|_| time()).fold(f64::MAX, f64::min) * 1e9 / items as f64
    };
    (0..4).fold(100, |rounds, _| {
        ((f64::from(rounds) * nanos / nanos_for(rounds)).round() as u32).max(1)
    })
}

fn rounds_a_nano() -> f64 {
    f64::from(rounds_for(LINEAR_FROM)) / LINEAR_FROM
}

fn pattern(mut nanos_of: impl FnMut(u64) -> f64) -> Vec<u32> {
    let rounds_a_nano = rounds_a_nano();
    (0..PATTERN)
        .map(|n| (nanos_of(n) * rounds_a_nano) as u32)
        .collect()
}

impl Work {
    /// Items that each take about this long.
    pub fn nanos(nanos: u64) -> Self {
        if nanos == 0 {
            Self::None
        } else {
            Self::Even(rounds_for(nanos as f64))
        }
    }

    /// Pareto costs with shape 1.1, from 300 ns up to a cap of 5 ms, in a fixed random order.
    pub fn heavy_tailed() -> Self {
        static COSTS: LazyLock<Vec<u32>> = LazyLock::new(|| {
            // An odd multiplier and a shift each permute the quantiles.
            let scramble = |n: u64| (n * 0x2f6b % PATTERN) ^ ((n * 0x2f6b % PATTERN) >> 7);
            let quantile = |n| (scramble(scramble(n + 1_234)) as f64 + 0.5) / PATTERN as f64;
            // Twice over, so that it can start anywhere.
            pattern(|n| (300.0 * quantile(n).powf(-1.0 / 1.1)).min(5e6)).repeat(2)
        });
        Self::Skewed(&COSTS)
    }

    /// Items of 100 ns, of which the last 512 in each pattern take 100 µs.
    pub fn cheap_turning_costly() -> Self {
        static COSTS: LazyLock<Vec<u32>> =
            LazyLock::new(|| pattern(|n| if n < PATTERN - 512 { 100.0 } else { 1e5 }));
        Self::Skewed(&COSTS)
    }

    /// The work for sample number `sample`. Heavy-tailed costs start at a different place each
    /// time, or every sample would end with the same outlier at the same distance.
    pub fn for_sample(self, sample: usize) -> Self {
        const GOLDEN_STEP: usize = (PATTERN as f64 * 0.618) as usize;
        match self {
            Self::Skewed(rounds) => Self::Skewed(
                &rounds[sample * GOLDEN_STEP % (rounds.len() + 1 - PATTERN as usize)..],
            ),
            same => same,
        }
    }

    /// The item count of a fair sample is a multiple of this.
    pub fn period(self) -> u64 {
        if matches!(self, Self::Skewed(_)) {
            PATTERN
        } else {
            1
        }
    }

    /// Does the work.
    #[inline]
    pub fn apply(self, n: u64) -> u64 {
        match self {
            Self::None => black_box(n),
            Self::Even(rounds) => churn(n, rounds),
            Self::Skewed(rounds) => churn(n, rounds[(n % PATTERN) as usize]),
        }
    }
}

/// How an item travels.
pub trait Item: Send + 'static {
    /// Item number `n`.
    fn new(n: u64) -> Self;

    /// The number or result that it carries.
    fn value(&self) -> u64;

    /// The parallel stage: consumes one item and makes another.
    #[inline]
    fn map(self, work: Work) -> Self
    where
        Self: Sized,
    {
        Self::new(work.apply(self.value()))
    }
}

impl Item for u64 {
    #[inline]
    fn new(n: u64) -> Self {
        n
    }

    #[inline]
    fn value(&self) -> u64 {
        *self
    }
}

/// 64 bytes on the heap.
pub type Boxed = Box<[u64; 8]>;

impl Item for Boxed {
    #[inline]
    fn new(n: u64) -> Self {
        // Or a plain loop would allocate nothing.
        black_box(Box::new([n; 8]))
    }

    #[inline]
    fn value(&self) -> u64 {
        self[7]
    }
}

/// The serial stage. It panics on a result that is out of place.
#[derive(Debug, Default)]
pub struct Check {
    count: u64,
}

impl Check {
    /// Takes the next result.
    #[inline]
    pub fn accept(&mut self, result: impl Item) {
        assert!(
            result.value() & NUMBER == self.count,
            "a result is out of order"
        );
        self.count += 1;
    }

    /// Takes every result.
    #[inline]
    pub fn of(results: impl Iterator<Item: Item>) -> Self {
        let mut check = Self::default();
        for result in results {
            check.accept(result);
        }
        check
    }

    /// Panics unless exactly this many arrived.
    pub fn expect(self, count: u64) {
        assert_eq!(self.count, count, "results are missing");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "out of order"]
    fn the_check_notices_a_swap() {
        Check::of([0_u64, 2, 1].into_iter().map(|n| n.map(Work::Even(3))));
    }

    #[test]
    #[should_panic = "missing"]
    fn the_check_notices_a_short_count() {
        Check::of((0..2).map(|n| <Boxed as Item>::new(n).map(Work::Even(3)))).expect(3);
    }
}
