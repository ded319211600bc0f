//! The rows for clones and slices.

use super::{MIB, PAGE, frozen, making, pool, repeat};
use crate::machine::beside;
use crate::row::{Target, Unit};
use crate::sampling::{Contender, Duel, duel};
use crate::table::{PAIRS, Table};
use anyhow::Result;
use bytes::{Bytes, BytesMut};
use pageref::Pool;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::*};

/// Clones one handle while another thread clones the other.
fn contending<T: Clone + Sync + 'static>(name: &str, [own, other]: [T; 2]) -> Contender<'static> {
    making(name, move || own.clone()).within(move |sample| {
        let clone_other = |goes_on: &mut dyn FnMut() -> bool| {
            while goes_on() {
                repeat(64, || other.clone());
            }
        };
        beside(1, clone_other, sample)
    })
}

/// References as Linux took them before 3.12: a count for each page, and for a page that might be split,
/// the head's count and lock too.
struct PerPage {
    tails: Vec<AtomicU32>,
    head: Option<(AtomicU32, Mutex<()>)>,
}

impl PerPage {
    fn contender(locked: bool, pages: Range<usize>) -> Contender<'static> {
        let counts = Self {
            tails: (0..pages.end).map(|_| AtomicU32::new(1)).collect(),
            head: locked.then(Default::default),
        };
        let name = if locked {
            "a locked count a page"
        } else {
            "a count a page"
        };
        making(name, move || {
            counts.add(black_box(pages.clone()), 1);
            counts.add(black_box(pages.clone()), u32::MAX);
        })
    }

    #[inline]
    fn add(&self, pages: Range<usize>, step: u32) {
        for tail in &self.tails[pages] {
            let _locked = self
                .head
                .as_ref()
                .map(|(head, lock)| (head.fetch_add(step, AcqRel), lock.lock()));
            assert_ne!(tail.fetch_add(step, AcqRel), 0);
        }
    }
}

/// Allocates a MiB, cuts it into pages and drops them all.
fn cutting<'a, T: 'a>(
    name: &str,
    parent_first: bool,
    make: impl Fn() -> T + 'a,
    slice: impl Fn(&T, Range<usize>) -> T + 'a,
) -> Contender<'a> {
    let mut slices = Vec::new();
    making(name, move || {
        let parent = make();
        slices.extend((0..MIB / PAGE).map(|page| slice(&parent, page * PAGE..(page + 1) * PAGE)));
        let parent = (!parent_first).then_some(parent);
        black_box(&mut slices).clear();
        parent
    })
}

/// Against `Bytes`, on this program's allocator.
pub fn cuts(parent_first: bool) -> Vec<Duel> {
    let pool = pool();
    // Filling the buffer would take longer than the rest together. Nothing reads it.
    macro_rules! unfilled {
        ($buffer:expr) => {
            || {
                let mut buffer = $buffer;
                // SAFETY: there is room, and the bytes are never looked at.
                unsafe { buffer.set_len(MIB) };
                buffer.freeze()
            }
        };
    }
    let make = unfilled!(pool.try_alloc(MIB).expect("there is room"));
    let mut ours = cutting("pageref", parent_first, make, |all, part| all.slice(part));
    let make = unfilled!(BytesMut::with_capacity(MIB));
    duel(
        &mut ours,
        vec![cutting("Bytes", parent_first, make, |all, part| {
            all.slice(part)
        })],
        PAIRS,
    )
}

pub(super) fn compare(table: &mut Table<'_>) -> Result<()> {
    let (all, bytes) = (frozen(&pool()), Bytes::from(vec![0; MIB]));
    let whole = frozen(&Pool::builder().splittable(false).build()?).slice(..PAGE);
    let (page, page_of_bytes) = (all.slice(..PAGE), bytes.slice(..PAGE));
    let cloning = || making("pageref", || page.clone());
    let peer = making("Bytes", || page_of_bytes.clone());
    table.nanoseconds("clone and drop", cloning(), [peer], Target::Ratio(1.0));
    let peer = making("unsplittable", || whole.clone());
    table.nanoseconds(
        "clone and drop, v. unsplittable",
        cloning(),
        [peer],
        Target::Ratio(0.95),
    );

    for (name, len) in [("pages", PAGE), ("64 KiB", 16 * PAGE)] {
        let ranges = [0..len, len..2 * len];
        table.nanoseconds(
            &format!("two threads, adjacent {name}"),
            contending("pageref", ranges.clone().map(|range| all.slice(range))),
            [contending("Bytes", ranges.map(|range| bytes.slice(range)))],
            Target::Ratio(3.0),
        );
    }

    let all = pool().try_alloc_zeroed(2 * MIB)?.freeze();
    for (name, len, least) in [("64 KiB", 16 * PAGE, 10.0), ("1 MiB", MIB, 100.0)] {
        for (locked, suffix, target) in [
            (false, "", Target::Ratio(least)),
            (true, ", v. locked", Target::None),
        ] {
            table.nanoseconds(
                &format!("reference {name}{suffix}"),
                making("pageref", || all.slice(black_box(0..len))),
                [PerPage::contender(locked, 0..len / PAGE)],
                target,
            );
        }
    }

    for (order, least) in [("parent last", 0.95), ("parent first", 0.5)] {
        let case = format!("256 slices, {order}, mimalloc");
        table.on_mimalloc(&case, order, Unit::Microseconds, Target::Ratio(least))?;
    }
    Ok(())
}
