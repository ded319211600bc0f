//! `cargo xtask cross-check`: other systems, and the code that those systems get.

use crate::cargo::{self, FEATURES};
use anyhow::Result;
use xshell::{Shell, cmd};

const ARM: &str = "aarch64-unknown-linux-gnu";
const OTHER_TARGETS: [&str; 3] = [ARM, "aarch64-apple-darwin", "x86_64-pc-windows-msvc"];
const EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
const NOT_EMULATED: &[&str] = &[
    // It has no seccomp.
    "a_job_finishes_when_no_thread_can_be_started",
    "a_sandbox_can_do_without_membarrier_and_threads",
    "a_sandbox_that_refuses_the_queries_still_gets_helpers",
    "a_wait_that_a_late_sandbox_makes_endless_is_an_error",
    "after_an_eager_start_no_thread_is_needed",
    "cache::files_of_any_length_are_scanned_by_both_methods",
    "every_form_finishes_with_no_threads",
    "every_form_finishes_with_only_the_workers",
    "everything_but_prompt_drops_works_when_no_thread_can_be_started",
    "membarrier_may_be_refused_from_the_start",
    "membarrier_may_be_refused_later",
    "readers_fence_where_membarrier_is_refused",
    "streams_work_with_and_without_membarrier",
    "with_no_caches_there_is_no_thread_and_no_membarrier",
    "with_no_thread_one_cells_leftover_does_not_block_anothers_drops",
    // It aborts if a forked child starts a thread.
    "a_forked_child_forgets_the_other_threads_and_keeps_its_own_reads",
    "a_forked_child_gets_helpers_of_its_own_and_never_waits_for_its_parents",
    "a_forked_child_is_told_that_it_cannot_use_its_parents_threads",
    // It does not pass on `madvise`, memory limits, or the alignments from `statx`.
    "buffers_suit_direct_io_and_a_misaligned_read_says_why",
    "no_address_space_is_an_error_that_leaves_the_pool_usable",
    "only_large_slices_and_vectors_are_marked_for_huge_pages",
    "prefault_backs_every_page_and_keeps_the_contents",
    "prefault_reports_a_file_that_is_too_short",
    "survivors_fit_the_budget_and_trimming_leaves_only_them",
    "the_pool_says_when_huge_pages_are_off",
    "under_mlockall_only_what_is_used_is_resident",
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Step {
    /// Compiles the libraries for aarch64, macOS and Windows.
    Build,
    /// Runs the tests on Linux with the code that other systems get.
    Portable,
    /// Runs the aarch64 tests under qemu-user.
    Emulate,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Each in turn, if none is given.
    only: Option<Step>,
    /// Run only the torture, and not the tests.
    #[arg(long)]
    short: bool,
}

fn build(shell: &Shell) -> Result<()> {
    let (_flags, libraries) = (
        shell.push_env("CARGO_BUILD_WARNINGS", "deny"),
        cargo::libraries(),
    );
    let targets = OTHER_TARGETS.map(|target| format!("--target={target}"));
    Ok(cmd!(shell, "cargo check {libraries...} {FEATURES} {targets...}").run()?)
}

fn exercise(shell: &Shell, short: bool, options: &[&str], skipped: &[&str]) -> Result<()> {
    let (libraries, skips) = (cargo::libraries(), cargo::skipping(skipped));
    if !short {
        cmd!(
            shell,
            "cargo test --no-fail-fast --tests {options...} {libraries...} {FEATURES} -- {skips...}"
        )
        .run()?;
    }
    Ok(cmd!(
        shell,
        "cargo run {options...} --package torture -- --seconds 2 --max-threads 16"
    )
    .run()?)
}

fn portable(shell: &Shell, short: bool) -> Result<()> {
    let _flags = shell.push_env("RUSTFLAGS", "--cfg portable");
    let _directory = shell.push_env("CARGO_TARGET_DIR", "target/portable");
    exercise(shell, short, &[], &[])
}

fn emulate(shell: &Shell, short: bool) -> Result<()> {
    shell.set_var(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
        "aarch64-linux-gnu-gcc",
    );
    shell.set_var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", EMULATOR);
    shell.set_var("TESTKIT_RUNNER", EMULATOR);
    let profile = if short { "dev" } else { "sanitize" };
    exercise(
        shell,
        short,
        &["--profile", profile, "--target", ARM],
        NOT_EMULATED,
    )
}

pub fn run(shell: &Shell, Arguments { only, short }: &Arguments) -> Result<()> {
    cmd!(shell, "rustup target add {OTHER_TARGETS...}").run()?;
    let steps = only
        .as_ref()
        .map_or(clap::ValueEnum::value_variants(), std::slice::from_ref);
    steps.iter().try_for_each(|step| match step {
        Step::Build => build(shell),
        Step::Portable => portable(shell, *short),
        Step::Emulate => emulate(shell, *short),
    })
}
