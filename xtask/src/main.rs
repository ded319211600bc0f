//! The workspace's own commands: `cargo xtask --help`.

mod cargo;
mod compare;
mod cross_check;
mod loom_check;
mod miri;
mod package_check;
mod report;
mod sanitize;
mod tap_bridge;
mod torture;
mod vm_test;

use clap::Parser;
use std::path::Path;
use xshell::Shell;

const CRATES: [&str; 5] = ["padata", "mtjob", "rcu-qs", "pageref", "vnet-ldc"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Command {
    /// Runs the loom models against the shipped code.
    LoomCheck(loom_check::Arguments),
    /// Gives each crate random work under stalls, panics, killed peers and restrictions.
    Torture(torture::Arguments),
    /// Runs the tests and a short torture under ASan, LSan and TSan.
    Sanitize(sanitize::Arguments),
    /// Plays small rounds of torture under Miri.
    Miri(miri::Arguments),
    /// Builds for other systems, and tests on aarch64 and with the portable code.
    CrossCheck(cross_check::Arguments),
    /// Measures each crate beside its peers, and prints a row for each target.
    Compare(compare::Arguments),
    /// Measures, and writes the tables and curves into `docs/performance`.
    Report(report::Arguments),
    /// Runs the tests that need 8 CPUs, 2 NUMA nodes or root, in a QEMU guest.
    VmTest(vm_test::Arguments),
    /// Builds and runs each crate's first example outside the checkout, from its package and from git.
    PackageCheck,
    /// Runs ping and iperf3 between network namespaces, through vnet-ldc, socat and veth. Needs root.
    TapBridge(tap_bridge::Arguments),
}

fn main() -> anyhow::Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match Command::parse() {
        Command::LoomCheck(arguments) => loom_check::run(&shell, &arguments),
        Command::Compare(arguments) => compare::run(&shell, &arguments),
        Command::VmTest(arguments) => vm_test::run(&shell, &arguments),
        Command::Report(arguments) => report::run(&shell, &arguments),
        Command::Torture(arguments) => torture::run(&shell, &arguments),
        Command::Sanitize(arguments) => sanitize::run(&shell, &arguments),
        Command::CrossCheck(arguments) => cross_check::run(&shell, &arguments),
        Command::Miri(arguments) => miri::run(&shell, &arguments),
        Command::PackageCheck => package_check::run(&shell),
        Command::TapBridge(arguments) => tap_bridge::run(&shell, &arguments),
    }
}
