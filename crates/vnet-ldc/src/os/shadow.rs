//! What loom sees of real sockets and shared memory.

use super::Access;
use crate::Wait;
use crate::protocol::layout::BODY;
use cpukit::sync::{AtomicU64, Condvar, Mutex, UnsafeCell, shared_static};
use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

/// Races are found by cache line, so the models' records are whole lines.
const LINE: usize = 64;

shared_static!(MEMORIES: std::sync::Mutex<BTreeMap<u64, Arc<Memory>>> = Default::default());
shared_static!(SOCKETS: (Mutex<()>, Condvar) = Default::default());

/// Shared by every mapping of one memfd.
#[derive(Debug)]
pub(crate) struct Memory {
    words: Vec<AtomicU64>,
    lines: Vec<UnsafeCell<()>>,
}

#[expect(unsafe_code)]
// SAFETY: the cells hold nothing.
unsafe impl Sync for Memory {}

impl Memory {
    pub(super) fn of(fd: &OwnedFd, len: usize) -> Arc<Self> {
        let inode = rustix::fs::fstat(fd).unwrap().st_ino;
        let fresh = || Self {
            words: (0..len.min(BODY + LINE) / 8)
                .map(|_| AtomicU64::new(0))
                .collect(),
            lines: (0..len.div_ceil(LINE))
                .map(|_| UnsafeCell::new(()))
                .collect(),
        };
        MEMORIES
            .lock()
            .unwrap()
            .entry(inode)
            .or_insert_with(|| Arc::new(fresh()))
            .clone()
    }

    pub(super) fn word(&self, offset: usize) -> &AtomicU64 {
        &self.words[offset / 8]
    }

    pub(super) fn touch(&self, offset: usize, len: usize, access: Access) {
        for line in &self.lines[offset / LINE..(offset + len).div_ceil(LINE)] {
            match access {
                Access::Read => line.with(|_| ()),
                Access::Write => line.with_mut(|_| ()),
            }
        }
    }
}

/// Tells sleepers that a socket is closing.
#[derive(Debug)]
pub(super) struct Socket;

impl Drop for Socket {
    fn drop(&mut self) {
        notify();
    }
}

/// Loom switches threads only at its own operations, so the system call after this is part of it.
pub(super) fn notify() {
    if !std::thread::panicking() {
        let _ordered = SOCKETS.0.lock();
        SOCKETS.1.notify_all();
    }
}

/// Has no timeout, so a lost wake-up is a deadlock.
pub(crate) fn await_readable(socket: BorrowedFd<'_>, wait: Wait) {
    use rustix::event::{PollFd, PollFlags, poll};
    let is_readable = || {
        poll(
            &mut [PollFd::new(&socket, PollFlags::IN)],
            Some(&Default::default()),
        ) == Ok(1)
    };
    let mut ordered = SOCKETS.0.lock();
    while wait != Wait::Never && !is_readable() {
        ordered = SOCKETS.1.wait(ordered);
    }
}
