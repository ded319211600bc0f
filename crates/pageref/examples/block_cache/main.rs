//! Scans a file in large blocks and keeps a few rows of each, as a database's cache does.

#[cfg(target_os = "linux")]
mod cache;
#[cfg(target_os = "linux")]
mod direct;

fn main() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    return cache::main();
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!("this example needs Linux")
}
