//! vnet-ldc's target table.

use super::peers::{self, Payload, ends};
use super::processes::{Ends, between, bouncing, streaming, take_all, timed, trickling};
use super::{B64, B1500, B9000, Bytewise, Copying, End, InPlace, K64, LAST, check, fill};
use crate::row::{Row, Target, Unit};
use crate::sampling::{Contender, quantile};
use crate::table::{PAIRS, Table};
use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::time::Duration;
use vnet_ldc::{Device, Error, Event, Frame, Port, Wait};

/// What the peers' rings are tried at.
const RINGS: [usize; 3] = [64 << 10, 256 << 10, 2 << 20];

fn pair() -> (Port, Port) {
    Port::pair().expect("there is memory")
}

fn safe<T: Payload>() -> Ends<Copying<Port, T>> {
    ends(pair(), Copying::new)
}

fn in_place<T: Payload>() -> Ends<InPlace<T>> {
    ends(pair(), |port| InPlace(port, PhantomData))
}

fn rings<T: Payload>() -> Vec<Contender<'static>> {
    let at = |bytes| {
        [
            streaming(&format!("shmem-ipc, {} KiB", bytes >> 10), move || {
                peers::shmem_ipc::<T>(bytes)
            }),
            streaming(&format!("ringfire, {} KiB", bytes >> 10), move || {
                peers::ringfire::<T>(bytes)
            }),
        ]
    };
    RINGS.into_iter().flat_map(at).collect()
}

fn iceoryx<T: Payload>() -> Vec<Contender<'static>> {
    RINGS[..2]
        .iter()
        .map(|&bytes| streaming("iceoryx2", move || peers::iceoryx::<T>(bytes)))
        .collect()
}

fn sockets<T: Payload>() -> Vec<Contender<'static>> {
    vec![
        streaming("Unix packets", peers::packets::<T>),
        streaming("Unix stream", peers::stream::<T>),
    ]
}

impl Table<'_> {
    fn rate<E: End + 'static>(
        &mut self,
        case: &str,
        ours: fn() -> Ends<E>,
        peers: Vec<Contender<'_>>,
        target: Target,
    ) {
        self.versus(
            case,
            Unit::MillionItemsPerSecond,
            streaming("vnet-ldc", ours),
            peers,
            PAIRS,
            target,
        );
    }

    fn small_messages(&mut self) {
        self.rate(
            "64 B, v. rings",
            safe::<B64>,
            rings::<B64>(),
            Target::Ratio(2.0),
        );
        self.rate(
            "64 B, v. iceoryx2",
            safe::<B64>,
            iceoryx::<B64>(),
            Target::Ratio(25.0),
        );
        self.rate(
            "64 B, v. sockets",
            safe::<B64>,
            sockets::<B64>(),
            Target::Ratio(50.0),
        );
        self.rate(
            "64 B in place",
            in_place::<B64>,
            rings::<B64>(),
            Target::Ratio(2.5),
        );
    }

    fn large_messages<T: Payload>(&mut self, size: &str) {
        let shared = rings::<T>().into_iter().chain(iceoryx::<T>()).collect();
        self.rate(
            &format!("{size} in place"),
            in_place::<T>,
            shared,
            Target::Ratio(0.9),
        );
        self.rate(
            &format!("{size}, v. sockets"),
            safe::<T>,
            sockets::<T>(),
            Target::Ratio(2.5),
        );
        let stream = || {
            ends(pair(), |port| {
                Copying::<_, T>::new(Bytewise(port.into_stream()))
            })
        };
        self.rate(
            &format!("{size}, byte stream"),
            stream,
            sockets::<T>(),
            Target::Ratio(2.5),
        );
        let lent = || {
            ends(
                Port::builder()
                    .receive_buffers(64)
                    .pair()
                    .expect("there is memory"),
                Copying::<_, T>::new,
            )
        };
        self.rate(
            &format!("{size}, RxDring"),
            lent,
            sockets::<T>(),
            Target::None,
        );
    }

    fn round_trips(&mut self) {
        let sockets = |cores| {
            vec![
                bouncing("Unix packets", cores, peers::packets::<B64>),
                bouncing("Unix stream", cores, peers::stream::<B64>),
            ]
        };
        let polling = bouncing("iceoryx2", [0, 1], || peers::iceoryx::<B64>(64));
        let rings = vec![
            bouncing("shmem-ipc", [0, 1], || peers::shmem_ipc::<B64>(RINGS[0])),
            bouncing("ringfire", [0, 1], || peers::ringfire::<B64>(RINGS[0])),
        ];
        for (case, cores, peers, target) in [
            (
                "round trip, v. iceoryx2",
                [0, 1],
                vec![polling],
                Target::Ratio(3.0),
            ),
            ("round trip, v. rings", [0, 1], rings, Target::None),
            (
                "round trip, v. sockets",
                [0, 1],
                sockets([0, 1]),
                Target::Ratio(50.0),
            ),
            (
                "round trip on one core",
                [0, 0],
                sockets([0, 0]),
                Target::Ratio(1.0),
            ),
        ] {
            self.nanoseconds(
                case,
                bouncing("vnet-ldc", cores, safe::<B64>),
                peers,
                target,
            );
        }
    }

    fn cpu_time(&mut self) {
        for (rate, micros, target) in [
            ("10,000", 100, Target::Ratio(1.0)),
            ("60,000", 16, Target::None),
        ] {
            let (count, gap) = (200_000 / micros, Duration::from_micros(micros.into()));
            let sockets = vec![
                trickling("Unix packets", count, gap, peers::packets::<B64>),
                trickling("Unix stream", count, gap, peers::stream::<B64>),
            ];
            let ours = trickling("vnet-ldc", count, gap, safe::<B64>);
            self.versus(
                &format!("receiver's CPU at {rate}/s"),
                Unit::PercentOfCore,
                ours,
                sockets,
                PAIRS,
                target,
            );
        }
        if self.wants("idle") {
            let share = trickling("vnet-ldc", 1, Duration::from_secs(1), safe::<B64>).typical();
            self.rows.push(Row::alone(
                "idle",
                Unit::PercentOfCore,
                share,
                Target::Under(0.1),
            ));
        }
    }

    fn stages(&mut self) {
        for (name, stage, target) in [
            ("per packet", Stage::PerPacket, Target::None),
            ("batched", Stage::Batched, Target::None),
            ("NAPI", Stage::Napi, Target::Under(1.0)),
        ] {
            let case = format!("stage: {name}");
            if self.wants(&case) {
                let samples = [(); 7].map(|()| stage.sample());
                let [cost, doorbells] =
                    [0, 1].map(|figure| quantile(samples.map(|sample| sample[figure]), 0.5));
                self.rows.push(Row::alone(
                    &case,
                    Unit::MillionItemsPerSecond,
                    cost,
                    Target::None,
                ));
                self.rows.push(Row::alone(
                    &format!("{case}, doorbells per 1,000"),
                    Unit::Count,
                    (doorbells * 1e6).round() / 1e3,
                    target,
                ));
            }
        }
    }
}

/// The steps by which Linux's driver was improved, each on 64-byte messages.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Each message is acknowledged before the next, and both ends sleep at once.
    PerPacket,
    /// One start for each burst, after which the receiver sleeps at once.
    Batched,
    /// The receiver spins briefly before it stops.
    Napi,
}

fn sleep_on(fd: impl AsFd) {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], None).expect("nothing interrupts it");
}

impl Stage {
    /// Seconds a message, and doorbells a message in both directions.
    fn sample(self) -> [f64; 2] {
        let [sender, receiver] = safe::<B64>();
        let send = || {
            let mut end = sender();
            let cost = timed(|number| {
                if self != Self::PerPacket {
                    return end.send(number);
                }
                let (port, message) = end.filled(number);
                port.send_frame(
                    Frame::new(bytemuck::bytes_of(message)).ask_for_ack(),
                    Wait::Forever,
                )
                .expect("the peer is there");
                while port.await_ack(Wait::Never).is_err() {
                    sleep_on(port.halves().0);
                }
            });
            end.send(LAST);
            end.send(end.0.stats().doorbells as u32);
            cost
        };
        between([0, 1], send, || {
            let mut end = receiver();
            if self == Self::Napi {
                take_all(&mut end);
            }
            let mut is_over = self == Self::Napi;
            while !is_over {
                match end
                    .0
                    .message(Wait::Never)
                    .map(|mut message| check(message.bytes()))
                {
                    Ok(number) => is_over = number == LAST,
                    Err(_) => sleep_on(&end.0),
                }
            }
            let (starts, stats) = (end.recv(), end.0.stats());
            (f64::from(starts) + stats.acks as f64) / stats.received as f64
        })
    }
}

/// Seconds a message from a device to three peers. If `is_stuck`, it also tries a fourth that never reads.
fn fanning_out(is_stuck: bool) -> f64 {
    let (near, far): (Vec<_>, Vec<_>) = (0..3 + usize::from(is_stuck)).map(|_| pair()).unzip();
    let device_of = |ports: &mut dyn Iterator<Item = Port>| {
        let mut device = Device::new().expect("there are descriptors");
        let ids = Vec::from_iter(ports.map(|port| device.add(port).expect("there is memory")));
        (device, ids)
    };
    let send = || {
        let ((mut device, ids), mut message) = (device_of(&mut near.into_iter()), [0; 1500]);
        let mut to_all = |number| {
            fill(&mut message, number);
            for (place, &id) in ids.iter().enumerate() {
                while matches!(device.outbox().send(id, &message), Err(Error::WouldBlock))
                    && place < 3
                {
                    device
                        .poll(Wait::Forever, |_, _| ())
                        .expect("it has no listener");
                }
            }
            if number % 64 == 0 {
                device
                    .poll(Wait::Never, |_, _| ())
                    .expect("it has no listener");
            }
        };
        let cost = timed(&mut to_all) / 3.0;
        to_all(LAST);
        while device
            .poll(Wait::For(Duration::from_millis(10)), |_, _| ())
            .expect("it has no listener")
            > 0
        {}
        cost
    };
    between([0, 1], send, || {
        let mut ports = far.into_iter();
        let ((mut device, _), mut ended) = (device_of(&mut ports.by_ref().take(3)), 0);
        while ended < 3 {
            let served = device.poll(Wait::Forever, |_, event| {
                if let Event::Message(_, mut message) = event {
                    ended += usize::from(check(message.bytes()) == LAST);
                }
            });
            served.expect("it has no listener");
        }
        0.0
    })[0]
}

/// Measures the rows whose case contains `filter`.
pub fn compare(filter: &str) -> Result<Vec<Row>> {
    let mut table = Table::new(filter);
    table.small_messages();
    table.large_messages::<B1500>("1500 B");
    table.large_messages::<B9000>("9000 B");
    table.large_messages::<K64>("64 KiB");
    table.round_trips();
    table.cpu_time();
    table.stages();
    let (stuck, free) = (
        Contender::new("vnet-ldc", || fanning_out(true)),
        Contender::new("with none", || fanning_out(false)),
    );
    table.versus(
        "one peer stuck",
        Unit::MillionItemsPerSecond,
        stuck,
        vec![free],
        PAIRS,
        Target::Ratio(0.9),
    );
    let socket = Contender::per_item("Unix stream", 1, |count| {
        (0..count).for_each(|_| drop(peers::stream::<B64>()))
    });
    let ours = Contender::per_item("vnet-ldc", 1, |count| (0..count).for_each(|_| drop(pair())));
    table.versus(
        "setting up a pair",
        Unit::Microseconds,
        ours,
        vec![socket],
        PAIRS,
        Target::None,
    );
    Ok(table.rows)
}
