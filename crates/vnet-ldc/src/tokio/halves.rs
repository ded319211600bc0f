//! The async sender and receiver.

use crate::lane::Lane;
use crate::os::Socket;
use crate::send::last_port_sent_on;
use crate::{Error, Frame, Limits, Message, Result, Slot, Stats, Wait};

use ::tokio::io::unix::AsyncFd;
use ::tokio::task::coop;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// A lane's socket, as the runtime watches it.
#[derive(Debug)]
pub(super) struct Doorbell(AsyncFd<Arc<Socket>>);

impl Doorbell {
    fn of(lane: &Lane) -> Result<Self> {
        Ok(Self(super::watch(lane.socket.clone())?))
    }

    /// `attempt` never waits. It counts against the task's budget, since a busy ring is always ready.
    #[inline]
    pub(super) fn poll<R>(
        &self,
        context: &mut Context<'_>,
        mut attempt: impl FnMut() -> Result<R>,
    ) -> Poll<Result<R>> {
        let budget = ready!(coop::poll_proceed(context));
        loop {
            match attempt() {
                Err(Error::WouldBlock) => ready!(self.0.poll_read_ready(context))?.clear_ready(),
                done => {
                    budget.made_progress();
                    return Poll::Ready(done);
                }
            }
        }
    }

    #[inline]
    async fn retry<R>(&self, mut attempt: impl FnMut() -> Result<R>) -> Result<R> {
        poll_fn(|context| self.poll(context, &mut attempt)).await
    }
}

/// Yields for a while if a reply is expected, since that is far quicker than the doorbell.
#[inline]
pub(super) fn poll_reply(receiver: &mut crate::Receiver, context: &mut Context<'_>) -> Poll<()> {
    let is_expected =
        receiver.lane.spinner.is_under_way() || last_port_sent_on() == receiver.lane.port_id();
    if is_expected && receiver.lane.is_ready() {
        let found = receiver.has_message();
        if receiver.lane.spinner.goes_on(found) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
    }
    Poll::Ready(())
}

/// An async [`Sender`](crate::Sender), whose methods are described there.
#[derive(Debug)]
pub struct Sender {
    pub(super) inner: crate::Sender,
    pub(super) doorbell: Doorbell,
}

impl Sender {
    /// Takes over a half.
    pub fn new(inner: crate::Sender) -> Result<Self> {
        let doorbell = Doorbell::of(&inner.lane)?;
        Ok(Self { inner, doorbell })
    }

    /// Sends one message.
    #[inline]
    pub async fn send(&mut self, message: &[u8]) -> Result<()> {
        self.doorbell.retry(|| self.inner.try_send(message)).await
    }

    /// The same, but never waits.
    #[inline]
    pub fn try_send(&mut self, message: &[u8]) -> Result<()> {
        self.inner.try_send(message)
    }

    /// Sends a message in any form.
    pub async fn send_frame(&mut self, frame: Frame<'_>) -> Result<()> {
        self.doorbell
            .retry(|| self.inner.send_frame(frame, Wait::Never))
            .await
    }

    /// Sends as many as fit once there is room for one, and returns how many.
    pub async fn send_batch(&mut self, messages: &[impl AsRef<[u8]>]) -> Result<usize> {
        self.doorbell
            .retry(|| self.inner.send_batch(messages, Wait::Never))
            .await
    }

    /// Room for a message to be written in place.
    pub async fn reserve(&mut self, len: usize) -> Result<Slot<'_>> {
        self.doorbell
            .retry(|| self.inner.reserve(len, Wait::Never).map(drop))
            .await?;
        self.inner.reserve(len, Wait::Never)
    }

    /// Waits until the peer has taken the last frame that asked for an ACK.
    pub async fn await_ack(&mut self) -> Result<()> {
        self.doorbell
            .retry(|| self.inner.await_ack(Wait::Never))
            .await
    }

    /// What was negotiated.
    pub async fn limits(&mut self) -> Result<Limits> {
        self.doorbell.retry(|| self.inner.limits(Wait::Never)).await
    }

    /// Ends this direction.
    pub fn shutdown(&mut self) {
        self.inner.shutdown();
    }

    /// Of this direction.
    pub fn stats(&self) -> Stats {
        self.inner.stats()
    }
}

/// An async [`Receiver`](crate::Receiver), whose methods are described there.
#[derive(Debug)]
pub struct Receiver {
    pub(super) inner: crate::Receiver,
    pub(super) doorbell: Doorbell,
}

impl Receiver {
    /// Takes over a half.
    pub fn new(inner: crate::Receiver) -> Result<Self> {
        let doorbell = Doorbell::of(&inner.lane)?;
        Ok(Self { inner, doorbell })
    }

    #[inline]
    async fn retry<R>(
        &mut self,
        mut attempt: impl FnMut(&mut crate::Receiver) -> Result<R>,
    ) -> Result<R> {
        poll_fn(|context| poll_reply(&mut self.inner, context)).await;
        self.doorbell.retry(|| attempt(&mut self.inner)).await
    }

    /// Copies the next message into `buffer`, and returns its length.
    #[inline]
    pub async fn recv(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.retry(|inner| inner.try_recv(buffer)).await
    }

    /// The same, but never waits.
    #[inline]
    pub fn try_recv(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.inner.try_recv(buffer)
    }

    /// Makes `buffer` hold just the next message, and returns its length.
    pub async fn recv_vec(&mut self, buffer: &mut Vec<u8>) -> Result<usize> {
        self.retry(|inner| inner.recv_vec_within(buffer, Wait::Never))
            .await
    }

    /// As [`recv`](Self::recv), and appends the message's file descriptors to `fds`.
    pub async fn recv_with_fds(
        &mut self,
        buffer: &mut [u8],
        fds: &mut Vec<OwnedFd>,
    ) -> Result<usize> {
        self.retry(|inner| inner.recv_with_fds_within(buffer, fds, Wait::Never))
            .await
    }

    /// The next message, where it is.
    pub async fn message(&mut self) -> Result<Message<'_>> {
        self.retry(|inner| inner.message(Wait::Never).map(Message::leave))
            .await?;
        self.inner.message(Wait::Never)
    }

    /// Of this direction.
    pub fn stats(&self) -> Stats {
        self.inner.stats()
    }
}
