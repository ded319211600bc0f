//! Deferred completion.

mod common;

use common::*;
use padata::{FinishError, Pipeline, Token, TokenDropped};
use std::sync::mpsc;
use std::thread;

#[test]
fn a_device_thread_completes_items_and_never_runs_the_sink() {
    let (submit, requests) = mpsc::channel::<(u64, Token<u64>)>();
    let device = thread::spawn(move || {
        requests
            .into_iter()
            .for_each(|(n, token)| token.complete(n))
    });
    let device_id = device.thread().id();
    let mut stream = Pipeline::deferred(move |n, token| submit.send((n, token)).unwrap()).fold(
        0,
        move |next, result| {
            assert_eq!(result, Ok(*next));
            assert_ne!(thread::current().id(), device_id);
            *next += 1;
        },
    );
    (0..50_000).for_each(|n| stream.submit(n).unwrap());
    assert_eq!(stream.finish(), Ok(50_000));
    device.join().unwrap();
}

#[test]
fn a_dropped_token_stops_only_a_fallible_pipeline() {
    let pipeline = || {
        Pipeline::deferred(|n: u32, token| {
            if n != 1 {
                token.complete(n)
            }
        })
    };
    let dropped = TokenDropped { position: 1 };
    assert!(
        pipeline()
            .ordered_map(0..3)
            .eq([Ok(0), Err(dropped), Ok(2)])
    );
    assert!(
        pipeline()
            .fallible()
            .ordered_map(0..3)
            .eq([Ok(0), Err(dropped)])
    );
}

#[test]
fn a_panic_takes_the_place_of_its_token_s_result() {
    for complete_first in [false, true] {
        let stage = move |n: u32, token: Token<u32>| {
            if n != 2 || complete_first {
                token.complete(n);
            }
            (n == 2).then(|| raise("at two"));
        };
        let mut results = Pipeline::deferred(stage).ordered_map(0..10);
        assert!(results.by_ref().take(2).eq([Ok(0), Ok(1)]));
        assert_eq!(panic_of(|| results.next()), "at two");
    }
}

#[test]
fn a_token_can_outlive_its_cancelled_stream_and_its_instance() {
    let (ledger, (sender, tokens)) = (Ledger::default(), mpsc::channel());
    let mut stream = Pipeline::deferred(move |(), token| sender.send(token).unwrap())
        .on(&instance(1))
        .stream(drop);
    (0..3).for_each(|_| stream.submit(()).unwrap());
    let (first, second): (Token<Tracked>, _) = (tokens.recv().unwrap(), tokens.recv().unwrap());
    let _still_outstanding = tokens.recv().unwrap();
    second.complete(ledger.track(1));
    assert!(first.position() == 0 && !first.is_cancelled());

    stream.control().cancel();
    assert_eq!(stream.finish(), Err(FinishError::Cancelled));
    assert!(first.is_cancelled() && ledger.each_dropped_once());
    first.complete(ledger.track(0));
    assert!(ledger.each_dropped_once());
}
