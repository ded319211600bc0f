//! Telling a job which NUMA node each part of it belongs on.

use super::Job;
use crate::input::Contiguous;
use cpukit::numa::Nodes;

use std::ops::Range;

/// Each takes a system call.
const MOST_SAMPLES: usize = 256;
const BYTES_A_SAMPLE: usize = 1 << 20;

impl<I, C> Job<'_, I, C> {
    /// Says which NUMA node each range of indices belongs on, by the system's node numbers.
    ///
    /// Helpers are spread over the ranges, and each runs on its range's node. When that node's work
    /// is finished they move on to another's. They never leave the caller's CPUs. The caller, pinned
    /// helpers and an application's pool are not moved: they start with the ranges of the node
    /// that they are on, and then help with the rest from there.
    ///
    /// So this is a preference, and binds no memory. Indices in no range, and those of a node that
    /// the caller has no CPU on, run anywhere. Where ranges overlap, the one that starts first wins.
    /// It has no effect on a walk.
    ///
    /// ```
    /// mtjob::Job::new(0..2048).on_nodes([(0, 0..1024), (1, 1024..2048)]).run(|_pages| {});
    /// ```
    #[doc(alias = "numa_aware")]
    pub fn on_nodes(mut self, ranges: impl IntoIterator<Item = (usize, Range<usize>)>) -> Self {
        let nodes = &mut self.settings.nodes;
        *nodes = Nodes::get().map_or_else(Vec::new, |_| ranges.into_iter().collect());
        nodes.sort_by_key(|(_, range)| range.start);
        self
    }
}

impl<I: Contiguous, C> Job<'_, I, C> {
    /// Finds which node holds each part of the input now, and passes that to
    /// [`on_nodes`](Job::on_nodes).
    ///
    /// It looks at one page in each MiB, and at most 256. Memory that is still untouched is on no
    /// node.
    pub fn near_memory(self) -> Self {
        let (len, (address, stride)) = (self.input.range().len(), self.input.layout());
        let Some(nodes) = Nodes::get().filter(|_| len * stride > 0) else {
            return self;
        };
        let samples = (len * stride).div_ceil(BYTES_A_SAMPLE).min(MOST_SAMPLES);
        let each = len.div_ceil(samples);
        let located = (0..len).step_by(each).filter_map(|start| {
            let range = start..len.min(start + each);
            let middle = range.start * stride + range.len() * stride / 2;
            Some((nodes.holding(address.addr() + middle)?, range))
        });
        self.on_nodes(located)
    }
}
