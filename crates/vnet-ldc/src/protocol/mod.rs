//! The protocol, with no I/O. `docs/wire-format.md` specifies it.
//!
//! Each word of the peer's is read once, and the copy is checked before it is used.

pub(crate) mod buffers;
pub(crate) mod consumer;
pub(crate) mod handshake;
pub(crate) mod layout;
pub(crate) mod packet;
pub(crate) mod producer;
pub(crate) mod signal;
