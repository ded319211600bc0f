//! Each crate's scenarios.

mod mtjob;
mod padata;
mod pageref;
mod rcu_qs;
mod vnet_ldc;

pub use vnet_ldc::echo_to_parent;

use crate::round::Scenario;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Subject {
    Padata,
    Mtjob,
    RcuQs,
    Pageref,
    VnetLdc,
}

impl Subject {
    pub fn scenarios(self) -> &'static [Scenario] {
        match self {
            Self::Padata => padata::SCENARIOS,
            Self::Mtjob => mtjob::SCENARIOS,
            Self::RcuQs => rcu_qs::SCENARIOS,
            Self::Pageref => pageref::SCENARIOS,
            Self::VnetLdc => vnet_ldc::SCENARIOS,
        }
    }
}

/// Miri is thousands of times slower.
const fn scaled(usual: usize, for_miri: usize) -> usize {
    if cfg!(miri) { for_miri } else { usual }
}

/// `None` if it raised a planted panic. Any other ends the process.
fn survive<R>(run: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(run)).ok()
}

/// Bytes that depend on where they are, so that any part can be checked alone.
fn pattern(tag: u8, offset: usize) -> impl Iterator<Item = u8> {
    (offset..).map(move |at| {
        if cfg!(miri) {
            tag
        } else {
            tag ^ at as u8 ^ (at >> 9) as u8
        }
    })
}

#[track_caller]
fn check_pattern(bytes: &[u8], tag: u8, offset: usize) {
    let step = scaled(1, 4096);
    let difference =
        (bytes.iter().step_by(step).zip(pattern(tag, offset))).fold(0, |all, (a, b)| all | (a ^ b));
    assert_eq!(
        difference,
        0,
        "{} bytes at {offset} have changed",
        bytes.len()
    );
}
