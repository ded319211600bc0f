//! The number of handles on one window, and whether the last must report.
//!
//! Both are in one word, so a put learns its duty from the decrement itself. Without that duty it reads
//! nothing afterwards, when the buffer may already be gone.

use super::window::Window;
use cpukit::sync::{AcqRel, Acquire, AtomicU64, Relaxed};

/// The rest of the 32 bits is room for threads that pass this together.
const MOST_HANDLES: u32 = i32::MAX as u32;

/// Not zero, or leaves would come from `calloc`, which in glibc takes a lock.
const NOT_A_ROOT: u64 = u64::MAX << 32;

/// The low half counts handles. The high half is the window's number once it is a root.
#[derive(Debug)]
pub(super) struct Count(AtomicU64);

#[inline]
fn handles(word: u64) -> u32 {
    word as u32
}

#[inline]
fn root(word: u64) -> Option<Window> {
    (word < NOT_A_ROOT).then_some((word >> 32) as Window)
}

#[inline]
fn check_room(word: u64) {
    if handles(word) >= MOST_HANDLES {
        std::process::abort();
    }
}

impl Count {
    pub(super) fn unheld() -> Self {
        Self(AtomicU64::new(NOT_A_ROOT))
    }

    /// A root with one handle.
    #[inline]
    pub(super) fn root(window: Window) -> Self {
        Self(AtomicU64::new((window as u64) << 32 | 1))
    }

    /// For the holder of this window, or of one that it is inside.
    #[inline]
    pub(super) fn get(&self) {
        check_room(self.0.fetch_add(1, Relaxed));
    }

    /// For anybody.
    #[inline]
    #[must_use]
    pub(super) fn get_unless_zero(&self) -> bool {
        let more = |word| (handles(word) != 0).then_some(word + 1);
        let before = self.0.try_update(Relaxed, Relaxed, more);
        before.map(check_room).is_ok()
    }

    /// Returns the window if this was the last handle on a root.
    ///
    /// # Safety
    ///
    /// The caller has a handle, and gives it up.
    #[inline]
    #[must_use]
    pub(super) unsafe fn put(this: *const Self) -> Option<Window> {
        // SAFETY: the handle keeps the count until the decrement.
        let before = unsafe { &(*this).0 }.fetch_sub(1, AcqRel);
        // One comparison for both halves: it is a window's number just when the handles were one.
        let window = before.rotate_left(32).wrapping_sub(1 << 32);
        (window < NOT_A_ROOT >> 32).then_some(window as Window)
    }

    /// If not, all that its former holders did is visible.
    #[inline]
    pub(super) fn is_held(&self) -> bool {
        handles(self.0.load(Acquire)) != 0
    }

    /// Fails as [`is_held`](Self::is_held) does, since no put would be left to report.
    #[must_use]
    pub(super) fn make_root(&self, window: Window) -> bool {
        let marked =
            |word| (handles(word) != 0).then_some(word & !NOT_A_ROOT | (window as u64) << 32);
        self.0.try_update(Relaxed, Acquire, marked).is_ok()
    }

    /// Takes the only handle on a root that `may` be taken, which shuts out tickets. [`get`](Self::get) undoes it.
    pub(super) fn seize(&self, may: impl Fn(Window) -> bool) -> Option<Window> {
        let none = |word| (handles(word) == 1 && root(word).is_some_and(&may)).then(|| word - 1);
        root(self.0.try_update(Acquire, Relaxed, none).ok()?)
    }
}

/// Makes loom report any use that is not ordered before the count is freed.
#[cfg(loom)]
impl Drop for Count {
    fn drop(&mut self) {
        self.0.with_mut(|_| ());
    }
}

#[cfg(all(test, unix, not(loom)))]
mod tests {
    use super::*;
    use std::os::unix::process::ExitStatusExt;

    #[test]
    fn overflow_aborts() {
        const NAME: &str = "raw::count::tests::overflow_aborts";
        if std::env::var_os(NAME).is_some() {
            return Count(AtomicU64::new(MOST_HANDLES.into())).get();
        }
        let mut child = testkit::this_program();
        let ended = child.args(["--exact", NAME]).env(NAME, "").output();
        assert_eq!(ended.unwrap().status.signal(), Some(6));
    }
}
