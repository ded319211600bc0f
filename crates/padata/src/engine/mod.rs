//! The part of a pipeline that knows the user's types: it calls the stages and drops the items.

mod direct;
mod sink;

pub(crate) use direct::{Direct, Lend};
pub(crate) use sink::{Fold, Outcome, PassThrough, Sink};

use crate::flow::{Cause, Delivered, Engine, Flow, Tenancy};
use crate::pool::PoolOwner;
use crate::raw::lanes::Claim;
use crate::raw::outputs::Reader;
use crate::raw::ring::Ring;
use crate::stage::{Policy, Stage};
use crate::token::Pledge;
use cpukit::sync::Mutex;
use cpukit::unwind;
use crossbeam_utils::CachePadded;
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) type Weigh<V> = Arc<dyn Fn(&V) -> usize + Send + Sync>;

/// Made when first needed.
type LaneState<S> = CachePadded<Mutex<Option<S>>>;

/// Looks at each output before it is published.
pub(crate) struct Inspector<U>(pub(crate) Option<Weigh<U>>);

impl<U> Inspector<U> {
    /// Returns whether the runner should start another item.
    pub(crate) fn inspect(&self, flow: &Flow, seq: u64, output: &U, is_last: bool) -> bool {
        if is_last {
            flow.stop(seq + 1, Cause::Failed);
        }
        let Some((weigh, budget)) = self.0.as_ref().zip(flow.budget.as_ref()) else {
            return true;
        };
        budget.charge(seq, weigh(output));
        !budget.is_spent()
    }
}

/// The serial stage. A consumer keeps the reader to itself, and a lease borrows the sink.
pub(crate) struct Serial<U, K> {
    pub(crate) reader: Option<Reader<U>>,
    pub(crate) sink: Option<K>,
}

/// Aligned so that visitors, which clone the `Arc`, do not write to the line that runners read.
#[repr(align(128))]
pub(crate) struct Stages<T, U, P: Stage<T, U>, M, K> {
    ring: Ring<T, U>,
    /// `None` only while being dropped.
    stage: Option<P>,
    inspector: Inspector<U>,
    /// By lane, so never contended.
    states: Box<[LaneState<P::State>]>,
    /// Taken under the reorder lock, so never contended.
    serial: CachePadded<Mutex<Serial<U, K>>>,
    policy: PhantomData<fn(M)>,
    _threads: Arc<PoolOwner>,
    tenancy: Tenancy,
}

impl<T, U, P: Stage<T, U>, M, K> Stages<T, U, P, M, K> {
    pub(crate) fn new(
        flow: Arc<Flow>,
        threads: Arc<PoolOwner>,
        ring: Ring<T, U>,
        stage: P,
        inspector: Inspector<U>,
        serial: Serial<U, K>,
    ) -> Self {
        Self {
            ring,
            stage: Some(stage),
            inspector,
            states: (0..flow.shape.lanes)
                .map(|_| CachePadded::new(Mutex::new(None)))
                .collect(),
            serial: CachePadded::new(Mutex::new(serial)),
            policy: PhantomData,
            _threads: threads,
            tenancy: Tenancy(flow),
        }
    }

    #[inline]
    fn flow(&self) -> &Arc<Flow> {
        &self.tenancy.0
    }

    #[inline]
    fn stage(&self) -> &P {
        self.stage
            .as_ref()
            .expect("the stage lives as long as the engine")
    }
}

impl<T: Send, U: Send, P: Stage<T, U>, M: Policy<U>, K: Sink<U>> Engine for Stages<T, U, P, M, K> {
    fn run(&self, lane: usize, mut claim: Claim<'_>) -> u64 {
        let (flow, stage) = (self.flow(), self.stage());
        let mut state = self.states[lane].lock();
        let first = claim.remaining().start;
        let weighs = self.inspector.0.is_some();
        // Out here so that a panic is recorded before its deferred item can finish.
        let mut hold = None;
        let ran = unwind::catch(|| {
            let state = state.get_or_insert_with(|| stage.init());
            self.ring.run(&mut claim, |item, vacancy| {
                let mut vacancy = Some(vacancy);
                let defer = || {
                    let (promise, until_return) = vacancy.take().expect("deferred once").split();
                    hold = Some(until_return);
                    let inspector = Inspector(self.inspector.0.clone());
                    Pledge {
                        promise,
                        flow: flow.clone(),
                        inspector,
                        is_last: M::is_last,
                    }
                };
                let Some((output, vacancy)) = stage.run(state, item, defer).zip(vacancy) else {
                    hold = None;
                    return true;
                };
                let is_last = M::is_last(&output);
                let proceed = !(weighs || is_last)
                    || self
                        .inspector
                        .inspect(flow, vacancy.seq(), &output, is_last);
                vacancy.fill(output);
                proceed
            });
        });
        let next = claim.remaining().start;
        if let Err(payload) = ran {
            // A panic in `init` belongs to the item that needed the state.
            flow.stop_for_panic(next.saturating_sub(1).max(first), payload);
            // Earlier items may still need this lane, and the panic may have broken its state.
            flow.dispose(state.take());
        }
        next - first
    }

    fn deliver(&self, generation: u64) -> Delivered {
        let flow = self.flow();
        let mut serial = self.serial.lock();
        let Serial {
            reader: Some(reader),
            sink: Some(sink),
        } = &mut *serial
        else {
            return Delivered::All;
        };
        let stride = flow.stride();
        let found = reader.scan(stride);
        if found > 0 && flow.pool.placement.generation() != generation {
            return Delivered::Misplaced;
        }
        if found > 1 {
            flow.begin_stride();
        }
        let (flow, budget, first) = (&**flow, flow.budget.as_ref(), reader.position());
        let wanted =
            |seq| seq < flow.stop_position() && (!flow.is_stride_overdue() || seq == first);
        let accept = |seq, output| {
            if sink.accept(output).is_none() {
                flow.stop(seq + 1, Cause::Failed);
            }
            budget.inspect(|budget| budget.refund(seq));
        };
        // The next call may block, and the fence comes only after the last.
        let wake_submitters = |head| _ = flow.room.reach(head);
        let delivered = unwind::catch(|| reader.deliver(wanted, accept, wake_submitters));
        if let Err(payload) = delivered {
            // Everything earlier has been delivered, so no other cause can come before this one.
            flow.stop_for_panic(0, payload);
        }
        if (found == stride || reader.has_ready()) && flow.is_deliverable() {
            Delivered::Stride
        } else {
            Delivered::All
        }
    }
}

impl<T, U, P: Stage<T, U>, M, K> Drop for Stages<T, U, P, M, K> {
    fn drop(&mut self) {
        let flow = &self.tenancy.0;

        self.ring.sweep(|item| flow.dispose(item));
        let mut serial = self.serial.lock();
        if let Some(reader) = serial.reader.take() {
            reader.sweep(|output| flow.dispose(output));
        }
        self.states
            .iter()
            .for_each(|state| flow.dispose(state.lock().take()));
        flow.dispose(self.stage.take());
        flow.dispose(self.inspector.0.take());
        flow.dispose(serial.sink.take());
    }
}
