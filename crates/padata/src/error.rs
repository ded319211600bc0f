//! What can go wrong, other than in the user's own stages.

use std::{fmt, io};

/// A setting that cannot work, or threads that could not be started.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A count or limit was zero.
    #[error("`{setting}` must be at least 1")]
    Zero {
        /// The method that was given the value.
        setting: &'static str,
    },
    /// A count was above its limit.
    #[error("`{setting}` is {value}, but can be at most {limit}")]
    TooLarge {
        /// The method that was given the value.
        setting: &'static str,
        /// What it was given.
        value: usize,
        /// The most that it takes.
        limit: usize,
    },
    /// A CPU set was empty.
    #[error("`{setting}` must name at least one CPU")]
    NoCpus {
        /// The method that was given the set.
        setting: &'static str,
    },
    /// A CPU does not exist, is offline, or is outside the process's cpuset.
    #[error("`{setting}` names CPU {cpu}, which this process cannot use")]
    UnavailableCpu {
        /// The method that was given the set.
        setting: &'static str,
        /// One such CPU.
        cpu: usize,
    },
    /// The system would not place threads as asked.
    #[error("`{setting}` could not be applied: {source}")]
    Affinity {
        /// The method that asked for it.
        setting: &'static str,
        /// The system's reason.
        source: io::Error,
    },
    /// The system would not start a thread.
    #[error("could not start a thread: {0}")]
    Spawn(#[source] io::Error),
}

impl ConfigError {
    pub(crate) fn check(setting: &'static str, value: usize, limit: usize) -> Result<usize, Self> {
        match value {
            0 => Err(Self::Zero { setting }),
            _ if value > limit => Err(Self::TooLarge {
                setting,
                value,
                limit,
            }),
            _ => Ok(value),
        }
    }
}

/// An item that a stream did not accept.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SubmitError<T> {
    /// The window is full. A call that would wait returns this only from inside one of the same
    /// stream's stages, where it could be waiting for itself.
    #[error("the stream's window is full")]
    Full(T),
    /// The stream has failed, panicked, finished or been cancelled.
    #[error("the stream has stopped; finishing it gives the cause")]
    Stopped(T),
}

impl<T> SubmitError<T> {
    /// Returns the item.
    pub fn into_inner(self) -> T {
        let (Self::Full(item) | Self::Stopped(item)) = self;
        item
    }
}

// By hand, so that `unwrap` and `?` work for any item.
impl<T> fmt::Debug for SubmitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Stopped(_) => "Stopped(..)",
        })
    }
}

/// Why a stream did not deliver everything that it accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FinishError<E = !> {
    /// The first error, in item order, from the sink or a fallible stage.
    #[error(transparent)]
    Failed(E),
    /// The stream was cancelled.
    #[error("the stream was cancelled")]
    Cancelled,
}

impl<E> FinishError<E> {
    /// The sink's or stage's own error, as for a type such as `anyhow::Error` that `?` cannot unwrap.
    pub fn into_failure(self) -> Option<E> {
        match self {
            Self::Failed(error) => Some(error),
            Self::Cancelled => None,
        }
    }
}

/// Why a flush returned with items undelivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlushError {
    /// The stream has failed, panicked or been cancelled.
    #[error("the stream has stopped; finishing it gives the cause")]
    Stopped,
    /// The time ran out.
    #[error("timed out waiting for the stream's items to be delivered")]
    TimedOut,
}

/// The next result is not finished yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the next result is not ready")]
pub struct NotReady;

/// Stands in for the result of an item whose [`Token`](crate::Token) was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the token for item {position} was dropped without a result")]
pub struct TokenDropped {
    /// How many items came before it.
    pub position: u64,
}
