//! padata's target table.

use super::{footprint, gzip, latency, ordered_map, peers, sequential, submit, try_for_each};
use crate::machine::{cores, seconds};
use crate::row::{Row, Target, Unit};
use crate::sampling::Contender;
use crate::table::{PAIRS, SLOW_PAIRS, Table, child_command};
use crate::work::{Boxed, Item, Work};
use anyhow::{Context, Result, bail, ensure};
use padata::Instance;
use std::path::Path;
use std::process::Command;

type Interface = (&'static str, fn(Work, u64));

fn pull_interfaces<T: Item>() -> [Interface; 2] {
    [
        ("ordered_map", ordered_map::<T>),
        ("try_for_each", try_for_each::<T>),
    ]
}

fn push_interface<T: Item>() -> Interface {
    ("submit", |work, count| {
        submit::<T>(&Instance::global(), work, count)
    })
}

impl Table<'_> {
    fn throughput<T: Item>(
        &mut self,
        (interface, run): Interface,
        label: &str,
        work: Work,
        peers: Vec<Contender<'_>>,
        least: f64,
    ) {
        let case = format!("{interface}, {label}");
        let (unit, ours) = (
            Unit::MillionItemsPerSecond,
            Contender::on("padata", work, run),
        );
        let on_every_core = |count| {
            std::thread::scope(|scope| {
                (0..cores()).for_each(|_| _ = scope.spawn(|| sequential::<T>(work, count)))
            });
        };
        for row in self.versus(&case, unit, ours, peers, PAIRS, Target::Ratio(least)) {
            let limit = Contender::per_item("limit", work.period(), on_every_core).typical();
            row.set_beside(plain_loop::<T>(work).typical(), limit / cores() as f64);
        }
    }

    fn streaming(&mut self) {
        for (label, nanos, least) in [
            ("no work", 0, 10.0),
            ("100 ns", 100, 2.8),
            ("1 µs", 1_000, 1.7),
        ] {
            let work = Work::nanos(nanos);
            self.throughput::<u64>(
                push_interface::<u64>(),
                label,
                work,
                peers::pushing::<u64>(work),
                least,
            );
        }
        for interface in pull_interfaces::<u64>() {
            for (label, nanos, least) in [("no work", 0, 10.0), ("100 ns", 100, 1.5)] {
                let work = Work::nanos(nanos);
                self.throughput::<u64>(interface, label, work, peers::unchunked(work), least);
            }
            for (label, work) in [
                ("100 ns", Work::nanos(100)),
                ("1 µs", Work::nanos(1_000)),
                ("10 µs", Work::nanos(10_000)),
                ("100 µs", Work::nanos(100_000)),
                ("heavy-tailed", Work::heavy_tailed()),
                ("turning costly", Work::cheap_turning_costly()),
            ] {
                self.throughput::<u64>(
                    interface,
                    &format!("{label}, v. chunks"),
                    work,
                    peers::chunked(work),
                    0.95,
                );
            }
        }
        let work = Work::nanos(100);
        let [iterator, one_call] = pull_interfaces::<Boxed>();
        self.throughput::<Boxed>(
            push_interface::<Boxed>(),
            "boxed",
            work,
            peers::pushing::<Boxed>(work),
            2.0,
        );
        for interface in [push_interface::<Boxed>(), iterator, one_call] {
            self.throughput::<Boxed>(
                interface,
                "boxed, v. loop",
                work,
                vec![plain_loop::<Boxed>(work)],
                0.95,
            );
        }
    }

    fn short_inputs(&mut self) {
        let (cheap, long) = (Work::nanos(100), Work::nanos(100_000_000));
        for (interface, run) in pull_interfaces::<u64>() {
            let repeated = |name, run: fn(Work, u64)| {
                Contender::per_item(name, 1, move |n| (0..n).for_each(|_| run(cheap, 10)))
            };
            let (ours, rayon) = (
                repeated("padata", run),
                repeated("par_iter", peers::par_iter),
            );
            self.versus(
                &format!("{interface}, ten cheap items"),
                Unit::Microseconds,
                ours,
                vec![rayon],
                PAIRS,
                Target::Ratio(1.0),
            );

            let once =
                |name, run: fn(Work, u64)| Contender::new(name, move || seconds(|| run(long, 2)));
            let (ours, rayon) = (once("padata", run), once("par_iter", peers::par_iter));
            self.versus(
                &format!("{interface}, two 100 ms items"),
                Unit::Microseconds,
                ours,
                vec![rayon],
                PAIRS,
                Target::Ratio(1.0),
            );
        }
    }

    fn gzip(&mut self) -> Result<()> {
        let cases @ [with_gzp, with_unprimed, with_pigz] = [
            "pgzip, v. gzp",
            "pgzip, v. gzp with no dictionary",
            "pgzip, v. pigz",
        ];
        if !cases.iter().any(|case| case.contains(self.filter)) {
            return Ok(());
        }
        let pgzip = std::env::current_exe()?
            .with_file_name("examples")
            .join("pgzip");
        ensure!(
            pgzip.exists(),
            "{} is missing; `cargo xtask compare` builds it",
            pgzip.display()
        );
        let corpus = gzip::Corpus::new().context("cannot assemble the input for pgzip")?;
        let ours = || corpus.contender("pgzip", Command::new(&pgzip));
        let gzp = corpus.contender("gzp", child_command(["padata", "gzp"])?);
        self.versus(
            with_gzp,
            Unit::MegabytesPerSecond,
            ours(),
            vec![gzp],
            SLOW_PAIRS,
            Target::Ratio(1.0),
        );
        let unprimed = corpus.contender("gzp", child_command(["padata", "gzp-unprimed"])?);
        self.versus(
            with_unprimed,
            Unit::MegabytesPerSecond,
            ours(),
            vec![unprimed],
            3,
            Target::None,
        );
        if Command::new("pigz").arg("--version").output().is_err() {
            eprintln!("pigz: not installed");
            return Ok(());
        }
        let mut pigz = Command::new("pigz");
        pigz.arg("--keep");
        self.versus(
            with_pigz,
            Unit::MegabytesPerSecond,
            ours(),
            vec![corpus.contender("pigz", pigz)],
            3,
            Target::None,
        );
        Ok(())
    }
}

fn plain_loop<T: Item>(work: Work) -> Contender<'static> {
    Contender::on("loop", work, sequential::<T>)
}

/// Measures the rows whose case contains `filter`.
pub fn compare(filter: &str) -> Result<Vec<Row>> {
    let mut table = Table::new(filter);
    table.streaming();
    table.short_inputs();
    let work = Work::nanos(1_000);
    let (ours, fixed) = (latency::ours(work), latency::fixed_assignment(work));
    table.versus(
        "p99 latency, every core busy",
        Unit::Microseconds,
        ours,
        vec![fixed],
        SLOW_PAIRS,
        Target::Ratio(20.0),
    );
    table.in_child(
        "one item stalls, 4 KiB outputs",
        ["padata", "stall"],
        Unit::Mebibytes,
        24.0,
    )?;
    table.in_child(
        "slow sink, 1 MiB outputs",
        ["padata", "slow-sink"],
        Unit::Mebibytes,
        128.0,
    )?;
    table.in_child("idle", ["padata", "idle"], Unit::PercentOfCore, 0.1)?;
    table.gzip()?;
    Ok(table.rows)
}

/// Runs a measurement that needs a process to itself.
pub fn child(task: &[String]) -> Result<()> {
    let task: Vec<&str> = task.iter().map(String::as_str).collect();
    match task[..] {
        ["stall"] => println!("{}", footprint::one_stalled_item()?),
        ["slow-sink"] => println!("{}", footprint::slow_sink()?),
        ["idle"] => println!("{}", footprint::idle()?),
        ["gzp", input] => gzip::gzp::<gzip::PrimedGzip>(Path::new(input))?,
        ["gzp-unprimed", input] => gzip::gzp::<gzp::deflate::Gzip>(Path::new(input))?,
        _ => bail!("unknown task {task:?}"),
    }
    Ok(())
}
