//! Starting, parking and telling apart threads.

#[cfg(loom)]
use loom::thread as backend;
use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
#[cfg(not(loom))]
use std::thread as backend;
use std::time::Instant;

pub use backend::JoinHandle;
#[cfg(loom)]
#[doc(hidden)]
pub use loom::thread_local as loom_local;

/// Declares a thread-local `Copy` value with no destructor, usable until the thread is gone.
#[macro_export]
macro_rules! thread_cell {
    ($(#[$doc:meta])* $name:ident: $type:ty = $initial:expr) => {
        #[cfg(not(loom))]
        std::thread_local!($(#[$doc])* static $name: std::cell::Cell<$type> = const { std::cell::Cell::new($initial) });
        #[cfg(loom)]
        $crate::thread::loom_local!($(#[$doc])* static $name: std::cell::Cell<$type> = std::cell::Cell::new($initial));
    };
}
pub use thread_cell;

/// Declares a thread-local value that is made on first use, and dropped when the thread ends.
#[macro_export]
macro_rules! thread_owned {
    ($name:ident: $type:ty = $initial:expr) => {
        #[cfg(not(loom))]
        std::thread_local!(static $name: $type = $initial);
        #[cfg(loom)]
        $crate::thread::loom_local!(static $name: $type = $initial);
    };
}
pub use thread_owned;

/// Starts a named thread.
pub fn spawn<R: Send + 'static>(
    name: String,
    body: impl FnOnce() -> R + Send + 'static,
) -> io::Result<JoinHandle<R>> {
    let builder = backend::Builder::new().name(name);
    // loom's default stack is too small to unwind on.
    #[cfg(loom)]
    let builder = builder.stack_size(1 << 16);
    // Older versions of std panic when asked from a thread-local's destructor.
    let too_late = |_| Err(io::Error::other("the calling thread is ending"));
    crate::unwind::catch(|| builder.spawn(body)).unwrap_or_else(too_late)
}

/// Not zero, and different on every live thread.
#[inline]
pub fn id() -> usize {
    thread_cell!(ANCHOR: u8 = 0);
    ANCHOR.with(|anchor| anchor.as_ptr().addr())
}

/// The calling thread's handle, unless std has destroyed it, as in the destructor of a C library's key.
pub fn current() -> Option<std::thread::Thread> {
    crate::unwind::catch(std::thread::current).ok()
}

/// Lets a thread sleep until the [`Waker`] is used. Unlike `std::thread::park`, it works while the
/// thread is ending, and cannot take a wake-up that was meant for the user's own `park`.
#[derive(Debug)]
pub struct Parker(
    Arc<Unparker>,
    #[cfg(not(loom))] crossbeam_utils::sync::Parker,
);

#[cfg(not(loom))]
#[derive(Debug)]
struct Unparker(crossbeam_utils::sync::Unparker);

#[cfg(loom)]
#[derive(Debug, Default)]
struct Unparker(crate::sync::Mutex<bool>, crate::sync::Condvar);

impl Default for Parker {
    #[cfg(not(loom))]
    fn default() -> Self {
        let parker = crossbeam_utils::sync::Parker::new();
        Self(Arc::new(Unparker(parker.unparker().clone())), parker)
    }

    #[cfg(loom)]
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl Parker {
    /// Ends this or the next [`park`](Self::park).
    pub fn waker(&self) -> Waker {
        Waker::from(self.0.clone())
    }

    /// May return early.
    #[cfg(not(loom))]
    pub fn park(&self, deadline: Option<Instant>) {
        match deadline {
            Some(at) => self.1.park_deadline(at),
            None => self.1.park(),
        }
    }

    /// Never times out, so a lost wake-up shows as a deadlock.
    #[cfg(loom)]
    pub fn park(&self, _deadline: Option<Instant>) {
        let mut woken = self.0.0.lock();
        while !*woken {
            woken = self.0.1.wait(woken);
        }
        *woken = false;
    }
}

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        #[cfg(not(loom))]
        self.0.unpark();
        #[cfg(loom)]
        {
            *self.0.lock() = true;
            self.1.notify_all();
        }
    }
}
