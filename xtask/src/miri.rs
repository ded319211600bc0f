//! `cargo xtask miri`: small rounds of torture under Miri, which checks aliasing and weak memory.

use anyhow::Result;
use xshell::{Shell, cmd};

const NIGHTLY: &str = "nightly-2026-11-11";
/// The crates' threads outlive `main`, and Miri would count them as leaks.
const COMMON: &str = "-Zmiri-num-cpus=2 -Zmiri-ignore-leaks";
const STRICT: &str = "-Zmiri-strict-provenance";
/// rayon's queues pass only under these.
const LENIENT: &str = "-Zmiri-tree-borrows -Zmiri-permissive-provenance";
/// It cannot model vnet-ldc's shared memory.
const SUBJECTS: [(&str, &str); 4] = [
    ("padata", STRICT),
    ("mtjob", LENIENT),
    ("rcu-qs", STRICT),
    ("pageref", STRICT),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Each in turn, if none is given.
    #[arg(value_name = "CRATE", value_parser = SUBJECTS.map(|(name, _)| name))]
    only: Option<String>,
    /// Fixes the operations, and how the threads interleave.
    #[arg(long, default_value_t = 1)]
    seed: u32,
}

pub fn run(shell: &Shell, Arguments { only, seed }: &Arguments) -> Result<()> {
    cmd!(shell, "rustup toolchain install {NIGHTLY} --no-self-update --profile minimal --component miri,rust-src").run()?;
    shell.set_var("RUSTFLAGS", "--cfg portable");
    let seed = seed.to_string();
    for (name, rules) in SUBJECTS {
        if only.as_ref().is_none_or(|only| only == name) {
            shell.set_var("MIRIFLAGS", format!("{COMMON} {rules} -Zmiri-seed={seed}"));
            cmd!(shell, "rustup run {NIGHTLY} cargo miri run --package torture -- {name} --max-threads 3 --seed {seed}").run()?;
        }
    }
    Ok(())
}
