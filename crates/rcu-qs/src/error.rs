//! What can go wrong.

use std::{error, fmt, io};

/// Why a wait ended before its grace period or its callbacks did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError {
    /// The wait would never end.
    #[error(
        "this thread holds up the grace period: it has an open `Section` or an online `Reader`"
    )]
    Reading,
    /// The wait would never end.
    #[error("a deferred callback or destructor cannot wait for callbacks, since it is one of them")]
    InCallback,
    /// Only `membarrier` can vouch for an idle thread that has come to rely on it.
    #[error("the grace period cannot end: `membarrier` was allowed at first and is now refused")]
    Sandboxed,
    /// Its callbacks are the parent's to run.
    #[error("the wait began before `fork`, and cannot go on in the child")]
    Forked,
    /// The time ran out.
    #[error("timed out waiting for readers or callbacks")]
    TimedOut,
}

/// The backlog is over its limit, so this was not accepted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Full<V>(pub V);

/// The cell held another value, so this one was not stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Conflict<V>(pub V);

macro_rules! error_with_value {
    ($name:ident, $message:literal) => {
        impl<V> fmt::Debug for $name<V> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!(stringify!($name), "(..)"))
            }
        }

        impl<V> fmt::Display for $name<V> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($message)
            }
        }

        impl<V> error::Error for $name<V> {}
    };
}

error_with_value!(
    Full,
    "too many replaced values and callbacks are waiting to be reclaimed"
);
error_with_value!(Conflict, "the cell no longer holds the expected value");

/// Why [`Startup::init`](crate::Startup::init) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartupError {
    /// An earlier use of the crate, or an earlier `init`, has settled it the other way.
    #[error(
        "it is too late to change `{setting}`: call `init` once, before any other use of rcu-qs"
    )]
    TooLate {
        /// The method that asked for the change.
        setting: &'static str,
    },
    /// The system refused a thread.
    #[error("cannot start the background thread")]
    Spawn(#[source] io::Error),
}
