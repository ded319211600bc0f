//! The machine's NUMA nodes, by the numbers that the operating system gives them. Without the `numa`
//! feature, every machine seems to have only one.

#[cfg(feature = "numa")]
mod hwloc;

#[cfg(feature = "numa")]
pub use hwloc::Nodes;

use crate::affinity::Cpus;

/// The node that the calling thread is running on, if there are several.
#[inline]
pub fn current() -> Option<usize> {
    #[cfg(feature = "numa")]
    return Nodes::get()?.current();
    #[cfg(not(feature = "numa"))]
    None
}

/// The CPUs of `allowed` that are local to `node`, unless there are none.
#[cfg_attr(not(feature = "numa"), expect(unused_variables))]
pub fn cpus_within(node: usize, allowed: &Cpus) -> Option<Cpus> {
    #[cfg(feature = "numa")]
    return Nodes::get()?.cpus_within(node, allowed);
    #[cfg(not(feature = "numa"))]
    None
}
