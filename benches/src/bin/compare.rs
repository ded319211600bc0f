//! Prints the target tables. Run it through `cargo xtask compare`.

use anyhow::{Result, ensure};
use benches::row::{self, Row};
use benches::survey::{self, Fresh};
use benches::table::Table;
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

impl Crate {
    fn interfaces(self) -> (fn(&mut Table<'_>), &'static [Fresh]) {
        use benches::{mtjob, padata, pageref, rcu_qs, vnet_ldc};
        match self {
            Self::Padata => (padata::interfaces::compare, padata::interfaces::FRESH),
            Self::Mtjob => (mtjob::interfaces::compare, mtjob::interfaces::FRESH),
            Self::RcuQs => (rcu_qs::interfaces::compare, rcu_qs::interfaces::FRESH),
            Self::Pageref => (pageref::interfaces::compare, pageref::interfaces::FRESH),
            Self::VnetLdc => (vnet_ldc::interfaces::compare, vnet_ldc::interfaces::FRESH),
            Self::Gateway => (|_| (), &[]),
        }
    }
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
    /// Leave out the targets, and measure only each interface and growth.
    #[arg(long)]
    interfaces: bool,
    #[arg(long, hide = true, num_args = 2, requires = "only")]
    fresh: Vec<String>,
    #[arg(long, hide = true, num_args = 1.., requires = "only")]
    child: Vec<String>,
}

fn main() -> Result<()> {
    let Arguments {
        only,
        json,
        case,
        child,
        interfaces,
        fresh,
    } = Arguments::parse();
    if let (Some(name), [job, size]) = (only, &fresh[..]) {
        return survey::run_fresh(name.interfaces().1, job, size.parse()?);
    }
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
        // First, since the targets' boxed items leave glibc's thread caches in a state that slows `realloc`.
        let mut table = Table::new(&case);
        name.interfaces().0(&mut table);
        let mut rows = match name {
            _ if interfaces => Vec::new(),
            Crate::Padata => benches::padata::compare(&case)?,
            Crate::Mtjob => benches::mtjob::compare(&case)?,
            Crate::RcuQs => benches::rcu_qs::compare(&case)?,
            Crate::Pageref => benches::pageref::compare(&case)?,
            Crate::VnetLdc => benches::vnet_ldc::compare(&case)?,
            Crate::Gateway => benches::gateway::compare(&case)?,
        };
        rows.append(&mut table.rows);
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
