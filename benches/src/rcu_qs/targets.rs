//! rcu-qs's target table.

use super::peers::{self, Peer};
use super::{BLOCK, Kind, Ours, Scheme, VALUE};
use crate::machine::{beside, status_mib};
use crate::row::{Row, Target, Unit};
use crate::sampling::{Contender, Duel, duel};
use crate::table::{PAIRS, SLOW_PAIRS, Table, child_cost};
use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rcu_qs::{Rcu, Reader, Section};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Barrier;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const WRITE_PERIOD: Duration = Duration::from_millis(1);
const STALL: Duration = Duration::from_secs(10);
const IDLE_THREADS: usize = 1000;
const LEVEL: Target = Target::Ratio(0.95);

fn ours(kind: Kind) -> Peer {
    ("rcu-qs", Box::new(Ours::new(kind)))
}

fn reading((name, scheme): Peer) -> Contender<'static> {
    let scheme = Rc::<dyn Scheme>::from(scheme);
    let read = scheme.clone();
    Contender::per_item(name, BLOCK, move |count| read.read(count)).within(move |sample| {
        let scheme = &*scheme;
        let write = |goes_on: &mut dyn FnMut() -> bool| {
            while goes_on() {
                scheme.store(1);
                sleep(WRITE_PERIOD);
            }
        };
        beside(1, write, sample)
    })
}

/// Times `act` while another thread reads flat out.
fn under_a_reader(
    (name, scheme): Peer,
    act: impl Fn(&dyn Scheme, u64) + 'static,
) -> Contender<'static> {
    let scheme = Rc::<dyn Scheme>::from(scheme);
    let acted_on = scheme.clone();
    Contender::per_item(name, 1, move |count| act(&*acted_on, count))
        .within(move |sample| scheme.with_readers(1, sample))
}

fn storing(peer: Peer) -> Contender<'static> {
    under_a_reader(peer, |scheme, count| scheme.store(count))
}

fn reclaimers() -> Vec<Peer> {
    vec![
        peers::kovan(),
        peers::crossbeam(),
        peers::seize(32),
        peers::seize(1024),
    ]
}

/// A store under a section, against the best of the reclaimers, on this program's allocator.
pub fn stores() -> Vec<Duel> {
    duel(
        &mut storing(ours(Kind::Section)),
        reclaimers().into_iter().map(storing).collect(),
        PAIRS,
    )
}

impl Table<'_> {
    fn reads(&mut self) {
        let urcu = |flavour: Option<peers::Urcu>| Vec::from_iter(flavour.map(peers::Urcu::peer));
        for (case, kind, peers, target) in [
            (
                "Reader, v. a bare load",
                Kind::Reader,
                vec![peers::bare()],
                Target::Ratio(0.834),
            ),
            (
                "Reader, v. liburcu",
                Kind::Reader,
                urcu(peers::qsbr()),
                LEVEL,
            ),
            (
                "Section, v. epochs",
                Kind::Section,
                vec![peers::crossbeam(), peers::seize(32)],
                Target::Ratio(8.0),
            ),
            (
                "Section, v. kovan",
                Kind::Section,
                vec![peers::kovan()],
                Target::Ratio(1.5),
            ),
            (
                "Section, v. liburcu",
                Kind::Section,
                urcu(peers::memb()),
                Target::Ratio(1.0),
            ),
            (
                "read, v. arc-swap",
                Kind::Guard,
                vec![peers::arc_swap(false)],
                Target::Ratio(10.0),
            ),
            (
                "read, v. kovan",
                Kind::Guard,
                vec![peers::kovan()],
                Target::Ratio(1.0),
            ),
            (
                "snapshot, v. arc-swap",
                Kind::Snapshot,
                vec![peers::arc_swap(true)],
                Target::None,
            ),
        ] {
            self.nanoseconds(
                case,
                reading(ours(kind)),
                peers.into_iter().map(reading),
                target,
            );
        }
    }

    fn writes(&mut self) -> Result<()> {
        for (case, kind, peers, least) in [
            (
                "store under guards, v. arc-swap",
                Kind::Guard,
                vec![peers::arc_swap(false)],
                4.0,
            ),
            (
                "store under guards, v. reclaimers",
                Kind::Guard,
                reclaimers(),
                1.5,
            ),
            (
                "store under sections, v. reclaimers",
                Kind::Section,
                reclaimers(),
                1.5,
            ),
            (
                "store under a Reader, v. reclaimers",
                Kind::Reader,
                reclaimers(),
                1.5,
            ),
        ] {
            self.nanoseconds(
                case,
                storing(ours(kind)),
                peers.into_iter().map(storing),
                Target::Ratio(least),
            );
        }
        self.on_mimalloc(
            "store under sections, mimalloc",
            "stores",
            Unit::Nanoseconds,
            Target::None,
        )?;

        // Slots outlast their threads, so each sample has a process to itself.
        let sampled = |name, task| {
            Contender::new(name, move || {
                child_cost(["rcu-qs", task]).expect("the child runs")
            })
        };
        let (among_idle_threads, alone) =
            (sampled("rcu-qs", "crowd"), sampled("with none", "alone"));
        self.versus(
            "store among 1,000 idle threads",
            Unit::Nanoseconds,
            among_idle_threads,
            vec![alone],
            SLOW_PAIRS,
            Target::Ratio(0.5),
        );

        fn deferring(
            name: &str,
            defer: impl Fn(Box<super::Value>) + 'static,
        ) -> Contender<'static> {
            Contender::per_item(name, 1, move |count| {
                (0..count).for_each(|_| defer(black_box(Box::new(VALUE))))
            })
        }
        self.nanoseconds(
            "defer and free",
            deferring("rcu-qs", |old| rcu_qs::defer(move || drop(old))),
            [deferring("crossbeam-epoch", |old| {
                crossbeam_epoch::pin().defer(move || drop(old))
            })],
            Target::Ratio(3.0),
        );
        Ok(())
    }

    fn waits(&mut self) {
        for (case, kind, flavour, least) in [
            (
                "synchronize under sections",
                Kind::Section,
                peers::memb(),
                20.0,
            ),
            (
                "synchronize under a Reader",
                Kind::Reader,
                peers::qsbr(),
                2.0,
            ),
        ] {
            let wait = |_: &dyn Scheme, count| {
                (0..count).for_each(|_| rcu_qs::synchronize().expect("it is not reading"))
            };
            let peer = flavour.map(|urcu| {
                under_a_reader(urcu.peer(), move |_, count| {
                    (0..count).for_each(|_| (urcu.synchronize)())
                })
            });
            self.nanoseconds(
                case,
                under_a_reader(ours(kind), wait),
                peer,
                Target::Ratio(least),
            );
        }
    }
}

/// Seconds a store, under a busy reader.
fn store_among(idle_threads: usize) -> f64 {
    rcu_qs::Startup::new()
        .init()
        .expect("nothing has been set up");
    let meeting = Barrier::new(idle_threads + 1);
    thread::scope(|scope| {
        for _ in 0..idle_threads {
            scope.spawn(|| (drop(Section::new()), meeting.wait(), meeting.wait()));
        }
        meeting.wait();
        // They must all go back to sleep.
        sleep(50 * WRITE_PERIOD);
        let cost = storing(ours(Kind::Section)).typical();
        meeting.wait();
        cost
    })
}

/// The peak resident size, in MiB.
fn stalled(kind: Kind) -> Result<f64> {
    let (cell, inside) = (Rcu::new([0_u8; 1024]), Barrier::new(2));
    let stall = |value: &[u8; 1024]| (inside.wait(), sleep(STALL), assert_eq!(value[0], 0));
    thread::scope(|scope| {
        let reader = scope.spawn(|| match kind {
            Kind::Reader => stall(Reader::new().get(&cell)),
            Kind::Section => stall(Section::new().get(&cell)),
            Kind::Guard => stall(&cell.read()),
            Kind::Snapshot => stall(&cell.snapshot()),
        });
        inside.wait();
        while !reader.is_finished() {
            cell.store([1; 1024]);
        }
    });
    status_mib("VmHWM")
}

/// Seconds from the last reader's leaving to the drop: the worst of several, after long stalls.
fn drop_delay() -> f64 {
    struct Timed(std::sync::mpsc::Sender<Instant>);
    impl Drop for Timed {
        fn drop(&mut self) {
            let _ = self.0.send(Instant::now());
        }
    }
    let (sender, dropped) = std::sync::mpsc::channel();
    let cell = Rcu::new(Timed(sender.clone()));
    let delay = |round: u32| {
        let reads = (cell.read(), round.is_multiple_of(2).then(Section::new));
        cell.store(Timed(sender.clone()));
        sleep((50 + round) * WRITE_PERIOD);
        drop(reads);
        let left = Instant::now();
        dropped
            .recv()
            .expect("the cell holds a sender")
            .saturating_duration_since(left)
    };
    (0..40).map(delay).max().unwrap_or_default().as_secs_f64()
}

/// How often the background thread wakes in three seconds, from just after a burst.
fn idle_wake_ups() -> Result<f64> {
    let wake_ups = || {
        let tasks = std::fs::read_dir("/proc/self/task")?;
        let mut statuses =
            tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
        let status = statuses
            .find(|status| status.starts_with("Name:\trcu-qs"))
            .context("there is no thread")?;
        let count = status
            .lines()
            .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        anyhow::Ok(count.context("there is no count")?.trim().parse::<f64>()?)
    };
    let scheme: &dyn Scheme = &Ours::new(Kind::Section);
    scheme.with_readers(1, || scheme.store(1_000_000));
    sleep(50 * WRITE_PERIOD);
    ensure!(rcu_qs::stats().backlog == 0, "values are still pending");
    let before = wake_ups()?;
    sleep(Duration::from_secs(3));
    Ok(wake_ups()? - before)
}

/// Measures the rows whose case contains `filter`.
pub fn compare(filter: &str) -> Result<Vec<Row>> {
    let mut table = Table::new(filter);
    table.reads();
    table.waits();
    table.writes()?;
    for kind in ["reader", "section", "guard"] {
        table.in_child(
            &format!("a {kind} stalls 10 s"),
            ["rcu-qs", kind],
            Unit::Mebibytes,
            64.0,
        )?;
    }
    table.in_child(
        "drop after the last reader, worst of 40",
        ["rcu-qs", "delay"],
        Unit::Milliseconds,
        50.0,
    )?;
    table.in_child(
        "wake-ups with nothing pending",
        ["rcu-qs", "idle"],
        Unit::Count,
        1.0,
    )?;
    Ok(table.rows)
}

/// Runs a measurement that needs a process to itself.
pub fn child(task: &[String]) -> Result<()> {
    let cost = match (&*task[0], Kind::from_str(&task[0], false)) {
        ("crowd", _) => store_among(IDLE_THREADS),
        ("alone", _) => store_among(0),
        ("delay", _) => drop_delay(),
        ("idle", _) => idle_wake_ups()?,
        (_, Ok(kind)) => stalled(kind)?,
        _ => bail!("unknown task {task:?}"),
    };
    println!("{cost}");
    Ok(())
}
