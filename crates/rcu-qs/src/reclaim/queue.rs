//! A thread's list, shared with those who reclaim on its behalf.

use super::domain::Domain;
use super::entry::{self, Family};
use super::list::List;
use crate::raw::callback::Callback;
use crate::raw::grace::Hazards;
use crate::raw::lock::{Lock, Locked};
use crate::stall;
use cpukit::clock;
use cpukit::fork::Process;
use cpukit::sync::{Acquire, AtomicU64, Release};

const NOTHING: u64 = u64::MAX;
/// Entries leave the backlog when they are taken, so few are taken at a time.
const MOST_AT_ONCE: usize = 256;

#[repr(align(128))]
pub(super) struct Queue {
    pub(super) domain: &'static Domain,
    pub(super) process: Process,
    /// Never held while the user's code runs.
    pub(super) list: Lock<List>,
    /// The position of the entry that the owner is running.
    running: AtomicU64,
}

impl Queue {
    pub(super) fn new() -> Self {
        Self {
            domain: Domain::get(),
            process: Process::current(),
            list: Lock::new(List::default()),
            running: AtomicU64::new(NOTHING),
        }
    }

    /// For the owner: runs the oldest entry, if it is ready and of this family.
    #[inline(always)]
    pub(super) fn run_one(&self, mut list: Locked<'_, List>, family: Family) -> bool {
        let position = list.head();
        let Some(callback) = list.pop(Some(family)) else {
            return false;
        };
        self.run_as_owner(list, position, [callback]);
        true
    }

    /// For an owner with no background thread: runs every ready entry of this family, even behind others.
    #[cold]
    pub(super) fn run_family(&self, mut list: Locked<'_, List>, family: Family) {
        list.strand_ready();
        let due = list.take_stranded(Some(family));
        if !due.is_empty() {
            self.run_as_owner(list, 0, due);
        }
    }

    #[inline(always)]
    fn run_as_owner(
        &self,
        list: Locked<'_, List>,
        position: u64,
        due: impl IntoIterator<Item = Option<Callback>>,
    ) {
        // A barrier that sees this takes it as the end of the last one.
        self.running.store(position, Release);
        drop(list);
        // Not `for_each`, which is left out of line.
        for callback in due {
            entry::run(callback);
        }
        self.running.store(NOTHING, Release);
    }

    /// Whether the owner is still running an entry from before `position`.
    pub(super) fn is_running_before(&self, position: u64) -> bool {
        self.running.load(Acquire) < position
    }

    /// For the domain's collector: runs what can be run of the entries before `position`, and the
    /// values whose guards have gone. Returns whether there was anything.
    pub(super) fn collect(&self, position: u64, urgent: bool, hazards: &mut Hazards) -> bool {
        let (mut list, now) = (self.list.lock(), clock::now());
        let waiting = list.promote(now, urgent, hazards);
        let (mut due, mut found) = (list.take_unguarded(hazards), false);
        loop {
            let wanted = position
                .saturating_sub(list.head())
                .min(MOST_AT_ONCE as u64);
            due.append(&mut list.take_stranded(None));
            due.extend((0..wanted).map_while(|_| list.pop(None)));
            list.report_to(&self.domain.backlog);
            drop(list);
            if due.is_empty() {
                break;
            }
            due.drain(..).for_each(entry::run);
            (list, found) = (self.list.lock(), true);
        }
        waiting
            .into_iter()
            .for_each(|(target, waited)| stall::check(target, waited));
        found
    }
}
