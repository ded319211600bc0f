//! What two or more of the workspace's crates need from the platform, and the stand-ins that loom
//! runs on. It is not meant to be used directly.
//!
//! `--cfg portable` selects, on Linux, the code that other systems get.

#![deny(unsafe_code)]

pub mod affinity;
pub mod barrier;
pub mod clock;
pub mod fork;
#[cfg(loom)]
pub mod model;
pub mod numa;
pub mod prefetch;
#[cfg(loom)]
pub mod seeded;
pub mod sync;
pub mod thread;
pub mod unwind;
