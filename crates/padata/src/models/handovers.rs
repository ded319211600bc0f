//! Fences that a whole pipeline hides, because some later step looks again. Each model leaves that step out.

use super::pipelines::{instance, race_is_over};
use super::{Item, Items, check};
use crate::flow::{Attention, Cause};
use crate::intake::Producer;
use crate::raw::outputs::Reader;
use crate::{Control, Instance, Pipeline};
use loom::sync::mpsc;
use loom::thread;
use std::sync::{Arc, Mutex};

/// A pipeline with no handle, whose first item has run. The closure waits until the next has.
fn bare(instance: &Instance, is_weighed: bool) -> (Producer<()>, Reader<()>, impl Fn() + use<>) {
    let (report, reports) = mpsc::channel();
    let report = Mutex::new(report);
    let mut pipeline = Pipeline::new(move |()| report.lock().unwrap().send(()).unwrap())
        .on(instance)
        .window(4)
        .unwrap();
    if is_weighed {
        pipeline = pipeline.output_weight(1, |()| 1).unwrap();
    }
    let (mut launched, reader) = pipeline.launch_for_consumer();
    assert!(launched.producer.try_push(()).is_ok());
    reports.recv().unwrap();
    (launched.producer, reader, move || reports.recv().unwrap())
}

fn await_sleep(instance: &Instance) {
    while instance.stats().idle_threads == 0 {
        thread::yield_now();
    }
}

fn end(producer: &Producer<()>) {
    producer.flow().cancel();
    producer.flow().tear_down();
}

#[test]
fn an_item_for_the_caller_against_a_worker_leaving() {
    check(Some(2), || {
        let instance = instance(1);
        let (mut producer, _reader, has_run) = bare(&instance, false);
        producer.push_for_self(());
        producer.flow().call_worker();
        has_run();
        race_is_over();
        end(&producer);
    });
}

fn against_the_end_of_the_watch(publish: fn(&mut Producer<()>)) {
    check(Some(2), move || {
        let instance = instance(1);
        loom::stop_exploring();
        let monitor = instance.pool.monitor.clone();
        monitor.enable_by_hand();
        let (mut producer, _reader, has_run) = bare(&instance, false);
        await_sleep(&instance);
        producer.flow().attention.clear(Attention::ANNOUNCE);
        producer.flow().ensure_watched();
        loom::explore();
        let racing = monitor.clone();
        let racing = thread::spawn(move || racing.tick_by_hand());
        publish(&mut producer);
        racing.join().unwrap();
        race_is_over();
        (0..3).for_each(|_| monitor.tick_by_hand());
        has_run();
        end(&producer);
    });
}

#[test]
fn a_push_against_the_end_of_the_watch() {
    against_the_end_of_the_watch(|producer| producer.push(()));
}

#[test]
fn a_run_of_pushes_against_the_end_of_the_watch() {
    against_the_end_of_the_watch(|producer| {
        let mut item = Some(());
        producer.extend(|| item.take());
        item.into_iter().for_each(|item| producer.push(item));
    });
}

#[test]
fn an_item_that_finds_the_budget_spent_against_the_head_moving() {
    check(Some(2), || {
        let instance = instance(1);
        loom::stop_exploring();
        let (mut producer, mut reader, has_run) = bare(&instance, true);
        let flow = producer.flow().clone();
        await_sleep(&instance);
        loom::explore();
        let consumer = thread::spawn(move || {
            reader.scan(1);
            reader.deliver(|_| true, |_, ()| (), |_| ());
            flow.head_moved();
            reader
        });
        producer.push(());
        let _reader = consumer.join().unwrap();
        has_run();
        race_is_over();
        end(&producer);
    });
}

/// Nothing but the flag tells the owner that the sink has been dropped.
#[test]
fn abandoning_against_the_last_delivery() {
    struct Borrower(Arc<Mutex<Item>>);
    impl Drop for Borrower {
        fn drop(&mut self) {
            self.0.lock().unwrap().value();
        }
    }
    check(Some(2), || {
        let lent = Arc::new(Mutex::new(Items::default().make(0)));
        let pipeline = Pipeline::new(|()| ()).on(&instance(1)).window(1).unwrap();
        let borrower = Borrower(lent.clone());
        let mut stream = pipeline.stream(move |()| _ = &borrower);
        let Control(flow) = stream.control();
        stream.submit(()).unwrap();
        flow.stop(1, Cause::Closed);
        flow.abandon();
        while !flow.is_torn_down() {
            thread::yield_now();
        }
        lent.lock().unwrap().value();
        race_is_over();
    });
}
