//! The other transports. Those in shared memory poll, which is their fastest way.

use super::processes::Ends;
use super::{Bytewise, Copying, End, check, fill};
use bytemuck::{Pod, bytes_of, bytes_of_mut};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use ringfire::{FlowControl, RingConsumer, RingProducer, RingProducerBuilder};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use shmem_ipc::sharedring;
use std::hint::spin_loop;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) trait Payload:
    Pod + old_zerocopy::AsBytes + old_zerocopy::FromBytes + ZeroCopySend + std::fmt::Debug
{
}
impl<T: Pod + old_zerocopy::AsBytes + old_zerocopy::FromBytes + ZeroCopySend + std::fmt::Debug>
    Payload for T
{
}

pub(super) fn ends<A: 'static, E>(pair: (A, A), open: fn(A) -> E) -> Ends<E>
where
    E: 'static,
{
    [pair.0, pair.1].map(|end| Box::new(move || open(end)) as _)
}

fn slots<T>(bytes: usize) -> usize {
    (bytes / size_of::<T>()).next_power_of_two().max(4)
}

impl<T: Pod> End for Copying<OwnedFd, T> {
    fn send(&mut self, number: u32) {
        let (socket, message) = self.filled(number);
        net::send(socket, bytes_of(message), SendFlags::empty()).expect("the peer is there");
    }

    fn recv(&mut self) -> u32 {
        self.checked(|socket, buffer| {
            net::recv(socket, buffer, RecvFlags::empty())
                .expect("the peer is there")
                .1
        })
    }
}

pub(super) fn packets<T: Pod>() -> Ends<Copying<OwnedFd, T>> {
    let pair = net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    );
    ends(pair.expect("there are descriptors"), Copying::new)
}

pub(super) fn stream<T: Pod>() -> Ends<Copying<Bytewise<UnixStream>, T>> {
    ends(
        UnixStream::pair().expect("there are descriptors"),
        |socket| Copying::new(Bytewise(socket)),
    )
}

pub(super) struct ShmemIpc<T>(sharedring::Sender<T>, sharedring::Receiver<T>);

impl<T: Payload> End for ShmemIpc<T> {
    #[inline(always)]
    fn send(&mut self, number: u32) {
        let mut is_sent = false;
        while !is_sent {
            let write = |slot: *mut T, _| {
                // SAFETY: the slot is free, and the peer is this program.
                fill(bytes_of_mut(unsafe { &mut *slot }), number);
                (is_sent = true, 1).1
            };
            self.0.sender_mut().send(write).expect("the ring is sound");
            (!is_sent).then(spin_loop);
        }
    }

    #[inline(always)]
    fn recv(&mut self) -> u32 {
        loop {
            let mut number = None;
            // SAFETY: the slot is full, and the peer is this program.
            let read = |slot: *const T, _| (number = Some(check(bytes_of(unsafe { &*slot }))), 1).1;
            self.1.receiver_mut().recv(read).expect("the ring is sound");
            match number {
                Some(number) => return number,
                None => spin_loop(),
            }
        }
    }
}

pub(super) fn shmem_ipc<T: Payload>(bytes: usize) -> Ends<ShmemIpc<T>> {
    let ring = || {
        let sender = sharedring::Sender::new(slots::<T>(bytes)).expect("there is memory");
        let [memory, empty, full] = [
            sender.memfd().as_file(),
            sender.empty_signal(),
            sender.full_signal(),
        ]
        .map(|file| file.try_clone().expect("there are descriptors"));
        (
            sender,
            sharedring::Receiver::open(slots::<T>(bytes), memory, empty, full)
                .expect("there is memory"),
        )
    };
    let (out, back) = (ring(), ring());
    ends((ShmemIpc(out.0, back.1), ShmemIpc(back.0, out.1)), |end| {
        end
    })
}

type Ringfire<T> = (RingProducer<T>, RingConsumer<T>);

impl<T: Payload> End for Copying<Ringfire<T>, T> {
    #[inline(always)]
    fn send(&mut self, number: u32) {
        let (rings, message) = self.filled(number);
        rings.0.push(message);
    }

    #[inline(always)]
    fn recv(&mut self) -> u32 {
        loop {
            match &self.0.1.try_recv() {
                Some(message) => return check(bytes_of(message)),
                None => spin_loop(),
            }
        }
    }
}

pub(super) fn ringfire<T: Payload>(bytes: usize) -> Ends<Copying<Ringfire<T>, T>> {
    let directory = tempfile::tempdir_in("/dev/shm").expect("there is shared memory");
    let ring = |name: &str| {
        let path = directory.path().join(name);
        let builder = RingProducerBuilder::new(slots::<T>(bytes) as u64)
            .flow_control(FlowControl::LosslessBackpressure);
        (
            builder.build(&path).expect("there is memory"),
            RingConsumer::attach(&path).expect("it was just made"),
        )
    };
    let (out, back) = (ring("out"), ring("back"));
    ends(((out.0, back.1), (back.0, out.1)), Copying::new)
}

pub(super) struct Iceoryx<T: Payload>(
    Publisher<ipc::Service, T, ()>,
    Subscriber<ipc::Service, T, ()>,
);

impl<T: Payload> End for Iceoryx<T> {
    fn send(&mut self, number: u32) {
        let mut sample = self.0.loan_uninit().expect("there is a free sample");
        // SAFETY: shared memory is initialised, and any bytes are valid.
        let sample = unsafe {
            fill(bytes_of_mut(sample.payload_mut().assume_init_mut()), number);
            sample.assume_init()
        };
        assert_eq!(sample.send(), Ok(1));
    }

    fn recv(&mut self) -> u32 {
        loop {
            match self.1.receive().expect("the peer is there") {
                Some(sample) => return check(bytes_of(&*sample)),
                None => spin_loop(),
            }
        }
    }
}

pub(super) fn iceoryx<T: Payload>(bytes: usize) -> Ends<Iceoryx<T>> {
    static SAMPLES: AtomicUsize = AtomicUsize::new(0);
    let name = format!(
        "benches-{}-{}",
        std::process::id(),
        SAMPLES.fetch_add(1, Relaxed)
    );
    let open = |(name, side, bytes): (String, usize, usize)| {
        set_log_level(LogLevel::Error);
        let node = NodeBuilder::new()
            .create::<ipc::Service>()
            .expect("there is shared memory");
        let [out, back] = [side, 1 - side].map(|lane| {
            let service = node.service_builder(
                &ServiceName::new(&format!("{name}-{lane}")).expect("it is a name"),
            );
            let service = service
                .publish_subscribe::<T>()
                .max_publishers(1)
                .max_subscribers(1)
                .history_size(0);
            let service = service
                .subscriber_max_buffer_size(slots::<T>(bytes))
                .enable_safe_overflow(false);
            service.open_or_create().expect("there is shared memory")
        });
        let subscriber = back.subscriber_builder().create().expect("there is room");
        let publisher = out.publisher_builder().create().expect("there is room");
        while out.dynamic_config().number_of_subscribers() == 0 {
            spin_loop();
        }
        Iceoryx(publisher, subscriber)
    };
    ends(((name.clone(), 0, bytes), (name, 1, bytes)), open)
}
