//! `cargo xtask compare`: builds the benchmarks with their peers, and runs them.

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    /// Build without optimisation, and measure only the interfaces. It must come first.
    #[arg(long)]
    debug: bool,
    /// `[CRATE] [--json] [--interfaces] [--case TEXT]`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    passed_on: Vec<String>,
}

/// Builds all that it runs, and returns the command that takes those arguments.
pub fn command(shell: &Shell, debug: bool) -> Result<Cmd<'_>> {
    cmd!(
        shell,
        "cargo build --release --package padata --example pgzip"
    )
    .quiet()
    .run()?;
    cmd!(shell, "cargo build --release --package gateway")
        .quiet()
        .run()?;

    let options = [
        if debug { "--profile=dev" } else { "--release" },
        "--package=benches",
        "--features=peers",
    ];
    cmd!(shell, "cargo build {options...} --bins")
        .quiet()
        .run()?;
    Ok(cmd!(shell, "cargo run {options...} --bin compare --").quiet())
}

pub fn run(shell: &Shell, Arguments { debug, passed_on }: &Arguments) -> Result<()> {
    Ok(command(shell, *debug)?
        .args(debug.then_some("--interfaces"))
        .args(passed_on)
        .run()?)
}
