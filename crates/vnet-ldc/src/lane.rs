//! One direction's socket, and the wait that both of its ends use.
//!
//! Each direction has its own socket, memory and handshake, so a port's halves share nothing but their fate.

use crate::error::violation;
use crate::os::{Region, Socket, socket};
use crate::pace::Spinner;
use crate::protocol::handshake::{Handshake, Offer};
use crate::protocol::packet::{DRING_REG, INFO, Packet};
use crate::protocol::signal::{self, State};
use crate::{Error, Result, Wait};
use rustix::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

/// What ends both directions.
#[derive(Debug)]
pub(crate) struct Fate {
    error: OnceLock<Error>,
    /// The sending one, and the receiving one.
    sockets: [Weak<Socket>; 2],
    /// One direction has ended, so the peer may be dead.
    has_an_end: AtomicBool,
}

impl Fate {
    pub(crate) fn of(sockets: [&Arc<Socket>; 2]) -> Arc<Self> {
        let (error, sockets) = (OnceLock::new(), sockets.map(Arc::downgrade));
        let has_an_end = AtomicBool::new(false);
        Arc::new(Self {
            error,
            sockets,
            has_an_end,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Lane {
    pub(crate) socket: Arc<Socket>,
    fate: Arc<Fate>,
    pub(crate) handshake: Handshake,
    /// The peer's, between its registration and the end of the handshake.
    memory: Vec<OwnedFd>,
    /// Until the socket has had no room for an answer.
    is_answering: bool,
    own: Region,
    pub(crate) state: State,
    /// Whether the announcement that it has stopped still awaits its doorbell.
    pub(crate) is_armed: bool,
    /// Doorbells heard, less those that it has asked for other than by stopping.
    pub(crate) doorbells: i64,
    /// The peer has closed its socket.
    pub(crate) has_ended: bool,
    pub(crate) spinner: Spinner,
}

impl Lane {
    /// Sends this end's part of the handshake.
    pub(crate) fn open(
        socket: Arc<Socket>,
        fate: Arc<Fate>,
        offer: Offer,
        own: Region,
        memory: &[OwnedFd],
    ) -> Result<Self> {
        let (handshake, memory) = (
            Handshake::new(offer),
            Vec::from_iter(memory.iter().map(AsFd::as_fd)),
        );
        for packet in handshake.greeting() {
            let fds = if packet.envelope == DRING_REG {
                &memory[..]
            } else {
                &[]
            };
            match socket::send(&socket, packet, fds) {
                // What it sent before it left is still delivered.
                Err(Error::Closed) => break,
                Err(Error::WouldBlock) => {
                    return Err(violation!("its lane has no room for the handshake"));
                }
                sent => sent?,
            }
        }
        Ok(Self {
            socket,
            fate,
            handshake,
            memory: Vec::new(),
            is_answering: true,
            own,
            state: State::Running,
            is_armed: false,
            doorbells: 0,
            has_ended: false,
            spinner: Spinner::default(),
        })
    }

    /// The same for both halves of a port.
    pub(crate) fn port_id(&self) -> usize {
        Arc::as_ptr(&self.fate).addr()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.handshake.theirs().is_some()
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.fate.error.get().is_some()
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.fate
            .error
            .get()
            .map_or(Ok(()), |error| Err(error.repeat()))
    }

    /// Closes both directions, and wakes whoever waits on them.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        let first = self.fate.error.get_or_init(|| error).repeat();
        (self.fate.sockets.iter().filter_map(Weak::upgrade))
            .for_each(|socket| socket.shut(Shutdown::Both));
        first
    }

    pub(crate) fn peer_may_be_dead(&self) -> bool {
        self.fate.has_an_end.load(Relaxed)
    }

    /// So that the peer's sends fail.
    pub(crate) fn shut_receiving(&self) {
        self.fate.sockets[1]
            .upgrade()
            .inspect(|socket| socket.shut(Shutdown::Both));
    }

    pub(crate) fn ending(&self) -> Error {
        if !self.is_ready() {
            // That is true of the other direction too, whose socket may close later.
            return self.fail(Error::Refused);
        }
        self.check().err().unwrap_or(Error::Closed)
    }

    pub(crate) fn announce(&mut self, state: State) {
        signal::announce(&self.own, state);
        (self.state, self.is_armed) = (state, state == State::Stopped);
    }

    pub(crate) fn stops(&self) -> u64 {
        signal::stops(&self.own)
    }

    #[inline]
    pub(crate) fn resume(&mut self) {
        if self.state == State::Stopped {
            self.announce(State::Running);
        }
    }

    /// A full socket has a doorbell in it already.
    pub(crate) fn ring(&self, doorbell: Packet) -> Result<()> {
        match socket::send(&self.socket, doorbell, &[]) {
            Err(Error::WouldBlock) => Ok(()),
            Err(error @ Error::Io(_)) => Err(self.fail(error)),
            rung => rung,
        }
    }

    /// Returns the peer's offer and memory if this completes the handshake.
    fn shake(
        &mut self,
        packet: Packet,
        fds: Vec<OwnedFd>,
    ) -> Result<Option<(Offer, Vec<OwnedFd>)>> {
        let heard = self.handshake.hear(packet);
        let answer = heard
            .as_ref()
            .map_or_else(|_| Handshake::refusal(packet), |&answer| answer);
        if let Some(answer) = answer.filter(|_| self.is_answering) {
            // Neither end waits for answers, but they must have no gap.
            self.is_answering = socket::send(&self.socket, answer, &[]).is_ok();
        }
        heard?;
        if (packet.kind, packet.envelope) == (INFO, DRING_REG) {
            self.memory = fds;
        }
        let theirs = self.handshake.theirs().filter(|_| packet.kind == INFO);
        Ok(theirs.map(|theirs| (theirs, std::mem::take(&mut self.memory))))
    }
}

/// A sender or a receiver.
pub(crate) trait End {
    /// What its peer wakes it with.
    const DOORBELL: Packet;

    fn lane(&mut self) -> &mut Lane;

    /// Maps the peer's memory.
    fn attach(&mut self, theirs: Offer, memory: Vec<OwnedFd>) -> Result<()>;

    /// Their record ends at `end`.
    fn take_fds(&mut self, fds: Vec<OwnedFd>, end: u64) -> Result<()>;

    /// Whether what it waits for has come.
    fn look(&mut self) -> Result<bool>;

    fn spin(&mut self) -> bool;

    fn stop(&mut self);

    /// Handles one packet, or the end of the socket. Returns false if the wait ran out first.
    fn hear(&mut self, wait: Wait) -> Result<bool> {
        let lane = self.lane();
        let handled = match socket::receive(&lane.socket, wait) {
            Err(error) if error.is_temporary() => return Ok(false),
            Err(Error::Closed) => {
                lane.has_ended = true;
                lane.fate.has_an_end.store(true, Relaxed);
                Ok(())
            }
            Err(error) => Err(error),
            Ok((packet, _)) if packet == Self::DOORBELL && lane.is_ready() => {
                (lane.is_armed, lane.doorbells) = (false, lane.doorbells + 1);
                // So a flood cannot keep a call from returning.
                let was_asked_for = lane.doorbells <= lane.stops() as i64;
                (was_asked_for.then_some(()))
                    .ok_or_else(|| violation!("it rang a doorbell that nobody waited for"))
            }
            Ok((packet, fds)) if packet == Packet::fds(packet.fields[0]) && lane.is_ready() => {
                self.take_fds(fds, packet.fields[0])
            }
            Ok((packet, fds)) => lane.shake(packet, fds).and_then(|ready| {
                ready.map_or(Ok(()), |(theirs, memory)| self.attach(theirs, memory))
            }),
        };
        handled
            .map(|()| true)
            .map_err(|error| self.lane().fail(error))
    }

    /// For a wait that has begun.
    fn await_handshake(&mut self, wait: Wait) -> Result<()> {
        self.lane().check()?;
        while !self.lane().is_ready() {
            if self.lane().has_ended {
                return Err(self.lane().ending());
            }
            if !self.hear(wait)? {
                return Err(wait.error());
            }
        }
        Ok(())
    }

    /// Until [`look`](Self::look) succeeds, for a wait that has begun. If that runs out, the socket is empty,
    /// and will become readable when it is worth trying again.
    #[inline]
    fn await_peer(&mut self, wait: Wait) -> Result<()> {
        let (mut may_spin, mut is_drained) = (true, false);
        loop {
            self.lane().check()?;
            if self.look().map_err(|error| self.lane().fail(error))? {
                self.lane().resume();
                return Ok(());
            }
            if self.lane().has_ended {
                return Err(self.lane().ending());
            }
            let may_sleep = !wait.is_over();
            if may_sleep && std::mem::take(&mut may_spin) && self.lane().is_ready() && self.spin() {
                continue;
            }
            if !self.lane().is_armed && (may_sleep || is_drained) {
                self.stop();
            } else if is_drained {
                return Err(wait.error());
            } else {
                is_drained = !self.hear(wait)?;
            }
        }
    }
}
