//! An echo server on one thread, and a client that times it. With no arguments it runs both.

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use vnet_ldc::{Device, Event, Listener, Port, Wait};

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Echoes every client's messages.
    Server { path: PathBuf },
    /// Prints the time of a round trip.
    Client { path: PathBuf },
}

/// For ever if it `goes_on`, and otherwise until a client leaves.
fn serve(listener: Listener, goes_on: bool) -> Result<()> {
    let (mut device, mut has_had_a_client) = (Device::new()?, false);
    device.listen(listener)?;
    while goes_on || !has_had_a_client {
        device.poll(Wait::Forever, |outbox, event| match event {
            Event::Message(from, mut message) => {
                let echoed = outbox.send(from, message.bytes());
                // A client that does not read its echoes is dropped.
                if echoed.is_err() {
                    outbox.abort(from);
                }
            }
            Event::Closed(..) => has_had_a_client = true,
            _ => {}
        })?;
    }
    Ok(())
}

fn time(path: &Path, duration: Duration) -> Result<()> {
    let (mut port, began, mut echo) = (Port::connect(path)?, Instant::now(), [0; 4]);
    let mut count = 0_u32;
    while !count.is_multiple_of(256) || count == 0 || began.elapsed() < duration {
        port.send(&count.to_le_bytes())?;
        port.recv(&mut echo)?;
        ensure!(echo == count.to_le_bytes(), "the echo differs");
        count += 1;
    }
    println!(
        "{count} round trips of {:?} each, with {} doorbells",
        began.elapsed() / count,
        port.stats().doorbells
    );
    Ok(())
}

fn main() -> Result<()> {
    match Arguments::parse().role {
        Some(Role::Server { path }) => serve(Listener::bind(path)?, true),
        Some(Role::Client { path }) => time(&path, Duration::from_secs(1)),
        None => {
            let directory = tempfile::tempdir()?;
            let path = directory.path().join("echo");
            let listener = Listener::bind(&path)?;
            let mut client = Command::new(std::env::current_exe()?)
                .arg("client")
                .arg(path)
                .spawn()?;
            serve(listener, false)?;
            ensure!(client.wait()?.success(), "the client failed");
            Ok(())
        }
    }
}

#[test]
fn a_client_is_echoed() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("echo");
    let listener = Listener::bind(&path)?;
    let server = std::thread::spawn(|| serve(listener, false));
    time(&path, Duration::ZERO)?;
    server.join().unwrap()
}
