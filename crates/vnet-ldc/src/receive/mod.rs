//! The receiving half.

mod engine;
mod message;

pub use message::{Kept, Message};

use crate::lane::{End, Lane};
use crate::pace::Backoff;
use crate::protocol::buffers::Lender;
use crate::protocol::consumer::Consumer;
use crate::protocol::layout::Descriptor;
use crate::protocol::signal::State;
use crate::{Error, Limits, Result, Stats, Wait};

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

/// The receiving half of a [`Port`](crate::Port). Dropping it ends that direction.
///
/// Its descriptor becomes readable when a burst begins, and not again for each message. So call until
/// [`Error::WouldBlock`], or until a poll leaves some of its budget, before waiting on it.
#[derive(Debug)]
pub struct Receiver {
    consumer: Consumer,
    pub(crate) lane: Lane,
    buffers: Option<Arc<Lender>>,
    /// How many buffers have been filled and taken, and the offset of the next if it is known to be filled.
    buffer_turn: (u64, usize),
    /// Those of the next message that has any.
    fds: Option<Vec<OwnedFd>>,
    scratch: Vec<u8>,
    burst: Burst,
    stats: Stats,
}

/// What tells a stream from single messages.
#[derive(Debug, Default)]
struct Burst {
    received_at_look: u64,
    bytes_at_look: u64,
    received_at_stop: u64,
    lingering: Backoff,
    /// The tail's line has been taken already, so a pause would save nothing.
    has_seen_news: bool,
    /// Once it has been tried.
    has_membarrier: Option<bool>,
}

impl Receiver {
    /// Copies the next message into `buffer`, and returns its length.
    ///
    /// A message that does not fit stays where it is. File descriptors that came with it are closed.
    #[inline]
    pub fn recv(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_within(buffer, Wait::Forever)
    }

    /// The same, but never waits.
    #[inline]
    pub fn try_recv(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_within(buffer, Wait::Never)
    }

    /// The same, but waits for at most `timeout`.
    #[inline]
    pub fn recv_timeout(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<usize> {
        self.recv_within(buffer, Wait::For(timeout))
    }

    #[inline(always)]
    fn recv_within(&mut self, buffer: &mut [u8], wait: Wait) -> Result<usize> {
        // Apart, so that a plain message's copy has no test for the unusual.
        match self.consumer.plain() {
            Some(descriptor) => self.copy_out(descriptor, buffer),
            None => self.await_and_copy(buffer, wait),
        }
    }

    #[inline(never)]
    fn await_and_copy(&mut self, buffer: &mut [u8], wait: Wait) -> Result<usize> {
        let descriptor = self.descriptor(wait)?;
        self.copy_out(descriptor, buffer)
    }

    #[inline(always)]
    fn copy_out(&mut self, descriptor: Descriptor, buffer: &mut [u8]) -> Result<usize> {
        let (len, capacity) = (descriptor.len(), buffer.len());
        let Some(room) = buffer.get_mut(..len) else {
            return Err(Error::BufferTooSmall { len, capacity });
        };
        let (memory, offset) = self.bytes_of(descriptor);
        memory.read(offset, room);
        self.take(descriptor, false);
        Ok(len)
    }

    /// Makes `buffer` hold just the next message, and returns its length.
    #[inline]
    pub fn recv_vec(&mut self, buffer: &mut Vec<u8>) -> Result<usize> {
        self.recv_vec_within(buffer, Wait::Forever)
    }

    #[inline]
    pub(crate) fn recv_vec_within(&mut self, buffer: &mut Vec<u8>, wait: Wait) -> Result<usize> {
        let message = self.message(wait)?;
        buffer.clear();
        message.append_to(buffer);
        Ok(buffer.len())
    }

    /// As [`recv`](Self::recv), and appends the message's file descriptors to `fds`.
    pub fn recv_with_fds(&mut self, buffer: &mut [u8], fds: &mut Vec<OwnedFd>) -> Result<usize> {
        self.recv_with_fds_within(buffer, fds, Wait::Forever)
    }

    pub(crate) fn recv_with_fds_within(
        &mut self,
        buffer: &mut [u8],
        fds: &mut Vec<OwnedFd>,
        wait: Wait,
    ) -> Result<usize> {
        let mut message = self.message(wait)?;
        let len = message.copy_to(buffer);
        match len {
            Ok(_) => fds.extend(message.take_fds()),
            Err(_) => message.leave(),
        }
        len
    }

    /// The next message, where it is. It counts as taken when it is dropped.
    #[inline(always)]
    pub fn message(&mut self, wait: Wait) -> Result<Message<'_>> {
        let descriptor = self.descriptor(wait)?;
        Ok(Message::new(self, descriptor))
    }

    /// Gives `each` up to `budget` messages without waiting, and returns how many.
    ///
    /// If that is the whole budget, the doorbell stays masked and the peer is told nothing: poll again.
    /// Otherwise the burst is over, and the descriptor becomes readable when the next begins.
    #[inline]
    #[doc(alias = "napi")]
    pub fn poll(&mut self, budget: usize, mut each: impl FnMut(Message<'_>)) -> Result<usize> {
        for count in 0..budget {
            match self.message(Wait::Never) {
                Ok(message) => each(message),
                Err(Error::WouldBlock) => return Ok(count),
                Err(error) => return Err(error),
            }
        }
        self.count_exhaustion();
        Ok(budget)
    }

    /// Whether a message is waiting. It makes no system call and asks for no doorbell, so it suits a busy loop,
    /// but it does not notice the end of the connection.
    #[inline]
    pub fn has_message(&mut self) -> bool {
        if !self.lane.is_ready() {
            let _ = self.await_handshake(Wait::Never);
        }
        if self.knows_of_more() {
            return true;
        }
        self.burst.has_seen_news = self.consumer.has_news();
        self.burst.has_seen_news
    }

    /// What was negotiated. A port that has connected learns it when the listener accepts.
    pub fn limits(&mut self, wait: Wait) -> Result<Limits> {
        self.await_handshake(wait.begin())?;
        Ok(self.lane.handshake.agreed())
    }

    /// Of this direction.
    pub fn stats(&self) -> Stats {
        // It starts as stopped.
        let stopped_acks = self.lane.stops() - 1;
        Stats {
            stopped_acks,
            ..self.stats
        }
    }

    #[inline]
    pub(crate) fn knows_of_more(&self) -> bool {
        self.consumer.known() > 0
    }

    pub(crate) fn count_exhaustion(&mut self) {
        self.stats.budget_exhaustions += 1;
    }
}

/// The next send then rings, and so learns that nobody is there.
impl Drop for Receiver {
    fn drop(&mut self) {
        self.lane.announce(State::Stopped);
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lane.socket.as_fd()
    }
}

impl AsRawFd for Receiver {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
