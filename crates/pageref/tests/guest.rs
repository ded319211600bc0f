//! What needs reserved huge pages or the kernel's settings. `cargo xtask vm-test` runs these.

#![cfg(target_os = "linux")]

use pageref::{Backing, BuildError, Pool};
use std::fs;
use testkit::eventually;
use testkit::linux::{Guest, bytes_of};

const MIB: usize = 1 << 20;

fn set(file: &str, value: &str) {
    fs::write(format!("/sys/kernel/mm/transparent_hugepage/{file}"), value).unwrap();
}

fn hugetlb(budget: usize) -> pageref::Builder {
    Pool::builder().budget(budget).backing(Backing::Hugetlb)
}

#[test]
#[ignore = "needs the guest"]
fn hugetlb_pages_are_reserved_used_and_returned() {
    Guest::test(|_| {
        let pool = hugetlb(49 * MIB).build().unwrap();
        assert_eq!(
            (pool.backing(), pool.budget()),
            (Backing::Hugetlb, 48 * MIB)
        );
        let error = hugetlb(32 * MIB).build().unwrap_err();
        assert!(
            matches!(
                error,
                BuildError::HugetlbUnavailable {
                    needed: 16,
                    available: 8,
                    ..
                }
            ),
            "{error}"
        );

        let row = pool
            .try_copy(&vec![7; 4 * MIB])
            .unwrap()
            .freeze()
            .slice(..10);
        assert_eq!(
            (pool.huge_page_bytes().unwrap(), row.pinned()),
            (4 * MIB, 4 * MIB)
        );
        drop(pool.try_alloc_zeroed(44 * MIB).unwrap());
        assert_eq!(pool.trim(), 0);
        drop(pool);
        assert_eq!(row, [7; 10]);
        drop(row);

        let pool = hugetlb(64 * MIB)
            .prefault(true)
            .splittable(true)
            .build()
            .unwrap();
        assert_eq!(pool.huge_page_bytes().unwrap(), 64 * MIB);
        let _row = pool.try_alloc_zeroed(64 * MIB).unwrap().freeze().slice(..1);
        drop(pool.try_alloc(63 * MIB).unwrap());
    });
}

#[test]
#[ignore = "needs the guest"]
fn the_backing_follows_the_systems_setting() {
    Guest::test(|_| {
        for (mode, asked, got, huge) in [
            ("never", Backing::Transparent, Backing::Base, 0),
            (
                "madvise",
                Backing::Transparent,
                Backing::Transparent,
                4 * MIB,
            ),
            ("always", Backing::Base, Backing::Base, 0),
        ] {
            set("enabled", mode);
            let pool = Pool::builder().backing(asked).build().unwrap();
            let _buffer = pool.try_alloc_zeroed(4 * MIB).unwrap();
            assert_eq!(
                (pool.backing(), pool.huge_page_bytes().unwrap()),
                (got, huge)
            );
        }
    });
}

#[test]
#[ignore = "needs the guest"]
fn trimmed_pages_are_really_split_off_and_khugepaged_leaves_them() {
    Guest::test(|_| {
        let counter = |file: &str, name: &str| -> usize {
            let text = fs::read_to_string(file).unwrap();
            text.lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
                .trim()
                .parse()
                .unwrap()
        };
        let splits = || counter("/proc/vmstat", "thp_split_page ");
        let scans = || {
            counter(
                "/sys/kernel/mm/transparent_hugepage/khugepaged/full_scans",
                "",
            )
        };
        set("enabled", "madvise");
        let pool = Pool::builder().build().unwrap();
        let all = pool.try_copy(&vec![1; 32 * MIB]).unwrap().freeze();
        let _rows =
            Vec::from_iter((0..16).map(|n| all.slice(2 * n * MIB + MIB..2 * n * MIB + MIB + 1)));
        let splits_before = splits();
        drop(all);
        pool.trim();
        assert!(splits() >= splits_before + 16);

        let resident = || bytes_of("/proc/self/smaps_rollup", "Anonymous");
        let (before, scans_before) = (resident(), scans());
        set("khugepaged/scan_sleep_millisecs", "1");
        eventually(|| scans() > scans_before + 3);
        set("khugepaged/scan_sleep_millisecs", "10000");
        assert!(resident() < before + MIB);
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_full_pool_trims_old_holes_and_keeps_its_new_huge_pages() {
    Guest::test(|_| {
        set("enabled", "madvise");
        let pool = Pool::builder().budget(32 * MIB).build().unwrap();
        let row = |_| {
            pool.try_copy(&[7; 64 << 10])
                .unwrap()
                .freeze()
                .slice(9000..9100)
        };
        let _rows = Vec::from_iter((0..1500).map(row));
        assert!(pool.huge_page_bytes().unwrap() >= 16 * MIB);
        assert!(pool.stats().resident <= 32 * MIB);
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_frame_that_was_split_gets_a_huge_page_again() {
    Guest::test(|_| {
        set("enabled", "madvise");
        let pool = Pool::builder().budget(16 * MIB).build().unwrap();
        let all = pool.try_alloc_zeroed(16 * MIB).unwrap().freeze();
        let rows = Vec::from_iter((0..8).map(|n| all.slice(2 * n * MIB..=2 * n * MIB)));
        drop(all);
        pool.trim();
        assert_eq!(pool.huge_page_bytes().unwrap(), 0);
        drop(rows);
        let _small = [(); 256].map(|()| pool.try_alloc_zeroed(64 << 10).unwrap());
        // Older kernels keep a frame's page table, and leave it to khugepaged.
        set("khugepaged/scan_sleep_millisecs", "1");
        eventually(|| pool.huge_page_bytes().unwrap() == 16 * MIB);
        set("khugepaged/scan_sleep_millisecs", "10000");
    });
}
