//! What the integration tests share.

#![allow(dead_code, reason = "each test binary uses a part")]

use padata::Instance;
pub use testkit::*;

/// Enough cheap items for batching, seats and direct calls to have begun.
pub const MANY: u64 = 200_000;

pub fn instance(threads: usize) -> Instance {
    Instance::builder().threads(threads).build().unwrap()
}
