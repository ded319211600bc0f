//! Containing panics in user code.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// What a panic carries.
pub type Payload = Box<dyn Any + Send>;

/// Unwind safety is the caller's concern, as with a thread: the panic is raised again there.
#[inline]
pub fn catch<R>(call: impl FnOnce() -> R) -> Result<R, Payload> {
    catch_unwind(AssertUnwindSafe(call))
}

/// Drops a value whose destructor may panic, where there is nobody left to tell.
pub fn discard<T>(value: T) {
    let Err(payload) = catch(|| drop(value)) else {
        return;
    };
    // A payload's own destructor may panic too, without end.
    if let Err(next) = catch(|| drop(payload)) {
        std::mem::forget(next);
    }
}

/// Raises a panic from a destructor, unless a second one would abort the process.
pub fn resume_in_drop(payload: Payload) {
    if std::thread::panicking() {
        discard(payload);
    } else {
        resume_unwind(payload);
    }
}
