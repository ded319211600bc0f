//! Ports, listeners and streams for tokio. They must be made inside a runtime that has I/O enabled.
//!
//! Every method is cancel-safe: a future that is dropped before it completes has sent or taken nothing. For a
//! time limit, use `tokio::time::timeout`.

mod halves;
mod stream;

pub use halves::{Receiver, Sender};
pub use stream::{ReadHalf, Stream, WriteHalf};

use crate::port::forward;
use crate::{Credentials, Error, Frame, Limits, Message, Result, Slot, Stats};
use ::tokio::io::Interest;
use ::tokio::io::unix::AsyncFd;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

/// For this crate's sockets and listeners.
#[expect(unsafe_code)]
fn watch<T: AsRawFd>(owner: T) -> std::io::Result<AsyncFd<T>> {
    // SAFETY: each of those owns one descriptor, and never replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}

/// An async [`Port`](crate::Port).
#[derive(Debug)]
pub struct Port {
    sender: Sender,
    receiver: Receiver,
    peer: Credentials,
}

impl Port {
    /// Takes over a port that was made in any way.
    pub fn new(
        crate::Port {
            sender,
            receiver,
            peer,
        }: crate::Port,
    ) -> Result<Self> {
        let (sender, receiver) = (Sender::new(sender)?, Receiver::new(receiver)?);
        Ok(Self {
            sender,
            receiver,
            peer,
        })
    }

    /// See [`Builder::connect`](crate::Builder::connect).
    pub async fn connect(path: impl AsRef<Path>) -> Result<Self> {
        let at_once = crate::Port::builder().connect_by(path.as_ref(), |path| {
            let socket = crate::listener::stream_socket()?;
            rustix::net::connect(&socket, &rustix::net::SocketAddrUnix::new(path)?)?;
            Ok(socket)
        });
        match at_once {
            Err(Error::Io(cause)) if cause.kind() == std::io::ErrorKind::WouldBlock => {}
            done => return Self::new(done?),
        }
        // The listener's backlog is full, and only a blocking call can wait for room in it.
        let path = path.as_ref().to_owned();
        let connected = ::tokio::task::spawn_blocking(|| crate::Port::connect(path)).await;
        Self::new(connected.map_err(std::io::Error::from)??)
    }

    forward!(sender: Sender {
        async fn send(message: &[u8]) -> Result<()>;
        async fn send_frame(frame: Frame<'_>) -> Result<()>;
        async fn send_batch(messages: &[impl AsRef<[u8]>]) -> Result<usize>;
        async fn reserve(len: usize) -> Result<Slot<'_>>;
        async fn await_ack() -> Result<()>;
        async fn limits() -> Result<Limits>;
    });

    forward!(sender: Sender {
        fn try_send(message: &[u8]) -> Result<()>;
        fn shutdown() -> ();
    });

    forward!(receiver: Receiver {
        async fn recv(buffer: &mut [u8]) -> Result<usize>;
        async fn recv_vec(buffer: &mut Vec<u8>) -> Result<usize>;
        async fn recv_with_fds(buffer: &mut [u8], fds: &mut Vec<OwnedFd>) -> Result<usize>;
        async fn message() -> Result<Message<'_>>;
    });

    forward!(receiver: Receiver {
        fn try_recv(buffer: &mut [u8]) -> Result<usize>;
    });

    /// Halves that can go to different tasks.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    /// The same, borrowed.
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

/// An async [`Listener`](crate::Listener).
#[derive(Debug)]
pub struct Listener(AsyncFd<crate::Listener>);

impl Listener {
    /// Takes over a listener that was made with settings.
    pub fn new(listener: crate::Listener) -> Result<Self> {
        Ok(Self(watch(listener)?))
    }

    /// See [`Builder::bind`](crate::Builder::bind).
    pub fn bind(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(crate::Listener::bind(path)?)
    }

    /// Waits for a client.
    pub async fn accept(&self) -> Result<Port, Error> {
        loop {
            let mut ready = self.0.readable().await?;
            match self.0.get_ref().try_some()? {
                Ok(port) => return Port::new(port),
                Err(true) => ::tokio::task::yield_now().await,
                Err(false) => ready.clear_ready(),
            }
        }
    }
}
