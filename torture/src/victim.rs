//! The process that does the work: one round for each seed on its standard input.

use crate::environment::Environment;
use crate::round::{self, Round};
use crate::subjects::Subject;
use anyhow::Result;

extern "C" fn stall(_: libc::c_int) {
    let milliseconds =
        (std::time::UNIX_EPOCH.elapsed()).is_ok_and(|now| now.subsec_micros() % 4 == 0);
    // SAFETY: `errno` is this thread's, and `poll` may be called in a handler.
    unsafe {
        let errno = *libc::__errno_location();
        libc::poll(std::ptr::null_mut(), 0, milliseconds.into());
        *libc::__errno_location() = errno;
    }
}

/// Without `SA_RESTART`, so that the signal also interrupts system calls.
fn accept_stalls() {
    // SAFETY: zero is a valid action, and the handler is safe anywhere.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = stall as extern "C" fn(_) as usize;
        assert_eq!(
            libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()),
            0
        );
    }
}

fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

fn abort_on_panic() {
    let report = std::panic::take_hook();
    // The crates catch panics, which must not hide a failed check. Planted ones pass this by.
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn play(subject: Subject, seed: u64, max_threads: usize, environment: Environment) {
    let scenarios = subject.scenarios();
    let scenario = scenarios[seed as usize % scenarios.len()];
    Round::play(seed, max_threads, environment.is_scarce(), scenario);
}

/// For Miri, which cannot start a process. Plays each scenario once.
pub fn play_alone(subject: Subject, first_seed: u64, max_threads: usize) {
    abort_on_panic();
    for seed in (first_seed..).take(subject.scenarios().len()) {
        println!("{} round {seed}", crate::name(subject));
        play(subject, seed, max_threads, Environment::Ordinary);
    }
}

pub fn serve(subject: Subject, environment: Environment, max_threads: usize) -> Result<()> {
    abort_on_panic();
    accept_stalls();
    let play = move |seed| play(subject, seed, max_threads, environment);
    environment.enter(play)?;
    for seed in std::io::stdin().lines() {
        environment.surround(play, seed?.parse()?);
        println!("{} {}", heap_bytes(), round::refusals());
    }
    Ok(())
}
