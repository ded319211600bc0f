//! Probing and loading the machine.

use core_affinity::CoreId;
use crossbeam_utils::CachePadded;
use serde::{Deserialize, Serialize};
use std::hint::{black_box, spin_loop};
use std::sync::Barrier;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

/// How far apart the cores are. On a virtual machine this changes without warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Regime {
    /// A cache line's round trip takes under 200 ns, or there is only one core.
    Near,
    /// It takes longer.
    Far,
}

const FAR_ROUND_TRIP: Duration = Duration::from_nanos(200);
const PROBE_ROUNDS: u32 = 5;
const TRIPS_A_ROUND: u32 = 200;

/// The number of threads that every contender is given.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Powers of two and the core count, up to twice that to show what too many threads cost.
pub fn thread_counts() -> Vec<usize> {
    let powers = (0..)
        .map(|power| 1 << power)
        .take_while(|&threads| threads < cores());
    powers.chain([cores(), 2 * cores()]).collect()
}

/// The CPUs that this process may use.
pub fn core_ids() -> Vec<CoreId> {
    core_affinity::get_core_ids().unwrap_or_default()
}

/// Bounces a cache line between the first and the last core.
pub fn regime() -> Regime {
    let [first, .., last] = core_ids()[..] else {
        return Regime::Near;
    };
    let ball = CachePadded::new(AtomicU32::new(0));
    let play = |core, side| {
        core_affinity::set_for_current(core);
        let round_trip = |round| {
            let began = Instant::now();
            for trip in round * TRIPS_A_ROUND..(round + 1) * TRIPS_A_ROUND {
                while ball.load(Acquire) != 2 * trip + side {
                    spin_loop();
                }
                ball.store(2 * trip + side + 1, Release);
            }
            began.elapsed() / TRIPS_A_ROUND
        };
        (0..PROBE_ROUNDS).map(round_trip).min()
    };
    let fastest = thread::scope(|scope| {
        scope.spawn(|| play(last, 1));
        scope
            .spawn(|| play(first, 0))
            .join()
            .expect("the probe does not panic")
    });
    if fastest < Some(FAR_ROUND_TRIP) {
        Regime::Near
    } else {
        Regime::Far
    }
}

/// Stops background threads, even if the measurement panics.
struct Extinguish<'a>(&'a AtomicBool);
impl Drop for Extinguish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs `measure` while a thread spins on every core.
pub fn with_burners<R>(measure: impl FnOnce() -> R) -> R {
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let _on_exit = Extinguish(done);
        for core in core_ids() {
            scope.spawn(move || {
                core_affinity::set_for_current(core);
                while !black_box(done).load(Relaxed) {}
            });
        }
        measure()
    })
}

/// A size from `/proc/self/status`. Linux only.
pub fn status_mib(field: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib: f64 = line
        .unwrap_or_default()
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    Ok(kib / 1024.0)
}

/// Seconds that `run` takes.
pub fn seconds(run: impl FnOnce()) -> f64 {
    let began = Instant::now();
    run();
    began.elapsed().as_secs_f64()
}

/// Runs `measure` once so many threads are inside `background`, which is given a way to ask whether
/// it should go on.
pub fn beside<R>(
    threads: usize,
    background: impl Fn(&mut dyn FnMut() -> bool) + Sync,
    measure: impl FnOnce() -> R,
) -> R {
    let (done, started) = (
        CachePadded::new(AtomicBool::new(false)),
        Barrier::new(threads + 1),
    );
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let mut waits = Some(&started);
                background(&mut || (waits.take().map(Barrier::wait), !done.load(Relaxed)).1);
            });
        }
        started.wait();
        let _on_exit = Extinguish(&done);
        measure()
    })
}
