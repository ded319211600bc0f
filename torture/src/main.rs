//! Gives each crate rounds of random work in a child process, which this one disturbs and watches.
//!
//! A seed fixes each round's operations. It cannot fix how the threads interleave.

mod environment;
mod footprint;
mod round;
mod subjects;
mod supervisor;
mod victim;

use clap::{Parser, ValueEnum};
use environment::Environment;
use std::time::Duration;
use subjects::Subject;

#[derive(Parser)]
#[command(bin_name = "cargo xtask torture", about)]
struct Arguments {
    /// Every crate, if none is given.
    #[arg(value_name = "CRATE")]
    only: Option<Subject>,
    /// For each crate, in each environment.
    #[arg(long, default_value_t = 10.0)]
    seconds: f64,
    /// The first round's. Each round has the next number.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    max_threads: u16,
    #[arg(long, default_value = "ordinary")]
    environment: Vec<Environment>,
    /// Run in each environment but the ordinary one. Needs root.
    #[arg(long, conflicts_with = "environment")]
    restricted: bool,
    #[arg(long, hide = true)]
    victim: bool,
    #[arg(long, hide = true)]
    peer: bool,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let subjects = (arguments.only).map_or(Subject::value_variants().to_vec(), |only| vec![only]);
    let environments = match arguments.restricted {
        true => &Environment::value_variants()[1..],
        false => &arguments.environment,
    };
    if arguments.peer {
        return subjects::echo_to_parent();
    }
    if arguments.victim {
        return victim::serve(subjects[0], environments[0], arguments.max_threads.into());
    }
    let time = Duration::try_from_secs_f64(arguments.seconds)?;
    if cfg!(miri) {
        for subject in subjects {
            victim::play_alone(subject, arguments.seed, arguments.max_threads.into());
        }
        return Ok(());
    }
    let mut failures = 0;
    for &environment in environments {
        for &subject in &subjects {
            let title = format!("{:<9} {:<16}", name(subject), name(environment));
            match supervisor::run(subject, environment, time, &arguments) {
                Ok(summary) => println!("{title} {summary}"),
                Err(error) => {
                    println!("{title} FAILED: {error:#}");
                    failures += 1;
                }
            }
        }
    }
    anyhow::ensure!(failures == 0, "{failures} runs failed");
    Ok(())
}

/// As it is on the command line.
fn name(value: impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("none is skipped");
    value.get_name().into()
}
