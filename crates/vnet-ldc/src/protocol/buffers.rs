//! RxDring: buffers that the receiver owns.
//!
//! It posts their numbers in a list, and the sender fills them in that order. So a descriptor names no buffer,
//! and a sender cannot make the receiver give one out twice.

use super::layout::{BODY, POSTED, WORD};
use crate::Result;
use crate::error::violation;
use crate::os::Region;
use cpukit::sync::{Mutex, Relaxed, Release};

/// The receiver's side, which kept messages share.
#[derive(Debug)]
pub(crate) struct Lender {
    list: Region,
    pub(crate) memory: Region,
    count: usize,
    size: usize,
    posted: Mutex<u64>,
}

fn entry(turn: u64, count: usize) -> usize {
    BODY + (turn % count as u64) as usize * WORD
}

/// The offset of the buffer for the sender's use number `turn`, if it has been posted.
fn posted_for(list: &Region, turn: u64, count: usize, size: usize) -> Result<Option<usize>> {
    if list.acquire(POSTED) <= turn {
        return Ok(None);
    }
    match list.word(entry(turn, count)).load(Relaxed) {
        number if number < count as u64 => Ok(Some(number as usize * size)),
        number => Err(violation!("it posted buffer {number} of {count}")),
    }
}

impl Lender {
    pub(crate) fn new(list: Region, memory: Region, count: usize, size: usize) -> Self {
        let posted = Mutex::new(0);
        let lender = Self {
            list,
            memory,
            count,
            size,
            posted,
        };
        (0..count).for_each(|number| lender.post(number * size));
        lender
    }

    pub(crate) fn post(&self, offset: usize) {
        let mut posted = self.posted.lock();
        (self.list.word(entry(*posted, self.count))).store((offset / self.size) as u64, Relaxed);
        *posted += 1;
        self.list.word(POSTED).store(*posted, Release);
    }

    pub(crate) fn filled(&self, turn: u64) -> Result<Option<usize>> {
        posted_for(&self.list, turn, self.count, self.size)
    }
}

/// The sender's side.
#[derive(Debug)]
pub(crate) struct Borrower {
    pub(crate) memory: Region,
    count: usize,
    size: usize,
    turn: u64,
}

impl Borrower {
    pub(crate) fn new(memory: Region, count: usize, size: usize) -> Self {
        Self {
            memory,
            count,
            size,
            turn: 0,
        }
    }

    pub(crate) fn next(&self, list: &Region) -> Result<Option<usize>> {
        posted_for(list, self.turn, self.count, self.size)
    }

    pub(crate) fn advance(&mut self) {
        self.turn += 1;
    }
}
