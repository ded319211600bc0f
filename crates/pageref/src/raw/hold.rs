//! One count on one window.

use super::block::Block;
use super::compound::{Compound, DeadRoot};
use super::count::Count;
use super::home::Home;
use super::window::{HEAD, Window};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// Keeps a window's pages. Unless that is the head, it is the smallest over its owner's bytes.
#[derive(Debug)]
pub(super) struct Hold {
    compound: NonNull<Compound>,
    count: NonNull<Count>,
}

impl Hold {
    /// # Safety
    ///
    /// The block is from that pool.
    #[inline(never)]
    pub(super) unsafe fn on_head(home: Home, block: Block) -> Self {
        // SAFETY: the caller's promise, and the new compound has this handle.
        unsafe {
            let compound = Compound::create(home, block);
            let count = NonNull::from(&compound.as_ref().head);
            Self { compound, count }
        }
    }

    #[inline]
    pub(super) fn compound(&self) -> &Compound {
        // SAFETY: a held window is inside a root, which keeps the compound.
        unsafe { self.compound.as_ref() }
    }

    #[inline]
    fn count(&self) -> &Count {
        // SAFETY: the compound owns it.
        unsafe { self.count.as_ref() }
    }

    #[inline]
    pub(super) fn is_on_head(&self) -> bool {
        std::ptr::eq(self.count(), &self.compound().head)
    }

    /// # Safety
    ///
    /// It is this compound's count for this window or one inside it.
    #[inline]
    unsafe fn raise(&self, count: &Count) -> Self {
        count.get();
        let (compound, count) = (self.compound, count.into());
        Self { compound, count }
    }

    /// Another hold, on the smallest window over these bytes.
    ///
    /// # Safety
    ///
    /// They are inside this one's window, and there is at least one.
    #[inline]
    pub(super) unsafe fn share(&self, start: NonNull<u8>, len: usize) -> Self {
        let compound = self.compound();
        // SAFETY: the smallest window over them is inside any that has them.
        unsafe { self.raise(compound.count(compound.window_over(start, len))) }
    }

    /// Lets go of what these bytes do not need. The head is kept while it suits them, which saves a split.
    ///
    /// # Safety
    ///
    /// As for [`share`](Self::share).
    #[inline]
    pub(super) unsafe fn shrink(&mut self, start: NonNull<u8>, len: usize) {
        let compound = self.compound();
        if self.is_on_head() && compound.head_suits(start, len) {
            return;
        }
        let count = compound.count(compound.window_over(start, len));
        if !std::ptr::eq(count, self.count()) {
            // SAFETY: as in `share`.
            *self = unsafe { self.raise(count) };
        }
    }

    /// The size of the window, given its owner's bytes.
    pub(super) fn size(&self, start: NonNull<u8>, len: usize) -> usize {
        let compound = self.compound();
        let window = match self.is_on_head() {
            true => HEAD,
            false => compound.window_over(start, len),
        };
        compound.offsets_of(window).len()
    }

    /// The window's bytes, if it is a root and nothing else has any of them. Tickets to them end.
    pub(super) fn into_block(self) -> Result<Block, Self> {
        // Looking first keeps an attempt that must fail from shutting out tickets for a moment.
        let Some(window) = self.count().seize(|root| self.compound().is_alone(root)) else {
            return Err(self);
        };
        let this = ManuallyDrop::new(self);
        // SAFETY: its count was taken to zero just now.
        let dead = unsafe { DeadRoot::new(this.compound, window) };
        dead.into_whole().map_err(|_still_a_root| {
            this.count().get();
            ManuallyDrop::into_inner(this)
        })
    }

    pub(super) fn downgrade(&self) -> WeakHold {
        self.compound().keep();
        let Self { compound, count } = *self;
        WeakHold { compound, count }
    }

    /// # Safety
    ///
    /// As for [`DeadRoot::new`].
    #[inline(never)]
    unsafe fn report(compound: NonNull<Compound>, window: Window) {
        // SAFETY: the root keeps the compound and the pool, and its bytes are that pool's.
        unsafe {
            let home = compound.as_ref().home;
            let dead = DeadRoot::new(compound, window);
            // Tails are left to the pool's lock, which keeps two from freeing their descriptor at once.
            match if window == HEAD {
                dead.into_whole()
            } else {
                Err(dead)
            } {
                Ok(block) => home.free(block),
                Err(dead) => home.to_arc().split_later(dead),
            }
        }
    }
}

impl Clone for Hold {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: it is the same count.
        unsafe { self.raise(self.count()) }
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is a handle on that count, and a window comes back only with the last on a root.
        unsafe {
            if let Some(window) = Count::put(self.count.as_ptr()) {
                Self::report(self.compound, window);
            }
        }
    }
}

/// Keeps a compound's counts, and none of its pages. Pages that are used again get another compound, so
/// a count that is not zero still means the same contents.
#[derive(Debug)]
pub(super) struct WeakHold {
    compound: NonNull<Compound>,
    count: NonNull<Count>,
}

impl WeakHold {
    /// # Safety
    ///
    /// These are the bytes of the owner that it was made from.
    #[inline]
    pub(super) unsafe fn upgrade(&self, start: NonNull<u8>, len: usize) -> Option<Hold> {
        // SAFETY: this keeps both.
        let (compound, own) = unsafe { (self.compound.as_ref(), self.count.as_ref()) };
        let try_hold = |count: &Count| {
            let (compound, count, is_raised) =
                (self.compound, count.into(), count.get_unless_zero());
            is_raised.then(|| Hold { compound, count })
        };
        try_hold(own).or_else(|| {
            let mut around = compound.counts_around(compound.window_over(start, len));
            let mut hold = around.find_map(try_hold)?;
            // SAFETY: its window is around those bytes.
            unsafe { hold.shrink(start, len) };
            Some(hold)
        })
    }
}

impl Clone for WeakHold {
    fn clone(&self) -> Self {
        // SAFETY: this keeps it.
        unsafe { self.compound.as_ref() }.keep();
        Self { ..*self }
    }
}

impl Drop for WeakHold {
    fn drop(&mut self) {
        // SAFETY: this is a keeper.
        unsafe { Compound::release(self.compound) };
    }
}
