//! A shortcut to the cache that this thread used last, which needs no search and no borrow flag.

use super::biased::{Biased, Owner};
use crate::store::Cache;
use cpukit::thread::thread_cell;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;

const NONE: (usize, *const Biased<Cache>) = (0, std::ptr::null());

thread_cell!(RECENT: (usize, *const Biased<Cache>) = NONE);

/// An owner that the shortcut may lead to. It stays on its thread, so that it can end the shortcut.
#[derive(Debug)]
pub(crate) struct Recallable(Owner<Cache>, PhantomData<*const ()>);

impl Recallable {
    pub(crate) fn new(owner: Owner<Cache>) -> Self {
        Self(owner, PhantomData)
    }

    /// The key is not zero.
    pub(crate) fn remember(&self, key: usize) {
        RECENT.with(|recent| recent.set((key, self.0.as_ptr())));
    }
}

impl Deref for Recallable {
    type Target = Owner<Cache>;

    fn deref(&self) -> &Owner<Cache> {
        &self.0
    }
}

impl Drop for Recallable {
    fn drop(&mut self) {
        let _ = RECENT.try_with(|recent| recent.set(NONE));
    }
}

/// `None` unless the shortcut has that key, which is not zero, and the cache is open with no fence.
/// `access` must not allocate or run other code, which might drop the owner.
#[inline(always)]
pub(crate) fn with_recent<R>(key: usize, access: impl FnOnce(&mut Cache) -> R) -> Option<R> {
    let (_, cache) = RECENT
        .try_with(Cell::get)
        .ok()
        .filter(|recent| recent.0 == key)?;
    // SAFETY: its owner is alive, and on this thread.
    unsafe { (*cache).try_with(|_| false, access) }
}
