//! One pipeline's scheduling state, shared by everyone who works on it.
//!
//! A [`Flow`] holds no value of the user's types, so queues and tokens may keep it for as long as
//! they like. Those values live in its [`Engine`], which a thread holds only while it runs stages.
//!
//! # Why nothing is left waiting
//!
//! Each line pairs two threads that both store, fence, and load what the other stores.
//!
//! | One thread | The other |
//! |---|---|
//! | publishes an item, then looks for a searching worker | stops searching or leaves, then looks for items |
//! | frees a lane, then looks for items | publishes an item, then looks for a free lane |
//! | finishes an item, then looks at the one before | finishes that one, then delivers onwards |
//! | finishes an item, then looks for a sleeping consumer | arms the signal, then looks at the stamp |
//! | moves the head, then looks for sleepers and held-back items | arms the signal or marks items held back, then looks at the head |
//! | takes a shortcut, then checks that it is watched | stops watching, then looks for shortcuts |
//!
//! The shortcuts are a batch, a stride, a seat, a lease, a late or partial wake-up, and publishing without a
//! fence. Each can leave work waiting, for a few ticks of the monitor.

mod attention;
mod budget;
mod deliver;
mod ending;
mod help;
mod seats;
mod wait;
mod watch;
mod work;

pub(crate) use attention::Attention;
pub(crate) use budget::OutputBudget;
pub(crate) use ending::{Cause, Tenancy};
pub(crate) use seats::Role;
#[cfg(feature = "futures")]
pub(crate) use wait::Registration;
pub(crate) use wait::{Patience, Until};

use crate::pool::{Origin, Pool};
use crate::raw::cursors::Cursors;
use crate::raw::lanes::Claim;
use crate::raw::reorder::{HandOff, ReorderLock};
use crate::raw::signal::Signal;
use crate::raw::staffing::Staffing;
use crate::stats::Stats;
use crate::tune::{Crowding, Lateness, Pace};
use cpukit::sync::{AtomicBool, Relaxed};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// The stages of a pipeline, with their types hidden.
pub(crate) trait Engine: Send + Sync {
    /// Runs the parallel stage on the claimed items, and returns how many it started.
    fn run(&self, lane: usize, claim: Claim<'_>) -> u64;

    /// Passes a stride of finished results to the sink. The caller holds the reorder lock.
    fn deliver(&self, generation: u64) -> Delivered;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivered {
    /// Everything that was finished when it looked.
    All,
    Stride,
    /// Nothing, because the CPU sets have changed.
    Misplaced,
}

/// What is fixed when a pipeline starts.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) lanes: usize,
    /// A window that the user chose. Otherwise it adapts.
    pub(crate) fixed_window: Option<u64>,
    /// Whether results go to a sink, or wait for a consumer to take them.
    pub(crate) has_sink: bool,
    pub(crate) callers_help: bool,
}

pub(crate) struct Flow {
    pub(crate) shape: Shape,
    pub(crate) cursors: Arc<Cursors>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) pace: Pace,
    pub(crate) budget: Option<OutputBudget>,
    pub(crate) attention: CachePadded<Attention>,
    pub(crate) gauges: Gauges,
    /// Levels are positions of the head.
    pub(crate) room: CachePadded<Signal>,
    /// Levels are [`wait::NEW_ITEM`] and [`wait::NEW_RESULT`].
    consumer: CachePadded<Signal>,
    staffing: CachePadded<Staffing>,
    seats: seats::Seats,
    origin: Origin,
    crowding: CachePadded<Crowding>,
    lateness: CachePadded<Lateness>,
    reorder: CachePadded<ReorderLock>,
    hand_off: HandOff,
    /// At some time none could be started.
    has_used_errands: std::sync::atomic::AtomicBool,
    /// The sink has had a tick for this stride, and should end it.
    stride_overdue: AtomicBool,
    /// Some runner found items that the window holds back.
    held_back: AtomicBool,
    /// Some handle has been used from a task, so any caller may be one of a runtime's threads.
    asynchronous: std::sync::atomic::AtomicBool,
    watch: watch::Watch,
    ending: ending::Ending,
}

/// Published by the producer, for the runners and for statistics.
#[derive(Default)]
pub(crate) struct Gauges {
    pub(crate) window: AtomicU64,
    pub(crate) stride: AtomicU64,
    pub(crate) counters: CachePadded<Counters>,
}

#[derive(Default)]
pub(crate) struct Counters {
    /// Items that never entered the ring.
    pub(crate) direct: AtomicU64,
    pub(crate) full_windows: AtomicU64,
    pub(crate) recalls: AtomicU64,
    pub(crate) worker_calls: AtomicU64,
}

impl Flow {
    pub(crate) fn new(
        shape: Shape,
        cursors: Arc<Cursors>,
        pool: Arc<Pool>,
        budget: Option<OutputBudget>,
    ) -> Arc<Self> {
        Arc::new(Self {
            shape,
            cursors,
            pool,
            pace: Pace::new(shape.lanes),
            budget,
            attention: CachePadded::new(Attention::new()),
            gauges: Gauges::default(),
            room: CachePadded::new(Signal::new()),
            consumer: CachePadded::new(Signal::new()),
            staffing: CachePadded::default(),
            seats: seats::Seats::default(),
            origin: Origin::here(),
            crowding: CachePadded::default(),
            lateness: CachePadded::default(),
            reorder: CachePadded::default(),
            hand_off: HandOff::default(),
            has_used_errands: false.into(),
            stride_overdue: AtomicBool::new(false),
            held_back: AtomicBool::new(false),
            asynchronous: false.into(),
            watch: watch::Watch::default(),
            ending: ending::Ending::new(),
        })
    }

    /// How many threads can run this pipeline's items at present.
    pub(crate) fn threads(&self) -> usize {
        self.shape.lanes.min(self.pool.threads())
    }

    #[cfg(feature = "futures")]
    pub(crate) fn mark_asynchronous(&self) {
        if !self.is_asynchronous() {
            self.asynchronous.store(true, Relaxed);
            // Ends direct calls.
            self.attention.raise(Attention::TICK);
        }
    }

    pub(crate) fn is_asynchronous(&self) -> bool {
        self.asynchronous.load(Relaxed)
    }

    pub(crate) fn callers_help(&self) -> bool {
        self.shape.callers_help && !self.is_asynchronous()
    }

    pub(crate) fn stride(&self) -> u64 {
        self.gauges.stride.load(Relaxed)
    }

    /// How many free places open the window. Following the head slot by slot would take its cache line
    /// from the sink for each item.
    pub(crate) fn least_room(&self, stride: u64) -> u64 {
        self.shape.fixed_window.map_or(stride.div_ceil(2), |_| 1)
    }

    /// Whether the calling thread is inside one of this pipeline's stages.
    pub(crate) fn is_running_here(&self) -> bool {
        self.reorder.is_held_here() || self.cursors.has_lane_held_here()
    }

    /// Counts direct calls too.
    pub(crate) fn delivered(&self) -> u64 {
        self.cursors.head() + self.gauges.counters.direct.load(Relaxed)
    }

    pub(crate) fn stats(&self) -> Stats {
        let counters = &self.gauges.counters;
        // First, so that it cannot appear to pass `submitted`.
        let delivered = self.delivered();
        let direct = counters.direct.load(Relaxed);
        let (batches, run_by_callers) = self.pace.totals();
        Stats {
            submitted: self.cursors.tail() + direct,
            delivered,
            window: self.gauges.window.load(Relaxed) as usize,
            full_windows: counters.full_windows.load(Relaxed),
            batches,
            recalled_batches: counters.recalls.load(Relaxed),
            run_by_callers: run_by_callers + direct,
            worker_calls: counters.worker_calls.load(Relaxed),
        }
    }
}
