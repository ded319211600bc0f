//! What buffers and their handles do.

use bytes::{Buf, BufMut, Bytes};
use pageref::{PageRef, Pool};
use std::collections::HashSet;
use std::io::Write;
use testkit::panic_of;

const MIB: usize = 1 << 20;

fn pool() -> Pool {
    Pool::builder().budget(64 * MIB).build().unwrap()
}

fn numbered(pool: &Pool, len: usize) -> PageRef {
    let bytes = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
    pool.try_copy(&bytes).unwrap().freeze()
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn a_slice_pins_its_page_and_the_rest_is_used_again() {
    let pool = Pool::builder().budget(2 * MIB).build().unwrap();
    let (all, page) = (numbered(&pool, 2 * MIB), pool.page_size());
    let (row, expected) = (all.slice(page..2 * page), all[page..2 * page].to_vec());
    drop(all);
    let _rest = pool.try_alloc_zeroed(2 * MIB - page).unwrap();
    assert_eq!((row.pinned(), pool.stats().splits), (page, 1));
    assert_eq!(row, expected);
}

#[test]
fn an_unsplittable_buffer_stays_whole() {
    let pool = Pool::builder().splittable(false).build().unwrap();
    let row = numbered(&pool, MIB).slice(..1);
    assert_eq!((row.pinned(), pool.stats().pinned), (MIB, MIB));
    drop(row);
    assert_eq!((pool.stats().pinned, pool.stats().splits), (0, 0));
}

#[test]
fn every_way_of_shortening_lets_pages_go() {
    let pool = pool();
    let ways: [fn(PageRef) -> PageRef; 5] = [
        |mut all| (all.truncate(9), all).1,
        |mut all| (all.advance(MIB - 9), all).1,
        |mut all| (all.split_to(MIB - 9), all).1,
        |mut all| (all.split_off(9), all).1,
        |all| {
            let mut local = all.into_local().split_to(20);
            local.truncate(10);
            local.slice(1..).to_shared()
        },
    ];
    for way in ways {
        let short = way(numbered(&pool, MIB));
        assert_eq!((short.len(), pool.stats().pinned), (9, pool.page_size()));
    }
    let mut mostly_spare = pool.try_alloc(MIB).unwrap();
    mostly_spare.put_u8(1);
    let _frozen = mostly_spare.freeze();
    let _empty = numbered(&pool, MIB).slice(5..5);
    assert_eq!(pool.stats().pinned, pool.page_size());
}

#[test]
fn small_buffers_share_pages_and_compact_makes_one() {
    let pool = pool();
    let rows =
        Vec::from_iter((0..64).map(|n| numbered(&pool, MIB).slice(n..n + 50).compact().unwrap()));
    assert_eq!(pool.stats().live, 64 * 64);
    pool.trim();
    assert_eq!(pool.stats().pinned, pool.page_size());
    assert!(
        rows.iter()
            .zip(0..)
            .all(|(row, n)| row.iter().copied().eq(n..n + 50))
    );
    assert_eq!(rows[0].compact().unwrap().as_ptr(), rows[0].as_ptr());
}

#[test]
fn a_reused_buffer_shows_nothing_old() {
    let pool = pool();
    for size in [1, 5000, 5 * MIB] {
        let mut old = pool.try_alloc(size).unwrap();
        old.resize(size, 0xff);
        let address = old.as_ptr();
        drop(old);
        assert!(pool.try_alloc(size).unwrap().is_empty());
        let zeroed = pool.try_alloc_zeroed(size).unwrap();
        assert_eq!((zeroed.as_ptr(), zeroed.len()), (address, size));
        assert!(zeroed.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_ticket_works_while_any_handle_pins_its_bytes() {
    let pool = pool();
    let all = numbered(&pool, MIB);
    let (inside, outside) = (
        all.slice(300_000..300_010).ticket(),
        all.slice(..10).ticket(),
    );
    assert_eq!(outside.upgrade().unwrap(), all[..10]);
    let middle = all.slice(280_000..380_000);
    drop(all);
    assert!(outside.upgrade().is_none());
    let row = inside.clone().upgrade().unwrap();
    assert_eq!(row, middle[20_000..20_010]);
    drop(middle);
    assert_eq!(pool.stats().pinned, pool.page_size());
    drop(row);
    let _same_pages = numbered(&pool, MIB);
    assert!(inside.upgrade().is_none());
}

#[test]
fn a_unique_handle_becomes_writable_and_its_tickets_end() {
    let pool = pool();
    let all = numbered(&pool, MIB);
    let (ticket, address, row) = (all.ticket(), all.as_ptr(), all.slice(..1));
    let all = all.try_into_mut().unwrap_err();
    drop(row.try_into_mut().unwrap_err());
    assert!(ticket.upgrade().is_some());
    let mut unique = all.try_into_mut().unwrap();
    unique[0] = 9;
    assert_eq!((unique.as_ptr(), unique.capacity()), (address, MIB));
    let all = unique.freeze();
    assert!(ticket.upgrade().is_none());

    let (front, back) = (all.slice(1..3), all.slice(MIB - 1..));
    drop(all);
    let front = front.try_into_mut().unwrap();
    assert_eq!(
        (&front[..], front.capacity()),
        (&[1, 2][..], pool.page_size() - 1)
    );
    assert_eq!(back, [((MIB - 1) % 251) as u8]);
}

#[test]
fn a_framing_loop_stays_within_a_small_budget() {
    let pool = Pool::builder().budget(64 << 10).build().unwrap();
    let mut buffer = pool.try_alloc(64 << 10).unwrap();
    for frame in 0..20_000_u32 {
        buffer.put_u32(frame);
        buffer.put_bytes(7, frame as usize % 900);
        let mut frozen = buffer.split().freeze();
        assert_eq!(
            (frozen.get_u32(), frozen.len()),
            (frame, frame as usize % 900)
        );
    }
}

#[test]
fn a_buffer_grows_and_a_refusal_loses_nothing() {
    let pool = Pool::builder().budget(MIB).build().unwrap();
    let mut buffer = pool.try_alloc(0).unwrap();
    let mut written = 0;
    let error = loop {
        match buffer.write_all(&[3; 1000]) {
            Ok(()) => written += 1000,
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), std::io::ErrorKind::OutOfMemory);
    assert!(written > MIB / 2 - 1000);
    assert!(panic_of(|| buffer.put_slice(&[0; 1000])).contains("of the budget of 1048576"));
    assert!(buffer.try_reserve(usize::MAX).is_err());
    assert_eq!(buffer, vec![3; written]);
}

#[test]
#[expect(clippy::reversed_empty_ranges)]
fn out_of_range_is_a_panic_with_the_numbers() {
    let pool = pool();
    let (mut range, mut buffer) = (numbered(&pool, 10), pool.try_copy(b"abc").unwrap());
    let local = range.clone().into_local().slice(2..5);
    assert!(panic_of(|| range.slice(..11)).contains("0..11"));
    assert!(panic_of(|| local.slice(..4)).contains("the length is 3"));
    assert!(panic_of(|| range.advance(11)).contains("11 is over 10"));
    assert!(panic_of(|| range.slice_ref(&buffer)).contains("not part"));
    assert!(panic_of(|| buffer.split_to(4)).contains("4 is over 3"));
    assert!(panic_of(|| buffer.split_off(65)).contains("65 is over 64"));
    assert!(range.try_slice(3..2).is_none() && range.try_slice(..=usize::MAX).is_none());
    assert_eq!(range.slice_ref(&range[4..6]), [4, 5]);
    assert_eq!(range.slice(10..), "");
}

#[test]

fn handles_compare_and_hash_as_their_bytes() {
    let pool = pool();
    let mut buffer = pool.try_alloc(4).unwrap();
    writeln!(buffer, "a{}", 1).unwrap();
    buffer.extend(b"\xff");
    assert_eq!(format!("{buffer:?}"), r#"b"a1\n\xff""#);
    let range = buffer.freeze().slice(..2);
    assert!(
        range == "a1" && b"a1" == range && range < *b"a2" && Bytes::from_static(b"a1") == range
    );
    assert!(HashSet::from([range]).contains(&b"a1"[..]));
}

#[test]
fn bytes_takes_a_range_with_no_copy() {
    let pool = pool();
    let mut all = numbered(&pool, MIB);
    let address = all.as_ptr();
    let bytes = all.copy_to_bytes(100);
    drop(all);
    assert_eq!(
        (bytes.as_ptr(), pool.stats().pinned),
        (address, pool.page_size())
    );
    drop(bytes);
    assert_eq!(pool.stats().pinned, 0);
}

#[test]
fn buffers_outlive_their_pool() {
    let pool = pool();
    let (all, mut buffer) = (numbered(&pool, MIB), pool.try_copy(b"a").unwrap());
    drop(pool);
    let (row, ticket) = (all.slice(251..253), all.ticket());
    drop(all);
    buffer.resize(MIB, 1);
    assert_eq!(
        std::thread::spawn(move || row.compact())
            .join()
            .unwrap()
            .unwrap(),
        [0, 1]
    );
    drop(buffer);
    assert!(ticket.upgrade().is_none());
}

#[cfg(unix)]
#[test]
fn files_and_sockets_are_read_into_spare_capacity() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"0123456789").unwrap();
    let (mut near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    near.write_all(b"abc").unwrap();
    drop(near);
    let mut buffer = pool().try_alloc(1).unwrap();
    assert_eq!(buffer.read_at(&file, 2, 3).unwrap(), 3);
    assert_eq!(buffer.read_at(&file, 8, 5000).unwrap(), 2);
    assert_eq!(buffer.read_from(&far, 10).unwrap(), 3);
    assert_eq!(buffer.read_from(&far, 10).unwrap(), 0);
    assert!(buffer.read_at(&far, 0, 1).is_err());
    assert_eq!(buffer, "23489abc");
}

#[test]
fn a_small_piece_grows_by_little_and_put_grows_once() {
    let pool = Pool::builder().budget(3 * MIB).build().unwrap();
    let mut piece = pool.try_alloc_zeroed(2 * MIB).unwrap().split_to(16);
    piece.put_u8(1);
    assert_eq!(piece.capacity(), 64);
    piece.put(&vec![1; 5 * MIB / 2][..]);
    assert_eq!(piece.len(), 17 + 5 * MIB / 2);
}

#[test]
fn stats_count_the_pages_that_small_survivors_pin() {
    let pool = Pool::builder().budget(MIB).build().unwrap();
    let mut all = Vec::from_iter(std::iter::from_fn(|| pool.try_alloc(64).ok()));
    all.retain(|buffer| buffer.as_ptr().addr() % pool.page_size() == 0);
    let stats = pool.stats();
    assert_eq!(
        (stats.live, stats.pinned, stats.free),
        (64 * all.len(), MIB, 0)
    );
}

#[test]
fn a_failing_try_into_mut_does_not_hide_bytes_from_a_ticket() {
    let mut all = numbered(&pool(), MIB);
    let (ticket, _row) = (all.ticket(), all.slice(..1));
    let cache = std::thread::spawn(move || (0..100_000).all(|_| ticket.upgrade().is_some()));
    while !cache.is_finished() {
        all = all.try_into_mut().unwrap_err();
    }
    assert!(cache.join().unwrap());
}

#[test]
#[cfg(all(target_os = "linux", not(portable)))]
fn a_few_bytes_in_a_large_buffer_move_when_it_is_frozen() {
    let pool = pageref::Pool::builder().budget(2 << 20).build().unwrap();
    for (capacity, len, moves) in [
        (64 << 10, 1500, true),
        (64 << 10, 9000, false),
        (2 << 20, 1500, false),
    ] {
        let mut buffer = pool.try_alloc(capacity).unwrap();
        buffer.resize(len, 7);
        let (start, frozen) = (buffer.as_ptr(), buffer.freeze());
        assert_eq!(
            (frozen.as_ptr() != start, frozen.pinned() == 2048),
            (moves, moves)
        );
        assert_eq!(frozen, vec![7; len]);
    }
}

#[test]
fn nothing_moves_when_it_is_frozen_in_a_pool_that_never_trims() {
    let pool = pageref::Pool::builder()
        .budget(1 << 20)
        .never_trim(true)
        .build()
        .unwrap();
    let mut buffer = pool.try_alloc(512 << 10).unwrap();
    buffer.resize(4, 7);
    let (start, frozen) = (buffer.as_ptr(), buffer.freeze());
    assert_eq!(frozen.as_ptr(), start);
    assert!(pool.try_alloc(768 << 10).is_ok());
}
