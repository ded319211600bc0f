//! What can go wrong.

use std::io::{self, ErrorKind};

/// With this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A failed send has sent nothing, and a failed receive has taken nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum Error {
    #[error("the call would have to wait")]
    WouldBlock,
    #[error("the time ran out")]
    TimedOut,
    /// A receiver gets this only after everything that was sent.
    #[error("the connection is closed: one end shut it, exited or was killed")]
    Closed,
    #[error("the connection was not accepted: the listener has gone, or does not allow this user")]
    Refused,
    #[error("a message of {len} bytes is over this connection's limit of {limit}")]
    TooLarge { len: usize, limit: usize },
    #[error("the next message has {len} bytes, and the buffer has room for {capacity}")]
    BufferTooSmall { len: usize, capacity: usize },
    #[error("the peer speaks version {theirs} of the protocol, and this end version {ours}")]
    Version { ours: u64, theirs: u64 },
    /// Both directions of the port are closed.
    #[error("the peer broke the protocol: {0}")]
    Violation(String),
    /// A setting or an argument.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

macro_rules! violation {
    ($($text:tt)*) => { $crate::Error::Violation(format!($($text)*)) };
}
pub(crate) use violation;

impl Error {
    /// Whether the same call may succeed later.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::WouldBlock | Self::TimedOut)
    }

    /// For an error that closed a port, which every later call returns again.
    pub(crate) fn repeat(&self) -> Self {
        match *self {
            Self::Version { ours, theirs } => Self::Version { ours, theirs },
            Self::Violation(ref what) => Self::Violation(what.clone()),
            Self::Io(ref error) => io::Error::new(error.kind(), error.to_string()).into(),
            Self::Refused => Self::Refused,
            _ => Self::Closed,
        }
    }

    pub(crate) fn check_range(
        name: &str,
        value: usize,
        range: std::ops::RangeInclusive<usize>,
    ) -> Result<()> {
        let (least, most) = (range.start(), range.end());
        let invalid = || {
            Self::Invalid(format!(
                "{name} is {value}, and must be from {least} to {most}"
            ))
        };
        range.contains(&value).then_some(()).ok_or_else(invalid)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Io(error) => return error,
            Error::WouldBlock => return ErrorKind::WouldBlock.into(),
            Error::TimedOut => ErrorKind::TimedOut,
            Error::Closed => ErrorKind::BrokenPipe,
            Error::Refused => ErrorKind::ConnectionRefused,
            Error::Version { .. } | Error::Violation(_) => ErrorKind::InvalidData,
            Error::TooLarge { .. } | Error::BufferTooSmall { .. } | Error::Invalid(_) => {
                ErrorKind::InvalidInput
            }
        };
        Self::new(kind, error)
    }
}
