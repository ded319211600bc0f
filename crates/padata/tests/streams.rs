//! Submitting, flushing and finishing.

mod common;

use common::*;
use padata::{FinishError, FlushError, Pipeline, Stream, SubmitError, Submitter};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

fn collecting<T: Send + 'static>(threads: usize) -> Stream<T, Vec<T>> {
    Pipeline::new(|item| item)
        .on(&instance(threads))
        .fold(Vec::new(), Vec::push)
}

#[test]
fn handles_are_plain_fields_that_move_between_threads() {
    struct Connection {
        stream: Stream<u8, Vec<u8>>,
        submitter: Submitter<u8>,
    }
    let mut stream = collecting(2);
    let connection = Connection {
        submitter: stream.submitter(),
        stream,
    };
    let finish = move || {
        connection.submitter.submit(7).unwrap();
        connection.stream.finish()
    };
    assert_eq!(thread::spawn(finish).join().unwrap(), Ok(vec![7]));
}

#[test]
fn a_long_stream_keeps_its_order_through_every_shortcut() {
    for threads in [1, 2, 3, 8] {
        let mut stream = collecting(threads);
        (0..MANY).for_each(|n| stream.submit(n).unwrap());
        stream.flush().unwrap();
        assert_eq!(
            (stream.stats().submitted, stream.stats().delivered),
            (MANY, MANY)
        );
        assert!(stream.finish().unwrap().into_iter().eq(0..MANY));
    }
}

#[test]
fn results_arrive_with_no_further_call() {
    let (sender, results) = mpsc::channel();
    let mut stream = instance(1).stream(|n: u64| n, move |n| sender.send(n).unwrap());
    for burst in [1, 3, 100, MANY, 1] {
        (0..burst).for_each(|n| stream.submit(n).unwrap());
        assert!((0..burst).all(|n| results.recv_timeout(PATIENCE) == Ok(n)));
    }
}

#[test]
fn many_submitters_each_keep_their_order() {
    let mut stream = collecting(3);
    let submitter = stream.submitter();
    thread::scope(|scope| {
        for id in 0..5 {
            let submitter = &submitter;
            scope.spawn(move || (0..10_000).for_each(|n| submitter.submit((id, n)).unwrap()));
        }
    });
    let seen = stream.finish().unwrap();
    for id in 0..5 {
        assert!(
            seen.iter()
                .filter(|item| item.0 == id)
                .map(|item| item.1)
                .eq(0..10_000)
        );
    }
    assert_eq!(submitter.submit((9, 9)), Err(SubmitError::Stopped((9, 9))));
}

#[test]
fn finishing_under_a_submitter_delivers_exactly_what_was_accepted() {
    for _ in 0..50 {
        let mut stream = collecting(2);
        let submitter = stream.submitter();
        let racing = thread::spawn(move || {
            (0_u64..)
                .take_while(|&n| submitter.submit(n).is_ok())
                .count()
        });
        eventually(|| stream.stats().submitted > 0);
        let seen = stream.finish().unwrap();
        assert!(seen.into_iter().eq(0..racing.join().unwrap() as u64));
    }
}

#[test]
fn dropping_a_stream_delivers_what_it_accepted() {
    let (sender, results) = mpsc::channel();
    let mut stream = instance(2).stream(|n: u32| n, move |n| sender.send(n).unwrap());
    (0..100).for_each(|n| stream.submit(n).unwrap());
    drop(stream);
    assert!(results.try_iter().eq(0..100));
    assert_eq!(results.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn a_dropped_stream_raises_its_panic_once() {
    let instance = instance(2);
    let mut stream = instance.stream(|_: u32| raise("in the stage"), |()| ());
    stream.submit(0).unwrap();
    assert_eq!(stream.flush(), Err(FlushError::Stopped));
    assert_eq!(stream.submit(1), Err(SubmitError::Stopped(1)));
    assert_eq!(panic_of(|| drop(stream)), "in the stage");

    let mut next = Pipeline::new(|n: u32| n)
        .on(&instance)
        .workers_only()
        .fold(0, |sum, n| *sum += n);
    next.submit(5).unwrap();
    assert_eq!(next.finish(), Ok(5));
}

#[test]
fn a_failure_late_in_a_long_stream_is_in_its_place() {
    let mut stream = Pipeline::new(|n: u64| if n == MANY { Err("bad") } else { Ok(n) })
        .fallible()
        .fold(0, |count, _| *count += 1);
    let refused = (0..).find(|&n| stream.submit(n).is_err());
    assert!(refused > Some(MANY));
    assert_eq!(
        stream.finish_with_state(),
        (MANY, Err(FinishError::Failed("bad")))
    );
}

#[test]
fn a_failure_stops_new_work() {
    let (gate, started) = (Gate::default(), Counter::default());
    let stage = {
        let (gate, started) = (gate.clone(), started.clone());
        move |n: u32| {
            started.add();
            gate.pass();
            if n == 2 { Err(n) } else { Ok(n) }
        }
    };
    let mut stream = Pipeline::new(stage)
        .fallible()
        .on(&instance(1))
        .window(500)
        .unwrap()
        .stream(drop);
    (0..500).for_each(|n| stream.submit(n).unwrap());
    gate.open();
    assert_eq!(stream.finish(), Err(FinishError::Failed(2)));
    assert_eq!(started.get(), 3);
}

#[test]
fn flushing_can_time_out_and_then_succeed() {
    let gate = Gate::default();
    let held = gate.clone();
    let mut stream = instance(2).stream(move |()| held.pass(), drop);
    stream.submit(()).unwrap();
    assert_eq!(
        stream.flush_timeout(Duration::ZERO),
        Err(FlushError::TimedOut)
    );
    assert_eq!(stream.flush_timeout(A_MOMENT), Err(FlushError::TimedOut));
    gate.open();
    assert_eq!(stream.flush_timeout(Duration::MAX), Ok(()));
}

#[test]
fn cancelling_releases_a_blocked_submitter() {
    let gate = Gate::default();
    let held = gate.clone();
    let mut stream = Pipeline::new(move |_| held.pass())
        .workers_only()
        .window(1)
        .unwrap()
        .stream(drop);
    stream.submit(0).unwrap();
    let submitter = stream.submitter();
    let blocked = thread::spawn(move || submitter.submit(1));
    eventually(|| stream.stats().full_windows > 0);
    stream.control().cancel();
    assert_eq!(blocked.join().unwrap(), Err(SubmitError::Stopped(1)));
    gate.open();
    assert_eq!(stream.finish(), Err(FinishError::Cancelled));
}

#[test]
fn a_sink_that_submits_to_its_own_full_stream_gets_the_item_back() {
    let (own, refused) = (
        Arc::new(OnceLock::<Submitter<u32>>::new()),
        Arc::new(Mutex::new(None)),
    );
    let (inner, record) = (own.clone(), refused.clone());
    let sink = move |n| *record.lock().unwrap() = inner.get().unwrap().submit(n + 1).err();
    let mut stream = Pipeline::new(|n| n).window(1).unwrap().stream(sink);
    own.set(stream.submitter()).unwrap();
    stream.submit(0).unwrap();
    stream.flush().unwrap();
    assert_eq!(*refused.lock().unwrap(), Some(SubmitError::Full(1)));
}

#[test]
fn a_sink_may_drop_its_own_stream() {
    let (handle, (sender, results)) = (Arc::new(Mutex::new(None)), mpsc::channel());
    let (own, gate) = (handle.clone(), Gate::default());
    let held = gate.clone();
    let mut stream = instance(2).stream(
        |n: u32| n,
        move |n| {
            held.pass();
            drop::<Option<Stream<u32>>>(own.lock().unwrap().take());
            sender.send(n).unwrap();
        },
    );
    (0..3).for_each(|n| stream.submit(n).unwrap());
    *handle.lock().unwrap() = Some(stream);
    gate.open();
    assert!(results.iter().eq(0..3));
}

#[test]
fn a_panicking_destructor_is_raised_and_the_other_items_are_dropped() {
    let (ledger, gate) = (Ledger::default(), Gate::default());
    let held = gate.clone();
    let mut stream = instance(1).stream(move |_: (Tracked, Option<Bomb>)| held.pass(), drop);
    for n in 0..8 {
        stream
            .submit((
                ledger.track(n),
                (n % 3 == 2).then(|| Bomb("in a destructor")),
            ))
            .unwrap();
    }
    stream.control().cancel();
    gate.open();
    assert_eq!(panic_of(|| stream.finish()), "in a destructor");
    assert!(ledger.each_dropped_once());
}

#[test]
fn each_thread_reuses_one_state() {
    let ledger = Ledger::default();
    let maker = ledger.clone();
    let mut stream = Pipeline::with_state(
        move || maker.track(0),
        |uses: &mut Tracked, ()| uses.value += 1,
    )
    .on(&instance(3))
    .stream(drop);
    (0..MANY).for_each(|_| stream.submit(()).unwrap());
    stream.finish().unwrap();
    assert!((1..=3).contains(&ledger.made()) && ledger.each_dropped_once());
}

#[test]
fn a_panic_while_making_a_state_reaches_the_caller() {
    let mut stream =
        Pipeline::with_state(|| raise("no state"), |(): &mut (), n: u32| n).stream(drop);
    stream.submit(0).unwrap();
    assert_eq!(panic_of(|| stream.finish()), "no state");
}

#[test]
fn items_may_be_empty_or_over_aligned() {
    #[derive(Debug, PartialEq)]
    #[repr(align(4096))]
    struct Page(u32);
    let mut pages = Pipeline::new(|page: Page| page).fold(0, |count, page| {
        assert_eq!(page, Page(*count));
        *count += 1;
    });
    let mut units = collecting(2);
    for n in 0..1_000 {
        pages.submit(Page(n)).unwrap();
        units.submit(()).unwrap();
    }
    assert_eq!(
        (pages.finish().unwrap(), units.finish().unwrap().len()),
        (1_000, 1_000)
    );
}

#[test]
fn nothing_is_delivered_after_a_cancellation_during_the_parallel_call() {
    for at in [3, 5 * MANY] {
        let control = Arc::new(OnceLock::<padata::Control>::new());
        let inner = control.clone();
        let stage = move |n| {
            if n == at {
                inner.get().unwrap().cancel();
            }
            n
        };
        let mut stream = Pipeline::new(stage)
            .on(&instance(1))
            .fold(None, |last, n| *last = Some(n));
        control.set(stream.control()).unwrap();
        assert!((0..).any(|n| stream.submit(n).is_err()));
        let (last, ended) = stream.finish_with_state();
        assert!(
            last < Some(at) && ended == Err(FinishError::Cancelled),
            "{last:?} {ended:?}"
        );
    }
}
