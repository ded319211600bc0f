//! What the kernel says about the pool's memory, and what happens when it refuses things.

#![cfg(target_os = "linux")]

use pageref::{AllocError, Backing, BuildError, PageRef, Pool};
use std::os::unix::fs::OpenOptionsExt;
use testkit::in_own_process;
use testkit::linux::{bytes_of, forbid_system_calls, in_a_fork, refuse_system_calls};

const MIB: usize = 1 << 20;
/// For descriptors, and the test's own heap.
const OVERHEAD: usize = 2 * MIB;

fn resident() -> usize {
    bytes_of("/proc/self/smaps_rollup", "Anonymous")
}

fn survivors(pool: &Pool, count: usize, mut after_each: impl FnMut()) -> Vec<PageRef> {
    let survivor = |n: usize| {
        let mut buffer = pool.try_alloc(2 * MIB).unwrap();
        buffer.resize(2 * MIB, n as u8);
        after_each();
        let start = n * 37 % 512 * 4096;
        buffer.freeze().slice(start..start + 4096)
    };
    (0..count).map(survivor).collect()
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn survivors_fit_the_budget_and_trimming_leaves_only_them() {
    in_own_process(|| {
        for backing in [Backing::Transparent, Backing::Base] {
            let before = resident() + OVERHEAD;
            let pool = Pool::builder()
                .budget(15 * MIB)
                .backing(backing)
                .build()
                .unwrap();
            let kept = survivors(&pool, 64, || assert!(resident() < before + 15 * MIB));
            assert!(pool.trim() > 0);
            assert_eq!(pool.stats().resident, 64 * pool.page_size());
            assert!(resident() < before + 64 * pool.page_size());
            assert_eq!(pool.huge_page_bytes().unwrap(), 0);
            assert!(kept.iter().zip(0..).all(|(row, n)| *row == [n; 4096]));
        }
    });
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn a_budget_under_a_huge_page_is_kept() {
    in_own_process(|| {
        let before = resident();
        let pools = [(); 16].map(|()| Pool::builder().budget(MIB / 4).build().unwrap());
        for pool in &pools {
            // The second does not fit beside the first's survivor.
            let _middle = pool
                .try_alloc_zeroed(MIB / 4)
                .unwrap()
                .freeze()
                .slice(MIB / 8..MIB / 8 + 1);
            drop(pool.try_alloc_zeroed(MIB / 16 * 3).unwrap());
        }
        assert!(resident() < before + 4 * MIB + OVERHEAD);
    });
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn memory_goes_back_as_the_pool_and_its_buffers_are_dropped() {
    in_own_process(|| {
        let mapped = || bytes_of("/proc/self/status", "VmData");
        let build = || {
            Pool::builder()
                .budget(32 * MIB)
                .thread_cache(0)
                .prefault(true)
                .build()
                .unwrap()
        };
        let (before, mapped_before, pool) = (resident(), mapped(), build());
        assert!(resident() >= before + 32 * MIB);
        assert_eq!(pool.stats().free, 32 * MIB);
        let all = pool.try_alloc_zeroed(24 * MIB).unwrap().freeze();
        let row = all.slice(..1);
        drop((pool, all));
        assert!(resident() < before + OVERHEAD);
        drop(row);
        assert!(mapped() < mapped_before + OVERHEAD);
    });
}

#[test]
fn the_pool_says_when_huge_pages_are_off() {
    in_own_process(|| {
        // SAFETY: it takes only integers.
        let result = unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) };
        assert_eq!(result, 0);
        let pool = Pool::builder().build().unwrap();
        let _buffer = pool.try_alloc_zeroed(4 * MIB).unwrap();
        assert_eq!(
            (pool.backing(), pool.huge_page_bytes().unwrap()),
            (Backing::Base, 0)
        );
    });
}

#[test]
fn too_few_hugetlb_pages_is_an_error_at_once() {
    let error = Pool::builder()
        .budget(1 << 44)
        .backing(Backing::Hugetlb)
        .build()
        .unwrap_err();
    assert!(
        matches!(
            error,
            BuildError::HugetlbUnavailable { .. } | BuildError::HugetlbUnsupported
        ),
        "{error}"
    );
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn no_address_space_is_an_error_that_leaves_the_pool_usable() {
    in_own_process(|| {
        let pool = Pool::builder()
            .budget(1 << 40)
            .thread_cache(0)
            .build()
            .unwrap();
        let most = (bytes_of("/proc/self/status", "VmSize") + 256 * MIB) as u64;
        let limit = libc::rlimit {
            rlim_cur: most,
            rlim_max: most,
        };
        // SAFETY: it only reads the limit.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        assert!(matches!(pool.alloc(1 << 30), Err(AllocError::Map { .. })));
        drop(pool.try_alloc_zeroed(MIB).unwrap());
    });
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn a_lock_on_a_freed_buffer_does_not_stop_trimming() {
    let pool = Pool::builder().backing(Backing::Base).build().unwrap();
    let buffer = pool.try_alloc_zeroed(pool.page_size()).unwrap();
    // SAFETY: it changes no contents.
    let result = unsafe { libc::mlock(buffer.as_ptr().cast(), buffer.len()) };
    assert_eq!(result, 0);
    drop(buffer);
    assert_eq!((pool.trim(), pool.stats().free), (pool.page_size(), 0));
}

fn reclaim_own_cache(pool: &Pool) {
    drop(pool.try_alloc(100).unwrap());
    drop(pool.try_alloc(pool.budget()).unwrap());
}

#[test]
fn membarrier_may_be_refused_from_the_start() {
    in_own_process(|| {
        refuse_system_calls(&[libc::SYS_membarrier]);
        reclaim_own_cache(&Pool::builder().budget(MIB).build().unwrap());
    });
}

#[test]
fn membarrier_may_be_refused_later() {
    in_own_process(|| {
        cpukit::barrier::accelerate_now();
        let pool = Pool::builder().budget(MIB).build().unwrap();
        drop(pool.try_alloc(100).unwrap());
        refuse_system_calls(&[libc::SYS_membarrier]);
        reclaim_own_cache(&pool);
    });
}

#[test]
fn with_no_caches_there_is_no_thread_and_no_membarrier() {
    in_own_process(|| {
        forbid_system_calls(&[libc::SYS_membarrier, libc::SYS_clone, libc::SYS_clone3]);
        reclaim_own_cache(&Pool::builder().budget(MIB).thread_cache(0).build().unwrap());
    });
}

#[test]
fn a_forked_child_has_its_own_copy() {
    in_own_process(|| {
        cpukit::barrier::accelerate_now();
        let pool = Pool::builder().budget(MIB).build().unwrap();
        let mut buffer = Some(pool.try_copy(b"parent").unwrap());
        in_a_fork(|| {
            buffer.take().unwrap().fill(0);
            reclaim_own_cache(&pool);
        });
        assert_eq!(buffer.unwrap(), "parent");
    });
}

#[test]
fn buffers_suit_direct_io_and_a_misaligned_read_says_why() {
    let path = std::env::current_exe().unwrap();
    let mut options = std::fs::File::options();
    // Some file systems have no direct reads.
    let Ok(file) = options.read(true).custom_flags(libc::O_DIRECT).open(path) else {
        return;
    };
    let pool = Pool::builder().build().unwrap();
    for size in [512, 1000, 4096, 70_000] {
        let buffer = pool.try_alloc(size).unwrap();
        assert_eq!(
            buffer.as_ptr().addr() % size.next_power_of_two().min(4096),
            0
        );
    }
    let mut buffer = pool.try_alloc(8192).unwrap();
    assert_eq!(buffer.read_at(&file, 0, 4096).unwrap(), 4096);
    assert!(buffer.starts_with(b"\x7fELF"));
    if let Err(error) = buffer.read_at(&file, 1, 4096) {
        assert!(error.to_string().contains("the offset (1)"), "{error}");
    }
}

#[test]
#[cfg(all(target_os = "linux", not(portable)))]
fn under_mlockall_only_what_is_used_is_resident() {
    testkit::in_own_process(|| {
        let locked = || testkit::linux::bytes_of("/proc/self/smaps_rollup", "Locked");
        // SAFETY: it changes no contents.
        assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
        let pool = Pool::builder()
            .budget(4 << 20)
            .backing(pageref::Backing::Base)
            .thread_cache(0)
            .build()
            .unwrap();
        for _ in 0..2 {
            assert!(locked() < 1 << 20);
            let buffer = pool.try_alloc_zeroed(2 << 20).unwrap();
            assert!(locked() >= 2 << 20);
            drop(buffer);
            pool.trim();
        }
    });
}
