//! Threads start, sleep and end. One test, because it counts those of the whole process.

#![cfg(target_os = "linux")]

mod common;

use common::*;
use padata::Pipeline;
use std::sync::mpsc;

fn sleeps() -> Vec<String> {
    linux::switches("padata")
}

#[test]
fn idle_threads_never_wake_and_end_with_their_instance() {
    let instance = instance(3);
    let mut stream = instance.stream(|n: u64| n, drop);
    let (sender, blocked) = mpsc::channel();
    let mut results = Pipeline::new(|n| n)
        .on(&instance)
        .ordered_map((0..MANY).chain(blocked));
    (0..MANY).for_each(|n| stream.submit(n).unwrap());
    assert_eq!(results.nth(MANY as usize - 1), Some(MANY - 1));
    assert!(results.try_next().is_err());

    // A stream whose only worker is blocked in the sink, with its submitter waiting.
    let (gate, one_worker) = (Gate::default(), common::instance(1));
    let held = gate.clone();
    let sink = move |n| {
        if n == 1_000 {
            held.pass()
        }
    };
    let mut stalled = Pipeline::new(|n| n)
        .on(&one_worker)
        .window(2_000)
        .unwrap()
        .stream(sink);
    (0..=1_000).for_each(|n| stalled.try_submit(n).unwrap());
    eventually(|| stalled.stats().delivered == 1_000);
    let submitter = std::thread::spawn(move || (1_001..5_000).try_for_each(|n| stalled.submit(n)));

    eventually(|| {
        let before = sleeps();
        std::thread::sleep(10 * A_MOMENT);
        before.len() >= 5 && sleeps() == before
    });
    assert_eq!(instance.stats().idle_threads, 3);

    gate.open();
    submitter.join().unwrap().unwrap();
    drop((instance, one_worker));
    stream.submit(1).unwrap();
    stream.finish().unwrap();
    drop((results, sender));
    eventually(|| sleeps().is_empty());
}
