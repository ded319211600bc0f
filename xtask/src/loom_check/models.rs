//! Building a crate's loom models, and running one.

use crate::cargo;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use wait_timeout::ChildExt;
use xshell::{Shell, cmd};

const MODULE: &str = "models::";

pub struct Models {
    executable: PathBuf,
    pub names: Vec<String>,
}

pub enum Verdict {
    Passed {
        interleavings: u64,
        time: Duration,
        output: String,
    },
    Failed {
        output: String,
    },
    TimedOut,
}

impl Models {
    pub const TIME_LIMIT: Duration = Duration::from_secs(300);

    /// Builds the crate in the shell's workspace, with loom's primitives in place of std's.
    pub fn build(shell: &Shell, name: &str) -> Result<Self> {
        let build = cmd!(
            shell,
            "cargo test --quiet --no-run --profile loom --package {name} --lib"
        )
        // A mutant often leaves something unused. CI lints this build with clippy.
        .env("RUSTFLAGS", "--cfg loom --cap-lints allow");
        let executable =
            (cargo::executables(build)?.pop()).context("cargo built no test executable")?;
        let listing = cmd!(shell, "{executable} --list").read()?;
        let model = |line: &str| {
            Some(
                line.strip_prefix(MODULE)?
                    .strip_suffix(": test")?
                    .to_owned(),
            )
        };
        let names: Vec<_> = listing.lines().filter_map(model).collect();
        ensure!(!names.is_empty(), "{name} has no tests under `{MODULE}`");
        Ok(Self { executable, names })
    }

    pub fn run(&self, model: &str) -> Result<Verdict> {
        self.run_seeded(model, None, Self::TIME_LIMIT)
    }

    /// Each model gets a process, because a failure can abort it.
    pub fn run_seeded(
        &self,
        model: &str,
        fault: Option<usize>,
        limit: Duration,
    ) -> Result<Verdict> {
        let (log, began) = (tempfile::NamedTempFile::new()?, Instant::now());
        let mut child = Command::new(&self.executable)
            .args(["--exact", "--nocapture", &format!("{MODULE}{model}")])
            .env("RUST_BACKTRACE", "0")
            .envs(fault.map(|fault| ("SEEDED_FAULT", fault.to_string())))
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?)
            .spawn()?;
        let Some(status) = child.wait_timeout(limit)? else {
            child.kill()?;
            child.wait()?;
            return Ok(Verdict::TimedOut);
        };
        let output = String::from_utf8_lossy(&fs::read(log.path())?).into_owned();
        if !status.success() {
            return Ok(Verdict::Failed { output });
        }
        let count = output
            .split("interleavings: ")
            .nth(1)
            .and_then(|rest| rest.lines().next()?.parse().ok());
        Ok(Verdict::Passed {
            interleavings: count.with_context(|| format!("{model} did not run under loom"))?,
            time: began.elapsed(),
            output,
        })
    }
}
