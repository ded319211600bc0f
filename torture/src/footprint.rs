//! Whether a process's memory, threads and descriptors stay flat from round to round.

use anyhow::{Result, ensure};
use std::fs;

/// With how much it may grow, which is what caches and pools may come to hold.
const MEASURES: [(&str, u64); 5] = [
    ("heap KiB", 512),
    ("shared KiB", 0),
    ("mappings", 256),
    ("threads", 8),
    ("descriptors", 0),
];
/// Before that, pools are still filling.
const FEWEST_ROUNDS: usize = 200;

pub struct Footprint([u64; MEASURES.len()]);

impl Footprint {
    pub fn of(process: u32, heap: u64) -> Result<Self> {
        let path = |name| format!("/proc/{process}/{name}");
        let count = |name| fs::read_dir(path(name)).map(|entries| entries.count() as u64);
        let shared = testkit::linux::bytes_of(&path("status"), "RssShmem") as u64;
        let mappings = fs::read_to_string(path("maps"))?.lines().count() as u64;
        Ok(Self([
            heap >> 10,
            shared >> 10,
            mappings,
            count("task")?,
            count("fd")?,
        ]))
    }
}

/// Compares the least in the last quarter with the least in the second, since threads linger.
pub fn check(rounds: &[Footprint]) -> Result<String> {
    if rounds.len() < FEWEST_ROUNDS {
        return Ok("too few to show growth".into());
    }
    let quarter = rounds.len() / 4;
    let mut changes = Vec::new();
    for (index, (measure, allowed)) in MEASURES.into_iter().enumerate() {
        let least = |start: usize| {
            rounds[start..][..quarter]
                .iter()
                .map(|round| round.0[index])
                .min()
        };
        let (early, late) = least(quarter)
            .zip(least(3 * quarter))
            .expect("there are rounds");
        ensure!(
            late <= early + allowed,
            "its {measure} grew from {early} to {late}"
        );
        changes.push(format!("{measure} {early} to {late}"));
    }
    Ok(changes.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_is_told_from_spikes() {
        let descriptors = |count: fn(u64) -> u64| {
            check(&Vec::from_iter(
                (0..400).map(|round| Footprint([0, 0, 0, 0, count(round)])),
            ))
        };
        assert!(descriptors(|round| round % 7 * round).is_ok());
        let leak = descriptors(|round| round / 200).unwrap_err();
        assert_eq!(leak.to_string(), "its descriptors grew from 0 to 1");
    }
}
