//! Many ports on one thread.

mod outbox;

pub use outbox::Outbox;

use crate::os::socket::timeout;
use crate::pace::{Spinner, patience};
use crate::send::last_port_sent_on;
use crate::{Error, Listener, Message, Port, Receiver, Result, Stats, Wait};
use outbox::Peer;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use slab::Slab;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

const DEFAULT_BUDGET: usize = 64;
const EVENTS: usize = 256;
/// A port that has had nothing for this many rounds goes back to its doorbell.
const IDLE_ROUNDS: u32 = 64;

/// The low bits of an epoll key. The rest is an index, or the user's token.
const KIND_BITS: u32 = 2;
const RECEIVER: u64 = 0;
const SENDER: u64 = 1;
const LISTENER: u64 = 2;
const WATCHED: u64 = 3;

/// Names a port of one [`Device`]. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId {
    serial: u64,
    index: usize,
}

/// What [`Device::poll`] reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A listener has accepted this port.
    Connected(PortId),
    /// The port's next message.
    Message(PortId, Message<'a>),
    /// A queue that refused a message has room.
    Writable(PortId),
    /// The port's last event, after all its messages. A reply can still be sent now, and what is queued is
    /// delivered if the peer only shut down its sending.
    Closed(PortId, Error),
    /// A descriptor that is [watched](Device::watch) under this token is readable.
    Readable(u32),
}

#[derive(Debug)]
struct Inbox {
    id: PortId,
    receiver: Receiver,
    /// `Some` while it is in the rota, with its doorbell masked.
    idle_rounds: Option<u32>,
}

/// Serves many ports from one thread. Each gets the same budget of messages in each round, and has its own
/// transmit queue, so a peer that floods or is stuck holds up only itself.
///
/// ```no_run
/// use vnet_ldc::{Device, Event, Listener, Wait};
///
/// let mut device = Device::new()?;
/// device.listen(Listener::bind("echo.sock")?)?;
/// loop {
///     device.poll(Wait::Forever, |outbox, event| {
///         if let Event::Message(from, mut message) = event {
///             if outbox.send(from, message.bytes()).is_err() {
///                 outbox.abort(from);
///             }
///         }
///     })?;
/// }
/// # Ok::<(), vnet_ldc::Error>(())
/// ```
pub struct Device {
    epoll: OwnedFd,
    /// Keys that are still to be handled.
    events: Vec<u64>,
    /// Under the same indices as the outbox's peers.
    inboxes: Slab<Inbox>,
    outbox: Outbox,
    listeners: Vec<Listener>,
    rota: VecDeque<PortId>,
    budget: usize,
    serial: u64,
    spinner: Spinner,
}

impl Device {
    /// With no ports.
    pub fn new() -> Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            events: Vec::with_capacity(EVENTS),
            inboxes: Slab::new(),
            outbox: Outbox::new(),
            listeners: Vec::new(),
            rota: VecDeque::new(),
            budget: DEFAULT_BUDGET,
            serial: 0,
            spinner: Spinner::default(),
        })
    }

    /// Messages from each port in a round: 64 by default, and at least one.
    pub fn set_budget(&mut self, messages: usize) {
        self.budget = messages.max(1);
    }

    /// The size at which a peer's transmit queue refuses more: 1 MiB by default.
    pub fn set_queue_limit(&mut self, bytes: usize) {
        self.outbox.queue_limit = bytes;
    }

    fn register(&self, fd: impl AsFd, index: u64, kind: u64, flags: EventFlags) -> Result<()> {
        Ok(epoll::add(
            &self.epoll,
            fd,
            EventData::new_u64(index << KIND_BITS | kind),
            flags | EventFlags::IN,
        )?)
    }

    /// Takes over a port.
    pub fn add(
        &mut self,
        Port {
            sender,
            receiver,
            peer,
        }: Port,
    ) -> Result<PortId> {
        self.serial += 1;
        let (serial, index) = (self.serial, self.inboxes.vacant_key());
        self.register(&receiver, index as u64, RECEIVER, EventFlags::ET)?;
        self.register(&sender, index as u64, SENDER, EventFlags::ET)
            .inspect_err(|_| _ = epoll::delete(&self.epoll, &receiver))?;
        let id = PortId { serial, index };
        self.inboxes.insert(Inbox {
            id,
            receiver,
            idle_rounds: Some(IDLE_ROUNDS),
        });
        self.outbox.peers.insert(Peer::new(id, sender, peer));
        self.rota.push_back(id);
        Ok(id)
    }

    /// Adds each port that this accepts.
    pub fn listen(&mut self, listener: Listener) -> Result<()> {
        self.register(
            &listener,
            self.listeners.len() as u64,
            LISTENER,
            EventFlags::empty(),
        )?;
        self.listeners.push(listener);
        Ok(())
    }

    /// Reports another descriptor in each round in which it is readable.
    pub fn watch(&mut self, fd: impl AsFd, token: u32) -> Result<()> {
        self.register(fd, token.into(), WATCHED, EventFlags::empty())
    }

    /// Undoes [`watch`](Self::watch).
    pub fn unwatch(&mut self, fd: impl AsFd) -> Result<()> {
        Ok(epoll::delete(&self.epoll, fd)?)
    }

    /// For sending outside [`poll`](Self::poll), which must go on being called for queues to drain.
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// `None` once the port has gone.
    pub fn stats(&self, port: PortId) -> Option<Stats> {
        let inbox = self
            .inboxes
            .get(port.index)
            .filter(|inbox| inbox.id == port)?;
        Some(Stats::of_both(
            self.outbox.peers[port.index].sender.stats(),
            inbox.receiver.stats(),
        ))
    }

    /// Runs rounds until one has events, and returns how many. Returns zero if the wait runs out, and only
    /// then can the device's descriptor be waited on.
    ///
    /// An error is the device's or a listener's, such as having no descriptors left. It can be polled again.
    pub fn poll(
        &mut self,
        wait: Wait,
        mut handle: impl FnMut(&mut Outbox, Event<'_>),
    ) -> Result<usize> {
        let (wait, mut count, mut next_wait) = (wait.begin(), 0, Wait::Never);
        loop {
            let mut counted = |outbox: &mut Outbox, event: Event<'_>| {
                count += 1;
                handle(outbox, event);
            };
            self.reap();
            let heard = self.hear(next_wait, &mut counted);
            for _ in 0..self.rota.len() {
                self.serve_next(&mut counted);
            }
            self.reap();
            let is_drained = heard?;
            if count > 0 || self.rota.is_empty() && is_drained && wait.is_over() {
                return Ok(count);
            }
            next_wait = if self.rota.is_empty() {
                wait
            } else {
                Wait::Never
            };
            if self.rota.is_empty() || !wait.is_over() && self.spin() {
                continue;
            }
            for id in &self.rota {
                (self.inboxes.get_mut(id.index))
                    .into_iter()
                    .for_each(|inbox| inbox.idle_rounds = inbox.idle_rounds.and(Some(IDLE_ROUNDS)));
            }
        }
    }

    /// Closes every port, and waits until their queues have been sent. Dropping a device discards them.
    pub fn finish(mut self, wait: Wait) -> Result<()> {
        let wait = wait.begin();
        // So that only the senders are heard.
        (self.epoll, self.listeners) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Vec::new());
        self.events.clear();
        for (index, peer) in &self.outbox.peers {
            self.register(&peer.sender, index as u64, SENDER, EventFlags::ET)?;
        }
        Vec::from_iter(self.outbox.ports())
            .into_iter()
            .for_each(|port| self.outbox.close(port));
        let mut may_go_on = true;
        self.reap();
        while !self.inboxes.is_empty() {
            if !std::mem::replace(&mut may_go_on, !wait.is_over()) {
                return Err(wait.error());
            }
            self.hear(wait, &mut |_, _| ())?;
            self.reap();
        }
        Ok(())
    }

    fn spin(&mut self) -> bool {
        let inboxes = self.rota.iter().filter_map(|id| self.inboxes.get(id.index));
        let last_bytes = inboxes.map(|inbox| inbox.receiver.last_burst()).max();
        let patience = patience(last_port_sent_on() != 0, last_bytes.unwrap_or(0));
        let has_message = |inbox: &mut Inbox| inbox.receiver.has_message();
        let any_has_message = || {
            self.rota
                .iter()
                .any(|id| self.inboxes.get_mut(id.index).is_some_and(has_message))
        };
        self.spinner.spin(patience, any_has_message)
    }

    /// Returns whether it has heard everything.
    fn hear(
        &mut self,
        wait: Wait,
        handle: &mut impl FnMut(&mut Outbox, Event<'_>),
    ) -> Result<bool> {
        // A handler that panicked may have left some.
        if self.events.is_empty() {
            let mut room = [MaybeUninit::uninit(); EVENTS];
            match epoll::wait(&self.epoll, &mut room, timeout(wait).as_ref()) {
                Ok((ready, _)) => self
                    .events
                    .extend(ready.iter().map(|event| event.data.u64())),
                Err(Errno::INTR) => {}
                Err(other) => return Err(other.into()),
            }
        }
        let mut result = Ok(self.events.len() < EVENTS);
        while let Some(key) = self.events.pop() {
            let index = (key >> KIND_BITS) as usize;
            match key % (1 << KIND_BITS) {
                RECEIVER => self.schedule(index),
                SENDER => self.flush(index, handle),
                WATCHED => handle(&mut self.outbox, Event::Readable(index as u32)),
                _ => match self.listeners[index]
                    .try_accept()
                    .and_then(|port| self.add(port))
                {
                    Ok(id) => handle(&mut self.outbox, Event::Connected(id)),
                    Err(Error::WouldBlock) => {}
                    Err(error) => result = Err(error),
                },
            }
        }
        result
    }

    fn schedule(&mut self, index: usize) {
        if let Some(inbox) = self.inboxes.get_mut(index)
            && inbox.idle_rounds.replace(IDLE_ROUNDS).is_none()
        {
            self.rota.push_back(inbox.id);
        }
    }

    fn flush(&mut self, index: usize, handle: &mut impl FnMut(&mut Outbox, Event<'_>)) {
        let limit = self.outbox.queue_limit;
        let Some(peer) = self.outbox.peers.get_mut(index) else {
            return;
        };
        let (id, wakes) = (peer.id, peer.flush(limit));
        if peer.is_closing {
            self.outbox.changed.push(id);
        } else if wakes {
            handle(&mut self.outbox, Event::Writable(id));
        }
    }

    /// Gives the port at the front of the rota its budget.
    #[inline]
    fn serve_next(&mut self, handle: &mut impl FnMut(&mut Outbox, Event<'_>)) {
        let id = self.rota[0];
        // It stays in the rota if the handler panics.
        self.rota.rotate_left(1);
        let Some(inbox) = self
            .inboxes
            .get_mut(id.index)
            .filter(|inbox| inbox.id == id)
        else {
            self.rota.pop_back();
            return;
        };
        let idle_rounds = inbox.idle_rounds.get_or_insert(0);
        for _ in 0..self.budget {
            let peer = &self.outbox.peers[id.index];
            if peer.is_closing || peer.is_paused {
                inbox.idle_rounds = None;
                self.rota.pop_back();
                return;
            }
            if !inbox.receiver.has_message() && *idle_rounds < IDLE_ROUNDS {
                *idle_rounds += 1;
                return;
            }
            match inbox.receiver.message(Wait::Never) {
                Ok(message) => {
                    *idle_rounds = 0;
                    handle(&mut self.outbox, Event::Message(id, message));
                }
                Err(Error::WouldBlock) => {
                    inbox.idle_rounds = None;
                    self.rota.pop_back();
                    return;
                }
                Err(error) => {
                    let is_orderly = matches!(error, Error::Closed);
                    handle(&mut self.outbox, Event::Closed(id, error));
                    return if is_orderly {
                        self.outbox.close(id)
                    } else {
                        self.outbox.abort(id)
                    };
                }
            }
        }
        inbox.receiver.count_exhaustion();
    }

    fn reap(&mut self) {
        while let Some(id) = self.outbox.changed.pop() {
            let Some(peer) = self.outbox.peer(id) else {
                continue;
            };
            if !peer.is_finished() {
                self.schedule(id.index);
            } else {
                // The peer may hold a copy of a socket, which would keep it registered.
                let _ = epoll::delete(&self.epoll, self.outbox.peers.remove(id.index).sender);
                let _ = epoll::delete(&self.epoll, self.inboxes.remove(id.index).receiver);
            }
        }
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Device").field("ports", &self.inboxes.len())).finish_non_exhaustive()
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl AsRawFd for Device {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}
