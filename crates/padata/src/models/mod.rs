//! Loom models, run by `cargo xtask loom-check`. `mutants.toml` lists faults that they must catch.
//!
//! [`protocols`] explores each module of `raw` alone. [`pipelines`] drives the public API, with
//! real workers, within a bound on preemptions.

mod handovers;
mod pipelines;
mod protocols;
mod standing_in;

use cpukit::model::{Item, Items, check};
