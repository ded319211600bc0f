//! System calls, and the `unsafe` code.

pub(crate) mod membarrier;
mod region;
#[cfg(loom)]
pub(crate) mod shadow;
pub(crate) mod socket;

pub(crate) use region::{Access, Region};
pub(crate) use socket::Socket;
