//! A port as a stream of bytes.

use crate::error::violation;
use crate::protocol::layout::EARLY_LIMIT;
use crate::{Credentials, Error, Frame, Port, Receiver, Result, Sender, Wait};
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

/// A [`Port`] that is read and written like a `UnixStream`. Writes need no flush.
#[derive(Debug)]
pub struct Stream {
    pub(crate) reader: ReadHalf,
    pub(crate) writer: WriteHalf,
    pub(crate) peer: Credentials,
}

/// The reading half of a [`Stream`]. It reads zero bytes once the peer has shut down, exited or been killed.
#[derive(Debug)]
pub struct ReadHalf {
    pub(crate) receiver: Receiver,
    /// Of the next message.
    already_read: usize,
    wait: Wait,
}

/// The writing half of a [`Stream`]. Dropping it ends that direction.
#[derive(Debug)]
pub struct WriteHalf {
    pub(crate) sender: Sender,
    wait: Wait,
}

impl From<Port> for Stream {
    fn from(
        Port {
            sender,
            receiver,
            peer,
        }: Port,
    ) -> Self {
        let wait = Wait::Forever;
        let reader = ReadHalf {
            receiver,
            already_read: 0,
            wait,
        };
        let writer = WriteHalf { sender, wait };
        Self {
            reader,
            writer,
            peer,
        }
    }
}

impl Stream {
    /// See [`Builder::connect`](crate::Builder::connect).
    pub fn connect(path: impl AsRef<Path>) -> Result<Self> {
        Port::connect(path).map(Self::from)
    }

    /// How long each read and each write may wait. The default is for ever.
    pub fn set_wait(&mut self, wait: Wait) {
        self.reader.set_wait(wait);
        self.writer.set_wait(wait);
    }

    /// Ends writing. Reading goes on.
    pub fn shutdown(&mut self) {
        self.writer.shutdown();
    }

    /// Halves that can go to different threads. Each has a descriptor to poll.
    pub fn split(self) -> (ReadHalf, WriteHalf) {
        (self.reader, self.writer)
    }

    /// Who is at the other end.
    pub fn peer_credentials(&self) -> Credentials {
        self.peer
    }
}

impl ReadHalf {
    /// How long each read may wait.
    pub fn set_wait(&mut self, wait: Wait) {
        self.wait = wait;
    }

    /// Gives `copy` a message and the place to go on from, for as long as it says that it has more room.
    #[inline]
    pub(crate) fn read_with(
        &mut self,
        mut room: usize,
        wait: Wait,
        mut copy: impl FnMut(&crate::Message<'_>, usize) -> usize,
    ) -> Result<usize> {
        let mut total = 0;
        while room > 0 && (total == 0 || self.receiver.knows_of_more()) {
            let message = match self.receiver.message(wait) {
                Ok(message) => message,
                Err(error) if total == 0 && !matches!(error, Error::Closed) => return Err(error),
                Err(_) => break,
            };
            let count = copy(&message, self.already_read);
            (total, room, self.already_read) =
                (total + count, room - count, self.already_read + count);
            if self.already_read < message.len() {
                message.leave();
                break;
            }
            drop(message);
            self.already_read = 0;
            if count == 0 {
                return Err(self
                    .receiver
                    .fail(violation!("it sent an empty message on a byte stream")));
            }
        }
        Ok(total)
    }
}

impl Read for ReadHalf {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        let read = self.read_with(buffer.len(), self.wait, |message, start| {
            let count = message.read_at(start, &mut buffer[filled..]);
            filled += count;
            count
        });
        Ok(read?)
    }
}

impl WriteHalf {
    /// How long each write may wait.
    pub fn set_wait(&mut self, wait: Wait) {
        self.wait = wait;
    }

    /// Ends this direction.
    pub fn shutdown(&mut self) {
        self.sender.shutdown();
    }

    #[inline]
    pub(crate) fn write_within(&mut self, parts: &[IoSlice<'_>], wait: Wait) -> Result<usize> {
        loop {
            let limit = self.sender.known_limits().message.min(EARLY_LIMIT);
            let (mut len, mut whole) = (0, 0);
            for part in parts {
                if part.len() > limit - len {
                    break;
                }
                (len, whole) = (len + part.len(), whole + 1);
            }
            let sent = match (len, whole) {
                (0, _) if whole == parts.len() => return Ok(0),
                (0, _) => self
                    .sender
                    .send_within(&parts[whole][..limit], wait)
                    .map(|()| limit),
                (_, 1) => self.sender.send_within(&parts[0], wait).map(|()| len),
                _ => self
                    .sender
                    .send_frame(Frame::vectored(&parts[..whole]), wait)
                    .map(|()| len),
            };
            // The handshake has just lowered the limit.
            if !matches!(sent, Err(Error::TooLarge { .. })) {
                return sent;
            }
        }
    }
}

impl Write for WriteHalf {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    #[inline]
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(self.write_within(parts, self.wait)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.writer.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Its [`ReadHalf`]'s.
impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

/// See [`Receiver`].
impl AsFd for ReadHalf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }
}

/// See [`Sender`].
impl AsFd for WriteHalf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.as_fd()
    }
}
