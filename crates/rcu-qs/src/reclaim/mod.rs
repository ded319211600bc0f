//! Holds replaced values and callbacks until their grace period is over, and then runs them.
//!
//! Each thread has a queue. As it adds an entry it runs one old entry of the same *kin*: from the
//! same cell, or the same `defer` call. That keeps memory in the allocator's thread cache, and runs
//! no code that the caller could not expect. The background thread takes whatever is left waiting.

mod backlog;
mod barrier;
mod domain;
mod entry;
mod goals;
mod list;
mod queue;
mod retire;

pub(crate) use backlog::Load;
pub(crate) use barrier::Barrier;
pub(crate) use domain::Domain;
pub(crate) use entry::{Entry, Kin, as_callback, is_in_callback};
pub(crate) use goals::Goal;
pub(crate) use retire::{if_room, retire};
