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
pub fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let builder = backend::Builder::new().name(name);
    // loom's default stack is too small to unwind on.
    #[cfg(loom)]
    let builder = builder.stack_size(1 << 16);
    builder.spawn(body)
}

/// Not zero, and different on every live thread.
#[inline]
pub fn id() -> usize {
    thread_cell!(ANCHOR: u8 = 0);
    ANCHOR.with(|anchor| anchor.as_ptr().addr())
}

/// Lets the thread that made it sleep until its [`Waker`] is used.
#[derive(Debug)]
pub struct Parker(Arc<Unparker>);

#[cfg(not(loom))]
#[derive(Debug)]
struct Unparker(backend::Thread);
#[cfg(loom)]
#[derive(Debug)]
struct Unparker(crate::sync::Mutex<bool>, crate::sync::Condvar);

impl Parker {
    /// For the calling thread.
    #[expect(clippy::new_without_default, reason = "it is tied to a thread")]
    pub fn new() -> Self {
        #[cfg(not(loom))]
        let unparker = Unparker(backend::current());
        #[cfg(loom)]
        let unparker = Unparker(Default::default(), Default::default());
        Self(Arc::new(unparker))
    }

    /// Ends this or the next [`park`](Self::park).
    pub fn waker(&self) -> Waker {
        Waker::from(self.0.clone())
    }

    /// May return early.
    #[cfg(not(loom))]
    pub fn park(&self, deadline: Option<Instant>) {
        match deadline {
            Some(at) => backend::park_timeout(at.saturating_duration_since(Instant::now())),
            None => backend::park(),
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
