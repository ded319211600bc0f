//! What needs eight CPUs on two nodes, and root. `cargo xtask vm-test` runs these.

#![cfg(target_os = "linux")]

mod common;

use common::linux::*;
use common::*;
use padata::{Instance, Pipeline, Stream};
use std::thread;

/// The affinity of each worker, while as many as the meeting asks for are in an item together.
fn places(stream: &mut Stream<Box<dyn FnOnce() + Send>, ()>, workers: usize) -> Vec<Vec<usize>> {
    let (all_here, (sender, seen)) = (Gate::default(), std::sync::mpsc::channel());
    let mut places = Vec::new();
    for _ in 0..workers {
        let (sender, all_here) = (sender.clone(), all_here.clone());
        let item = move || _ = (sender.send(affinity()), all_here.pass());
        assert!(stream.submit(Box::new(item)).is_ok());
        places.push(seen.recv_timeout(PATIENCE).unwrap());
    }
    all_here.open();
    stream.flush().unwrap();
    places.sort();
    places
}

fn stream(instance: &Instance) -> Stream<Box<dyn FnOnce() + Send>, ()> {
    let pipeline = Pipeline::new(|item: Box<dyn FnOnce() + Send>| item());
    pipeline.on(instance).workers_only().stream(drop)
}

fn wait_until_idle(instance: &Instance) {
    eventually(|| instance.stats().idle_threads == instance.threads());
}

#[test]
#[ignore = "needs the guest"]
fn workers_prefer_the_submitters_node_until_it_is_full() {
    Guest::test(|guest| {
        let instance = instance(8);
        let mut stream = stream(&instance);
        for node in [1, 0] {
            pin_this_thread(guest.cpus_of(node)[0]);
            wait_until_idle(&instance);
            assert_eq!(places(&mut stream, 3), vec![guest.cpus_of(node); 3]);
            wait_until_idle(&instance);
            let mut expected =
                [vec![guest.cpus_of(node); 3], vec![Vec::from_iter(0..8); 5]].concat();
            expected.sort();
            assert_eq!(places(&mut stream, 8), expected);
        }
    });
}

#[test]
#[ignore = "needs the guest"]
fn the_preference_stays_inside_the_parallel_set_and_spares_pinned_workers() {
    Guest::test(|_| {
        let instance = Instance::builder().parallel_cpus(2..7).build().unwrap();
        let pinned = Instance::builder()
            .parallel_cpus(0..3)
            .pinned(true)
            .build()
            .unwrap();
        pin_this_thread(7);
        assert_eq!(places(&mut stream(&instance), 2), [[4, 5, 6]; 2]);
        instance.set_parallel_cpus(0..3).unwrap();
        assert_eq!(places(&mut stream(&instance), 3), [[0, 1, 2]; 3]);
        assert_eq!(places(&mut stream(&pinned), 3), [[0], [1], [2]]);
    });
}

#[test]
#[ignore = "needs the guest"]
fn each_stage_stays_in_its_set_with_order_kept_while_a_cpu_goes_offline() {
    Guest::test(|guest| {
        let instance = Instance::builder()
            .parallel_cpus(1..6)
            .serial_cpus(6..8)
            .build()
            .unwrap();
        let within =
            |set: std::ops::Range<usize>| assert!(affinity().iter().all(|cpu| set.contains(cpu)));
        let mut stream = Pipeline::new(move |n| (within(1..6), n).1)
            .on(&instance)
            .fold(0, move |next, n| {
                within(6..8);
                assert_eq!(n, *next);
                *next += 1;
            });
        let mut submit =
            |numbers: std::ops::Range<u32>| numbers.for_each(|n| stream.submit(n).unwrap());
        submit(0..2000);
        guest.without_cpu(3, || {
            submit(2000..4000);
            let refusal = instance.set_parallel_cpus(1..6).unwrap_err().to_string();
            assert_eq!(
                refusal,
                "`parallel_cpus` names CPU 3, which this process cannot use"
            );
        });
        submit(4000..6000);
        assert_eq!(stream.finish(), Ok(6000));
    });
}

#[test]
#[ignore = "needs the guest"]
fn the_default_thread_count_follows_the_cgroup() {
    Guest::test(|guest| {
        let (set, threads) = (guest.enter_cgroup(), || {
            Instance::builder().build().unwrap().threads()
        });
        assert_eq!(threads(), 8);
        set("cpuset.cpus", "2-6");
        assert_eq!(thread::spawn(threads).join().unwrap(), 5);
        set("cpu.max", "250000 100000");
        assert_eq!(threads(), 2);
    });
}
