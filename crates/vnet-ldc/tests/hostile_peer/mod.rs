//! A client that is written from `docs/wire-format.md` alone, and can put anything anywhere.
//! The tests and the fuzz targets share it.

#![allow(dead_code, reason = "each user needs a part")]

pub mod scripts;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use vnet_ldc::{Builder, Port, Result, Wait};

pub const LIMIT: u64 = 2048;
pub const RING: u64 = 4096;
pub const GROWN: u64 = 2 * RING;
pub const BODY: u64 = 512;
pub const BUFFERS: u64 = 2;
pub const START: [u8; 3] = [2, 1, 0x42];
pub const TAKEN: [u8; 3] = [2, 2, 0x42];
pub const FDS: [u8; 3] = [2, 1, 0x50];

pub fn packet(tag: [u8; 3], fields: [u64; 2]) -> Vec<u8> {
    let mut bytes = [
        &tag[..],
        &[0; 5],
        fields.map(u64::to_le_bytes).as_flattened(),
    ]
    .concat();
    bytes.resize(64, 0);
    bytes
}

pub fn memory(len: u64, seals: SealFlags) -> File {
    let fd = fs::memfd_create("hostile", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
    fs::ftruncate(&fd, len).unwrap();
    fs::fcntl_add_seals(&fd, seals).unwrap();
    fd.into()
}

pub fn poke(memory: &File, offset: u64, word: u64) {
    memory.write_all_at(&word.to_ne_bytes(), offset).unwrap();
}

/// Returns whether there was room.
pub fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> bool {
    let mut space = [MaybeUninit::uninit(); 256];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
    net::sendmsg(
        socket,
        &[IoSlice::new(bytes)],
        &mut control,
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    )
    .is_ok()
}

/// Every packet that is waiting, and every descriptor.
pub fn drain(socket: impl AsFd) -> (Vec<Vec<u8>>, Vec<OwnedFd>) {
    let (mut packets, mut fds) = (Vec::new(), Vec::new());
    loop {
        let (mut bytes, mut space) = (vec![0; 64], [MaybeUninit::uninit(); 256]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        match net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC,
        ) {
            Err(rustix::io::Errno::CONNRESET) => continue,
            Ok(received) if received.bytes > 0 => packets.push(bytes),
            _ => return (packets, fds),
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
    }
}

fn socket_pair(kind: SocketType) -> (OwnedFd, OwnedFd) {
    net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None).unwrap()
}

/// Its side of one direction.
pub struct Lane {
    pub socket: OwnedFd,
    /// The victim's end, until it connects.
    pub far: Option<OwnedFd>,
    pub greeting: Vec<Vec<u8>>,
    pub memories: Vec<File>,
}

impl Lane {
    fn new(ring: [u64; 2], sizes: &[u64]) -> Self {
        let (socket, far) = socket_pair(SocketType::SEQPACKET);
        let greeting = [(1, [1, 0]), (2, [LIMIT, 0]), (3, ring), (5, [0, 0])];
        Self {
            socket,
            far: Some(far),
            greeting: greeting
                .map(|(envelope, fields)| packet([1, 1, envelope], fields))
                .into(),
            memories: sizes
                .iter()
                .map(|&len| memory(len, SealFlags::SHRINK))
                .collect(),
        }
    }

    fn greet(&mut self) -> OwnedFd {
        let memories = Vec::from_iter(self.memories.iter().map(AsFd::as_fd));
        for (step, bytes) in self.greeting.iter().enumerate() {
            send(&self.socket, bytes, if step == 2 { &memories } else { &[] });
        }
        self.far.take().unwrap()
    }
}

/// It keeps to the protocol until it is changed.
pub struct Peer {
    pub sending: Lane,
    pub receiving: Lane,
}

impl Peer {
    pub fn new() -> Self {
        Self {
            sending: Lane::new([RING, GROWN], &[BODY + GROWN + 64 + LIMIT]),
            receiving: Lane::new([BUFFERS, 0], &[BODY + 8 * BUFFERS, BUFFERS * LIMIT]),
        }
    }

    /// Returns the victim's port.
    pub fn connect(&mut self, victim: Builder) -> Result<Port> {
        let (near, far) = socket_pair(SocketType::STREAM);
        let lanes = [self.receiving.greet(), self.sending.greet()];
        let offer = packet([1, 1, 0x20], [u64::from_le_bytes(*b"vnet-ldc"), 0]);
        send(&near, &offer, &[lanes[0].as_fd(), lanes[1].as_fd()]);
        victim
            .max_message(LIMIT as usize)
            .ring_size(RING as usize)
            .accept_over(far, Wait::Never)
    }

    /// Writes the ring's first descriptor, and the tail.
    pub fn publish(&self, descriptor: u64, tail: u64) {
        poke(&self.sending.memories[0], BODY, descriptor);
        poke(&self.sending.memories[0], 0, tail);
    }
}
