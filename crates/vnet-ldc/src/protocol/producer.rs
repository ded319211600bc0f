//! The sender's side of a ring.

use super::buffers::Borrower;
use super::handshake::Offer;
use super::layout::{BODY, CHECKPOINTS, Descriptor, LARGE, LINE, POSITION, WAKE_AT};
use crate::Result;
use crate::error::violation;
use crate::os::Region;
use cpukit::prefetch::Intent;
use cpukit::sync::{Relaxed, Release};

/// The part of the ring past the tail whose lines are prefetched. The receiver may be watching the nearest.
const AHEAD: u64 = 4096;
const NEAR: u64 = 192;
/// The least that is prefetched at a time, so that most small messages skip the arithmetic.
const CLAIM: u64 = 512;

#[derive(Debug)]
pub(crate) struct Producer {
    pub(crate) own: Region,
    /// From the end of the handshake.
    pub(crate) peer: Option<Region>,
    pub(crate) buffers: Option<Borrower>,
    size: u64,
    grown: u64,
    tail: u64,
    /// As last seen.
    head: u64,
    /// The end of the last record that is in a receiver's buffer.
    last_in_buffer: u64,
    /// How far lines have been prefetched.
    claimed: u64,
}

/// Where a message will go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) descriptor: Descriptor,
    /// In the ring's memory, or the buffers'.
    pub(crate) offset: usize,
}

impl Producer {
    pub(crate) fn new(own: Region, offer: Offer) -> Self {
        Self {
            own,
            peer: None,
            buffers: None,
            size: offer.ring as u64,
            grown: offer.grown as u64,
            tail: 0,
            head: 0,
            last_in_buffer: 0,
            claimed: 0,
        }
    }

    pub(crate) fn tail(&self) -> u64 {
        self.tail
    }

    pub(crate) fn head(&self) -> u64 {
        self.head
    }

    #[inline]
    fn offset(&self) -> usize {
        BODY + (self.tail & (self.size - 1)) as usize
    }

    #[inline]
    fn fits(&self, descriptor: Descriptor) -> bool {
        self.tail + descriptor.size() <= self.head + self.size
    }

    /// Whether the records in flight, and the next, have the same places in the grown ring.
    pub(crate) fn can_grow(&self) -> bool {
        self.size < self.grown && self.tail - (self.head & !(self.grown - 1)) < self.size
    }

    /// In the ring, if it is known to have room.
    #[inline]
    pub(crate) fn known_place(&self, len: usize) -> Option<Place> {
        let descriptor = Descriptor::at(self.tail, len);
        let offset = self.offset() + descriptor.lead();
        self.fits(descriptor)
            .then_some(Place { descriptor, offset })
    }

    pub(crate) fn look(&mut self) -> Result<()> {
        let Some(peer) = &self.peer else {
            return Ok(());
        };
        let head = peer.acquire(POSITION);
        if !(self.head..=self.tail).contains(&head) {
            return Err(violation!(
                "its head is at {head}, outside {} to {}",
                self.head,
                self.tail
            ));
        }
        self.head = head;
        Ok(())
    }

    /// If there is no place, gives the head to wait for. That is one at which the receiver looks for a sleeper.
    pub(crate) fn place(&mut self, len: usize, may_borrow: bool) -> Result<Result<Place, u64>> {
        if self.known_place(len).is_none() {
            self.look()?;
        }
        let Some(in_ring) = self.known_place(len) else {
            let wanted = Descriptor::at(self.tail, len).size().max(self.size / 4);
            return Ok(Err(
                (self.tail + wanted - self.size).next_multiple_of(self.size / CHECKPOINTS)
            ));
        };
        let (Some(buffers), Some(peer), true) =
            (&self.buffers, &self.peer, may_borrow && len >= LARGE)
        else {
            return Ok(Ok(in_ring));
        };
        if let Some(offset) = buffers.next(peer)? {
            let descriptor = Descriptor::in_buffer(len);
            return Ok(Ok(Place { descriptor, offset }));
        }
        if self.head < self.last_in_buffer {
            return Ok(Err(self.head.midpoint(self.last_in_buffer + 1)));
        }
        // The receiver is keeping them all, and may do so for ever.
        Ok(Ok(in_ring))
    }

    #[inline]
    pub(crate) fn memory_of(&self, place: Place) -> &Region {
        match &self.buffers {
            Some(buffers) if place.descriptor.has(Descriptor::IN_BUFFER) => &buffers.memory,
            _ => &self.own,
        }
    }

    /// Completes a record without adding it, and returns where it ends.
    #[inline]
    pub(crate) fn describe(&self, descriptor: Descriptor) -> u64 {
        self.own.write(self.offset(), &descriptor.0.to_ne_bytes());
        self.tail + descriptor.size()
    }

    /// Adds the record that has been described.
    #[inline]
    pub(crate) fn push(&mut self, descriptor: Descriptor) {
        self.tail += descriptor.size();
        if descriptor.has(Descriptor::GROWS) {
            self.size = self.grown;
        }
        if descriptor.has(Descriptor::IN_BUFFER) {
            self.buffers.iter_mut().for_each(Borrower::advance);
            self.last_in_buffer = self.tail;
        }
    }

    /// The receiver's core has last lap's lines. Asking for many at once beats a miss at each store, but only in
    /// a stream: it slows a round trip.
    #[inline]
    pub(crate) fn claim_lines_ahead(&mut self) {
        if self.claimed + CLAIM > self.tail + AHEAD {
            return;
        }
        let end = (self.tail + AHEAD).min(self.head + self.size);
        self.claimed = self.claimed.max((self.tail + NEAR) & !(LINE as u64 - 1));
        while self.claimed + LINE as u64 <= end {
            self.own.prefetch(
                BODY + (self.claimed & (self.size - 1)) as usize,
                Intent::Write,
            );
            self.claimed += LINE as u64;
        }
    }

    #[inline]
    pub(crate) fn publish(&self) {
        self.own.word(POSITION).store(self.tail, Release);
    }

    /// Call it before stopping.
    pub(crate) fn ask_to_wake_at(&self, head: u64) {
        self.own.word(WAKE_AT).store(head, Relaxed);
    }
}
