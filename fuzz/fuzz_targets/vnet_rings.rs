//! A peer that tampers with its rings.

#![no_main]

#[path = "../../crates/vnet-ldc/tests/hostile_peer/mod.rs"]
mod hostile_peer;

libfuzzer_sys::fuzz_target!(|script: &[u8]| hostile_peer::scripts::attack_rings(script));
