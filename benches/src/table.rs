//! Collects the rows of one crate's comparison.

use crate::row::{Row, Target, Unit};
use crate::sampling::{Contender, Duel, duel};
use anyhow::{Result, ensure};
use std::process::Command;

/// Pairs of samples for a row.
pub const PAIRS: usize = 15;
/// The same, for samples that take a second or more.
pub const SLOW_PAIRS: usize = 7;

/// Measures only the cases whose name contains `filter`.
#[derive(Debug)]
#[expect(missing_docs, reason = "as above")]
pub struct Table<'a> {
    pub filter: &'a str,
    pub rows: Vec<Row>,
}

impl<'a> Table<'a> {
    /// With no rows yet.
    pub fn new(filter: &'a str) -> Self {
        let rows = Vec::new();
        Self { filter, rows }
    }

    /// Says so on stderr if it does.
    pub fn wants(&self, case: &str) -> bool {
        let wanted = case.contains(self.filter);
        if wanted {
            eprintln!("measuring {case}");
        }
        wanted
    }

    /// Adds a row against the best of `peers` for each regime that is met, and returns those rows.
    pub fn versus(
        &mut self,
        case: &str,
        unit: Unit,
        mut ours: Contender<'_>,
        peers: Vec<Contender<'_>>,
        pairs: usize,
        target: Target,
    ) -> &mut [Row] {
        let first = self.rows.len();
        if self.wants(case) {
            let duels = duel(&mut ours, peers, pairs);
            (self.rows).extend(
                duels
                    .iter()
                    .map(|duel| Row::versus(case, unit, duel, target)),
            );
        }
        &mut self.rows[first..]
    }

    /// The same for a short operation. Adds nothing if no peer is installed.
    pub fn nanoseconds<'p>(
        &mut self,
        case: &str,
        ours: Contender<'_>,
        peers: impl IntoIterator<Item = Contender<'p>>,
        target: Target,
    ) {
        let peers = Vec::from_iter(peers);
        if !peers.is_empty() {
            self.versus(case, Unit::Nanoseconds, ours, peers, PAIRS, target);
        }
    }

    /// Adds the rows of a task of the `on-mimalloc` program.
    pub fn on_mimalloc(
        &mut self,
        case: &str,
        task: &str,
        unit: Unit,
        target: Target,
    ) -> Result<()> {
        if self.wants(case) {
            let program = std::env::current_exe()?.with_file_name("on-mimalloc");
            let duels: Vec<Duel> =
                serde_json::from_slice(&Command::new(program).arg(task).output()?.stdout)?;
            (self.rows).extend(
                duels
                    .iter()
                    .map(|duel| Row::versus(case, unit, duel, target)),
            );
        }
        Ok(())
    }

    /// Adds a row for the cost that a child process prints, which must be under `limit`.
    pub fn in_child(&mut self, case: &str, task: [&str; 2], unit: Unit, limit: f64) -> Result<()> {
        if self.wants(case) {
            let cost = child_cost(task)?;
            self.rows
                .push(Row::alone(case, unit, cost, Target::Under(limit)));
        }
        Ok(())
    }
}

/// Runs this program again, for one task of one crate.
pub fn child_command([name, task]: [&str; 2]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([name, "--child", task]);
    Ok(command)
}

/// The cost that such a child prints.
pub fn child_cost(task: [&str; 2]) -> Result<f64> {
    let output = child_command(task)?.output()?;
    ensure!(
        output.status.success(),
        "{task:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}
