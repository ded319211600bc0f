//! Prints the target tables. Run it through `cargo xtask compare`.

use anyhow::{Result, ensure};
use benches::row::{self, Row};
use clap::{Parser, ValueEnum};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Crate {
    Padata,
    Mtjob,
    RcuQs,
    Pageref,
    VnetLdc,
    Gateway,
}

/// Measures each crate beside its peers, and prints a row for each target.
#[derive(Parser)]
#[command(name = "cargo xtask compare", bin_name = "cargo xtask compare")]
struct Arguments {
    /// Every crate, if none is given.
    #[arg(value_name = "CRATE")]
    only: Option<Crate>,
    /// Print JSON instead of tables.
    #[arg(long)]
    json: bool,
    /// Measure only the cases whose name contains this text.
    #[arg(long, default_value = "", hide_default_value = true)]
    case: String,
    #[arg(long, hide = true, num_args = 1.., requires = "only")]
    child: Vec<String>,
}

fn main() -> Result<()> {
    let Arguments {
        only,
        json,
        case,
        child,
    } = Arguments::parse();
    match only.filter(|_| !child.is_empty()) {
        Some(Crate::Padata) => return benches::padata::child(&child),
        Some(Crate::RcuQs) => return benches::rcu_qs::child(&child),
        Some(Crate::Pageref) => return benches::pageref::child(&child),
        _ => {}
    }
    if !cfg!(have_urcu) {
        eprintln!("liburcu: not installed");
    }
    if !cfg!(have_tbb) {
        eprintln!("oneTBB: not installed");
    }
    let mut tables: BTreeMap<Crate, Vec<Row>> = BTreeMap::new();
    for &name in Crate::value_variants()
        .iter()
        .filter(|&&name| only.is_none_or(|only| only == name))
    {
        let rows = match name {
            Crate::Padata => benches::padata::compare(&case)?,
            Crate::Mtjob => benches::mtjob::compare(&case)?,
            Crate::RcuQs => benches::rcu_qs::compare(&case)?,
            Crate::Pageref => benches::pageref::compare(&case)?,
            Crate::VnetLdc => benches::vnet_ldc::compare(&case)?,
            Crate::Gateway => benches::gateway::compare(&case)?,
        };
        tables.insert(name, rows);
    }
    ensure!(
        tables.values().any(|rows| !rows.is_empty()),
        "no case contains {case:?}"
    );
    if json {
        println!("{}", serde_json::to_string_pretty(&tables)?);
    } else {
        tables
            .values()
            .for_each(|rows| println!("{}", row::table(rows)));
    }
    Ok(())
}
