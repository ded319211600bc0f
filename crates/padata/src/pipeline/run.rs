//! The ways to run a pipeline.

use super::{Launched, Pipeline};
use crate::engine::{Fold, PassThrough};
use crate::error::FinishError;
use crate::iter::ScopedOrderedMap;
use crate::raw::outputs::Reader;
use crate::scope::scope;
use crate::stage::{Policy, Raise, Stage};
use crate::stream::ScopedStream;
use cpukit::unwind;
use std::marker::PhantomData;
use std::panic::resume_unwind;

impl<'scope, T, U, P, M> Pipeline<'scope, T, U, P, M>
where
    T: Send + 'scope,
    U: Send + 'scope,
    P: Stage<T, U> + 'scope,
    M: Policy<U>,
{
    /// Returns an iterator over the stage's outputs, in the order of `source`.
    pub fn ordered_map<I>(self, source: I) -> ScopedOrderedMap<'scope, I::IntoIter, U>
    where
        I: IntoIterator<Item = T, IntoIter: Send + 'scope>,
    {
        let source = source.into_iter();
        let (launched, reader) = self.launch_for_consumer();
        ScopedOrderedMap::new(source, launched, reader)
    }

    pub(crate) fn launch_for_consumer(self) -> (Launched<'scope, T, U>, Reader<U>) {
        let mut kept = None;
        let launched = self.launch(PassThrough::<M>(PhantomData), |reader| kept.replace(reader));
        (launched, kept.expect("launching makes a reader"))
    }

    /// Starts a stream that passes each result to `sink`, in submission order.
    pub fn stream(
        self,
        mut sink: impl FnMut(M::Value) + Send + 'scope,
    ) -> ScopedStream<'scope, T, (), M::Error>
    where
        M::Error: Send,
    {
        self.fold((), move |(), value| sink(value))
    }

    /// Like [`stream`](Self::stream), but an error from `sink` stops the stream.
    pub fn try_stream<E>(
        self,
        mut sink: impl FnMut(M::Value) -> Result<(), E> + Send + 'scope,
    ) -> ScopedStream<'scope, T, (), E>
    where
        M: Raise<U, E>,
        E: Send + 'scope,
    {
        self.try_fold((), move |(), value| sink(value))
    }

    /// Starts a stream that owns its sink's state, and gives it back when it finishes.
    ///
    /// ```
    /// let mut stream = padata::Pipeline::new(|n: u32| n.to_string())
    ///     .fold(String::new(), |text, digits| text.push_str(&digits));
    /// for n in 1..=3 {
    ///     stream.submit(n)?;
    /// }
    /// assert_eq!(stream.finish()?, "123");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fold<S>(
        self,
        state: S,
        mut sink: impl FnMut(&mut S, M::Value) + Send + 'scope,
    ) -> ScopedStream<'scope, T, S, M::Error>
    where
        S: Send + 'scope,
        M::Error: Send,
    {
        self.start_stream(state, move |state, output| {
            M::split(output).map(|value| sink(state, value))
        })
    }

    /// Like [`fold`](Self::fold), but an error from `sink` stops the stream.
    pub fn try_fold<S, E>(
        self,
        state: S,
        mut sink: impl FnMut(&mut S, M::Value) -> Result<(), E> + Send + 'scope,
    ) -> ScopedStream<'scope, T, S, E>
    where
        M: Raise<U, E>,
        S: Send + 'scope,
        E: Send + 'scope,
    {
        self.start_stream(state, move |state, output| sink(state, M::raise(output)?))
    }

    fn start_stream<S: Send + 'scope, E: Send + 'scope>(
        self,
        state: S,
        step: impl FnMut(&mut S, U) -> Result<(), E> + Send + 'scope,
    ) -> ScopedStream<'scope, T, S, E> {
        let (sink, outcome) = Fold::new(state, step);
        ScopedStream::new(self.launch(sink, Some), outcome)
    }
}

impl<T: Send, U: Send, P: Stage<T, U>, M> Pipeline<'static, T, U, P, M> {
    /// [`try_for_each`](crate::try_for_each) with this stage and these settings.
    pub fn try_for_each<E>(
        self,
        source: impl IntoIterator<Item = T, IntoIter: Send>,
        mut sink: impl FnMut(M::Value) -> Result<(), E>,
    ) -> Result<(), E>
    where
        M: Raise<U, E>,
    {
        let source = source.into_iter();
        scope(|scope| {
            self.in_scope(scope)
                .ordered_map(source)
                .try_for_each(|output| sink(M::raise(output)?))
        })
    }

    /// [`try_for_each_local`](crate::try_for_each_local) with this stage and these settings.
    pub fn try_for_each_local<E: Send>(
        self,
        source: impl IntoIterator<Item = T>,
        sink: impl FnMut(M::Value) -> Result<(), E> + Send,
    ) -> Result<(), E>
    where
        M: Raise<U, E>,
    {
        let finished = scope(|scope| {
            let mut stream = self.in_scope(scope).try_stream(sink);
            // A refusal means that the stream has stopped, and finishing it says why.
            let read =
                unwind::catch(|| source.into_iter().try_for_each(|item| stream.submit(item)));
            // An earlier item's error or panic comes before one from the source.
            stream.finish()?;
            read.map_or_else(|payload| resume_unwind(payload), |_| Ok(()))
        });
        finished.map_err(|error| match error {
            FinishError::Failed(error) => error,
            FinishError::Cancelled => unreachable!("nothing else can reach this stream"),
        })
    }
}
