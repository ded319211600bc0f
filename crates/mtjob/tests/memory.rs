//! The memory module, on real pages.

#![cfg(target_os = "linux")]

mod common;

use common::linux::*;
use common::*;
use memmap2::{MmapMut, MmapOptions};
use mtjob::memory::{self, Region};
use mtjob::{Cancelled, Job};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MIB: usize = 1 << 20;
/// Enough for huge pages and streaming stores.
const LARGE: usize = 40 * MIB;

/// Whether the mapping that holds `value` has been marked for huge pages.
fn is_advised<T>(value: &T) -> bool {
    let (address, maps) = (
        std::ptr::from_ref(value).addr(),
        std::fs::read_to_string("/proc/self/smaps").unwrap(),
    );
    let holds_it = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
        (start?..end?).contains(&address).then_some(())
    };
    let mut lines = maps.lines().skip_while(|line| holds_it(line).is_none());
    lines
        .find(|line| line.starts_with("VmFlags"))
        .unwrap()
        .contains(" hg")
}

fn region(memory: &mut [u8], page_size: usize) -> Region<'_> {
    // SAFETY: the region borrows the bytes.
    unsafe { Region::new(memory.as_mut_ptr(), memory.len(), page_size) }.unwrap()
}

#[test]
fn prefault_backs_every_page_and_keeps_the_contents() {
    in_own_process(|| {
        type Prefault = fn(&mut [u8]) -> std::io::Result<()>;
        let ways: [Prefault; 3] = [
            memory::prefault,
            |bytes| Job::slice_mut(bytes).min_chunk(1).align(7).prefault(),
            |bytes| Job::region(region(bytes, 4096)).prefault(),
        ];
        for refused in [false, true] {
            if refused {
                refuse_system_calls(&[libc::SYS_madvise]);
            }
            for (way, len) in ways
                .into_iter()
                .flat_map(|way| [(way, LARGE), (way, 5 * MIB + 9)])
            {
                let mut memory = MmapMut::map_anon(len).unwrap();
                memory[len / 2] = 7;
                way(&mut memory[3..]).unwrap();
                let mut backed = vec![0_u8; len.div_ceil(rustix::param::page_size())];
                // SAFETY: the range is mapped, and there is a byte for each of its pages.
                let status =
                    unsafe { libc::mincore(memory.as_mut_ptr().cast(), len, backed.as_mut_ptr()) };
                assert!(status == 0 && backed.iter().all(|page| page & 1 == 1));
                assert_eq!((memory[3], memory[len / 2], memory[len - 1]), (0, 7, 0));
            }
        }
    });
}

#[test]
#[cfg_attr(portable, ignore = "needs Linux")]
fn prefault_reports_a_file_that_is_too_short() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(MIB as u64).unwrap();
    // SAFETY: the file is ours, and nothing reads past its end.
    let mut mapping = unsafe { MmapOptions::new().len(8 * MIB).map_mut(&file) }.unwrap();
    let error = Job::region(region(&mut mapping, 4096))
        .prefault()
        .unwrap_err();
    assert!(
        error.to_string().contains("its file is too short"),
        "{error}"
    );
}

#[test]
fn a_region_is_checked() {
    let error = |start: usize, len, page_size| {
        // SAFETY: no region is made.
        let region =
            unsafe { Region::new(std::ptr::without_provenance_mut(start), len, page_size) };
        region.unwrap_err().to_string()
    };
    assert_eq!(error(4096, 1, 0), "a page size of 0 is not a power of two");
    assert!(error(usize::MAX - 9, 10, 4096).ends_with("do not fit in the address space"));
}

#[test]
#[cfg_attr(any(portable, not(target_os = "linux")), ignore = "needs Linux")]
fn only_large_slices_and_vectors_are_marked_for_huge_pages() {
    in_own_process(|| {
        let exist = std::fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap();
        let built = |len| mtjob::vec_from_fn(len / 4096, |_| [1_u8; 4096]);
        assert!(!is_advised(&built(8 * MIB)[1024]));
        assert_eq!(is_advised(&built(LARGE)[1024]), exist);
        assert_eq!(
            is_advised(&memory::huge_vec_from_fn(2048, |_| [1_u8; 4096])[1024]),
            exist
        );
        let mut mapping = MmapMut::map_anon(LARGE).unwrap();
        Job::region(region(&mut mapping, 4096)).prefault().unwrap();
        assert!(!is_advised(&mapping[4 * MIB]));
        memory::prefault(&mut mapping).unwrap();
        assert_eq!(is_advised(&mapping[4 * MIB]), exist);
    });
}

#[test]
fn fill_and_zero_write_exactly_their_slice() {
    fn check<const SIZE: usize>(bytes: usize) {
        let (len, value) = (
            bytes / SIZE,
            std::array::from_fn::<u8, SIZE, _>(|at| at as u8 + 1),
        );
        let mut memory = vec![[9; SIZE]; len + 2];
        let expected =
            |value: [u8; SIZE]| [&[9; SIZE][..], &value.repeat(len), &[9; SIZE]].concat();
        memory::fill(&mut memory[1..=len], value);
        assert!(memory.as_flattened() == expected(value));
        memory::zero(&mut memory[1..=len]);
        assert!(memory.as_flattened() == expected([0; SIZE]));
    }
    for bytes in [0, 100, MIB + 1, LARGE + 1] {
        check::<8>(bytes);
        check::<27>(bytes);
    }
    memory::fill(&mut [(); 100], ());
}

#[test]
fn uninitialised_memory_comes_back_initialised() {
    let mut memory = Box::new_uninit_slice(MIB);
    assert!(*memory::fill_uninit(&mut memory, 5_u32) == vec![5; MIB]);
    assert!(*memory::zero_uninit(&mut memory) == vec![0; MIB]);
    let mut counters = Box::new_uninit_slice(10);
    assert_eq!(
        memory::zero_uninit::<AtomicU32>(&mut counters)[9].load(Relaxed),
        0
    );
    assert_eq!(
        Job::slice_mut(&mut memory).cancel_if(|| true).zero_uninit(),
        Err(Cancelled)
    );
}

#[test]
fn zero_drops_the_old_values() {
    let ledger = Ledger::default();
    let mut boxes = Vec::from_iter((0..100).map(|n| Some(Box::new(ledger.track(n)))));
    memory::zero(&mut boxes);
    assert!(boxes.iter().all(Option::is_none) && ledger.each_dropped_once());
}

#[test]
fn release_drops_the_items_and_returns_the_memory() {
    in_own_process(|| {
        let ledger = Ledger::default();
        let items = mtjob::vec_from_fn(LARGE / 4096, |n| (ledger.track(n as u64), [1_u8; 4096]));
        let before = resident_bytes();
        memory::release(items);
        assert!(before - resident_bytes() > LARGE - 4 * MIB && ledger.each_dropped_once());
    });
}

#[test]
#[cfg_attr(portable, ignore = "needs Linux")]
fn release_keeps_to_the_bytes_that_it_was_given() {
    struct Middle(MmapMut);
    impl AsMut<[u8]> for Middle {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0[1..LARGE - 1]
        }
    }
    impl Drop for Middle {
        fn drop(&mut self) {
            assert_eq!([self.0[0], self.0[LARGE / 2], self.0[LARGE - 1]], [1, 0, 1]);
        }
    }
    let mut mapping = MmapMut::map_anon(LARGE).unwrap();
    mapping.fill(1);
    memory::release_mapping(Middle(mapping));
}

#[test]
fn releasing_a_shared_mapping_leaves_its_contents_in_the_file() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(LARGE as u64).unwrap();
    // SAFETY: the file is ours.
    let map = || unsafe { MmapMut::map_mut(&file) }.unwrap();
    let mut mapping = map();
    mapping.fill(1);
    memory::release_mapping(mapping);
    assert!(*map() == vec![1; LARGE]);
}

#[test]
fn values_larger_than_a_helpers_stack_can_be_filled_in() {
    let on_a_large_stack = || {
        let mut values = vec![[0_u8; 3 * MIB]; 32];
        Job::slice_mut(&mut values).on(&pool(3)).fill([1; 3 * MIB]);
        assert!(values.iter().all(|value| value[3 * MIB - 1] == 1));
    };
    let thread = std::thread::Builder::new().stack_size(64 * MIB);
    thread.spawn(on_a_large_stack).unwrap().join().unwrap();
}
