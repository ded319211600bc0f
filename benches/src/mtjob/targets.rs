//! mtjob's target table.

use super::peers::{self, Measure, contender};
use super::{Load, memory};
use crate::machine::{cores, seconds};
use crate::row::{Row, Target, Unit};
use crate::sampling::Contender;
use crate::table::{PAIRS, Table};
use anyhow::Result;
use cpu_time::ProcessTime;
use mtjob::{Job, Pool};
use std::sync::{Arc, Barrier};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const SAMPLE: Duration = Duration::from_millis(30);
const PERIOD: Duration = Duration::from_millis(1);
const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;

/// Seconds a job, with each starting as the last one ends.
fn back_to_back(job: &mut dyn FnMut()) -> f64 {
    // Lets the last contender's threads stop spinning.
    sleep(2 * PERIOD);
    let (began, mut count) = (Instant::now(), 0);
    while began.elapsed() < SAMPLE / 6 {
        job();
        count += 6;
    }
    let count = ((count as f64 * (SAMPLE / 6).div_duration_f64(began.elapsed())) as u32).max(1);
    seconds(|| (0..count).for_each(|_| job())) / f64::from(count)
}

/// CPU seconds a job, over the whole process, with one job each period.
fn cpu_time_a_period(job: &mut dyn FnMut()) -> f64 {
    const JOBS: u32 = 100;
    sleep(2 * PERIOD);
    let (began, cpu) = (Instant::now(), ProcessTime::now());
    for count in 1..=JOBS {
        job();
        sleep((began + count * PERIOD).saturating_duration_since(Instant::now()));
    }
    cpu.elapsed().as_secs_f64() / f64::from(JOBS)
}

/// Seconds a job, with the threads asleep before each.
fn after_a_pause(job: &mut dyn FnMut()) -> f64 {
    let paused = |_| {
        sleep(PERIOD);
        seconds(&mut *job)
    };
    crate::sampling::quantile((0..40).map(paused), 0.5)
}

fn ours(load: &Load, measure: Measure) -> Contender<'_> {
    contender("mtjob", load, measure, || load.on_mtjob())
}

fn plain_loop(load: &Load) -> Contender<'_> {
    contender("loop", load, back_to_back, || load.run(load.range()))
}

impl Table<'_> {
    fn wall_time(&mut self, case: &str, load: &Load, peers: Vec<Contender<'_>>, target: Target) {
        let ours = ours(load, back_to_back);
        for row in self.versus(case, Unit::Microseconds, ours, peers, PAIRS, target) {
            let serial = plain_loop(load).typical();
            row.set_beside(serial, serial / cores() as f64);
        }
    }

    fn small_jobs(&mut self) {
        for (micros, near, far) in [(1, 15.0, 10.0), (6, 5.0, 3.5)] {
            let load = &Load::even(micros * MICROSECOND);
            let target = Target::RatioByRegime { near, far };
            self.wall_time(
                &format!("{micros} µs, v. rayon"),
                load,
                peers::rayon(load, back_to_back),
                target,
            );
            let mut quick = peers::micropool(load, back_to_back);
            quick.extend(peers::tbb(load, back_to_back));
            self.wall_time(
                &format!("{micros} µs, v. micropool and oneTBB"),
                load,
                quick,
                Target::Ratio(1.0),
            );
            let spinning = peers::forkunion(load, back_to_back);
            self.wall_time(
                &format!("{micros} µs, v. forkunion"),
                load,
                spinning,
                Target::None,
            );
            let (ours, mut sleeping) = (
                ours(load, after_a_pause),
                peers::micropool(load, after_a_pause),
            );
            sleeping.extend(peers::rayon(load, after_a_pause));
            sleeping.extend(peers::tbb(load, after_a_pause));
            let case = format!("{micros} µs, after a pause");
            self.versus(
                &case,
                Unit::Microseconds,
                ours,
                sleeping,
                PAIRS,
                Target::None,
            );
        }
    }

    fn large_jobs(&mut self) {
        let sizes = [
            ("100 µs", 100 * MICROSECOND),
            ("1 ms", MILLISECOND),
            ("10 ms", 10 * MILLISECOND),
            ("100 ms", 100 * MILLISECOND),
        ];
        for (size, nanos) in sizes {
            for (shape, load) in [("even", Load::even(nanos)), ("skewed", Load::skewed(nanos))] {
                let peers = peers::all(&load, back_to_back);
                self.wall_time(
                    &format!("{size}, {shape}"),
                    &load,
                    peers,
                    Target::Ratio(0.95),
                );
            }
        }
    }

    fn periodic_job(&mut self) {
        let load = &Load::even(80 * MICROSECOND);
        let (ours, peers) = (
            ours(load, cpu_time_a_period),
            peers::all(load, cpu_time_a_period),
        );
        let case = "80 µs every ms, CPU time";
        self.versus(
            case,
            Unit::Microseconds,
            ours,
            peers,
            PAIRS,
            Target::Ratio(1.0),
        );
    }

    fn blocked_pools(&mut self) -> Result<()> {
        let rayon = Arc::new(
            rayon::ThreadPoolBuilder::new()
                .num_threads(cores())
                .build()?,
        );
        let pool = Pool::new(rayon.clone());
        // Both pools' threads, the caller of the job that holds the private ones, and this thread.
        let held = Arc::new(Barrier::new(2 * cores() + 1));

        let block = {
            let held = held.clone();
            move || _ = (held.wait(), held.wait())
        };
        thread::scope(|scope| {
            scope.spawn(|| Job::new(0..cores()).run(|_| block()));
            let block = block.clone();
            rayon.spawn_broadcast(move |_| block());
            held.wait();
            for micros in [1, 6] {
                let load = &Load::even(micros * MICROSECOND);
                let on_rayon = || {
                    Job::new(load.range())
                        .on(&pool)
                        .run(|items| load.run(items))
                };
                for (kind, ours) in [
                    ("private", ours(load, back_to_back)),
                    (
                        "application's",
                        contender("mtjob", load, back_to_back, on_rayon),
                    ),
                ] {
                    let case = format!("{micros} µs, {kind} pool blocked");
                    self.versus(
                        &case,
                        Unit::Microseconds,
                        ours,
                        vec![plain_loop(load)],
                        PAIRS,
                        Target::Ratio(0.5),
                    );
                }
            }
            held.wait();
        });
        Ok(())
    }
}

/// Measures the rows whose case contains `filter`.
pub fn compare(filter: &str) -> Result<Vec<Row>> {
    let mut table = Table::new(filter);
    table.small_jobs();
    table.large_jobs();
    table.periodic_job();
    table.blocked_pools()?;
    memory::compare(&mut table);

    Ok(table.rows)
}
