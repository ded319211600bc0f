//! Pipelines that borrow from the caller's stack.

use crate::flow::Flow;
use crate::instance::Instance;
use crate::iter::ScopedOrderedMap;
use crate::pipeline::Pipeline;
use crate::raw::extent::Extent;
use crate::stream::ScopedStream;
use cpukit::sync::Mutex;
use cpukit::unwind::{self, Payload};
use std::fmt;
use std::marker::PhantomData;
use std::panic::resume_unwind;
use std::sync::Arc;

/// Calls `body` with a [`Scope`], in which streams and iterators may borrow local variables.
///
/// Before it returns, it waits for every call that such a pipeline has started, including a
/// pending `next` on a source.
///
/// ```
/// let names = ["zero", "one", "two"];
/// let lengths: Vec<usize> = padata::scope(|scope| {
///     scope.ordered_map(0..3, |index| names[index].len()).collect()
/// });
/// assert_eq!(lengths, [4, 3, 3]);
/// ```
///
/// A handle cannot leave its scope:
///
/// ```compile_fail
/// let mut escaped = None;
/// padata::scope(|scope| escaped = Some(scope.ordered_map(0..3, |n| n)));
/// ```
///
/// and cannot borrow what the scope outlives:
///
/// ```compile_fail,E0597
/// padata::scope(|scope| {
///     let step = 1;
///     let step = &step;
///     std::mem::forget(scope.ordered_map(0..3, move |n| n + *step));
/// });
/// ```
pub fn scope<'env, R>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R) -> R {
    #[expect(unsafe_code)]
    // SAFETY: `Host::adopt` lists every pipeline that gets this extent, and they are all
    // dismantled below, even if `body` panics, while `scope` is still borrowed for `'scope`.
    let extent = unsafe { Extent::until_dismantled() };
    let scope = Scope {
        pipelines: Pipelines::default(),
        extent,
        env: PhantomData,
    };
    let result = unwind::catch(|| body(&scope));
    // Unwinding from here would end the borrows while other threads use them.
    let unclaimed_panic =
        unwind::catch(|| scope.pipelines.dismantle()).unwrap_or_else(|_| std::process::abort());
    match (result, unclaimed_panic) {
        (Ok(value), None) => value,
        (Ok(value), Some(payload)) => {
            unwind::discard(value);
            resume_unwind(payload)
        }
        (Err(payload), later) => {
            unwind::discard(later);
            resume_unwind(payload)
        }
    }
}

/// Starts pipelines that borrow. See [`scope`], and [`Pipeline::in_scope`] for the other forms.
pub struct Scope<'scope, 'env: 'scope> {
    pipelines: Pipelines,
    extent: Extent<'scope>,
    env: PhantomData<&'env mut &'env ()>,
}

impl<'scope> Scope<'scope, '_> {
    /// The borrowing form of [`ordered_map`](crate::IteratorExt::ordered_map).
    pub fn ordered_map<I, U>(
        &'scope self,
        source: I,
        map: impl Fn(I::Item) -> U + Send + Sync + 'scope,
    ) -> ScopedOrderedMap<'scope, I::IntoIter, U>
    where
        I: IntoIterator<IntoIter: Send + 'scope, Item: Send + 'scope>,
        U: Send + 'scope,
    {
        Pipeline::new(map).in_scope(self).ordered_map(source)
    }

    /// The borrowing form of [`Instance::stream`].
    pub fn stream<T: Send + 'scope, U: Send + 'scope>(
        &'scope self,
        instance: &Instance,
        parallel: impl Fn(T) -> U + Send + Sync + 'scope,
        serial: impl FnMut(U) + Send + 'scope,
    ) -> ScopedStream<'scope, T> {
        Pipeline::new(parallel)
            .on(instance)
            .in_scope(self)
            .stream(serial)
    }

    pub(crate) fn host(&'scope self) -> Host<'scope> {
        Host {
            extent: self.extent,
            pipelines: Some(&self.pipelines),
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// What a pipeline belongs to: a scope, or the process.
pub(crate) struct Host<'scope> {
    extent: Extent<'scope>,
    pipelines: Option<&'scope Pipelines>,
}

impl Host<'static> {
    pub(crate) const PROCESS: Self = Self {
        extent: Extent::FOREVER,
        pipelines: None,
    };
}

impl<'scope> Host<'scope> {
    pub(crate) fn adopt(self, flow: &Arc<Flow>) -> Extent<'scope> {
        if let Some(pipelines) = self.pipelines {
            pipelines.add(flow.clone());
        }
        self.extent
    }
}

#[derive(Default)]
struct Pipelines(Mutex<Vec<Arc<Flow>>>);

impl Pipelines {
    fn add(&self, flow: Arc<Flow>) {
        let mut flows = self.0.lock();
        // A long-lived scope must not keep every pipeline that it ever had.
        if flows.len() == flows.capacity() {
            flows.retain(|flow| !flow.is_dismantled());
            let live = flows.len();
            flows.reserve(live);
        }
        flows.push(flow);
    }

    /// Newest first, since a pipeline can own the handles of older ones. A stage that is still
    /// running may add more.
    fn dismantle(&self) -> Option<Payload> {
        let next = || self.0.lock().pop();
        let mut first_panic = None;
        while let Some(flow) = next() {
            let panic = flow.dismantle();
            match first_panic {
                None => first_panic = panic,
                Some(_) => unwind::discard(panic),
            }
        }
        first_panic
    }
}
