#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod error;
mod local_ref;
#[cfg(all(test, loom))]
mod models;
mod page_buf;
mod page_ref;
mod pool;
mod raw;
mod slice_traits;
mod store;
mod ticket;

pub use error::{AllocError, BuildError};
pub use local_ref::LocalRef;
pub use page_buf::PageBuf;
pub use page_ref::PageRef;
pub use pool::{Backing, Builder, Pool, Stats};
pub use ticket::Ticket;
