//! Time in nanoseconds, and short spins. Under loom time stands still and nothing spins.

use std::time::{Duration, Instant};

/// In nanoseconds.
pub const MICROSECOND: u64 = 1_000;
/// In nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;

/// Roughly what sleeping and being woken costs.
const SPIN_LIMIT: u64 = 5 * MICROSECOND;
/// Each look takes a cache line from the thread that is writing it, so leave it some peace.
const POLL_GAP: u64 = MICROSECOND / 2;

/// Monotonic, from an arbitrary origin.
#[inline]
pub fn now() -> u64 {
    if cfg!(loom) { 0 } else { read_clock() }
}

/// Quicker than `Instant`, and has no origin to set up, which a fork could interrupt.
#[cfg(all(target_os = "linux", not(portable)))]
#[inline]
fn read_clock() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000 * MILLISECOND + time.tv_nsec as u64
}

#[cfg(any(not(target_os = "linux"), portable))]
fn read_clock() -> u64 {
    static ORIGIN: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64
}

/// `None` for a timeout too long to represent, which is as good as none.
pub fn deadline(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

/// Spins for this long.
pub fn pause(nanos: u64) {
    let until = now() + nanos;
    while !cfg!(loom) && now() < until {
        std::hint::spin_loop();
    }
}

/// Sleeps between two looks at something that wakes nobody: for a quarter of the time waited so
/// far, up to 5 ms and to `most`.
pub fn nap(waited: u64, most: u64) {
    let nanos = (waited / 4)
        .clamp(10 * MICROSECOND, 5 * MILLISECOND)
        .min(most);
    #[cfg(loom)]
    let _ = (nanos, loom::thread::yield_now());
    #[cfg(not(loom))]
    std::thread::sleep(Duration::from_nanos(nanos));
}

/// Polls briefly, and never yields: on a busy machine a yield costs a whole time slice.
pub fn spin_until(mut ready: impl FnMut() -> bool) -> bool {
    !cfg!(loom)
        && (0..SPIN_LIMIT / POLL_GAP).any(|_| {
            pause(POLL_GAP);
            ready()
        })
}

/// Polls without a gap for about `nanos`, for a word that is written once. Never yields.
#[inline]
pub fn watch_for(nanos: u64, mut ready: impl FnMut() -> bool) -> bool {
    const LOOKS_A_READING: usize = 16;
    let mut until = None;
    while !cfg!(loom) {
        for _ in 0..LOOKS_A_READING {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let now = now();
        if now >= *until.get_or_insert(now + nanos) {
            break;
        }
    }
    false
}
