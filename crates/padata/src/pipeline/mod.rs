//! The builder for every form of pipeline: a stage, its settings, and then a way to run it.

mod launch;
mod run;

pub(crate) use launch::Launched;

use crate::engine::Weigh;
use crate::error::{ConfigError, TokenDropped};
use crate::instance::Instance;
use crate::raw::staffing::MAX_THREADS;
use crate::scope::{Host, Scope};
use crate::stage::{Deferred, Fallible, Immediate, Stage, Total};
use crate::token::Token;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) const MAX_WINDOW: usize = 1 << 24;
/// The most memory that a window's slots may reserve.
const MAX_RING_BYTES: usize = 1 << 30;

/// A parallel stage from `T` to `U` with its settings, ready to run in one of several ways.
///
/// | Step | Methods |
/// |---|---|
/// | Choose a stage | [`new`](Self::new), [`with_state`](Self::with_state), [`deferred`](Self::deferred), then perhaps [`fallible`](Self::fallible) |
/// | Change settings | [`on`](Self::on), [`threads`](Self::threads), [`window`](Self::window), [`input_weight`](Self::input_weight), [`output_weight`](Self::output_weight), [`workers_only`](Self::workers_only), [`in_scope`](Self::in_scope) |
/// | Read a source | [`ordered_map`](Self::ordered_map), [`try_for_each`](Self::try_for_each), [`try_for_each_local`](Self::try_for_each_local) |
/// | Or submit items | [`stream`](Self::stream), [`try_stream`](Self::try_stream), [`fold`](Self::fold), [`try_fold`](Self::try_fold) |
///
/// ```
/// use padata::Pipeline;
///
/// let mut numbers = Vec::new();
/// Pipeline::new(|line: &str| line.parse::<u32>())
///     .fallible()
///     .input_weight(1 << 20, |line| line.len())?
///     .try_for_each("1\n2\n3".lines(), |number| {
///         numbers.push(number);
///         Ok::<(), std::num::ParseIntError>(())
///     })?;
/// assert_eq!(numbers, [1, 2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a pipeline does nothing until it is run"]
pub struct Pipeline<'scope, T, U, P, M = Total> {
    stage: P,
    settings: Settings<T, U>,
    host: Host<'scope>,
    policy: PhantomData<fn(M)>,
}

struct Settings<T, U> {
    instance: Option<Instance>,
    threads: Option<usize>,
    window: Option<usize>,
    input_weight: Option<(usize, Weigh<T>)>,
    output_weight: Option<(usize, Weigh<U>)>,
    callers_help: bool,
}

fn with_defaults<T, U, P>(stage: P) -> Pipeline<'static, T, U, P> {
    let settings = Settings {
        instance: None,
        threads: None,
        window: None,
        input_weight: None,
        output_weight: None,
        callers_help: true,
    };
    Pipeline {
        stage,
        settings,
        host: Host::PROCESS,
        policy: PhantomData,
    }
}

impl<T, U> Pipeline<'static, T, U, ()> {
    /// A stage that calls `map` once for each item.
    pub fn new<F>(map: F) -> Pipeline<'static, T, U, impl Stage<T, U>>
    where
        F: Fn(T) -> U + Send + Sync,
    {
        Self::with_state(|| (), move |(), item| map(item))
    }

    /// A stage with reusable state, such as a compressor or a scratch buffer.
    ///
    /// `init` is called when a thread needs a state and none is free, so about once a thread. A
    /// state can move between threads, and is dropped with the pipeline or after a panic.
    pub fn with_state<S, I, F>(init: I, map: F) -> Pipeline<'static, T, U, impl Stage<T, U>>
    where
        S: Send,
        I: Fn() -> S + Send + Sync,
        F: Fn(&mut S, T) -> U + Send + Sync,
    {
        with_defaults(Immediate { init, map })
    }
}

impl<T, V> Pipeline<'static, T, Result<V, TokenDropped>, ()> {
    /// A stage that only starts each item, and gives its result to a [`Token`] later.
    ///
    /// A token that is dropped delivers [`TokenDropped`] in its position, and the pipeline goes
    /// on. The window, which limits the tokens outstanding, is 1,024 unless it is set.
    ///
    /// ```
    /// let results: Vec<_> = padata::Pipeline::deferred(|n: u32, token| {
    ///     std::thread::spawn(move || if n != 1 { token.complete(n * 10) });
    /// })
    /// .ordered_map(0..3)
    /// .map(Result::ok)
    /// .collect();
    /// assert_eq!(results, [Some(0), None, Some(20)]);
    /// ```
    pub fn deferred<F>(
        start: F,
    ) -> Pipeline<'static, T, Result<V, TokenDropped>, impl Stage<T, Result<V, TokenDropped>>>
    where
        F: Fn(T, Token<V>) + Send + Sync,
    {
        Self::deferred_with_state(|| (), move |(), item, token| start(item, token))
    }

    /// [`deferred`](Self::deferred) and [`with_state`](Self::with_state) together.
    pub fn deferred_with_state<S, I, F>(
        init: I,
        start: F,
    ) -> Pipeline<'static, T, Result<V, TokenDropped>, impl Stage<T, Result<V, TokenDropped>>>
    where
        S: Send,
        I: Fn() -> S + Send + Sync,
        F: Fn(&mut S, T, Token<V>) + Send + Sync,
    {
        with_defaults(Deferred { init, start })
    }
}

impl<'scope, T, V, E, P> Pipeline<'scope, T, Result<V, E>, P> {
    /// Makes the first `Err`, in item order, end the pipeline.
    ///
    /// No later item starts once it is known, and every earlier result is still delivered. A sink
    /// receives only the `Ok` values. An iterator yields the `Err` as its last item.
    pub fn fallible(self) -> Pipeline<'scope, T, Result<V, E>, P, Fallible> {
        Pipeline {
            stage: self.stage,
            settings: self.settings,
            host: self.host,
            policy: PhantomData,
        }
    }
}

impl<T, U, P, M> Pipeline<'static, T, U, P, M> {
    /// Lets the stages, the source and the items borrow whatever outlives the scope.
    ///
    /// Without one they must be `'static`:
    ///
    /// ```compile_fail,E0373
    /// let step = 1;
    /// let _ = padata::Pipeline::new(|n: u32| n + step).ordered_map(0..3);
    /// ```
    pub fn in_scope<'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
    ) -> Pipeline<'scope, T, U, P, M> {
        Pipeline {
            stage: self.stage,
            settings: self.settings,
            host: scope.host(),
            policy: PhantomData,
        }
    }
}

impl<T, U, P, M> Pipeline<'_, T, U, P, M> {
    /// Runs on this instance instead of the [global](Instance::global) one.
    pub fn on(mut self, instance: &Instance) -> Self {
        self.settings.instance = Some(instance.clone());
        self
    }

    /// Runs at most this many items at once, from 1 to 4,096.
    ///
    /// If no instance was given and the global one has fewer workers, the pipeline gets its own.
    pub fn threads(mut self, threads: usize) -> Result<Self, ConfigError> {
        self.settings.threads = Some(ConfigError::check("threads", threads, MAX_THREADS)?);
        if self.settings.instance.is_none() && threads > Instance::global().threads() {
            self.settings.instance = Some(Instance::builder().threads(threads).build()?);
        }
        Ok(self)
    }

    /// Allows exactly this many items in flight, from accepted to delivered.
    ///
    /// By default the window holds about a millisecond of items, and at least four a thread. With a
    /// fixed one, `submit` runs no stage unless it is full.
    ///
    /// The limit is 16,777,216 items, or the largest power of two whose slots, of
    /// `size_of::<T>() + size_of::<U>()` bytes, fit in 1 GiB.
    pub fn window(mut self, items: usize) -> Result<Self, ConfigError> {
        let limit = 1
            << (MAX_RING_BYTES / Self::SLOT_BYTES.max(1))
                .clamp(1, MAX_WINDOW)
                .ilog2();
        self.settings.window = Some(ConfigError::check("window", items, limit)?);
        Ok(self)
    }

    /// Also limits the total weight of the items in flight, such as their bytes.
    ///
    /// An item counts until its result is delivered. One that is over the limit by itself is
    /// admitted when nothing else is in flight.
    pub fn input_weight(
        mut self,
        limit: usize,
        weigh: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let limit = ConfigError::check("input_weight", limit, usize::MAX)?;
        self.settings.input_weight = Some((limit, Arc::new(weigh)));
        Ok(self)
    }

    /// Also limits the total weight of the results that are waiting for delivery.
    ///
    /// At the limit nothing is admitted, and only the oldest item starts. Items that are already
    /// running still finish, so each thread can add one more result, and each token its own.
    pub fn output_weight(
        mut self,
        limit: usize,
        weigh: impl Fn(&U) -> usize + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let limit = ConfigError::check("output_weight", limit, usize::MAX)?;
        self.settings.output_weight = Some((limit, Arc::new(weigh)));
        Ok(self)
    }

    /// Keeps stages off the threads that submit items, read the source or wait for results.
    ///
    /// Use it when those must never be held up by an item. It is slower for cheap items. When
    /// such a thread is itself running another pipeline, it still stands in if no worker is free.
    pub fn workers_only(mut self) -> Self {
        self.settings.callers_help = false;
        self
    }

    const SLOT_BYTES: usize = size_of::<T>() + size_of::<U>();
}

impl<T, U, P, M> fmt::Debug for Pipeline<'_, T, U, P, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings {
            instance,
            threads,
            window,
            ..
        } = &self.settings;
        f.debug_struct("Pipeline")
            .field("instance", instance)
            .field("threads", threads)
            .field("window", window)
            .finish_non_exhaustive()
    }
}
