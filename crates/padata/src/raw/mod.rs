//! The lock-free protocols, one to a module, and the crate's `unsafe` code.

#![allow(unsafe_code)]

pub(crate) mod claims;
pub(crate) mod cursors;
pub(crate) mod extent;
pub(crate) mod inputs;
pub(crate) mod lanes;
pub(crate) mod lease;
pub(crate) mod outputs;
pub(crate) mod reorder;
pub(crate) mod ring;
pub(crate) mod signal;
mod slots;
pub(crate) mod staffing;
