//! The two lock-free protocols, which loom runs.

pub(crate) mod cursors;
pub(crate) mod gate;
