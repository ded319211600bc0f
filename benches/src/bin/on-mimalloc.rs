//! The measurements that `compare` takes on another allocator.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let duels = match std::env::args().nth(1).as_deref() {
        Some("stores") => benches::rcu_qs::stores(),
        Some("parent first") => benches::pageref::cuts(true),
        Some("parent last") => benches::pageref::cuts(false),
        other => anyhow::bail!("unknown task {other:?}"),
    };
    Ok(serde_json::to_writer(std::io::stdout(), &duels)?)
}
