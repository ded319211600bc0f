//! When a ring grows. It changes speed and memory, never results.
//!
//! A small ring's lines are still in the receiver's cache when the sender comes round again, and taking them
//! from there is up to three times as slow. A large ring for every port would take too much memory, so
//! only a few that have proved fast get one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Enough to pay for faulting in the larger ring.
const PROOF: u64 = 32 << 20;
const LEAST_BYTES_A_NANOSECOND: u64 = 1;
/// In one process.
const MOST_GROWN: usize = 16;

static GROWN: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(super) struct Growth {
    /// The tail and the time, at the start of the stretch that is being timed.
    since: (u64, u64),
    /// Whether it is one of [`GROWN`].
    is_granted: bool,
}

impl Growth {
    pub(super) fn new(now: u64) -> Self {
        Self {
            since: (0, now),
            is_granted: false,
        }
    }

    /// Once true, it stays so.
    pub(super) fn is_due(&mut self, tail: u64, now: impl FnOnce() -> u64) -> bool {
        let (start, began) = self.since;
        if !self.is_granted && tail - start >= PROOF {
            self.since = (tail, now());
            let is_fast = (tail - start) / LEAST_BYTES_A_NANOSECOND >= self.since.1 - began;
            let one_more = |grown| (grown < MOST_GROWN).then_some(grown + 1);
            self.is_granted = is_fast && GROWN.try_update(Relaxed, Relaxed, one_more).is_ok();
        }
        self.is_granted
    }
}

impl Drop for Growth {
    fn drop(&mut self) {
        if self.is_granted {
            GROWN.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::{Error, Frame, Port, Sender, Wait};
    use proptest::prelude::*;
    use std::collections::VecDeque;

    #[test]
    fn only_a_few_fast_rings_grow() {
        testkit::in_own_process(|| {
            let after = |tail, nanos| {
                let mut growth = Growth::new(0);
                growth.is_due(tail, || nanos).then_some(growth)
            };
            assert!(after(PROOF - 1, 0).is_none() && after(PROOF, 2 * PROOF).is_none());
            let mut grown = Vec::from_iter((0..2 * MOST_GROWN).map_while(|_| after(PROOF, 0)));
            assert_eq!(grown.len(), MOST_GROWN);
            grown.pop();
            assert!(after(PROOF, 0).is_some());
        });
    }

    /// Returns false if there is no room.
    fn try_send(sender: &mut Sender, message: &[u8], in_place: bool) -> bool {
        let sent = match in_place {
            false => sender.send_frame(Frame::new(message), Wait::Never),
            true => {
                // One that is dropped sends nothing, so it must not grow the ring.
                drop(sender.reserve(message.len(), Wait::Never));
                (sender.reserve(message.len(), Wait::Never)).and_then(|mut slot| {
                    slot.copy_from_slice(message);
                    slot.send(message.len())
                })
            }
        };
        assert!(matches!(sent, Ok(()) | Err(Error::WouldBlock)));
        sent.is_ok()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 12,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn messages_stay_whole_while_the_ring_grows(
            steps in prop::collection::vec((4096..=64_usize << 10, any::<bool>(), 0..4_usize), 20..60),
            granted_after in 0..100_usize,
        ) {
            let (near, mut far) = Port::pair().unwrap();
            let (mut sender, mut in_flight) = (near.sender, VecDeque::new());
            let mut most_in_flight = 0;
            for (number, &(len, in_place, taken)) in steps.iter().cycle().take(600).enumerate() {
                if number == granted_after {
                    let began = sender.growth.since.1;
                    assert!(sender.growth.is_due(PROOF, || began));
                }
                let message = vec![number as u8; len];
                while !try_send(&mut sender, &message, in_place) {
                    for expected in in_flight.drain(..in_flight.len().min(1 + taken)) {
                        assert!(far.message(Wait::Never).unwrap().to_vec() == expected);
                    }
                }
                in_flight.push_back(message);
                most_in_flight = most_in_flight.max(in_flight.iter().map(Vec::len).sum());
            }
            for expected in in_flight {
                assert!(far.message(Wait::Never).unwrap().to_vec() == expected);
            }
            assert!(most_in_flight > 1 << 20, "it never grew");
        }
    }
}
