//! Allocations that wait for room, in the order that they came.
//!
//! Whoever frees the room allocates for the waiter, so one that is slow to wake holds up nobody.

use super::state::State;
use super::{Shared, seat};
use crate::AllocError;
use crate::raw::Block;
use cpukit::thread::Parker;
use cpukit::unwind::discard;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

type Outcome = Result<Block, AllocError>;

/// By their place in line.
#[derive(Debug, Default)]
pub(super) struct Waiters {
    next_place: u64,
    line: BTreeMap<u64, (usize, Waker)>,
    outcomes: BTreeMap<u64, Outcome>,
    served: Vec<Waker>,
}

impl Waiters {
    pub(super) fn len(&self) -> usize {
        self.line.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub(super) fn first_size(&self) -> Option<usize> {
        self.line.first_key_value().map(|(_, &(size, _))| size)
    }

    pub(super) fn serve_first(&mut self, outcome: Outcome) {
        let (place, (_, waker)) = self.line.pop_first().expect("somebody is waiting");
        self.outcomes.insert(place, outcome);
        self.served.push(waker);
    }

    pub(super) fn take_served(&mut self) -> Vec<Waker> {
        if self.served.is_empty() {
            Vec::new()
        } else {
            std::mem::take(&mut self.served)
        }
    }
}

/// `None` if it would have to wait.
#[inline]
fn at_once(pool: &Arc<Shared>, size: usize) -> Option<Outcome> {
    let outcome = seat::take(pool, size).map_or_else(|| pool.alloc_slowly(size, false), Ok);
    (!outcome.as_ref().is_err_and(AllocError::is_worth_waiting)).then_some(outcome)
}

/// One allocation's wait. Wakers are user code, so none is cloned or dropped under the lock.
struct Turn<'a> {
    pool: &'a Arc<Shared>,
    size: usize,
    place: Option<u64>,
}

impl<'a> Turn<'a> {
    fn new(pool: &'a Arc<Shared>, size: usize) -> Self {
        let place = None;
        Self { pool, size, place }
    }

    fn poll(&mut self, waker: &Waker) -> Poll<Outcome> {
        let waker = waker.clone();
        let (outcome, unused_waker) = self.pool.locked(|state| {
            let waiters = &mut state.waiters;
            let place = *self.place.get_or_insert_with(|| {
                waiters.next_place += 1;
                waiters.next_place
            });
            match waiters.outcomes.remove(&place) {
                Some(outcome) => (Some(outcome), Some(waker)),
                None => (
                    None,
                    waiters
                        .line
                        .insert(place, (self.size, waker))
                        .map(|old| old.1),
                ),
            }
        });
        self.place.take_if(|_| outcome.is_some());
        discard(unused_waker);
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    /// The outcome, if it has come by now.
    fn leave(&mut self) -> Option<Outcome> {
        let place = self.place.take()?;
        let (outcome, _unused_waker) = self.pool.locked(|State { waiters, .. }| {
            (waiters.outcomes.remove(&place), waiters.line.remove(&place))
        });
        outcome
    }

    fn time_out(mut self) -> Outcome {
        let error = self.pool.locked(|state| AllocError::TimedOut {
            requested: self.size,
            ahead: state.waiters.line.range(..self.place.unwrap_or(0)).count(),
            pinned: state.store.pinned(),
            budget: self.pool.settings.budget,
        });
        self.leave().unwrap_or(Err(error))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(Ok(block)) = self.leave() {
            self.pool.free(block);
        }
    }
}

#[inline]
pub(super) fn blocking(pool: &Arc<Shared>, size: usize, timeout: Option<Duration>) -> Outcome {
    at_once(pool, size).unwrap_or_else(|| park(Turn::new(pool, size), timeout))
}

#[cold]
fn park(mut turn: Turn<'_>, timeout: Option<Duration>) -> Outcome {
    let (parker, deadline) = (Parker::default(), timeout.and_then(cpukit::clock::deadline));
    loop {
        if let Poll::Ready(outcome) = turn.poll(&parker.waker()) {
            return outcome;
        }
        if deadline.is_some_and(|at| Instant::now() >= at) {
            return turn.time_out();
        }
        parker.park(deadline);
    }
}

pub(super) async fn asynchronous(pool: &Arc<Shared>, size: usize) -> Outcome {
    if let Some(outcome) = at_once(pool, size) {
        return outcome;
    }
    let mut turn = Turn::new(pool, size);
    std::future::poll_fn(|context| turn.poll(context.waker())).await
}
