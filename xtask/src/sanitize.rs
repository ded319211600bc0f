//! `cargo xtask sanitize`: the libraries' tests and a short torture, under each sanitizer.

use crate::cargo::{self, FEATURES};
use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

/// They measure resident memory, which a sanitizer's own adds to.
const SKIPPED: &[&str] = &[
    "a_budget_under_a_huge_page_is_kept",
    "memory_goes_back_as_the_pool_and_its_buffers_are_dropped",
    "release_drops_the_items_and_returns_the_memory",
    "survivors_fit_the_budget_and_trimming_leaves_only_them",
    "under_mlockall_only_what_is_used_is_resident",
];
/// tokio orders a socket's registration through `epoll`, which TSan reports as a race between its threads.
const SKIPPED_BY_TSAN: &[&str] = &[
    "hyper_serves_and_fetches_over_a_stream",
    "requests_are_answered_across_reloads",
];
/// They leak on purpose, or deny LSan the thread or descriptors that it needs. They run without it.
const LEAKS_UNCHECKED: &[&str] = &[
    "a_c_librarys_key_destructor_may_read",
    "a_leaked_handle_leaves_nothing_running",
    "a_stage_can_start_pipelines_in_the_same_scope",
    "a_wait_with_no_descriptors_allowed_says_why",
    "every_form_finishes_with_only_the_workers",
];

#[derive(Clone, Copy, ValueEnum)]
enum Sanitizer {
    /// ASan, and LSan at each process's exit.
    Address,
    /// TSan. It rebuilds std.
    Thread,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Each in turn, if none is given.
    only: Option<Sanitizer>,
    /// Of torture, for each crate.
    #[arg(long, default_value = "10")]
    seconds: String,
    /// Run only the torture, and not the tests.
    #[arg(long)]
    short: bool,
}

impl Sanitizer {
    fn name(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Thread => "thread",
        }
    }
}

pub fn run(
    shell: &Shell,
    Arguments {
        only,
        seconds,
        short,
    }: &Arguments,
) -> Result<()> {
    cmd!(shell, "rustup component add rust-src").run()?;
    shell.set_var("RUSTC_BOOTSTRAP", "1");
    // Without these, a request that is too large to serve ends the process instead of failing.
    shell.set_var("ASAN_OPTIONS", "detect_leaks=1:allocator_may_return_null=1");
    shell.set_var(
        "TSAN_OPTIONS",
        "halt_on_error=1:allocator_may_return_null=1:die_after_fork=0",
    );
    for &sanitizer in only
        .as_ref()
        .map_or(Sanitizer::value_variants(), std::slice::from_ref)
    {
        let name = sanitizer.name();
        shell.set_var("RUSTFLAGS", format!("-Zsanitizer={name}"));
        let std = matches!(sanitizer, Sanitizer::Thread).then_some("-Zbuild-std");
        let directory = format!("target/sanitize-{name}");
        let options = Vec::from_iter(std.into_iter().chain([
            "--target=host-tuple",
            "--profile=sanitize",
            "--target-dir",
            &directory,
        ]));
        let (options, libraries, skips) = (
            &options,
            &cargo::libraries(),
            cargo::skipping(&[SKIPPED, LEAKS_UNCHECKED].concat()),
        );
        let test = || {
            cmd!(
                shell,
                "cargo test --no-fail-fast --tests {options...} {libraries...} {FEATURES} --"
            )
        };
        if !short {
            let more = std.map_or(&[][..], |_| SKIPPED_BY_TSAN);
            test().args(skips).args(cargo::skipping(more)).run()?;
            test()
                .args(LEAKS_UNCHECKED)
                .env("ASAN_OPTIONS", "detect_leaks=0")
                .run()?;
        }
        cmd!(
            shell,
            "cargo run {options...} --package torture -- --max-threads 32 --seconds {seconds}"
        )
        .run()?;
    }
    Ok(())
}
