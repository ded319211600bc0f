//! Real children, which exit or are killed.

#![cfg(target_os = "linux")]

mod common;

use common::{next, numbered, small};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};
use testkit::linux::{in_a_fork, refuse_system_calls};
use testkit::{A_MOMENT, in_own_process};
use vnet_ldc::{Builder, Error, Port};

const ROLE: &str = "VNET_LDC_TEST_ROLE";

/// Starts this test again, where `child` runs instead.
fn spawn(builder: &Builder, child: impl FnOnce(Port)) -> (Port, Child) {
    if std::env::var_os(ROLE).is_some() {
        child(builder.from_parent().unwrap());
        std::process::exit(0);
    }
    let mut command = testkit::this_program();
    command.args(["--exact", thread::current().name().unwrap()]);
    builder
        .spawn(command.env(ROLE, "").stdout(Stdio::null()))
        .unwrap()
}

/// Kills it after `delay`, and checks that `until_error` ends soon after that.
fn kill_during(mut child: Child, delay: Duration, until_error: impl FnOnce() -> Error) {
    let killer = thread::spawn(move || {
        thread::sleep(delay);
        child.kill().unwrap();
        child.wait().unwrap();
        Instant::now()
    });
    let (error, ended) = (until_error(), Instant::now());
    assert!(matches!(error, Error::Closed | Error::Refused), "{error}");
    assert!(ended < killer.join().unwrap() + Duration::from_secs(5));
}

#[test]
fn a_sender_killed_at_any_point_leaves_whole_messages_in_order() {
    for round in 0..40 {
        let builder = small().receive_buffers(round % 2 * 4);
        let (mut port, child) = spawn(&builder, |mut port| {
            (0..usize::MAX).for_each(|number| port.send(&numbered(number, 2048)).unwrap())
        });

        kill_during(child, Duration::from_micros(round as u64 * 313), || {
            let failure = |number| {
                next(&mut port)
                    .map(|message| assert!(message == numbered(number, 2048)))
                    .err()
            };
            (0..).find_map(failure).unwrap()
        });
    }
}

#[test]
fn a_receiver_killed_at_any_point_wakes_its_sender() {
    for round in 0..40 {
        let (mut port, child) = spawn(&small().receive_buffers(2), |mut port| {
            while next(&mut port).is_ok() {}
        });
        kill_during(child, Duration::from_micros(round * 313), || {
            (0..)
                .find_map(|number| port.send(&numbered(number, 2048)).err())
                .unwrap()
        });
    }
}

#[test]
fn what_a_killed_child_sent_is_all_delivered() {
    let (mut port, mut child) = spawn(&Port::builder(), |mut port| {
        (0..100).for_each(|number| port.send(&numbered(number, 1000)).unwrap());
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
            .unwrap();
    });
    assert!(!child.wait().unwrap().success());
    assert_eq!(port.peer_credentials().pid, Some(child.id()));
    (0..100).for_each(|number| assert_eq!(next(&mut port).unwrap(), numbered(number, 1000)));
    assert!(matches!(next(&mut port), Err(Error::Closed)));
}

#[test]
fn a_child_that_never_accepts_is_noticed() {
    let mut command = Command::new("true");
    let (mut port, mut child) = Port::spawn(&mut command).unwrap();
    assert!(matches!(next(&mut port), Err(Error::Refused)));
    child.wait().unwrap();
}

/// Each burst is long enough to drop the sender's fence, and ends with the sender walking away.
fn bursts_lose_no_start(mut near: Port, mut far: Port) {
    let taker = thread::spawn(move || {
        while let Ok(len) = far.recv(&mut [0]) {
            if len == 1 {
                far.send(b"").unwrap();
            }
        }
    });
    for burst in 0..100 {
        (0..10_000).for_each(|_| near.send(b"").unwrap());
        testkit::spin(Duration::from_nanos(burst * 100));
        near.send(b"!").unwrap();
        near.recv_timeout(&mut [], testkit::PATIENCE).unwrap();
    }
    drop(near);
    taker.join().unwrap();
}

#[test]
fn streams_work_with_and_without_membarrier() {
    in_own_process(|| {
        let (near, far) = Port::pair().unwrap();
        bursts_lose_no_start(near, far);
        refuse_system_calls(&[libc::SYS_membarrier]);
        let (near, far) = Port::pair().unwrap();
        bursts_lose_no_start(near, far);
    });
}

#[test]
fn a_forked_copy_can_be_dropped_or_used() {
    in_own_process(|| {
        let (path, _directory) = common::place();
        let listener = vnet_ldc::Listener::bind(&path).unwrap();
        let mut ends = Some((
            Port::connect(&path).unwrap(),
            listener.accept().unwrap(),
            listener,
        ));
        in_a_fork(|| ends.take().unwrap().0.send(b"from the child").unwrap());
        let (_client, mut server, _listener) = ends.unwrap();
        assert_eq!(next(&mut server).unwrap(), b"from the child");
        assert!(matches!(
            server.recv_timeout(&mut [], A_MOMENT),
            Err(Error::TimedOut)
        ));
        assert!(path.exists());
    });
}

#[test]
fn ports_leave_no_descriptor_or_mapping_behind() {
    in_own_process(|| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        let (mut near, far) = small().receive_buffers(2).pair().unwrap();
        near.send(b"").unwrap();
        assert_eq!(descriptors(), before + 4);
        drop((near, far));
        assert_eq!(descriptors(), before);
        assert!(
            !std::fs::read_to_string("/proc/self/maps")
                .unwrap()
                .contains("memfd:vnet-ldc")
        );
    });
}

#[test]
fn sending_fails_once_receiving_has_shown_the_peers_death() {
    let (mut port, mut child) = spawn(&Port::builder(), |mut port| {
        next(&mut port).unwrap();
        // With no destructor.
        std::process::exit(0);
    });
    port.send(b"").unwrap();
    child.wait().unwrap();
    assert!(matches!(next(&mut port), Err(Error::Closed)));
    assert!(matches!(port.send(b""), Err(Error::Closed)));
}

#[test]
fn a_listener_that_is_short_of_descriptors_says_so_and_keeps_its_client() {
    in_own_process(|| {
        let (path, _directory) = common::place();
        let listener = vnet_ldc::Listener::builder()
            .receive_buffers(1)
            .bind(&path)
            .unwrap();
        Port::builder()
            .receive_buffers(1)
            .connect(&path)
            .unwrap()
            .send(b"early")
            .unwrap();
        let limit = rustix::process::Rlimit {
            current: Some(64),
            maximum: Some(64),
        };
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let mut hoard = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/").ok()));
        let mut server = loop {
            match listener.try_accept() {
                Ok(port) => break port,
                Err(error) => assert!(error.to_string().contains("Too many open files"), "{error}"),
            }
            hoard.pop().unwrap();
        };
        assert_eq!(next(&mut server).unwrap(), b"early");
    });
}
