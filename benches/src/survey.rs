//! Rows that set each interface beside what a user would otherwise write.

use crate::machine::{cores, seconds, status_mib};
use crate::row::{Target, Unit};
use crate::sampling::Contender;
use crate::table::{SLOW_PAIRS, Table};
use anyhow::{Context, Result};
use std::fmt::Debug;
use std::hint::black_box;
use std::process::Command;

/// A named way of doing a whole job.
pub type Way<'a, R> = (&'a str, &'a dyn Fn() -> R);

/// A named job of a given size, which is run in a fresh process.
pub type Fresh = (&'static str, fn(usize));

/// Less than this is the process's own noise.
const LEAST_MIB: f64 = 0.5;

/// Eight threads for each core.
pub fn crowd() -> usize {
    8 * cores()
}

/// Runs `each` on so many threads at once.
pub fn on_threads(threads: usize, each: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        let each = &each;
        (0..threads).for_each(|index| drop(scope.spawn(move || each(index))));
    });
}

/// Costs seconds a call.
pub fn calling<'a, R>(name: &str, mut call: impl FnMut() -> R + 'a) -> Contender<'a> {
    Contender::per_item(name, 1, move |count| {
        (0..count).for_each(|_| drop(black_box(call())))
    })
}

/// Costs seconds a call, when a crowd of threads shares the calls.
pub fn crowding<'a, R>(name: &str, call: impl Fn(usize) -> R + Sync + 'a) -> Contender<'a> {
    Contender::per_item(name, 1024 * crowd() as u64, move |count| {
        on_threads(crowd(), |thread| {
            (0..count / crowd() as u64).for_each(|_| drop(black_box(call(thread))))
        });
    })
}

impl Table<'_> {
    /// Every way must give the plain loop's result.
    pub fn jobs<R: PartialEq + Debug>(
        &mut self,
        case: &str,
        ours: &dyn Fn() -> R,
        peers: &[Way<'_, R>],
        plain: &dyn Fn() -> R,
    ) {
        if !case.contains(self.filter) {
            return;
        }
        let expected = plain();
        let checked = |&(name, run): &Way<'_, R>| assert!(run() == expected, "{name}: {case}");
        peers.iter().chain([&("ours", ours)]).for_each(checked);
        let peers = peers
            .iter()
            .map(|&(name, run)| calling(name, run))
            .collect();
        let rows = self.versus(
            case,
            Unit::Microseconds,
            calling("ours", ours),
            peers,
            SLOW_PAIRS,
            Target::None,
        );
        for row in rows {
            let serial = calling("loop", plain).typical();
            row.set_beside(serial, serial / cores() as f64);
        }
    }

    /// For one short operation.
    pub fn operation<'p>(
        &mut self,
        case: &str,
        ours: Contender<'_>,
        peers: impl IntoIterator<Item = Contender<'p>>,
    ) {
        self.versus(
            case,
            Unit::Nanoseconds,
            ours,
            Vec::from_iter(peers),
            SLOW_PAIRS,
            Target::None,
        );
    }

    /// The jobs named `first` and `first: PEER` are timed as the first thing that a process does. Each
    /// other is set beside ten times the cost of a tenth of it.
    pub fn in_fresh_processes(
        &mut self,
        name: &'static str,
        jobs: &[Fresh],
        sizes: &[(&'static str, usize)],
    ) {
        let time = |label: &str, job, size, scale: f64| {
            Contender::new(label, move || scale * fresh_costs(name, job, size)[0])
        };
        let peers = jobs
            .iter()
            .filter_map(|(job, _)| Some(time(job.strip_prefix("first: ")?, *job, 0, 1.0)));
        self.versus(
            "first call in a process",
            Unit::Microseconds,
            time("ours", "first", 0, 1.0),
            peers.collect(),
            SLOW_PAIRS,
            Target::None,
        );
        for &(job, size) in sizes {
            for (index, measure, unit) in [
                (0, "time", Unit::Milliseconds),
                (1, "memory", Unit::Mebibytes),
            ] {
                let cost = |label, size, scale: f64| {
                    Contender::new(label, move || scale * fresh_costs(name, job, size)[index])
                };
                let (case, tenth) = (
                    format!("growth to {size} {job}, {measure}"),
                    cost("ten times a tenth", size / 10, 10.0),
                );
                self.versus(
                    &case,
                    unit,
                    cost("ours", size, 1.0),
                    vec![tenth],
                    3,
                    Target::Ratio(0.5),
                );
            }
        }
    }
}

/// Seconds, and MiB at the peak.
fn fresh_costs(name: &str, job: &str, size: usize) -> [f64; 2] {
    let mut command = Command::new(std::env::current_exe().expect("the program has a path"));
    let output = command
        .args([name, "--fresh", job, &size.to_string()])
        .output()
        .expect("it starts");
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{job}: {}", String::from_utf8_lossy(&output.stderr)))
}

/// The child's side of [`Table::in_fresh_processes`].
pub fn run_fresh(jobs: &[Fresh], name: &str, size: usize) -> Result<()> {
    let (_, job) = jobs
        .iter()
        .find(|job| job.0 == name)
        .context("there is no such job")?;
    let before = status_mib("VmHWM")?;
    let time = seconds(|| job(size));
    println!(
        "[{time}, {}]",
        (status_mib("VmHWM")? - before).max(LEAST_MIB)
    );
    Ok(())
}
