//! The gateway on the five crates.

use crate::packet::{Secret, TAG, Tables};
use crate::peer::{Incoming, Outgoing};
use crate::{IS_INTERRUPTED, Run, while_rekeying};
use anyhow::Result;
use padata::Pipeline;
use pageref::{PageBuf, Pool};
use rcu_qs::Rcu;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use vnet_ldc::{Error, Port, Receiver, Sender, Wait};

const BUDGET: usize = 16 << 20;

pub fn run(mut command: Command, secret: &Secret) -> Result<Run> {
    let pool = Pool::builder().budget(BUDGET).build()?;
    mtjob::memory::prefault(pool.try_alloc(BUDGET)?.spare_capacity_mut())?;
    let (mut port, peer) = Port::spawn(&mut command)?;
    port.send(secret)?;

    let tables = Rcu::new(Tables::new(secret, 0));
    let (passed, rekeying) = while_rekeying(
        secret,
        |next| tables.store(next),
        || forward(port, &pool, &tables),
    );
    Ok(Run {
        peer,
        passed,
        rekeying,
    })
}

fn forward(port: Port, pool: &Pool, tables: &Rcu<Tables>) -> Result<u64> {
    let (mut sender, mut receiver) = port.split();
    let seal = |mut packet: PageBuf| {
        let tag = tables.read().seal(&mut packet)?;
        packet.extend_from_slice(&tag);
        anyhow::Ok(packet)
    };
    padata::scope(|scope| {
        let mut stream = Pipeline::new(seal)
            .in_scope(scope)
            .try_fold(0, |passed, packet| {
                sender.send(&packet?)?;
                *passed += 1;
                anyhow::Ok(())
            });
        while !IS_INTERRUPTED.load(Relaxed) {
            let message = match receiver.message(Wait::Forever) {
                Err(Error::Closed) => break,
                message => message?,
            };
            let mut packet = pool.alloc(message.len() + TAG)?;
            message.put_into(&mut packet)?;
            if stream.submit(packet).is_err() {
                break;
            }
        }
        stream
            .finish()
            .map_err(|error| error.into_failure().expect("nothing cancels it"))
    })
}

/// The peer's end.
pub fn link() -> Result<(Sender, Receiver)> {
    Ok(Port::from_parent()?.split())
}

impl Outgoing for Sender {
    fn send(&mut self, packet: &[u8]) -> Result<bool> {
        match self.send(packet) {
            Err(Error::Closed) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }
}

impl Incoming for Receiver {
    fn recv(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self.recv(buffer) {
            Err(Error::Closed) => Ok(0),
            received => Ok(received?),
        }
    }
}
