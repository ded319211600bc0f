//! Finding what cargo has built.

use anyhow::Result;
use serde::Deserialize;
use std::path::PathBuf;
use xshell::Cmd;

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
