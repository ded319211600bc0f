//! What the crates' tests share.

#![expect(
    missing_docs,
    missing_debug_implementations,
    reason = "only tests use it"
)]

#[cfg(target_os = "linux")]
pub mod linux;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use wait_timeout::ChildExt;

/// Far longer than anything takes, so that a hang fails instead of blocking the run.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for something that must not happen to have happened.
pub const A_MOMENT: Duration = Duration::from_millis(30);

/// Under the emulator that `TESTKIT_RUNNER` names, if it is set.
pub fn this_program() -> Command {
    let runner = std::env::var("TESTKIT_RUNNER").unwrap_or_default();
    let mut words = runner
        .split_whitespace()
        .map(Into::into)
        .chain([std::env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// Runs the calling test again in a process of its own, and calls `test` there.
pub fn in_own_process(test: impl FnOnce()) {
    const CHILD: &str = "TESTKIT_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return test();
    }
    let (this, log) = (
        std::thread::current(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let mut child = this_program()
        .args([
            "--exact",
            "--include-ignored",
            "--nocapture",
            this.name().unwrap(),
        ])
        .env(CHILD, "")
        .stdout(log.as_file().try_clone().unwrap())
        .stderr(log.as_file().try_clone().unwrap())
        .spawn()
        .unwrap();
    if child.wait_timeout(2 * PATIENCE).unwrap().is_none() {
        child.kill().unwrap();
    }
    let (status, output) = (child.wait().unwrap(), std::fs::read_to_string(log).unwrap());
    assert!(
        status.success() && output.contains("ok. 1 passed"),
        "{status}\n{output}"
    );
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn spin(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {}
}

/// The message of the panic that `run` must raise.
#[track_caller]
pub fn panic_of<R>(run: impl FnOnce() -> R) -> String {
    let Err(payload) = catch_unwind(AssertUnwindSafe(run)) else {
        panic!("nothing panicked")
    };
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    text.or_else(|| payload.downcast_ref::<String>().cloned())
        .expect("a text payload")
}

/// Panics without printing.
pub fn raise(message: impl ToString) -> ! {
    std::panic::resume_unwind(Box::new(message.to_string()))
}

/// Blocks threads until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn pass(&self) {
        let (open, _) = self
            .0
            .1
            .wait_timeout_while(self.0.0.lock().unwrap(), PATIENCE, |open| !*open)
            .unwrap();
        assert!(*open, "the gate never opened");
    }
}

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Returns the new count.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn subtract(&self) {
        self.0.fetch_sub(1, SeqCst);
    }

    pub fn raise_to(&self, value: usize) {
        self.0.fetch_max(value, SeqCst);
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Counts the drops of each value that it makes.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Vec<u32>>>);

pub struct Tracked {
    pub value: u64,
    entry: usize,
    ledger: Ledger,
}

impl Ledger {
    pub fn track(&self, value: u64) -> Tracked {
        let mut drops = self.0.lock().unwrap();
        drops.push(0);
        Tracked {
            value,
            entry: drops.len() - 1,
            ledger: self.clone(),
        }
    }

    pub fn made(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn each_dropped_once(&self) -> bool {
        self.0.lock().unwrap().iter().all(|&drops| drops == 1)
    }
}

impl Tracked {
    /// A new tracked value with the same number.
    pub fn successor(self) -> Self {
        self.ledger.track(self.value)
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.ledger.0.lock().unwrap()[self.entry] += 1;
    }
}

/// Panics with this message when dropped.
pub struct Bomb(pub &'static str);

impl Drop for Bomb {
    fn drop(&mut self) {
        raise(self.0);
    }
}
