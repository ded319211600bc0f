//! Sequences of operations on a pool, against a simple model.

#![no_main]

#[path = "../../crates/pageref/tests/operations/mod.rs"]
mod operations;

libfuzzer_sys::fuzz_target!(|script: &[u8]| operations::run(script));
