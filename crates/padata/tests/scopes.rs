//! Borrows end with their scope, whatever happens to the handles.

mod common;

use common::*;
use padata::Pipeline;
use std::mem::forget;
use std::thread;

#[test]
fn a_stream_borrows_its_items_and_its_sink() {
    let (words, mut lengths) = (["one".to_owned(), "three".to_owned()], Vec::new());
    padata::scope(|scope| {
        let mut stream = scope.stream(&instance(2), str::len, |length| lengths.push(length));
        words.iter().for_each(|word| stream.submit(word).unwrap());
    });
    assert_eq!(lengths, [3, 5]);
}

#[test]
fn a_leaked_handle_leaves_nothing_running() {
    // The long runs end with the stages lent to the handle.
    for count in [3, 5 * MANY] {
        let (calls, ledger) = (Counter::default(), Ledger::default());
        let stage = || {
            let (calls, owned) = (&calls, ledger.track(0));
            move |n: u64| (calls.add(), n + owned.value).1
        };
        padata::scope(|scope| {
            let mut stream = scope.stream(&instance(1), stage(), drop);
            (0..count).for_each(|n| stream.submit(n).unwrap());
            let source = (0..).inspect(|_| _ = calls.add());
            let mut results = Pipeline::new(stage())
                .on(&instance(1))
                .in_scope(scope)
                .ordered_map(source);
            assert_eq!(results.nth(count as usize), Some(count));
            forget((stream, results));
        });
        let at_the_end = calls.get();
        assert!(ledger.each_dropped_once());
        thread::sleep(A_MOMENT);
        assert_eq!(calls.get(), at_the_end);
    }
}

#[test]
fn a_panicking_body_waits_for_running_calls() {
    let (started, finished) = (Gate::default(), Counter::default());
    let slow = |_| (started.open(), thread::sleep(A_MOMENT), finished.add());
    let message = panic_of(|| {
        padata::scope(|scope| {
            let mut results = scope.ordered_map(0..1, slow);
            let _ = results.try_next();
            started.pass();
            raise("in the body")
        })
    });
    assert_eq!((&*message, finished.get()), ("in the body", 1));
}

#[test]
fn a_stage_can_start_pipelines_in_the_same_scope() {
    let ledger = Ledger::default();
    let total: u64 = padata::scope(|scope| {
        let ledger = &ledger;
        let inner = move |n| {
            let owned = ledger.track(n);
            let mut results = scope.ordered_map(0.., move |m: u64| m + owned.value);
            let first = results.next().unwrap();
            forget(results);
            first
        };
        scope.ordered_map(0..20, inner).sum()
    });
    assert!(total == 190 && ledger.each_dropped_once());
}
