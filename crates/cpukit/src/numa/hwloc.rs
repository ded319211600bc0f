//! The nodes as hwloc sees them.

use crate::affinity::Cpus;
use crate::fork::PerProcess;
use hwlocality::Topology;
use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::memory::{binding::MemoryBindingFlags, nodeset::NodeSet};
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

    /// The node that holds `value`, or `None` if its memory has not been touched yet.
    pub fn holding<T>(&self, value: &T) -> Option<usize> {
        let nodes = (self.topology).area_memory_location(value, MemoryBindingFlags::empty());
        NodeSet::first_set(&nodes.ok()?).map(usize::from)
    }
}
