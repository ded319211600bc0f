//! Peak memory and idle CPU time. Each case runs in a process of its own.

use crate::machine::status_mib;
use crate::work::Check;
use anyhow::Result;
use cpu_time::ProcessTime;
use padata::{IteratorExt, Pipeline};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

const IDLE_TIME: Duration = Duration::from_secs(3);

/// Runs the items through a stream and then an iterator. Every byte of each output is written.
fn peak_with_outputs(
    count: u64,
    bytes: usize,
    stalled: Option<u64>,
    sink_time: Duration,
) -> Result<f64> {
    let map = move |n: u64| {
        if stalled == Some(n) {
            sleep(Duration::from_millis(200));
        }
        vec![n | 1 << 63; bytes / 8]
    };
    let sink = move |check: &mut Check, output: Vec<u64>| {
        if !sink_time.is_zero() {
            sleep(sink_time);
        }
        check.accept(output[output.len() - 1]);
    };
    let mut stream = Pipeline::new(map).fold(Check::default(), sink);
    (0..count).try_for_each(|n| stream.submit(n))?;
    stream.finish()?.expect(count);

    let mut check = Check::default();
    (0..count)
        .ordered_map(map)
        .for_each(|output| sink(&mut check, output));
    check.expect(count);
    status_mib("VmHWM")
}

/// The stall comes late, when the window has had time to grow.
pub(super) fn one_stalled_item() -> Result<f64> {
    peak_with_outputs(1_000_000, 4 << 10, Some(500_000), Duration::ZERO)
}

pub(super) fn slow_sink() -> Result<f64> {
    peak_with_outputs(1_000, 1 << 20, None, Duration::from_millis(1))
}

/// Percent of a core, from the end of a burst, with a stream open and an iterator's source blocked.
pub(super) fn idle() -> Result<f64> {
    const BURST: u64 = 100_000;
    let mut stream = Pipeline::new(|n: u64| n).fold(Check::default(), Check::accept);
    (0..BURST).try_for_each(|n| stream.submit(n))?;
    let (_still_open, blocked) = mpsc::channel();
    let mut results = (0..BURST).chain(blocked).ordered_map(|n| n);
    Check::of(results.by_ref().take(BURST as usize)).expect(BURST);

    let began = ProcessTime::now();
    anyhow::ensure!(
        results.next_timeout(IDLE_TIME).is_err(),
        "the source was not blocked"
    );
    let used = began.elapsed();
    stream.finish()?.expect(BURST);
    Ok(100.0 * used.div_duration_f64(IDLE_TIME))
}
