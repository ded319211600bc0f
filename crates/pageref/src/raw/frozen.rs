//! Bytes that nobody writes.

use super::hold::{Hold, WeakHold};
use super::writable::Writable;
use crate::pool::Shared;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

/// No page is smaller.
const PAGE_GRAIN: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Frozen {
    start: NonNull<u8>,
    len: usize,
    /// `None` just when it is empty.
    hold: Option<Hold>,
}

/// A [`Frozen`] that keeps no pages.
#[derive(Clone, Debug)]
pub(crate) struct Weak {
    start: NonNull<u8>,
    len: usize,
    hold: Option<WeakHold>,
}

// SAFETY: the bytes are only read, and what changes in a compound or a pool is atomic or locked.
unsafe impl Send for Frozen {}
// SAFETY: as above.
unsafe impl Sync for Frozen {}
// SAFETY: as above.
unsafe impl Send for Weak {}
// SAFETY: as above.
unsafe impl Sync for Weak {}

impl Frozen {
    pub(crate) const EMPTY: Self = Self {
        start: NonNull::dangling(),
        len: 0,
        hold: None,
    };

    /// # Safety
    ///
    /// The bytes are initialised, inside the hold's window, and never written while its compound has them.
    /// There is at least one.
    #[inline(always)]
    pub(super) unsafe fn new(start: NonNull<u8>, len: usize, mut hold: Hold) -> Self {
        // SAFETY: the caller's promise.
        unsafe { hold.shrink(start, len) };
        let hold = Some(hold);
        Self { start, len, hold }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the hold keeps them, and nobody writes them.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// `None` if it is out of range.
    #[inline]
    fn locate(&self, range: Range<usize>) -> Option<(NonNull<u8>, usize)> {
        let part = self.bytes().get(range)?;
        // The slice's own pointer could not be written through after a thaw.
        Some((self.start.with_addr(NonNull::from(part).addr()), part.len()))
    }

    /// `None` if it is out of range.
    #[inline(always)]
    pub(crate) fn slice(&self, range: Range<usize>) -> Option<Self> {
        let (start, len) = self.locate(range)?;
        let hold = self.hold.as_ref().filter(|_| len > 0);
        // SAFETY: they are some of this one's bytes.
        let hold = hold.map(|hold| unsafe { hold.share(start, len) });
        Some(Self { start, len, hold })
    }

    #[inline]
    pub(crate) fn truncate(&mut self, len: usize) {
        if len < self.len {
            self.len = len;
            self.fit_hold();
        }
    }

    /// Panics if it is out of range.
    #[inline]
    pub(crate) fn advance(&mut self, count: usize) {
        let (start, len) = self
            .locate(count..self.len)
            .expect("the caller has checked the count");
        let changes_page = start.addr().get() ^ self.start.addr().get() >= PAGE_GRAIN;
        (self.start, self.len) = (start, len);
        if changes_page || len == 0 {
            self.fit_hold();
        }
    }

    #[cold]
    fn fit_hold(&mut self) {
        match &mut self.hold {
            // SAFETY: the bytes are some of those that it was for.
            Some(hold) if self.len > 0 => unsafe { hold.shrink(self.start, self.len) },
            hold => *hold = None,
        }
    }

    pub(crate) fn pinned(&self) -> usize {
        (self.hold.as_ref()).map_or(0, |hold| hold.size(self.start, self.len))
    }

    #[inline]
    pub(crate) fn with_pool<R>(&self, act: impl FnOnce(&Arc<Shared>) -> R) -> Option<R> {
        // SAFETY: the hold has some of its bytes.
        (self.hold.as_ref()).map(|hold| unsafe { hold.compound().home.with_arc(act) })
    }

    /// Succeeds if nothing else has any of the pages that it pins.
    pub(crate) fn thaw(self) -> Result<Writable, Self> {
        let Self { start, len, hold } = self;
        let Some(hold) = hold else {
            return Err(Self::EMPTY);
        };
        let home = hold.compound().home;
        let block = match hold.is_on_head() {
            true => hold.into_block(),
            // SAFETY: the hold has some of the pool's bytes.
            false => unsafe { home.to_arc() }.with_splits_done(|| hold.into_block()),
        };
        match block {
            // SAFETY: the block is that pool's, and has these bytes.
            Ok(block) => Ok(unsafe { Writable::inside(home, block, start, len) }),
            Err(hold) => {
                let hold = Some(hold);
                Err(Self { start, len, hold })
            }
        }
    }

    pub(crate) fn downgrade(&self) -> Weak {
        let Self { start, len, .. } = *self;
        let hold = self.hold.as_ref().map(Hold::downgrade);
        Weak { start, len, hold }
    }
}

impl Weak {
    #[inline]
    pub(crate) fn upgrade(&self) -> Option<Frozen> {
        let Self { start, len, .. } = *self;
        let Some(weak) = &self.hold else {
            return Some(Frozen::EMPTY);
        };
        // SAFETY: they are the bytes that it was made from.
        let hold = Some(unsafe { weak.upgrade(start, len) }?);
        Some(Frozen { start, len, hold })
    }
}
