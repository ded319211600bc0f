//! Running a job for its effects.

use super::Job;
use crate::cancel::{Cancellation, Cancelled, ReportsAs};
use crate::execute::{Ending, Steps, execute};
use crate::input::{Chunk, Cut, Done, Input};
use cpukit::sync::Mutex;

impl<I: Input, C: Cancellation> Job<'_, I, C> {
    /// Calls `work` on each chunk. Returns `()`, or a `Result` if the job can be cancelled.
    ///
    /// Chunks run in no fixed order, and perhaps all on the caller, so none may wait for another.
    ///
    /// # Panics
    ///
    /// If `work` does. No more chunks start, and the panic is raised here once the others have ended.
    #[doc(alias = "padata_do_multithreaded")]
    pub fn run(mut self, work: impl Fn(Chunk<'_, I>) + Sync) -> C::Output<()> {
        let ending = self.each_chunk(move |chunk| {
            work(chunk);
            Ok(())
        });
        C::output(ending.settle(|_| {}, || Cancelled))
    }

    /// Calls `work` on each chunk, and returns the first error to occur. No chunk starts after it.
    pub fn try_for_each<E: Send>(
        self,
        work: impl Fn(Chunk<'_, I>) -> Result<(), E> + Sync,
    ) -> Result<(), E>
    where
        C: ReportsAs<E>,
    {
        self.try_run(work, |_| {})
    }

    /// Like [`try_for_each`](Job::try_for_each), but all or nothing.
    ///
    /// After an error, a panic or a cancellation, `undo` is given exactly the chunks that returned
    /// `Ok`: on the calling thread, in ascending order, with neighbours joined. A chunk that fails
    /// must clean up after itself.
    ///
    /// ```
    /// let mut pinned = vec![false; 1000];
    /// let result = mtjob::Job::slice_mut(&mut pinned).try_run(
    ///     |(first, pages)| {
    ///         if (first..first + pages.len()).contains(&700) {
    ///             return Err("page 700 is missing");
    ///         }
    ///         pages.fill(true);
    ///         Ok(())
    ///     },
    ///     |(_, pages)| pages.fill(false),
    /// );
    /// assert!(result.is_err() && !pinned.contains(&true));
    /// ```
    pub fn try_run<E: Send>(
        mut self,
        work: impl Fn(Chunk<'_, I>) -> Result<(), E> + Sync,
        mut undo: impl FnMut(Done<'_, I>),
    ) -> Result<(), E>
    where
        C: ReportsAs<E>,
    {
        (self.each_chunk(work)).settle(|range| undo(self.input.done(range)), C::error)
    }

    /// Adds each chunk to a value that belongs to the thread, and returns those values.
    ///
    /// Which chunks share a value varies from run to run. [`reduce`](Job::reduce) does not.
    ///
    /// ```
    /// let bytes = b"abracadabra";
    /// let counts = mtjob::Job::slice(bytes).fold(
    ///     || [0; 256],
    ///     |counts, (_, bytes)| bytes.iter().for_each(|&byte| counts[byte as usize] += 1),
    /// );
    /// assert_eq!(counts.iter().map(|counts| counts[b'a' as usize]).sum::<u32>(), 5);
    /// ```
    pub fn fold<S: Send>(
        mut self,
        init: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, Chunk<'_, I>) + Sync,
    ) -> C::Output<Vec<S>> {
        let values = Mutex::new(Vec::new());
        let ending = self.execute(
            Cut::ByTime,
            |value: &mut Option<S>, _, chunk| {
                work(value.get_or_insert_with(&init), chunk);
                Ok(())
            },
            |value| values.lock().extend(value),
        );
        let values = std::mem::take(&mut *values.lock());
        C::output(ending.settle(|_| {}, || Cancelled).map(|()| values))
    }

    pub(crate) fn each_chunk<E: Send>(
        &mut self,
        work: impl Fn(Chunk<'_, I>) -> Result<(), E> + Sync,
    ) -> Ending<E> {
        self.execute(Cut::ByTime, move |(), _, chunk| work(chunk), |()| {})
    }

    pub(super) fn execute<T: Default, E: Send>(
        &mut self,
        cut: Cut,
        work: impl Fn(&mut T, usize, Chunk<'_, I>) -> Result<(), E> + Sync,
        finish: impl Fn(T) + Sync,
    ) -> Ending<E> {
        let steps = Steps { cut, work, finish };
        execute(&mut self.input, &self.cancel, &mut self.settings, steps)
    }
}
