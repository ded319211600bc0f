//! A closure that is stored without an allocation, if it is small.

#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// As much as keeps an entry to the size of a cache line. It holds a `Bytes`, or a `Vec` and a word.
type Space = MaybeUninit<[usize; 4]>;

/// Leaks its closure if it is dropped, which is the safe thing to do before a grace period.
pub(crate) struct Callback {
    call: unsafe fn(*mut Space),
    space: Space,
    closure: PhantomData<Box<dyn FnOnce() + Send>>,
}

impl Callback {
    #[inline]
    pub(crate) fn new<F: FnOnce() + Send + 'static>(closure: F) -> Self {
        if size_of::<F>() <= size_of::<Space>() && align_of::<F>() <= align_of::<Space>() {
            // SAFETY: it fits.
            unsafe { Self::in_place(closure) }
        } else {
            // SAFETY: a box of a sized value is one word.
            unsafe { Self::in_place(Box::new(closure)) }
        }
    }

    /// # Safety
    ///
    /// An `F` fits in a [`Space`].
    #[inline]
    unsafe fn in_place<F: FnOnce() + Send + 'static>(closure: F) -> Self {
        let mut space = Space::uninit();
        // SAFETY: the caller's promise.
        unsafe { space.as_mut_ptr().cast::<F>().write(closure) };
        Self {
            // SAFETY: `run` calls this once, on the space that was just written.
            call: |space| unsafe { space.cast::<F>().read()() },
            space,
            closure: PhantomData,
        }
    }

    /// Equal only for closures that run the same code.
    #[inline]
    pub(crate) fn code(&self) -> usize {
        self.call as usize
    }

    #[inline]
    pub(crate) fn run(mut self) {
        // SAFETY: `call` was made for this space, and `self` is consumed.
        unsafe { (self.call)(&raw mut self.space) };
    }
}
