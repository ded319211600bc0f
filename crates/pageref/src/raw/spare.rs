//! The descriptor that a thread finished with last, for the next buffer that it freezes. The allocator would
//! take a third of a small buffer's time.

use super::compound::Compound;
use cpukit::thread::{thread_cell, thread_owned};
use std::cell::Cell;
use std::mem::MaybeUninit;

type Space = Box<MaybeUninit<Compound>>;

thread_owned!(SPARE: Cell<Option<Space>> = Cell::new(None));
thread_cell!(HAS_FROZEN: bool = false);

#[inline]
pub(super) fn take() -> Space {
    let spare = SPARE.try_with(Cell::take).ok().flatten();
    spare.unwrap_or_else(|| {
        HAS_FROZEN.with(|has| has.set(true));
        Box::new_uninit()
    })
}

/// Never makes [`SPARE`]: this can run in a C library's destructor, after the last chance to drop that.
#[inline]
pub(super) fn give(space: Space) {
    if HAS_FROZEN.try_with(Cell::get).unwrap_or(false) {
        let _ = SPARE.try_with(|spare| spare.set(Some(space)));
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_freezes_keeps_one() {
        let keeps = |act: fn()| {
            let on_a_new_thread = std::thread::spawn(move || (act(), SPARE.take().is_some()).1);
            on_a_new_thread.join().unwrap()
        };
        assert!(!keeps(|| give(Box::new_uninit())));
        assert!(keeps(|| give(take())));
    }
}
