//! What only this crate needs from the platform. The rest is in `cpukit`.

pub(crate) mod barrier;
pub(crate) mod prefetch;
