#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod control;
mod engine;
mod error;
mod flow;
mod instance;
mod intake;
mod iter;
#[cfg(all(test, loom))]
mod models;
mod pipeline;
mod pool;
mod raw;
mod scope;
pub mod stage;
mod stats;
mod stream;
mod token;
mod tune;

pub use control::Control;
pub use error::{ConfigError, FinishError, FlushError, NotReady, SubmitError, TokenDropped};
pub use instance::{Instance, InstanceBuilder};
#[cfg(feature = "futures")]
pub use iter::asynchronous::{AsyncOrderedMap, StreamExt};
pub use iter::{IteratorExt, OrderedMap, ScopedOrderedMap};
pub use pipeline::Pipeline;
pub use scope::{Scope, scope};
pub use stats::{InstanceStats, Stats};
pub use stream::{ScopedStream, Stream, Submitter};
pub use token::Token;

/// Runs `map` on all cores, and passes its results to `sink` in input order, on this thread.
///
/// Everything may borrow. The first error from `sink` stops the work and is returned, once any
/// pending `next` on the source has. A panic is raised here, after all earlier results. For
/// settings, per-thread state or a `map` that can fail, use [`Pipeline::try_for_each`].
///
/// ```
/// use std::io::Write;
///
/// let words = ["ordered", "parallel", "output"];
/// let mut out = Vec::new();
/// padata::try_for_each(&words, |word| word.to_uppercase(), |word| writeln!(out, "{word}"))?;
/// assert_eq!(out, b"ORDERED\nPARALLEL\nOUTPUT\n");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn try_for_each<T: Send, U: Send, E>(
    source: impl IntoIterator<Item = T, IntoIter: Send>,
    map: impl Fn(T) -> U + Sync,
    sink: impl FnMut(U) -> Result<(), E>,
) -> Result<(), E> {
    Pipeline::new(&map).try_for_each(source, sink)
}

/// Like [`try_for_each`], for a source that is not `Send`: the source stays on this thread, and the
/// sink moves between threads.
///
/// ```no_run
/// use std::io::{BufRead, Write, stdin, stdout};
///
/// let lines = stdin().lock().lines().map_while(Result::ok);
/// padata::try_for_each_local(lines, |line| line.len(), |len| writeln!(stdout(), "{len}"))?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn try_for_each_local<T: Send, U: Send, E: Send>(
    source: impl IntoIterator<Item = T>,
    map: impl Fn(T) -> U + Sync,
    sink: impl FnMut(U) -> Result<(), E> + Send,
) -> Result<(), E> {
    Pipeline::new(&map).try_for_each_local(source, sink)
}
