//! How long a call may take.

use crate::Error;
use std::time::{Duration, Instant};

/// How long a call may wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It fails with [`Error::WouldBlock`] instead.
    Never,
    /// After this it fails with [`Error::TimedOut`].
    For(Duration),
    /// The same, as a deadline.
    Until(Instant),
    /// Until it succeeds, or the connection ends.
    Forever,
}

impl Wait {
    /// Fixes the deadline. Calls leave that until they must wait, since the clock costs more than a message.
    pub(crate) fn begin(self) -> Self {
        match self {
            Self::For(timeout) => {
                cpukit::clock::deadline(timeout).map_or(Self::Forever, Self::Until)
            }
            fixed => fixed,
        }
    }

    /// `None` if there is no limit.
    pub(crate) fn left(self) -> Option<Duration> {
        match self {
            Self::Never => Some(Duration::ZERO),
            Self::For(timeout) => Some(timeout),
            Self::Until(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            Self::Forever => None,
        }
    }

    pub(crate) fn is_over(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    pub(crate) fn error(self) -> Error {
        if self == Self::Never {
            Error::WouldBlock
        } else {
            Error::TimedOut
        }
    }
}
