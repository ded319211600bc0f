//! The pool's handle.

mod builder;
pub(crate) mod seat;
mod state;
mod wait;

pub(crate) use builder::Settings;
pub use builder::{Backing, Builder};
pub(crate) use state::Shared;

use crate::raw::{Block, Writable, os};
use crate::{AllocError, PageBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// Buffers within a budget. Clones are the same pool, and buffers may outlive them all.
///
/// Every allocation is empty, and has at least the capacity that was asked for. One of a page or more starts
/// on a page, and a smaller one on a multiple of its capacity, which is a power of two. That suits `O_DIRECT`.
#[derive(Clone)]
pub struct Pool {
    shared: Arc<Shared>,
    _handles: Arc<Handles>,
}

/// Tells the pool when the last handle has gone.
struct Handles(Arc<Shared>);

impl Drop for Handles {
    fn drop(&mut self) {
        self.0.orphan();
    }
}

/// Where a pool's memory is, in bytes. Descriptors are on the heap, and are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// What handles keep: the capacity of each buffer, or once it is split, the pages around its slices.
    pub live: usize,
    /// That, and the rest of the pages that small buffers share.
    pub pinned: usize,
    /// Resident and ready for reuse.
    pub free: usize,
    /// `pinned` and `free`. A page counts from when it is allocated, which may be before it is touched.
    pub resident: usize,
    /// Address space.
    pub mapped: usize,
    /// Given back to the system so far.
    pub trimmed: u64,
    /// How many times pages were freed from around surviving slices.
    pub splits: u64,
    /// How many allocations are waiting.
    pub waiting: usize,
}

impl Pool {
    /// With a budget of 1 GiB, on transparent huge pages.
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn of(shared: Shared) -> Self {
        let shared = Arc::new(shared);
        let _handles = Arc::new(Handles(shared.clone()));
        Self { shared, _handles }
    }

    #[inline]
    fn buffer(&self, block: Block) -> PageBuf {
        PageBuf(Writable::new(&self.shared, block))
    }

    /// Never waits, and takes what room there is even if others are waiting for more.
    #[inline(always)]
    pub fn try_alloc(&self, capacity: usize) -> Result<PageBuf, AllocError> {
        self.shared.alloc(capacity).map(|block| self.buffer(block))
    }

    /// The same, holding `len` zeros. After a waiting form, use [`PageBuf::resize`].
    pub fn try_alloc_zeroed(&self, len: usize) -> Result<PageBuf, AllocError> {
        let mut buffer = self.try_alloc(len)?;
        buffer.resize(len, 0);
        Ok(buffer)
    }

    /// The same, holding a copy of `bytes`.
    #[inline]
    pub fn try_copy(&self, bytes: &[u8]) -> Result<PageBuf, AllocError> {
        let mut buffer = self.try_alloc(bytes.len())?;
        buffer.extend_from_slice(bytes);
        Ok(buffer)
    }

    /// Waits for room, behind those who were waiting first.
    ///
    /// As with a semaphore, threads that keep buffers while they wait for more can deadlock.
    #[inline]
    pub fn alloc(&self, capacity: usize) -> Result<PageBuf, AllocError> {
        wait::blocking(&self.shared, capacity, None).map(|block| self.buffer(block))
    }

    /// The same, for at most `timeout`.
    #[inline]
    pub fn alloc_timeout(&self, capacity: usize, timeout: Duration) -> Result<PageBuf, AllocError> {
        wait::blocking(&self.shared, capacity, Some(timeout)).map(|block| self.buffer(block))
    }

    /// The same, on any executor. Dropping the future gives up its place, and loses nothing.
    pub async fn alloc_async(&self, capacity: usize) -> Result<PageBuf, AllocError> {
        let block = wait::asynchronous(&self.shared, capacity).await?;
        Ok(self.buffer(block))
    }

    /// Gives every free page back to the system, and returns their size.
    ///
    /// The pool does this by itself as far as the budget needs.
    pub fn trim(&self) -> usize {
        self.shared.trim()
    }

    /// To be exact it first sorts whatever has been freed, so it is for a report and not for each allocation.
    pub fn stats(&self) -> Stats {
        self.shared.locked(|state| state.stats())
    }

    /// What it really got, which is [`Backing::Base`] where transparent huge pages are off.
    pub fn backing(&self) -> Backing {
        self.shared.settings.backing
    }

    /// How much of it is on huge pages now. This asks the kernel, which looks at the whole process.
    pub fn huge_page_bytes(&self) -> io::Result<usize> {
        let ours = self.shared.locked(|state| state.store.pages.addresses());
        os::huge_bytes_in(|address| ours.iter().any(|range| range.contains(&address)))
    }

    /// After rounding.
    pub fn budget(&self) -> usize {
        self.shared.settings.budget
    }

    /// The system's base page, which is the least that a slice of a large buffer pins.
    pub fn page_size(&self) -> usize {
        self.shared.settings.page_size
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Pool").field("budget", &self.budget()))
            .field("backing", &self.backing())
            .finish_non_exhaustive()
    }
}
