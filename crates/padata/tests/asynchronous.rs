//! The `futures` feature, under tokio.

mod common;

use common::*;
use futures_util::{StreamExt as _, stream};
use padata::{FinishError, Pipeline, StreamExt as _, SubmitError};
use std::panic::AssertUnwindSafe;
use std::thread;
use tokio::sync::mpsc;
use tokio::time::timeout;

fn on_a_worker<T>(item: T) -> T {
    assert!(thread::current().name().unwrap().starts_with("padata-"));
    item
}

#[tokio::test]
async fn a_map_keeps_order_and_runs_only_on_workers() {
    let results: Vec<_> = stream::iter(0..MANY)
        .ordered_map(on_a_worker)
        .collect()
        .await;
    assert!(results.into_iter().eq(0..MANY));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_map_delivers_while_its_source_is_pending() {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let mut results =
        stream::poll_fn(move |context| receiver.poll_recv(context)).ordered_map(on_a_worker);
    let task = tokio::spawn(async move {
        for n in 0..500 {
            sender.send(n).unwrap();
            assert_eq!(timeout(PATIENCE, results.next()).await, Ok(Some(n)));
        }
        assert!(timeout(A_MOMENT, results.next()).await.is_err());
        drop(sender);
        results.next().await
    });
    assert_eq!(task.await.unwrap(), None);
}

#[tokio::test]
async fn a_map_takes_weights_and_raises_panics_in_their_place() {
    for from_source in [false, true] {
        let fault = move |n: usize, here: bool| if n == 50 && here { raise(n) } else { n };
        let pipeline = Pipeline::new(move |n| fault(n, !from_source))
            .input_weight(20, |&n| n)
            .unwrap();
        let results =
            pipeline.ordered_map_async(stream::iter(0..100).map(move |n| fault(n, from_source)));
        let seen: Vec<_> = AssertUnwindSafe(results)
            .catch_unwind()
            .map(Result::ok)
            .collect()
            .await;
        assert!(seen.into_iter().eq((0..50).map(Some).chain([None])));
    }
}

#[tokio::test]
async fn dropping_a_map_does_not_wait_for_a_running_item() {
    let (ledger, gate) = (Ledger::default(), Gate::default());
    let held = gate.clone();
    let source = stream::iter(0..).map(|n| ledger.track(n));
    let mut results = source.ordered_map(move |item| (held.pass(), item.successor()));
    assert!(timeout(A_MOMENT, results.next()).await.is_err());
    drop(results);
    gate.open();
    eventually(|| ledger.each_dropped_once());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_submit_without_running_stages() {
    let mut stream =
        Pipeline::new(on_a_worker).fold(Vec::new(), |seen, item| seen.push(on_a_worker(item)));
    let tasks = [0, 1, 2].map(|id| {
        let submitter = stream.submitter();
        tokio::spawn(async move {
            for n in 0..20_000 {
                submitter.submit_async((id, n)).await.unwrap();
            }
        })
    });
    for task in tasks {
        task.await.unwrap();
    }
    stream.flush_async().await.unwrap();
    assert_eq!(stream.stats().delivered, 60_000);
    let seen = tokio::spawn(stream.finish_async()).await.unwrap().unwrap();
    assert!((0..3).all(|id| {
        seen.iter()
            .filter(|item| item.0 == id)
            .map(|item| item.1)
            .eq(0..20_000)
    }));
}

#[tokio::test]
async fn a_full_window_and_a_drop_leave_the_runtime_free() {
    let (gate, (sender, mut results)) = (Gate::default(), mpsc::unbounded_channel());
    let held = gate.clone();
    let mut stream = Pipeline::new(move |n| (held.pass(), n).1)
        .window(2)
        .unwrap()
        .stream(move |n| sender.send(n).unwrap());
    stream.submit_async(0).await.unwrap();
    stream.submit_async(1).await.unwrap();
    assert!(timeout(A_MOMENT, stream.submit_async(2)).await.is_err());
    drop(stream);
    gate.open();
    assert_eq!(
        [
            results.recv().await,
            results.recv().await,
            results.recv().await
        ],
        [Some(0), Some(1), None]
    );
}

#[tokio::test]
async fn an_async_call_ends_direct_calls_on_the_caller() {
    let stage = |check: bool| {
        if check {
            on_a_worker(())
        }
    };
    let mut stream = instance(1).stream(stage, drop);
    (0..5 * MANY).for_each(|_| stream.submit(false).unwrap());
    stream.flush_async().await.unwrap();
    stream.submit(true).unwrap();
    stream.finish_async().await.unwrap();
}

#[tokio::test]
async fn an_error_stops_submits_and_is_returned_at_the_end() {
    let mut stream =
        Pipeline::new(|n: u32| n).try_stream(|n| if n == 3 { Err("three") } else { Ok(()) });
    let mut n = 0;
    let refused = loop {
        match stream.submit_async(n).await {
            Ok(()) => n += 1,
            Err(refused) => break refused,
        }
    };
    assert_eq!(refused, SubmitError::Stopped(n));
    assert_eq!(
        stream.finish_async().await,
        Err(FinishError::Failed("three"))
    );
}

#[tokio::test]
async fn woken_submits_that_are_never_polled_hold_up_no_other() {
    let (give, mut tokens) = mpsc::unbounded_channel::<padata::Token<()>>();
    let pipeline = Pipeline::deferred(move |(), token| drop(give.send(token)));
    let mut stream = pipeline.window(2).unwrap().stream(drop);
    stream.try_submit(()).unwrap();
    let first = tokens.recv().await.unwrap();
    stream.try_submit(()).unwrap();
    let submitter = stream.submitter();
    let mut neglected = Vec::from_iter((0..9).map(|_| Box::pin(submitter.submit_async(()))));
    assert!(
        neglected
            .iter_mut()
            .all(|submit| futures_util::FutureExt::now_or_never(submit).is_none())
    );
    thread::spawn(move || (thread::sleep(A_MOMENT), first.complete(())));
    let began = std::time::Instant::now();
    timeout(PATIENCE, submitter.submit_async(()))
        .await
        .unwrap()
        .unwrap();
    assert!(began.elapsed() < PATIENCE);
    stream.cancel();
}

#[tokio::test]
async fn a_late_sleeper_gets_one_free_place_although_the_task_ahead_is_neglected() {
    let (give, mut tokens) = mpsc::unbounded_channel();
    let stage = move |n: u64, token: padata::Token<()>| {
        if n < MANY {
            token.complete(())
        } else {
            drop(give.send(token))
        }
    };
    let mut stream = Pipeline::deferred(stage).window(64).unwrap().stream(drop);
    let submitter = stream.submitter();
    (0..MANY).for_each(|n| stream.submit(n).unwrap());
    stream.flush().unwrap();
    stream.submit(MANY).unwrap();
    let first = tokens.recv().await.unwrap();
    while stream.try_submit(MANY).is_ok() {}
    let mut neglected = Box::pin(submitter.submit_async(0));
    assert!(futures_util::FutureExt::now_or_never(&mut neglected).is_none());
    thread::spawn(move || (thread::sleep(5 * A_MOMENT), first.complete(())));
    let began = std::time::Instant::now();
    timeout(PATIENCE, submitter.submit_async(0))
        .await
        .unwrap()
        .unwrap();
    assert!(began.elapsed() < PATIENCE);
    stream.cancel();
}

#[tokio::test]
async fn tasks_that_keep_submitting_take_turns() {
    let sink = |order: &mut Vec<usize>, task| (thread::sleep(A_MOMENT / 3), order.push(task)).1;
    let mut stream = Pipeline::new(|task| task)
        .window(1)
        .unwrap()
        .fold(Vec::new(), sink);
    let mut tasks = tokio::task::JoinSet::new();
    for task in 0..4 {
        let submitter = stream.submitter();
        tasks.spawn(async move {
            for _ in 0..10 {
                submitter.submit_async(task).await.unwrap();
            }
        });
    }
    tasks.join_all().await;
    let order = stream.finish().unwrap();
    assert!((0..4).all(|task| order[..12].contains(&task)), "{order:?}");
}

#[tokio::test]
async fn a_delivery_under_a_weight_does_not_wake_every_task() {
    const TASKS: usize = 200;
    let pipeline = Pipeline::new(|()| ()).input_weight(4, |()| 1).unwrap();
    let (mut stream, polls) = (
        pipeline.stream(|()| thread::sleep(A_MOMENT / 5)),
        Counter::default(),
    );
    let (mut tasks, began) = (tokio::task::JoinSet::new(), std::time::Instant::now());
    for _ in 0..TASKS {
        let (submitter, polls) = (stream.submitter(), polls.clone());
        tasks.spawn(async move {
            let mut submit = std::pin::pin!(submitter.submit_async(()));
            std::future::poll_fn(|context| (polls.add(), submit.as_mut().poll(context)).1)
                .await
                .unwrap();
        });
    }
    tasks.join_all().await;
    // The monitor may add two a millisecond.
    let most = 8 * TASKS + 2 * began.elapsed().as_millis() as usize;
    assert!(polls.get() < most, "{} polls", polls.get());
}
