//! `cargo xtask loom-check`: runs each crate's models, and then perhaps its seeded faults.

mod models;
mod mutants;

use anyhow::{Result, ensure};
use models::{Models, Verdict};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;
use xshell::Shell;

/// It is modelled through the crates that use it.
const SUPPORT_CRATE: &str = "cpukit";

#[derive(clap::Args)]
pub struct Arguments {
    /// Every crate, if none is given.
    #[arg(value_name = "CRATE")]
    only: Option<String>,
    /// Also apply each fault in the crate's mutants.toml to a scratch copy, and fail unless it
    /// compiles and a model catches it.
    #[arg(long)]
    mutants: bool,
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
            mutants::run(shell, name, &mutants)?;
        }
    }
    Ok(())
}

fn run_models(name: &str, models: &Models) -> Result<()> {
    let (began, waiting) = (Instant::now(), Mutex::new(models.names.iter()));
    let next = || waiting.lock().expect("no runner panics").next();
    let run_some = || -> Result<usize> {
        let mut failed = 0;
        while let Some(model) = next() {
            let began = Instant::now();
            let verdict = models.run(model)?;
            let seconds = began.elapsed().as_secs_f64();
            failed += usize::from(!matches!(verdict, Verdict::Passed { .. }));
            match verdict {
                Verdict::Passed { interleavings } => {
                    println!(
                        "{name} {model:<72} {interleavings:>9} interleavings {seconds:>6.1} s"
                    );
                }
                Verdict::Failed { output } => println!("{name} {model} FAILED\n{output}"),
                Verdict::TimedOut => println!("{name} {model} TIMED OUT after {seconds:.0} s"),
            }
        }
        Ok(failed)
    };
    let threads = thread::available_parallelism()?.get();
    let failed: usize = thread::scope(|scope| {
        let runners: Vec<_> = (0..threads).map(|_| scope.spawn(run_some)).collect();
        runners
            .into_iter()
            .map(|runner| runner.join().expect("no runner panics"))
            .sum::<Result<_>>()
    })?;
    let total = models.names.len();
    ensure!(failed == 0, "{failed} of {name}'s {total} models failed");
    println!(
        "{name}: {total} models passed in {:.0} s",
        began.elapsed().as_secs_f64()
    );
    Ok(())
}
