//! The gateway's target table.

use crate::row::{Row, Target, Unit};
use crate::sampling::Contender;
use crate::table::{SLOW_PAIRS, Table};
use anyhow::{Context, Result};
use std::process::Command;

/// Seconds a packet.
fn cost(parts: &str, size: &str) -> Result<f64> {
    let program = std::env::current_exe()?.with_file_name("gateway");
    let output = Command::new(program)
        .args(["--parts", parts, "--size", size, "--seconds=1"])
        .output()?;
    let report = String::from_utf8(output.stdout)?;
    let (rate, _) = (report.split_once(" packets a second"))
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
    Ok(rate.parse::<f64>()?.recip())
}

/// Measures the rows whose case contains `filter`.
pub fn compare(filter: &str) -> Result<Vec<Row>> {
    let mut table = Table::new(filter);
    for size in ["64", "1500"] {
        let on = |parts: &'static str| {
            Contender::new(format!("the {parts} parts"), move || {
                cost(parts, size).expect("it runs")
            })
        };
        table.versus(
            &format!("gateway, {size} B"),
            Unit::MillionItemsPerSecond,
            on("five"),
            vec![on("usual")],
            SLOW_PAIRS,
            Target::Ratio(3.0),
        );
    }
    Ok(table.rows)
}
