//! The builder: what a job runs over, and its settings.

mod collect;
#[cfg(feature = "numa")]
mod numa;
mod reduce;
mod run;

use crate::cancel::{Never, When};
use crate::execute::Progress;
use crate::grid::{Alignment, Grid, quotient};
use crate::helpers::{Enclosure, Helpers, Pool};
use crate::input::{Contiguous, Input, Items, Rows, SliceMut, Walk, WithState};
use crate::plan::Plan;
use std::fmt;
use std::ops::Range;

/// A job that is ready to run: an input, and settings for dividing it.
///
/// Each way of running it calls a closure on chunks that cover the input exactly once, on the
/// calling thread and on helpers, and returns when all have finished. The closures may borrow.
/// [`input`](crate::input) lists what a chunk is for each constructor.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// let (pages, done) = (1 << 20, AtomicUsize::new(0));
/// mtjob::Job::new(0..pages).align(512).min_chunk(4096).max_threads(8).run(|range| {
///     assert_eq!(range.start % 512, 0);
///     done.fetch_add(range.len(), Relaxed);
/// });
/// assert_eq!(done.into_inner(), pages);
/// ```
#[doc(alias = "padata_mt_job")]
#[must_use = "a job does nothing until it is run"]
pub struct Job<'a, I = Range<usize>, C = Never> {
    pub(crate) input: I,
    pub(crate) cancel: C,
    pub(crate) settings: Settings<'a>,
}

pub(crate) struct Settings<'a> {
    alignment: Alignment,
    min_chunk: usize,
    max_threads: usize,
    pub(crate) helpers: Helpers,
    /// Sorted by the start of each range.
    pub(crate) nodes: Vec<(usize, Range<usize>)>,
    pub(crate) progress: Option<Progress<'a>>,
    /// Last, so that it outlasts the destructors of everything else in the job.
    enclosure: Option<Enclosure>,
}

impl Settings<'_> {
    /// Passes `exit_with_job` on to the jobs that this thread runs, until this one is dropped.
    #[inline]
    pub(crate) fn enclose(&mut self) {
        if self.helpers.exit_with_job {
            self.enclosure.get_or_insert_with(Enclosure::new);
        }
    }
    #[inline]
    pub(crate) fn grid(&self, range: Range<usize>) -> Grid {
        Grid::new(range, self.alignment, self.min_chunk)
    }

    /// The most threads that `len` indices are worth.
    #[inline]
    pub(crate) fn threads_for(&self, len: usize) -> usize {
        let threads = quotient(len, self.min_chunk.max(self.alignment.period())).max(1);
        match self.max_threads {
            0 => threads,
            most => threads.min(most),
        }
    }
}

impl Job<'_> {
    /// A job over indices. A chunk is a `Range<usize>`. An empty or reversed range does nothing.
    #[inline]
    pub fn new(range: Range<usize>) -> Self {
        Job::over(range)
    }
}

impl<'s, T: Sync> Job<'_, &'s [T]> {
    /// A job over a shared slice. A chunk is `(offset, &[T])`.
    pub fn slice(slice: &'s [T]) -> Self {
        Job::over(slice)
    }
}

impl<'s, T: Send> Job<'_, SliceMut<'s, T>> {
    /// A job over a mutable slice. A chunk is `(offset, &mut [T])`.
    pub fn slice_mut(slice: &'s mut [T]) -> Self {
        Job::over(SliceMut::new(slice))
    }
}

impl<'s, T: Sync> Job<'_, Rows<&'s [T]>> {
    /// A job over rows of `width` elements. A chunk is `(first_row, rows)`, and settings count rows.
    ///
    /// # Panics
    ///
    /// If the slice is not a whole number of rows.
    #[track_caller]
    pub fn rows(slice: &'s [T], width: usize) -> Self {
        Job::over(Rows::new(slice, width))
    }
}

impl<'s, T: Send> Job<'_, Rows<SliceMut<'s, T>>> {
    /// Like [`rows`](Job::rows), for rows that are changed.
    ///
    /// ```
    /// let mut image = vec![0; 640 * 480];
    /// mtjob::Job::rows_mut(&mut image, 640).run(|(first, rows)| {
    ///     rows.zip(first..).for_each(|(row, y)| row.fill(y));
    /// });
    /// assert_eq!(image[640 * 479], 479);
    /// ```
    #[track_caller]
    pub fn rows_mut(slice: &'s mut [T], width: usize) -> Self {
        Job::over(Rows::new(SliceMut::new(slice), width))
    }
}

impl<'s, T: Send> Job<'_, Items<'s, T>> {
    /// A job that consumes `items`. A chunk is `(offset, items)`, which gives them by value.
    ///
    /// If the job stops early, the items that no chunk was given are dropped.
    pub fn items(items: Vec<T>) -> Self {
        Job::over(Items::owned(items))
    }

    /// Like [`items`](Job::items), but those that no chunk was given stay in the vector, in order.
    pub fn drain(items: &'s mut Vec<T>) -> Self {
        Job::over(Items::borrowed(items))
    }
}

impl<I: Iterator + Send> Job<'_, Walk<I>> {
    /// A job over input that can only be read in order, such as a list. A chunk is
    /// `(offset, items)`, which gives them by value.
    ///
    /// Threads take turns to read one chunk, so this pays when the work takes longer than the
    /// reading. Nothing is read ahead of the chunks: pass `&mut iterator` to keep what a stopped
    /// job has not reached.
    ///
    /// ```
    /// let list: std::collections::LinkedList<u64> = (1..=100).collect();
    /// let sum = mtjob::Job::walk(&list).reduce(|(_, items)| items.sum::<u64>(), |a, b| a + b);
    /// assert_eq!(sum, Some(5050));
    /// ```
    pub fn walk(items: impl IntoIterator<IntoIter = I>) -> Self {
        Job::over(Walk::new(items.into_iter()))
    }
}

impl<I> Job<'_, I> {
    #[inline]
    pub(crate) fn over(input: I) -> Self {
        let settings = Settings {
            alignment: Alignment::multiples_of(1),
            min_chunk: 0,
            max_threads: 0,
            helpers: Helpers::default(),
            nodes: Vec::new(),
            progress: None,
            enclosure: None,
        };
        Self {
            input,
            cancel: Never,
            settings,
        }
    }
}

impl<'a, I: Input> Job<'a, I> {
    /// Stops the job once `cancelled` returns true. Every thread calls it before each chunk, and
    /// chunks are kept to about a millisecond where the settings allow.
    ///
    /// The job then [returns](crate::cancel) `Cancelled`, unless every chunk had already started. A
    /// walk knows that only once its iterator has returned `None`.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let deadline = Instant::now() + Duration::from_millis(5);
    /// let job = mtjob::Job::new(0..1_000_000).cancel_if(|| Instant::now() > deadline);
    /// let result = job.run(|range| std::thread::sleep(Duration::from_millis(range.len() as u64)));
    /// assert_eq!(result, Err(mtjob::Cancelled));
    /// ```
    pub fn cancel_if<F: Fn() -> bool + Sync>(self, cancelled: F) -> Job<'a, I, When<F>> {
        Job {
            input: self.input,
            cancel: When(cancelled),
            settings: self.settings,
        }
    }
}

impl<'a, I, C> Job<'a, I, C> {
    /// Cuts only at multiples of `align`, counted from index zero rather than from the start of the
    /// range. It need not be a power of two. Zero means one.
    #[inline]
    pub fn align(mut self, align: usize) -> Self {
        self.settings.alignment = Alignment::multiples_of(align);
        self
    }

    /// Makes every chunk but the first and the last at least this long, and uses at most one thread
    /// for each such length. Zero means the default: one, or more for [`memory`](crate::memory) work.
    ///
    /// Cheap indices need no setting, because chunks grow until they are worth a call.
    #[inline]
    pub fn min_chunk(mut self, min_chunk: usize) -> Self {
        self.settings.min_chunk = min_chunk;
        self
    }

    /// Uses at most this many threads, counting the caller. Zero means as many as the caller's
    /// affinity and CPU quota allow, which a larger number does not override.
    #[inline]
    pub fn max_threads(mut self, max_threads: usize) -> Self {
        self.settings.max_threads = max_threads;
        self
    }

    /// Takes helpers from the application's pool instead of a private one.
    ///
    /// Those threads are never changed, so `low_priority`, `pinned` and `exit_with_job` then have
    /// no effect on them.
    pub fn on(mut self, pool: &Pool) -> Self {
        self.settings.helpers.pool = Some(pool.clone());
        self
    }

    /// Runs helpers at nice 19, so that they mostly use CPUs that would be idle. Linux only.
    ///
    /// The caller keeps its own priority. On a busy machine it may wait at the end for a starved
    /// helper's last chunk, which is kept to about 20 µs of CPU time where the settings allow.
    pub fn low_priority(mut self, low_priority: bool) -> Self {
        self.settings.helpers.low_priority = low_priority;
        self
    }

    /// Pins each helper to a different one of the caller's CPUs. The caller is not pinned.
    pub fn pinned(mut self, pinned: bool) -> Self {
        self.settings.helpers.pinned = pinned;
        self
    }

    /// Starts helpers for this job alone, and waits until they are gone. For a program that must
    /// be single-threaded afterwards, to fork or to enter a sandbox. Jobs nested in it leave no
    /// threads either.
    pub fn exit_with_job(mut self, exit_with_job: bool) -> Self {
        self.settings.helpers.exit_with_job = exit_with_job;
        self
    }

    /// Calls `report` with the number of indices completed so far: at most every 10 ms, and once
    /// more at the end if that has grown.
    ///
    /// It runs on the calling thread, between that thread's own chunks.
    pub fn progress(mut self, report: impl FnMut(usize) + 'a) -> Self {
        self.settings.progress = Some(Box::new(report));
        self
    }

    /// Applies `min_chunk` unless the user has chosen one.
    pub(crate) fn default_min_chunk(self, min_chunk: usize) -> Self {
        match self.settings.min_chunk {
            0 => self.min_chunk(min_chunk),
            _ => self,
        }
    }

    /// The same settings on another input, and the old input.
    pub(crate) fn swap_input<J>(self, input: J) -> (Job<'a, J, C>, I) {
        let Self {
            cancel, settings, ..
        } = self;
        (
            Job {
                input,
                cancel,
                settings,
            },
            self.input,
        )
    }
}

impl<'a, I: Input, C> Job<'a, I, C> {
    /// Gives each thread a value of its own, such as a buffer. A chunk becomes `(&mut state, chunk)`.
    ///
    /// A thread calls `init` before its first chunk, and drops the value before the job returns. To
    /// get the values back, use [`fold`](Job::fold).
    ///
    /// ```
    /// use std::fmt::Write;
    ///
    /// mtjob::Job::new(0..1000).with_state(String::new).run(|(line, range)| {
    ///     for n in range {
    ///         line.clear();
    ///         write!(line, "{n}").unwrap();
    ///     }
    /// });
    /// ```
    pub fn with_state<S, F: Fn() -> S + Sync>(self, init: F) -> Job<'a, WithState<I, S, F>, C> {
        let (job, input) = self.swap_input(());
        job.swap_input(WithState::new(input, init)).0
    }

    /// The threads and chunking that the job would have. Runs nothing, and starts no private helper.
    pub fn plan(&self) -> Plan {
        let range = self.input.range();
        let worth = self.settings.threads_for(range.len());
        let grid = self.settings.grid(range);
        let available = self.settings.helpers.available(cpukit::clock::now());
        let threads = worth.min(grid.cells()).min(available).max(1);
        Plan { threads, grid }
    }
}

impl<I: Contiguous, C> Job<'_, I, C> {
    /// Cuts only where an element's address is a multiple of `bytes`, so that no two chunks share a
    /// cache line or a page. Replaces [`align`](Job::align).
    ///
    /// If no element starts at such an address, cuts fall at those that come closest after one.
    pub fn align_address(mut self, bytes: usize) -> Self {
        let (address, stride) = self.input.layout();
        self.settings.alignment = Alignment::by_address(address.addr(), stride, bytes);
        self
    }
}

impl<I: Input, C> fmt::Debug for Job<'_, I, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("range", &self.input.range())
            .field("align", &self.settings.alignment.period())
            .field("min_chunk", &self.settings.min_chunk)
            .field("max_threads", &self.settings.max_threads)
            .field("helpers", &self.settings.helpers)
            .finish_non_exhaustive()
    }
}
