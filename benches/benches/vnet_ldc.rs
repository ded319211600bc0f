//! vnet-ldc's scaling curves: a message against its size, and a device against its number of peers.

#[cfg(target_os = "linux")]
mod common;

#[cfg(target_os = "linux")]
mod curves {
    use crate::common;
    use benches::vnet_ldc::{check, fill};
    use criterion::{BenchmarkId, Criterion};
    use std::thread;
    use vnet_ldc::{Device, Event, Port, Wait};

    pub fn by_size(criterion: &mut Criterion) {
        let mut group = common::logarithmic_group(criterion, "vnet-ldc by bytes");
        for size in [64, 512, 4096, 65_536] {
            for (name, is_echoed) in [("one way", false), ("round trip", true)] {
                let ((mut near, mut far), mut message) =
                    (Port::pair().expect("there is memory"), vec![0; size]);
                let peer = thread::spawn(move || {
                    let mut message = vec![0; size];
                    while far.recv(&mut message).is_ok()
                        && check(&message) == 1
                        && (!is_echoed || far.send(&message).is_ok())
                    {}
                });
                group.bench_function(BenchmarkId::new(name, size), |timer| {
                    timer.iter(|| {
                        fill(&mut message, 1);
                        near.send(&message).expect("the peer is there");
                        is_echoed.then(|| near.recv(&mut message).expect("the peer is there"))
                    })
                });
                drop(near);
                peer.join().expect("the messages are sound");
            }
        }
    }

    pub fn by_peers(criterion: &mut Criterion) {
        const MESSAGES: usize = 1024;
        let mut group =
            common::logarithmic_group(criterion, "vnet-ldc by peers, 1,024 messages on one thread");
        for peers in [1, 4, 16, 64, 128] {
            let mut device = Device::new().expect("there are descriptors");
            let attach = |_| Port::pair().and_then(|(near, far)| device.add(far).map(|_| near));
            let mut ports: Vec<Port> = (0..peers)
                .map(attach)
                .collect::<Result<_, _>>()
                .expect("there are descriptors");
            group.bench_function(BenchmarkId::new("to a device", peers), |timer| {
                timer.iter(|| {
                    (0..MESSAGES).for_each(|number| {
                        ports[number % peers]
                            .send(&[0; 64])
                            .expect("the device is there")
                    });
                    let mut received = 0;
                    while received < MESSAGES {
                        let count = device.poll(Wait::Never, |_, event| {
                            assert!(matches!(event, Event::Message(..)))
                        });
                        received += count.expect("it has no listener");
                    }
                })
            });
        }
    }
}

fn main() {
    #[cfg(target_os = "linux")]
    common::run(&[curves::by_size, curves::by_peers]);
}
