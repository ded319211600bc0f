//! What every crate's loom models are built from.

use loom::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Runs `model` under every interleaving with at most `preemptions`, and reports how many that was.
pub fn check(preemptions: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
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
#[derive(Debug)]
pub struct Item {
    value: UnsafeCell<u64>,
    live: Arc<AtomicUsize>,
}

/// Makes items, and counts the live ones.
#[derive(Clone, Debug, Default)]
pub struct Items(Arc<AtomicUsize>);

impl Items {
    /// A new live item.
    pub fn make(&self, value: u64) -> Item {
        self.0.fetch_add(1, Relaxed);
        Item {
            value: UnsafeCell::new(value),
            live: self.0.clone(),
        }
    }

    /// Panics if one was leaked or dropped twice.
    pub fn assert_all_dropped(&self) {
        assert_eq!(
            self.0.load(Relaxed),
            0,
            "an item was leaked or dropped twice"
        );
    }
}

impl Item {
    /// Counts as a write.
    #[expect(unsafe_code)]
    pub fn value(&mut self) -> u64 {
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
