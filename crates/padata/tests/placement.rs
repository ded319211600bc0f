//! CPU sets and pinning. With one CPU the sets coincide, and these check only order and progress.

#![cfg(all(target_os = "linux", not(portable)))]

mod common;

use common::linux::{affinity, pin_this_thread};
use common::*;
use padata::{Instance, Pipeline};
use std::collections::BTreeSet;
use std::thread;

fn first_and_last_cpu() -> [usize; 2] {
    [affinity()[0], affinity().pop().unwrap()]
}

/// With the `numa` feature, a worker may keep to one node.
#[track_caller]
fn assert_unconfined(worker: &[usize], everywhere: &[usize]) {
    assert!(worker == everywhere || (cfg!(feature = "numa") && worker.len() > 1));
}

/// Each item names the CPUs that its two stages must be confined to.
fn checking_stream(instance: &Instance) -> padata::Stream<(u64, Vec<usize>, Vec<usize>), u64> {
    let confined = |allowed: &[usize]| matches!(affinity()[..], [cpu] if allowed.contains(&cpu));
    let parallel = move |item: (u64, Vec<usize>, Vec<usize>)| (assert!(confined(&item.1)), item).1;
    Pipeline::new(parallel)
        .on(instance)
        .fold(0, move |next, (n, _, serial)| {
            assert!(n == *next && confined(&serial));
            *next += 1;
        })
}

#[test]
fn each_stage_stays_in_its_set_wherever_the_caller_is() {
    let [parallel, serial] = first_and_last_cpu();
    let instance = Instance::builder()
        .parallel_cpus([parallel])
        .serial_cpus([serial])
        .build()
        .unwrap();
    assert_eq!(instance.threads(), 1);
    for caller in [None, Some(parallel), Some(serial)] {
        let mut stream = checking_stream(&instance);
        let run = move || {
            caller.into_iter().for_each(pin_this_thread);
            (0..10_000).for_each(|n| stream.submit((n, vec![parallel], vec![serial])).unwrap());
            stream.finish()
        };
        assert_eq!(thread::spawn(run).join().unwrap(), Ok(10_000));
    }
    assert!(
        Pipeline::new(|_| affinity())
            .on(&instance)
            .ordered_map(0..10_000)
            .all(|cpus| cpus == [parallel])
    );
}

#[test]
fn sets_change_under_load_with_order_kept() {
    let cpus = first_and_last_cpu();
    let instance = Instance::builder()
        .threads(3)
        .parallel_cpus([cpus[0]])
        .serial_cpus([cpus[0]])
        .build()
        .unwrap();
    let mut stream = checking_stream(&instance);
    pin_this_thread(cpus[0]);
    for round in 0..40 {
        let (parallel, serial) = (cpus[round % 2], cpus[round / 2 % 2]);
        instance.set_parallel_cpus([parallel]).unwrap();
        instance.set_serial_cpus([serial]).unwrap();
        let first = round as u64 * 600;
        (first..first + 300)
            .for_each(|n| stream.submit((n, vec![parallel], vec![serial])).unwrap());
        stream.flush().unwrap();
        // These are in flight during the next change.
        (first + 300..first + 600)
            .for_each(|n| stream.submit((n, cpus.into(), cpus.into())).unwrap());
    }
    assert_eq!(stream.finish(), Ok(40 * 600));
}

#[test]
fn a_change_ends_direct_calls_on_a_caller_outside_the_set() {
    let (instance, [cpu, _]) = (instance(1), first_and_last_cpu());
    let mut stream = instance.stream(
        move |check: bool| assert!(!check || affinity() == [cpu]),
        drop,
    );
    (0..5 * MANY).for_each(|_| stream.submit(false).unwrap());
    instance.set_parallel_cpus([cpu]).unwrap();
    (0..1_000).for_each(|_| stream.submit(true).unwrap());
    stream.finish().unwrap();
}

#[test]
fn pinned_workers_have_a_cpu_each() {
    let instance = Instance::builder().pinned(true).build().unwrap();
    let (threads, arrived, all_here) = (instance.threads(), Counter::default(), Gate::default());
    let meet = move |_| {
        (
            if arrived.add() == threads {
                all_here.open()
            } else {
                all_here.pass()
            },
            affinity(),
        )
            .1
    };
    let places: BTreeSet<_> = Pipeline::new(meet)
        .on(&instance)
        .ordered_map(0..2_000)
        .collect();
    assert_eq!(
        places,
        affinity()
            .into_iter()
            .take(threads)
            .map(|cpu| vec![cpu])
            .collect()
    );
}

#[test]
fn the_default_thread_count_follows_affinity_and_the_parallel_set() {
    let (everywhere, instance) = (affinity(), Instance::builder().build().unwrap());
    let usual = thread::available_parallelism().unwrap().get();
    assert_eq!(instance.threads(), usual);
    instance.set_parallel_cpus([everywhere[0]]).unwrap();
    assert_eq!(instance.threads(), 1);
    eventually(|| instance.stats().idle_threads == 1);
    instance.set_parallel_cpus(everywhere.clone()).unwrap();
    assert_eq!(instance.threads(), usual);
    assert!(
        Pipeline::new(|n| n)
            .on(&instance)
            .workers_only()
            .ordered_map(0..1_000)
            .eq(0..1_000)
    );

    pin_this_thread(everywhere[0]);
    assert_eq!(Instance::builder().build().unwrap().threads(), 1);
}

#[test]
fn streams_chain_when_every_thread_of_both_sets_is_waiting() {
    let [parallel, serial] = first_and_last_cpu();
    let instance = Instance::builder()
        .threads(1)
        .parallel_cpus([parallel])
        .serial_cpus([serial])
        .build()
        .unwrap();
    let mut last = checking_stream(&instance);
    let (from_stage, from_sink) = (last.submitter(), checking_stream(&instance));
    let item = move |n| (n, vec![parallel], vec![serial]);
    let mut first = Pipeline::new(move |n| (from_stage.submit(item(n)).unwrap(), n).1)
        .on(&instance)
        .fold(from_sink, move |next, n| next.submit(item(n)).unwrap());
    (0..3_000).for_each(|n| first.submit(n).unwrap());
    assert_eq!(
        (first.finish().unwrap().finish(), last.finish()),
        (Ok(3_000), Ok(3_000))
    );
}

#[test]
fn a_cpu_that_is_not_there_is_refused_and_changes_nothing() {
    let instance = instance(1);
    for cpus in [vec![1023], vec![affinity()[0], 1023]] {
        let message = instance.set_parallel_cpus(cpus).unwrap_err().to_string();
        assert_eq!(
            message,
            "`parallel_cpus` names CPU 1023, which this process cannot use"
        );
    }
    let places = Pipeline::new(|()| affinity()).on(&instance).workers_only();
    assert_unconfined(&places.ordered_map([()]).next().unwrap(), &affinity());
}

#[test]
fn a_busy_handle_can_move_to_a_thread_outside_the_set() {
    let [inside, outside] = first_and_last_cpu();
    let instance = Instance::builder().parallel_cpus([inside]).build().unwrap();
    let mut stream = instance.stream(
        move |check: bool| assert!(!check || affinity() == [inside]),
        drop,
    );
    for _ in 0..20 {
        pin_this_thread(inside);
        (0..MANY / 10).for_each(|_| stream.submit(false).unwrap());
        pin_this_thread(outside);
        (0..10).for_each(|_| stream.submit(true).unwrap());
    }
    stream.finish().unwrap();
}

#[test]
fn chains_nest_on_pinned_workers_while_the_set_changes() {
    let (cpus, instance) = (
        first_and_last_cpu(),
        Instance::builder().pinned(true).build().unwrap(),
    );
    let chain = |n: usize| {
        let first = Pipeline::new(|m| m).on(&instance).ordered_map(0..100);
        let mut second = Pipeline::new(|m| m).on(&instance).ordered_map(first);
        assert_eq!(second.next(), Some(0));
        instance.set_parallel_cpus([cpus[n % 2]]).unwrap();
        second.count()
    };
    let outer = Pipeline::new(chain).on(&instance);
    assert!(padata::scope(|scope| outer
        .in_scope(scope)
        .ordered_map(0..20)
        .eq([99; 20])));
}

/// No other test in this file uses the global instance.
#[test]
fn a_pinned_first_caller_does_not_confine_the_global_instance() {
    let (everywhere, usual) = (affinity(), thread::available_parallelism().unwrap().get());
    pin_this_thread(everywhere[0]);
    assert_eq!(Instance::global().threads(), usual);
    let places = Pipeline::new(|()| affinity()).workers_only();
    assert_unconfined(&places.ordered_map([()]).next().unwrap(), &everywhere);
}
