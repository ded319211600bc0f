//! Where a private helper runs. On any other thread, nothing here moves it.

use super::crew::Crew;
use super::private::Charter;
use crate::raw::cursors::Node;
use cpukit::affinity;
use cpukit::clock::{self, MILLISECOND};
use cpukit::fork::Process;
use cpukit::numa;
use std::cell::{Cell, OnceCell};
use std::sync::Arc;

/// Tools such as `taskset` and `renice` can change a helper behind our back, so it takes up its
/// limits again this often.
const REFRESH: u64 = 50 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Station {
    Cpu(usize),
    Near(Node),
}

struct Helper {
    charter: Arc<Charter>,
    index: usize,
    process: Process,
    station: Cell<Option<Station>>,
    refresh_at: Cell<u64>,
}

thread_local!(static HELPER: OnceCell<Helper> = const { OnceCell::new() });

#[inline]
fn as_helper<R>(act: impl FnOnce(&Helper) -> R) -> Option<R> {
    let act =
        |helper: &OnceCell<Helper>| helper.get().filter(|it| it.process.is_current()).map(act);
    HELPER.try_with(act).ok()?
}

/// Makes a new thread a private helper.
pub(super) fn enrol(charter: Arc<Charter>, index: usize) {
    charter.limits.adopt_priority(charter.style.low_priority);
    let helper = || Helper {
        charter,
        index,
        process: Process::current(),
        station: Cell::new(None),
        refresh_at: Cell::new(clock::now() + REFRESH),
    };
    HELPER.with(|cell| _ = cell.get_or_init(helper));
}

/// The crew that this thread belongs to.
#[inline]
pub(super) fn home() -> Option<Arc<Crew>> {
    as_helper(|helper| helper.charter.crew.upgrade())?
}

/// Called at the start of each task.
pub(super) fn refresh() {
    as_helper(|helper| {
        let Charter { limits, style, .. } = &*helper.charter;
        let now = clock::now();
        if now >= helper.refresh_at.get() {
            helper.refresh_at.set(now + REFRESH);
            helper.station.set(None);
            limits.adopt_priority(style.low_priority);
        }
    });
}

/// Called on joining a job. A pinned helper takes its own CPU, or the spare one if the caller is there.
#[inline]
pub(crate) fn arrive(caller_cpu: Option<usize>) {
    as_helper(|helper| {
        let Charter { limits, style, .. } = &*helper.charter;
        if style.pinned {
            let own = limits.cpus.iter().nth(helper.index + 1);
            let cpu = own
                .filter(|&&cpu| Some(cpu) != caller_cpu)
                .or(limits.cpus.first());
            cpu.into_iter()
                .for_each(|&cpu| helper.go(Station::Cpu(cpu)));
        }
    });
}

pub(crate) fn can_move() -> bool {
    as_helper(|helper| !helper.charter.style.pinned).unwrap_or(false)
}

/// Confines an unpinned helper to the CPUs that `node` and its callers have in common. If there
/// are none, it may use any of its callers'.
#[inline]
pub(crate) fn move_to(node: Node) {
    as_helper(|helper| {
        if !helper.charter.style.pinned {
            helper.go(Station::Near(node));
        }
    });
}

impl Helper {
    #[inline]
    fn go(&self, station: Station) {
        if self.station.replace(Some(station)) == Some(station) {
            return;
        }
        let allowed = &self.charter.limits.cpus;
        // If those CPUs have gone, the kernel has already chosen others, as it has for the caller.
        let _ = match station {
            Station::Cpu(cpu) => affinity::pin(cpu),
            Station::Near(node) => {
                let local = node.and_then(|node| numa::cpus_within(node, allowed));
                affinity::restrict(local.as_ref().unwrap_or(allowed))
            }
        };
    }
}
