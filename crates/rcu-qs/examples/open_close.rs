//! Opens and closes descriptors in a table, to show what reporting quiescent states too often costs.
//!
//! Closed files are freed as a kernel frees them: a thread starts a grace period for all that it has
//! closed as soon as its last one ends. So frequent reports mean short grace periods and small
//! batches, and each visit to the shared allocator serves fewer files. Linux 3.16 met this, as
//! Jonathan Corbet tells in "RCU, cond_resched(), and performance regressions" (LWN.net, 2014).

use clap::Parser;
use rcu_qs::{GracePeriod, Reader, Section};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

const FILES_A_THREAD: usize = 1 << 17;
const DESCRIPTORS: usize = 64;
const CLOSED: usize = usize::MAX;
/// A thread looks at its grace period once in so many calls, as a kernel does at its tick.
const CALLS_A_TICK: usize = 16;
/// Once in so many calls, a thread looks up one of its neighbour's descriptors.
const CALLS_A_PEEK: usize = 1024;
const REFILL: usize = 1024;

/// Prints throughput, batch size and grace-period latency for each way of reporting.
#[derive(Parser)]
struct Arguments {
    /// For each row.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(10..1 << 32))]
    milliseconds: u64,
    /// How long a grace period waits before it flags or interrupts readers.
    #[arg(long, default_value_t = 200)]
    overdue_microseconds: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Reporting {
    Always,
    Every256,
    WhenFlagged,
    Sections,
}

/// The file that each descriptor names.
#[repr(align(128))]
struct Table([AtomicUsize; DESCRIPTORS]);

struct Kernel {
    tables: Vec<Table>,
    /// By file. One that was found in a table must stay allocated for the rest of that read.
    allocated: Vec<AtomicBool>,
    free: Mutex<Vec<usize>>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    files: usize,
    batches: usize,
    waited: Duration,
}

/// One thread's files: to be opened, closed, and waiting for its grace period.
struct Files<'a> {
    kernel: &'a Kernel,
    spare: Vec<usize>,
    closed: Vec<usize>,
    waiting: Vec<usize>,
    grace_period: (GracePeriod, Instant),
    totals: Totals,
}

impl Files<'_> {
    fn allocate(&mut self) -> Option<usize> {
        if self.spare.is_empty() {
            let mut free = self.kernel.free.lock().expect("no thread panics");
            let kept = free.len().saturating_sub(REFILL);
            self.spare.extend(free.drain(kept..));
        }
        (self.spare.pop()).inspect(|&file| self.kernel.allocated[file].store(true, Relaxed))
    }

    fn tick(&mut self) {
        if !self.grace_period.0.is_over() {
            return;
        }
        let now = Instant::now();
        self.totals.files += self.waiting.len();
        self.totals.batches += 1;
        self.totals.waited += now - self.grace_period.1;
        (self.waiting.iter()).for_each(|&file| self.kernel.allocated[file].store(false, Relaxed));
        (self.kernel.free.lock().expect("no thread panics")).append(&mut self.waiting);
        std::mem::swap(&mut self.closed, &mut self.waiting);
        self.grace_period = (GracePeriod::start(), now);
    }
}

fn open_and_close(kernel: &Kernel, thread: usize, reporting: Reporting, until: Instant) -> Totals {
    let [own, neighbours] =
        [thread, thread + 1].map(|at| &kernel.tables[at % kernel.tables.len()].0);
    let mut reader = (reporting != Reporting::Sections).then(Reader::new);
    let mut files = Files {
        kernel,
        spare: Vec::new(),
        closed: Vec::new(),
        waiting: Vec::new(),
        grace_period: (GracePeriod::start(), Instant::now()),
        totals: Totals::default(),
    };
    for call in (0..).take_while(|call| call % 4096 != 0 || Instant::now() < until) {
        let descriptor = call % DESCRIPTORS;
        if let Some(file) = files.allocate() {
            let old = own[descriptor].load(Relaxed);
            own[descriptor].store(file, Release);
            files.closed.extend((old != CLOSED).then_some(old));
        }

        let section = reader.is_none().then(Section::new);
        let table = if call % CALLS_A_PEEK == 0 {
            neighbours
        } else {
            own
        };
        let file = table[descriptor].load(Acquire);
        assert!(
            file == CLOSED || kernel.allocated[file].load(Relaxed),
            "a file was freed under a reader"
        );
        drop(section);

        match (&mut reader, reporting) {
            (Some(reader), Reporting::Always) => reader.report_quiescent(),
            (Some(reader), Reporting::Every256) if call % 256 == 0 => reader.report_quiescent(),
            (Some(reader), Reporting::WhenFlagged) => reader.quiescent(),
            _ => {}
        }
        // A thread that reads in sections shows each new epoch, so its grace periods are as short.
        if call % CALLS_A_TICK == 0 {
            files.tick();
        }
    }
    files.totals
}

fn run(reporting: Reporting, threads: usize, time: Duration) -> Totals {
    let kernel = &Kernel {
        tables: Vec::from_iter(
            (0..threads).map(|_| Table([CLOSED; DESCRIPTORS].map(AtomicUsize::new))),
        ),
        allocated: Vec::from_iter((0..threads * FILES_A_THREAD).map(|_| false.into())),
        free: Mutex::new((0..threads * FILES_A_THREAD).collect()),
    };
    let until = Instant::now() + time;
    thread::scope(|scope| {
        let start = |thread| scope.spawn(move || open_and_close(kernel, thread, reporting, until));
        let totals = Vec::from_iter((0..threads).map(start)).into_iter();
        totals
            .map(|thread| thread.join().expect("no thread panics"))
            .fold(Totals::default(), |a, b| Totals {
                files: a.files + b.files,
                batches: a.batches + b.batches,
                waited: a.waited + b.waited,
            })
    })
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let (threads, time) = (
        thread::available_parallelism()?.get(),
        Duration::from_millis(arguments.milliseconds),
    );
    rcu_qs::Startup::new().init()?;
    rcu_qs::set_overdue(Duration::from_micros(arguments.overdue_microseconds));
    println!(
        "{threads} threads\n\nreporting          M closes/s   files a batch   µs a grace period"
    );
    for (name, reporting) in [
        ("always", Reporting::Always),
        ("every 256 calls", Reporting::Every256),
        ("when flagged", Reporting::WhenFlagged),
        ("read sections", Reporting::Sections),
    ] {
        let Totals {
            files,
            batches,
            waited,
        } = run(reporting, threads, time);
        let rate = files as f64 / time.as_secs_f64() / 1e6;
        let [size, latency] =
            [files as f64, waited.as_secs_f64() * 1e6].map(|total| total / batches as f64);
        println!("{name:<16} {rate:>12.1} {size:>15.0} {latency:>19.1}");
    }
    Ok(())
}

#[test]
fn rarer_reports_make_larger_batches() {
    let batch_size = |reporting| {
        let totals = run(reporting, 1, Duration::from_millis(200));
        totals.files / totals.batches
    };
    assert!(batch_size(Reporting::Always) <= CALLS_A_TICK);
    assert!(batch_size(Reporting::Every256) > 128);
}
