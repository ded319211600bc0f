//! Packets and descriptors over Unix sockets.
//!
//! The peer may share a socket's flags and options, so nothing here relies on them.

#![expect(unsafe_code)]

use crate::error::violation;
use crate::protocol::layout::MOST_FDS;
use crate::protocol::packet::{PACKET, Packet};
use crate::{Error, Result, Wait};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown,
    SocketFlags, SocketType, sockopt,
};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

/// The kernel adds one if the peer has set `SO_PASSPIDFD` on this end.
const SCM_PIDFD: i32 = 4;
/// For the most descriptors, and whatever else the peer has switched on.
const CONTROL: usize = rustix::cmsg_space!(ScmRights(MOST_FDS)) + 512;

/// One end of a lane.
#[derive(Debug)]
pub(crate) struct Socket {
    #[cfg(loom)]
    _shadow: super::shadow::Socket,
    fd: OwnedFd,
}

impl Socket {
    fn new(fd: OwnedFd) -> Self {
        Self {
            fd,
            #[cfg(loom)]
            _shadow: super::shadow::Socket,
        }
    }

    /// And the end for the peer.
    pub(crate) fn pair() -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self::new(ours), theirs))
    }

    pub(crate) fn import(fd: OwnedFd) -> Result<Self> {
        match (sockopt::socket_domain(&fd), sockopt::socket_type(&fd)) {
            (Ok(AddressFamily::UNIX), Ok(SocketType::SEQPACKET)) => Ok(Self::new(fd)),
            _ => Err(violation!("its lane is not a Unix packet socket")),
        }
    }

    pub(crate) fn shut(&self, how: Shutdown) {
        #[cfg(loom)]
        super::shadow::notify();
        let _ = net::shutdown(self, how);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}

/// Never waits.
pub(crate) fn send(socket: impl AsFd, packet: Packet, fds: &[BorrowedFd<'_>]) -> Result<()> {
    #[cfg(loom)]
    super::shadow::notify();
    let (bytes, flags) = (packet.encode(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    let sent = if fds.is_empty() {
        net::send(socket, &bytes, flags)
    } else {
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(fds)));
        net::sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, flags)
    };
    match sent {
        Ok(_) => Ok(()),
        Err(Errno::AGAIN) => Err(Error::WouldBlock),
Err(Errno::TOOMANYREFS) => Err(io::Error::other("this user has more file descriptors in flight than `ulimit -n`: peers are not taking or accepting").into()),
        Err(Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED) => Err(Error::Closed),
        Err(other) => Err(other.into()),
    }
}

/// For a wait that has begun.
pub(crate) fn receive(socket: impl AsFd, wait: Wait) -> Result<(Packet, Vec<OwnedFd>)> {
    let mut has_seen_end = false;
    // With no limit, one call both waits and reads.
    let mut flags = if wait == Wait::Forever && !cfg!(loom) {
        0
    } else {
        libc::MSG_DONTWAIT
    };
    loop {
        #[cfg(loom)]
        super::shadow::await_readable(socket.as_fd(), wait);
        match receive_once(socket.as_fd(), flags) {
            Err(Error::Io(error)) => match error.kind() {
                // A peer that left packets unread causes a reset, but its own packets are still there.
                io::ErrorKind::Interrupted | io::ErrorKind::ConnectionReset => {}
                io::ErrorKind::WouldBlock if has_seen_end => return Err(Error::Closed),
                io::ErrorKind::WouldBlock => await_readable(socket.as_fd(), wait)?,
                _ => return Err(error.into()),
            },
            // The kernel looks for a packet and then for the end, so it can miss the last packet.
            Err(Error::Closed) if !std::mem::replace(&mut has_seen_end, true) => {}
            done => return done,
        }
        flags = libc::MSG_DONTWAIT;
    }
}

/// May return early.
pub(crate) fn await_readable(fd: BorrowedFd<'_>, wait: Wait) -> Result<()> {
    if wait.is_over() {
        return Err(wait.error());
    }
    match poll(
        &mut [PollFd::new(&fd, PollFlags::IN)],
        timeout(wait).as_ref(),
    ) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(Errno::INVAL) => Err(io::Error::other("cannot wait while `ulimit -n` is zero").into()),
        Err(other) => Err(other.into()),
    }
}

/// At most an hour, which every kernel's `epoll` accepts.
pub(crate) fn timeout(wait: Wait) -> Option<Timespec> {
    wait.left()?
        .min(std::time::Duration::from_secs(3600))
        .try_into()
        .ok()
}

/// Not through rustix, which would leave a pidfd open.
fn receive_once(socket: BorrowedFd<'_>, flags: i32) -> Result<(Packet, Vec<OwnedFd>)> {
    let (mut bytes, mut fds) = ([0; PACKET], Vec::new());
    let mut control =
        [MaybeUninit::<libc::cmsghdr>::uninit(); CONTROL / size_of::<libc::cmsghdr>()];
    let mut part = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: PACKET,
    };
    // SAFETY: the header points at buffers of the sizes that it gives. The kernel fills in whole control
    // messages, and each descriptor in them is new.
    let (len, flags) = unsafe {
        let mut header: libc::msghdr = std::mem::zeroed();
        (header.msg_iov, header.msg_iovlen) = (&mut part, 1);
        (header.msg_control, header.msg_controllen) =
            (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        let len = libc::recvmsg(
            socket.as_raw_fd(),
            &mut header,
            flags | libc::MSG_CMSG_CLOEXEC,
        );
        let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
        let mut next = libc::CMSG_FIRSTHDR(&header);
        while let Some(&libc::cmsghdr {
            cmsg_len,
            cmsg_level,
            cmsg_type,
            ..
        }) = next.as_ref()
        {
            if cmsg_level == libc::SOL_SOCKET && [libc::SCM_RIGHTS, SCM_PIDFD].contains(&cmsg_type)
            {
                #[allow(clippy::unnecessary_cast, reason = "it is narrower in musl")]
                let count = (cmsg_len as usize - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
                let raw = std::slice::from_raw_parts(libc::CMSG_DATA(next).cast::<RawFd>(), count);
                let owned = Vec::from_iter(
                    raw.iter()
                        .filter(|&&fd| fd >= 0)
                        .map(|&fd| OwnedFd::from_raw_fd(fd)),
                );
                fds.extend(owned.into_iter().filter(|_| cmsg_type == libc::SCM_RIGHTS));
            }
            next = libc::CMSG_NXTHDR(&header, next);
        }
        (len, header.msg_flags)
    };
    match len {
        0 => Err(Error::Closed),
        _ if flags & libc::MSG_CTRUNC != 0 => Err(io::Error::other(
            "cannot take the peer's file descriptors: this process has too many open",
        )
        .into()),
        PACKET if flags & libc::MSG_TRUNC == 0 => Ok((Packet::decode(&bytes), fds)),
        _ => Err(violation!(
            "it sent a control packet that is not {PACKET} bytes"
        )),
    }
}

/// The process, user and group. Not through rustix, which takes the process to be visible from here.
pub(crate) fn peer_credentials(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let mut credentials = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of_val(&credentials) as libc::socklen_t;
    // SAFETY: that is the buffer's size.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut credentials).cast(),
            &mut len,
        )
    };
    (result == 0)
        .then_some(credentials)
        .ok_or_else(io::Error::last_os_error)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_packet_that_is_sent_just_before_the_end_is_received() {
        let (give, senders) = std::sync::mpsc::channel::<OwnedFd>();
        std::thread::spawn(|| {
            senders
                .into_iter()
                .for_each(|far| send(far, Packet::START, &[]).unwrap())
        });
        let began = std::time::Instant::now();
        while began.elapsed().as_millis() < 1000 {
            let (near, far) = Socket::pair().unwrap();
            give.send(far).unwrap();
            let mut attempts = std::iter::repeat_with(|| receive(&near, Wait::Never));
            let first = attempts.find(|attempt| !matches!(attempt, Err(Error::WouldBlock)));
            assert_eq!(first.unwrap().unwrap().0, Packet::START);
        }
    }
}
