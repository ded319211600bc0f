//! What a job would do.

use crate::grid::Grid;
use std::fmt;
use std::ops::Range;

/// The threads and chunking of a job, from [`Job::plan`](crate::Job::plan).
///
/// ```
/// let plan = mtjob::Job::new(5..40).align(4).min_chunk(10).max_threads(1).plan();
/// assert_eq!((plan.threads(), plan.step()), (1, 12));
/// assert!(plan.smallest_chunks().eq([5..16, 16..28, 28..40]));
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    pub(crate) threads: usize,
    pub(crate) grid: Grid,
}

impl Plan {
    /// The most threads that the job would use under the caller's present limits, counting the
    /// caller. It uses fewer if it ends before they arrive, or they are busy.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// `min_chunk` rounded up to the alignment. Each chunk but the first and the last is a multiple
    /// of this long.
    pub fn step(&self) -> usize {
        self.grid.step()
    }

    /// The finest division that the settings allow. A run joins neighbours into one chunk when they
    /// are quick to do.
    ///
    /// A walk whose iterator gives no upper bound is planned as `0..usize::MAX`.
    pub fn smallest_chunks(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let grid = self.grid;
        (0..grid.cells()).map(move |cell| grid.span(cell..cell + 1))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("range", &self.grid.range())
            .field("threads", &self.threads)
            .field("step", &self.step())
            .field("most_chunks", &self.grid.cells())
            .finish()
    }
}
