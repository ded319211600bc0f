//! What can go wrong. Sizes are in bytes.

use std::io;

/// Why no buffer was given.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum AllocError {
    /// It can never succeed, so the waiting forms refuse it at once too.
    #[error("cannot allocate {requested} bytes: this pool's limit is {limit}")]
    TooLarge { requested: usize, limit: usize },
    /// It may succeed once buffers are dropped.
    #[error("cannot allocate {requested} bytes: {pinned} of the budget of {budget} are pinned")]
    Exhausted {
        requested: usize,
        pinned: usize,
        budget: usize,
    },
    /// The same, in a pool that [never trims](crate::Builder::never_trim) and whose free bytes are scattered.
    #[error(
        "cannot allocate {requested} bytes: {free} are free, but at most {largest} in one piece"
    )]
    Fragmented {
        requested: usize,
        free: usize,
        largest: usize,
    },
    /// A timed allocation found no room, or was still behind others that wait for more.
    #[error(
        "timed out allocating {requested} bytes, behind {ahead} other allocations: \
         {pinned} of the budget of {budget} are pinned"
    )]
    TimedOut {
        requested: usize,
        ahead: usize,
        pinned: usize,
        budget: usize,
    },
    /// The system refused address space.
    #[error("cannot map {requested} bytes: {cause}")]
    Map { requested: usize, cause: io::Error },
}

impl AllocError {
    pub(crate) fn is_worth_waiting(&self) -> bool {
        matches!(self, Self::Exhausted { .. } | Self::Fragmented { .. })
    }
}

impl From<AllocError> for io::Error {
    fn from(error: AllocError) -> Self {
        Self::new(io::ErrorKind::OutOfMemory, error)
    }
}

/// Why no pool was built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum BuildError {
    #[error("a budget of {budget} bytes is less than one page of {page_size}")]
    BudgetTooSmall { budget: usize, page_size: usize },
    #[error("this system has no hugetlb pages")]
    HugetlbUnsupported,
    #[error(
        "the budget needs {needed} hugetlb pages of {page_size} bytes, and {available} are available \
         (see /proc/sys/vm/nr_hugepages): {cause}"
    )]
    HugetlbUnavailable {
        needed: usize,
        page_size: usize,
        available: usize,
        cause: io::Error,
    },
    #[error("cannot map {requested} bytes: {cause}")]
    Map { requested: usize, cause: io::Error },
}
