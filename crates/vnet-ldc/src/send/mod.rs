//! The sending half.

mod engine;
mod frame;
mod growth;
mod slot;

pub use frame::Frame;
pub use slot::Slot;

use crate::lane::{End, Lane};
use crate::protocol::layout::Descriptor;
use crate::protocol::producer::Producer;
use crate::protocol::signal::Ringer;
use crate::{Error, Limits, Result, Stats, Wait};
use growth::Growth;
use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

pub(crate) use engine::last_port_sent_on;

/// The sending half of a [`Port`](crate::Port). Dropping it ends that direction.
///
/// A send that succeeds has put the message where the peer can read it, even after this process dies.
/// After [`Error::WouldBlock`], its descriptor becomes *readable* when it is worth trying again. That
/// is for the last call that would have had to wait.
#[derive(Debug)]
pub struct Sender {
    producer: Producer,
    /// Shorter messages need no more than room in the ring. Zero before the handshake and after the end.
    plain_below: usize,
    pub(crate) lane: Lane,
    ringer: Ringer,
    /// The head that it waits for.
    goal: u64,
    /// The end of the last record that had file descriptors.
    last_with_fds: u64,
    /// How many have been sent since the peer had taken them all.
    fds_in_flight: usize,
    /// The same, for one that asked for an ACK.
    last_asking: u64,
    growth: Growth,
    is_shut: bool,
    stats: Stats,
}

impl Sender {
    /// Sends one message, waiting for room if need be. There is nothing to flush.
    #[inline]
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.send_within(message, Wait::Forever)
    }

    /// The same, but never waits.
    #[inline]
    pub fn try_send(&mut self, message: &[u8]) -> Result<()> {
        self.send_within(message, Wait::Never)
    }

    /// The same, but waits for at most `timeout`.
    #[inline]
    pub fn send_timeout(&mut self, message: &[u8], timeout: Duration) -> Result<()> {
        self.send_within(message, Wait::For(timeout))
    }

    #[inline(always)]
    pub(crate) fn send_within(&mut self, message: &[u8], wait: Wait) -> Result<()> {
        if self.push_plain(message) {
            self.publish()
        } else {
            self.send_frame(Frame::new(message), wait)
        }
    }

    /// Sends the parts as one message.
    pub fn send_vectored(&mut self, parts: &[IoSlice<'_>]) -> Result<()> {
        self.send_frame(Frame::vectored(parts), Wait::Forever)
    }

    /// Sends a message, and copies of up to 253 file descriptors that arrive with it.
    ///
    /// It also waits while the peer has over 128 to take, since the kernel limits how many a user has in flight.
    pub fn send_with_fds(&mut self, message: &[u8], fds: &[BorrowedFd<'_>]) -> Result<()> {
        self.send_frame(Frame::new(message).fds(fds), Wait::Forever)
    }

    /// Sends a message, and waits until the peer has taken it. If that wait fails, it may still have.
    pub fn send_acked(&mut self, message: &[u8]) -> Result<()> {
        self.send_frame(Frame::new(message).ask_for_ack(), Wait::Forever)?;
        self.await_ack(Wait::Forever)
    }

    /// Waits until the peer has taken the last frame that [asked for an ACK](Frame::ask_for_ack).
    pub fn await_ack(&mut self, wait: Wait) -> Result<()> {
        self.await_head(self.last_asking, wait.begin())
    }

    /// Sends a message in any form.
    #[inline(never)]
    pub fn send_frame(&mut self, frame: Frame<'_>, wait: Wait) -> Result<()> {
        let wait = wait.begin();
        frame.check()?;
        let place = self.find_place(frame.len(), frame.segment_size, true, wait)?;

        let (memory, mut offset) = (self.producer.memory_of(place), place.offset);
        for part in frame.parts() {
            memory.write(offset, part);
            offset += part.len();
        }
        let descriptor = Descriptor(place.descriptor.0 | frame.flags());
        let end = self.producer.describe(descriptor);
        if !frame.fds.is_empty() {
            self.pass_fds(frame.fds, end, wait)?;
        }
        self.add(descriptor);
        self.publish()
    }

    /// Sends messages with one doorbell for as many as fit, and returns how many it sent.
    ///
    /// That is all of them unless the wait runs out or one fails, whose error the next call gives. It is an
    /// error if it is none.
    pub fn send_batch(&mut self, messages: &[impl AsRef<[u8]>], wait: Wait) -> Result<usize> {
        let (wait, mut sent) = (wait.begin(), 0);
        while let Some(first) = messages.get(sent) {
            let pushed = (messages[sent..].iter())
                .take_while(|message| self.push_plain(message.as_ref()))
                .count();
            let result = if pushed > 0 {
                self.publish()
            } else {
                self.send_frame(Frame::new(first.as_ref()), wait)
            };
            match result {
                Ok(()) => sent += pushed.max(1),
                Err(error) if sent == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(sent)
    }

    /// Sends `bytes` as messages of `segment_size`, of which the last may be shorter.
    ///
    /// With segmentation offload, many go in each [frame](Frame::segments), and the peer gets them so.
    #[doc(alias = "TSO", alias = "GSO")]
    pub fn send_segmented(&mut self, bytes: &[u8], segment_size: u16) -> Result<()> {
        let (Limits { message, offload }, size) =
            (self.limits(Wait::Forever)?, usize::from(segment_size));
        Error::check_range("the segment size", size, 1..=message)?;
        bytes
            .chunks((offload - offload % size).max(size))
            .try_for_each(|frame| match frame.len() > size {
                true => self.send_frame(Frame::new(frame).segments(segment_size), Wait::Forever),
                false => self.send(frame),
            })
    }

    /// Room for a message of up to `len` bytes to be written in place, in memory that the peer cannot write.
    #[inline]
    pub fn reserve(&mut self, len: usize, wait: Wait) -> Result<Slot<'_>> {
        let place = match self.plain_place(len) {
            Some(place) => place,
            None => self.find_place(len, None, false, wait.begin())?,
        };
        Ok(Slot::new(self, place))
    }

    /// What was negotiated. A port that has connected learns it when the listener accepts.
    pub fn limits(&mut self, wait: Wait) -> Result<Limits> {
        self.await_handshake(wait.begin())?;
        Ok(self.lane.handshake.agreed())
    }

    /// Ends this direction. The peer gets what has been sent, and then [`Error::Closed`].
    pub fn shutdown(&mut self) {
        (self.is_shut, self.plain_below) = (true, 0);
        self.lane.socket.shut(rustix::net::Shutdown::Write);
    }

    /// Of this direction.
    pub fn stats(&self) -> Stats {
        self.stats
    }
}

impl AsFd for Sender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lane.socket.as_fd()
    }
}

impl AsRawFd for Sender {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
