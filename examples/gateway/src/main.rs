//! An encrypting packet gateway, the job that padata was invented for. It starts a peer process that sends it
//! packets, and checks the order and content of what comes back.

#![forbid(unsafe_code)]

mod five;
mod packet;
mod peer;
mod traffic;
mod usual;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use packet::{Secret, Tables};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

const REKEY_PERIOD: Duration = Duration::from_millis(10);
const MIB: f64 = (1 << 20) as f64;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, ValueEnum)]
enum Parts {
    /// vnet-ldc, pageref, mtjob, padata and rcu-qs.
    Five,
    /// A Unix socket, vectors, crossbeam channels and arc-swap.
    Usual,
}

/// Encrypts packets from another process in parallel and in order, while keys and routes change.
#[derive(Parser)]
struct Arguments {
    /// Sends this file once, instead of generated traffic.
    file: Option<PathBuf>,
    /// Bytes in each packet.
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u16).range(1..=60_000))]
    size: u16,
    /// Of generated traffic.
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// What to build it from.
    #[arg(long, value_enum, default_value = "five")]
    parts: Parts,
    #[arg(long, hide = true)]
    peer: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// What a gateway did.
struct Run {
    peer: Child,
    /// How many packets it passed.
    passed: Result<u64>,
    rekeying: Rekeying,
}

struct Rekeying {
    count: u32,
    /// In bytes: after the first second, and at the end.
    resident: [usize; 2],
}

/// Gives `store` new tables every period, until `traffic` returns.
fn while_rekeying<R>(
    secret: &Secret,
    store: impl Fn(Tables) + Send,
    traffic: impl FnOnce() -> R,
) -> (R, Rekeying) {
    let resident = || memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem);
    let (running, stopped) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let rekeyer = scope.spawn(move || {
            let (mut count, mut warm) = (0, None);
            while stopped.recv_timeout(REKEY_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
                count += 1;
                store(Tables::new(secret, count));
                warm = warm
                    .or_else(|| (count * REKEY_PERIOD >= Duration::from_secs(1)).then(resident));
            }
            let last = resident();
            let resident = [warm.unwrap_or(last), last];
            Rekeying { count, resident }
        });
        let result = traffic();
        drop(running);
        (result, rekeyer.join().expect("it does not panic"))
    })
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    // Here too, so that a bad file is reported once and plainly.
    let traffic = traffic::Traffic::new(&arguments)?;
    if arguments.peer {
        let report = match arguments.parts {
            Parts::Five => peer::run(five::link()?, traffic, &arguments),
            Parts::Usual => peer::run(usual::link()?, traffic, &arguments),
        };
        return Ok(serde_json::to_writer(std::io::stdout(), &report?)?);
    }

    ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Relaxed))?;
    let mut secret = Secret::default();
    getrandom::fill(&mut secret).map_err(anyhow::Error::msg)?;
    let mut command = Command::new(std::env::current_exe()?);
    // In a group of its own, the peer hears of Ctrl-C only from the gateway.
    command
        .arg("--peer")
        .args(std::env::args_os().skip(1))
        .process_group(0)
        .stdout(Stdio::piped());
    let Run {
        peer,
        passed,
        rekeying,
    } = match arguments.parts {
        Parts::Five => five::run(command, &secret)?,
        Parts::Usual => usual::run(command, &secret)?,
    };

    let output = peer.wait_with_output()?;
    ensure!(
        output.status.success(),
        "the peer ended early, with {}",
        output.status
    );
    let report: peer::Report =
        serde_json::from_slice(&output.stdout).context("the peer gave no report")?;
    let expected = if IS_INTERRUPTED.load(Relaxed) {
        passed?
    } else {
        passed.map(|_| report.sent)?
    };
    ensure!(
        report.verified == expected,
        "{} of {expected} packets came back",
        report.verified
    );

    let [warm, last] = rekeying.resident.map(|bytes| bytes as f64 / MIB);
    println!(
        "{:.0} packets a second, {:.2} Gbit/s",
        report.verified as f64 / report.seconds,
        report.bytes as f64 * 8e-9 / report.seconds
    );
    println!(
        "{} packets and {} bytes verified in order, under {} keys",
        report.verified,
        report.bytes,
        rekeying.count + 1
    );
    println!(
        "round trip at full load: median {} µs, 99th percentile {} µs",
        report.micros[0], report.micros[1]
    );
    println!("gateway's memory: {warm:.1} MiB when warm, {last:.1} MiB at the end");
    Ok(())
}
