//! The rows for allocating and freeing. Nothing is written to the buffers.

use super::{MIB, PAGE, making, pool};
use crate::row::Target;
use crate::sampling::Contender;
use crate::table::Table;
use mimalloc::MiMalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::hint::{black_box, spin_loop};
use std::thread;

/// Buffers on their way between the threads.
const IN_FLIGHT: usize = 256;

pub(super) struct OnMimalloc(*mut u8, Layout);

// SAFETY: it owns its allocation.
unsafe impl Send for OnMimalloc {}

impl OnMimalloc {
    #[inline]
    pub(super) fn new(size: usize) -> Self {
        let layout = Layout::array::<u8>(size.max(1)).expect("it is small");
        // SAFETY: the size is not zero.
        let start = unsafe { MiMalloc.alloc(layout) };
        assert!(!start.is_null());
        Self(start, layout)
    }
}

impl Drop for OnMimalloc {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was allocated so.
        unsafe { MiMalloc.dealloc(self.0, self.1) };
    }
}

struct Vectors(usize);

impl opool::PoolAllocator<Vec<u8>> for Vectors {
    fn allocate(&self) -> Vec<u8> {
        Vec::with_capacity(self.0)
    }

    #[inline]
    fn reset(&self, vector: &mut Vec<u8>) {
        vector.clear();
    }
}

/// Makes values here, and drops them on another thread.
fn sending<'a, T: Send>(name: &str, make: impl Fn() -> T + 'a) -> Contender<'a> {
    Contender::per_item(name, 1, move |count| {
        let (mut sender, mut receiver) = rtrb::RingBuffer::new(IN_FLIGHT);
        thread::scope(|scope| {
            scope.spawn(move || {
                for _ in 0..count {
                    while receiver.pop().is_err() {
                        spin_loop();
                    }
                }
            });
            for _ in 0..count {
                while sender.is_full() {
                    spin_loop();
                }
                assert!(sender.push(make()).is_ok());
            }
        });
    })
}

pub(super) fn compare(table: &mut Table<'_>) {
    for (name, size) in [("4 KiB", PAGE), ("64 KiB", 16 * PAGE), ("1 MiB", MIB)] {
        let (pool, vectors) = (pool(), opool::Pool::new(2 * IN_FLIGHT, Vectors(size)));
        let ours = || pool.try_alloc(black_box(size)).expect("there is room");
        let (mimalloc, opool) = (|| OnMimalloc::new(black_box(size)), || vectors.get());
        let rows = [
            (
                "alloc and free",
                making("pageref", ours),
                making("mimalloc", mimalloc),
                3.0,
            ),
            (
                "alloc and free",
                making("pageref", ours),
                making("opool", opool),
                2.0,
            ),
            (
                "across threads,",
                sending("pageref", ours),
                sending("mimalloc", mimalloc),
                2.5,
            ),
            (
                "across threads,",
                sending("pageref", ours),
                sending("opool", opool),
                0.667,
            ),
        ];
        for (kind, ours, peer, least) in rows {
            let case = format!("{kind} {name}, v. {}", peer.name);
            table.nanoseconds(&case, ours, [peer], Target::Ratio(least));
        }
    }
}
