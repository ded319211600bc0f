//! `cargo xtask loom-check`: runs each crate's models, and then perhaps its seeded faults.

mod models;
mod mutants;
mod orderings;

use anyhow::{Result, ensure};
use models::{Models, Verdict};
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;
use xshell::{Shell, cmd};

/// It is modelled through the crates that use it.
const SUPPORT_CRATE: &str = "cpukit";

#[derive(clap::Args)]
pub struct Arguments {
    /// Every crate, if none is given.
    #[arg(value_name = "CRATE")]
    only: Option<String>,
    /// Also weaken each ordering, leave out each fence and apply each fault in the crate's
    /// mutants.toml, in a scratch copy, and fail unless a model catches every one.
    #[arg(long)]
    mutants: bool,
    /// Apply only one fault in so many. Which ones changes with each commit.
    #[arg(long, value_name = "N", default_value = "1", requires = "mutants")]
    one_in: NonZeroUsize,
}

/// Which of the faults are applied.
#[derive(Clone, Copy)]
struct Sample {
    first: usize,
    step: usize,
}

impl Sample {
    fn new(shell: &Shell, one_in: NonZeroUsize) -> Result<Self> {
        let commit = cmd!(shell, "git rev-parse HEAD").read()?;
        Ok(Self {
            first: usize::from_str_radix(&commit[..6], 16)? % one_in,
            step: one_in.get(),
        })
    }

    fn of<I: Iterator>(self, faults: I) -> Vec<I::Item> {
        faults.skip(self.first).step_by(self.step).collect()
    }
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    let directories = shell.read_dir("crates")?;
    let mut names: Vec<_> = directories
        .iter()
        .filter_map(|path| path.file_name()?.to_str())
        .filter(|&name| name != SUPPORT_CRATE)
        .collect();
    if let Some(only) = &arguments.only {
        ensure!(
            names.contains(&&**only),
            "there is no crate `{only}`; choose from {}",
            names.join(", ")
        );
        names = vec![only];
    }
    for name in names {
        let models = Models::build(shell, name)?;
        // Read even when they are not run, so that a change to the code cannot leave one stale.
        let mutants = mutants::read(shell, name, &models.names)?;
        run_models(name, &models)?;
        if arguments.mutants {
            let scratch = mutants::scratch_copy(shell)?;
            let sample = Sample::new(shell, arguments.one_in)?;
            mutants::run(&scratch, name, &sample.of(mutants.into_iter()))?;
            orderings::run(&scratch, name, sample)?;
        }
    }
    Ok(())
}

/// Returns the results in any order.
fn on_every_cpu<'a, T: Sync, R: Send>(
    tasks: &'a [T],
    run: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let waiting = Mutex::new(tasks.iter());
    let next = || waiting.lock().expect("no runner panics").next();
    let run_some = || Vec::from_iter(std::iter::from_fn(next).map(&run));
    let threads = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        let runners = Vec::from_iter((0..threads).map(|_| scope.spawn(run_some)));
        (runners.into_iter())
            .flat_map(|runner| runner.join().expect("no runner panics"))
            .collect()
    })
}

fn run_models(name: &str, models: &Models) -> Result<()> {
    let began = Instant::now();
    let passed = on_every_cpu(&models.names, |model| {
        let verdict = models.run(model)?;
        match &verdict {
            Verdict::Passed {
                interleavings,
                time,
                ..
            } => {
                let seconds = time.as_secs_f64();
                println!("{name} {model:<72} {interleavings:>9} interleavings {seconds:>6.1} s");
            }
            Verdict::Failed { output } => println!("{name} {model} FAILED\n{output}"),
            Verdict::TimedOut => println!("{name} {model} TIMED OUT"),
        }
        Ok(matches!(verdict, Verdict::Passed { .. }))
    })?;
    let (total, failed) = (
        passed.len(),
        passed.iter().filter(|passed| !**passed).count(),
    );
    ensure!(failed == 0, "{failed} of {name}'s {total} models failed");
    println!(
        "{name}: {total} models passed in {:.0} s",
        began.elapsed().as_secs_f64()
    );
    Ok(())
}
