//! The kinds of parallel stage, and what an `Err` from one means.
//!
//! These appear in [`Pipeline`](crate::Pipeline)'s signatures. There is no need to name them, and
//! they cannot be implemented outside this crate.

use crate::error::TokenDropped;
use crate::token::{Pledge, Token};

/// A parallel stage that turns a `T` into a `U`.
pub trait Stage<T, U>: Send + Sync + sealed::Run<T, U> {}

impl<T, U, P: Send + Sync + sealed::Run<T, U>> Stage<T, U> for P {}

/// Every output of the stage is a result to deliver, even an `Err`.
#[derive(Debug)]
pub enum Total {}

/// An `Err` from the stage ends the pipeline. See
/// [`Pipeline::fallible`](crate::Pipeline::fallible).
#[derive(Debug)]
pub enum Fallible {}

/// How a stage's outputs, of type `U`, reach a sink.
pub trait Policy<U>: sealed::Sealed<U> + 'static {
    /// What the sink receives.
    type Value;
    /// What the stage can fail with.
    type Error;

    #[doc(hidden)]
    fn is_last(output: &U) -> bool;

    #[doc(hidden)]
    fn split(output: U) -> Result<Self::Value, Self::Error>;
}

/// A [`Policy`] whose errors convert to a sink's error type, `E`.
pub trait Raise<U, E>: Policy<U> {
    #[doc(hidden)]
    fn raise(output: U) -> Result<Self::Value, E>;
}

impl<U> Policy<U> for Total {
    type Value = U;
    type Error = !;

    fn is_last(_: &U) -> bool {
        false
    }

    fn split(output: U) -> Result<U, !> {
        Ok(output)
    }
}

impl<U, E> Raise<U, E> for Total {
    fn raise(output: U) -> Result<U, E> {
        Ok(output)
    }
}

impl<V, E> Policy<Result<V, E>> for Fallible {
    type Value = V;
    type Error = E;

    fn is_last(output: &Result<V, E>) -> bool {
        output.is_err()
    }

    fn split(output: Result<V, E>) -> Result<V, E> {
        output
    }
}

impl<V, E, SinkError: From<E>> Raise<Result<V, E>, SinkError> for Fallible {
    fn raise(output: Result<V, E>) -> Result<V, SinkError> {
        Ok(output?)
    }
}

pub(crate) mod sealed {
    use crate::token::Pledge;

    pub trait Sealed<U> {}
    impl<U> Sealed<U> for super::Total {}
    impl<V, E> Sealed<Result<V, E>> for super::Fallible {}

    pub trait Run<T, U> {
        type State: Send;
        const DEFERRED: bool;

        fn init(&self) -> Self::State;

        /// Either returns the output or, if `DEFERRED`, calls `defer` and returns `None`.
        fn run(
            &self,
            state: &mut Self::State,
            item: T,
            defer: impl FnOnce() -> Pledge<U>,
        ) -> Option<U>;
    }
}

pub(crate) struct Immediate<I, F> {
    pub(crate) init: I,
    pub(crate) map: F,
}

impl<T, U, S: Send, I: Fn() -> S, F: Fn(&mut S, T) -> U> sealed::Run<T, U> for Immediate<I, F> {
    type State = S;
    const DEFERRED: bool = false;

    fn init(&self) -> S {
        (self.init)()
    }

    #[inline]
    fn run(&self, state: &mut S, item: T, _: impl FnOnce() -> Pledge<U>) -> Option<U> {
        Some((self.map)(state, item))
    }
}

pub(crate) struct Deferred<I, F> {
    pub(crate) init: I,
    pub(crate) start: F,
}

impl<T, V, S: Send, I: Fn() -> S, F: Fn(&mut S, T, Token<V>)>
    sealed::Run<T, Result<V, TokenDropped>> for Deferred<I, F>
{
    type State = S;
    const DEFERRED: bool = true;

    fn init(&self) -> S {
        (self.init)()
    }

    #[inline]
    fn run(
        &self,
        state: &mut S,
        item: T,
        defer: impl FnOnce() -> Pledge<Result<V, TokenDropped>>,
    ) -> Option<Result<V, TokenDropped>> {
        (self.start)(state, item, Token::new(defer()));
        None
    }
}
