//! Encrypts packets with AES-256-GCM in parallel and in order, and prints packets per second
//! beside a plain loop, on an idle machine and on one with a CPU burner for each core.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use anyhow::{Result, ensure};
use clap::Parser;
use padata::Pipeline;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const SIZES: [usize; 8] = [16, 64, 256, 512, 1024, 2048, 4096, 8192];
/// A demonstration key. A real one is secret, and never sees the same sequence number twice.
const KEY: [u8; 32] = [0x42; 32];
/// Packets between looks at the clock, and the number of buffers that are recycled together.
const BURST: usize = 64;
/// Decrypting every packet would time the check, not the encryption.
const CHECK_EVERY: u64 = 1024;

/// Measures ordered, parallel packet encryption.
#[derive(Parser)]
struct Arguments {
    /// How long to run each measurement.
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..))]
    milliseconds: u64,
}

struct Packet {
    sequence: u64,
    payload: Vec<u8>,
    tag: [u8; 16],
}

fn nonce(sequence: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&sequence.to_be_bytes());
    nonce
}

fn encrypt(cipher: &Aes256Gcm, mut packet: Packet) -> Packet {
    let payload = packet.payload.as_mut_slice().into();
    let tag = cipher.encrypt_inout_detached(&nonce(packet.sequence).into(), &[], payload);
    packet.tag = tag
        .expect("a packet is far below AES-GCM's size limit")
        .into();
    packet
}

/// Buffers on their way back from the wire to the sender, as in a network driver.
type Spares = Arc<Mutex<Vec<Vec<u8>>>>;

/// The far end: it checks the order of every packet, and the contents of some.
struct Wire {
    cipher: Aes256Gcm,
    received: u64,
    used: Vec<Vec<u8>>,
    spares: Spares,
}

impl Wire {
    fn new(spares: &Spares) -> Self {
        Self {
            cipher: Aes256Gcm::new(&KEY.into()),
            received: 0,
            used: Vec::new(),
            spares: spares.clone(),
        }
    }

    fn transmit(
        &mut self,
        Packet {
            sequence,
            mut payload,
            tag,
        }: Packet,
    ) -> Result<()> {
        ensure!(
            sequence == self.received,
            "packet {sequence} arrived in place of {}",
            self.received
        );
        if sequence % CHECK_EVERY == 0 {
            let buffer = payload.as_mut_slice().into();
            let opened = self.cipher.decrypt_inout_detached(
                &nonce(sequence).into(),
                &[],
                buffer,
                &tag.into(),
            );
            let intact = opened.is_ok() && payload.iter().all(|&byte| byte == filler(sequence));
            ensure!(intact, "packet {sequence} does not decrypt");
        }
        self.received += 1;
        self.used.push(payload);
        if self.used.len() == BURST {
            self.spares.lock().unwrap().append(&mut self.used);
        }
        Ok(())
    }
}

fn filler(sequence: u64) -> u8 {
    (sequence % 251) as u8
}

fn traffic(size: usize, duration: Duration, spares: Spares) -> impl Iterator<Item = Packet> {
    let (began, mut buffers) = (Instant::now(), Vec::new());
    (0..).map_while(move |sequence| {
        if sequence % BURST as u64 == 0 {
            if began.elapsed() > duration {
                return None;
            }
            buffers.append(&mut spares.lock().unwrap());
        }
        let mut payload = buffers.pop().unwrap_or_default();
        payload.clear();
        payload.resize(size, filler(sequence));
        Some(Packet {
            sequence,
            payload,
            tag: [0; 16],
        })
    })
}

fn in_a_loop(packets: impl Iterator<Item = Packet>, mut wire: Wire) -> Result<Wire> {
    let cipher = Aes256Gcm::new(&KEY.into());
    packets
        .map(|packet| encrypt(&cipher, packet))
        .try_for_each(|packet| wire.transmit(packet))?;
    Ok(wire)
}

fn in_parallel(packets: impl Iterator<Item = Packet>, wire: Wire) -> Result<Wire> {
    let cipher = Aes256Gcm::new(&KEY.into());
    let mut stream =
        Pipeline::new(move |packet| encrypt(&cipher, packet)).try_fold(wire, Wire::transmit);
    for packet in packets {
        if stream.submit(packet).is_err() {
            break;
        }
    }
    stream.finish().map_err(anyhow::Error::msg)
}

fn packets_per_second(size: usize, duration: Duration, parallel: bool) -> Result<f64> {
    let (spares, began) = (Spares::default(), Instant::now());
    let (wire, packets) = (Wire::new(&spares), traffic(size, duration, spares));
    let wire = if parallel {
        in_parallel(packets, wire)
    } else {
        in_a_loop(packets, wire)
    }?;
    Ok(wire.received as f64 / began.elapsed().as_secs_f64())
}

fn with_burners<R>(count: usize, measure: impl FnOnce() -> R) -> R {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| while !black_box(&done).load(Relaxed) {});
        }
        let result = measure();
        done.store(true, Relaxed);
        result
    })
}

fn main() -> Result<()> {
    let duration = Duration::from_millis(Arguments::parse().milliseconds);
    let cores = thread::available_parallelism()?.get();
    for (machine, burners) in [
        ("Idle machine".to_owned(), 0),
        (format!("Busy machine, {cores} CPU burners"), cores),
    ] {
        println!(
            "{machine}\n{:>6} {:>16} {:>16} {:>9}",
            "bytes", "loop, packets/s", "padata", "speed-up"
        );
        with_burners(burners, || -> Result<()> {
            for size in SIZES {
                let alone = packets_per_second(size, duration, false)?;
                let parallel = packets_per_second(size, duration, true)?;
                println!(
                    "{size:>6} {alone:>16.0} {parallel:>16.0} {:>8.2}x",
                    parallel / alone
                );
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packets(count: usize) -> impl Iterator<Item = Packet> {
        traffic(100, Duration::MAX, Spares::default()).take(count)
    }

    #[test]
    fn every_packet_arrives_in_order_and_decrypts() {
        let wire = in_parallel(packets(3000), Wire::new(&Spares::default())).unwrap();
        assert_eq!(wire.received, 3000);
    }

    #[test]
    fn the_wire_notices_a_lost_or_unencrypted_packet() {
        let lost = in_parallel(packets(10).skip(1), Wire::new(&Spares::default()));
        assert_eq!(
            lost.err().unwrap().to_string(),
            "packet 1 arrived in place of 0"
        );
        let plain = Wire::new(&Spares::default()).transmit(packets(1).next().unwrap());
        assert_eq!(plain.unwrap_err().to_string(), "packet 0 does not decrypt");
    }
}
