//! The descriptor that a thread finished with last, for the next buffer that it freezes. The allocator would
//! take a third of a small buffer's time.

use super::compound::Compound;
use cpukit::thread::thread_owned;
use std::cell::Cell;
use std::mem::MaybeUninit;

type Space = Box<MaybeUninit<Compound>>;

thread_owned!(SPARE: Cell<Option<Space>> = Cell::new(None));

#[inline]
pub(super) fn take() -> Space {
    SPARE
        .try_with(Cell::take)
        .ok()
        .flatten()
        .unwrap_or_else(Box::new_uninit)
}

#[inline]
pub(super) fn give(space: Space) {
    let _ = SPARE.try_with(|spare| spare.set(Some(space)));
}
