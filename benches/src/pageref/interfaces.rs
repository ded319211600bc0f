//! The other operations, each beside what a user would otherwise write.

use super::allocation::OnMimalloc;
use super::{MIB, frozen, making, pool};
use crate::row::Target;
use crate::sampling::Contender;
use crate::survey::{Fresh, crowd, crowding, on_threads};
use crate::table::Table;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use std::collections::VecDeque;
use std::hint::black_box;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

const TEXT: &[u8] = &[7; 1500];

#[inline]
fn written<B: BufMut>(mut buffer: B, len: usize) -> B {
    buffer.put_slice(black_box(&TEXT[..len]));
    buffer
}

/// Keeps 1,000 buffers of 16 bytes to 128 KiB, and replaces one at random.
fn churning<'a, T: 'a>(name: &str, make: impl Fn(usize) -> T + 'a) -> Contender<'a> {
    let (mut kept, mut random) = (Vec::from_iter((0..1000).map(&make)), 1_u64);
    making(name, move || {
        random = random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let [slot, order, part] = [20, 36, 48].map(|shift| (random >> shift) as u16 as usize);
        let least = 16 << (order % 13);
        std::mem::replace(&mut kept[slot % 1000], make(least + part % least))
    })
}

/// Keeps the last 1,000 values.
fn keeping<'a, T: 'a>(name: &str, make: impl Fn() -> T + 'a) -> Contender<'a> {
    let mut kept = VecDeque::new();
    making(name, move || {
        (kept.push_back(make()), kept.len() > 1000)
            .1
            .then(|| kept.pop_front())
    })
}

/// For [`Table::in_fresh_processes`].
pub const FRESH: &[Fresh] = &[
    ("first", |_| {
        drop(black_box(
            pool().try_copy(TEXT).expect("there is room").freeze(),
        ))
    }),
    ("first: bytes", |_| {
        drop(black_box(Bytes::copy_from_slice(TEXT)))
    }),
    ("buffers", |count| {
        let pool = pool();
        let copy = |n: usize| {
            pool.try_copy(&TEXT[..1 + n * 7919 % 600])
                .expect("there is room")
                .freeze()
        };
        drop(black_box(Vec::from_iter((0..count).map(copy))));
        pool.trim();
    }),
    ("surviving slices", |count| {
        let pool = pool();
        let row = |_| {
            pool.try_alloc_zeroed(64 << 10)
                .expect("there is room")
                .freeze()
                .slice(9000..9100)
        };
        drop(black_box(Vec::from_iter((0..count).map(row))));
    }),
    ("threads", |threads| {
        let (pool, all_there) = (pool(), std::sync::Barrier::new(threads));
        on_threads(threads, |_| {
            (0..1000).for_each(|n| drop(black_box(pool.try_copy(&TEXT[..n]))));
            all_there.wait();
        });
    }),
];

/// Adds every row.
pub fn compare(table: &mut Table<'_>) {
    operations(table);
    let pool = pool();
    let ours = crowding("", |thread| {
        pool.try_copy(&TEXT[..100 + 70 * thread % 1400])
            .expect("there is room")
            .freeze()
    });
    let theirs = crowding("bytes", |thread| {
        written(BytesMut::new(), 100 + 70 * thread % 1400).freeze()
    });
    table.operation(
        &format!("copy and freeze, {} threads", crowd()),
        ours,
        [theirs],
    );
    table.in_fresh_processes(
        "pageref",
        FRESH,
        &[
            ("buffers", 1_000_000),
            ("surviving slices", 50_000),
            ("threads", 2000),
        ],
    );
}

fn operations(table: &mut Table<'_>) {
    let pool = &pool();
    let ours = |size: usize| pool.try_alloc(black_box(size)).expect("there is room");
    let theirs = |size: usize| BytesMut::with_capacity(black_box(size));
    let (all, bytes) = (frozen(pool), Bytes::from(vec![0; MIB]));
    let (ticket, local) = (all.ticket(), all.clone().into_local());
    let (arc, rc) = (Arc::<[u8]>::from(TEXT), Rc::<[u8]>::from(TEXT));
    let weak = Arc::downgrade(&arc);
    let mut row = |case: &str, ours, peer| table.nanoseconds(case, ours, [peer], Target::None);

    /// The same code on both kinds of buffer.
    macro_rules! both {
        ($case:expr, $measure:ident, |$alloc:ident| $act:expr) => {{
            let $alloc = ours;
            let on_pool = $measure("pageref", $act);
            let $alloc = theirs;
            row($case, on_pool, $measure("bytes", $act));
        }};
    }
    both!("write and share 100 B", making, |alloc| move || written(
        alloc(100),
        100
    )
    .freeze()
    .clone());
    both!("write 1,500 B of 64 KiB, and freeze", making, |alloc| {
        move || written(alloc(65_536), 1500).freeze()
    });
    both!("the same, keeping 1,000", keeping, |alloc| move || {
        written(alloc(65_536), 1500).freeze()
    });
    both!("write, split and freeze 100 B", making, |alloc| {
        let mut buffer = alloc(65_536);
        move || written(&mut buffer, 100).split().freeze()
    });
    both!("put and get 1,000 words", making, |alloc| move || {
        let mut buffer = alloc(8000);
        (0..1000).for_each(|word| buffer.put_u64(word));
        let mut words = black_box(buffer.freeze());
        assert_eq!((0..1000).map(|_| words.get_u64()).sum::<u64>(), 499_500);
    });
    both!("grow from nothing to 150 kB", making, |alloc| move || (0
        ..100)
        .fold(alloc(0), |buffer, _| written(buffer, 1500)));
    both!("grow two at once", making, |alloc| move || {
        let write = |buffers: [_; 2], _| buffers.map(|buffer| written(buffer, 1500));
        (0..100).fold([0, 0].map(alloc), write)
    });
    both!("grow from nothing to 45 MB", making, |alloc| move || {
        (0..30_000).fold(alloc(0), |buffer, _| written(buffer, 1500))
    });
    both!("freeze and try_into_mut", making, |alloc| move || written(
        alloc(1500),
        1500
    )
    .freeze()
    .try_into_mut()
    .expect("it is unique"));

    let mimalloc = |size| making("mimalloc", move || OnMimalloc::new(black_box(size)));
    row(
        "alloc and free 100 B",
        making("pageref", || ours(100)),
        mimalloc(100),
    );
    row(
        "alloc and free 20 MiB",
        making("pageref", || ours(20 * MIB)),
        mimalloc(20 * MIB),
    );
    row(
        "mixed sizes",
        churning("pageref", ours),
        churning("mimalloc", OnMimalloc::new),
    );
    row(
        "alloc, blocking",
        making("pageref", || pool.alloc(black_box(5000))),
        mimalloc(5000),
    );
    let polled =
        || pin!(pool.alloc_async(black_box(5000))).poll(&mut Context::from_waker(Waker::noop()));
    row("alloc_async", making("pageref", polled), mimalloc(5000));
    let part = || black_box(70_000..70_100);
    row(
        "slice",
        making("pageref", || all.slice(part())),
        making("bytes", || bytes.slice(part())),
    );
    row(
        "compact 100 B",
        making("pageref", || all.slice(part()).compact()),
        making("bytes", || Bytes::copy_from_slice(&bytes.slice(part()))),
    );
    row(
        "into Bytes",
        making("pageref", || Bytes::from(all.clone())),
        making("bytes", || Bytes::from_owner(arc.clone())),
    );
    row(
        "Ticket::upgrade",
        making("pageref", || ticket.upgrade()),
        making("Weak", || weak.upgrade()),
    );
    row(
        "LocalRef::clone",
        making("pageref", || local.clone()),
        making("Rc", || rc.clone()),
    );
}
