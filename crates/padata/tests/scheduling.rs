//! Who runs what: fairness, rescue from slow items, and pipelines inside pipelines.

mod common;

use common::*;
use padata::{IteratorExt, Pipeline};
use std::sync::mpsc;
use std::thread;

#[test]
fn two_long_items_run_at_once() {
    let gates = [Gate::default(), Gate::default()];
    let meet = move |n: usize| {
        gates[n].open();
        gates[1 - n].pass();
    };
    assert_eq!(
        Pipeline::new(meet)
            .on(&instance(2))
            .ordered_map(0..2)
            .count(),
        2
    );
}

#[test]
fn a_pipeline_can_ask_for_more_threads_than_the_global_instance_has() {
    let threads = padata::Instance::global().threads() + 3;
    let (arrived, all_here) = (Counter::default(), Gate::default());
    let meet = move |_| {
        if arrived.add() == threads {
            all_here.open()
        } else {
            all_here.pass()
        }
    };
    assert_eq!(
        Pipeline::new(meet)
            .threads(threads)
            .unwrap()
            .ordered_map(0..threads)
            .count(),
        threads
    );
}

/// A sink that opens the gate when it is given item `at`.
fn opening(gate: &Gate, at: u64) -> impl FnMut(u64) -> Result<(), !> + Send {
    move |n| {
        if n == at {
            gate.open();
        }
        Ok(())
    }
}

#[test]
fn a_stuck_item_holds_up_neither_the_rest_of_its_batch_nor_earlier_results() {
    for stuck in [5, 20_000, 20_001, 20_333] {
        let (later_ran, earlier_delivered) = (Gate::default(), Gate::default());
        let stage = |n| {
            if n == stuck {
                later_ran.pass();
                earlier_delivered.pass();
            } else if n == stuck + 1 {
                later_ran.open();
            }
            n
        };
        let pipeline = Pipeline::new(stage)
            .on(&instance(2))
            .workers_only()
            .window(4096)
            .unwrap();
        assert_eq!(
            pipeline.try_for_each_local(0..30_000, opening(&earlier_delivered, stuck - 1)),
            Ok(())
        );
    }
}

#[test]
fn a_lone_stuck_worker_does_not_hold_up_its_finished_results() {
    let delivered = Gate::default();
    let stage = |n| {
        if n == 20_000 {
            delivered.pass();
        }
        n
    };
    let pipeline = Pipeline::new(stage).on(&instance(1)).workers_only();
    assert_eq!(
        pipeline.try_for_each_local(0..30_000, opening(&delivered, 19_999)),
        Ok(())
    );
}

#[test]
fn workers_go_on_while_the_sink_is_blocked() {
    let last_ran = Gate::default();
    let opener = last_ran.clone();
    let pipeline = Pipeline::new(move |n| opening(&opener, 99)(n))
        .on(&instance(2))
        .workers_only();
    let mut stream = pipeline.window(100).unwrap().fold(0, move |delivered, _| {
        last_ran.pass();
        *delivered += 1;
    });
    (0..100).for_each(|n| stream.submit(n).unwrap());
    assert_eq!(stream.finish(), Ok(100));
}

#[test]
fn flooding_streams_do_not_starve_a_quiet_one() {
    let instance = instance(1);
    let slow = || spin(std::time::Duration::from_micros(50));
    let floods = [
        Pipeline::new(move |()| slow())
            .on(&instance)
            .workers_only()
            .stream(drop),
        Pipeline::new(|()| ())
            .on(&instance)
            .workers_only()
            .stream(move |()| slow()),
    ];
    let controls = floods.each_ref().map(|flood| flood.control());
    let floods = floods.map(|mut flood| thread::spawn(move || while flood.submit(()).is_ok() {}));
    eventually(|| {
        controls
            .iter()
            .all(|control| control.stats().delivered > 100)
    });

    let (sender, results) = mpsc::channel();
    let mut quiet = instance.stream(|n: u32| n, move |n| sender.send(n).unwrap());
    for n in 0..20 {
        quiet.submit(n).unwrap();
        assert_eq!(results.recv_timeout(PATIENCE), Ok(n));
    }
    controls.iter().for_each(padata::Control::cancel);
    floods.into_iter().for_each(|flood| flood.join().unwrap());
}

#[test]
fn a_thousand_streams_share_two_workers() {
    let instance = instance(2);
    let mut streams: Vec<_> = (0..1_000)
        .map(|id| {
            Pipeline::new(move |n: u32| n + id)
                .on(&instance)
                .fold(Vec::new(), Vec::push)
        })
        .collect();
    (0..20).for_each(|n| {
        streams
            .iter_mut()
            .for_each(|stream| stream.submit(n).unwrap())
    });
    for (stream, id) in streams.into_iter().zip(0..) {
        assert!(stream.finish().unwrap().into_iter().eq(id..id + 20));
    }
}

#[test]
fn iterators_chain() {
    let mut chain: Box<dyn Iterator<Item = u64> + Send> = Box::new(0..20_000);
    for _ in 0..8 {
        chain = Box::new(chain.ordered_map(|n| n + 1));
    }
    assert!(chain.eq(8..20_008));
}

#[test]
fn iterators_nest_deeper_than_there_are_workers() {
    fn leaves(instance: &padata::Instance, depth: u32) -> u64 {
        let inner = instance.clone();
        let count = move |_| {
            if depth == 0 {
                1
            } else {
                leaves(&inner, depth - 1)
            }
        };
        Pipeline::new(count).on(instance).ordered_map(0..5).sum()
    }
    assert_eq!(leaves(&instance(1), 3), 625);
    assert_eq!(leaves(&instance(3), 3), 625);
}

#[test]
fn streams_chain_and_nest_on_one_worker_even_if_callers_may_not_help() {
    let instance = instance(1);
    let narrow = || {
        Pipeline::new(|n: u64| n + 1)
            .on(&instance)
            .window(2)
            .unwrap()
            .workers_only()
    };
    let nested = |n: u64| {
        let mut inner = narrow().fold(0, |sum, n| *sum += n);
        (0..4).for_each(|_| inner.submit(n).unwrap());
        inner.finish().unwrap() / 4
    };
    let seen = padata::scope(|scope| {
        let last = narrow().fold(Vec::new(), Vec::push);
        let middle = narrow().fold(last, |next, n| next.submit(n).unwrap());
        let first = Pipeline::new(nested)
            .on(&instance)
            .workers_only()
            .in_scope(scope);
        let mut first = first.fold(middle, |next, n| next.submit(n).unwrap());
        (0..500).for_each(|n| first.submit(n).unwrap());
        first.finish().unwrap().finish().unwrap().finish().unwrap()
    });
    assert!(seen.into_iter().eq(3..503));
}

#[test]
fn callers_run_nothing_when_told_not_to_or_when_not_waiting() {
    let caller = thread::current().id();
    let elsewhere = move |()| assert_ne!(thread::current().id(), caller);
    let mut stream = Pipeline::new(elsewhere).workers_only().stream(elsewhere);
    (0..MANY).for_each(|_| stream.submit(()).unwrap());
    assert_eq!(stream.stats().run_by_callers, 0);
    stream.finish().unwrap();

    let mut stream = Pipeline::new(elsewhere).stream(elsewhere);
    (0..MANY).for_each(|_| stream.submit_timeout((), PATIENCE).unwrap());
    stream.flush_timeout(PATIENCE).unwrap();
    stream.finish().unwrap();
}

#[test]
fn callers_finish_alone_when_every_worker_is_stuck() {
    let (instance, gate, stuck) = (instance(1), Gate::default(), Gate::default());
    let (held, arrived) = (gate.clone(), stuck.clone());
    let mut blocker = instance.stream(move |()| (arrived.open(), held.pass()), drop);
    blocker.submit(()).unwrap();
    stuck.pass();

    assert!(
        Pipeline::new(|n| n)
            .on(&instance)
            .ordered_map(0..1_000)
            .eq(0..1_000)
    );
    let mut stream = Pipeline::new(|n| n)
        .on(&instance)
        .fold(Vec::new(), Vec::push);
    (0..1_000).for_each(|n| stream.submit(n).unwrap());
    assert!(stream.finish().unwrap().into_iter().eq(0..1_000));
    gate.open();
}

#[test]
fn chains_nest_where_callers_may_not_help() {
    let (plain, other) = (instance(1), instance(1));
    let chain = |on: &padata::Instance, n: u64| -> u64 {
        let first = Pipeline::new(|n| n)
            .on(on)
            .workers_only()
            .ordered_map(n..n + 50);
        Pipeline::new(|n| n)
            .on(on)
            .workers_only()
            .ordered_map(first)
            .sum()
    };
    let through_another = |n| {
        let mut sum = 0;
        let add = |part| {
            sum += part;
            Ok::<_, !>(())
        };
        Pipeline::new(|n| chain(&plain, n))
            .on(&other)
            .workers_only()
            .try_for_each([n], add)
            .unwrap();
        assert_eq!(sum, chain(&plain, n));
        n
    };
    let outer = Pipeline::new(through_another).on(&plain).workers_only();
    assert!(padata::scope(|scope| outer
        .in_scope(scope)
        .ordered_map(0..20)
        .eq(0..20)));
}

#[test]
fn a_sink_that_turns_slow_gives_up_its_worker() {
    let (instance, slow_calls) = (instance(1), Counter::default());
    let counter = slow_calls.clone();
    let sink = move |n| {
        if n >= MANY {
            counter.add();
            thread::sleep(std::time::Duration::from_millis(5));
        }
    };
    let mut hog = Pipeline::new(|n| n)
        .on(&instance)
        .workers_only()
        .stream(sink);
    let control = hog.control();
    let flood = thread::spawn(move || (0..).any(|n| hog.submit(n).is_err()));
    eventually(|| slow_calls.get() > 0);

    let (sender, calls_by_then) = mpsc::channel();
    let mut quiet = instance.stream(move |()| sender.send(slow_calls.get()).unwrap(), drop);
    quiet.submit(()).unwrap();
    let waited = calls_by_then.recv_timeout(PATIENCE).unwrap();
    control.cancel();
    assert!(
        flood.join().unwrap() && waited < 40,
        "waited for {waited} calls"
    );
}

/// The pauses sweep the time for which a worker spins. Bursts let the producer stop announcing.
#[test]
fn a_submit_that_races_the_workers_sleep_is_never_left_waiting() {
    let delivered = Counter::default();
    let counted = delivered.clone();
    let pipeline = Pipeline::new(|()| ()).on(&instance(1)).workers_only();
    let (mut stream, mut submitted) = (pipeline.stream(move |()| _ = counted.add()), 0);
    for round in 0..5000 {
        let burst = if round % 500 == 499 { 2000 } else { 1 };
        (0..burst).for_each(|_| stream.submit(()).unwrap());
        submitted += burst;
        let began = std::time::Instant::now();
        while delivered.get() < submitted {
            assert!(began.elapsed() < PATIENCE, "round {round}");
            std::thread::yield_now();
        }
        spin(std::time::Duration::from_nanos(round * 37 % 10_000));
    }
}
