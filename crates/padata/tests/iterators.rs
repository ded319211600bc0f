//! Reading a source.

mod common;

use common::*;
use padata::{IteratorExt, NotReady, OrderedMap, Pipeline};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

#[test]
fn inputs_of_every_length_come_out_in_order() {
    for count in (0..70).chain([4_095, 4_096, 4_097, MANY]) {
        assert!(
            (0..count).ordered_map(|n| n + 1).eq(1..=count),
            "{count} items"
        );
    }
}

#[test]
fn nothing_is_read_before_the_first_result_is_wanted() {
    let read = Counter::default();
    let counter = read.clone();
    let _unused = std::iter::repeat_with(move || counter.add()).ordered_map(|n| n);
    thread::sleep(A_MOMENT);
    assert_eq!(read.get(), 0);
}

#[test]
fn results_are_delivered_while_the_source_blocks() {
    let (sender, source) = mpsc::channel();
    let mut results = source.into_iter().ordered_map(|n: u64| n);
    for burst in [1, 2, 50, MANY, 1] {
        (0..burst).for_each(|n| sender.send(n).unwrap());
        assert!(results.by_ref().take(burst as usize).eq(0..burst));
    }
    assert_eq!(results.try_next(), Err(NotReady));
    assert_eq!(results.next_timeout(A_MOMENT), Err(NotReady));
    sender.send(9).unwrap();
    assert_eq!(results.next_timeout(PATIENCE), Ok(Some(9)));
    drop(sender);
    assert_eq!(results.next_timeout(PATIENCE), Ok(None));
}

#[test]
fn dropping_does_not_wait_for_a_blocked_source() {
    let (ledger, (sender, source)) = (Ledger::default(), mpsc::channel());
    (0..3).for_each(|n| sender.send(ledger.track(n)).unwrap());
    let mut results = source.into_iter().ordered_map(Tracked::successor);
    assert_eq!(results.next().unwrap().value, 0);
    eventually(|| results.stats().submitted == 3);
    drop(results);
    eventually(|| ledger.each_dropped_once());
    // The source goes when its pending call returns.
    eventually(|| sender.send(ledger.track(9)).is_err());
    eventually(|| ledger.each_dropped_once());
}

#[test]
fn the_borrowing_form_waits_for_a_pending_read() {
    let (reading, finished_reading) = (Gate::default(), Counter::default());
    let source = (0..).inspect(|&n| {
        if n == 1 {
            reading.open();
            thread::sleep(A_MOMENT);
            finished_reading.add();
        }
    });
    let stopped = padata::try_for_each(
        source,
        |n: u32| n,
        |_| {
            reading.pass();
            Err(())
        },
    );
    assert_eq!((stopped, finished_reading.get()), (Err(()), 1));
}

#[test]
fn the_source_can_be_taken_back_with_nothing_lost() {
    for taken in [0, 1, 10, 5_000, MANY, MANY + 100] {
        let mut results = (0..MANY + 100).ordered_map(|n| n);
        assert!(results.by_ref().take(taken as usize).eq(0..taken));
        let (source, read_ahead) = results.into_source();
        assert!(
            read_ahead.into_iter().chain(source).eq(taken..MANY + 100),
            "after {taken}"
        );
    }
}

#[test]
fn a_source_is_not_read_past_its_end() {
    let mut calls = 0;
    let source = std::iter::from_fn(move || {
        calls += 1;
        (calls != 4).then_some(calls)
    });
    let mut results = source.ordered_map(|n| n);
    assert!(results.by_ref().eq(1..4));
    assert_eq!(results.next(), None);
    assert_eq!(results.into_source().0.next(), Some(5));
}

#[test]
fn the_stage_is_dropped_before_the_end_is_reported() {
    let (sender, receiver) = mpsc::channel();
    let mut results = (0..100).ordered_map(move |n| sender.send(n).unwrap());
    assert_eq!(results.by_ref().count(), 100);
    assert_eq!(receiver.iter().count(), 100);
}

#[test]
fn the_iterator_is_a_plain_field_that_moves_between_threads() {
    struct Reader(OrderedMap<Box<dyn Iterator<Item = u64> + Send>, u64>);
    let source: Box<dyn Iterator<Item = u64> + Send> = Box::new(0..2 * MANY);
    let mut reader = Reader(source.ordered_map(|n| n));
    assert!(reader.0.by_ref().take(MANY as usize).eq(0..MANY));
    assert!(
        thread::spawn(move || reader.0.eq(MANY..2 * MANY))
            .join()
            .unwrap()
    );
}

#[test]
fn a_panic_is_raised_once_in_its_place_and_ends_the_iterator() {
    for at in [0, 5, MANY] {
        let mut results = (0..).ordered_map(move |n| if n >= at { raise(n) } else { n });
        assert!(results.by_ref().take(at as usize).eq(0..at));
        assert_eq!(panic_of(|| results.next()), at.to_string());
        assert_eq!(results.next(), None);
    }
}

#[test]
fn an_error_is_the_last_item_only_if_the_stage_is_fallible() {
    let stage = |n: u64| if n % MANY == MANY - 1 { Err(n) } else { Ok(n) };
    assert_eq!(
        Pipeline::new(stage).fallible().ordered_map(0..).last(),
        Some(Err(MANY - 1))
    );
    assert_eq!((0..=MANY).ordered_map(stage).last(), Some(Ok(MANY)));
}

#[test]
fn another_thread_can_cancel() {
    let results = (0_u64..).ordered_map(|n| n);
    let control = results.control();
    let consumer = thread::spawn(move || results.zip(0..).all(|(result, n)| result == n));
    eventually(|| control.stats().delivered > MANY);
    assert!(!control.is_cancelled());
    control.cancel();
    assert!(consumer.join().unwrap() && control.is_cancelled());
}

#[test]
fn the_sink_or_the_source_need_not_be_send() {
    let (step, sum) = (2, Rc::new(Cell::new(0)));
    let add = |n| {
        sum.set(sum.get() + n);
        Ok::<_, !>(())
    };
    padata::try_for_each(0..100, |n| n * step, add).unwrap();
    assert_eq!(sum.get(), 9_900);

    let mut seen = Vec::new();
    let source = (0..100).map(|n| n + sum.get());
    padata::try_for_each_local(
        source,
        |n| n * step,
        |n| {
            seen.push(n);
            Ok::<_, !>(())
        },
    )
    .unwrap();
    assert!(seen.into_iter().eq((9_900..10_000).map(|n| n * 2)));
}

#[test]
fn an_item_read_during_a_cancellation_is_not_started() {
    let control = std::sync::Arc::new(std::sync::OnceLock::<padata::Control>::new());
    let (inner, highest) = (control.clone(), Counter::default());
    let source = (0..).inspect(move |&n| {
        if n == 5 * MANY as usize {
            inner.get().unwrap().cancel();
        }
    });
    let started = highest.clone();
    let results = Pipeline::new(move |n| started.raise_to(n))
        .on(&instance(1))
        .ordered_map(source);
    control.set(results.control()).unwrap();
    assert!(results.count() <= 5 * MANY as usize && highest.get() < 5 * MANY as usize);
}

/// Endless, whatever its hint says.
struct Hinting(fn() -> (usize, Option<usize>));

impl Iterator for Hinting {
    type Item = ();
    fn next(&mut self) -> Option<()> {
        Some(())
    }
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0()
    }
}

#[test]
fn a_call_that_may_not_wait_asks_for_no_hint() {
    let mut results = Hinting(|| raise("asked")).ordered_map(|()| 7);
    assert_eq!(results.next_timeout(PATIENCE), Ok(Some(7)));
}

#[test]
fn a_false_hint_does_not_keep_items_from_overlapping() {
    let running = Counter::default();
    let stage = move |()| {
        let overlaps = running.add() > 1;
        thread::sleep(A_MOMENT / 10);
        running.subtract();
        overlaps
    };
    let results = Pipeline::new(stage)
        .on(&instance(4))
        .ordered_map(Hinting(|| (0, Some(0))));
    assert!(results.take(200).any(|overlaps| overlaps));
}
