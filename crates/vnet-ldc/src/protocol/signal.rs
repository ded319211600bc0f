//! Stopping, and ringing an end that has stopped.
//!
//! An end that would sleep announces "stopped", fences, and looks again. An end that has moved its position
//! fences, and looks for that announcement. So one of them sees the other, and no start is lost even if the
//! sender never calls again. Each announcement has a new number, and is rung at most once.
//!
//! While messages stream, a receiver waives the sender's fence, and pays with `membarrier` when it stops.

use super::layout::SIGNAL;
use crate::os::Region;
use cpukit::sync::{Relaxed, Release, store_load_fence};

const STATE_BITS: u32 = 2;
const STATE: u64 = (1 << STATE_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running = 0,
    Stopped = 1,
    Streaming = 2,
}

/// The caller must fence after it stops. Not a plain store, since after `fork` another process may drop its copy of this end at any time.
pub(crate) fn announce(own: &Region, state: State) {
    let step = u64::from(state == State::Stopped) << STATE_BITS;
    let next = |word: u64| Some((word & !STATE).wrapping_add(step) | state as u64);
    let _ = own.word(SIGNAL).try_update(Release, Relaxed, next);
}

/// How often this end has stopped.
pub(crate) fn stops(own: &Region) -> u64 {
    own.word(SIGNAL).load(Relaxed) >> STATE_BITS
}

/// Call it after moving the position.
#[inline]
pub(crate) fn is_streaming(peer: &Region) -> bool {
    cpukit::barrier::free();
    peer.word(SIGNAL).load(Relaxed) & STATE == State::Streaming as u64
}

/// Remembers the announcement that it last rang for.
#[derive(Debug, Default)]
pub(crate) struct Ringer(u64);

impl Ringer {
    /// Call it after moving the position. `is_enough` sees what the peer wrote before it stopped.
    pub(crate) fn is_due(&mut self, peer: &Region, is_enough: impl FnOnce() -> bool) -> bool {
        store_load_fence();
        let word = peer.acquire(SIGNAL);
        let is_due = word & STATE == State::Stopped as u64 && word != self.0 && is_enough();
        if is_due {
            self.0 = word;
        }
        is_due
    }
}
