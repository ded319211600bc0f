//! pageref's workloads.

#[cfg(feature = "peers")]
mod allocation;
#[cfg(feature = "peers")]
pub mod interfaces;
#[cfg(feature = "peers")]
mod memory;
#[cfg(feature = "peers")]
mod sharing;

#[cfg(feature = "peers")]
pub use {memory::child, sharing::cuts};

use pageref::{PageRef, Pool};
use std::hint::black_box;

/// The page that the targets are stated in.
pub const PAGE: usize = 4 << 10;
/// In bytes.
pub const MIB: usize = 1 << 20;

/// With default settings.
pub fn pool() -> Pool {
    Pool::builder().build().expect("there is address space")
}

/// A shared MiB.
pub fn frozen(pool: &Pool) -> PageRef {
    pool.try_alloc_zeroed(MIB).expect("there is room").freeze()
}

/// Makes a value and drops it, this many times.
#[inline(always)]
pub fn repeat<T>(count: u64, mut make: impl FnMut() -> T) {
    for _ in 0..count {
        black_box(&make());
    }
}

/// Costs seconds a value.
#[cfg(feature = "peers")]
fn making<'a, T>(name: &str, mut make: impl FnMut() -> T + 'a) -> crate::sampling::Contender<'a> {
    crate::sampling::Contender::per_item(name, 1, move |count| repeat(count, &mut make))
}

/// Measures the rows whose case contains `filter`.
#[cfg(feature = "peers")]
pub fn compare(filter: &str) -> anyhow::Result<Vec<crate::row::Row>> {
    let mut table = crate::table::Table::new(filter);
    sharing::compare(&mut table)?;
    allocation::compare(&mut table);
    memory::compare(&mut table)?;

    Ok(table.rows)
}
