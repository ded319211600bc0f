//! Samples that are taken between two fresh processes.

use super::{End, LAST};
use crate::machine::core_ids;
use crate::sampling::Contender;
use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const WARM_UP: Duration = Duration::from_millis(30);
pub(super) const SAMPLE: Duration = Duration::from_millis(70);

/// Each is called in its own process.
pub(super) type Ends<E> = [Box<dyn FnOnce() -> E>; 2];

/// Runs each on its core, and returns what they measured.
pub(super) fn between(
    cores: [usize; 2],
    first: impl FnOnce() -> f64,
    second: impl FnOnce() -> f64,
) -> [f64; 2] {
    fn start(core: usize, body: impl FnOnce() -> f64) -> impl FnOnce() -> f64 {
        let (mut reader, mut writer) = std::io::pipe().expect("there are descriptors");
        // SAFETY: no other thread is at work, and the child never returns from here.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let cores = core_ids();
            core_affinity::set_for_current(cores[core % cores.len()]);
            // SAFETY: these take only integers. The alarm ends a child whose peer has failed.
            unsafe {
                libc::alarm(30);
                let _ = catch_unwind(AssertUnwindSafe(|| writer.write_all(&body().to_ne_bytes())));
                libc::_exit(0);
            }
        }
        move || {
            let mut result = [0; 8];
            reader.read_exact(&mut result).expect("the child measures");
            // SAFETY: it may be null.
            unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
            // No sooner, since dropping a peer's end here can close it for the child.
            drop(body);
            f64::from_ne_bytes(result)
        }
    }
    let (first, second) = (start(cores[0], first), start(cores[1], second));
    [first(), second()]
}

/// Calls `step` with rising numbers for one sample, and returns the seconds that each took after warming up.
#[inline(always)]
pub(super) fn timed(mut step: impl FnMut(u32)) -> f64 {
    let (began, mut number, mut warm) = (Instant::now(), 0, None);
    loop {
        let stride = (number / 64).clamp(1, 1024);
        (number..number + stride).for_each(&mut step);
        number += stride;
        match (began.elapsed(), warm) {
            (now, Some((since, first))) if now >= SAMPLE => {
                return Duration::as_secs_f64(&(now - since)) / f64::from(number - first);
            }
            (now, None) if now >= WARM_UP => warm = Some((now, number)),
            _ => {}
        }
    }
}

/// Until the last.
#[inline(always)]
pub(super) fn take_all(end: &mut impl End) {
    for expected in 0.. {
        match end.recv() {
            LAST => return,
            number => assert!(number == expected),
        }
    }
}

/// Seconds a message, one way. The sender's rate is the receiver's, since rings are small beside a sample.
pub(super) fn streaming<E: End>(
    name: &str,
    make: impl Fn() -> Ends<E> + 'static,
) -> Contender<'static> {
    Contender::new(name, move || {
        let [sender, receiver] = make();
        let send = || {
            let mut end = sender();
            end.recv();
            let cost = timed(|number| end.send(number));
            end.send(LAST);
            (end.recv(), cost).1
        };
        between([0, 1], send, || {
            let mut end = receiver();
            end.send(0);
            take_all(&mut end);
            (end.send(0), 0.0).1
        })[0]
    })
}

/// Seconds a round trip.
pub(super) fn bouncing<E: End>(
    name: &str,
    cores: [usize; 2],
    make: impl Fn() -> Ends<E> + 'static,
) -> Contender<'static> {
    Contender::new(name, move || {
        let [client, server] = make();
        let ask = || {
            let mut end = client();
            end.recv();
            let cost = timed(|number| (end.send(number), assert!(end.recv() == number)).0);
            (end.send(LAST), cost).1
        };
        between(cores, ask, || {
            let mut end = server();
            end.send(0);
            while let Some(number) = Some(end.recv()).filter(|&number| number != LAST) {
                end.send(number);
            }
            0.0
        })[0]
    })
}

/// The receiver's share of a core, in percent, with so many messages this far apart.
pub(super) fn trickling<E: End>(
    name: &str,
    count: u32,
    gap: Duration,
    make: impl Fn() -> Ends<E> + 'static,
) -> Contender<'static> {
    Contender::new(name, move || {
        let [sender, receiver] = make();
        let send = || {
            let (mut end, began) = (sender(), Instant::now());
            for number in 0..=count {
                end.send(number);
                while began.elapsed() < gap * number.min(count - 1) + gap {}
            }
            (end.send(LAST), 0.0).1
        };
        between([0, 1], send, || {
            let (mut end, began, cpu) = (receiver(), Instant::now(), cpu_time::ProcessTime::now());
            take_all(&mut end);
            100.0 * cpu.elapsed().div_duration_f64(began.elapsed())
        })[1]
    })
}
