//! `cargo xtask vm-test`: runs each crate's `guest` tests in a QEMU guest with 8 CPUs on 2 nodes, and then a
//! short torture, with and without a quota of half a CPU.

use crate::cargo;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const DIRECTORY: &str = "target/vm-test";
/// Depends on Debian 12's newest build of that kernel.
const KERNEL: &str = "linux-image-6.12-cloud-amd64";
const TIME_LIMIT: &str = "900";
const PASSED: &str = "vm-test: every test passed";

const MACHINE: &str = "-accel tcg,thread=multi -cpu max -m 1G -smp 8,sockets=2,cores=4
    -object memory-backend-ram,id=m0,size=512M -numa node,nodeid=0,cpus=0-3,memdev=m0
    -object memory-backend-ram,id=m1,size=512M -numa node,nodeid=1,cpus=4-7,memdev=m1
    -nic none -display none -monitor none -serial stdio -no-reboot";
/// The tests look for the last word before they change the machine. NUMA balancing can keep khugepaged
/// from a frame until it is next written, which a waiting test never does.
const BOOT: &str = "console=ttyS0 quiet panic=-1 hugepages=32 numa_balancing=disable vm_test_guest";

#[derive(clap::Args)]
pub struct Arguments {
    /// Every crate, if none is given.
    #[arg(value_name = "CRATE")]
    only: Option<String>,
}

pub fn run(shell: &Shell, Arguments { only }: &Arguments) -> Result<()> {
    let mut names = Vec::new();
    for directory in shell.read_dir("crates")? {
        if directory.join("tests/guest.rs").exists() {
            names.extend(
                directory
                    .file_name()
                    .and_then(|name| name.to_str())
                    .map(String::from),
            );
        }
    }
    names.retain(|name| only.as_ref().is_none_or(|only| only == name));
    ensure!(!names.is_empty(), "no such crate has guest tests");
    let packages = names.iter().flat_map(|name| ["--package", name]);
    let tests = cargo::executables(cmd!(
        shell,
        "cargo test --no-run --all-features --tests {packages...}"
    ))?;
    let tests = Vec::from_iter(tests.into_iter().filter(|test| is_wanted(test)));

    let torture = crate::torture::build(shell)?;
    let _inside = shell.push_dir(shell.create_dir(DIRECTORY)?);
    let kernel = fetch_system(shell).context("cannot fetch the guest's kernel and shell")?;
    pack_root(shell, &tests, &torture, only.as_deref().unwrap_or_default())?;
    let machine = MACHINE.split_whitespace();
    let console = cmd!(
        shell,
        "timeout {TIME_LIMIT} qemu-system-x86_64 {machine...} -kernel {kernel} -initrd root.cpio -append {BOOT}"
    )
    .ignore_status()
    .read()?;
    println!("{console}");
    ensure!(
        console.contains(PASSED),
        "the tests did not pass in the guest"
    );
    Ok(())
}

/// The guest's own tests, and those that check more when there are more CPUs.
fn is_wanted(test: &Path) -> bool {
    let name = test.file_name().unwrap_or_default().to_string_lossy();
    ["guest-", "limits-", "threads-"]
        .iter()
        .any(|wanted| name.starts_with(wanted))
}

/// Unpacks Debian's kernel and busybox, once, and returns the kernel's path.
fn fetch_system(shell: &Shell) -> Result<PathBuf> {
    if !shell.path_exists("system") {
        let dependencies = cmd!(shell, "apt-cache depends {KERNEL}").read()?;
        let mut lines = dependencies.lines();
        let kernel = lines.find_map(|line| line.trim().strip_prefix("Depends: "));
        let kernel = kernel.with_context(|| format!("apt does not know {KERNEL}"))?;
        let downloads = tempfile::tempdir_in(shell.current_dir())?;
        let _inside = shell.push_dir(downloads.path());
        cmd!(shell, "apt-get download --quiet {kernel} busybox-static").run()?;
        for package in shell.read_dir(".")? {
            cmd!(shell, "dpkg --extract {package} system").run()?;
        }
        cmd!(shell, "mv system ..").run()?;
    }
    let mut files = shell.read_dir("system/boot")?.into_iter();
    files
        .find(|file| file.to_string_lossy().contains("/vmlinuz-"))
        .context("the package holds no kernel")
}

fn pack_root(shell: &Shell, tests: &[PathBuf], torture: &Path, only: &str) -> Result<()> {
    shell.remove_path("root")?;
    let _inside = shell.push_dir(shell.create_dir("root")?);
    cmd!(shell, "mkdir dev proc sys tests tmp").quiet().run()?;
    shell.copy_file("../system/bin/busybox", "busybox")?;
    cmd!(shell, "cp {tests...} tests").quiet().run()?;
    shell.copy_file(torture, "torture")?;
    let needed = cmd!(shell, "ldd {tests...} torture").read()?;
    let libraries = needed
        .split_whitespace()
        .filter(|word| word.starts_with('/') && !word.ends_with(':'));
    let libraries = std::collections::BTreeSet::from_iter(libraries);
    // The guest has no `ld.so.cache` to say where they are.
    let search_path =
        std::env::join_paths(libraries.iter().filter_map(|path| Path::new(path).parent()))?;
    let search_path = search_path.display();
    cmd!(shell, "cp --parents {libraries...} .").quiet().run()?;
    shell.write_file(
        "init",
        format!(
            "#!/busybox sh
            /busybox mount -t proc proc /proc
            /busybox mount -t sysfs sysfs /sys
            /busybox mount -t devtmpfs dev /dev
            /busybox mount -t cgroup2 cgroup /sys/fs/cgroup
            echo +cpu +cpuset > /sys/fs/cgroup/cgroup.subtree_control
            export LD_LIBRARY_PATH='{search_path}'
verdict='{PASSED}'
            for test in /tests/*; do
                $test --include-ignored --test-threads 1 --color never || verdict=
            done
            /torture {only} --seconds 3 --max-threads 32 || verdict=
/busybox mkdir /sys/fs/cgroup/half
echo 50000 100000 > /sys/fs/cgroup/half/cpu.max
echo 0 > /sys/fs/cgroup/half/cgroup.procs || verdict=
/torture {only} --seconds 1 --max-threads 8 || verdict=
echo $verdict
            /busybox poweroff -f\n"
        ),
    )?;
    cmd!(shell, "chmod +x init").quiet().run()?;
    let files = cmd!(shell, "find .").read()?;
    Ok(cmd!(
        shell,
        "cpio --create --quiet --format newc --file ../root.cpio"
    )
    .stdin(files)
    .quiet()
    .run()?)
}
