//! What the crate needs from the platform, and the stand-ins that loom runs on.

pub(crate) mod affinity;
pub(crate) mod barrier;
pub(crate) mod clock;
pub(crate) mod prefetch;
pub(crate) mod sync;
pub(crate) mod thread;
pub(crate) mod unwind;
