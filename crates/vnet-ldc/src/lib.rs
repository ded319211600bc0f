#![doc = include_str!("../README.md")]
#![cfg(target_os = "linux")]
#![deny(unsafe_code)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!(
    "vnet-ldc needs a 64-bit target, where a word of read-only memory can be loaded atomically"
);

mod builder;
mod device;
mod error;
mod lane;
mod listener;
#[cfg(all(test, loom))]
mod models;
mod os;
mod pace;
mod port;
mod protocol;
mod receive;
mod send;
mod stats;
mod stream;
#[cfg(all(feature = "tokio", not(loom)))]
pub mod tokio;
mod wait;

pub use builder::Builder;
pub use device::{Device, Event, Outbox, PortId};
pub use error::{Error, Result};
pub use listener::Listener;
pub use port::{Credentials, Port};
pub use protocol::handshake::Limits;
pub use receive::{Kept, Message, Receiver};
pub use send::{Frame, Sender, Slot};
pub use stats::Stats;
pub use stream::{ReadHalf, Stream, WriteHalf};
pub use wait::Wait;
