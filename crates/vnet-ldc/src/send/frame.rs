//! A message with options.

use crate::protocol::layout::{Descriptor, MOST_FDS};
use crate::{Error, Result};
use std::io::IoSlice;
use std::os::fd::BorrowedFd;

/// A message to send, with what goes along with it.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Frame<'a> {
    first: &'a [u8],
    rest: &'a [IoSlice<'a>],
    pub(crate) fds: &'a [BorrowedFd<'a>],
    pub(crate) segment_size: Option<u16>,
    pub(crate) asks_for_ack: bool,
}

impl<'a> Frame<'a> {
    /// Just these bytes.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            first: bytes,
            ..Self::default()
        }
    }

    /// The parts, joined.
    pub fn vectored(parts: &'a [IoSlice<'a>]) -> Self {
        Self {
            rest: parts,
            ..Self::default()
        }
    }

    /// With copies of up to 253 file descriptors.
    pub fn fds(self, fds: &'a [BorrowedFd<'a>]) -> Self {
        Self { fds, ..self }
    }

    /// Marks it as a run of segments of this size, which the peer gets whole, with that size.
    /// Its limit is then [`Limits::offload`](crate::Limits::offload).
    pub fn segments(self, size: u16) -> Self {
        Self {
            segment_size: Some(size),
            ..self
        }
    }

    /// Has the peer say when it has taken it: see [`Sender::await_ack`](crate::Sender::await_ack).
    pub fn ask_for_ack(self) -> Self {
        Self {
            asks_for_ack: true,
            ..self
        }
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.first).chain(self.rest.iter().map(|part| &**part))
    }

    pub(crate) fn len(&self) -> usize {
        self.parts()
            .fold(0, |len, part| len.saturating_add(part.len()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        Error::check_range(
            "the number of file descriptors",
            self.fds.len(),
            0..=MOST_FDS,
        )
    }

    pub(super) fn flags(&self) -> u64 {
        (u64::from(self.asks_for_ack) * Descriptor::ASKS_ACK)
            | (u64::from(!self.fds.is_empty()) * Descriptor::HAS_FDS)
            | Descriptor::segments_of(self.segment_size.unwrap_or(0))
    }
}
