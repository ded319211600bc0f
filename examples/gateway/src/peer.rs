//! The far end: one thread sends as fast as it can, and another decrypts and checks.

use crate::Arguments;
use crate::packet::{self, HEADER, Secret, TAG, Tables};
use crate::traffic::Traffic;
use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use std::sync::mpsc;
use std::time::Instant;

/// One packet in this many is timed.
const SAMPLING: u64 = 256;

/// Dropping it ends that direction.
pub trait Outgoing: Send + 'static {
    /// Returns false once the gateway has stopped receiving.
    fn send(&mut self, packet: &[u8]) -> Result<bool>;
}

pub trait Incoming {
    /// Returns zero at the end.
    fn recv(&mut self, buffer: &mut [u8]) -> Result<usize>;
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub sent: u64,
    pub verified: u64,
    pub bytes: u64,
    pub seconds: f64,
    /// The median round trip, and the 99th percentile.
    pub micros: [u64; 2],
}

pub fn run(
    (mut outgoing, mut incoming): (impl Outgoing, impl Incoming),
    mut traffic: Traffic,
    arguments: &Arguments,
) -> Result<Report> {
    let mut secret = Secret::default();
    ensure!(
        incoming.recv(&mut secret)? == secret.len(),
        "the gateway sent no secret"
    );
    let (began, (stamp, stamps)) = (Instant::now(), mpsc::channel());
    let duration = arguments.file.is_none().then_some(arguments.seconds);

    // Not scoped, so that a failed check ends the process even while this is blocked.
    let sender = std::thread::spawn(move || {
        let (mut packet, mut sent) = (Vec::new(), 0);
        loop {
            if sent % SAMPLING == 0 {
                if duration.is_some_and(|duration| began.elapsed() >= duration) {
                    break;
                }
                stamp.send(Instant::now())?;
            }
            packet.clear();
            packet.extend(packet::header(sent));
            packet.extend(traffic.next_payload()?);
            if packet.len() == HEADER || !outgoing.send(&packet)? {
                break;
            }
            sent += 1;
        }
        anyhow::Ok(sent)
    });

    let (mut expected, mut tables) = (Traffic::new(arguments)?, Tables::new(&secret, 0));
    let (mut buffer, mut latencies) = (
        vec![0; HEADER + usize::from(arguments.size) + TAG],
        Histogram::<u64>::new(2)?,
    );
    let (mut verified, mut bytes) = (0, 0);
    while let len @ 1.. = incoming.recv(&mut buffer)? {
        let (number, generation, _) = packet::fields(&buffer[..len])?;
        ensure!(
            number == verified,
            "packet {number} came in place of {verified}"
        );
        if generation != tables.generation {
            tables = Tables::new(&secret, generation);
        }
        let payload = tables.open(&mut buffer[..len])?;
        ensure!(
            payload == expected.next_payload()?,
            "packet {number} has changed"
        );
        if number % SAMPLING == 0 {
            latencies.record(stamps.recv()?.elapsed().as_micros() as u64)?;
        }
        (verified, bytes) = (verified + 1, bytes + payload.len() as u64);
    }
    Ok(Report {
        seconds: began.elapsed().as_secs_f64(),
        sent: sender.join().ok().context("the sender panicked")??,
        verified,
        bytes,
        micros: [0.5, 0.99].map(|quantile| latencies.value_at_quantile(quantile)),
    })
}
