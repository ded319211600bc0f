//! Loom models, on real ports through the public API. `os/shadow.rs` shows loom their sockets and memory.

use crate::lane::End;
use crate::{Builder, Error, Port, Receiver, Sender, Wait};
use cpukit::barrier::Kernel;
use loom::thread;
use std::os::fd::AsFd;

/// With its descriptor, a cache line.
const SHORT: usize = 56;
/// Half of the ring.
const LONG: usize = 2048 - 64;

fn small() -> Builder {
    Port::builder().max_message(2048).ring_size(4096)
}

fn model(preemptions: usize, builder: Builder, body: fn(Sender, Receiver)) {
    model_on(Kernel::Granting, preemptions, builder, body);
}

fn model_on(kernel: Kernel, preemptions: usize, builder: Builder, body: fn(Sender, Receiver)) {
    cpukit::barrier::model(kernel);
    cpukit::model::check(Some(preemptions), move || {
        let (mut near, mut far) = builder.pair().unwrap();
        near.limits(Wait::Never).unwrap();
        assert!(matches!(far.try_recv(&mut []), Err(Error::WouldBlock)));
        body(near.sender, far.receiver);
    });
}

fn expect(receiver: &mut Receiver, byte: u8, len: usize) {
    assert_eq!(
        receiver.message(Wait::Forever).unwrap().to_vec(),
        vec![byte; len]
    );
}

/// The sender walks away, and stays open, so only a start can wake the receiver.
fn send_and_walk_away(mut sender: Sender, count: u8, len: usize) -> thread::JoinHandle<Sender> {
    thread::spawn(move || {
        (0..count).for_each(|byte| sender.send(&vec![byte; len]).unwrap());
        sender
    })
}

/// Too short for the fence to be waived.
#[test]
fn the_lost_start() {
    model_on(Kernel::Lacking, 5, small(), |sender, mut receiver| {
        let sender = send_and_walk_away(sender, 2, SHORT);
        (0..2).for_each(|byte| expect(&mut receiver, byte, SHORT));
        sender.join().unwrap();
    });
}

/// The start can come after its message has been taken, and must not use up the next one's.
#[test]
fn a_late_start() {
    model(4, small(), |mut sender, mut receiver| {
        let (taken, was_taken) = loom::sync::mpsc::channel();
        let sender = thread::spawn(move || {
            sender.send(&[0; SHORT]).unwrap();
            was_taken.recv().unwrap();
            sender.send(&[1; SHORT]).unwrap();
            sender
        });
        thread::yield_now();
        expect(&mut receiver, 0, SHORT);
        assert!(matches!(receiver.try_recv(&mut []), Err(Error::WouldBlock)));
        assert!(matches!(receiver.try_recv(&mut []), Err(Error::WouldBlock)));
        taken.send(()).unwrap();
        expect(&mut receiver, 1, SHORT);
        sender.join().unwrap();
    });
}

/// Under loom a receiver waives the fence after one message.
#[test]
fn the_lost_start_of_a_stream() {
    model(3, small(), |mut sender, mut receiver| {
        for byte in 0..2 {
            sender.send(&[byte; SHORT]).unwrap();
            expect(&mut receiver, byte, SHORT);
        }
        let sender = send_and_walk_away(sender, 2, SHORT);
        (0..2).for_each(|byte| expect(&mut receiver, byte, SHORT));
        sender.join().unwrap();
    });
}

#[test]
fn a_send_against_the_accept() {
    cpukit::barrier::model(Kernel::Granting);
    cpukit::model::check(Some(2), || {
        let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let sender = send_and_walk_away(small().connect_over(near).unwrap().sender, 2, SHORT);
        let mut server = small().accept_over(far, Wait::Never).unwrap();
        (0..2).for_each(|byte| expect(&mut server.receiver, byte, SHORT));
        sender.join().unwrap();
    });
}

/// The receiver walks away after making room.
#[test]
fn a_full_queue_against_its_wake_up() {
    model(3, small(), |mut sender, mut receiver| {
        (0..2).for_each(|byte| sender.send(&[byte; LONG]).unwrap());
        let sender = send_and_walk_away(sender, 2, LONG);
        (0..2).for_each(|byte| expect(&mut receiver, byte, LONG));
        let _sender = sender.join().unwrap();
        (0..2).for_each(|byte| expect(&mut receiver, byte, LONG));
    });
}

#[test]
fn resuming_after_a_budget() {
    model(2, small(), |sender, mut receiver| {
        let (sender, mut got) = (send_and_walk_away(sender, 3, SHORT), Vec::new());
        while got.len() < 3 {
            if receiver
                .poll(2, |mut message| got.push(message.bytes()[0]))
                .unwrap()
                < 2
                && got.len() < 3
            {
                crate::os::shadow::await_readable(receiver.as_fd(), Wait::Forever);
            }
        }
        assert_eq!(got, [0, 1, 2]);
        assert!(sender.join().unwrap().stats().doorbells <= receiver.stats().stopped_acks + 1);
    });
}

#[test]
fn the_senders_close_against_its_last_message() {
    model(3, small(), |mut sender, mut receiver| {
        // The receiver is then running, so no start comes before the end.
        sender.send(&[0; SHORT]).unwrap();
        expect(&mut receiver, 0, SHORT);
        assert!(receiver.hear(Wait::Never).unwrap());
        let sender = thread::spawn(move || sender.send(&[1; SHORT]).unwrap());
        assert!(!matches!(receiver.try_recv(&mut []), Err(Error::Closed)));
        expect(&mut receiver, 1, SHORT);
        assert!(matches!(receiver.recv(&mut []), Err(Error::Closed)));
        sender.join().unwrap();
    });
}

#[test]
fn the_receivers_close_against_a_send() {
    model(3, small(), |mut sender, mut receiver| {
        let receiver = thread::spawn(move || expect(&mut receiver, 1, LONG));
        // It is taken, so it must not fail. The ring has no room for all of the rest.
        sender.send(&[1; LONG]).unwrap();
        assert!(matches!(
            (0..3).try_for_each(|_| sender.send(&[2; LONG])),
            Err(Error::Closed)
        ));
        receiver.join().unwrap();
    });
}

#[test]
fn a_kept_buffer_against_its_reuse() {
    model(2, small().receive_buffers(1), |mut sender, mut receiver| {
        sender.send(&[1; 256]).unwrap();
        let kept = receiver.message(Wait::Never).unwrap().keep();
        let keeper = thread::spawn(move || assert_eq!(kept.to_vec(), [1; 256]));
        sender.send(&[2; 256]).unwrap();
        expect(&mut receiver, 2, 256);
        keeper.join().unwrap();
    });
}

/// A goal that was read stale could be one that the head never reaches.
#[test]
fn a_ringer_sees_the_goal_of_the_stop_that_it_answers() {
    use crate::os::{Access, Region};
    use crate::protocol::{layout::WAKE_AT, signal};
    use cpukit::sync::Relaxed;
    cpukit::model::check(None, || {
        let region = std::sync::Arc::new(Region::create(4096, Access::Read).unwrap().0);
        let peer = region.clone();
        let ringing = thread::spawn(move || {
            let is_due = signal::Ringer::default().is_due(&peer, || true);
            assert!(!is_due || peer.word(WAKE_AT).load(Relaxed) == 7);
        });
        region.word(WAKE_AT).store(7, Relaxed);
        signal::announce(&region, signal::State::Stopped);
        ringing.join().unwrap();
    });
}
