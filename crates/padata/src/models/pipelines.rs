//! Whole pipelines. A lost wake-up shows as a deadlock, because no model thread ever times out.

use super::{Item, Items, check};
use crate::flow::Role;
use crate::{Control, FinishError, Instance, Pipeline, Stream, SubmitError, Token};
use cpukit::affinity;
use loom::sync::mpsc;
use loom::thread;

/// Starts with the workers asleep. How they get there is not what these models are about.
pub(super) fn instance(threads: usize) -> Instance {
    loom::stop_exploring();
    let instance = Instance::builder().threads(threads).build().unwrap();
    while instance.stats().idle_threads < threads {
        thread::yield_now();
    }
    loom::explore();
    instance
}

/// The rest of the model runs in one order only.
pub(super) fn race_is_over() {
    loom::stop_exploring();
}

/// A stream that only workers serve, so that no caller can make up for a lost wake-up.
fn collecting(instance: &Instance, window: usize) -> Stream<Item, Vec<u64>> {
    let pipeline = Pipeline::new(|item| item)
        .on(instance)
        .window(window)
        .unwrap()
        .workers_only();
    pipeline.fold(Vec::new(), |seen, mut item: Item| seen.push(item.value()))
}

/// The same, for a caller that walks away: any wait on the stream would call a worker again.
fn sending(instance: &Instance, window: usize) -> (Stream<Item>, impl Fn() -> u64 + use<>) {
    let (sender, results) = mpsc::channel();
    let pipeline = Pipeline::new(|item| item)
        .on(instance)
        .window(window)
        .unwrap();
    let stream = pipeline.stream(move |mut item: Item| sender.send(item.value()).unwrap());
    (stream, move || results.recv().unwrap())
}

pub(super) type Call = Box<dyn FnOnce() + Send>;

/// Returns once `submit` has put two items on two workers, which then finish them in a race.
fn race_two_items(mut submit: impl FnMut(Call)) {
    loom::stop_exploring();
    let gates = [(); 2].map(|()| {
        let ((arrive, arrived), (open, gate)) = (mpsc::channel(), mpsc::channel());
        submit(Box::new(move || {
            arrive.send(()).map(|()| gate.recv().unwrap()).unwrap()
        }));
        arrived.recv().unwrap();
        open
    });
    gates.iter().for_each(|open| open.send(()).unwrap());
    loom::explore();
}

#[test]
fn submit_against_a_worker_going_to_sleep() {
    check(Some(3), || {
        let (items, (mut stream, next)) = (Items::default(), sending(&instance(1), 2));
        (0..2).for_each(|n| stream.submit(items.make(n)).unwrap());
        assert_eq!([next(), next()], [0, 1]);
        race_is_over();
        drop(stream);
        items.assert_all_dropped();
    });
}

#[test]
fn a_full_window_against_its_wake_up() {
    check(Some(2), || {
        let (items, mut stream) = (Items::default(), collecting(&instance(1), 1));
        (0..2).for_each(|n| stream.submit(items.make(n)).unwrap());
        stream.flush().unwrap();
        race_is_over();
        assert_eq!(stream.finish().unwrap(), [0, 1]);
    });
}

#[test]
fn two_workers_finish_in_either_order() {
    check(Some(2), || {
        let (sender, results) = mpsc::channel();
        let stage = |(n, call): (u32, Call)| (call(), n).1;
        let pipeline = Pipeline::new(stage).on(&instance(2)).window(2).unwrap();
        let (mut stream, mut numbers) = (pipeline.stream(move |n| sender.send(n).unwrap()), 0..);
        race_two_items(|call| stream.submit((numbers.next().unwrap(), call)).unwrap());
        assert_eq!([results.recv(), results.recv()], [Ok(0), Ok(1)]);
        race_is_over();
    });
}

/// The first item cannot finish until the second has started.
#[test]
fn an_item_gets_a_second_worker_while_the_first_is_stuck() {
    check(Some(2), || {
        let ((open, gate), (pass, passed)) = (mpsc::channel(), mpsc::channel());
        let stage = |call: Call| call();
        let mut stream = Pipeline::new(stage)
            .on(&instance(2))
            .window(2)
            .unwrap()
            .workers_only()
            .stream(drop);
        stream
            .submit(Box::new(move || pass.send(gate.recv().unwrap()).unwrap()))
            .unwrap();
        stream
            .submit(Box::new(move || open.send(1).unwrap()))
            .unwrap();
        assert_eq!(passed.recv(), Ok(1));
        race_is_over();
    });
}

#[test]
fn a_helping_submitter_against_a_worker() {
    check(Some(2), || {
        let (items, (mut stream, next)) = (Items::default(), sending(&instance(1), 2));
        (0..3).for_each(|n| stream.submit(items.make(n)).unwrap());
        assert_eq!([next(), next(), next()], [0, 1, 2]);
        race_is_over();
    });
}

/// The consumer may hold the only lane when the second item arrives. It then walks away.
#[test]
fn a_helping_consumer_passes_on_what_it_leaves() {
    check(Some(1), || {
        let (instance, (report, second_ran)) = (instance(1), mpsc::channel());
        let (feeders, consumer) = (instance.pool.feeders.clone(), thread::current().id());
        let outlast_feeder = move || {
            while thread::current().id() == consumer && feeders.load() != (1, 0) {
                thread::yield_now();
            }
        };
        let calls: [Call; 2] = [
            Box::new(outlast_feeder),
            Box::new(move || report.send(()).unwrap()),
        ];
        let pipeline = Pipeline::new(|call: Call| call())
            .on(&instance)
            .window(4)
            .unwrap();
        let mut results = pipeline.ordered_map(calls);
        assert_eq!(results.next(), Some(()));
        assert_eq!(second_ran.recv(), Ok(()));
        race_is_over();
    });
}

#[test]
fn close_against_submit() {
    check(Some(2), || {
        let (items, mut stream) = (Items::default(), collecting(&instance(1), 1));
        let (submitter, made) = (stream.submitter(), items.clone());
        let racing = thread::spawn(move || {
            let accepted =
                |&n: &u64| !matches!(submitter.submit(made.make(n)), Err(SubmitError::Stopped(_)));
            (0..2).take_while(accepted).collect::<Vec<_>>()
        });
        assert_eq!(stream.finish().unwrap(), racing.join().unwrap());
        items.assert_all_dropped();
    });
}

#[test]
fn cancel_against_a_running_item() {
    check(Some(2), || {
        let (items, mut stream) = (Items::default(), collecting(&instance(1), 2));
        (0..2).for_each(|n| stream.submit(items.make(n)).unwrap());
        stream.control().cancel();
        let (seen, ended) = stream.finish_with_state();
        assert!([0, 1].starts_with(&seen) && ended == Err(FinishError::Cancelled));
        items.assert_all_dropped();
    });
}

#[test]
fn a_flush_succeeds_only_if_its_item_was_delivered() {
    check(Some(2), || {
        let (items, mut stream) = (Items::default(), collecting(&instance(1), 1));
        let control = stream.control();
        stream.submit(items.make(0)).unwrap();
        let cancelling = thread::spawn(move || control.cancel());
        let flushed = stream.flush();
        race_is_over();
        cancelling.join().unwrap();
        assert!(flushed.is_err() || stream.finish_with_state().0 == [0]);
    });
}

/// The sink drops the only handle, so whichever thread leaves last must drop the sink.
#[test]
fn the_last_callback_frees_the_stream() {
    struct Announce(mpsc::Sender<()>);
    impl Drop for Announce {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
        }
    }
    check(Some(1), || {
        let (items, instance) = (Items::default(), instance(2));
        let ((give, handles), (announce, sink_dropped)) = (mpsc::channel(), mpsc::channel());
        let state = (items.make(0), Announce(announce));
        let sink = move |(state, _): &mut (Item, Announce), ()| {
            drop::<Option<Stream<Call, _>>>(handles.recv().unwrap());
            state.value();
        };
        let mut stream = Pipeline::new(|call: Call| call())
            .on(&instance)
            .window(2)
            .unwrap()
            .fold(state, sink);
        race_two_items(|call| stream.submit(call).unwrap());
        [None, Some(stream)]
            .into_iter()
            .for_each(|handle| give.send(handle).ok().unwrap());
        sink_dropped.recv().unwrap();
        race_is_over();
        items.assert_all_dropped();
    });
}

/// The consumer takes the first result and walks away, while the worker finds the second item held
/// back by that result's weight.
#[test]
fn a_held_back_item_against_the_consumer() {
    check(Some(2), || {
        let instance = instance(1);
        loom::stop_exploring();
        let ((open, gate), (report, second_ran)) = (mpsc::channel(), mpsc::channel());
        let calls: [Call; 2] = [
            Box::new(move || gate.recv().unwrap()),
            Box::new(move || report.send(()).unwrap()),
        ];
        let pipeline = Pipeline::new(|call: Call| call())
            .on(&instance)
            .window(4)
            .unwrap()
            .workers_only();
        let mut results = pipeline
            .output_weight(1, |()| 1)
            .unwrap()
            .ordered_map(calls);
        assert!(results.try_next().is_err());
        while instance.pool.feeders.load() != (1, 0) {
            thread::yield_now();
        }
        open.send(()).unwrap();
        loom::explore();
        assert_eq!(results.next(), Some(()));
        assert_eq!(second_ran.recv(), Ok(()));
        race_is_over();
    });
}

#[test]
fn a_consumer_against_its_feeder_and_a_worker() {
    check(Some(1), || {
        let (items, instance) = (Items::default(), instance(1));
        let made = items.clone();
        let pipeline = Pipeline::new(|mut item: Item| item.value())
            .on(&instance)
            .window(2)
            .unwrap();
        let mut results = pipeline.ordered_map((0..2).map(move |n| made.make(n)));
        assert!(results.by_ref().take(2).eq(0..2));
        race_is_over();
        assert_eq!(results.next(), None);
        items.assert_all_dropped();
    });
}

#[test]
fn a_consumer_against_the_end_of_its_source() {
    check(Some(2), || {
        let pipeline = Pipeline::new(|()| ()).on(&instance(1)).window(1).unwrap();
        let mut results = pipeline.ordered_map(std::iter::from_fn(|| None));
        // This leaves the reading to the feeder.
        let _ = results.try_next();
        assert_eq!(results.next(), None);
        race_is_over();
    });
}

#[test]
fn a_scope_outlasts_its_feeder() {
    check(Some(2), || {
        let (items, instance) = (Items::default(), instance(1));
        let mut borrowed = items.make(0);
        crate::scope(|scope| {
            let source = std::iter::repeat_with(|| borrowed.value());
            let pipeline = Pipeline::new(|n| n)
                .on(&instance)
                .window(1)
                .unwrap()
                .in_scope(scope);
            let mut results = pipeline.ordered_map(source);
            let _ = results.try_next();
        });
        borrowed.value();
        race_is_over();
    });
}

/// The token for the first item is completed while the serial set moves to the other CPU.
#[test]
fn the_cpu_set_changes_with_a_token_outstanding() {
    check(Some(2), || {
        loom::stop_exploring();
        let instance = Instance::builder()
            .threads(1)
            .parallel_cpus([0])
            .serial_cpus([0])
            .build()
            .unwrap();
        let (give, tokens) = mpsc::channel();
        let give = std::sync::Mutex::new(Some(give));
        let stage = move |n: u64, token: Token<u64>| match give.lock().unwrap().take() {
            Some(give) => give.send(token).unwrap(),
            None => token.complete(n),
        };
        let sink = |seen: &mut Vec<_>, n: Result<u64, _>| {
            seen.push((n.unwrap(), affinity::current().unwrap()))
        };
        let mut stream = Pipeline::deferred(stage)
            .on(&instance)
            .window(2)
            .unwrap()
            .fold(Vec::new(), sink);
        stream.submit(0).unwrap();
        let token = tokens.recv().unwrap();
        while instance.stats().idle_threads == 0 {
            thread::yield_now();
        }
        loom::explore();
        let completer = thread::spawn(move || token.complete(0));
        instance.set_serial_cpus([1]).unwrap();
        stream.submit(1).unwrap();
        stream.flush().unwrap();
        race_is_over();
        let seen = stream.finish().unwrap();
        completer.join().unwrap();
        assert!(seen.len() == 2 && seen[0].0 == 0 && seen[0].1.len() == 1);
        assert_eq!(seen[1], (1, [1].into()));
    });
}

/// The first item's worker is still entitled to deliver under the old sets.
#[test]
fn an_item_submitted_after_a_change_is_delivered_in_the_new_set() {
    check(Some(1), || {
        let (instance, (sender, places)) = (instance(2), mpsc::channel());
        let pipeline = Pipeline::new(|call: Call| call())
            .on(&instance)
            .window(2)
            .unwrap();
        let mut stream =
            pipeline.stream(move |()| sender.send(affinity::current().unwrap()).unwrap());
        race_two_items(|call| {
            if stream.stats().submitted == 1 {
                instance.set_serial_cpus([1]).unwrap();
            }
            stream.submit(call).unwrap();
        });
        places.recv().unwrap();
        assert_eq!(places.recv().unwrap(), [1].into());
        race_is_over();
    });
}

#[test]
fn an_item_submitted_after_a_change_runs_in_the_new_set() {
    check(Some(2), || {
        let instance = Instance::builder()
            .threads(1)
            .parallel_cpus([0])
            .build()
            .unwrap();
        let pipeline = Pipeline::new(|()| affinity::current().unwrap())
            .on(&instance)
            .window(2)
            .unwrap();
        let mut stream = pipeline.fold(Vec::new(), Vec::push);
        stream.submit(()).unwrap();
        instance.set_parallel_cpus([1]).unwrap();
        stream.submit(()).unwrap();
        assert_eq!(stream.finish().unwrap()[1], [1].into());
    });
}

/// The producer stops announcing and publishes an item, while the monitor tries to end its watch.
/// Then the monitor ticks on, if it is still watching.
#[test]
fn an_unannounced_item_is_found_by_the_monitor() {
    check(Some(3), || {
        let (items, instance) = (Items::default(), instance(1));
        let monitor = instance.pool.monitor.clone();
        monitor.enable_by_hand();
        let (mut stream, next) = sending(&instance, 2);
        let Control(flow) = stream.control();
        flow.ensure_watched();
        let racing = monitor.clone();
        let racing = thread::spawn(move || racing.tick_by_hand());
        // Without a seat or a worker, the producer would go back to announcing.
        flow.take_seat(Role::Producer);
        flow.stop_announcing();
        stream.submit(items.make(0)).unwrap();
        racing.join().unwrap();
        race_is_over();
        (0..3).for_each(|_| monitor.tick_by_hand());
        assert_eq!(next(), 0);
    });
}

/// The second item cannot finish until the third has started, and they may share a batch.
#[test]
fn a_stuck_batch_is_split_by_the_monitor() {
    check(Some(1), || {
        let instance = instance(2);
        instance.pool.monitor.enable_by_hand();
        let ((open, gate), (report, reports)) = (mpsc::channel(), mpsc::channel());
        let stage = |call: Call| call();
        let mut stream = Pipeline::new(stage)
            .on(&instance)
            .window(8)
            .unwrap()
            .workers_only()
            .stream(drop);
        stream.submit(Box::new(|| ())).unwrap();
        stream.flush().unwrap();
        stream.control().0.ensure_watched();
        let stuck = move || {
            (
                report.send("stuck").unwrap(),
                report.send(gate.recv().unwrap()).unwrap(),
            )
                .0
        };
        stream.submit(Box::new(stuck)).unwrap();
        stream
            .submit(Box::new(move || open.send("freed").unwrap()))
            .unwrap();
        assert_eq!(reports.recv(), Ok("stuck"));
        instance.pool.monitor.tick_by_hand();
        assert_eq!(reports.recv(), Ok("freed"));
        race_is_over();
    });
}
