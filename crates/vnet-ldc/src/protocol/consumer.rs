//! The receiver's side of a ring.

use super::handshake::{Limits, Offer};
use super::layout::{BODY, CHECKPOINTS, Descriptor, EARLY_LIMIT, LINE, POSITION, WAKE_AT};
use super::signal::Ringer;
use crate::Result;
use crate::error::violation;
use crate::os::Region;
use cpukit::prefetch::Intent;
use cpukit::sync::{Relaxed, Release};

#[derive(Debug)]
pub(crate) struct Consumer {
    pub(crate) own: Region,
    /// Until the end of the handshake, when the ring counts as empty, this is `own` again.
    pub(crate) peer: Region,
    size: u64,
    grown: u64,
    head: u64,
    /// As last seen.
    tail: u64,
    limits: Limits,
    /// For the first lap, which may have been sent before the handshake.
    early_limit: usize,
    ringer: Ringer,
}

impl Consumer {
    pub(crate) fn new(own: Region) -> Self {
        Self {
            peer: own.clone(),
            own,
            size: 0,
            grown: 0,
            head: 0,
            tail: 0,
            limits: Limits::default(),
            early_limit: 0,
            ringer: Ringer::default(),
        }
    }

    pub(crate) fn attach(&mut self, peer: Region, theirs: Offer, agreed: Limits) {
        self.peer = peer;
        (self.size, self.grown) = (theirs.ring as u64, theirs.grown as u64);
        self.limits = agreed;
        self.early_limit = theirs.limits.message.min(EARLY_LIMIT);
    }

    /// How many bytes of records are known to be there.
    #[inline]
    pub(crate) fn known(&self) -> u64 {
        self.tail - self.head
    }

    pub(crate) fn forget_known(&mut self) {
        self.tail = self.head;
    }

    /// Whether a [`look`](Self::look) would find something new.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.peer.word(POSITION).load(Relaxed) > self.tail
    }

    /// Fetches the next record's lines, so that their misses overlap the tail's.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.peer.prefetch(self.offset(), Intent::Read);
        self.peer.prefetch(self.offset() + LINE, Intent::Read);
    }

    #[inline]
    pub(crate) fn look(&mut self) -> Result<()> {
        self.learn_tail(self.peer.acquire(POSITION))
    }

    /// The word may lag behind a tail that came with file descriptors.
    #[inline]
    pub(crate) fn learn_tail(&mut self, tail: u64) -> Result<()> {
        if tail > self.head + self.grown {
            return Err(violation!(
                "its tail is at {tail}, over a ring ahead of {}",
                self.head
            ));
        }
        self.tail = self.tail.max(tail);
        Ok(())
    }

    #[inline]
    fn offset(&self) -> usize {
        BODY + (self.head & self.size.wrapping_sub(1)) as usize
    }

    #[inline]
    fn unchecked(&self) -> Descriptor {
        Descriptor(self.peer.read_word(self.offset()))
    }

    /// The next descriptor, if one is known and there is nothing unusual about it.
    #[inline]
    pub(crate) fn plain(&self) -> Option<Descriptor> {
        let next = (self.known() > 0).then(|| self.unchecked())?;
        (next.is_plain() && next.len() <= self.limits.message && next.size() <= self.known())
            .then_some(next)
    }

    /// One must be known.
    pub(crate) fn descriptor(&self) -> Result<Descriptor> {
        let next = self.unchecked();
        let (len, is_early) = (
            next.len(),
            self.head < self.size && !next.has(Descriptor::IN_BUFFER),
        );
        let limit = match next.segment_size() {
            Some(size) if size > self.limits.message => {
                return Err(violation!("it sent segments of {size} bytes"));
            }
            Some(_) => self.limits.offload,
            None if is_early => self.limits.message.max(self.early_limit),
            None => self.limits.message,
        };
        if next.has_unknown_bits() {
            return Err(violation!("its descriptor {:#x} has unknown flags", next.0));
        }
        if len > limit {
            return Err(violation!("it sent {len} bytes, over the limit of {limit}"));
        }
        if next.size() > self.known() {
            return Err(violation!("its message of {len} bytes runs past its tail"));
        }
        Ok(next)
    }

    /// Of the next record's bytes, in the peer's memory.
    #[inline]
    pub(crate) fn offset_of(&self, descriptor: Descriptor) -> usize {
        self.offset() + descriptor.lead()
    }

    /// Frees the next record, and returns whether that passed a checkpoint.
    #[inline]
    pub(crate) fn advance(&mut self, descriptor: Descriptor) -> bool {
        let before = self.head;
        self.head += descriptor.size();
        self.own.word(POSITION).store(self.head, Release);
        before ^ self.head >= self.size / CHECKPOINTS
    }

    /// Follows the [`advance`](Self::advance) over a record that says so.
    pub(crate) fn grow(&mut self) {
        self.size = self.grown;
    }

    /// Whether the sender has stopped, and now has what it waits for.
    pub(crate) fn should_wake_sender(&mut self) -> bool {
        (self.ringer).is_due(&self.peer, || {
            self.peer.word(WAKE_AT).load(Relaxed) <= self.head
        })
    }
}
