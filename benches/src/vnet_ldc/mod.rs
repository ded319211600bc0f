//! vnet-ldc's workloads. Each message is filled with its number, and every word of it is checked.

#[cfg(feature = "peers")]
pub mod interfaces;
#[cfg(feature = "peers")]
mod peers;
#[cfg(feature = "peers")]
mod processes;
#[cfg(feature = "peers")]
mod targets;

#[cfg(feature = "peers")]
pub use targets::compare;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use std::io::{Read, Write};
use vnet_ldc::{Port, Stream, Wait};

/// The number that ends a sample.
pub const LAST: u32 = u32::MAX;

/// One end of a transport.
pub trait End {
    /// Sends a message that is filled with this number.
    fn send(&mut self, number: u32);

    /// Returns the number that the next message is filled with.
    fn recv(&mut self) -> u32;
}

/// With copies of `number`.
#[inline(always)]
pub fn fill(bytes: &mut [u8], number: u32) {
    bytes.as_chunks_mut().0.fill(number.to_ne_bytes());
}

/// The number that it is filled with.
#[inline(always)]
pub fn check(bytes: &[u8]) -> u32 {
    let words = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_ne_bytes(word));
    let number = words.clone().next().expect("it is not empty");
    assert!(words.fold(0, |differences, word| differences | word ^ number) == 0);
    number
}

/// Something that copies messages in and out, and a buffer of one message.
#[derive(Debug)]
pub struct Copying<P, T>(pub P, pub Box<Aligned<T>>);

/// On a cache line, as a careful program's buffer is.
#[derive(Debug)]
#[repr(align(64))]
pub struct Aligned<T>(pub T);

impl<P, T: Pod> Copying<P, T> {
    /// For messages of `T`'s size.
    pub fn new(transport: P) -> Self {
        Self(transport, Box::new(Aligned(T::zeroed())))
    }

    #[inline(always)]
    fn filled(&mut self, number: u32) -> (&mut P, &T) {
        fill(bytes_of_mut(&mut self.1.0), number);
        (&mut self.0, &self.1.0)
    }

    #[inline(always)]
    fn checked(&mut self, receive: impl FnOnce(&mut P, &mut [u8]) -> usize) -> u32 {
        let buffer = bytes_of_mut(&mut self.1.0);
        assert!(receive(&mut self.0, buffer) == size_of::<T>());
        check(buffer)
    }
}

impl<T: Pod> End for Copying<Port, T> {
    #[inline(always)]
    fn send(&mut self, number: u32) {
        let (port, message) = self.filled(number);
        port.send(bytes_of(message)).expect("the peer is there");
    }

    #[inline(always)]
    fn recv(&mut self) -> u32 {
        self.checked(|port, buffer| port.recv(buffer).expect("the peer is there"))
    }
}

/// Writes in place, and reads in place.
#[derive(Debug)]
pub struct InPlace<T>(pub Port, pub std::marker::PhantomData<T>);

impl<T> End for InPlace<T> {
    #[inline(always)]
    fn send(&mut self, number: u32) {
        let mut slot = self
            .0
            .reserve(size_of::<T>(), Wait::Forever)
            .expect("the peer is there");
        fill(&mut slot[..size_of::<T>()], number);
        slot.send(size_of::<T>()).expect("the peer is there");
    }

    #[inline(always)]
    fn recv(&mut self) -> u32 {
        let message = self.0.message(Wait::Forever).expect("the peer is there");
        assert!(message.len() == size_of::<T>());
        // SAFETY: the peer is this program.
        check(&unsafe { message.in_place() }[..size_of::<T>()])
    }
}

/// A byte stream.
#[derive(Debug)]
pub struct Bytewise<S = Stream>(pub S);

impl<S: Read + Write, T: Pod> End for Copying<Bytewise<S>, T> {
    #[inline(always)]
    fn send(&mut self, number: u32) {
        let (stream, message) = self.filled(number);
        stream
            .0
            .write_all(bytes_of(message))
            .expect("the peer is there");
    }

    #[inline(always)]
    fn recv(&mut self) -> u32 {
        self.checked(|stream, buffer| {
            stream
                .0
                .read_exact(buffer)
                .map(|()| buffer.len())
                .expect("the peer is there")
        })
    }
}

/// Nested, because one peer takes only short arrays.
pub type B64 = [u32; 16];
/// An Ethernet frame.
pub type B1500 = [[u32; 15]; 25];
/// A jumbo frame.
pub type B9000 = [[[u32; 15]; 15]; 10];
/// The default limit.
pub type K64 = [[u32; 128]; 128];
