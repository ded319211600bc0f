//! Loom models, run by `cargo xtask loom-check`. `mutants.toml` lists faults that they must catch.
//!
//! [`protocols`] explores each module of `raw` alone. [`pipelines`] drives the public API, with
//! real workers, within a bound on preemptions.

mod pipelines;
mod protocols;

use loom::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Runs `model` under every interleaving with at most `preemptions`, and reports how many that was.
fn check(preemptions: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
    let runs = Arc::new(AtomicUsize::new(0));
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.max_branches = 100_000;
    let (counter, model) = (runs.clone(), Arc::new(model));
    builder.check(move || {
        counter.fetch_add(1, Relaxed);
        model();
    });
    println!("interleavings: {}", runs.load(Relaxed));
}

/// A value whose every access loom checks, and whose drops are counted.
struct Item {
    value: UnsafeCell<u64>,
    live: Arc<AtomicUsize>,
}

#[derive(Clone, Default)]
struct Items(Arc<AtomicUsize>);

impl Items {
    fn make(&self, value: u64) -> Item {
        self.0.fetch_add(1, Relaxed);
        Item {
            value: UnsafeCell::new(value),
            live: self.0.clone(),
        }
    }

    fn assert_all_dropped(&self) {
        assert_eq!(
            self.0.load(Relaxed),
            0,
            "an item was leaked or dropped twice"
        );
    }
}

impl Item {
    #[expect(unsafe_code)]
    fn value(&mut self) -> u64 {
        // SAFETY: `self` is borrowed exclusively.
        self.value.with_mut(|value| unsafe { *value })
    }
}

impl Drop for Item {
    fn drop(&mut self) {
        self.value();
        self.live.fetch_sub(1, Relaxed);
    }
}
