//! How [`Job::cancel_if`](crate::Job::cancel_if) changes what a job returns.
//!
//! | The job | An infallible call returns | A `try_` call needs |
//! |---|---|---|
//! | cannot be cancelled | `T` | nothing |
//! | can | `Result<T, Cancelled>` | `E: From<Cancelled>` |

use std::{error, fmt, io};

/// The job was cancelled before all of it had run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the job was cancelled")
    }
}

impl error::Error for Cancelled {}

impl From<Cancelled> for io::Error {
    /// Not `Interrupted`, which callers retry.
    fn from(cancelled: Cancelled) -> Self {
        Self::other(cancelled)
    }
}

/// Marks a job that cannot be cancelled.
#[derive(Clone, Copy, Debug)]
pub struct Never;

/// Marks a job that is cancelled once `F` returns true.
#[derive(Clone, Copy, Debug)]
pub struct When<F>(pub(crate) F);

mod sealed {
    pub trait Signal: Sync {
        const POSSIBLE: bool;
        fn is_raised(&self) -> bool;
    }
}

/// [`Never`] or [`When`].
pub trait Cancellation: sealed::Signal {
    /// `T`, or `Result<T, Cancelled>`.
    type Output<T>;

    #[doc(hidden)]
    fn output<T>(result: Result<T, Cancelled>) -> Self::Output<T>;
}

/// A [`Cancellation`] that a call whose error is `E` can report.
pub trait ReportsAs<E>: Cancellation {
    #[doc(hidden)]
    fn error() -> E;
}

impl sealed::Signal for Never {
    const POSSIBLE: bool = false;

    #[inline]
    fn is_raised(&self) -> bool {
        false
    }
}

impl Cancellation for Never {
    type Output<T> = T;

    fn output<T>(result: Result<T, Cancelled>) -> T {
        result.unwrap_or_else(|Cancelled| Self::error())
    }
}

impl<E> ReportsAs<E> for Never {
    fn error() -> E {
        unreachable!("nothing can cancel this job")
    }
}

impl<F: Fn() -> bool + Sync> sealed::Signal for When<F> {
    const POSSIBLE: bool = true;

    fn is_raised(&self) -> bool {
        (self.0)()
    }
}

impl<F: Fn() -> bool + Sync> Cancellation for When<F> {
    type Output<T> = Result<T, Cancelled>;

    fn output<T>(result: Result<T, Cancelled>) -> Self::Output<T> {
        result
    }
}

impl<F: Fn() -> bool + Sync, E: From<Cancelled>> ReportsAs<E> for When<F> {
    fn error() -> E {
        Cancelled.into()
    }
}
