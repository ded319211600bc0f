//! What the tests share.

#![allow(dead_code, reason = "each test uses a part")]

use rustix::event::{PollFd, PollFlags, poll};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;
use tempfile::TempDir;
use vnet_ldc::{Builder, Error, Listener, Port};

/// A path for a socket, and the directory that it lasts as long as.
pub fn place() -> (PathBuf, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (directory.path().join("socket"), directory)
}

/// A client and a server with different settings.
pub fn connected(client: &Builder, server: &Builder) -> (Port, Port) {
    let (path, _directory) = place();
    let listener: Listener = server.bind(&path).unwrap();
    (client.connect(&path).unwrap(), listener.accept().unwrap())
}

/// A ring of 4 KiB.
pub fn small() -> Builder {
    Port::builder().max_message(2048).ring_size(4096)
}

/// Its length and bytes follow from its number.
pub fn numbered(number: usize, most: usize) -> Vec<u8> {
    let len = ((number.wrapping_mul(2_654_435_761) >> 8) % (most + 1)) >> (number % 8);
    (0..len).map(|at| (number + at) as u8).collect()
}

pub fn next(port: &mut Port) -> Result<Vec<u8>, Error> {
    let mut message = vec![9];
    port.recv_vec(&mut message).map(|_| message)
}

pub fn is_readable(fd: impl AsFd, within: Duration) -> bool {
    poll(
        &mut [PollFd::new(&fd, PollFlags::IN)],
        Some(&within.try_into().unwrap()),
    )
    .unwrap()
        == 1
}
