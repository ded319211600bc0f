//! The budget, waiting, and many threads at once.

use pageref::{AllocError, BuildError, PageRef, Pool};
use std::cell::RefCell;
use std::pin::pin;
use std::sync::{Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};
use testkit::{A_MOMENT, PATIENCE, eventually};

const MIB: usize = 1 << 20;

fn pool(budget: usize) -> Pool {
    Pool::builder().budget(budget).build().unwrap()
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn refusals_give_the_numbers() {
    let pool = pool(MIB);
    let _held = pool.try_alloc(MIB / 2).unwrap();
    let message = pool.try_alloc(600_000).unwrap_err().to_string();
    assert_eq!(
        message,
        "cannot allocate 600000 bytes: 524288 of the budget of 1048576 are pinned"
    );
    for size in [MIB + 1, usize::MAX] {
        assert!(matches!(
            pool.alloc(size),
            Err(AllocError::TooLarge { limit: MIB, .. })
        ));
    }
    assert!(matches!(
        Pool::builder().budget(100).build(),
        Err(BuildError::BudgetTooSmall { budget: 100, .. })
    ));
    assert!(matches!(
        Pool::builder().budget(usize::MAX).prefault(true).build(),
        Err(BuildError::Map { .. })
    ));
    assert!(self::pool(usize::MAX).try_alloc(usize::MAX / 2).is_err());
}

#[test]
fn a_pool_that_cannot_grow_names_fragmentation() {
    let pool = Pool::builder()
        .budget(MIB)
        .never_trim(true)
        .build()
        .unwrap();
    let _middle = pool
        .try_alloc_zeroed(MIB)
        .unwrap()
        .freeze()
        .slice(MIB / 2..MIB / 2 + 1);
    let error = pool.try_alloc(MIB / 4 * 3).unwrap_err();
    assert!(matches!(error, AllocError::Fragmented { largest, .. } if largest == MIB / 2));
    assert_eq!(pool.trim(), 0);
}

#[test]
fn small_buffers_coalesce_into_the_whole_budget() {
    let pool = pool(4 * MIB);
    for size in [1, 100, 3000, 70_000] {
        let all = Vec::from_iter(std::iter::from_fn(|| pool.try_alloc(size).ok()));
        assert!(
            all.iter().map(|buffer| buffer.capacity()).sum::<usize>() > 4 * MIB - size - 65_536
        );
        drop(all);
        drop(pool.try_alloc(4 * MIB).unwrap());
    }
}

#[test]
fn a_sleeping_threads_cache_strands_nothing() {
    let (pool, (cached, wait)) = (&pool(16 * MIB), mpsc::sync_channel(0));
    thread::scope(|scope| {
        scope.spawn(move || {
            drop([(); 8].map(|()| pool.try_alloc(64 << 10).unwrap()));
            (cached.send(()), cached.send(()))
        });
        wait.recv().unwrap();
        let whole = pool.try_alloc(16 * MIB);
        drop(wait);
        drop(whole.unwrap());
    });
}

#[test]
fn a_buffer_may_be_dropped_as_its_thread_ends() {
    thread_local!(static KEPT: RefCell<Vec<pageref::PageBuf>> = const { RefCell::new(Vec::new()) });
    let pool = pool(MIB);
    let other = pool.clone();
    let keep = move || KEPT.with_borrow_mut(|kept| kept.push(other.try_alloc(100).unwrap()));
    thread::spawn(keep).join().unwrap();
    assert_eq!(pool.stats().pinned, 0);
}

#[test]
fn waiters_are_served_in_order_and_a_large_one_is_not_overtaken() {
    let pool = &pool(MIB);
    let (half, order) = (pool.try_alloc(MIB / 2).unwrap(), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for (place, size) in [(1, MIB), (2, 100)] {
            scope.spawn(move || (pool.alloc(size).unwrap(), order.lock().unwrap().push(size)));
            eventually(|| pool.stats().waiting == place);
        }
        drop(pool.try_alloc(100).unwrap());
        assert!(matches!(
            pool.alloc_timeout(1, Duration::ZERO),
            Err(AllocError::TimedOut { ahead: 2, .. })
        ));
        drop(half);
    });
    assert_eq!(*order.lock().unwrap(), [MIB, 100]);
}

#[test]
fn dropping_a_parent_or_a_slice_wakes_a_waiter() {
    let pool = pool(MIB);
    let all = pool.try_alloc_zeroed(MIB).unwrap().freeze();
    let row = all.slice(..1);
    for (size, handle) in [(MIB / 2, all), (MIB, row)] {
        thread::scope(|scope| {
            let waiter = scope.spawn(|| pool.alloc_timeout(size, PATIENCE));
            eventually(|| pool.stats().waiting == 1);
            drop(handle);
            assert_eq!(waiter.join().unwrap().unwrap().capacity(), size);
        });
    }
}

#[test]
fn a_timeout_leaves_the_line() {
    let pool = pool(MIB);
    let (_held, began) = (pool.try_alloc(MIB / 2).unwrap(), Instant::now());
    assert!(matches!(
        pool.alloc_timeout(MIB, A_MOMENT),
        Err(AllocError::TimedOut { ahead: 0, .. })
    ));
    assert!(began.elapsed() >= A_MOMENT);
    drop(pool.alloc_timeout(1, Duration::MAX).unwrap());
}

#[test]
fn a_dropped_future_loses_nothing_and_holds_up_nobody() {
    let (pool, mut context) = (pool(MIB), Context::from_waker(Waker::noop()));
    let half = pool.try_alloc(MIB / 2).unwrap();
    let mut large = Box::pin(pool.alloc_async(MIB));
    let mut small = pin!(pool.alloc_async(1));
    assert!(large.as_mut().poll(&mut context).is_pending());
    assert!(small.as_mut().poll(&mut context).is_pending());
    drop(large);
    assert!(matches!(small.poll(&mut context), Poll::Ready(Ok(_))));

    let mut served = Box::pin(pool.alloc_async(MIB));
    assert!(served.as_mut().poll(&mut context).is_pending());
    drop(half);
    assert_eq!(pool.stats().pinned, MIB);
    drop(served);
    assert_eq!(pool.stats().pinned, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_take_turns_at_a_small_budget() {
    let pool = pool(MIB);
    let tasks = Vec::from_iter((0..32).map(|task| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for round in 0..50 {
                let mut buffer = pool.alloc_async(1 + round * 20_000).await.unwrap();
                buffer.resize(100.min(buffer.capacity()), task);
                tokio::task::yield_now().await;
                assert!(buffer.iter().all(|&byte| byte == task));
            }
        })
    }));
    for task in tasks {
        tokio::time::timeout(PATIENCE, task).await.unwrap().unwrap();
    }
    assert_eq!(pool.stats().pinned, 0);
}

#[test]
fn slices_keep_their_bytes_as_threads_split_reuse_and_trim() {
    let pool = &pool(4 * MIB);
    let shelves = &[(); 16].map(|()| Mutex::new((PageRef::new(), PageRef::new().ticket())));
    let is_uniform = |range: &PageRef| {
        range
            .iter()
            .step_by(509)
            .all(|&byte| byte == range[0] && byte != 0)
    };
    thread::scope(|scope| {
        for mut seed in 1..=8_usize {
            scope.spawn(move || {
                let mut below = |limit: usize| {
                    seed = seed.wrapping_mul(0x2545_f491).wrapping_add(1);
                    (seed >> 11) % limit
                };
                for _ in 0..4000 {
                    let shelf = &shelves[below(shelves.len())];
                    let (held, ticket) = shelf.lock().unwrap().clone();
                    let mut source = ticket.upgrade().unwrap_or(held);
                    assert!(is_uniform(&source));
                    if source.len() < 100 || below(4) == 0 {
                        let len = 1 + below(100_000);
                        let mut buffer = source
                            .try_into_mut()
                            .unwrap_or_else(|_| pool.alloc(len).unwrap());
                        buffer.clear();
                        buffer.resize(len, 1 + below(255) as u8);
                        source = buffer.freeze();
                    }
                    let start = below(source.len());
                    let part = source.slice(start..=start + below(source.len() - start));
                    let entry = (part, source.slice(below(source.len())..).ticket());
                    let _old = std::mem::replace(&mut *shelves[below(16)].lock().unwrap(), entry);
                    if below(300) == 0 {
                        pool.trim();
                    }
                }
            });
        }
    });
    for shelf in shelves {
        assert!(is_uniform(&std::mem::take(&mut shelf.lock().unwrap().0)));
    }
    assert_eq!(pool.stats().pinned, 0);
}
