//! A transmit queue for each peer.

use super::PortId;
use crate::{Credentials, Error, Frame, Limits, Result, Sender, Wait};
use slab::Slab;
use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};

const DEFAULT_QUEUE: usize = 1 << 20;
/// What a file descriptor counts as, since a process has few.
const FD_WEIGHT: usize = 16 << 10;

/// The sending side of a [`Device`](super::Device). It never waits.
#[derive(Debug)]
pub struct Outbox {
    pub(super) peers: Slab<Peer>,
    /// Those whose state the device must look at.
    pub(super) changed: Vec<PortId>,
    pub(super) queue_limit: usize,
}

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) id: PortId,
    pub(super) sender: Sender,
    pub(super) credentials: Credentials,
    queue: VecDeque<Queued>,
    weight: usize,
    /// A send was refused, so it is owed an event.
    is_stopped: bool,
    /// It goes once its queue is empty.
    pub(super) is_closing: bool,
    pub(super) is_paused: bool,
}

#[derive(Debug)]
struct Queued {
    bytes: Vec<u8>,
    fds: Vec<OwnedFd>,
    segment_size: Option<u16>,
}

fn weight(len: usize, fds: usize) -> usize {
    size_of::<Queued>() + len + fds * FD_WEIGHT
}

impl Peer {
    pub(super) fn new(id: PortId, sender: Sender, credentials: Credentials) -> Self {
        Self {
            id,
            sender,
            credentials,
            queue: VecDeque::new(),
            weight: 0,
            is_stopped: false,
            is_closing: false,
            is_paused: false,
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_closing && self.queue.is_empty()
    }

    pub(super) fn discard_queue(&mut self) {
        (self.queue, self.weight) = Default::default();
    }

    /// Moves what fits to the ring, and returns whether a stopped queue has woken.
    pub(super) fn flush(&mut self, limit: usize) -> bool {
        while let Some(Queued {
            bytes,
            fds,
            segment_size,
        }) = self.queue.front()
        {
            let borrowed = Vec::from_iter(fds.iter().map(AsFd::as_fd));
            let mut frame = Frame::new(bytes).fds(&borrowed);
            frame.segment_size = *segment_size;
            match self.sender.send_frame(frame, Wait::Never) {
                Ok(()) => self.weight -= weight(bytes.len(), fds.len()),
                Err(Error::WouldBlock) => break,
                Err(error) => {
                    // Later messages must not arrive without this one. The peer's own are still received.
                    if !matches!(error, Error::Closed) {
                        self.sender.lane.fail(error);
                    }
                    self.discard_queue();
                    break;
                }
            }
            self.queue.pop_front();
        }
        let wakes = self.is_stopped && self.weight <= limit - limit / 4;
        self.is_stopped &= !wakes;
        wakes
    }

    #[inline(never)]
    fn enqueue(&mut self, frame: Frame<'_>, limit: usize) -> Result<()> {
        frame.check()?;
        self.sender.may_send(frame.len(), frame.segment_size)?;
        // Before the handshake it is not known what the peer will take.
        if !self.queue.is_empty() && self.weight >= limit || !self.sender.lane.is_ready() {
            self.is_stopped = true;
            return Err(Error::WouldBlock);
        }
        self.queue.push_back(Queued {
            fds: (frame.fds.iter().map(|fd| fd.try_clone_to_owned())).collect::<Result<_, _>>()?,
            bytes: Vec::from_iter(frame.parts()).concat(),
            segment_size: frame.segment_size,
        });
        self.weight += weight(frame.len(), frame.fds.len());
        Ok(())
    }
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self {
            peers: Slab::new(),
            changed: Vec::new(),
            queue_limit: DEFAULT_QUEUE,
        }
    }

    #[inline]
    pub(super) fn peer(&mut self, id: PortId) -> Option<&mut Peer> {
        self.peers.get_mut(id.index).filter(|peer| peer.id == id)
    }

    #[inline]
    fn open_peer(&mut self, id: PortId) -> Result<&mut Peer> {
        match self.peer(id) {
            Some(peer) if !peer.is_closing => Ok(peer),
            _ => Err(Error::Closed),
        }
    }

    /// Sends a message, or queues it if that peer's ring is full.
    ///
    /// If its queue is full too, this fails with [`Error::WouldBlock`], and an
    /// [`Event::Writable`](super::Event::Writable) follows once a quarter is free.
    #[inline]
    pub fn send(&mut self, to: PortId, message: &[u8]) -> Result<()> {
        self.send_with(to, Frame::new(message), |sender| sender.try_send(message))
    }

    /// The same, in any form. A device cannot wait for an ACK, so it asks for none.
    pub fn send_frame(&mut self, to: PortId, mut frame: Frame<'_>) -> Result<()> {
        frame.asks_for_ack = false;
        self.send_with(to, frame, |sender| sender.send_frame(frame, Wait::Never))
    }

    #[inline(always)]
    fn send_with(
        &mut self,
        to: PortId,
        frame: Frame<'_>,
        send: impl FnOnce(&mut Sender) -> Result<()>,
    ) -> Result<()> {
        let limit = self.queue_limit;
        let peer = self.open_peer(to)?;
        if peer.queue.is_empty() {
            match send(&mut peer.sender) {
                Err(Error::WouldBlock) => {}
                sent => return sent,
            }
        }
        peer.enqueue(frame, limit)
    }

    /// Stops receiving from a port, and drops it once its queue has been sent. It has no more events.
    pub fn close(&mut self, port: PortId) {
        if let Ok(peer) = self.open_peer(port) {
            peer.sender.lane.shut_receiving();
            peer.is_closing = true;
            self.changed.push(port);
        }
    }

    /// The same, but at once, with whatever is queued. Use it for a peer that is stuck, even after
    /// [`close`](Self::close) or its last event.
    pub fn abort(&mut self, port: PortId) {
        if let Some(peer) = self.peer(port) {
            peer.sender.lane.fail(Error::Closed);
            peer.discard_queue();
            peer.is_closing = true;
            self.changed.push(port);
        }
    }

    /// Stops or resumes a port's messages, as when the port that they are passed to is full. Meanwhile its peer
    /// is held up by its own ring, and its end is not noticed. Resuming takes effect in the next poll.
    pub fn set_paused(&mut self, port: PortId, is_paused: bool) {
        if let Ok(peer) = self.open_peer(port) {
            peer.is_paused = is_paused;
            self.changed.push(port);
        }
    }

    /// Those that are open.
    pub fn ports(&self) -> impl Iterator<Item = PortId> {
        self.peers
            .iter()
            .filter(|(_, peer)| !peer.is_closing)
            .map(|(_, peer)| peer.id)
    }

    /// What a port negotiated, or [`Error::WouldBlock`] until its peer has accepted.
    pub fn limits(&mut self, port: PortId) -> Result<Limits> {
        self.open_peer(port)?.sender.limits(Wait::Never)
    }

    /// Who is at a port's other end.
    pub fn peer_credentials(&mut self, port: PortId) -> Result<Credentials> {
        Ok(self.open_peer(port)?.credentials)
    }
}
