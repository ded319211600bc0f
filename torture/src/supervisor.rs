//! Starts a victim, gives it one seed at a time, and gets in its way.

use crate::environment::Environment;
use crate::footprint::{self, Footprint};
use crate::subjects::Subject;
use crate::{Arguments, name};
use anyhow::{Context, Result, bail};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// A round takes a fraction of a second, or a few under emulation.
const HANG: Duration = Duration::from_secs(120);
const BETWEEN_STALLS: Duration = Duration::from_micros(500);

struct Victim {
    process: Child,
    answers: Receiver<String>,
}

impl Victim {
    fn start(subject: Subject, environment: Environment, max_threads: u16) -> Result<Self> {
        let mut command = testkit::this_program();
        (command.args([
            &name(subject),
            "--victim",
            "--environment",
            &name(environment),
        ]))
        .args(["--max-threads", &max_threads.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0);
        let ignore_signals = move || {
            for &signal in environment.ignored_signals().iter().chain([&libc::SIGUSR1]) {
                // SAFETY: it installs no handler.
                unsafe { libc::signal(signal, libc::SIG_IGN) };
            }
            Ok(())
        };
        // SAFETY: `signal` may be called between `fork` and `exec`.
        let mut process = unsafe { command.pre_exec(ignore_signals) }.spawn()?;
        let output = BufReader::new(process.stdout.take().expect("it is piped"));
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            (output.lines().map_while(Result::ok)).try_for_each(|line| sender.send(line))
        });
        Ok(Self { process, answers })
    }

    /// Returns the bytes on its heap, and how many refusals it has had.
    fn play(&mut self, seed: u64, mut stalls: Option<fastrand::Rng>) -> Result<(u64, u64)> {
        writeln!(self.process.stdin.as_ref().expect("it is piped"), "{seed}")?;
        let began = Instant::now();
        while began.elapsed() < HANG {
            match self.answers.recv_timeout(if stalls.is_some() {
                BETWEEN_STALLS
            } else {
                HANG
            }) {
                Ok(answer) => {
                    let (heap, refusals) = answer.split_once(' ').context("a garbled answer")?;
                    return Ok((heap.parse()?, refusals.parse()?));
                }
                Err(RecvTimeoutError::Timeout) => {
                    stalls.iter_mut().for_each(|rng| self.stall_a_thread(rng))
                }
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("it ended with {}", self.process.wait()?)
                }
            }
        }
        bail!("it made no progress for {HANG:?}")
    }

    /// Its handler sleeps, wherever the thread was, and fails any system call with `EINTR`.
    fn stall_a_thread(&self, rng: &mut fastrand::Rng) {
        let id = self.process.id();
        let tasks = fs::read_dir(format!("/proc/{id}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let tasks =
            Vec::from_iter(tasks.filter_map(|task| task.file_name().to_str()?.parse::<i32>().ok()));
        if let Some(task) = rng.choice(tasks) {
            // SAFETY: the call takes no pointer, and reaches only a thread of that process.
            unsafe { libc::syscall(libc::SYS_tgkill, id, task, libc::SIGUSR1) };
        }
    }

    /// A sanitizer reports its leaks now.
    fn finish(mut self) -> Result<()> {
        let status = self.process.wait()?;
        anyhow::ensure!(status.success(), "it ended with {status}");
        Ok(())
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let group = rustix::process::Pid::from_child(&self.process);
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            let _ = self.process.wait();
        }
    }
}

fn with_burners<R>(count: usize, run: impl FnOnce() -> R) -> R {
    let done = std::sync::OnceLock::new();
    thread::scope(|scope| {
        (0..count).for_each(|_| drop(scope.spawn(|| while done.get().is_none() {})));
        let result = run();
        done.get_or_init(|| ());
        result
    })
}

pub fn run(
    subject: Subject,
    environment: Environment,
    time: Duration,
    arguments: &Arguments,
) -> Result<String> {
    let mut victim = Victim::start(subject, environment, arguments.max_threads)?;
    let (cpus, began) = (thread::available_parallelism()?.get(), Instant::now());
    let (mut footprints, mut refusals) = (Vec::new(), 0);
    while began.elapsed() < time || footprints.len() < subject.scenarios().len() {
        let seed = arguments.seed.wrapping_add(footprints.len() as u64);
        let mut rng = fastrand::Rng::with_seed(!seed);
        let burners = if rng.u8(..6) == 0 {
            rng.usize(1..=cpus)
        } else {
            0
        };
        let stalls = (rng.u8(..3) == 0).then_some(rng);
        let heap;
        (heap, refusals) = with_burners(burners, || victim.play(seed, stalls))
            .with_context(|| format!("in the round with seed {seed}"))?;
        footprints.push(Footprint::of(victim.process.id(), heap)?);
    }
    victim.finish()?;
    let growth = footprint::check(&footprints)?;
    Ok(format!(
        "{:>6} rounds, {refusals:>5} refusals, {growth}",
        footprints.len()
    ))
}
