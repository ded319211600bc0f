//! A peer that breaks the protocol.

#![cfg(target_os = "linux")]

mod hostile_peer;

use hostile_peer::{
    BODY, FDS, GROWN, LIMIT, Peer, RING, START, TAKEN, drain, memory, packet, poke, scripts, send,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::fs::{FallocateFlags, SealFlags, fallocate};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use vnet_ldc::{Error, Port, Wait};

#[track_caller]
fn assert_names(error: Error, cause: &str) {
    assert!(
        matches!(&error, Error::Violation(what) if what.contains(cause)),
        "{cause}: {error}"
    );
}

#[test]
fn a_peer_that_follows_the_specification_is_understood() {
    let mut peer = Peer::new();
    let mut port = peer.connect(Port::builder()).unwrap();
    poke(
        &peer.sending.memories[0],
        BODY + 8,
        u64::from_ne_bytes(*b"request!"),
    );
    peer.publish(7, 16);
    assert_eq!(port.message(Wait::Never).unwrap().bytes(), b"request");

    let (packets, ring) = drain(&peer.receiving.socket);
    let tags = [1, 2].map(|subtype| [1, 2, 3, 5].map(|envelope| [1, subtype, envelope]));
    assert!(
        packets
            .iter()
            .map(|bytes| &bytes[..3])
            .eq(tags.as_flattened())
    );
    poke(&peer.receiving.memories[0], 128, 1 << 2 | 1);
    port.send(b"reply").unwrap();
    assert_eq!(drain(&peer.receiving.socket).0, [packet(START, [0; 2])]);
    let mut record = [0; 13];
    File::from(ring[0].try_clone().unwrap())
        .read_exact_at(&mut record, BODY)
        .unwrap();
    assert_eq!(record, *[&5_u64.to_ne_bytes()[..], b"reply"].concat());
}

#[test]
fn the_peer_cannot_write_or_shrink_what_it_is_given() {
    let mut peer = Peer::new();
    let _port = peer.connect(Port::builder().receive_buffers(1)).unwrap();
    let [ring, list, buffers] = [&peer.receiving, &peer.sending]
        .into_iter()
        .flat_map(|lane| drain(&lane.socket).1)
        .map(File::from)
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    assert!(buffers.set_len(0).is_err());
    for memory in [ring, list] {
        let reopened = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/self/fd/{}", memory.as_raw_fd()))
            .unwrap();
        assert!(reopened.set_len(0).is_err() && reopened.write_at(b"x", 0).is_err());
        assert!(memmap2::MmapRaw::map_raw(&reopened).is_err());
        assert!(
            fallocate(
                &reopened,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                0,
                4096
            )
            .is_err()
        );
    }
}

#[test]
fn another_version_is_refused_with_both_numbers() {
    let mut peer = Peer::new();
    peer.sending.greeting[0] = packet([1, 1, 1], [7, 0]);
    let error = peer.connect(Port::builder()).unwrap_err().to_string();
    assert_eq!(
        error,
        "the peer speaks version 7 of the protocol, and this end version 1"
    );
    assert_eq!(
        drain(&peer.sending.socket).0.last(),
        Some(&packet([1, 4, 1], [1, 0]))
    );

    let mut peer = Peer::new();
    peer.sending.greeting[0] = packet([1, 1, 1], [1, 9]);
    peer.connect(Port::builder()).unwrap();
}

type Case<T> = (&'static str, fn(&mut T));

#[test]
fn a_bad_handshake_is_named() {
    let cases: [Case<Peer>; 13] = [
        ("not sealed", |peer| {
            peer.sending.memories[0] = memory(1 << 20, SealFlags::empty())
        }),
        ("not sealed", |peer| {
            peer.receiving.memories[0] = tempfile::tempfile().unwrap()
        }),
        ("has 100 bytes", |peer| {
            peer.sending.memories[0] = memory(100, SealFlags::SHRINK)
        }),
        ("cannot be mapped", |peer| {
            peer.receiving.memories[1] = memory(1 << 20, SealFlags::SHRINK | SealFlags::WRITE)
        }),
        ("ring of 4097", |peer| {
            peer.sending.greeting[2] = packet([1, 1, 3], [RING + 1, GROWN])
        }),
        ("ring of 8192 to 4096", |peer| {
            peer.sending.greeting[2] = packet([1, 1, 3], [GROWN, RING])
        }),
        ("ring of 4096 to 6000", |peer| {
            peer.sending.greeting[2] = packet([1, 1, 3], [RING, 6000])
        }),
        ("should have", |peer| {
            peer.sending.greeting[2] = packet([1, 1, 3], [RING, 2 * GROWN])
        }),
        ("1000000 buffers", |peer| {
            peer.receiving.greeting[2] = packet([1, 1, 3], [1_000_000, 0])
        }),
        ("its limits", |peer| {
            peer.sending.greeting[1] = packet([1, 1, 2], [u64::MAX, 0])
        }),
        ("out of turn", |peer| peer.sending.greeting.swap(1, 2)),
        ("whole handshake", |peer| {
            peer.receiving.greeting.truncate(3)
        }),
        ("not a Unix packet socket", |peer| {
            peer.sending.far = Some(tempfile::tempfile().unwrap().into())
        }),
    ];
    for (cause, tamper) in cases {
        let mut peer = Peer::new();
        tamper(&mut peer);
        assert_names(peer.connect(Port::builder()).unwrap_err(), cause);
    }
}

#[test]
fn a_bad_sender_is_named_and_both_directions_close() {
    let cases: [Case<Peer>; 10] = [
        ("its tail", |peer| peer.publish(0, GROWN + 8)),
        ("over the limit", |peer| peer.publish(LIMIT + 1, RING)),
        ("past its tail", |peer| peer.publish(100, 64)),
        ("unknown flags", |peer| peer.publish(1 << 39, 8)),
        ("over the limit of 0", |peer| peer.publish(5 << 48 | 10, 64)),
        ("not posted", |peer| peer.publish(1 << 34, 8)),
        ("lacks the file descriptors", |peer| {
            peer.publish(1 << 33, 8)
        }),
        ("no message has", |peer| {
            while send(
                &peer.sending.socket,
                &packet(FDS, [0; 2]),
                &[peer.sending.memories[0].as_fd()],
            ) {}
        }),
        ("nobody waited for", |peer| {
            while send(&peer.sending.socket, &packet(START, [0; 2]), &[]) {}
        }),
        ("not 64 bytes", |peer| {
            _ = send(&peer.sending.socket, &[0; 65], &[])
        }),
    ];
    for (cause, attack) in cases {
        let mut peer = Peer::new();
        let mut port = peer.connect(Port::builder()).unwrap();
        attack(&mut peer);
        assert_names(port.recv(&mut [0; 4096]).unwrap_err(), cause);
        peer.publish(0, 8);
        assert_names(port.recv(&mut []).unwrap_err(), cause);
        assert_names(port.send(b"").unwrap_err(), cause);
    }
}

#[test]
fn a_bad_receiver_is_named_and_the_other_half_wakes() {
    let cases: [Case<Peer>; 3] = [
        ("its head", |peer| {
            poke(&peer.receiving.memories[0], 0, u64::MAX)
        }),
        ("posted buffer 2", |peer| {
            [256, BODY]
                .into_iter()
                .for_each(|at| poke(&peer.receiving.memories[0], at, 2))
        }),
        ("nobody waited for", |peer| {
            while send(&peer.receiving.socket, &packet(TAKEN, [0; 2]), &[]) {}
        }),
    ];
    for (cause, attack) in cases {
        let mut peer = Peer::new();
        let (mut sender, mut receiver) = peer.connect(Port::builder()).unwrap().split();
        let blocked = std::thread::spawn(move || receiver.recv(&mut []).unwrap_err());
        attack(&mut peer);
        assert_names(
            (0..)
                .find_map(|_| sender.try_send(&[0; 1000]).err())
                .unwrap(),
            cause,
        );
        assert_names(blocked.join().unwrap(), cause);
    }
}

#[test]
fn empty_messages_cannot_keep_a_stream_busy() {
    let mut peer = Peer::new();
    let mut stream = peer.connect(Port::builder()).unwrap().into_stream();
    peer.publish(0, RING);
    assert!(
        stream
            .read(&mut [0])
            .unwrap_err()
            .to_string()
            .contains("empty message")
    );
}

#[test]
fn socket_options_that_the_peer_sets_leak_nothing_and_spin_nothing() {
    const SO_PASSPIDFD: i32 = 76;
    testkit::in_own_process(|| {
        let mut peer = Peer::new();
        let shared = peer.sending.far.as_ref().unwrap().try_clone().unwrap();
        for option in [SO_PASSPIDFD, libc::SO_PASSCRED] {
            // SAFETY: that is the value's size.
            unsafe {
                libc::setsockopt(
                    shared.as_raw_fd(),
                    libc::SOL_SOCKET,
                    option,
                    std::ptr::from_ref(&1_i32).cast(),
                    4,
                )
            };
        }
        rustix::io::ioctl_fionbio(&shared, true).unwrap();
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let (before, mut port) = (descriptors(), peer.connect(Port::builder()).unwrap());
        assert_eq!(descriptors(), before);
        let blocked = std::thread::Builder::new()
            .name("victim".into())
            .spawn(move || port.recv(&mut []));
        testkit::linux::await_stillness("victim");
        drop(peer);
        assert!(matches!(
            blocked.unwrap().join().unwrap(),
            Err(Error::Closed)
        ));
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_handshake_is_survived(script in prop::collection::vec(any::<u8>(), 0..300)) {
        scripts::attack_handshake(&script);
    }

    #[test]
    fn any_ring_contents_are_survived(script in prop::collection::vec(any::<u8>(), 0..600)) {
        scripts::attack_rings(&script);
    }
}

#[test]
fn descriptors_beside_a_message_that_has_none_are_not_hoarded() {
    let mut peer = Peer::new();
    let mut port = peer.connect(Port::builder()).unwrap();
    send(
        &peer.sending.socket,
        &packet(FDS, [8, 0]),
        &[peer.sending.socket.as_fd()],
    );
    assert!(port.message(Wait::Never).unwrap().take_fds().is_empty());
    assert_names(port.recv(&mut []).unwrap_err(), "no message has");
}

#[test]
fn answers_have_no_gap_when_the_socket_is_full() {
    for _ in 0..200 {
        let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let mut client = Port::builder().connect_over(&near).unwrap();
        rustix::net::sockopt::set_socket_send_buffer_size(client.halves().0, 8192).unwrap();
        let sender = std::thread::spawn(move || {
            (0..40).for_each(|_| client.send_with_fds(b"", &[near.as_fd()]).unwrap())
        });
        let mut server = Port::builder().accept_over(far, Wait::Never).unwrap();
        (0..40)
            .for_each(|_| assert_eq!(server.message(Wait::Forever).unwrap().take_fds().len(), 1));
        sender.join().unwrap();
    }
}
