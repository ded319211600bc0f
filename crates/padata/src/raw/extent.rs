//! Lets long-lived threads hold values that borrow, for as long as a scope vouches for them.

use super::lease::Revoke;
use crate::flow::Engine;
use crate::pool::Job;
use std::marker::PhantomData;
use std::mem::transmute;
use std::sync::Arc;

/// Proof that a pipeline will be torn down before `'scope` ends.
///
/// Invariant, or the proof for `'static` would pass for any lifetime.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'scope>(PhantomData<fn(&'scope ()) -> &'scope ()>);

impl Extent<'static> {
    pub(crate) const FOREVER: Self = Self(PhantomData);
}

impl<'scope> Extent<'scope> {
    /// # Safety
    /// [`Flow::dismantle`](crate::flow::Flow::dismantle) must return, for each pipeline that is
    /// given this extent, before `'scope` ends.
    pub(crate) unsafe fn until_dismantled() -> Self {
        Self(PhantomData)
    }

    pub(crate) fn erase_engine(self, engine: Arc<dyn Engine + 'scope>) -> Arc<dyn Engine> {
        // SAFETY: only the lifetime changes, and `dismantle` waits until the engine is dropped.
        unsafe { transmute(engine) }
    }

    pub(crate) fn erase_lease(self, lease: Arc<dyn Revoke + 'scope>) -> Arc<dyn Revoke> {
        // SAFETY: only the lifetime changes. The lease's closure keeps the engine alive, so it is
        // gone when `dismantle` returns, and an empty lease borrows nothing.
        unsafe { transmute(lease) }
    }

    pub(crate) fn erase_feeder(self, feeder: Arc<dyn Job + 'scope>) -> Arc<dyn Job> {
        // SAFETY: only the lifetime changes. A feeder reaches its source through a `Weak`, and
        // only within `Flow::feed`, which `dismantle` waits for and shuts for good.
        unsafe { transmute(feeder) }
    }
}
