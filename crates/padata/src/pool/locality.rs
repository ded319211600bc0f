//! Keeps unpinned workers on the NUMA node that their items come from, while it has CPUs for them.

use cpukit::affinity::{self, Cpus};
use cpukit::numa;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const UNKNOWN: usize = usize::MAX;

/// The node that a pipeline's submitter was last seen on.
pub(crate) struct Origin(AtomicUsize);

impl Origin {
    pub(crate) fn here() -> Self {
        let origin = Self(AtomicUsize::new(UNKNOWN));
        origin.move_here();
        origin
    }

    pub(crate) fn move_here(&self) {
        // Another crate may have turned on cpukit's feature.
        if let Some(node) = cfg!(feature = "numa").then(numa::current).flatten() {
            self.0.store(node, Relaxed);
        }
    }

    pub(crate) fn node(&self) -> Option<usize> {
        Some(self.0.load(Relaxed)).filter(|&node| node != UNKNOWN)
    }
}

/// How many busy workers are confined to each node.
#[derive(Default)]
pub(super) struct Occupancy(BTreeMap<usize, usize>);

/// Where one thread is, within the CPUs that its placement gave it.
pub(super) struct Whereabouts {
    /// The generation of that placement.
    pub(super) generation: u64,
    /// `None` for a thread that keeps to its place.
    range: Option<Cpus>,
    /// The part of `range` on each node that has been asked for.
    parts: BTreeMap<usize, Option<Cpus>>,
    node: Option<usize>,
}

impl Whereabouts {
    pub(super) fn new(generation: u64, range: Option<Cpus>) -> Self {
        Self {
            generation,
            range,
            parts: BTreeMap::new(),
            node: None,
        }
    }

    /// The node that the thread is confined to.
    pub(super) fn node(&self) -> Option<usize> {
        self.node
    }

    /// Takes a place on `node`, unless it is full. One of its CPUs is left for the submitter.
    pub(super) fn book(&mut self, node: Option<usize>, occupancy: &mut Occupancy) -> Option<usize> {
        let (node, range) = (node?, self.range.as_ref()?);
        let part = (self.parts.entry(node)).or_insert_with(|| numa::cpus_within(node, range));
        let places = (part.as_ref()?.len() - 1).max(1);
        let taken = occupancy.0.entry(node).or_default();
        (*taken < places).then(|| *taken += 1)?;
        Some(node)
    }

    /// Confines the thread to the node that it booked, or else gives it its whole range back.
    pub(super) fn go(&mut self, booked: Option<usize>) {
        if std::mem::replace(&mut self.node, booked) != booked {
            let part = booked.and_then(|node| self.parts[&node].as_ref());
            // If those CPUs have been taken away, the thread stays where the kernel has put it.
            let _ = part.or(self.range.as_ref()).map(affinity::restrict);
        }
    }
}

impl Occupancy {
    pub(super) fn vacate(&mut self, booked: Option<usize>) {
        if let Some(taken) = booked.and_then(|node| self.0.get_mut(&node)) {
            *taken -= 1;
        }
    }
}
