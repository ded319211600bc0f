//! The cell that always holds a value.

#![expect(unsafe_code)]

use super::{Core, sealed};
use crate::error::{Conflict, Full};
use crate::guard::Guard;
use crate::reclaim::if_room;
use crate::view::View;
use cpukit::sync::OrderedArc as Arc;
use std::fmt;

/// A shared value that is read without waiting, and changed by replacing it.
///
/// A replaced value is dropped once nobody is reading it: by a later write to the same cell, or on
/// the background thread. Dropping the cell drops its present value at once.
///
/// ```
/// use rcu_qs::Rcu;
/// use std::sync::LazyLock;
///
/// static GREETING: LazyLock<Rcu<String>> = LazyLock::new(|| Rcu::new("hello".into()));
///
/// let before = GREETING.read();
/// GREETING.update(|old| format!("{old}, world"));
/// assert_eq!((before.len(), GREETING.read().len()), (5, 12));
/// ```
#[doc(alias = "ArcSwap")]
pub struct Rcu<T>(Core<T>);

/// Each way of changing an [`Rcu`] puts a value in it.
#[inline]
fn present<V>(value: Option<V>) -> V {
    value.expect("an `Rcu` is never empty")
}

impl<T> Rcu<T> {
    /// To start with an `Arc`, use `from`.
    pub fn new(value: T) -> Self {
        Arc::new(value).into()
    }

    /// Says how many bytes a value keeps, for the [backlog's limit](crate::set_backlog_limit). By
    /// default that is `size_of::<T>()`. It is called on each value that is replaced.
    #[must_use]
    pub const fn weighed_by(mut self, weigh: fn(&T) -> usize) -> Self {
        self.0.weigh = Some(weigh);
        self
    }

    /// The present value.
    pub fn into_inner(mut self) -> Arc<T> {
        present(self.0.pointer.take())
    }
}

impl<T: Send + Sync + 'static> Rcu<T> {
    /// Borrows the present value. The guard keeps only that value, and holds up no grace period.
    ///
    /// A thread's first four guards write no shared memory. Further ones take a reference count.
    #[doc(alias = "load")]
    #[inline]
    pub fn read(&self) -> Guard<'_, T> {
        // SAFETY: the pointer is never null.
        unsafe { self.0.read().unwrap_unchecked() }
    }

    /// The present value, to keep across an `.await` or to send to another thread.
    #[doc(alias = "load_full")]
    #[inline]
    pub fn snapshot(&self) -> Arc<T> {
        Guard::to_arc(&self.read())
    }

    /// Replaces the value with a `T` or an `Arc<T>`.
    ///
    /// It may drop this cell's old values, and runs no other cell's destructors. While the backlog is
    /// over its limit it then sleeps, each time for longer, up to 100 ms. A thread that is reading
    /// never waits for readers. The same holds for every other write.
    #[doc(alias = "rcu_assign_pointer")]
    #[inline]
    pub fn store(&self, value: impl Into<Arc<T>>) {
        self.0.store(Some(value.into()));
    }

    /// Like [`store`](Self::store), but gives the value back if the backlog is over its limit.
    pub fn try_store<V: Into<Arc<T>>>(&self, value: V) -> Result<(), Full<V>> {
        if_room(value, |value| self.store(value))
    }

    /// Replaces the value, and returns the old one. The cell keeps its own reference to that until
    /// its readers have gone.
    pub fn swap(&self, value: impl Into<Arc<T>>) -> Arc<T> {
        present(self.0.swap(Some(value.into())))
    }

    /// Like [`swap`](Self::swap), if the cell still holds `current`: that very value, not an equal one.
    #[doc(alias = "compare_and_swap")]
    pub fn compare_exchange(
        &self,
        current: &T,
        new: impl Into<Arc<T>>,
    ) -> Result<Arc<T>, Conflict<Arc<T>>> {
        (self.0.compare_exchange(Some(current), Some(new.into())))
            .map(present)
            .map_err(|Conflict(new)| Conflict(present(new)))
    }

    /// Replaces the value with `change(old)`, and returns the old one. If another write comes first,
    /// `change` is called again on that one's value, so no write is lost.
    pub fn update<V: Into<Arc<T>>>(&self, mut change: impl FnMut(&T) -> V) -> Arc<T> {
        present(
            self.0
                .update(|old| Some(change(present(old.map(|old| &**old))).into())),
        )
    }

    /// Like [`update`](Self::update), for a change that keeps the old value or links to it.
    #[doc(alias = "rcu")]
    pub fn update_arc<V: Into<Arc<T>>>(&self, mut change: impl FnMut(&Arc<T>) -> V) -> Arc<T> {
        present(
            self.0
                .update(|old| Some(change(&Guard::to_arc(present(old))).into())),
        )
    }

    /// A live view of one part of the value. [`View::new`] makes one that owns its cell.
    #[doc(alias = "map")]
    pub fn view<U: ?Sized, F: Fn(&T) -> &U>(&self, part: F) -> View<&Self, F> {
        View::new(self, part)
    }
}

impl<T> sealed::Load for Rcu<T> {
    type Ref<'a>
        = &'a T
    where
        T: 'a;

    #[inline]
    unsafe fn load(&self) -> &T {
        // SAFETY: the pointer is never null, and the caller keeps its value from being dropped.
        unsafe { &*self.0.pointer.load() }
    }
}

impl<T> From<Arc<T>> for Rcu<T> {
    fn from(value: Arc<T>) -> Self {
        Self(Core::new(Some(value)))
    }
}

impl<T: Default> Default for Rcu<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: fmt::Debug + Send + Sync + 'static> fmt::Debug for Rcu<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rcu").field(&self.read()).finish()
    }
}
