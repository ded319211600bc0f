//! Turns any bytes into an attack. The victim must not crash or hang, must keep to its limits, and once it
//! has reported a violation must stay closed.

use super::{BODY, FDS, LIMIT, Peer, RING, START, TAKEN, drain, memory, packet, poke, send};
use arbitrary::{Arbitrary, Unstructured};
use rustix::fs::SealFlags;
use std::os::fd::AsFd;
use vnet_ldc::{Error, Frame, Kept, Port, Result, Wait};

/// Mostly near a value that passes the first checks.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Word {
    Tiny(u8),
    Aligned(u8),
    Small(u16),
    Descriptor {
        len: u8,
        is_long: bool,
        flags: u8,
        gap: u8,
    },
    Any(u64),
}

impl Word {
    fn value(self) -> u64 {
        match self {
            Self::Tiny(value) => (value % 8).into(),
            Self::Aligned(value) => u64::from(value) * 32,
            Self::Small(value) => value.into(),
            Self::Descriptor {
                len,
                is_long,
                flags,
                gap,
            } => {
                u64::from(len) << (4 * u8::from(is_long))
                    | u64::from(flags % 16) << 32
                    | u64::from(gap & 0x38) << 40
            }
            Self::Any(value) => value,
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Tampering {
    Field(u8, bool, Word),
    Byte(u8, u8, u8),
    Repeat(u8),
    Omit(u8),
    Cut(u8, u8),
    Memory(Word, bool),
    NoMemory,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Tail(Word),
    Ring(u16, Word),
    /// Descriptors everywhere, so that the head finds one.
    Fill(Word),
    SenderWord(bool, Word),
    ReceiverWord(u8, Word),
    Packet(bool, u8, u8, Word),
    Drain,
    Receive(u16),
    Poll(u8),
    Keep,
    Release(u8),
    Send(u16, bool, bool),
    Reserve(u16),
}

pub fn attack_handshake(script: &[u8]) {
    let (mut input, mut peer) = (Unstructured::new(script), Peer::new());
    for _ in 0..input.int_in_range(1..=3).unwrap() {
        let lane = if input.arbitrary().unwrap() {
            &mut peer.sending
        } else {
            &mut peer.receiving
        };
        let (greeting, steps) = (&mut lane.greeting, 4);
        greeting.resize(greeting.len().max(steps), packet(START, [0; 2]));
        let step = |which: u8| usize::from(which) % steps;
        match input.arbitrary().unwrap() {
            Tampering::Field(which, is_second, word) => {
                greeting[step(which)].resize(64, 0);
                greeting[step(which)][8 + 8 * usize::from(is_second)..][..8]
                    .copy_from_slice(&word.value().to_le_bytes());
            }
            Tampering::Byte(which, at, byte) => greeting[step(which)]
                .iter_mut()
                .skip(usize::from(at % 4))
                .take(1)
                .for_each(|old| *old = byte % 8),
            Tampering::Repeat(which) => greeting.insert(step(which), greeting[step(which)].clone()),
            Tampering::Omit(which) => drop(greeting.remove(step(which))),
            Tampering::Cut(which, len) => greeting[step(which)].resize(len.into(), 0),
            Tampering::Memory(len, is_sealed) => lane.memories.insert(
                0,
                memory(
                    len.value() >> 1,
                    if is_sealed {
                        SealFlags::SHRINK
                    } else {
                        SealFlags::empty()
                    },
                ),
            ),
            Tampering::NoMemory => drop(lane.memories.pop()),
        }
    }
    match peer.connect(Port::builder()) {
        Ok(port) => run(&peer, port, input),
        Err(error) => assert!(
            matches!(error, Error::Violation(_) | Error::Version { .. }),
            "{error}"
        ),
    }
}

pub fn attack_rings(script: &[u8]) {
    let (mut input, mut peer) = (Unstructured::new(script), Peer::new());
    let port = peer.connect(Port::builder().receive_buffers(input.int_in_range(0..=3).unwrap()));
    run(&peer, port.unwrap(), input);
}

fn run(peer: &Peer, mut port: Port, mut input: Unstructured<'_>) {
    let (mut kept, mut has_failed) = (Vec::new(), false);
    while !input.is_empty() {
        match apply(peer, &mut port, &mut kept, input.arbitrary().unwrap()) {
            Err(Error::Violation(_) | Error::Version { .. }) => has_failed = true,
            Err(Error::Io(error)) => panic!("{error}"),
            _ => {}
        }
        assert!(
            !has_failed
                || matches!(
                    port.try_send(b""),
                    Err(Error::Violation(_) | Error::Version { .. })
                )
        );
    }
}

fn apply(peer: &Peer, port: &mut Port, kept: &mut Vec<Kept>, step: Step) -> Result<()> {
    let (ring, list) = (&peer.sending.memories[0], &peer.receiving.memories[0]);
    let bytes = &mut [0; 2 * LIMIT as usize];
    match step {
        Step::Tail(word) => poke(ring, 0, word.value()),
        Step::Ring(at, word) => poke(ring, BODY + u64::from(at) * 8 % RING, word.value()),
        Step::Fill(word) => std::os::unix::fs::FileExt::write_all_at(
            ring,
            &word.value().to_ne_bytes().repeat(RING as usize / 8),
            BODY,
        )
        .unwrap(),
        Step::SenderWord(is_signal, word) => {
            poke(ring, if is_signal { 128 } else { 136 }, word.value())
        }
        Step::ReceiverWord(which, word) => poke(
            list,
            [0, 128, 256, BODY, BODY + 8][usize::from(which % 5)],
            word.value(),
        ),
        Step::Packet(is_sending, which, fds, end) => {
            let lane = if is_sending {
                &peer.sending
            } else {
                &peer.receiving
            };
            let tag =
                [START, TAKEN, FDS, FDS, [1, 2, 1], [1, 4, 2], [1, 1, 3]][usize::from(which % 7)];
            send(
                &lane.socket,
                &packet(tag, [if tag == FDS { end.value() } else { 0 }, 0]),
                &[ring.as_fd(); 2][..usize::from(fds % 3)],
            );
        }
        Step::Drain => drop((drain(&peer.sending.socket), drain(&peer.receiving.socket))),
        Step::Receive(room) => drop(port.try_recv(&mut bytes[..usize::from(room) % 4096])?),
        Step::Poll(budget) => drop(port.poll(budget.into(), |mut message| {
            assert_eq!(message.len(), message.bytes().len())
        })?),
        Step::Keep => kept.push(port.message(Wait::Never)?.keep()),
        Step::Release(which) => {
            kept.retain(|message| message.to_vec().len() % 2 == usize::from(which % 2))
        }
        Step::Send(len, has_fds, asks) => {
            let fds = [ring.as_fd()];
            let frame = Frame::new(&bytes[..usize::from(len) % 2100]).fds(&fds[..has_fds.into()]);
            port.send_frame(if asks { frame.ask_for_ack() } else { frame }, Wait::Never)?;
        }
        Step::Reserve(len) => {
            let mut slot = port.reserve(usize::from(len) % 2100, Wait::Never)?;
            slot.fill(1);
            slot.send(0)?;
        }
    }
    Ok(())
}
