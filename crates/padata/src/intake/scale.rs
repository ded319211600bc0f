//! The weight of inputs in flight. The producer can work it out alone, from the head.

use crate::engine::Weigh;
use crate::raw::cursors::Cursors;
use std::collections::VecDeque;

pub(crate) struct Scale<T> {
    weigh: Weigh<T>,
    limit: u128,
    /// The weights of the newest items, some of which may have been delivered since.
    recent: VecDeque<usize>,
    total: u128,
}

impl<T> Scale<T> {
    pub(crate) fn new(limit: usize, weigh: Weigh<T>) -> Self {
        Self {
            weigh,
            limit: limit as u128,
            recent: VecDeque::new(),
            total: 0,
        }
    }

    /// Counts the item that is to be number `tail`, or returns the head that it must wait behind.
    pub(super) fn admit(&mut self, item: &T, tail: u64, cursors: &Cursors) -> Option<u64> {
        let weight = (self.weigh)(item);
        let fits = |scale: &Self| scale.total + weight as u128 <= scale.limit;
        if !fits(self) || self.recent.len() as u64 > cursors.capacity() * 2 {
            let head = cursors.head();
            let delivered = self.recent.len() - (tail - head) as usize;
            self.total -= self
                .recent
                .drain(..delivered)
                .map(|weight| weight as u128)
                .sum::<u128>();
            if !fits(self) && head < tail {
                return Some(head);
            }
        }
        self.recent.push_back(weight);
        self.total += weight as u128;
        None
    }
}
