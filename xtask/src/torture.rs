//! `cargo xtask torture`: builds the `torture` program with every check on, and runs it.

use crate::cargo;
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    /// `[CRATE] [--seconds N] [--seed S] [--restricted]`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    passed_on: Vec<String>,
}

pub fn build(shell: &Shell) -> Result<PathBuf> {
    let build = cmd!(shell, "cargo build --profile torture --package torture");
    Ok(cargo::executables(build)?.remove(0))
}

pub fn run(shell: &Shell, Arguments { passed_on }: &Arguments) -> Result<()> {
    Ok(shell.cmd(build(shell)?).args(passed_on).quiet().run()?)
}
