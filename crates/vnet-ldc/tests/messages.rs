//! Ports in one process.

#![cfg(target_os = "linux")]

mod common;

use common::{connected, is_readable, next, numbered, place, small};
use std::io::{ErrorKind, IoSlice, Read, Seek, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};
use testkit::{A_MOMENT, PATIENCE};
use vnet_ldc::{Error, Frame, Listener, Port, Wait};

#[test]
fn every_size_arrives_in_order_in_both_ring_modes() {
    for (builder, most) in [
        (small(), 2048),
        (small().receive_buffers(3), 2048),
        (small().max_message(64).receive_buffers(1), 64),
        (Port::builder(), 65_536),
    ] {
        let (mut near, mut far) = builder.pair().unwrap();
        let sender = thread::spawn(move || {
            (0..10_000).for_each(|number| near.send(&numbered(number, most)).unwrap());
            near.send(&vec![1; most]).unwrap();
        });
        (0..10_000).for_each(|number| assert!(next(&mut far).unwrap() == numbered(number, most)));
        assert_eq!(next(&mut far).unwrap().len(), most);
        assert!(matches!(next(&mut far), Err(Error::Closed)));
        sender.join().unwrap();
    }
}

#[test]
fn halves_on_four_threads_echo_through_small_rings() {
    let (near, mut far) = small().pair().unwrap();
    let (mut sender, mut receiver) = near.split();
    thread::scope(|scope| {
        scope.spawn(move || {
            (0..20_000).for_each(|number| sender.send(&numbered(number, 300)).unwrap())
        });
        scope.spawn(move || {
            let (sender, receiver) = far.halves();
            while let Ok(mut message) = receiver.message(Wait::Forever) {
                sender.send(message.bytes()).unwrap();
            }
        });
        for number in 0..20_000 {
            assert!(receiver.message(Wait::Forever).unwrap().to_vec() == numbered(number, 300));
        }
    });
}

#[test]
fn sizes_that_do_not_fit_give_the_numbers_and_lose_nothing() {
    let (mut client, mut server) = connected(&Port::builder(), &Port::builder().max_message(1500));
    let error = client.send(&[0; 1501]).unwrap_err().to_string();
    assert_eq!(
        error,
        "a message of 1501 bytes is over this connection's limit of 1500"
    );
    client.send(&[7; 1500]).unwrap();
    let error = server.recv(&mut [0; 10]).unwrap_err().to_string();
    assert_eq!(
        error,
        "the next message has 1500 bytes, and the buffer has room for 10"
    );
    assert_eq!(next(&mut server).unwrap(), [7; 1500]);

    for builder in [
        small().max_message(0),
        small().max_message(2049),
        small().receive_buffers(usize::MAX),
        small().max_offload(usize::MAX),
    ] {
        assert!(matches!(builder.pair(), Err(Error::Invalid(_))));
    }
}

#[test]
fn the_largest_message_can_be_negotiated() {
    let (mut near, mut far) = Port::builder().max_message(16 << 20).pair().unwrap();
    let message = vec![5; 16 << 20];
    for _ in 0..6 {
        near.send(&message).unwrap();
        assert!(next(&mut far).unwrap() == message);
    }
}

#[test]
fn a_client_can_send_and_leave_before_it_is_accepted() {
    let (path, _directory) = place();
    let listener = Listener::builder()
        .max_message(100)
        .receive_buffers(2)
        .bind(&path)
        .unwrap();
    let mut client = Port::builder().max_message(1 << 20).connect(&path).unwrap();
    client.send(&[1; 5000]).unwrap();
    client.send_with_fds(b"", &[listener.as_fd()]).unwrap();
    assert!(matches!(
        client.try_send(&[1; 70_000]),
        Err(Error::WouldBlock)
    ));
    drop(client);
    let mut server = listener.accept().unwrap();
    assert!(is_readable(&server, Duration::ZERO));
    assert_eq!(next(&mut server).unwrap(), [1; 5000]);
    assert_eq!(server.message(Wait::Never).unwrap().take_fds().len(), 1);
    assert!(matches!(next(&mut server), Err(Error::Closed)));
    assert!(matches!(server.send(b"late"), Err(Error::Closed)));
}

#[test]
fn calls_that_may_not_wait_say_so_and_the_descriptors_tell_when_to_retry() {
    let (mut near, mut far) = small().pair().unwrap();
    assert!(matches!(far.try_recv(&mut []), Err(Error::WouldBlock)));
    assert!(!is_readable(&far, Duration::ZERO));
    let began = Instant::now();
    assert!(matches!(
        far.recv_timeout(&mut [], A_MOMENT),
        Err(Error::TimedOut)
    ));
    let sent = (0..)
        .take_while(|_| near.try_send(&[1; 56]).is_ok())
        .count();
    assert_eq!(sent, 4096 / 64);
    assert!(matches!(
        near.send_timeout(&[1; 56], A_MOMENT),
        Err(Error::TimedOut)
    ));
    assert!(began.elapsed() >= 2 * A_MOMENT);
    assert!(is_readable(&far, Duration::ZERO));

    // It is woken when a quarter is free.
    far.poll(15, |_| ()).unwrap();
    assert!(!is_readable(near.halves().0, Duration::ZERO));
    far.poll(1, |_| ()).unwrap();
    assert!(is_readable(near.halves().0, Duration::ZERO));
    near.try_send(&[1; 56]).unwrap();
    assert_eq!((near.stats().queue_stops, far.stats().acks), (1, 1));
}

#[test]
fn a_burst_has_one_start_and_one_stop_whatever_the_budget() {
    let (mut near, mut far) = Port::pair().unwrap();
    let mut got = Vec::new();
    for burst in 1..=3 {
        (0..100).for_each(|number| near.send(&[number]).unwrap());
        let counts = [(); 4].map(|()| {
            far.poll(30, |mut message| got.push(message.bytes()[0]))
                .unwrap()
        });
        assert_eq!(counts, [30, 30, 30, 10]);
        assert!(got.drain(..).eq(0..100));
        let stats = far.stats();
        assert_eq!(
            (near.stats().doorbells, stats.stopped_acks, stats.acks),
            (burst, burst, 0)
        );
        assert_eq!(
            (stats.budget_exhaustions, stats.received),
            (3 * burst, 100 * burst)
        );
    }
}

#[test]
fn batches_parts_and_slots_are_ordinary_messages() {
    let (mut near, mut far) = small().pair().unwrap();
    assert_eq!(near.send_batch(&["a", "", "c"], Wait::Forever).unwrap(), 3);
    near.send_vectored(&["ab", "", "cd"].map(|part| IoSlice::new(part.as_bytes())))
        .unwrap();
    near.reserve(10, Wait::Never).unwrap().fill(0);
    let mut slot = near.reserve(1000, Wait::Never).unwrap();
    slot[..2].copy_from_slice(b"in");
    slot.send(2).unwrap();
    assert!(matches!(
        near.reserve(1, Wait::Never).unwrap().send(2),
        Err(Error::TooLarge { .. })
    ));
    far.message(Wait::Never).unwrap().leave();
    for expected in ["a", "", "c", "abcd", "in"] {
        assert_eq!(next(&mut far).unwrap(), expected.as_bytes());
    }
    assert_eq!(near.send_batch(&[[0; 1500]; 3], Wait::Never).unwrap(), 2);
    assert!(matches!(
        near.send_batch(&[[0; 1500]], Wait::Never),
        Err(Error::WouldBlock)
    ));
}

#[test]
fn an_ack_comes_when_its_message_is_taken() {
    let (mut near, mut far) = Port::pair().unwrap();
    near.send_frame(Frame::new(b"asks").ask_for_ack(), Wait::Never)
        .unwrap();
    near.send(b"after").unwrap();
    assert!(matches!(
        near.await_ack(Wait::For(A_MOMENT)),
        Err(Error::TimedOut)
    ));
    next(&mut far).unwrap();
    near.await_ack(Wait::Never).unwrap();
    let taker = thread::spawn(move || (0..1001).for_each(|_| drop(next(&mut far).unwrap())));
    (0..1000).for_each(|_| near.send_acked(b"each").unwrap());
    taker.join().unwrap();
    assert!(matches!(near.send_acked(b"gone"), Err(Error::Closed)));
}

#[test]
fn kept_messages_stay_in_place_and_go_back_in_any_order() {
    let (mut near, mut far) = small().receive_buffers(3).pair().unwrap();
    (0..3).for_each(|number| near.try_send(&[number; 300]).unwrap());
    assert!(matches!(near.try_send(&[3; 300]), Err(Error::WouldBlock)));
    let [first, second, third] = [(); 3].map(|()| far.message(Wait::Never).unwrap().keep());
    let mut pass = |number: u8| {
        near.try_send(&[number; 300]).unwrap();
        far.message(Wait::Never).unwrap().keep()
    };
    let copied = pass(3);
    // SAFETY: the peer is this crate.
    let address = |kept: &vnet_ldc::Kept| unsafe { kept.in_place() }.as_ptr().addr();
    let freed = address(&second);
    thread::spawn(move || drop(second)).join().unwrap();
    let reused = pass(4);
    assert!(!copied.is_in_place() && address(&reused) == freed);
    drop((near, far));
    for (kept, number) in [(first, 0), (third, 2), (copied, 3), (reused, 4)] {
        assert_eq!(kept.to_vec(), [number; 300]);
    }
}

#[test]
fn segments_go_whole_with_offload_and_singly_without() {
    let (jumbo, bytes) = (
        Port::builder().max_message(9000),
        numbered(8, 65_536).repeat(9),
    );
    let offloading = jumbo.clone().max_offload(20_000);
    for (server, offload, frame) in [(&offloading, 20_000, 19_600), (&jumbo, 0, 1400)] {
        let (mut client, mut server) = connected(&offloading, server);
        assert_eq!(client.limits(Wait::Never).unwrap().offload, offload);
        assert!(
            client
                .send_frame(Frame::new(&[0; 20_001]).segments(1400), Wait::Never)
                .is_err()
        );
        assert!(matches!(
            client.send_segmented(&bytes, 9001),
            Err(Error::Invalid(_))
        ));
        thread::scope(|scope| {
            scope.spawn(|| client.send_segmented(&bytes, 1400).unwrap());
            for expected in bytes.chunks(frame) {
                let message = server.message(Wait::Forever).unwrap();
                assert_eq!(
                    message.segment_size(),
                    (expected.len() > 1400).then_some(1400)
                );
                assert!(message.to_vec() == expected);
            }
        });
    }
}

#[test]
fn file_descriptors_arrive_with_their_own_messages() {
    let (mut near, mut far) = Port::pair().unwrap();
    let sender = thread::spawn(move || {
        let mut file = tempfile::tempfile().unwrap();
        assert!(matches!(
            near.send_with_fds(b"", &[file.as_fd(); 254]),
            Err(Error::Invalid(_))
        ));
        near.send_with_fds(b"unwanted", &[file.as_fd(); 253])
            .unwrap();
        for number in 0..900 {
            file = tempfile::tempfile().unwrap();
            write!(file, "{number}").unwrap();
            near.send_with_fds(b"x", &vec![file.as_fd(); number % 3])
                .unwrap();
        }
    });
    // Long enough for the socket to fill.
    thread::sleep(5 * A_MOMENT);
    next(&mut far).unwrap();
    for number in 0..900 {
        let mut fds = Vec::new();
        assert!(far.recv_with_fds(&mut [], &mut fds).is_err());
        far.recv_with_fds(&mut [0], &mut fds).unwrap();
        assert_eq!(fds.len(), number % 3);
        for mut file in fds.into_iter().map(std::fs::File::from) {
            file.rewind().unwrap();
            assert_eq!(std::io::read_to_string(file).unwrap(), number.to_string());
        }
    }
    sender.join().unwrap();
}

#[test]
fn each_direction_ends_by_itself() {
    let (mut near, far) = Port::pair().unwrap();
    let (mut sender, mut receiver) = far.split();
    near.send(b"last").unwrap();
    near.shutdown();
    assert!(matches!(near.send(b"more"), Err(Error::Closed)));
    assert_eq!(receiver.recv(&mut [0; 4]).unwrap(), 4);
    assert!(matches!(receiver.recv(&mut []), Err(Error::Closed)));
    sender.send(b"reply").unwrap();
    assert_eq!(next(&mut near).unwrap(), b"reply");
    drop(near);
    assert!(matches!(sender.send(b"nobody"), Err(Error::Closed)));
}

#[test]
fn a_stream_carries_bytes_in_any_pieces_and_half_closes() {
    let (client, server) = connected(&Port::builder(), &small());
    let (mut client, (mut reader, mut writer)) =
        (client.into_stream(), server.into_stream().split());
    client.set_wait(Wait::Never);
    assert_eq!(
        client.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    assert_eq!(
        (client.write(b"").unwrap(), client.read(&mut []).unwrap()),
        (0, 0)
    );
    client.set_wait(Wait::For(PATIENCE));
    let pieces = Vec::from_iter((0..500).map(|number| numbered(number, 20_000)));
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut got, mut room) = (Vec::<u8>::new(), [0; 5000]);
            while let count @ 1.. = reader.read(&mut room[..1 + got.len() % 5000]).unwrap() {
                got.extend(&room[..count]);
            }
            write!(writer, "{}", got == pieces.concat()).unwrap();
            writer.shutdown();
        });
        let mut parts = Vec::from_iter(pieces.iter().map(|piece| IoSlice::new(piece)));
        let mut left = &mut parts[..];
        while let count @ 1.. = client.write_vectored(left).unwrap() {
            IoSlice::advance_slices(&mut left, count);
        }
        client.shutdown();
    });
    assert_eq!(
        client.write(b"x").unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
    assert_eq!(std::io::read_to_string(client).unwrap(), "true");
}

#[test]
fn an_ack_that_has_come_does_not_cancel_a_wait_for_room() {
    let (mut near, mut far) = small().pair().unwrap();
    near.send_frame(Frame::new(b"").ask_for_ack(), Wait::Never)
        .unwrap();
    next(&mut far).unwrap();
    while near.try_send(b"filler").is_ok() {}
    near.await_ack(Wait::Never).unwrap();
    far.poll(usize::MAX, |_| ()).unwrap();
    assert!(is_readable(near.halves().0, Duration::ZERO));
}

#[test]
fn a_stuck_peer_is_sent_few_file_descriptors() {
    let (mut near, far) = Port::pair().unwrap();
    let fds = [far.as_fd(); 4];
    assert_eq!(
        (0..)
            .take_while(|_| near
                .send_frame(Frame::new(b"").fds(&fds), Wait::Never)
                .is_ok())
            .count(),
        32
    );
}
