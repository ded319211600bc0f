//! A closure that one thread calls with no atomic read-modify-write, and another can take away.
//!
//! The holder marks itself inside and then loads `revoked`. The revoker stores `revoked` and then
//! loads the mark. With a barrier between on both sides, at least one of them backs off.

use cpukit::barrier;
use cpukit::sync::{Acquire, AtomicBool, Mutex, Relaxed, Release, UnsafeCell};
use std::sync::Arc;

pub(crate) type Call<'a, A, R> = Box<dyn FnMut(A) -> R + Send + 'a>;

#[repr(align(128))]
struct Shared<C> {
    inside: AtomicBool,
    revoked: AtomicBool,
    /// Held while `call` is being emptied.
    ending: Mutex<()>,
    call: UnsafeCell<Option<C>>,
}

// SAFETY: the protocol above gives `call` to one thread at a time.
unsafe impl<C: Send> Sync for Shared<C> {}

impl<C> Shared<C> {
    /// # Safety
    /// The holder is not inside, and will not enter again.
    unsafe fn end(&self) {
        let ending = self.ending.lock();
        // SAFETY: the holder is out, and the lock keeps out the other caller of `end`.
        let call = self.call.with_mut(|call| unsafe { (*call).take() });
        drop(ending);
        drop(call);
    }
}

/// The revoker's side of a [`Lease`].
pub(crate) trait Revoke: Send + Sync {
    /// Drops the closure, or returns false if it may be running.
    fn try_revoke(&self) -> bool;
}

impl<C: Send> Revoke for Shared<C> {
    fn try_revoke(&self) -> bool {
        self.revoked.store(true, Relaxed);
        // Pairs with the light barrier in `Lease::call`.
        let outside = barrier::heavy() && !self.inside.load(Acquire);
        if outside {
            // SAFETY: the holder is out, and its next attempt will see `revoked`.
            unsafe { self.end() };
        }
        outside
    }
}

/// The holder's side. Dropping it drops the closure.
pub(crate) struct Lease<'a, A, R>(Arc<Shared<Call<'a, A, R>>>);

impl<'a, A: 'a, R: 'a> Lease<'a, A, R> {
    pub(crate) fn new(call: Call<'a, A, R>) -> (Self, Arc<dyn Revoke + 'a>) {
        let shared = Arc::new(Shared {
            inside: AtomicBool::new(false),
            revoked: AtomicBool::new(false),
            ending: Mutex::new(()),
            call: UnsafeCell::new(Some(call)),
        });
        (Self(shared.clone()), shared)
    }
}

impl<A, R> Lease<'_, A, R> {
    /// Returns the argument if the lease is revoked. If the closure unwinds, it stays irrevocable.
    #[inline]
    pub(crate) fn call(&mut self, argument: A) -> Result<R, A> {
        let shared = &*self.0;
        shared.inside.store(true, Relaxed);
        // Pairs with the heavy barrier in `try_revoke`.
        barrier::light();
        let result = if shared.revoked.load(Relaxed) {
            Err(argument)
        } else {
            // SAFETY: a revoker now sees `inside`, so the closure is still here and stays so, and
            // `&mut self` excludes other calls.
            Ok(shared
                .call
                .with_mut(|call| unsafe { (*call).as_mut() }.expect("it is not revoked")(argument)))
        };
        shared.inside.store(false, Release);
        result
    }
}

impl<A, R> Drop for Lease<'_, A, R> {
    fn drop(&mut self) {
        // SAFETY: this is the holder.
        unsafe { self.0.end() };
    }
}
