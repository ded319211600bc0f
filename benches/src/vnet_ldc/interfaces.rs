//! The other calls, between threads, each beside the same on a Unix socket.

use crate::sampling::Contender;
use crate::survey::{Fresh, calling, crowd, on_threads};
use crate::table::Table;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::io::{BufRead, BufReader, BufWriter, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use vnet_ldc::{Device, Event, Listener, Port, Wait};

const OPEN: &str = "the connection is open";
const BYTES: &[u8] = &[b'x'; 4096];
const LONG: Duration = Duration::from_secs(9);

/// Of 1 to 1,000 bytes, and mostly short.
fn message(number: u64) -> &'static [u8] {
    let random = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    &BYTES[..1 + (random % 1000) as usize * (random / 1000 % 1000) as usize / 1000]
}

fn ports() -> (Port, Port) {
    Port::pair().expect("there are descriptors")
}

fn packets() -> (UnixDatagram, UnixDatagram) {
    let pair = UnixDatagram::pair().expect("there are descriptors");
    pair.0
        .set_write_timeout(Some(LONG))
        .and(pair.1.set_read_timeout(Some(LONG)))
        .expect("it is not zero");
    pair
}

fn sockets() -> (UnixStream, UnixStream) {
    UnixStream::pair().expect("there are descriptors")
}

/// `send` sends `period` messages from the given number on. `receive` returns the next one's length.
fn passing<'a, A: Send + 'a, B: 'a>(
    name: &str,
    (mut near, mut far): (A, B),
    period: u64,
    send: impl Fn(&mut A, u64) + Sync + 'a,
    receive: impl Fn(&mut B, &mut [u8]) -> usize + 'a,
) -> Contender<'a> {
    Contender::per_item(name, 64 * period, move |count| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..count)
                    .step_by(period as usize)
                    .for_each(|number| send(&mut near, number))
            });
            let mut buffer = [0; BYTES.len()];
            (0..count).for_each(|number| {
                assert_eq!(receive(&mut far, &mut buffer), message(number).len())
            });
        });
    })
}

/// Adds every row.
pub fn compare(table: &mut Table<'_>) {
    one_way(table);
    lines(table);
    asynchronous(table);
    servers(table);
    table.in_fresh_processes(
        "vnet-ldc",
        FRESH,
        &[("messages", 100_000_000), ("peers", 2000)],
    );
}

fn one_way(table: &mut Table<'_>) {
    let recv = |port: &mut Port, buffer: &mut [u8]| port.recv(buffer).expect(OPEN);
    let read = |socket: &mut UnixDatagram, buffer: &mut [u8]| socket.recv(buffer).expect(OPEN);
    let socket = || {
        passing(
            "Unix packets",
            packets(),
            1,
            |socket, n| _ = socket.send(message(n)).expect(OPEN),
            read,
        )
    };
    let send = |port: &mut Port, n| port.send(message(n)).expect(OPEN);
    let mut row = |case: &str, ours| table.operation(case, ours, [socket()]);
    row(
        "send and recv, mixed sizes",
        passing("", ports(), 1, send, recv),
    );
    row(
        "send_timeout and recv_timeout",
        passing(
            "",
            ports(),
            1,
            |port, n| port.send_timeout(message(n), LONG).expect(OPEN),
            |port, buffer| port.recv_timeout(buffer, LONG).expect(OPEN),
        ),
    );
    let in_two = |port: &mut Port, n| {
        port.send_vectored(&<[_; 2]>::from(message(n).split_at(1)).map(IoSlice::new))
            .expect(OPEN)
    };
    row("send_vectored", passing("", ports(), 1, in_two, recv));
    let batch = |port: &mut Port, n| {
        _ = port
            .send_batch(
                &std::array::from_fn::<_, 16, _>(|at| message(n + at as u64)),
                Wait::Forever,
            )
            .expect(OPEN)
    };
    row("send_batch of 16", passing("", ports(), 16, batch, recv));
    let with_buffers = Port::builder()
        .max_message(BYTES.len())
        .receive_buffers(256)
        .pair()
        .expect("there are descriptors");
    row(
        "RxDring and keep",
        passing("", with_buffers, 1, send, |port, _| {
            port.message(Wait::Forever).expect(OPEN).keep().len()
        }),
    );

    let ask = |socket: &mut UnixDatagram, n| {
        _ = socket
            .send(message(n))
            .and_then(|_| socket.recv(&mut [0]))
            .expect(OPEN)
    };
    let answer = |socket: &mut UnixDatagram, buffer: &mut [u8]| {
        (read(socket, buffer), socket.send(&[0]).expect(OPEN)).0
    };
    let acked = passing(
        "",
        ports(),
        1,
        |port, n| port.send_acked(message(n)).expect(OPEN),
        recv,
    );
    table.operation(
        "send_acked",
        acked,
        [passing("Unix packets", packets(), 1, ask, answer)],
    );

    let file = std::io::stderr();
    let pass = |socket: &mut UnixDatagram, n| {
        let (fds, mut space) = (
            [file.as_fd()],
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
        );
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        rustix::net::sendmsg(
            socket,
            &[IoSlice::new(message(n))],
            &mut control,
            SendFlags::empty(),
        )
        .expect(OPEN);
    };
    let take = |socket: &mut UnixDatagram, buffer: &mut [u8]| {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = rustix::net::RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [std::io::IoSliceMut::new(buffer)];
        rustix::net::recvmsg(
            socket,
            parts,
            &mut control,
            rustix::net::RecvFlags::CMSG_CLOEXEC,
        )
        .expect(OPEN)
        .bytes
    };
    let ours = passing(
        "",
        ports(),
        1,
        |port, n| port.send_with_fds(message(n), &[file.as_fd()]).expect(OPEN),
        recv,
    );
    table.operation(
        "send_with_fds",
        ours,
        [passing("Unix packets", packets(), 1, pass, take)],
    );
}

fn lines(table: &mut Table<'_>) {
    fn over<'a>(
        name: &str,
        (near, far): (impl Write + Send + 'a, impl Read + 'a),
        flush_each: u64,
    ) -> Contender<'a> {
        let write = move |near: &mut BufWriter<_>, first: u64| {
            (first..first + flush_each)
                .try_for_each(|n| {
                    near.write_all(message(n))
                        .and_then(|()| near.write_all(b"\n"))
                })
                .and_then(|()| near.flush())
                .expect(OPEN);
        };
        passing(
            name,
            (BufWriter::new(near), BufReader::new(far)),
            flush_each,
            write,
            |far, _| far.skip_until(b'\n').expect(OPEN) - 1,
        )
    }
    for (case, flush_each) in [
        ("Stream of lines, each flushed", 1),
        ("Stream of lines, buffered", 256),
    ] {
        let (near, far) = ports();
        table.operation(
            case,
            over("", (near.into_stream(), far.into_stream()), flush_each),
            [over("Unix stream", sockets(), flush_each)],
        );
    }
}

fn asynchronous(table: &mut Table<'_>) {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .expect("it starts")
    };
    let runtimes = [runtime(), runtime()];
    // Each end has a thread and a runtime, as it would in its own process.
    fn talking<'a, S: AsyncRead + AsyncWrite + Unpin + Send + 'a>(
        name: &str,
        runtimes: &'a [tokio::runtime::Runtime; 2],
        [mut near, mut far]: [S; 2],
        is_answered: bool,
    ) -> Contender<'a> {
        Contender::per_item(name, 64, move |count| {
            let side = async |stream: &mut S, speaks_first: bool| {
                let mut buffer = [0; BYTES.len()];
                for number in 0..count {
                    for speaks in [speaks_first, !speaks_first]
                        .into_iter()
                        .take(1 + usize::from(is_answered))
                    {
                        match speaks {
                            true => stream.write_all(message(number)).await.expect(OPEN),
                            false => {
                                _ = stream
                                    .read_exact(&mut buffer[..message(number).len()])
                                    .await
                                    .expect(OPEN)
                            }
                        }
                    }
                }
            };
            std::thread::scope(|scope| {
                scope.spawn(|| runtimes[0].block_on(side(&mut near, true)));
                runtimes[1].block_on(side(&mut far, false));
            });
        })
    }
    fn adopt<A, B>(
        runtimes: &[tokio::runtime::Runtime; 2],
        (near, far): (A, A),
        adopt: fn(A) -> B,
    ) -> [B; 2] {
        [(&runtimes[0], near), (&runtimes[1], far)]
            .map(|(runtime, end)| (runtime.enter(), adopt(end)).1)
    }
    for (case, is_answered) in [("tokio Stream", false), ("tokio round trip", true)] {
        let ours = adopt(&runtimes, ports(), |port| {
            vnet_ldc::tokio::Port::new(port).expect(OPEN).into_stream()
        });
        let theirs = adopt(&runtimes, sockets(), |socket| {
            socket
                .set_nonblocking(true)
                .and_then(|()| tokio::net::UnixStream::from_std(socket))
                .expect(OPEN)
        });
        table.operation(
            case,
            talking("", &runtimes, ours, is_answered),
            [talking(
                "tokio's UnixStream",
                &runtimes,
                theirs,
                is_answered,
            )],
        );
    }
}

/// Until it has echoed `count` messages.
fn echo(device: &mut Device, mut count: u64) {
    while count > 0 {
        let polled = device.poll(Wait::Forever, |outbox, event| {
            if let Event::Message(from, mut message) = event {
                outbox.send(from, message.bytes()).expect(OPEN);
                count -= 1;
            }
        });
        polled.expect(OPEN);
    }
}

fn device_with(peers: usize) -> (Device, Vec<Port>) {
    let mut device = Device::new().expect("there are descriptors");
    let clients = (0..peers)
        .map(|_| ports())
        .map(|(near, far)| device.add(far).map(|_| near).expect(OPEN))
        .collect();
    (device, clients)
}

fn servers(table: &mut Table<'_>) {
    let (clients, (mut device, ours)) = (crowd(), device_with(crowd()));
    let ours = Vec::from_iter(ours.into_iter().map(std::sync::Mutex::new));
    let ours = Contender::per_item("", 64 * clients as u64, |count| {
        std::thread::scope(|scope| {
            scope.spawn(|| echo(&mut device, count));
            on_threads(clients, |client| {
                let (mut port, mut buffer) = (
                    ours[client].lock().expect("nothing panics"),
                    [0; BYTES.len()],
                );
                (0..count / clients as u64).for_each(|n| {
                    _ = port
                        .send(message(n))
                        .and_then(|()| port.recv(&mut buffer))
                        .expect(OPEN)
                });
            });
        });
    });
    let theirs = Vec::from_iter((0..clients).flat_map(|_| <[_; 2]>::from(packets())));
    let theirs = Contender::per_item(
        "Unix packets, a thread each",
        64 * clients as u64,
        |count| {
            on_threads(2 * clients, |end| {
                let (socket, mut buffer) = (&theirs[end], [0; BYTES.len()]);
                for number in 0..count / clients as u64 {
                    match end % 2 {
                        0 => socket
                            .send(message(number))
                            .and_then(|_| socket.recv(&mut buffer)),
                        _ => socket
                            .recv(&mut buffer)
                            .and_then(|len| socket.send(&buffer[..len])),
                    }
                    .expect(OPEN);
                }
            });
        },
    );
    table.operation(
        &format!("Device, round trips of {clients} clients"),
        ours,
        [theirs],
    );

    let directory = tempfile::tempdir().expect("there is a temporary directory");
    let [path, their_path] = ["ours", "theirs"].map(|name| directory.path().join(name));
    let (listener, their_listener) = (
        Listener::bind(&path).expect("it is free"),
        UnixListener::bind(&their_path).expect("it is free"),
    );
    let ours = calling("", || {
        (
            Port::connect(&path).expect(OPEN),
            listener.accept().expect(OPEN),
        )
    });
    let theirs = calling("Unix stream", || {
        (
            UnixStream::connect(&their_path).expect(OPEN),
            their_listener.accept().expect(OPEN),
        )
    });
    table.operation("connect and accept", ours, [theirs]);
}

/// For [`Table::in_fresh_processes`].
pub const FRESH: &[Fresh] = &[
    ("first", |_| {
        let (mut near, mut far) = ports();
        near.send(b"hello")
            .and_then(|()| far.recv(&mut [0; 5]))
            .expect(OPEN);
    }),
    ("first: Unix stream", |_| {
        let (mut near, mut far) = sockets();
        near.write_all(b"hello")
            .and_then(|()| far.read_exact(&mut [0; 5]))
            .expect(OPEN);
    }),
    ("messages", |count| {
        let (mut near, mut far) = ports();
        std::thread::spawn(move || {
            (0..count).for_each(|n| near.send(&n.to_ne_bytes()).expect(OPEN))
        });
        assert_eq!(
            std::iter::from_fn(|| far.recv(&mut [0; 8]).ok()).count(),
            count
        );
    }),
    ("peers", |peers| {
        let (mut device, mut clients) = device_with(peers);
        for number in 0..10 {
            clients
                .iter_mut()
                .for_each(|port| port.send(message(number)).expect(OPEN));
            echo(&mut device, peers as u64);
            clients
                .iter_mut()
                .for_each(|port| _ = port.recv(&mut [0; BYTES.len()]).expect(OPEN));
        }
    }),
];
