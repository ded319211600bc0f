//! The measurement that `compare` repeats on another allocator.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> serde_json::Result<()> {
    serde_json::to_writer(std::io::stdout(), &benches::rcu_qs::stores())
}
