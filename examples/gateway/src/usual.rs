//! The same gateway on the usual parts, to measure against.

use crate::packet::{Secret, TAG, Tables};
use crate::peer::{Incoming, Outgoing};
use crate::{IS_INTERRUPTED, Run, while_rekeying};
use anyhow::Result;
use arc_swap::ArcSwap;
use crossbeam_channel::bounded;
use socket2::{Domain, Socket, Type};
use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

const QUEUE: usize = 1024;

pub fn run(mut command: Command, secret: &Secret) -> Result<Run> {
    let (socket, far) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
    let peer = command.stdin(OwnedFd::from(far)).spawn()?;
    drop(command);
    socket.send(secret)?;

    let tables = ArcSwap::from_pointee(Tables::new(secret, 0));
    let (passed, rekeying) = while_rekeying(
        secret,
        |next| tables.store(next.into()),
        || forward(&socket, &tables),
    );
    // Closing with packets unread would reset the connection.
    socket.shutdown(Shutdown::Both)?;
    while (&socket).read(&mut [0]).is_ok_and(|len| len > 0) {}
    Ok(Run {
        peer,
        passed,
        rekeying,
    })
}

fn forward(mut socket: &Socket, tables: &ArcSwap<Tables>) -> Result<u64> {
    let ((submit, inputs), (finish, outputs)) = (bounded::<(u64, Vec<u8>)>(QUEUE), bounded(QUEUE));
    thread::scope(|scope| {
        for (inputs, finish) in
            std::iter::repeat_n((inputs, finish), thread::available_parallelism()?.get())
        {
            scope.spawn(move || {
                inputs.into_iter().try_for_each(|(number, mut packet)| {
                    let tag = tables.load().seal(&mut packet);
                    finish
                        .send((number, tag.map(|tag| (packet.extend(tag), packet).1)))
                        .ok()
                })
            });
        }
        let writer = scope.spawn(move || {
            let (mut early, mut passed) = (BTreeMap::new(), 0);
            for (number, packet) in outputs {
                early.insert(number, packet);
                while let Some(packet) = early.remove(&passed) {
                    socket.send(&packet?)?;
                    passed += 1;
                }
            }
            anyhow::Ok(passed)
        });
        let mut buffer = vec![0; 1 << 16];
        for number in (0..).take_while(|_| !IS_INTERRUPTED.load(Relaxed)) {
            let Ok(len @ 1..) = socket.read(&mut buffer) else {
                break;
            };
            let mut packet = Vec::with_capacity(len + TAG);
            packet.extend(&buffer[..len]);
            if submit.send((number, packet)).is_err() {
                break;
            }
        }
        drop(submit);
        writer.join().expect("it does not panic")
    })
}

pub struct Writer(Socket);

/// The peer's end.
pub fn link() -> Result<(Writer, Socket)> {
    let socket = Socket::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    Ok((Writer(socket.try_clone()?), socket))
}

impl Outgoing for Writer {
    fn send(&mut self, packet: &[u8]) -> Result<bool> {
        match self.0.send(packet) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            sent => Ok(sent.map(|_| true)?),
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

impl Incoming for Socket {
    fn recv(&mut self, buffer: &mut [u8]) -> Result<usize> {
        Ok(self.read(buffer)?)
    }
}
