//! Threads that wait in one pipeline's stage for another pipeline, which needs those very threads.

use super::check;
use super::pipelines::{Call, instance, race_is_over};
use crate::{Instance, Pipeline, Token};
use loom::sync::mpsc;

/// The only serial thread is in the first stream's sink, and the second's hand-off is queued behind it.
fn a_sink_waits_for_room(earlier_items: usize) {
    check(Some(2), move || {
        loom::stop_exploring();
        let builder = Instance::builder()
            .threads(1)
            .parallel_cpus([0])
            .serial_cpus([1]);
        let (instance, (report, reports)) = (builder.build().unwrap(), mpsc::channel());
        let mut second = Pipeline::new(|()| ())
            .on(&instance)
            .window(1)
            .unwrap()
            .stream(drop);
        let submitter = second.submitter();
        let mut first = Pipeline::new(|()| ())
            .on(&instance)
            .window(1)
            .unwrap()
            .stream(move |()| {
                (0..earlier_items).for_each(|_| submitter.submit(()).unwrap());
                loom::explore();
                submitter.submit(()).unwrap();
                race_is_over();
                report.send(()).unwrap();
            });
        first.submit(()).unwrap();
        reports.recv().unwrap();
    });
}

#[test]
fn a_sink_that_waits_for_room_against_the_first_hand_off() {
    a_sink_waits_for_room(1);
}

#[test]
fn a_sink_that_waits_for_room_delivers_each_result_itself() {
    a_sink_waits_for_room(2);
}

/// The only worker is in the first stream's stage, and waits behind an item that has just called for it.
#[test]
fn a_stage_that_waits_for_room_against_a_call_for_a_worker() {
    check(Some(2), || {
        let instance = instance(1);
        loom::stop_exploring();
        let ((report, reports), (open, gate)) = (mpsc::channel(), mpsc::channel());
        let stream = |stage| {
            Pipeline::new(stage)
                .workers_only()
                .on(&instance)
                .window(1)
                .unwrap()
                .stream(drop)
        };
        let run = |call: Call| call();
        let (mut first, mut second) = (stream(run), stream(run));
        let submitter = second.submitter();
        let waiting = move || {
            report.send(()).unwrap();
            gate.recv().unwrap();
            submitter.submit(Box::new(|| ())).unwrap();
            report.send(()).unwrap();
        };
        first.submit(Box::new(waiting)).unwrap();
        reports.recv().unwrap();
        loom::explore();
        open.send(()).unwrap();
        let _ = second.try_submit(Box::new(|| ()));
        reports.recv().unwrap();
        race_is_over();
    });
}

/// Each token asks for a hand-off, as the serial thread is letting go of the last.
#[test]
fn a_token_against_the_end_of_a_hand_off() {
    check(Some(3), || {
        let instance = instance(1);
        loom::stop_exploring();
        let ((give, tokens), (report, reports)) = (mpsc::channel(), mpsc::channel());
        let give = std::sync::Mutex::new(give);
        let stage = move |(), token: Token<()>| give.lock().unwrap().send(token).unwrap();
        let pipeline = Pipeline::deferred(stage).on(&instance).window(2).unwrap();
        let mut stream = pipeline.stream(move |result| report.send(result).unwrap());
        let tokens = [(); 2].map(|()| (stream.submit(()).unwrap(), tokens.recv().unwrap()).1);
        while instance.stats().idle_threads == 0 {
            loom::thread::yield_now();
        }
        loom::explore();
        tokens.into_iter().for_each(|token| token.complete(()));
        assert_eq!([reports.recv(), reports.recv()], [Ok(Ok(())); 2]);
        race_is_over();
    });
}
