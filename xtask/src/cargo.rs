//! Arguments for cargo, and finding what it has built.

use anyhow::Result;
use serde::Deserialize;
use std::path::PathBuf;
use xshell::Cmd;

/// Every feature that needs no C library.
pub const FEATURES: &str = "--features=padata/futures,vnet-ldc/tokio,vnet-ldc/bytes";

pub fn libraries() -> Vec<String> {
    (crate::CRATES.iter().chain(&["cpukit"]))
        .map(|name| format!("--package={name}"))
        .collect()
}

/// For the test harness.
pub fn skipping(tests: &[&str]) -> Vec<String> {
    tests.iter().map(|test| format!("--skip={test}")).collect()
}

#[derive(Deserialize)]
struct Message {
    executable: Option<PathBuf>,
}

/// Runs a cargo command, and returns the executables that it built.
pub fn executables(build: Cmd<'_>) -> Result<Vec<PathBuf>> {
    let messages = build
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let executable = |line| serde_json::from_str::<Message>(line).ok()?.executable;
    Ok(messages.lines().filter_map(executable).collect())
}
