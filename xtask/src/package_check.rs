//! `cargo xtask package-check`: uses each crate as a stranger would, from outside the checkout.

use crate::CRATES;
use anyhow::{Context, Result};
use std::path::Path;
use xshell::{Shell, cmd};

const SHARED: &str = "cpukit";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The README's first example, with its hidden lines, as a program.
fn first_example(readme: &str) -> Option<String> {
    let (example, _) = readme.split_once("```rust\n")?.1.split_once("```")?;
    let lines = Vec::from_iter(
        example
            .lines()
            .map(|line| line.strip_prefix("# ").unwrap_or(line)),
    );
    Some(format!(
        "#![allow(unused)]\nfn main() {{ (|| {{\n{}\n}})().unwrap() }}",
        lines.join("\n")
    ))
}

/// `add` makes the new program depend on the crate.
fn try_out(
    outside: &Shell,
    name: &str,
    readme: &Path,
    add: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let program = format!("uses-{name}");
    outside.remove_path(&program)?;
    cmd!(outside, "cargo new --quiet --vcs none {program}").run()?;
    let _inside = outside.push_dir(&program);
    let example =
        first_example(&outside.read_file(readme)?).context("the README has no example")?;
    outside.write_file("src/main.rs", example)?;
    add()?;
    Ok(cmd!(outside, "cargo run --quiet").run()?)
}

pub fn run(shell: &Shell) -> Result<()> {
    let (checkout, scratch) = (shell.current_dir().canonicalize()?, tempfile::tempdir()?);
    let (root, target) = (scratch.path(), scratch.path().join("target"));
    let packages = crate::cargo::libraries();
    cmd!(
        shell,
        "cargo package --quiet --allow-dirty --no-verify --target-dir {target} {packages...}"
    )
    .run()?;

    let outside = Shell::new()?;
    outside.change_dir(root);
    outside.set_var("CARGO_TARGET_DIR", &target);
    let unpacked = |name: &str| root.join(format!("{name}-{VERSION}"));
    for name in CRATES.iter().chain([&SHARED]) {
        cmd!(
            outside,
            "tar --extract --file target/package/{name}-{VERSION}.crate"
        )
        .run()?;
        for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
            outside.read_file(unpacked(name).join(licence))?;
        }
    }

    let (url, commit) = (
        format!("file://{}", checkout.display()),
        cmd!(shell, "git rev-parse HEAD").read()?,
    );
    for name in CRATES {
        let (path, readme) = (unpacked(name), unpacked(name).join("README.md"));
        try_out(&outside, name, &readme, || {
            let patch = format!(
                "\n[patch.crates-io]\n{SHARED} = {{ path = {:?} }}\n",
                unpacked(SHARED)
            );
            outside.write_file("Cargo.toml", outside.read_file("Cargo.toml")? + &patch)?;
            Ok(cmd!(outside, "cargo add --quiet --path {path}").run()?)
        })?;
        try_out(&outside, name, &readme, || {
            Ok(cmd!(
                outside,
                "cargo add --quiet {name} --git {url} --rev {commit}"
            )
            .run()?)
        })?;
    }
    println!("Each crate works from its package, and from the last commit.");
    Ok(())
}
