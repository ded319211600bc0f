//! Running both stages on the caller, with no ring between, while [`Trial`] finds that faster.
//!
//! [`Trial`]: crate::tune::Trial

use super::{Sink, Stages};
use crate::flow::{Attention, Cause, Flow};
use crate::intake::Governor;
use crate::pool::Placement;
use crate::raw::extent::Extent;
use crate::raw::lease::{Call, Lease};
use crate::stage::Stage;
use crate::tune::Mode;
use cpukit::sync::Relaxed;
use cpukit::unwind;
use std::sync::{Arc, Weak};

pub(crate) trait Lend<'scope, T, R>: Send + Sync {
    /// The ring must be empty, and stay so until the call is dropped. It returns `None` for an
    /// item that stopped the pipeline.
    fn lend(self: Arc<Self>) -> Call<'scope, T, Option<R>>;
}

/// A lane's state and the sink, out of their locks.
struct Loan<T, U, P: Stage<T, U>, M, K> {
    lane: usize,
    state: Option<P::State>,
    sink: Option<K>,
    /// Last, since a scope may end as soon as the engine has gone.
    engine: Arc<Stages<T, U, P, M, K>>,
}

impl<'scope, T, U, P, M, K> Lend<'scope, T, K::Receipt> for Stages<T, U, P, M, K>
where
    T: Send + 'scope,
    U: Send + 'scope,
    P: Stage<T, U> + 'scope,
    M: 'static,
    K: Sink<U> + 'scope,
{
    fn lend(self: Arc<Self>) -> Call<'scope, T, Option<K::Receipt>> {
        let lane = self
            .states
            .iter()
            .position(|state| state.lock().is_some())
            .unwrap_or(0);
        let (state, sink) = (
            self.states[lane].lock().take(),
            self.serial.lock().sink.take(),
        );
        let mut loan = Loan {
            engine: self,
            lane,
            state,
            sink,
        };
        Box::new(move |item| loan.call(item))
    }
}

impl<T, U, P: Stage<T, U>, M, K: Sink<U>> Loan<T, U, P, M, K> {
    #[inline]
    fn call(&mut self, item: T) -> Option<K::Receipt> {
        let (stage, flow) = (self.engine.stage(), self.engine.flow());
        let called = unwind::catch(|| {
            let state = self.state.get_or_insert_with(|| stage.init());
            let output = stage.run(state, item, || unreachable!("deferred stages are not lent"))?;
            // Only a cancellation can stop the pipeline during the call.
            if flow.attention.has_any(Attention::STOPPED) {
                return None;
            }
            Some(self.sink.as_mut()?.accept(output))
        });
        let (receipt, cause) = match called {
            Ok(Some(Some(receipt))) if !K::is_last(&receipt) => return Some(receipt),
            Ok(Some(receipt)) => (receipt, Cause::Failed),
            Ok(None) => return None,
            Err(payload) => (None, Cause::Panicked(Some(payload))),
        };
        flow.stop(flow.cursors.tail(), cause);
        receipt
    }
}

impl<T, U, P: Stage<T, U>, M, K> Drop for Loan<T, U, P, M, K> {
    fn drop(&mut self) {
        self.engine.serial.lock().sink = self.sink.take();
        // A runner whose whole batch was recalled may have made the lane another state meanwhile.
        let stray = std::mem::replace(
            &mut *self.engine.states[self.lane].lock(),
            self.state.take(),
        );
        self.engine.flow().dispose(stray);
    }
}

/// A handle's side of direct calls.
pub(crate) struct Direct<'scope, T, R> {
    lender: Weak<dyn Lend<'scope, T, R> + 'scope>,
    extent: Extent<'scope>,
    lease: Option<Lease<'scope, T, Option<R>>>,
    calls: u64,
    /// The count of calls at which the trial looks again.
    review_at: u64,
    placement: Arc<Placement>,
}

impl<'scope, T: 'scope, R: 'scope> Direct<'scope, T, R> {
    pub(crate) fn new(
        lender: Weak<dyn Lend<'scope, T, R> + 'scope>,
        extent: Extent<'scope>,
        flow: &Flow,
    ) -> Self {
        Self {
            lender,
            extent,
            lease: None,
            calls: 0,
            review_at: 0,
            placement: flow.pool.placement.clone(),
        }
    }

    /// Begins, extends or ends direct calls, and returns whether one may be made now.
    /// To begin, the ring must be empty.
    pub(crate) fn review(&mut self, governor: &mut Governor) -> bool {
        if self.lease.is_some() {
            governor.observe_direct_calls();
        }
        let flow = governor.flow().clone();

        let allowed = governor.wants_direct()
            && flow.callers_help()
            // A handle can move to a thread outside a CPU set between any two calls.
&& self.placement.is_unrestricted()
            && !flow
                .attention
                .has_any(Attention::STOPPED | Attention::RETURN_SOURCE);
        if let (true, None, Some(lender)) = (allowed, &self.lease, self.lender.upgrade()) {
            let (lease, revoker) = Lease::new(lender.lend());
            flow.note_lease(self.extent.erase_lease(revoker));
            self.lease = Some(lease);
            flow.acknowledge_tick(true);
            governor.switched(Mode::Direct);
        }
        // Stopping after this sees the lease, and stopping before is seen here.
        if !allowed || self.lease.is_none() || flow.attention.has_any(Attention::STOPPED) {
            self.end(governor);
            return false;
        }
        self.review_at = self.calls + governor.direct_quota();
        true
    }
}

impl<T, R> Direct<'_, T, R> {
    pub(crate) fn is_leased(&self) -> bool {
        self.lease.is_some()
    }

    /// Whether a call may be made with no [`review`](Self::review).
    #[inline]
    pub(crate) fn is_open(&self, flow: &Flow) -> bool {
        self.calls < self.review_at
            && !flow
                .attention
                .has_any(Attention::TICK | Attention::STOPPED | Attention::RETURN_SOURCE)
            && self.placement.is_unrestricted()
    }

    /// Returns the item if the pipeline has been dismantled.
    #[inline]
    pub(crate) fn call(&mut self, flow: &Flow, item: T) -> Result<Option<R>, T> {
        let Some(lease) = &mut self.lease else {
            return Err(item);
        };
        let receipt = lease.call(item)?;
        if receipt.is_some() {
            self.calls += 1;
            flow.gauges.counters.direct.store(self.calls, Relaxed);
        }
        Ok(receipt)
    }

    /// Must come before the next item goes into the ring.
    #[inline]
    pub(crate) fn end(&mut self, governor: &mut Governor) {
        if self.lease.is_some() || governor.wants_direct() {
            self.drop_lease();
            governor.switched(Mode::Ring);
        }
    }

    pub(crate) fn drop_lease(&mut self) {
        (self.lease, self.review_at) = (None, 0);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use crate::Pipeline;
    use testkit::Bomb;

    #[test]
    fn a_state_made_during_a_loan_is_dropped_without_unwinding() {
        let pipeline = Pipeline::with_state(|| Bomb("stray"), |_, ()| ())
            .threads(1)
            .unwrap();
        let (mut launched, _reader) = pipeline.launch_for_consumer();
        let flow = launched.producer.flow().clone();
        let loan = launched.direct.lender.upgrade().unwrap().lend();
        assert!(launched.producer.try_push(()).is_ok());
        testkit::eventually(|| flow.is_deliverable());
        drop(loan);
        assert!(flow.take_destructor_panic().is_some());
        flow.release();
    }
}
