//! Waiting for records, and giving back their room.

use super::{Burst, Receiver};
use crate::error::violation;
use crate::lane::{End, Fate, Lane};
use crate::os::{Access, Region, Socket, membarrier};
use crate::pace::patience;
use crate::protocol::buffers::Lender;
use crate::protocol::consumer::Consumer;
use crate::protocol::handshake::Offer;
use crate::protocol::layout::{Descriptor, receiver_memory};
use crate::protocol::packet::Packet;
use crate::protocol::signal::State;
use crate::send::last_port_sent_on;
use crate::{Result, Stats, Wait};

use cpukit::sync::store_load_fence;
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// Messages without a stop that make the sender's fences dearer than a `membarrier`.
const STREAM: u64 = if cfg!(loom) { 1 } else { 4096 };
/// Each look takes the tail's line from the sender. So in a stream, looks are this many nanoseconds apart,
const LINGER: u64 = 1500;
/// unless the last found this many bytes.
const PLENTY: u64 = 16 << 10;
/// A pause that gathers fewer bytes than this was not in a stream.
const GATHERED: u64 = 2 << 10;
/// Doorbells that it did not sleep for are cleared once in this many stops, so that they cannot fill the socket.
const STOPS_A_CLEARING: u64 = 64;

fn stray_fds() -> crate::Error {
    violation!("it sent file descriptors that no message has")
}

impl Receiver {
    pub(crate) fn open(socket: Arc<Socket>, fate: Arc<Fate>, offer: Offer) -> Result<Self> {
        let (count, size) = (offer.ring, offer.limits.buffer_size());
        let (own, fd) = Region::create(receiver_memory(count), Access::Read)?;
        let (mut fds, mut buffers) = (vec![fd], None);
        if count > 0 {
            let (memory, fd) = Region::create(count * size, Access::Write)?;
            buffers = Some(Arc::new(Lender::new(own.clone(), memory, count, size)));
            fds.push(fd);
        }
        // Before the peer can look, so that the first message rings.
        crate::protocol::signal::announce(&own, State::Stopped);
        let mut lane = Lane::open(socket, fate, offer, own.clone(), &fds)?;
        // A peer may also ring once before the handshake.
        (lane.state, lane.is_armed, lane.doorbells) = (State::Stopped, true, -1);
        Ok(Self {
            consumer: Consumer::new(own),
            lane,
            buffers,
            buffer_turn: (0, 0),
            fds: None,
            scratch: Vec::new(),
            burst: Burst::default(),
            stats: Stats::default(),
        })
    }

    /// Of the next message, once it is there and checked.
    #[inline(always)]
    pub(super) fn descriptor(&mut self, wait: Wait) -> Result<Descriptor> {
        match self.consumer.plain() {
            Some(descriptor) => Ok(descriptor),
            None => self.await_descriptor(wait),
        }
    }

    #[inline(never)]
    fn await_descriptor(&mut self, wait: Wait) -> Result<Descriptor> {
        if self.consumer.known() == 0 {
            self.await_burst(wait.begin())?;
        }
        self.lane
            .check()
            .and_then(|()| self.check_next())
            .map_err(|error| self.fail(error))
    }

    /// The bytes that it found when it last looked, in the ring and in buffers.
    pub(crate) fn last_burst(&self) -> u64 {
        self.burst.bytes_at_look
    }

    #[cold]
    pub(crate) fn fail(&mut self, error: crate::Error) -> crate::Error {
        self.consumer.forget_known();
        self.lane.fail(error)
    }

    fn await_burst(&mut self, wait: Wait) -> Result<()> {
        if self.fds.take().is_some() {
            return Err(self.fail(stray_fds()));
        }
        let burst = &mut self.burst;
        let is_a_run = self.stats.received
            - std::mem::replace(&mut burst.received_at_look, self.stats.received)
            > 1;
        let has_seen_news = std::mem::take(&mut burst.has_seen_news);
        let lingers =
            is_a_run && !has_seen_news && burst.bytes_at_look < PLENTY && burst.lingering.is_due();
        if lingers {
            cpukit::clock::pause(LINGER);
            let _ = self.consumer.look();
            burst.lingering.record(self.consumer.known() >= GATHERED);
        }
        if self.consumer.known() == 0 {
            self.await_peer(wait)?;
        }
        self.burst.bytes_at_look = self.consumer.known();
        let is_a_stream =
            (is_a_run || cfg!(loom)) && self.stats.received - self.burst.received_at_stop >= STREAM;
        if is_a_stream
            && self.lane.state == State::Running
            && *self
                .burst
                .has_membarrier
                .get_or_insert_with(membarrier::try_barrier)
        {
            self.lane.announce(State::Streaming);
        }
        Ok(())
    }

    fn check_next(&mut self) -> Result<Descriptor> {
        let descriptor = self.consumer.descriptor()?;
        while descriptor.has(Descriptor::HAS_FDS) && self.fds.is_none() {
            if self.lane.has_ended || !self.hear(Wait::Never)? {
                return Err(violation!(
                    "its message lacks the file descriptors that it announces"
                ));
            }
        }
        if descriptor.has(Descriptor::IN_BUFFER) {
            let filled = self
                .buffers
                .as_ref()
                .map(|buffers| buffers.filled(self.buffer_turn.0));
            self.buffer_turn.1 = filled
                .transpose()?
                .flatten()
                .ok_or_else(|| violation!("it filled a buffer that was not posted"))?;
        }
        Ok(descriptor)
    }

    #[inline(always)]
    pub(super) fn bytes_of(&self, descriptor: Descriptor) -> (&Region, usize) {
        match &self.buffers {
            Some(buffers) if descriptor.has(Descriptor::IN_BUFFER) => {
                (&buffers.memory, self.buffer_turn.1)
            }
            _ => (&self.consumer.peer, self.consumer.offset_of(descriptor)),
        }
    }

    #[inline(always)]
    pub(super) fn take(&mut self, descriptor: Descriptor, keeps_buffer: bool) {
        self.stats.received += 1;
        if !descriptor.is_plain() {
            self.take_unusual(descriptor, keeps_buffer);
        } else if self.consumer.advance(descriptor) {
            self.acknowledge(false);
        }
    }

    #[inline(never)]
    fn take_unusual(&mut self, descriptor: Descriptor, keeps_buffer: bool) {
        if descriptor.has(Descriptor::HAS_FDS) {
            self.fds = None;
        }
        if let Some(buffers) = self
            .buffers
            .as_ref()
            .filter(|_| descriptor.has(Descriptor::IN_BUFFER))
        {
            self.buffer_turn.0 += 1;
            self.burst.bytes_at_look += descriptor.len() as u64;
            if !keeps_buffer {
                buffers.post(self.buffer_turn.1);
            }
        }
        self.consumer.advance(descriptor);
        if descriptor.has(Descriptor::GROWS) {
            self.consumer.grow();
        }
        self.acknowledge(descriptor.has(Descriptor::ASKS_ACK));
    }

    #[inline(never)]
    fn acknowledge(&mut self, was_asked: bool) {
        if self.consumer.should_wake_sender() || was_asked {
            self.stats.acks += 1;
            // If the sender has gone, the end of its messages says so.
            let _ = self.lane.ring(Packet::TAKEN);
        }
    }
}

impl End for Receiver {
    const DOORBELL: Packet = Packet::START;

    fn lane(&mut self) -> &mut Lane {
        &mut self.lane
    }

    fn attach(&mut self, theirs: Offer, memory: Vec<OwnedFd>) -> Result<()> {
        let Offer {
            limits,
            ring,
            grown,
        } = theirs;
        let is_a_size = |size: usize| size.is_power_of_two() && limits.ring_sizes().contains(&size);
        if !(is_a_size(ring) && is_a_size(grown) && ring <= grown && memory.len() == 1) {
            return Err(violation!(
                "it registered a ring of {ring} to {grown} bytes with {} memories",
                memory.len()
            ));
        }
        let peer = Region::import(&memory[0], limits.sender_memory(grown), Access::Read)?;
        self.consumer
            .attach(peer, theirs, self.lane.handshake.agreed());
        Ok(())
    }

    fn take_fds(&mut self, fds: Vec<OwnedFd>, end: u64) -> Result<()> {
        self.consumer.learn_tail(end)?;
        if self.consumer.known() == 0 {
            return Err(stray_fds());
        }
        self.fds = Some(fds);
        Ok(())
    }

    #[inline]
    fn look(&mut self) -> Result<bool> {
        self.consumer.look()?;
        Ok(self.consumer.known() > 0)
    }

    #[inline]
    fn spin(&mut self) -> bool {
        let expects_reply = last_port_sent_on() == self.lane.port_id();
        let patience = patience(expects_reply, self.last_burst());
        self.lane.spinner.spin(patience, || {
            self.consumer.prefetch();
            self.consumer.has_news()
        })
    }

    fn stop(&mut self) {
        if self.lane.stops().is_multiple_of(STOPS_A_CLEARING) {
            while self.fds.is_none()
                && !self.lane.has_ended
                && self.hear(Wait::Never).unwrap_or(false)
            {}
        }
        let was_streaming = self.lane.state == State::Streaming;
        self.lane.announce(State::Stopped);
        if was_streaming {
            self.burst.has_membarrier = Some(membarrier::barrier());
        } else {
            store_load_fence();
        }
        self.burst.received_at_stop = self.stats.received;
    }
}
