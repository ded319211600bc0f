//! Messages arrive whole, once and in order, and a peer's death ends a prefix of them.

use super::{check_pattern, pattern};
use crate::round::{Round, Scenario};
use std::io::IoSlice;
use std::os::fd::AsFd;

use std::thread;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vnet_ldc::{Builder, Device, Error, Event, Frame, Port, Receiver, Result, Sender, Wait};

pub const SCENARIOS: &[Scenario] = &[
    between_threads,
    on_one_thread,
    kill_a_peer,
    through_a_device,
    as_a_stream,
];

const MESSAGES: usize = 40_000;
const LARGEST: usize = 4096;

/// Both ends work out each message from its number.
#[derive(Clone, Copy)]
struct Script {
    seed: u64,
    largest: usize,
    count: usize,
}

impl Script {
    fn new(round: &mut Round, share: usize) -> Self {
        let largest = round.size(LARGEST);
        Self {
            seed: round.rng.u64(..),
            largest,
            count: round.size(MESSAGES / share / (1 + largest / 256)),
        }
    }

    fn len(self, number: usize) -> usize {
        fastrand::Rng::with_seed(self.seed ^ number as u64).usize(..=self.largest)
    }

    fn message(self, number: usize) -> Vec<u8> {
        Vec::from_iter(pattern(self.seed as u8, number).take(self.len(number)))
    }

    fn check(self, number: usize, message: &[u8]) {
        assert_eq!(message.len(), self.len(number));
        check_pattern(message, self.seed as u8, number);
    }

    fn send(self, round: &mut Round, sender: &mut Sender, number: usize, wait: Wait) -> Result<()> {
        let message = self.message(number);
        round.pace.dawdle(self.seed + number as u64 / 2);
        match round.rng.u8(..) {
            0 if !round.is_scarce() => {
                sender.send_frame(Frame::new(&message).fds(&[std::io::stderr().as_fd()]), wait)
            }
            1 => sender.send_frame(Frame::new(&message).ask_for_ack(), wait),
            2..20 => {
                let mut slot = sender.reserve(message.len(), wait)?;
                slot.copy_from_slice(&message);
                slot.send(message.len())
            }
            20..40 => {
                let (front, back) = message.split_at(message.len() / 3);
                sender.send_frame(Frame::vectored(&[front, back].map(IoSlice::new)), wait)
            }
            _ => sender.send_batch(&[message], wait).map(drop),
        }
    }

    fn send_all(self, round: &mut Round, sender: &mut Sender) -> Result<()> {
        (0..self.count).try_for_each(|number| self.send(round, sender, number, Wait::Forever))
    }

    /// Returns how many came before the end.
    fn receive_all(self, round: &mut Round, receiver: &mut Receiver) -> usize {
        let (mut number, mut kept) = (0, None);
        loop {
            round.pace.dawdle(round.rng.u64(..));
            let wait = if round.one_in(8) {
                Wait::For(Duration::from_micros(20))
            } else {
                Wait::Forever
            };
            match receiver.message(wait) {
                Ok(message) if round.one_in(16) => {
                    let earlier = kept.replace((number, message.keep()));
                    earlier.inspect(|(number, message)| self.check(*number, &message.to_vec()));
                }
                Ok(mut message) => self.check(number, message.bytes()),
                Err(Error::TimedOut) => continue,
                Err(Error::Closed | Error::Refused) => return number,
                Err(error) => return (round.granted(Err::<(), _>(error)), number).1,
            }
            number += 1;
        }
    }
}

fn builder(round: &mut Round) -> Builder {
    let builder = Port::builder()
        .max_message(LARGEST)
        .ring_size(2 * LARGEST + round.size(1 << 18));
    builder.receive_buffers(if round.one_in(3) { round.size(32) } else { 0 })
}

/// Both have finished the handshake.
fn pair(round: &mut Round) -> Option<(Port, Port)> {
    let pair = builder(round).pair().and_then(|(mut near, far)| {
        near.limits(Wait::Never)?;
        near.halves().1.limits(Wait::Never)?;
        Ok((near, far))
    });
    round.granted(pair)
}

/// Sends the script from another thread, while this one checks what comes. Returns how much did.
fn pass(
    round: &mut Round,
    script: Script,
    mut sender: Sender,
    mut receiver: Receiver,
) -> Option<(usize, Result<()>)> {
    let mut sending = round.fork();
    let sending = round.granted(
        thread::Builder::new().spawn(move || script.send_all(&mut sending, &mut sender)),
    )?;
    let received = script.receive_all(round, &mut receiver);
    drop(receiver);
    Some((received, sending.join().unwrap()))
}

fn between_threads(round: &mut Round) {
    let pairs = round.threads.div_ceil(4);
    round.together(pairs, |round, _| {
        let (Some((near, far)), script) = (pair(round), Script::new(round, pairs)) else {
            return;
        };
        let ((sender, _near), (_far, receiver)) = (near.split(), far.split());
        if let Some((received, sent)) = pass(round, script, sender, receiver) {
            assert_eq!((received, sent.unwrap()), (script.count, ()));
        }
    });
}

fn on_one_thread(round: &mut Round) {
    let (Some((mut near, mut far)), script) = (pair(round), Script::new(round, 1)) else {
        return;
    };
    let (mut sent, mut received) = (0, 0);
    while received < script.count {
        let before = sent + received;
        for _ in 0..(1 + round.size(500)).min(script.count - sent) {
            match script.send(round, near.halves().0, sent, Wait::Never) {
                Err(Error::WouldBlock) => break,
                outcome => (outcome.unwrap(), sent += 1).1,
            }
        }
        let check = |mut message: vnet_ldc::Message<'_>| {
            (script.check(received, message.bytes()), received += 1).1
        };
        far.poll(1 + round.size(500), check).unwrap();

        assert!(sent + received > before, "neither end can move");
    }
}

pub fn echo_to_parent() -> anyhow::Result<()> {
    let (mut sender, mut receiver) = Port::from_parent()?.split();
    while let Ok(mut message) = receiver.message(Wait::Forever) {
        if sender.send(message.bytes()).is_err() {
            break;
        }
    }
    Ok(())
}

fn kill_a_peer(round: &mut Round) {
    let peers = round.threads.div_ceil(32);
    round.together(peers, |round, _| {
        let mut command = testkit::this_program();
        command.arg("--peer").stderr(std::process::Stdio::null());
        let spawned = builder(round).spawn(&mut command);
        let (Some((port, mut peer)), script) = (round.granted(spawned), Script::new(round, peers))
        else {
            return;
        };
        let (lifetime, kills) = (
            Duration::from_micros(round.size(30_000) as u64),
            !round.one_in(4),
        );
        let (sender, receiver) = port.split();
        let passed = thread::scope(|scope| {
            let kill = || kills.then(|| (thread::sleep(lifetime), peer.kill().unwrap()));
            round.granted(thread::Builder::new().spawn_scoped(scope, kill));
            pass(round, script, sender, receiver)
        });
        peer.wait().unwrap();
        match passed {
            Some((received, Ok(()))) if !kills && !round.is_scarce() => {
                assert_eq!(received, script.count)
            }
            Some((received, Ok(()))) => assert!(received <= script.count),
            Some((_, Err(Error::Closed | Error::Refused))) => assert!(kills || round.is_scarce()),
            Some((_, sent)) => drop(round.granted(sent)),
            None => {}
        }
    });
}

fn through_a_device(round: &mut Round) {
    let Some(directory) = round.granted(tempfile::tempdir()) else {
        return;
    };
    let (path, clients) = (directory.path().join("socket"), round.threads.div_ceil(4));
    let set_up = |round: &mut Round| -> Result<_> {
        let (mut device, (stop, stopped)) =
            (Device::new()?, std::os::unix::net::UnixStream::pair()?);
        device.listen(builder(round).bind(&path)?)?;
        device.watch(&stopped, 0)?;
        device.set_budget(round.size(256));
        device.set_queue_limit(usize::MAX / 2);
        Ok((device, stop, stopped))
    };
    let set_up = set_up(round);
    let (Some((mut device, stop, stopped)), serving) = (round.granted(set_up), round.fork()) else {
        return;
    };
    let serve = move || {
        let (mut goes_on, _stopped) = (true, stopped);
        while goes_on {
            let polled = device.poll(Wait::Forever, |outbox, event| match event {
                Event::Message(port, mut message) => drop(outbox.send(port, message.bytes())),
                Event::Readable(_) => goes_on = false,
                _ => {}
            });
            // Its clients then learn that it has gone.
            goes_on &= serving.granted(polled).is_some();
        }
    };
    let Some(server) = round.granted(thread::Builder::new().spawn(serve)) else {
        return;
    };
    round.together(clients, |round, _| {
        let port = match builder(round).connect(&path) {
            Err(Error::Closed) if round.is_scarce() => None,
            port => round.granted(port),
        };
        let (Some(port), script) = (port, Script::new(round, clients)) else {
            return;
        };
        let (sender, receiver) = port.split();
        if let Some((received, sent)) =
            pass(round, script, sender, receiver).filter(|_| !round.is_scarce())
        {
            assert_eq!((received, sent.unwrap()), (script.count, ()));
        }
    });
    drop(stop);
    server.join().unwrap();
}

fn as_a_stream(round: &mut Round) {
    // tokio panics if its own thread-local is gone, as it is at a thread's exit.
    let is_too_late =
        tokio::runtime::Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
    let runtime = (!is_too_late).then(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
    });
    let (Some(runtime), Some((near, far))) =
        (runtime.and_then(|built| round.granted(built)), pair(round))
    else {
        return;
    };
    let (bytes, piece) = (
        Vec::from_iter(pattern(7, 0).take(round.size(1 << 20))),
        16 + round.size(9999),
    );
    runtime.block_on(async {
        let [mut near, mut far] =
            [near, far].map(|port| vnet_ldc::tokio::Port::new(port).unwrap().into_stream());
        let mut got = Vec::new();
        let write = async {
            for piece in bytes.chunks(piece) {
                near.write_all(piece).await.unwrap();
            }
            near.shutdown().await.unwrap();
        };
        futures_util::future::join(write, far.read_to_end(&mut got))
            .await
            .1
            .unwrap();
        assert!(got == bytes);
    });
}
