//! Every handle keeps its bytes while other threads slice, free, reuse and trim around it, and in the
//! end the whole budget is free.

use super::{check_pattern, pattern, scaled};
use crate::round::{Round, Scenario};
use pageref::{AllocError, Backing, PageBuf, PageRef, Pool, Ticket};
use std::sync::Mutex;
use std::time::Duration;

pub const SCENARIOS: &[Scenario] = &[
    |round| share(round, 1 << 12),
    |round| share(round, scaled(1 << 19, 1 << 16)),
    queue,
];

const OPERATIONS: usize = scaled(6000, 200);

/// A handle, and which bytes of which pattern it has.
#[derive(Clone)]
struct Known<H>(H, u8, usize);

impl Known<PageRef> {
    fn check(&self) {
        check_pattern(&self.0, self.1, self.2);
    }
}

/// Where threads leave things for each other. Whatever was in the place is taken.
struct Shelf<T>(Vec<Mutex<Option<T>>>);

impl<T> Shelf<T> {
    fn new(places: usize) -> Self {
        Self(Vec::from_iter((0..places).map(|_| Mutex::new(None))))
    }

    fn exchange(&self, round: &mut Round, thing: Option<T>) -> Option<T> {
        let place = &self.0[round.rng.usize(..self.0.len())];
        std::mem::replace(&mut place.lock().unwrap(), thing)
    }
}

fn pool(round: &mut Round, budget: usize) -> Option<Pool> {
    let builder = (Pool::builder()
        .budget(budget)
        .never_trim(round.one_in(6))
        .splittable(!round.one_in(8)))
    .backing([Backing::Base, Backing::Transparent][round.rng.usize(..2)]);
    let builder = if round.one_in(3) {
        builder.thread_cache(round.size(budget))
    } else {
        builder
    };
    round.granted(builder.build())
}

/// `None` if there is no room.
fn allocated<T>(round: &Round, outcome: Result<T, AllocError>) -> Option<T> {
    match outcome {
        Err(
            AllocError::Exhausted { .. }
            | AllocError::Fragmented { .. }
            | AllocError::TimedOut { .. },
        ) => None,
        outcome => round.granted(outcome),
    }
}

fn write(round: &mut Round, mut buffer: PageBuf) -> Known<PageRef> {
    let (tag, capacity) = (round.rng.u8(..), buffer.capacity());
    let len = if round.one_in(4) {
        round.size(capacity)
    } else {
        capacity
    };
    buffer.clear();
    buffer.extend_from_slice(&vec![tag; len]);
    let bytes = buffer.iter_mut().step_by(scaled(1, 4096));
    bytes
        .zip(pattern(tag, 0))
        .for_each(|(byte, value)| *byte = value);
    Known(buffer.freeze(), tag, 0)
}

fn check_all_free(round: &Round, pool: &Pool) {
    // Without `membarrier`, a thread that has not quite ended still has its cache.
    testkit::eventually(|| pool.stats().pinned == 0);
    assert_eq!(pool.stats().waiting, 0);
    round.granted(pool.try_alloc(pool.budget()));
}

fn share(round: &mut Round, largest: usize) {
    let budget = (1 << 20) + round.size(scaled(32 << 20, 1 << 20));
    let Some(pool) = pool(round, budget) else {
        return;
    };
    let (handles, tickets) = (
        Shelf::<Known<PageRef>>::new(64),
        Shelf::<Known<Ticket>>::new(64),
    );
    let threads = round.threads;
    let step = |round: &mut Round, held: Option<Known<PageRef>>| {
        let Some(Known(mut handle, tag, offset)) = held.inspect(Known::check) else {
            let size = round.size(largest);
            let outcome = match round.one_in(30) {
                true => pool.alloc_timeout(size, Duration::from_micros(200)),
                false => pool.try_alloc(size),
            };
            return allocated(round, outcome).map(|buffer| write(round, buffer));
        };
        let at = round.rng.usize(..=handle.len());
        match round.rng.u8(..12) {
            0..3 => None,
            3 => handles.exchange(round, Some(Known(handle, tag, offset))),
            4 | 5 => {
                let part = handle.slice(at..at + round.size(handle.len() - at));
                handles
                    .exchange(round, Some(Known(part, tag, offset + at)))
                    .inspect(Known::check);
                Some(Known(handle, tag, offset))
            }
            6 => {
                handles.exchange(round, Some(Known(handle.split_to(at), tag, offset)));
                Some(Known(handle, tag, offset + at))
            }
            7 | 8 => {
                let Known(ticket, tag, offset) =
                    tickets.exchange(round, Some(Known(handle.ticket(), tag, offset)))?;
                Some(Known(ticket.upgrade()?, tag, offset))
            }
            9 => Some(Known(allocated(round, handle.compact())?, tag, offset)),
            10 => handle
                .try_into_mut()
                .ok()
                .map(|buffer| write(round, buffer)),
            _ => {
                round.one_in(40).then(|| pool.trim());
                round
                    .one_in(40)
                    .then(|| assert!(pool.stats().pinned <= budget));
                handles.exchange(round, None)
            }
        }
    };
    round.together(threads, |round, _| {
        (0..OPERATIONS / threads).fold(None, |held, _| {
            round.pace.dawdle(round.rng.u64(..));
            step(round, held)
        });
    });
    if round.one_in(3) {
        drop(pool);
        let left = handles
            .0
            .into_iter()
            .filter_map(|place| place.into_inner().unwrap());
        left.for_each(|handle| handle.check());
    } else {
        drop(handles);
        check_all_free(round, &pool);
    }
}

/// Threads wait for a pool that has room for few of them.
fn queue(round: &mut Round) {
    let budget = (64 << 10) + round.size(1 << 20);
    let Some(pool) = pool(round, budget) else {
        return;
    };
    let threads = round.threads;
    round.together(threads, |round, _| {
        for _ in 0..OPERATIONS / 4 / threads {
            let size = round.size(pool.budget());
            let outcome = match round.rng.bool() {
                true => pool.alloc(size),
                false => pollster::block_on(pool.alloc_async(size)),
            };
            if let Some(buffer) = round.granted(outcome) {
                let handle = write(round, buffer);
                round.pace.dawdle(round.rng.u64(..));
                handle.check();
            }
        }
    });
    check_all_free(round, &pool);
}
