//! The cell that may be empty.

#![expect(unsafe_code)]

use super::{Core, sealed};
use crate::error::{Conflict, Full};
use crate::guard::Guard;
use crate::reclaim::if_room;
use cpukit::sync::OrderedArc as Arc;
use std::fmt;

/// An [`Rcu`](crate::Rcu) that may be empty: for a `static`, a table's entry or a list's link.
///
/// Each write takes an `Arc<T>` or an `Option<Arc<T>>`, and otherwise behaves as it does there.
///
/// ```
/// use rcu_qs::{RcuOption, Section};
/// use std::sync::Arc;
///
/// struct Node(u32, RcuOption<Node>);
/// static LIST: RcuOption<Node> = RcuOption::empty();
///
/// for value in [3, 2, 1] {
///     LIST.update_arc(|head| Arc::new(Node(value, head.clone().into())));
/// }
/// let section = Section::new();
/// let nodes = std::iter::successors(section.get(&LIST), |node| section.get(&node.1));
/// LIST.take();
/// assert!(nodes.map(|node| node.0).eq([1, 2, 3]));
/// ```
///
/// As with `Box`, dropping a long list recurses. Unlink its nodes one by one with
/// [`into_inner`](Self::into_inner) in a `Drop` of your own.
#[doc(alias = "ArcSwapOption")]
pub struct RcuOption<T>(Core<T>);

impl<T> RcuOption<T> {
    /// Holds nothing.
    #[cfg(not(loom))]
    pub const fn empty() -> Self {
        Self(Core {
            pointer: crate::raw::pointer::Pointer::null(),
            weigh: None,
            kin: std::sync::atomic::AtomicUsize::new(0),
        })
    }

    /// To start with an `Arc`, use `from`.
    pub fn new(value: impl Into<Option<T>>) -> Self {
        value.into().map(Arc::new).into()
    }

    /// See [`Rcu::weighed_by`](crate::Rcu::weighed_by).
    #[must_use]
    pub const fn weighed_by(mut self, weigh: fn(&T) -> usize) -> Self {
        self.0.weigh = Some(weigh);
        self
    }

    /// The present value.
    pub fn into_inner(mut self) -> Option<Arc<T>> {
        self.0.pointer.take()
    }
}

impl<T: Send + Sync + 'static> RcuOption<T> {
    /// See [`Rcu::read`](crate::Rcu::read).
    #[inline]
    pub fn read(&self) -> Option<Guard<'_, T>> {
        self.0.read()
    }

    /// See [`Rcu::snapshot`](crate::Rcu::snapshot).
    #[inline]
    pub fn snapshot(&self) -> Option<Arc<T>> {
        self.read().as_ref().map(Guard::to_arc)
    }

    /// See [`Rcu::store`](crate::Rcu::store).
    #[inline]
    pub fn store(&self, value: impl Into<Option<Arc<T>>>) {
        self.0.store(value.into());
    }

    /// See [`Rcu::try_store`](crate::Rcu::try_store).
    pub fn try_store<V: Into<Option<Arc<T>>>>(&self, value: V) -> Result<(), Full<V>> {
        if_room(value, |value| self.store(value))
    }

    /// See [`Rcu::swap`](crate::Rcu::swap).
    pub fn swap(&self, value: impl Into<Option<Arc<T>>>) -> Option<Arc<T>> {
        self.0.swap(value.into())
    }

    /// Empties the cell, and returns what it held.
    pub fn take(&self) -> Option<Arc<T>> {
        self.swap(None)
    }

    /// See [`Rcu::compare_exchange`](crate::Rcu::compare_exchange).
    pub fn compare_exchange(
        &self,
        current: Option<&T>,
        new: impl Into<Option<Arc<T>>>,
    ) -> Result<Option<Arc<T>>, Conflict<Option<Arc<T>>>> {
        self.0.compare_exchange(current, new.into())
    }

    /// See [`Rcu::update`](crate::Rcu::update).
    pub fn update<V: Into<Option<Arc<T>>>>(
        &self,
        mut change: impl FnMut(Option<&T>) -> V,
    ) -> Option<Arc<T>> {
        self.0.update(|old| change(old.map(|old| &**old)).into())
    }

    /// See [`Rcu::update_arc`](crate::Rcu::update_arc).
    pub fn update_arc<V: Into<Option<Arc<T>>>>(
        &self,
        mut change: impl FnMut(&Option<Arc<T>>) -> V,
    ) -> Option<Arc<T>> {
        self.0.update(|old| change(&old.map(Guard::to_arc)).into())
    }
}

impl<T> sealed::Load for RcuOption<T> {
    type Ref<'a>
        = Option<&'a T>
    where
        T: 'a;

    #[inline]
    unsafe fn load(&self) -> Option<&T> {
        // SAFETY: the caller keeps the value from being dropped.
        unsafe { self.0.pointer.load().as_ref() }
    }
}

impl<T> From<Option<Arc<T>>> for RcuOption<T> {
    fn from(value: Option<Arc<T>>) -> Self {
        Self(Core::new(value))
    }
}

impl<T> From<Arc<T>> for RcuOption<T> {
    fn from(value: Arc<T>) -> Self {
        Some(value).into()
    }
}

impl<T> Default for RcuOption<T> {
    fn default() -> Self {
        None.into()
    }
}

impl<T: fmt::Debug + Send + Sync + 'static> fmt::Debug for RcuOption<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RcuOption").field(&self.read()).finish()
    }
}
