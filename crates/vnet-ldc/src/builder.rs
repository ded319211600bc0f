//! Settings, and every way of making a port.

use crate::error::violation;
use crate::lane::{End, Fate};
use crate::os::{Socket, socket};
use crate::protocol::handshake::Offer;
use crate::protocol::layout::LARGEST_MESSAGE;
use crate::protocol::packet::Packet;
use crate::{Credentials, Error, Limits, Listener, Port, Receiver, Result, Sender, Wait};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

const DEFAULT_MESSAGE: usize = 64 << 10;
const DEFAULT_RING: usize = 256 << 10;
/// More than a core's own cache holds.
const GROWN_RING: usize = 2 << 20;
/// A crowded listener drops a client that has not spoken yet, which then tries again.
const CONNECT_ATTEMPTS: usize = 3;

/// Makes a [`Port`] or a [`Listener`]. The two ends may have different settings.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    limits: Limits,
    ring: Option<usize>,
    buffers: usize,
    other_users: Option<Vec<u32>>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            limits: Limits {
                message: DEFAULT_MESSAGE,
                offload: 0,
            },
            ring: None,
            buffers: 0,
            other_users: Some(Vec::new()),
        }
    }
}

impl Builder {
    /// The largest message: 64 KiB by default, and up to 16 MiB. The lower of the two ends' holds, except
    /// for what a client [sends before it is accepted](Self::connect).
    #[doc(alias = "mtu", alias = "jumbo")]
    pub fn max_message(mut self, bytes: usize) -> Self {
        self.limits.message = bytes;
        self
    }

    /// Segmentation offload: the largest frame of [segments](crate::Frame::segments), which may be over
    /// the largest message. The lower of the two ends' holds, and the default is none.
    pub fn max_offload(mut self, bytes: usize) -> Self {
        self.limits.offload = bytes;
        self
    }

    /// This end's sending ring, from 4 KiB and twice the largest message to 64 MiB. It is rounded up to a power of two.
    /// By default it is four times the largest message, and at least 256 KiB. That grows to 2 MiB once it has
    /// carried 32 MiB at 1 GB/s or more, for up to 16 ports of a process. A size that is set here never grows.
    #[doc(alias = "TxDring")]
    pub fn ring_size(mut self, bytes: usize) -> Self {
        self.ring = Some(bytes);
        self
    }

    /// Has the peer send into so many buffers that this end owns, each as large as the largest message, so
    /// that a message can be [kept](crate::Message::keep) with no copy. The default is none.
    ///
    /// A message still comes through the ring if it is under 256 bytes, was written in place or sent before
    /// the handshake, or if every buffer is being kept.
    #[doc(alias = "RxDring")]
    pub fn receive_buffers(mut self, count: usize) -> Self {
        self.buffers = count;
        self
    }

    /// Lets this user connect to the listener too. By default only its own user may, and not even root.
    pub fn allow_user(mut self, uid: u32) -> Self {
        self.other_users
            .iter_mut()
            .for_each(|users| users.push(uid));
        self
    }

    /// Lets anybody who can reach the listener's path connect.
    pub fn allow_any_user(mut self) -> Self {
        self.other_users = None;
        self
    }

    pub(crate) fn is_private(&self) -> bool {
        self.other_users.as_ref().is_some_and(Vec::is_empty)
    }

    pub(crate) fn allows_other(&self, uid: u32) -> bool {
        self.other_users
            .as_ref()
            .is_none_or(|users| users.contains(&uid))
    }

    /// For sending, and for receiving.
    fn offers(&self) -> Result<[Offer; 2]> {
        let limits = self.limits;
        Error::check_range("max_message", limits.message, 1..=LARGEST_MESSAGE)?;
        Error::check_range("max_offload", limits.offload, 0..=LARGEST_MESSAGE)?;
        let ring = self.ring.unwrap_or(DEFAULT_RING.max(4 * limits.largest()));
        Error::check_range("ring_size", ring, limits.ring_sizes())?;
        Error::check_range("receive_buffers", self.buffers, 0..=limits.most_buffers())?;
        let ring = ring.next_power_of_two();
        let grown = self.ring.map_or(ring.max(GROWN_RING), |_| ring);
        Ok(
            [(ring, grown), (self.buffers, 0)].map(|(ring, grown)| Offer {
                limits,
                ring,
                grown,
            }),
        )
    }

    /// Listens at a path. A socket that a dead listener left there is replaced.
    pub fn bind(&self, path: impl AsRef<Path>) -> Result<Listener> {
        self.offers()?;
        Listener::new(path.as_ref(), self.clone())
    }

    /// Does not wait for the listener to accept. Until it has, messages of up to 64 KiB can be sent,
    /// and are delivered even if the listener's limit is lower.
    pub fn connect(&self, path: impl AsRef<Path>) -> Result<Port> {
        self.connect_by(path.as_ref(), |path| {
            UnixStream::connect(path).map(OwnedFd::from)
        })
    }

    pub(crate) fn connect_by(
        &self,
        path: &Path,
        dial: fn(&Path) -> std::io::Result<OwnedFd>,
    ) -> Result<Port> {
        let mut attempts = 1..CONNECT_ATTEMPTS;
        loop {
            match self.connect_over(dial(path).map_err(|error| at_path("connect to", path, error))?)
            {
                Err(Error::Refused) if attempts.next().is_some() => {}
                done => return done,
            }
        }
    }

    /// Connects through a Unix socket that has nothing unread, whose other end must call
    /// [`accept_over`](Self::accept_over). The port does not use the socket after that.
    pub fn connect_over(&self, socket: impl AsFd) -> Result<Port> {
        let ((sending, far_receiving), (receiving, far_sending)) =
            (Socket::pair()?, Socket::pair()?);
        let port = self.port(&socket, [sending, receiving])?;
        match socket::send(
            socket,
            Packet::LANES,
            &[far_sending.as_fd(), far_receiving.as_fd()],
        ) {
            Err(Error::Closed) => Err(Error::Refused),
            sent => sent.map(|()| port),
        }
    }

    /// The other side of [`connect_over`](Self::connect_over). It does not check the peer's user.
    pub fn accept_over(&self, socket: impl AsFd, wait: Wait) -> Result<Port> {
        let (packet, fds) = socket::receive(&socket, wait.begin())?;
        let lanes = <[OwnedFd; 2]>::try_from(fds)
            .ok()
            .filter(|_| packet == Packet::LANES);
        let [sending, receiving] =
            lanes.ok_or_else(|| violation!("its first packet is not this protocol's"))?;
        let mut port = self.port(
            socket,
            [Socket::import(sending)?, Socket::import(receiving)?],
        )?;
        let greeted = (port.receiver.await_handshake(Wait::Never))
            .and_then(|()| port.sender.await_handshake(Wait::Never));
        match greeted {
            Err(Error::WouldBlock | Error::Refused) => {
                Err(violation!("it did not send its whole handshake"))
            }
            greeted => greeted.map(|()| port),
        }
    }

    fn port(&self, socket: impl AsFd, lanes: [Socket; 2]) -> Result<Port> {
        let ([to_send, to_receive], [sending, receiving]) = (self.offers()?, lanes.map(Arc::new));
        let fate = Fate::of([&sending, &receiving]);
        Ok(Port {
            peer: Credentials::of(socket.as_fd())?,
            sender: Sender::open(sending, fate.clone(), to_send)?,
            receiver: Receiver::open(receiving, fate, to_receive)?,
        })
    }

    /// Two ports that are connected to each other, for threads or for `fork`.
    pub fn pair(&self) -> Result<(Port, Port)> {
        let (near, far) = UnixStream::pair()?;
        Ok((
            self.connect_over(near)?,
            self.accept_over(far, Wait::Never)?,
        ))
    }

    /// Starts a child whose standard input leads to this port. The child calls [`from_parent`](Self::from_parent).
    pub fn spawn(&self, command: &mut Command) -> Result<(Port, Child)> {
        let (near, far) = UnixStream::pair()?;
        let mut port = self.connect_over(near)?;
        let child = command.stdin(OwnedFd::from(far)).spawn();
        // The command's copy would hide the death of a child that never accepts.
        command.stdin(Stdio::null());
        let child = child?;
        port.peer.pid = Some(child.id());
        Ok((port, child))
    }

    /// The port of a child that was started by [`spawn`](Self::spawn).
    pub fn from_parent(&self) -> Result<Port> {
        self.accept_over(std::io::stdin(), Wait::Never)
            .map_err(|error| match error {
                Error::Io(cause) if cause.raw_os_error() != Some(libc::ENOTSOCK) => cause.into(),
                Error::Io(_) | Error::WouldBlock | Error::Closed => {
                    Error::Invalid("standard input has no port from a parent process".into())
                }
                other => other,
            })
    }
}

pub(crate) fn at_path(action: &str, path: &Path, cause: std::io::Error) -> Error {
    std::io::Error::new(
        cause.kind(),
        format!("cannot {action} {}: {cause}", path.display()),
    )
    .into()
}
