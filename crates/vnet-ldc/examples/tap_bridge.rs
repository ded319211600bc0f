//! Joins network namespaces. Run one in each: it makes a TAP device there, and exchanges its frames with every
//! other, picking the port by MAC address. `cargo xtask tap-bridge` sets up three and measures them.

use anyhow::{Context, Result, ensure};
use clap::Parser;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use vnet_ldc::{Device, Event, Frame, Outbox, Port, PortId, Wait};

/// virtio's, which describes a frame's offloads.
const HEADER: usize = 10;
const ETHERNET_HEADER: usize = 18;
const LARGEST_FRAME: usize = HEADER + ETHERNET_HEADER + u16::MAX as usize;
const FRAMES_A_ROUND: usize = 64;
/// A peer that invents more addresses than this makes it start again.
const MOST_ADDRESSES: usize = 4096;

type Address = [u8; 6];

#[derive(Parser)]
struct Arguments {
    /// Where this one listens.
    path: PathBuf,
    /// Where those that were started before it listen.
    peers: Vec<PathBuf>,
    /// The TAP device's name.
    #[arg(long, default_value = "vnet0")]
    device: String,
    /// Up to 9000 for jumbo frames. Use the same for all.
    #[arg(long, default_value_t = 1500)]
    mtu: u16,
}

/// Learns which port each address is behind. Every bridge has a port to every other, so it forwards only
/// between its device and its ports, and there are no loops.
#[derive(Default)]
struct Switch(HashMap<Address, PortId>);

/// The destination and source of a frame that starts with a virtio header.
fn addresses(frame: &[u8]) -> Option<(Address, Address)> {
    let (destination, rest) = frame.get(HEADER..)?.split_first_chunk()?;
    Some((*destination, *rest.first_chunk()?))
}

impl Switch {
    fn learn(&mut self, frame: &[u8], port: PortId) {
        if self.0.len() >= MOST_ADDRESSES {
            self.0.clear();
        }
        let is_single = |source: &Address| source[0] & 1 == 0;
        self.0.extend(
            addresses(frame)
                .map(|(_, source)| source)
                .filter(is_single)
                .zip(Some(port)),
        );
    }

    /// As on any Ethernet, a frame that finds its queue full is dropped.
    fn forward(&self, bytes: &[u8], outbox: &mut Outbox) {
        let Some((destination, _)) = addresses(bytes) else {
            return;
        };
        let frame = match (bytes[1], u16::from_ne_bytes([bytes[4], bytes[5]])) {
            (0, _) => Frame::new(bytes),
            (_, segment_size) => Frame::new(bytes).segments(segment_size),
        };
        match self.0.get(&destination) {
            Some(&port) => drop(outbox.send_frame(port, frame)),
            None => Vec::from_iter(outbox.ports())
                .into_iter()
                .for_each(|port| drop(outbox.send_frame(port, frame))),
        }
    }
}

/// Up, non-blocking and with offloads, which tun-rs offers only for TUN devices.
fn open_tap(name: &str, mtu: u16) -> Result<File> {
    ensure!(
        name.len() < libc::IFNAMSIZ,
        "the name `{name}` is over 15 bytes"
    );
    let tap = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;
    let any_socket = UnixDatagram::unbound()?;
    let (fd, socket) = (tap.as_raw_fd(), any_socket.as_raw_fd());
    let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6);
    let check = |status| (status == 0).ok_or_else(io::Error::last_os_error);
    // SAFETY: zeros are a valid request, and each call gets the argument that it expects.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        (request.ifr_name.iter_mut().zip(name.bytes()))
            .for_each(|(place, byte)| *place = byte as _);
        request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
        check(libc::ioctl(fd, libc::TUNSETIFF, &raw mut request))?;
        check(libc::ioctl(fd, libc::TUNSETOFFLOAD, offloads))?;
        request.ifr_ifru.ifru_mtu = mtu.into();
        check(libc::ioctl(socket, libc::SIOCSIFMTU as _, &raw mut request))?;
        check(libc::ioctl(
            socket,
            libc::SIOCGIFFLAGS as _,
            &raw mut request,
        ))?;
        request.ifr_ifru.ifru_flags |= libc::IFF_UP as libc::c_short;
        check(libc::ioctl(
            socket,
            libc::SIOCSIFFLAGS as _,
            &raw mut request,
        ))?;
    }
    Ok(tap)
}

fn main() -> Result<()> {
    let Arguments {
        path,
        peers,
        device: name,
        mtu,
    } = Arguments::parse();
    let mut tap =
        open_tap(&name, mtu).context("cannot make a TAP device, which needs CAP_NET_ADMIN")?;

    let builder = Port::builder()
        .max_message(HEADER + ETHERNET_HEADER + usize::from(mtu))
        .max_offload(LARGEST_FRAME);
    let mut device = Device::new()?;
    device.watch(tap.as_fd(), 0)?;
    for peer in peers {
        device.add(builder.connect(peer)?)?;
    }
    device.listen(builder.bind(path)?)?;

    let (mut switch, mut buffer, mut failure) = (Switch::default(), vec![0; LARGEST_FRAME], None);
    while failure.is_none() {
        device.poll(Wait::Forever, |outbox, event| match event {
            Event::Message(from, mut message) => {
                let frame = message.bytes();
                switch.learn(frame, from);
                // The kernel refuses a frame that is malformed, or comes while the device is down.
                let _ = tap.write(frame);
            }
            Event::Readable(_) => {
                for _ in 0..FRAMES_A_ROUND {
                    match tap.read(&mut buffer) {
                        Ok(len) => switch.forward(&buffer[..len], outbox),
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        Err(error) => failure = Some(error),
                    }
                }
            }
            Event::Closed(port, _) => switch.0.retain(|_, &mut behind| behind != port),
            _ => {}
        })?;
    }
    failure
        .map_or(Ok(()), Err)
        .context("cannot read the TAP device")
}

#[test]
fn a_frame_is_flooded_until_its_address_is_learnt() -> Result<()> {
    let (mut device, mut switch) = (Device::new()?, Switch::default());
    let ((mut first, one), (mut second, other)) = (Port::pair()?, Port::pair()?);
    let (one, _) = (device.add(one)?, device.add(other)?);
    let frame = |to: u8, from: u8| [&[0; HEADER][..], &[to; 6], &[from; 6]].concat();
    switch.forward(&frame(2, 4), device.outbox());
    switch.learn(&frame(4, 2), one);
    switch.forward(&frame(2, 4), device.outbox());
    switch.forward(b"short", device.outbox());
    assert_eq!((first.poll(9, |_| ())?, second.poll(9, |_| ())?), (2, 1));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_tap_device_is_made_in_a_namespace_of_its_own() -> Result<()> {
    // SAFETY: it changes only this thread's network.
    ensure!(unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0);
    let _tap = open_tap("vnet0", 9000)?;
    assert!(std::fs::read_to_string("/proc/thread-self/net/dev")?.contains("vnet0:"));
    assert!(open_tap("vnet1", 1).is_err());
    Ok(())
}
