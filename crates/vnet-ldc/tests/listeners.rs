//! Paths, users and clients that misbehave before the handshake.

#![cfg(target_os = "linux")]

mod common;

use common::{is_readable, next, place};
use rustix::process::{Uid, geteuid};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, thread};
use testkit::A_MOMENT;
use vnet_ldc::{Error, Listener, Port, Wait};

#[test]
fn only_a_dead_listeners_socket_is_replaced() {
    testkit::in_own_process(|| {
        let (path, _directory) = place();
        let is_taken = || matches!(Listener::bind(&path), Err(Error::Io(error)) if error.kind() == ErrorKind::AddrInUse);
        drop(UnixListener::bind(&path).unwrap());
        let listener = Listener::bind(&path).unwrap();
        assert!(is_taken());
        assert!(matches!(listener.try_accept(), Err(Error::WouldBlock)));
        drop(listener);
        let error = Port::connect(&path).unwrap_err().to_string();
        assert!(
            error.contains(path.to_str().unwrap()) && error.contains("No such file"),
            "{error}"
        );
        fs::write(&path, "a user's file").unwrap();
        assert!(is_taken());
        assert_eq!(fs::read_to_string(&path).unwrap(), "a user's file");
        assert!(
            Listener::bind(path.with_file_name("x".repeat(200)))
                .unwrap_err()
                .to_string()
                .contains("108 bytes")
        );
    });
}

#[test]
fn silent_and_foreign_clients_hold_up_nobody_and_are_not_hoarded() {
    let (path, _directory) = place();
    let listener = Listener::bind(&path).unwrap();
    let mut silent = Vec::from_iter((0..200).map(|_| UnixStream::connect(&path).unwrap()));
    UnixStream::connect(&path)
        .unwrap()
        .write_all(b"GET / HTTP/1.1\r\n")
        .unwrap();
    UnixStream::connect(&path)
        .unwrap()
        .write_all(&[1; 64])
        .unwrap();
    let mut client = Port::connect(&path).unwrap();
    listener
        .incoming()
        .next()
        .unwrap()
        .unwrap()
        .send(b"served")
        .unwrap();
    assert_eq!(next(&mut client).unwrap(), b"served");
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    assert!(matches!(
        listener.accept_timeout(A_MOMENT),
        Err(Error::TimedOut)
    ));
    assert!(!is_readable(&listener, Duration::ZERO));

    let _late = Port::builder().connect_over(&silent[199]).unwrap();
    assert!(is_readable(&listener, Duration::ZERO));
    listener.try_accept().unwrap();
}

#[test]
fn a_client_that_is_never_accepted_learns_it() {
    let (path, _directory) = place();
    let listener = Listener::bind(&path).unwrap();
    let mut client = Port::connect(&path).unwrap();
    drop(listener);
    assert!(matches!(next(&mut client), Err(Error::Refused)));
    assert!(matches!(client.send(b""), Err(Error::Refused)));
}

#[test]
fn a_port_can_be_made_over_a_socket_that_has_been_used() {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    assert!(matches!(
        Port::builder().accept_over(&far, Wait::Never),
        Err(Error::WouldBlock)
    ));
    near.write_all(b"upgrade").unwrap();
    let mut client = Port::builder().connect_over(&near).unwrap();
    near.write_all(b"after").unwrap();
    far.read_exact(&mut [0; 7]).unwrap();
    let mut server = Port::builder().accept_over(&far, Wait::Forever).unwrap();
    far.read_exact(&mut [0; 5]).unwrap();
    drop((near, far));
    client.send(b"ported").unwrap();
    assert_eq!(next(&mut server).unwrap(), b"ported");
    let peer = server.peer_credentials();
    assert_eq!(
        (peer.pid, peer.uid),
        (Some(std::process::id()), geteuid().as_raw())
    );
}

#[test]
fn other_users_need_to_be_allowed() {
    const GUEST: u32 = 54_321;
    let (path, directory) = place();
    let is_open_to_all = || fs::metadata(&path).unwrap().permissions().mode() & 0o077 != 0;
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    for (builder, is_open, is_allowed) in [
        (Listener::builder(), false, false),
        (Listener::builder().allow_user(GUEST + 1), true, false),
        (Listener::builder().allow_user(GUEST), true, true),
        (Listener::builder().allow_any_user(), true, true),
    ] {
        let listener = builder.bind(&path).unwrap();
        assert_eq!(is_open_to_all(), is_open);
        // Only root can be somebody else.
        if !geteuid().is_root() {
            continue;
        }
        // The listener must not rely on the file's mode.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        let connect = || {
            rustix::thread::set_thread_uid(Uid::from_raw(GUEST)).unwrap();
            Port::connect(&path).unwrap()
        };
        let mut client = thread::scope(|scope| scope.spawn(connect).join().unwrap());
        let accepted = listener.try_accept();
        assert_eq!(
            accepted
                .as_ref()
                .ok()
                .map(|port| port.peer_credentials().uid),
            is_allowed.then_some(GUEST)
        );
        assert_eq!(
            matches!(client.limits(Wait::Forever), Err(Error::Refused)),
            !is_allowed
        );
    }
}
