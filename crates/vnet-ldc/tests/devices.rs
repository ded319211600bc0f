//! Many ports on one thread.

#![cfg(target_os = "linux")]

mod common;

use common::{is_readable, next, numbered, place, small};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;
use testkit::{A_MOMENT, PATIENCE, panic_of};
use vnet_ldc::{Builder, Device, Error, Event, Frame, Listener, Port, PortId, Wait};

fn attach(device: &mut Device, builder: &Builder) -> (Port, PortId) {
    let (client, server) = builder.pair().unwrap();
    (client, device.add(server).unwrap())
}

/// The events until there are no more, without their details.
fn events(device: &mut Device) -> Vec<String> {
    let mut seen = Vec::new();
    let mut note =
        |event: Event<'_>| seen.push(format!("{event:?}").split('(').next().unwrap().to_owned());
    while device.poll(Wait::Never, |_, event| note(event)).unwrap() > 0 {}
    seen
}

#[test]
fn a_flood_gets_no_more_than_its_budget_in_a_round() {
    let mut device = Device::new().unwrap();
    device.set_budget(10);
    let [(mut flood, flooding), (mut quiet, calm)] =
        [(); 2].map(|()| attach(&mut device, &Port::builder()));
    (0..1000).for_each(|_| flood.send(b"").unwrap());
    for _ in 0..5 {
        quiet.send(b"").unwrap();
        let mut senders = Vec::new();
        device
            .poll(Wait::Forever, |_, event| {
                if let Event::Message(from, _) = event {
                    senders.push(from)
                }
            })
            .unwrap();
        assert_eq!(
            [flooding, calm].map(|id| senders.iter().filter(|&&from| from == id).count()),
            [10, 1]
        );
    }
    assert_eq!(device.stats(flooding).unwrap().budget_exhaustions, 5);
    assert_eq!(flood.stats().doorbells, 1);
}

#[test]
fn a_stuck_peer_fills_only_its_own_queue_and_loses_nothing() {
    let mut device = Device::new().unwrap();
    device.set_queue_limit(50_000);
    let [(mut stuck, slow), (mut other, quick)] = [(); 2].map(|()| attach(&mut device, &small()));
    let outbox = device.outbox();
    let sent = (0..)
        .take_while(|&number| outbox.send(slow, &numbered(number, 2048)).is_ok())
        .count();
    assert!(
        (0..sent)
            .map(|number| numbered(number, 2048).len())
            .sum::<usize>()
            < 60_000
    );
    assert!(matches!(outbox.send(slow, b""), Err(Error::WouldBlock)));
    assert!(matches!(
        outbox.send(slow, &[0; 2049]),
        Err(Error::TooLarge { .. })
    ));
    outbox.send(quick, b"free").unwrap();
    assert_eq!(next(&mut other).unwrap(), b"free");
    let mut seen = Vec::new();
    for number in 0..sent {
        seen.extend(events(&mut device));
        assert!(stuck.message(Wait::Never).unwrap().to_vec() == numbered(number, 2048));
    }
    assert_eq!(seen, ["Writable"]);
}

#[test]
fn replies_reach_a_peer_that_has_shut_down_its_sending() {
    let mut device = Device::new().unwrap();
    let (mut client, id) = attach(&mut device, &small().max_offload(2048));
    client.shutdown();
    let file = tempfile::tempfile().unwrap();
    let reply = |outbox: &mut vnet_ldc::Outbox, event: Event<'_>| {
        assert!(matches!(event, Event::Closed(_, Error::Closed)));
        (0..20).for_each(|_| {
            outbox
                .send_frame(id, Frame::new(&[1; 2000]).segments(5).fds(&[file.as_fd()]))
                .unwrap()
        });
    };
    assert_eq!(device.poll(Wait::Forever, reply).unwrap(), 1);
    for _ in 0..20 {
        assert!(events(&mut device).is_empty());
        let mut message = client.message(Wait::Never).unwrap();
        assert_eq!(
            (message.segment_size(), message.take_fds().len()),
            (Some(5), 1)
        );
    }
    assert!(device.stats(id).is_none());
    let (_client, _same_index) = attach(&mut device, &small());
    assert!(matches!(device.outbox().send(id, b""), Err(Error::Closed)));
}

#[test]
fn a_port_that_is_aborted_or_dies_with_a_full_queue_goes() {
    let mut device = Device::new().unwrap();
    let [(mut first, aborted), (second, dying)] = [(); 2].map(|()| attach(&mut device, &small()));
    for id in [aborted, dying] {
        while device.outbox().send(id, &[0; 2000]).is_ok() {}
    }
    first.send(b"unheard").unwrap();
    device.outbox().abort(aborted);
    drop(second);
    assert_eq!(events(&mut device).last().unwrap(), "Closed");
    assert!(device.stats(aborted).is_none() && device.stats(dying).is_none());
}

#[test]
fn its_descriptor_and_its_waits_cover_every_source() {
    let ((path, _directory), mut device) = (place(), Device::new().unwrap());
    let (mut writer, watched) = UnixStream::pair().unwrap();
    device.listen(Listener::bind(&path).unwrap()).unwrap();
    device.watch(&watched, 7).unwrap();
    assert_eq!(device.poll(Wait::For(A_MOMENT), |_, _| ()).unwrap(), 0);
    let mut expect = |expected: &str| {
        assert!(is_readable(&device, Duration::ZERO));
        assert_eq!(events(&mut device), [expected]);
        assert!(!is_readable(&device, Duration::ZERO));
    };
    let mut client = Port::connect(&path).unwrap();
    expect("Connected");
    client.send(b"").unwrap();
    expect("Message");
    drop(client);
    expect("Closed");
    writer.write_all(b"x").unwrap();
    assert_eq!(
        device
            .poll(Wait::Never, |_, event| assert!(matches!(
                event,
                Event::Readable(7)
            )))
            .unwrap(),
        1
    );
    device.unwatch(&watched).unwrap();
    assert!(events(&mut device).is_empty());
}

#[test]
fn a_port_that_is_not_accepted_yet_becomes_writable() {
    let ((path, _directory), mut device) = (place(), Device::new().unwrap());
    let builder = Port::builder().max_message(1 << 20);
    let listener = builder.bind(&path).unwrap();
    let id = device.add(builder.connect(&path).unwrap()).unwrap();
    assert!(matches!(
        device.outbox().send(id, &[0; 100_000]),
        Err(Error::WouldBlock)
    ));
    assert!(events(&mut device).is_empty());
    let _server = listener.accept().unwrap();
    assert_eq!(events(&mut device), ["Writable"]);
    device.outbox().send(id, &[0; 100_000]).unwrap();
}

#[test]
fn a_handler_that_panics_loses_only_its_message() {
    let mut device = Device::new().unwrap();
    let (mut client, _) = attach(&mut device, &small());
    (0..3).for_each(|_| client.send(b"").unwrap());
    panic_of(|| device.poll(Wait::Never, |_, _| testkit::raise("handler")));
    assert_eq!(events(&mut device), ["Message", "Message"]);
}

#[test]
fn many_clients_are_echoed_at_once() {
    const CLIENTS: usize = 24;
    let ((path, _directory), mut device) = (place(), Device::new().unwrap());
    device.listen(small().bind(&path).unwrap()).unwrap();
    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| {
                let mut port = small().connect(&path).unwrap();
                for burst in (0..20).map(|burst| burst * 20..burst * 21) {
                    burst
                        .clone()
                        .for_each(|number| port.send(&numbered(number, 2048)).unwrap());
                    burst.for_each(|number| {
                        assert!(next(&mut port).unwrap() == numbered(number, 2048))
                    });
                }
            });
        }
        let mut closed = 0;
        while closed < CLIENTS {
            let served = device.poll(Wait::For(PATIENCE), |outbox, event| match event {
                Event::Message(from, mut message) => outbox.send(from, message.bytes()).unwrap(),
                Event::Closed(..) => closed += 1,
                _ => {}
            });
            assert_ne!(served.unwrap(), 0);
        }
    });
}

#[test]
fn finishing_sends_the_queues_even_to_a_peer_that_writes_first() {
    let mut device = Device::new().unwrap();
    let (mut client, id) = attach(&mut device, &small());
    (0..20).for_each(|_| device.outbox().send(id, &[1; 2000]).unwrap());
    let finisher = thread::spawn(|| device.finish(Wait::For(PATIENCE)));
    assert!(matches!(
        (0..9).try_for_each(|_| client.send(&[2; 2000])),
        Err(Error::Closed)
    ));
    assert_eq!(std::iter::from_fn(|| next(&mut client).ok()).count(), 20);
    finisher.join().unwrap().unwrap();

    let mut device = Device::new().unwrap();
    let (_stuck, id) = attach(&mut device, &small());
    (0..20).for_each(|_| device.outbox().send(id, &[1; 2000]).unwrap());
    assert!(matches!(
        device.finish(Wait::For(A_MOMENT)),
        Err(Error::TimedOut)
    ));
}

#[test]
fn a_paused_port_is_quiet_and_an_aborted_one_ends_at_once() {
    let mut device = Device::new().unwrap();
    let (mut client, id) = attach(&mut device, &small());
    (0..3).for_each(|_| client.send(b"").unwrap());
    assert_eq!(
        device
            .poll(Wait::Never, |outbox, _| outbox.set_paused(id, true))
            .unwrap(),
        1
    );
    assert!(events(&mut device).is_empty());
    device.outbox().set_paused(id, false);
    assert_eq!(events(&mut device), ["Message", "Message"]);
    device.outbox().abort(id);
    assert!(matches!(next(&mut client), Err(Error::Closed)));
}
