//! What needs eight CPUs on two nodes, and root. `cargo xtask vm-test` runs these.

#![cfg(target_os = "linux")]

mod common;

use common::linux::*;
use common::*;
use memmap2::{MmapMut, MmapOptions};
use mtjob::Job;
use mtjob::memory::Region;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::Duration;

const NOTICE: Duration = Duration::from_millis(100);
const MIB: usize = 1 << 20;

fn bind_this_threads_memory(node: usize) {
    // SAFETY: the kernel reads at most 64 bits.
    let status = unsafe {
        libc::syscall(
            libc::SYS_set_mempolicy,
            libc::MPOL_BIND,
            &(1_u64 << node),
            64,
        )
    };
    assert_eq!(status, 0);
}

fn node_holding(byte: &u8) -> usize {
    const NODE_OF_ADDRESS: usize = 0b11;
    let mut node = -1;
    // SAFETY: the kernel writes one `int`.
    let status = unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut node,
            0_usize,
            0_usize,
            byte,
            NODE_OF_ADDRESS,
        )
    };
    assert_eq!(status, 0);
    node as usize
}

/// Each chunk that a helper ran, with its affinity meanwhile. Every thread takes part.
struct Places(
    thread::ThreadId,
    Meeting,
    Mutex<Vec<(Range<usize>, Vec<usize>)>>,
);

impl Places {
    fn of(threads: usize) -> Self {
        Self(
            thread::current().id(),
            Meeting::of(threads),
            Mutex::default(),
        )
    }

    fn note(&self, chunk: Range<usize>) {
        if thread::current().id() != self.0 {
            self.2.lock().unwrap().push((chunk, affinity()));
        }
        self.1.attend();
    }

    /// Both sides of `border` were worked on, each from its own CPUs only.
    #[track_caller]
    fn assert_split(self, border: usize, sides: [Vec<usize>; 2]) {
        let places = self.2.into_inner().unwrap().into_iter();
        let places: BTreeSet<_> = places
            .map(|(chunk, cpus)| (chunk.start >= border, chunk.end > border, cpus))
            .collect();
        let [low, high] = sides;
        assert_eq!(places, [(false, false, low), (true, true, high)].into());
    }
}

#[test]
#[ignore = "needs the guest"]
fn helpers_run_each_range_on_its_node_and_then_roam_again() {
    Guest::test(|guest| {
        let places = Places::of(8);
        Job::new(0..4000)
            .on_nodes([(1, 0..1500), (0, 1500..4000)])
            .run(|chunk| places.note(chunk));
        places.assert_split(1500, [guest.cpus_of(1), guest.cpus_of(0)]);
        assert_eq!(
            on_each_helper(job(), affinity),
            vec![Vec::from_iter(0..8); 7]
        );
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_helper_moves_on_when_its_node_is_finished() {
    Guest::test(|guest| {
        let (places, caller, left) = (Places::of(2), thread::current().id(), Counter::default());
        let job = Job::new(0..100)
            .max_threads(2)
            .on_nodes([(0, 0..50), (1, 50..100)]);
        job.run(|chunk| {
            places.note(chunk.clone());
            chunk.for_each(|_| _ = left.add());
            eventually(|| thread::current().id() != caller || left.get() == 100);
        });
        places.assert_split(50, [guest.cpus_of(0), guest.cpus_of(1)]);
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_node_never_widens_the_callers_affinity() {
    Guest::test(|_| {
        for (cpus, sides) in [
            ([2, 3, 4, 5], [vec![2, 3], vec![4, 5]]),
            ([0, 1, 2, 3], [vec![0, 1, 2, 3], vec![0, 1, 2, 3]]),
        ] {
            confine_this_thread(cpus);
            sleep(NOTICE);
            let places = Places::of(4);
            Job::new(0..100)
                .on_nodes([(0, 0..50), (1, 50..100)])
                .run(|chunk| places.note(chunk));
            places.assert_split(50, sides);
        }
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_job_finds_where_its_memory_lives() {
    Guest::test(|guest| {
        let mut memory = MmapMut::map_anon(16 * MIB).unwrap();
        memory.advise(memmap2::Advice::NoHugePage).unwrap();
        for (half, node) in memory.chunks_mut(8 * MIB).zip([1, 0]) {
            thread::scope(|scope| {
                _ = scope.spawn(|| (bind_this_threads_memory(node), half.fill(1)))
            });
        }
        let places = Places::of(8);
        Job::slice(&memory)
            .align(4096)
            .near_memory()
            .run(|(at, chunk)| places.note(at..at + chunk.len()));
        places.assert_split(8 * MIB, [guest.cpus_of(1), guest.cpus_of(0)]);
    });
}

#[test]
#[ignore = "needs the guest"]
fn helpers_allocate_under_the_callers_memory_policy() {
    Guest::test(|_| {
        let first_touch = || {
            let mut page = MmapMut::map_anon(1).unwrap();
            page[0] = 1;
            node_holding(&page[0])
        };
        for node in [1, 0] {
            bind_this_threads_memory(node);
            sleep(NOTICE);
            assert_eq!(on_each_helper(job().pinned(true), first_touch), [node; 7]);
        }
    });
}

#[test]
#[ignore = "needs the guest"]
fn the_thread_count_follows_a_fractional_quota() {
    Guest::test(|guest| {
        let set = guest.enter_cgroup();
        for (quota, helpers) in [
            ("max", 7),
            ("250000", 1),
            ("50000", 0),
            ("399000", 2),
            ("max", 7),
        ] {
            set("cpu.max", &format!("{quota} 100000"));
            sleep(NOTICE);
            assert_eq!(on_each_helper(job(), || ()).len(), helpers, "under {quota}");
        }
    });
}

#[test]
#[ignore = "needs the guest"]
fn helpers_follow_a_cpuset_that_changes() {
    Guest::test(|guest| {
        let set = guest.enter_cgroup();
        for cpus in [0..8, 1..4, 4..8, 0..8, 1..4] {
            set("cpuset.cpus", &format!("{}-{}", cpus.start, cpus.end - 1));
            sleep(NOTICE);
            assert_eq!(
                on_each_helper(job(), affinity),
                vec![Vec::from_iter(cpus.clone()); cpus.len() - 1]
            );
            let pinned = BTreeSet::from_iter(on_each_helper(job().pinned(true), affinity));
            assert!(pinned.len() == cpus.len() - 1 && pinned.iter().all(|cpu| cpu.len() == 1));
        }
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_running_job_sheds_helpers_when_its_quota_falls() {
    Guest::test(|guest| {
        let (set, inside, most) = (guest.enter_cgroup(), Counter::default(), Counter::default());
        let (lowered, late_chunks) = (std::sync::OnceLock::new(), Counter::default());
        let job = Job::new(0..1 << 30).cancel_if(|| late_chunks.get() > 100);
        let result = job.run(|range| {
            let together = inside.add();
            if together == 8 {
                lowered
                    .get_or_init(|| (set("cpu.max", "200000 100000"), std::time::Instant::now()));
            }
            // Emulated CPUs are slow, so this allows far more than the promised time.
            if lowered
                .get()
                .is_some_and(|(_, at)| at.elapsed() > 10 * NOTICE)
            {
                late_chunks.add();
                most.raise_to(together);
            }
            sleep(Duration::from_millis(5) * range.len() as u32);
            inside.subtract();
        });
        assert_eq!((result.is_err(), most.get()), (true, 2));
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_job_survives_a_pinned_helpers_cpu_going_offline() {
    Guest::test(|guest| {
        let (started, offline, done) = (Counter::default(), Gate::default(), Counter::default());
        thread::scope(|scope| {
            let job = scope.spawn(|| {
                let wait = || (started.add(), offline.pass());
                job()
                    .pinned(true)
                    .with_state(wait)
                    .run(|(_, range)| range.for_each(|_| _ = done.add()));
            });
            eventually(|| started.get() == 8);
            guest.without_cpu(5, || {
                offline.open();
                job.join().unwrap();
                let places =
                    BTreeSet::from_iter(on_each_helper(common::job().pinned(true), affinity));
                assert!(
                    places.len() == 6 && places.iter().all(|cpus| cpus.len() == 1 && cpus != &[5])
                );
            });
        });
        assert_eq!(done.get(), 4096);
    });
}

#[test]
#[ignore = "needs the guest"]
fn hugetlb_pages_are_prefaulted_until_they_run_out() {
    Guest::test(|_| {
        let prefault = |pages: usize| {
            let mut memory = MmapOptions::new()
                .len(pages * 2 * MIB)
                .huge(None)
                .no_reserve_swap()
                .map_anon()
                .unwrap();
            // SAFETY: the mapping outlives the region, and nothing else uses it.
            let region =
                unsafe { Region::new(memory.as_mut_ptr(), memory.len(), 2 * MIB) }.unwrap();
            Job::region(region)
                .prefault()
                .map(|()| bytes_of("/proc/self/status", "HugetlbPages"))
        };
        assert_eq!(prefault(16).unwrap(), 32 * MIB);
        assert!(
            prefault(64)
                .unwrap_err()
                .to_string()
                .contains("huge pages ran out")
        );
    });
}
