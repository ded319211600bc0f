//! Reading and setting what Linux allows a thread.

use cpukit::affinity;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::fs;
use std::path::PathBuf;

pub fn affinity() -> Vec<usize> {
    Vec::from_iter(affinity::current().unwrap())
}

pub fn confine_this_thread(cpus: impl IntoIterator<Item = usize>) {
    affinity::restrict(&cpus.into_iter().collect()).unwrap();
}

pub fn pin_this_thread(cpu: usize) {
    confine_this_thread([cpu]);
}

/// The context switches of each of the process's threads whose name starts so.
pub fn switches(prefix: &str) -> Vec<String> {
    let status = |task: fs::DirEntry| fs::read_to_string(task.path().join("status")).ok();
    let tasks = fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .filter_map(status);
    let named = tasks.filter(|status| status.starts_with(&format!("Name:\t{prefix}")));
    named
        .map(|status| {
            status
                .lines()
                .filter(|line| line.contains("ctxt_switches"))
                .collect()
        })
        .collect()
}

pub fn threads_named(prefix: &str) -> usize {
    switches(prefix).len()
}

/// Waits until such threads exist, and have stopped waking.
#[track_caller]
pub fn await_stillness(prefix: &str) {
    crate::eventually(|| {
        let before = switches(prefix);
        std::thread::sleep(10 * crate::A_MOMENT);
        !before.is_empty() && switches(prefix) == before
    });
}

/// A size in a file such as `/proc/self/status`.
pub fn bytes_of(file: &str, field: &str) -> usize {
    let text = fs::read_to_string(file).unwrap();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    1024 * value
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse::<usize>()
        .unwrap()
}

pub fn resident_bytes() -> usize {
    bytes_of("/proc/self/status", "VmRSS")
}

/// Runs `child` in a forked copy of this process, and fails unless it returns.
#[track_caller]
pub fn in_a_fork(child: impl FnOnce()) {
    // SAFETY: the tests that call this have a process to themselves, and glibc's allocator survives
    // a fork. The child never returns from here.
    let status = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(crate::PATIENCE.as_secs() as u32);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            libc::_exit(outcome.is_err().into());
        }
        let mut status = -1;
        while libc::waitpid(pid, &mut status, 0) < 0 && *libc::__errno_location() == libc::EINTR {}
        status
    };
    assert_eq!(status, 0, "the forked child failed");
}

const REFUSE: SeccompAction = SeccompAction::Errno(libc::EPERM as u32);

/// Makes these system calls fail with `EPERM`, on this thread and those that it starts.
pub fn refuse_system_calls(calls: &[i64]) {
    seccompiler::apply_filter(&filter(calls, &[], REFUSE)).unwrap();
}

/// The same, on every thread.
pub fn refuse_system_calls_everywhere(calls: &[i64]) {
    seccompiler::apply_filter_all_threads(&filter(calls, &[], REFUSE)).unwrap();
}

/// The same, but they kill the process.
pub fn forbid_system_calls(calls: &[i64]) {
    seccompiler::apply_filter(&filter(calls, &[], SeccompAction::KillProcess)).unwrap();
}

/// Answers as a kernel with 4,096 possible CPUs does.
pub fn refuse_small_cpu_masks() {
    let is_small = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Lt, 4096 / 8);
    let rule = SeccompRule::new(vec![is_small.unwrap()]).unwrap();
    let invalid = SeccompAction::Errno(libc::EINVAL as u32);
    seccompiler::apply_filter(&filter(&[libc::SYS_sched_getaffinity], &[rule], invalid)).unwrap();
}

fn filter(calls: &[i64], rules: &[SeccompRule], action: SeccompAction) -> BpfProgram {
    let filter = SeccompFilter::new(
        calls.iter().map(|&call| (call, rules.to_vec())).collect(),
        SeccompAction::Allow,
        action,
        std::env::consts::ARCH.try_into().unwrap(),
    );
    filter.unwrap().try_into().unwrap()
}

pub fn refuse_new_threads() {
    refuse_system_calls(&[libc::SYS_clone, libc::SYS_clone3]);
}

pub fn refuse_new_threads_everywhere() {
    refuse_system_calls_everywhere(&[libc::SYS_clone, libc::SYS_clone3]);
}

/// The machine that `cargo xtask vm-test` boots: CPUs 0–3 are on node 0, and 4–7 on node 1.
#[derive(Clone, Copy)]
pub struct Guest(());

impl Guest {
    /// Runs `test` in a process of its own. Refuses on any other machine, which it would disturb.
    pub fn test(test: impl FnOnce(Self)) {
        let command_line = fs::read_to_string("/proc/cmdline").unwrap();
        assert!(
            command_line.contains("vm_test_guest"),
            "run this with `cargo xtask vm-test`"
        );
        crate::in_own_process(|| test(Self(())));
    }

    pub fn cpus_of(self, node: usize) -> Vec<usize> {
        (4 * node..4 * node + 4).collect()
    }

    /// Moves the process into a new cgroup, and returns a way to set that group's files.
    pub fn enter_cgroup(self) -> impl Fn(&str, &str) + Sync {
        let group = PathBuf::from(format!("/sys/fs/cgroup/{}", std::process::id()));
        fs::create_dir(&group).unwrap();
        let set = move |file: &str, value: &str| fs::write(group.join(file), value).unwrap();
        set("cgroup.procs", "0");
        set
    }

    /// Takes a CPU offline while `meanwhile` runs.
    pub fn without_cpu(self, cpu: usize, meanwhile: impl FnOnce()) {
        let switch = format!("/sys/devices/system/cpu/cpu{cpu}/online");
        fs::write(&switch, "0").unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        fs::write(&switch, "1").unwrap();
        outcome.unwrap();
    }
}
