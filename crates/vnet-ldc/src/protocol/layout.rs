//! Where things are in shared memory, and how large they may be.

use super::handshake::Limits;

/// The sender's tail, or the receiver's head. Words that change at different times have lines to themselves.
pub(crate) const POSITION: usize = 0;
pub(crate) const SIGNAL: usize = 128;
/// The head that a stopped sender waits for.
pub(crate) const WAKE_AT: usize = 136;
/// How many buffers the receiver has ever posted.
pub(crate) const POSTED: usize = 256;
/// The sender's ring, or the receiver's list of posted buffers.
pub(crate) const BODY: usize = 512;

pub(crate) const WORD: usize = 8;
pub(crate) const LINE: usize = 64;
/// A message this long starts on a cache line, and goes in a receiver's buffer if there are any.
pub(crate) const LARGE: usize = 256;
/// What may be sent before the peer's limit is known.
pub(crate) const EARLY_LIMIT: usize = 64 << 10;
pub(crate) const LARGEST_MESSAGE: usize = 16 << 20;
pub(crate) const SMALLEST_RING: usize = 4 << 10;
pub(crate) const LARGEST_RING: usize = 64 << 20;
const MOST_BUFFERS: usize = 1 << 16;
const MOST_BUFFER_BYTES: usize = 256 << 20;
/// In one message.
pub(crate) const MOST_FDS: usize = 253;
/// A receiver looks for a stopped sender this many times a lap.
pub(crate) const CHECKPOINTS: u64 = 16;

impl Limits {
    pub(crate) fn largest(self) -> usize {
        self.message.max(self.offload)
    }

    /// A record that starts near the end runs on past it, so none is ever in two pieces.
    pub(crate) fn sender_memory(self, ring: usize) -> usize {
        BODY + ring + LINE + self.largest()
    }

    pub(crate) fn ring_sizes(self) -> std::ops::RangeInclusive<usize> {
        SMALLEST_RING.max(2 * self.largest())..=LARGEST_RING
    }

    pub(crate) fn buffer_size(self) -> usize {
        self.largest().next_multiple_of(LINE)
    }

    pub(crate) fn most_buffers(self) -> usize {
        MOST_BUFFERS.min(MOST_BUFFER_BYTES / self.buffer_size())
    }
}

pub(crate) fn receiver_memory(buffers: usize) -> usize {
    BODY + buffers * WORD
}

/// The word at the start of each record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Descriptor(pub(crate) u64);

impl Descriptor {
    pub(crate) const ASKS_ACK: u64 = 1 << 32;
    pub(crate) const HAS_FDS: u64 = 1 << 33;
    pub(crate) const IN_BUFFER: u64 = 1 << 34;
    /// The ring has its grown size after this record.
    pub(crate) const GROWS: u64 = 1 << 35;
    const GAP_SHIFT: u32 = 40;
    const GAP: u64 = ((LINE - WORD) as u64) << Self::GAP_SHIFT;
    const SEGMENT_SHIFT: u32 = 48;
    const KNOWN: u64 = u32::MAX as u64
        | Self::ASKS_ACK
        | Self::HAS_FDS
        | Self::IN_BUFFER
        | Self::GROWS
        | Self::GAP
        | u64::MAX << Self::SEGMENT_SHIFT;

    /// For a record at `position`, whose bytes follow it.
    #[inline]
    pub(crate) fn at(position: u64, len: usize) -> Self {
        let gap = if len < LARGE {
            0
        } else {
            !position << Self::GAP_SHIFT & Self::GAP
        };
        Self(len as u64 | gap)
    }

    pub(crate) fn in_buffer(len: usize) -> Self {
        Self(len as u64 | Self::IN_BUFFER)
    }

    pub(crate) fn segments_of(size: u16) -> u64 {
        u64::from(size) << Self::SEGMENT_SHIFT
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    pub(crate) fn with_len(self, len: usize) -> Self {
        Self(self.0 & u64::MAX << 32 | len as u64)
    }

    #[inline]
    pub(crate) fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// Whether it has only a length and a gap.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        (self.0 & !Self::GAP) >> 32 == 0
    }

    pub(crate) fn has_unknown_bits(self) -> bool {
        self.has(!Self::KNOWN)
    }

    pub(crate) fn segment_size(self) -> Option<usize> {
        Some((self.0 >> Self::SEGMENT_SHIFT) as usize).filter(|&size| size > 0)
    }

    /// From the record's start to its bytes.
    #[inline]
    pub(crate) fn lead(self) -> usize {
        WORD + ((self.0 & Self::GAP) >> Self::GAP_SHIFT) as usize
    }

    /// Of the whole record.
    #[inline]
    pub(crate) fn size(self) -> u64 {
        match self.has(Self::IN_BUFFER) {
            true => WORD as u64,
            false => self.lead() as u64 + (self.len() as u64).next_multiple_of(WORD as u64),
        }
    }
}
