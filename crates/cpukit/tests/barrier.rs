//! Store buffering on the real CPU: two threads each store and then load what the other stores.

#![cfg(not(loom))]

use cpukit::barrier;
use std::sync::atomic::{
    AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst, compiler_fence,
};
use std::time::{Duration, Instant};

/// Counts the rounds in which each thread missed the other's store.
fn both_missed(first: fn(), second: fn()) -> usize {
    const ROUNDS: usize = 20_000;
    let flags = [(); 2].map(|()| Vec::from_iter((0..ROUNDS).map(|_| AtomicBool::new(false))));
    let (arrivals, until) = (AtomicUsize::new(0), Instant::now() + Duration::from_secs(2));
    let side = |me: usize, barrier: fn()| {
        let play = |round: usize| {
            arrivals.fetch_add(1, SeqCst);
            while arrivals.load(Relaxed) < 2 * (round + 1) && Instant::now() < until {
                std::hint::spin_loop()
            }
            // The two sides drift past each other, so that some rounds coincide.
            (0..round * (3 + 4 * me) % 199).for_each(|step| _ = std::hint::black_box(step));
            flags[me][round].store(true, Relaxed);
            barrier();
            !flags[1 - me][round].load(Relaxed)
        };
        Vec::from_iter((0..ROUNDS).map(play))
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| side(1, second));
        let rounds = side(0, first).into_iter().zip(other.join().unwrap());
        rounds.filter(|&missed| missed == (true, true)).count()
    })
}

#[test]
fn light_and_heavy_never_both_miss() {
    let heavy = || assert!(barrier::heavy());
    assert_eq!(both_missed(barrier::light, heavy), 0);
    barrier::accelerate_now();
    assert_eq!(both_missed(barrier::light, heavy), 0);
}

#[test]
#[ignore = "needs two idle cores and an optimised build"]
fn without_the_heavy_side_both_do_miss() {
    let fence = cpukit::sync::store_load_fence;
    assert!((0..20).any(|_| both_missed(|| compiler_fence(SeqCst), fence) > 0));
}
