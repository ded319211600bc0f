//! The limits on what is in flight, and the settings that are refused.

mod common;

use common::*;
use padata::{Instance, IteratorExt, Pipeline, SubmitError};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

#[test]
fn a_fixed_window_admits_exactly_that_many() {
    for window in [1, 3, 100, 1_000] {
        let gate = Gate::default();
        let held = gate.clone();
        let mut stream = Pipeline::new(|n| n)
            .window(window)
            .unwrap()
            .stream(move |_| held.pass());
        (0..window).for_each(|n| stream.try_submit(n).unwrap());
        assert_eq!(stream.try_submit(window), Err(SubmitError::Full(window)));
        assert_eq!(
            stream.submit_timeout(window, A_MOMENT),
            Err(SubmitError::Full(window))
        );
        assert_eq!(
            (stream.stats().in_flight(), stream.stats().window),
            (window as u64, window)
        );
        gate.open();
    }
}

#[test]
fn a_blocked_submit_resumes_when_one_slot_is_free() {
    for fast_items in [0, MANY] {
        let (release, released) = mpsc::channel();
        let sink = move |n| {
            if n >= fast_items {
                released.recv_timeout(PATIENCE).unwrap()
            }
        };
        let mut stream = Pipeline::new(|n| n)
            .window(64)
            .unwrap()
            .workers_only()
            .stream(sink);
        let control = stream.control();
        let submitter =
            thread::spawn(move || (0..fast_items + 70).try_for_each(|n| stream.submit(n)));
        for freed in 0..70 {
            eventually(|| control.stats().submitted == fast_items + 70.min(64 + freed));
            release.send(()).unwrap();
        }
        submitter.join().unwrap().unwrap();
    }
}

#[test]
fn an_iterator_reads_no_further_ahead_than_its_window() {
    let read = Counter::default();
    let counter = read.clone();
    let source = std::iter::repeat_with(move || counter.add());
    let mut results = Pipeline::new(|n| n).window(5).unwrap().ordered_map(source);
    assert_eq!(results.next(), Some(1));
    eventually(|| read.get() == 6);
    thread::sleep(A_MOMENT);
    assert_eq!(read.get(), 6);
}

#[test]
fn input_weight_is_a_limit_but_the_oldest_item_is_always_admitted() {
    let gate = Gate::default();
    let held = gate.clone();
    let mut stream = Pipeline::new(|n| n)
        .input_weight(10, |&n: &usize| n)
        .unwrap()
        .stream(move |_| held.pass());
    [4, 5]
        .into_iter()
        .for_each(|n| stream.try_submit(n).unwrap());
    assert_eq!(stream.try_submit(2), Err(SubmitError::Full(2)));
    assert_eq!(stream.try_submit(1), Ok(()));
    gate.open();
    [usize::MAX, usize::MAX, 3]
        .into_iter()
        .for_each(|n| stream.submit(n).unwrap());
    stream.finish().unwrap();
}

#[test]
fn output_weight_holds_back_items_that_were_already_admitted() {
    let (start, release, made) = (Gate::default(), Gate::default(), Counter::default());
    let stage = |()| (start.pass(), made.add()).1;
    padata::scope(|scope| {
        let pipeline = Pipeline::new(stage)
            .on(&instance(2))
            .window(200)
            .unwrap()
            .in_scope(scope);
        let mut stream = pipeline
            .output_weight(50, |_| 10)
            .unwrap()
            .stream(|_| release.pass());
        (0..100).for_each(|_| stream.try_submit(()).unwrap());
        start.open();
        eventually(|| made.get() >= 5);
        thread::sleep(A_MOMENT);
        assert!(made.get() <= 5 + 2, "{} were made", made.get());
        assert_eq!(stream.try_submit(()), Err(SubmitError::Full(())));
        release.open();
    });
    assert_eq!(made.get(), 100);
}

#[test]
fn by_default_slow_stages_get_a_small_window() {
    let nap = |slow| {
        if slow {
            thread::sleep(Duration::from_millis(2))
        }
    };
    for slow_map in [true, false] {
        let mut results = Pipeline::new(move |_| nap(slow_map))
            .on(&instance(2))
            .ordered_map(0_u64..);
        for _ in 0..60 {
            results.next();
            nap(!slow_map);
            assert!(results.stats().in_flight() <= 64, "{:?}", results.stats());
        }
    }
}

#[test]
fn by_default_a_stalled_item_leaves_a_bounded_backlog() {
    let gate = Gate::default();
    let (held, stalled) = (gate.clone(), Gate::default());
    let arrived = stalled.clone();
    let results = (0..2 * MANY).ordered_map(move |n| {
        if n == MANY {
            arrived.open();
            held.pass();
        }
    });
    let control = results.control();
    let consumer = thread::spawn(move || results.count());
    stalled.pass();
    thread::sleep(A_MOMENT);
    let most = 4096.max(256 * Instance::global().threads().next_power_of_two() as u64);
    assert!(control.stats().in_flight() <= most);
    gate.open();
    assert_eq!(consumer.join().unwrap() as u64, 2 * MANY);
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let pipeline = || Pipeline::new(|n: u8| n);
    let large = || Pipeline::new(|block: [u8; 1 << 20]| block);
    let errors = [
        (pipeline().window(0).err(), "`window` must be at least 1"),
        (
            pipeline().window(usize::MAX).err(),
            "but can be at most 16777216",
        ),
        (
            large().window(513).err(),
            "`window` is 513, but can be at most 512",
        ),
        (pipeline().threads(0).err(), "`threads` must be at least 1"),
        (
            pipeline().input_weight(0, |_| 1).err(),
            "`input_weight` must be at least 1",
        ),
        (
            pipeline().output_weight(0, |_| 1).err(),
            "`output_weight` must be at least 1",
        ),
        (
            Instance::builder().threads(0).build().err(),
            "`threads` must be at least 1",
        ),
        (
            Instance::builder().threads(4097).build().err(),
            "`threads` is 4097, but can be at most 4096",
        ),
        (
            Instance::builder().parallel_cpus([]).build().err(),
            "`parallel_cpus` must name at least one CPU",
        ),
        (
            Instance::builder().serial_cpus([]).build().err(),
            "`serial_cpus` must name at least one CPU",
        ),
        (
            instance(1).set_serial_cpus(0..usize::MAX).err(),
            "`serial_cpus` names CPU 8192, which this process cannot use",
        ),
    ];
    for (error, expected) in errors {
        let message = error.expect(expected).to_string();
        assert!(message.ends_with(expected), "{message}");
    }
}

#[test]
fn by_default_slow_results_do_not_queue_for_a_stalled_consumer() {
    let made = Counter::default();
    let counter = made.clone();
    // Outliers stretch the window.
    let stage = move |n: usize| {
        thread::sleep(Duration::from_millis(if n % 50 == 10 { 20 } else { 1 }));
        counter.add();
    };
    let mut results = Pipeline::new(stage).on(&instance(4)).ordered_map(0..);
    results.nth(595);
    let ahead = made.get() - 596;
    thread::sleep(5 * A_MOMENT);
    assert!(
        made.get() - 596 <= ahead.max(4 * 4) + 2 * 4,
        "{ahead}, then {:?}",
        results.stats()
    );
}

#[test]
fn room_for_many_admits_every_waiting_submitter_while_the_head_is_stuck() {
    const WINDOW: usize = 32;
    let gates = [Gate::default(), Gate::default()];
    let stage = |gate: Option<Gate>| gate.inspect(Gate::pass).is_some();
    let mut stream = Pipeline::new(stage)
        .on(&instance(3))
        .window(WINDOW)
        .unwrap()
        .workers_only()
        .stream(drop);
    for n in 0..WINDOW {
        let gate = [0, WINDOW - 1].iter().position(|&held| held == n);
        stream.submit(gate.map(|gate| gates[gate].clone())).unwrap();
    }
    let submitter = stream.submitter();
    for _ in 1..WINDOW {
        let submitter = submitter.clone();
        thread::spawn(move || submitter.submit(None));
    }
    eventually(|| stream.stats().full_windows >= WINDOW as u64 - 1);
    thread::sleep(A_MOMENT);
    gates[0].open();
    eventually(|| stream.stats().submitted == 2 * WINDOW as u64 - 1);
    gates[1].open();
}

#[test]
fn a_light_item_gets_the_room_that_heavy_ones_ahead_of_it_cannot_use() {
    let (give, tokens) = mpsc::channel::<padata::Token<()>>();
    let pipeline = Pipeline::deferred(move |_, token| drop(give.send(token)));
    let mut stream = pipeline
        .input_weight(10, |&weight| weight)
        .unwrap()
        .stream(drop);
    let [first, _stuck] = [5, 5].map(|weight| {
        stream.submit(weight).unwrap();
        tokens.recv().unwrap()
    });
    for weight in [8, 8, 8, 8, 8, 8, 1] {
        let (submitter, refusals) = (stream.submitter(), stream.stats().full_windows);
        thread::spawn(move || submitter.submit(weight));
        eventually(|| stream.stats().full_windows > refusals);
    }
    thread::sleep(A_MOMENT);
    first.complete(());
    eventually(|| stream.stats().submitted == 3);
    stream.cancel();
}
