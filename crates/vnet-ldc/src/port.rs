//! Both directions together.

use crate::os::socket;
use crate::{Builder, Frame, Limits, Message, Receiver, Result, Sender, Slot, Stats, Stream, Wait};
use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

/// Who the peer was when it connected, listened or made the socket, as the kernel tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// `None` if it is outside this process's PID namespace.
    pub pid: Option<u32>,
    /// Effective.
    pub uid: u32,
    /// Effective.
    pub gid: u32,
}

impl Credentials {
    pub(crate) fn of(socket: BorrowedFd<'_>) -> Result<Self> {
        let libc::ucred { pid, uid, gid } = socket::peer_credentials(socket)?;
        let pid = Some(pid as u32).filter(|&pid| pid != 0);
        Ok(Self { pid, uid, gid })
    }
}

/// One end of a connection, which carries whole messages in order, in both directions.
///
/// Its descriptor is its [`Receiver`]'s. Dropping it closes it, and what it has sent is still delivered.
#[derive(Debug)]
pub struct Port {
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
    pub(crate) peer: Credentials,
}

/// Gives a type the methods of one of its fields.
macro_rules! forward {
    ($half:ident: $type:ident { $(fn $name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)* }) => {$(
        #[doc = concat!("See [`", stringify!($type), "::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(&mut self, $($argument: $kind),*) -> $output {
            self.$half.$name($($argument),*)
        }
    )*};
    ($half:ident: $type:ident { $(async fn $name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)* }) => {$(
        #[doc = concat!("See [`", stringify!($type), "::", stringify!($name), "`].")]
        #[inline]
        pub async fn $name(&mut self, $($argument: $kind),*) -> $output {
            self.$half.$name($($argument),*).await
        }
    )*};
}
#[cfg(all(feature = "tokio", not(loom)))]
pub(crate) use forward;

impl Port {
    /// For settings, and for a port over an existing socket.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// See [`Builder::connect`].
    pub fn connect(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().connect(path)
    }

    /// See [`Builder::pair`].
    pub fn pair() -> Result<(Self, Self)> {
        Self::builder().pair()
    }

    /// See [`Builder::spawn`].
    pub fn spawn(command: &mut Command) -> Result<(Self, Child)> {
        Self::builder().spawn(command)
    }

    /// See [`Builder::from_parent`].
    pub fn from_parent() -> Result<Self> {
        Self::builder().from_parent()
    }

    forward!(sender: Sender {
        fn send(message: &[u8]) -> Result<()>;
        fn try_send(message: &[u8]) -> Result<()>;
        fn send_timeout(message: &[u8], timeout: Duration) -> Result<()>;
        fn send_vectored(parts: &[IoSlice<'_>]) -> Result<()>;
        fn send_with_fds(message: &[u8], fds: &[BorrowedFd<'_>]) -> Result<()>;
        fn send_acked(message: &[u8]) -> Result<()>;
        fn await_ack(wait: Wait) -> Result<()>;
        fn send_frame(frame: Frame<'_>, wait: Wait) -> Result<()>;
        fn send_batch(messages: &[impl AsRef<[u8]>], wait: Wait) -> Result<usize>;
        fn send_segmented(bytes: &[u8], segment_size: u16) -> Result<()>;
        fn reserve(len: usize, wait: Wait) -> Result<Slot<'_>>;
        fn limits(wait: Wait) -> Result<Limits>;
        fn shutdown() -> ();
    });

    forward!(receiver: Receiver {
        fn recv(buffer: &mut [u8]) -> Result<usize>;
        fn try_recv(buffer: &mut [u8]) -> Result<usize>;
        fn recv_timeout(buffer: &mut [u8], timeout: Duration) -> Result<usize>;
        fn recv_vec(buffer: &mut Vec<u8>) -> Result<usize>;
        fn recv_with_fds(buffer: &mut [u8], fds: &mut Vec<OwnedFd>) -> Result<usize>;
        fn message(wait: Wait) -> Result<Message<'_>>;
        fn poll(budget: usize, each: impl FnMut(Message<'_>)) -> Result<usize>;
        fn has_message() -> bool;
    });

    /// Halves that can go to different threads.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    /// The same, borrowed, as for sending while a [`Message`] is held.
    pub fn halves(&mut self) -> (&mut Sender, &mut Receiver) {
        (&mut self.sender, &mut self.receiver)
    }

    /// For use as a byte stream, which the peer must do too.
    pub fn into_stream(self) -> Stream {
        self.into()
    }

    /// Who is at the other end.
    pub fn peer_credentials(&self) -> Credentials {
        self.peer
    }

    /// Of both directions.
    pub fn stats(&self) -> Stats {
        Stats::of_both(self.sender.stats(), self.receiver.stats())
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }
}

impl AsRawFd for Port {
    fn as_raw_fd(&self) -> RawFd {
        self.receiver.as_raw_fd()
    }
}
