#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod cell;
#[cfg(doctest)]
mod compile_fail;
mod defer;
mod error;
mod guard;
#[cfg(all(test, loom))]
mod models;
mod raw;
mod reader;
mod reclaim;
mod settings;
mod stall;
mod stats;
mod view;
mod wait;

pub use cell::{Rcu, RcuOption, Readable};
pub use defer::{defer, defer_in_background, defer_weighted, reclaim, try_defer};
pub use error::{Conflict, Full, StartupError, WaitError};
pub use guard::{Guard, MappedGuard};
pub use reader::{Reader, Section};
pub use settings::{Startup, on_stall, set_backlog_limit, set_overdue, set_stall_threshold};
pub use stall::Stall;
pub use stats::{Stats, stats};
pub use view::{Access, View};
pub use wait::{
    GracePeriod, barrier, barrier_async, barrier_timeout, synchronize, synchronize_async,
    synchronize_timeout,
};
