//! Finding room, and telling the peer.

use super::Sender;
use super::growth::Growth;
use crate::error::violation;
use crate::lane::{End, Fate, Lane};
use crate::os::{Access, Region, Socket, membarrier, socket};
use crate::pace::PATIENT;
use crate::protocol::buffers::Borrower;
use crate::protocol::handshake::Offer;
use crate::protocol::layout::{Descriptor, EARLY_LIMIT, LARGE, receiver_memory};
use crate::protocol::packet::Packet;
use crate::protocol::producer::{Place, Producer};
use crate::protocol::signal::{self, Ringer, State};
use crate::{Error, Limits, Result, Stats, Wait};
use cpukit::clock;
use cpukit::sync::store_load_fence;
use std::cell::Cell;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

/// So that one stuck peer cannot use up the user's allowance, which is often 1,024.
const FDS_IN_FLIGHT: usize = 128;

/// More than the handshake and doorbells that a receiver may leave unread, whatever the system's default.
const SOCKET_BUFFER: usize = 96 << 10;

thread_local!(static LAST_PORT: Cell<usize> = const { Cell::new(0) });

/// Since this was last called, on this thread. A reply may be expected there.
pub(crate) fn last_port_sent_on() -> usize {
    LAST_PORT.take()
}

impl Sender {
    pub(crate) fn open(socket: Arc<Socket>, fate: Arc<Fate>, offer: Offer) -> Result<Self> {
        rustix::net::sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER)?;
        let (own, fd) = Region::create(offer.limits.sender_memory(offer.grown), Access::Read)?;
        Ok(Self {
            lane: Lane::open(socket, fate, offer, own.clone(), &[fd])?,
            producer: Producer::new(own, offer),
            plain_below: 0,
            ringer: Ringer::default(),
            goal: 0,
            last_with_fds: 0,
            fds_in_flight: 0,
            last_asking: 0,
            growth: Growth::new(clock::now()),
            is_shut: false,
            stats: Stats::default(),
        })
    }

    /// The most that can be sent now, or that may be once the handshake is over.
    pub(crate) fn known_limits(&self) -> Limits {
        match self.lane.is_ready() {
            true => self.lane.handshake.agreed(),
            false => self.lane.handshake.ours().limits,
        }
    }

    #[inline(always)]
    pub(super) fn plain_place(&self, len: usize) -> Option<Place> {
        (len < self.plain_below && !self.lane.has_failed())
            .then(|| self.producer.known_place(len))?
    }

    /// Returns false if it needs more than a copy.
    #[inline(always)]
    pub(super) fn push_plain(&mut self, message: &[u8]) -> bool {
        let Some(place) = self.plain_place(message.len()) else {
            return false;
        };
        self.producer.own.write(place.offset, message);
        self.push(place.descriptor);
        true
    }

    #[inline(always)]
    pub(super) fn push(&mut self, descriptor: Descriptor) {
        self.producer.describe(descriptor);
        self.add(descriptor);
    }

    #[inline(always)]
    pub(super) fn add(&mut self, descriptor: Descriptor) {
        self.producer.push(descriptor);
        self.stats.sent += 1;
        if descriptor.has(Descriptor::HAS_FDS) {
            self.last_with_fds = self.producer.tail();
        }
        if descriptor.has(Descriptor::ASKS_ACK) {
            self.last_asking = self.producer.tail();
            self.lane.doorbells -= 1;
        }
    }

    #[inline(always)]
    pub(super) fn publish(&mut self) -> Result<()> {
        self.producer.publish();
        match &self.producer.peer {
            Some(peer) if signal::is_streaming(peer) && membarrier::is_registered() => {
                self.producer.claim_lines_ahead();
                Ok(())
            }
            _ => self.start_peer(),
        }
    }

    #[inline(never)]
    fn start_peer(&mut self) -> Result<()> {
        LAST_PORT.set(self.lane.port_id());
        // A peer greets before it first looks. So if it has not greeted by now, it will see this record.
        self.advance_handshake()?;
        let is_due = match &self.producer.peer {
            Some(peer) => {
                if !membarrier::is_registered() && signal::is_streaming(peer) {
                    membarrier::register();
                }
                self.ringer.is_due(peer, || true)
            }
            // One start makes its descriptor readable from the first.
            None => self.stats.doorbells == 0,
        };
        let rung = if is_due {
            self.stats.doorbells += 1;
            self.lane.ring(Packet::START)
        } else {
            while self.lane.peer_may_be_dead() && !self.lane.has_ended && self.hear(Wait::Never)? {}
            if self.lane.has_ended {
                Err(Error::Closed)
            } else {
                Ok(())
            }
        };
        match rung {
            Err(Error::Closed) => {
                (self.lane.has_ended, self.plain_below) = (true, 0);
                // It may have taken the message before it left.
                self.await_head(self.producer.tail(), Wait::Never)
            }
            rung => rung,
        }
    }

    #[inline]
    fn advance_handshake(&mut self) -> Result<()> {
        if self.lane.is_ready() {
            return Ok(());
        }
        match self.await_handshake(Wait::Never) {
            Err(Error::WouldBlock) => Ok(()),
            done => done,
        }
    }

    /// Fails if the message can never be sent. Returns false if only the handshake can tell.
    pub(crate) fn may_send(&mut self, len: usize, segment_size: Option<u16>) -> Result<bool> {
        self.lane.check()?;
        if self.is_shut || self.lane.has_ended {
            return Err(if self.is_shut {
                Error::Closed
            } else {
                self.lane.ending()
            });
        }
        self.advance_handshake()?;
        let limits = self.known_limits();
        let limit = match segment_size {
            Some(_) if limits.offload == 0 => {
                return Err(Error::Invalid(
                    "segments need max_offload to be set at both ends".into(),
                ));
            }
            Some(size) => Error::check_range("the segment size", size.into(), 1..=limits.message)
                .map(|()| limits.offload)?,
            None => limits.message,
        };
        if len > limit {
            return Err(Error::TooLarge { len, limit });
        }
        Ok(self.lane.is_ready() || len <= EARLY_LIMIT && segment_size.is_none())
    }

    /// For a wait that has begun.
    pub(super) fn find_place(
        &mut self,
        len: usize,
        segment_size: Option<u16>,
        may_borrow: bool,
        wait: Wait,
    ) -> Result<Place> {
        let mut ran_out = None;
        loop {
            if !self.may_send(len, segment_size)? {
                self.await_handshake(wait)?;
                continue;
            }
            match self
                .producer
                .place(len, may_borrow)
                .map_err(|error| self.lane.fail(error))?
            {
                Ok(mut place) => {
                    if self.producer.can_grow()
                        && self.growth.is_due(self.producer.tail(), clock::now)
                    {
                        place.descriptor.0 |= Descriptor::GROWS;
                    }
                    return Ok(place);
                }
                Err(goal) => {
                    ran_out.map_or(Ok(()), Err)?;
                    self.stats.queue_stops += u64::from(goal != self.goal);
                    // It is woken only for plenty of room, but a call that runs out of time takes any.
                    ran_out = match self.await_head(goal, wait) {
                        Err(error) if error.is_temporary() => Some(error),
                        woken => woken.map(|()| None)?,
                    };
                }
            }
        }
    }

    /// The receiver must look for a sleeper at or after `goal`.
    pub(super) fn await_head(&mut self, goal: u64, wait: Wait) -> Result<()> {
        // This leaves in place an earlier call's wish to be woken.
        self.producer
            .look()
            .map_err(|error| self.lane.fail(error))?;
        if self.producer.head() >= goal {
            return self.lane.check();
        }
        self.lane.is_armed &= std::mem::replace(&mut self.goal, goal) == goal;
        let reached = self.await_peer(wait);
        if self.lane.has_ended {
            self.plain_below = 0;
        }
        reached
    }

    /// The packet also publishes their record, so the peer never holds any that have no message.
    pub(super) fn pass_fds(&mut self, fds: &[BorrowedFd<'_>], end: u64, wait: Wait) -> Result<()> {
        if self.fds_in_flight + fds.len() > FDS_IN_FLIGHT {
            self.await_head(self.last_with_fds, wait)?;
            self.fds_in_flight = 0;
        }
        loop {
            let is_all_taken = self.producer.head() >= self.last_with_fds;
            match socket::send(&self.lane.socket, Packet::fds(end), fds) {
                Err(Error::WouldBlock) if is_all_taken => {
                    return Err(self.lane.fail(violation!("it does not read its socket")));
                }
                Err(Error::WouldBlock) => self.await_head(self.last_with_fds, wait)?,
                sent => return sent.map(|()| self.fds_in_flight += fds.len()),
            }
        }
    }
}

impl End for Sender {
    const DOORBELL: Packet = Packet::TAKEN;

    fn lane(&mut self) -> &mut Lane {
        &mut self.lane
    }

    fn attach(
        &mut self,
        Offer {
            limits,
            ring: count,
            ..
        }: Offer,
        memory: Vec<OwnedFd>,
    ) -> Result<()> {
        if count > limits.most_buffers() || memory.len() != 1 + usize::from(count > 0) {
            return Err(violation!(
                "it registered {count} buffers with {} memories",
                memory.len()
            ));
        }
        let mut plain_below = self.lane.handshake.agreed().message + 1;
        if let Some(buffers) = memory.get(1) {
            let size = limits.buffer_size();
            let buffers = Region::import(buffers, count * size, Access::Write)?;
            self.producer.buffers = Some(Borrower::new(buffers, count, size));
            plain_below = plain_below.min(LARGE);
        }
        self.producer.peer = Some(Region::import(
            &memory[0],
            receiver_memory(count),
            Access::Read,
        )?);
        self.plain_below = if self.is_shut { 0 } else { plain_below };
        Ok(())
    }

    fn take_fds(&mut self, _: Vec<OwnedFd>, _: u64) -> Result<()> {
        Err(violation!("it sent file descriptors against the flow"))
    }

    fn look(&mut self) -> Result<bool> {
        self.producer.look()?;
        Ok(self.producer.head() >= self.goal)
    }

    fn spin(&mut self) -> bool {
        self.lane.spinner.spin(PATIENT, || {
            // Each look takes the head's line from the receiver.
            clock::pause(200);
            self.producer.look().is_err() || self.producer.head() >= self.goal
        })
    }

    fn stop(&mut self) {
        self.producer.ask_to_wake_at(self.goal);
        self.lane.announce(State::Stopped);
        store_load_fence();
    }
}
