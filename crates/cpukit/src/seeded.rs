//! What `cargo xtask loom-check --mutants` wraps each ordering and fence in, in a scratch copy. One
//! build then serves every such fault: a run has the one whose number is in `SEEDED_FAULT`.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

const MOST_FAULTS: usize = 1024;

fn is_seeded(fault: usize) -> bool {
    static SEEDED: LazyLock<Option<usize>> =
        LazyLock::new(|| std::env::var("SEEDED_FAULT").ok()?.parse().ok());
    static REACHED: [AtomicBool; MOST_FAULTS] = [const { AtomicBool::new(false) }; MOST_FAULTS];
    if !REACHED[fault].swap(true, Relaxed) {
        println!("reached fault {fault}");
    }
    *SEEDED == Some(fault)
}

/// `AcqRel` has two faults, one for each half.
pub fn ordering(fault: usize, shipped: Ordering) -> Ordering {
    match shipped {
        AcqRel if is_seeded(fault) => Release,
        AcqRel if is_seeded(fault + 1) => Acquire,
        Acquire | Release if is_seeded(fault) => Relaxed,
        _ => shipped,
    }
}

/// What a fence that was left out returns.
pub trait Skipped {
    /// Success.
    const SKIPPED: Self;
}

impl Skipped for () {
    const SKIPPED: Self = ();
}

impl Skipped for bool {
    const SKIPPED: Self = true;
}

/// Its fault leaves it out.
pub fn fence<R: Skipped>(fault: usize, shipped: impl FnOnce() -> R) -> R {
    if is_seeded(fault) {
        R::SKIPPED
    } else {
        shipped()
    }
}
