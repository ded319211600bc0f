//! `cargo xtask cross-check`: the oldest Rust, other systems, and the code that those systems get.

use crate::cargo::{self, FEATURES};
use anyhow::{Context, Result};
use xshell::{Shell, cmd};

const DIRECTORY: &str = "target/cross-check";
const OLDEST: &str = "1.85.0";
/// The tests' dependencies need a newer one.
const FOR_TESTS: &str = "1.94.0";
const ARM: &str = "aarch64-unknown-linux-gnu";
const OTHER_TARGETS: [&str; 3] = [ARM, "aarch64-apple-darwin", "x86_64-pc-windows-msvc"];
const EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
/// They need seccomp, or measure the process, which is the emulator.
const NOT_EMULATED: &[&str] = &[];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Step {
    /// Compiles the libraries with the oldest Rust, for this system, aarch64, macOS and Windows.
    Build,
    /// Runs the tests on Linux with the code that other systems get.
    Portable,
    /// Runs the aarch64 tests under qemu-user.
    Emulate,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Each in turn, if none is given.
    only: Option<Step>,
}

/// A shell whose `cargo` is that version, which it installs from conda-forge once.
fn with_rust(shell: &Shell, version: &str, targets: &[&str]) -> Result<Shell> {
    let prefix = shell
        .create_dir(DIRECTORY)?
        .canonicalize()?
        .join(format!("rust-{version}"));
    if !shell.path_exists(prefix.join("bin/cargo")) {
        let packages = targets
            .iter()
            .map(|target| format!("rust-std-{target}={version}"));
        cmd!(shell, "micromamba create --quiet --yes --prefix {prefix} --channel conda-forge rust={version} {packages...}")
            .run()
            .context("other versions of Rust are installed with micromamba")?;
    }
    let other = Shell::new()?;
    other.change_dir(shell.current_dir());
    other.set_var(
        "PATH",
        format!("{}:{}", prefix.join("bin").display(), shell.var("PATH")?),
    );
    other.set_var("RUSTC", prefix.join("bin/rustc"));
    other.set_var("CARGO_TARGET_DIR", format!("{DIRECTORY}/built-{version}"));
    Ok(other)
}

fn build(shell: &Shell) -> Result<()> {
    let (shell, libraries) = (
        with_rust(shell, OLDEST, &OTHER_TARGETS)?,
        &cargo::libraries(),
    );
    shell.set_var("RUSTFLAGS", "--deny warnings");
    cmd!(shell, "cargo check {libraries...} --all-features").run()?;
    for target in OTHER_TARGETS {
        cmd!(
            shell,
            "cargo check {libraries...} {FEATURES} --target {target}"
        )
        .run()?;
    }
    Ok(())
}

fn portable(shell: &Shell) -> Result<()> {
    let _flags = shell.push_env("RUSTFLAGS", "--cfg portable");
    let _directory = shell.push_env("CARGO_TARGET_DIR", format!("{DIRECTORY}/portable"));
    let libraries = cargo::libraries();
    cmd!(
        shell,
        "cargo test --no-fail-fast --tests {libraries...} {FEATURES}"
    )
    .run()?;
    Ok(cmd!(
        shell,
        "cargo run --package torture -- --seconds 2 --max-threads 32"
    )
    .run()?)
}

fn emulate(shell: &Shell) -> Result<()> {
    let shell = with_rust(shell, FOR_TESTS, &[ARM])?;
    shell.set_var(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
        "aarch64-linux-gnu-gcc",
    );
    shell.set_var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", EMULATOR);
    shell.set_var("TESTKIT_RUNNER", EMULATOR);
    let (libraries, skips) = (cargo::libraries(), cargo::skipping(NOT_EMULATED));
    Ok(cmd!(shell, "cargo test --no-fail-fast --tests --profile sanitize --target {ARM} {libraries...} {FEATURES} -- {skips...}").run()?)
}

pub fn run(shell: &Shell, Arguments { only }: &Arguments) -> Result<()> {
    let steps = only
        .as_ref()
        .map_or(clap::ValueEnum::value_variants(), std::slice::from_ref);
    steps.iter().try_for_each(|step| match step {
        Step::Build => build(shell),
        Step::Portable => portable(shell),
        Step::Emulate => emulate(shell),
    })
}
