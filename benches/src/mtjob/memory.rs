//! The memory rows. Only the operation is timed, not setting up or freeing its memory.

use super::Descriptor;
use crate::machine::seconds;
use crate::row::{Target, Unit};
use crate::sampling::Contender;
use crate::table::{PAIRS, SLOW_PAIRS, Table};
use memmap2::MmapMut;
use rayon::prelude::*;
use std::cell::RefCell;
use std::hint::black_box;

const GIB: usize = 1 << 30;
const PAGE: usize = 4 << 10;

pub(super) fn compare(table: &mut Table<'_>) {
    build(table);
    prefault(table);
    zero(table);
    release(table);
}

fn mapping(len: usize) -> MmapMut {
    MmapMut::map_anon(len).expect("there is address space")
}

/// Takes a sample straight after another, because a host may have taken back memory left free.
fn warmed<'a>(name: &str, mut sample: impl FnMut() -> f64 + 'a) -> Contender<'a> {
    Contender::new(name, move || (sample(), sample()).1)
}

fn build(table: &mut Table<'_>) {
    const LEN: usize = GIB / size_of::<Descriptor>();
    let building = |name, build: fn() -> Vec<Descriptor>| {
        warmed(name, move || {
            let mut built = Vec::new();
            let cost = seconds(|| built = build());
            assert!(
                built
                    .into_iter()
                    .step_by(61)
                    .eq((0..LEN).step_by(61).map(Descriptor::new))
            );
            cost
        })
    };
    let ours = building("mtjob", || mtjob::vec_from_fn(LEN, Descriptor::new));
    let rayon = building("rayon", || {
        (0..LEN).into_par_iter().map(Descriptor::new).collect()
    });
    table.versus(
        "vec_from_fn, 1 GiB",
        Unit::Milliseconds,
        ours,
        vec![rayon],
        SLOW_PAIRS,
        Target::Ratio(6.0),
    );
}

fn prefault(table: &mut Table<'_>) {
    let faulting = |name, fault: fn(&mut [u8])| {
        warmed(name, move || {
            let mut memory = mapping(GIB);
            let before = resident_bytes();
            let cost = seconds(|| fault(&mut memory));
            assert!(resident_bytes() - before > GIB / 100 * 99);
            cost
        })
    };
    let touching = || {
        faulting("rayon", |memory| {
            memory
                .par_chunks_mut(PAGE)
                .for_each(|page| page[0] = black_box(0))
        })
    };
    let ours = faulting("mtjob", |memory| {
        mtjob::memory::prefault(memory).expect("there is memory")
    });
    table.versus(
        "prefault 1 GiB",
        Unit::Milliseconds,
        ours,
        vec![touching()],
        SLOW_PAIRS,
        Target::Ratio(6.0),
    );
    let ours = faulting("mtjob", |memory| {
        // SAFETY: the memory is borrowed for as long as the region lasts.
        let region = unsafe { mtjob::memory::Region::new(memory.as_mut_ptr(), memory.len(), PAGE) };
        (region.and_then(|region| mtjob::Job::region(region).prefault())).expect("there is memory");
    });
    let case = "prefault 1 GiB, keeping base pages";
    table.versus(
        case,
        Unit::Milliseconds,
        ours,
        vec![touching()],
        SLOW_PAIRS,
        Target::None,
    );
}

fn resident_bytes() -> usize {
    (crate::machine::status_mib("VmRSS").expect("this is Linux") * 1048576.0) as usize
}

fn zero(table: &mut Table<'_>) {
    let memory = &RefCell::new(mapping(2 * GIB));
    let zeroing = |name, zero: fn(&mut [u8])| {
        Contender::new(name, move || {
            let mut memory = memory.borrow_mut();
            memory
                .iter_mut()
                .step_by(PAGE - 1)
                .for_each(|byte| *byte = 1);
            let cost = seconds(|| zero(black_box(&mut memory)));
            assert!(memory.iter().step_by(PAGE - 1).all(|&byte| byte == 0));
            cost
        })
    };
    let ours = || zeroing("mtjob", mtjob::memory::zero);
    let chunked = vec![
        zeroing("rayon by 64 KiB", |memory| {
            memory
                .par_chunks_mut(64 << 10)
                .for_each(|chunk| chunk.fill(0))
        }),
        zeroing("rayon by 2 MiB", |memory| {
            memory
                .par_chunks_mut(2 << 20)
                .for_each(|chunk| chunk.fill(0))
        }),
    ];
    table.versus(
        "zero 2 GiB, v. chunks",
        Unit::Milliseconds,
        ours(),
        chunked,
        PAIRS,
        Target::Ratio(1.8),
    );
    let memset = zeroing("memset", |memory| memory.fill(0));
    table.versus(
        "zero 2 GiB, v. memset",
        Unit::Milliseconds,
        ours(),
        vec![memset],
        PAIRS,
        Target::Ratio(1.0),
    );
}

fn release(table: &mut Table<'_>) {
    let releasing = |name, release: fn(MmapMut)| {
        Contender::new(name, move || {
            let mut memory = mapping(GIB);
            #[cfg(target_os = "linux")]
            let _ = memory.advise(memmap2::Advice::NoHugePage);
            memory.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
            let before = resident_bytes();
            let cost = seconds(|| release(black_box(memory)));
            assert!(before - resident_bytes() > GIB / 100 * 99);
            cost
        })
    };
    let (ours, munmap) = (
        releasing("mtjob", mtjob::memory::release_mapping),
        releasing("munmap", drop),
    );
    table.versus(
        "release 1 GiB of base pages",
        Unit::Milliseconds,
        ours,
        vec![munmap],
        PAIRS,
        Target::Ratio(1.7),
    );
}
