//! The `unsafe` code, and the protocols that loom checks.
//!
//! A byte of a pool is in exactly one place: the store, a thread's cache, a [`Writable`] that has a
//! whole block, or a compound. A compound's bytes are shared out among [`Writable`]s, which never
//! overlap anything, and [`Frozen`]s, which nothing writes. `compound.rs` has the counting.
//!
//! `store` and `pool` have no `unsafe`, but are trusted to give out each byte once, from its own pool.

#![expect(unsafe_code)]

mod biased;
mod block;
mod compound;
mod count;
#[cfg(unix)]
mod file;
mod frozen;
mod hold;
mod home;
mod lazy;
pub(crate) mod os;
mod recent;
mod spare;
mod table;
mod window;
mod writable;

pub(crate) use biased::{Remote, biased, close_all};
pub(crate) use block::{Block, Start};
pub(crate) use compound::DeadRoot;
pub(crate) use frozen::{Frozen, Weak};
pub(crate) use recent::{Recallable, with_recent};
pub(crate) use writable::Writable;
