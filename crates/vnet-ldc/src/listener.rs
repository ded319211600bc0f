//! Accepting connections at a path.

use crate::builder::at_path;
use crate::os::socket::await_readable;
use crate::{Builder, Credentials, Error, Port, Result, Wait};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Clients that have connected and not spoken. One more drops the oldest.
const MOST_SILENT: usize = 128;
/// So that a flood of bad clients cannot keep a call from returning.
const CLIENTS_A_TRY: usize = 64;
/// The most that are open at once.
const HANDSHAKE_FDS: usize = 4;
const LISTENING: u64 = 0;

/// Accepts [`Port`]s. Its descriptor is readable when it is worth trying.
///
/// A client that is silent, not allowed or not of this protocol holds up nobody. It is dropped, and logged as
/// a warning. Dropping the listener removes its path.
#[derive(Debug)]
pub struct Listener {
    socket: OwnedFd,
    /// Watches that, and the silent clients.
    epoll: OwnedFd,
    /// By their order of arrival, from one.
    silent: Mutex<BTreeMap<u64, OwnedFd>>,
    builder: Builder,
    uid: u32,
    _name: Name,
}

/// Removes the path, unless another listener has taken it or this is a forked copy.
#[derive(Debug)]
struct Name {
    path: PathBuf,
    identity: (u64, u64, u32),
}

fn identity(path: &Path) -> io::Result<(u64, u64, u32)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino(), std::process::id()))
}

impl Drop for Name {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|now| now == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub(crate) fn stream_socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )?)
}

/// Keeps two listeners that start together from taking each other for dead. Anybody can hold this lock, so
/// it is not waited for long.
fn lock_directory(path: &Path) -> Option<File> {
    let directory = File::open(path.parent()?).ok()?;
    for _ in 0..100 {
        match flock(&directory, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
            _ => break,
        }
    }
    Some(directory)
}

fn listen(path: &Path, is_private: bool) -> io::Result<(OwnedFd, Name)> {
    let too_long = |_| {
        io::Error::new(
            io::ErrorKind::InvalidInput,
            "a socket's path has at most 108 bytes, and no NUL",
        )
    };
    let (address, socket) = (
        SocketAddrUnix::new(path).map_err(too_long)?,
        stream_socket()?,
    );
    let path = std::path::absolute(path)?;
    let _lock = lock_directory(&path);
    let is_socket = fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && net::connect(stream_socket()?, &address) == Err(Errno::CONNREFUSED) {
        fs::remove_file(&path)?;
    }
    net::bind(&socket, &address)?;
    let name = Name {
        identity: identity(&path)?,
        path,
    };
    fs::set_permissions(
        &name.path,
        fs::Permissions::from_mode(if is_private { 0o600 } else { 0o666 }),
    )?;
    net::listen(&socket, i32::MAX)?;
    Ok((socket, name))
}

impl Listener {
    /// See [`Builder::bind`].
    pub fn bind(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().bind(path)
    }

    /// For settings, which every accepted port gets.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(path: &Path, builder: Builder) -> Result<Self> {
        let (socket, _name) = listen(path, builder.is_private())
            .map_err(|error| at_path("listen at", path, error))?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(
            &epoll,
            &socket,
            EventData::new_u64(LISTENING),
            EventFlags::IN,
        )?;
        Ok(Self {
            socket,
            epoll,
            silent: Mutex::default(),
            builder,
            uid: rustix::process::geteuid().as_raw(),
            _name,
        })
    }

    /// Waits for a client.
    pub fn accept(&self) -> Result<Port> {
        self.accept_within(Wait::Forever)
    }

    /// The same, but never waits.
    pub fn try_accept(&self) -> Result<Port> {
        self.accept_within(Wait::Never)
    }

    /// The same, but waits for at most `timeout`.
    pub fn accept_timeout(&self, timeout: Duration) -> Result<Port> {
        self.accept_within(Wait::For(timeout).begin())
    }

    /// [`accept`](Self::accept), without end.
    pub fn incoming(&self) -> impl Iterator<Item = Result<Port>> {
        std::iter::repeat_with(|| self.accept())
    }

    fn accept_within(&self, wait: Wait) -> Result<Port> {
        loop {
            match self.try_some()? {
                Ok(port) => return Ok(port),
                Err(_) => await_readable(self.epoll.as_fd(), wait)?,
            }
        }
    }

    /// If it finds no port, says whether it left clients untried.
    pub(crate) fn try_some(&self) -> Result<Result<Port, bool>> {
        let mut silent = self.silent.lock().unwrap_or_else(PoisonError::into_inner);
        for _ in 0..CLIENTS_A_TRY {
            let mut event = [MaybeUninit::uninit()];
            let (ready, _) = epoll::wait(&self.epoll, &mut event, Some(&Default::default()))?;
            let key = match ready.first().map(|event| event.data.u64()) {
                None => return Ok(Err(false)),
                Some(LISTENING) => self.admit(&mut silent)?,
                key => key,
            };
            if key.is_some() {
                // Running out halfway through a handshake would lose the client.
                drop(
                    (0..HANDSHAKE_FDS)
                        .map(|_| self.epoll.try_clone())
                        .collect::<io::Result<Vec<_>>>()?,
                );
            }
            let Some((key, client)) = key.and_then(|key| silent.remove_entry(&key)) else {
                continue;
            };
            let accepted = self.builder.accept_over(&client, Wait::Never);
            if let Err(Error::WouldBlock) = accepted {
                silent.insert(key, client);
                continue;
            }
            let _ = epoll::delete(&self.epoll, &client);
            match accepted {
                Ok(port) => return Ok(Ok(port)),
                // As when another listener looks whether this one is alive.
                Err(Error::Closed) => {}
                Err(error) => {
                    log::warn!("dropped a client: {error}");
                    if matches!(error, Error::Io(_)) {
                        // If no client could be served, the fault is this process's.
                        self.builder.pair()?;
                    }
                }
            }
        }
        Ok(Err(true))
    }

    /// Takes a new client, and returns one that is worth trying.
    fn admit(&self, silent: &mut BTreeMap<u64, OwnedFd>) -> Result<Option<u64>> {
        if let Some((&key, oldest)) = silent
            .first_key_value()
            .filter(|_| silent.len() >= MOST_SILENT)
        {
            // From here it has either spoken, or will learn that it cannot.
            net::shutdown(oldest, Shutdown::Read)?;
            return Ok(Some(key));
        }
        let client = match net::accept_with(&self.socket, SocketFlags::CLOEXEC) {
            Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR) => return Ok(None),
            accepted => accepted?,
        };
        let uid = Credentials::of(client.as_fd())?.uid;
        if uid != self.uid && !self.builder.allows_other(uid) {
            log::warn!("dropped a client: user {uid} is not allowed");
            return Ok(None);
        }
        let key = silent.last_key_value().map_or(LISTENING, |(&key, _)| key) + 1;
        epoll::add(
            &self.epoll,
            &client,
            EventData::new_u64(key),
            EventFlags::IN,
        )?;
        silent.insert(key, client);
        Ok(Some(key))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}
