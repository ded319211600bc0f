//! The nodes as hwloc sees them.

use crate::affinity::Cpus;
use crate::fork::PerProcess;
use hwlocality::Topology;
use hwlocality::cpu::binding::CpuBindingFlags;

use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::BuildFlags;
use std::collections::BTreeMap;

/// The nodes as they were when first asked for.
#[derive(Debug)]
pub struct Nodes {
    topology: Topology,
    cpus: BTreeMap<usize, Cpus>,
}

impl Nodes {
    /// `None` if there is only one, or hwloc cannot tell.
    pub fn get() -> Option<&'static Self> {
        static NODES: PerProcess<Option<Nodes>> = PerProcess::new();
        NODES.get_or_init(Self::load).as_ref()
    }

    fn load() -> Option<Self> {
        // A cpuset may widen later. By default hwloc moves the thread to each CPU to identify it.
        let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
        let topology = Topology::builder().with_flags(flags).ok()?.build().ok()?;
        let cpus: BTreeMap<_, Cpus> = (topology.objects_with_type(ObjectType::NUMANode))
            .filter_map(|node| {
                let cpus = node.cpuset()?.iter_set().map(usize::from).collect();
                Some((node.os_index()?, cpus))
            })
            .collect();
        (cpus.len() > 1).then_some(Self { topology, cpus })
    }

    pub(super) fn cpus_within(&self, node: usize, allowed: &Cpus) -> Option<Cpus> {
        Some(self.cpus.get(&node)? & allowed).filter(|cpus| !cpus.is_empty())
    }

    pub(super) fn current(&self) -> Option<usize> {
        let cpu = crate::affinity::running_on().or_else(|| {
            let last = self.topology.last_cpu_location(CpuBindingFlags::THREAD);
            last.ok()?.first_set().map(usize::from)
        })?;
        let mut nodes = self.cpus.iter();
        nodes.find_map(|(&node, cpus)| cpus.contains(&cpu).then_some(node))
    }

    /// The node that holds an address, or `None` if its page has not been touched yet. hwloc's form
    /// takes a reference, which the caller may have no right to make.
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code)]
    pub fn holding(&self, address: usize) -> Option<usize> {
        let (only_ask, mut node) = (std::ptr::null::<libc::c_int>(), -1_i32);
        // SAFETY: the kernel reads one address, moves nothing, and writes one `int`.
        unsafe {
            libc::syscall(
                libc::SYS_move_pages,
                0,
                1_usize,
                &raw const address,
                only_ask,
                &raw mut node,
                0,
            )
        };
        node.try_into().ok()
    }

    /// Only Linux can say.
    #[cfg(not(target_os = "linux"))]
    pub fn holding(&self, _: usize) -> Option<usize> {
        None
    }
}
