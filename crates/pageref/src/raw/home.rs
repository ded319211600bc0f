//! A buffer's way back to its pool.

use super::block::Block;
use crate::pool::{Shared, seat};
use std::ptr::NonNull;
use std::sync::Arc;

/// Has no count of its own, which every buffer would contend for: a pool keeps itself while any of its
/// bytes are out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Home(NonNull<Shared>);

impl Home {
    #[inline]
    pub(super) fn of(pool: &Arc<Shared>) -> Self {
        Self(NonNull::new(Arc::as_ptr(pool).cast_mut()).expect("an `Arc` is never null"))
    }

    /// # Safety
    ///
    /// The caller has some of the pool's bytes for as long as it uses the reference.
    #[inline]
    pub(super) unsafe fn get<'a>(self) -> &'a Shared {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    ///
    /// The caller has some of the pool's bytes.
    pub(super) unsafe fn to_arc(self) -> Arc<Shared> {
        // SAFETY: the pointer came from an `Arc`, which is alive by the caller's promise.
        unsafe {
            Arc::increment_strong_count(self.0.as_ptr());
            Arc::from_raw(self.0.as_ptr())
        }
    }

    /// The same without a count, which every thread would contend for.
    ///
    /// # Safety
    ///
    /// The caller has some of the pool's bytes until this returns.
    #[inline]
    pub(super) unsafe fn with_arc<R>(self, act: impl FnOnce(&Arc<Shared>) -> R) -> R {
        // SAFETY: as above. It is never dropped.
        act(&std::mem::ManuallyDrop::new(unsafe {
            Arc::from_raw(self.0.as_ptr())
        }))
    }

    /// # Safety
    ///
    /// The block is from this pool.
    #[inline(always)]
    pub(super) unsafe fn free(self, block: Block) {
        let mut left = Some(block);
        seat::put_latest(self.0.as_ptr(), &mut left);
        if let Some(block) = left {
            // SAFETY: the block is still out.
            unsafe { self.free_slowly(block) };
        }
    }

    /// # Safety
    ///
    /// As for [`free`](Self::free).
    #[inline(never)]
    unsafe fn free_slowly(self, block: Block) {
        let mut left = Some(block);
        seat::put(self.0.as_ptr(), &mut left);
        if let Some(block) = left {
            // SAFETY: the block is still out.
            unsafe { self.to_arc() }.free(block);
        }
    }
}
