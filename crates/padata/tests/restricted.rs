//! With no threads to be had, and after `fork`.

#![cfg(target_os = "linux")]

mod common;

use common::*;
use padata::{Instance, IteratorExt, Pipeline, Token};
use std::sync::mpsc;

/// Nothing waits on the stream, so no caller can make up for a missing thread.
fn assert_a_late_token_is_delivered() {
    let ((give, tokens), (sender, results)) = (mpsc::channel(), mpsc::channel());
    let start = move |(), token: Token<u32>| give.send(token).unwrap();
    let mut stream = Pipeline::deferred(start).stream(move |result| sender.send(result).unwrap());
    stream.try_submit(()).unwrap();
    let token = tokens.recv_timeout(PATIENCE).unwrap();
    std::thread::sleep(A_MOMENT);
    token.complete(7);
    assert_eq!(results.recv_timeout(PATIENCE), Ok(Ok(7)));
}

fn assert_every_form_finishes() {
    assert!(
        Pipeline::new(|n| n)
            .workers_only()
            .ordered_map(0..999)
            .eq(0..999)
    );
    let mut polled = (0..999).ordered_map(|n| n);
    assert!(
        std::iter::repeat_with(|| polled.try_next())
            .flatten()
            .map_while(|n| n)
            .eq(0..999)
    );
    let mut stream = Pipeline::new(|n| n)
        .workers_only()
        .fold(Vec::new(), Vec::push);
    let submitter = stream.submitter();
    (0..999).for_each(|n| submitter.submit_timeout(n, PATIENCE).unwrap());
    assert!(stream.finish().unwrap().into_iter().eq(0..999));
    assert_a_late_token_is_delivered();
}

#[test]
fn every_form_finishes_with_no_threads() {
    in_own_process(|| {
        linux::refuse_new_threads();
        assert_every_form_finishes();
    });
}

#[test]
fn every_form_finishes_with_only_the_workers() {
    in_own_process(|| {
        Instance::global();
        linux::refuse_new_threads_everywhere();
        assert_every_form_finishes();
    });
}

#[test]
fn a_forked_child_is_told_that_it_cannot_use_its_parents_threads() {
    in_own_process(|| {
        let instance = instance(2);
        let mut stream = instance.stream(|n: u32| n, drop);
        linux::in_a_fork(move || {
            assert!(panic_of(|| instance.stream(|n: u32| n, drop)).contains("before `fork`"));
            assert!(panic_of(|| stream.submit(1)).contains("before `fork`"));
            drop((stream, instance));
            assert_every_form_finishes();
        });
    });
}

#[test]
fn a_wait_leaves_the_users_own_unpark_alone() {
    std::thread::current().unpark();
    let slow = Pipeline::new(|()| std::thread::sleep(A_MOMENT)).workers_only();
    assert_eq!(slow.ordered_map([()]).count(), 1);
    let began = std::time::Instant::now();
    std::thread::park_timeout(PATIENCE);
    assert!(began.elapsed() < PATIENCE);
}
