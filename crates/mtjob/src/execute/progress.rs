//! Calls the progress callback often enough for a display, and no more.

use cpukit::clock::{self, MILLISECOND};

const INTERVAL: u64 = 10 * MILLISECOND;

pub(crate) type Progress<'a> = Box<dyn FnMut(usize) + 'a>;

pub(super) struct Reporter<'r, 'a> {
    callback: &'r mut Progress<'a>,
    reported: usize,
    due: u64,
}

impl<'r, 'a> Reporter<'r, 'a> {
    pub(super) fn new(callback: &'r mut Progress<'a>) -> Self {
        Self {
            callback,
            reported: 0,
            due: clock::now() + INTERVAL,
        }
    }

    pub(super) fn report(&mut self, done: usize, last: bool) {
        if done > self.reported && (last || clock::now() >= self.due) {
            (self.callback)(done);
            (self.reported, self.due) = (done, clock::now() + INTERVAL);
        }
    }
}
