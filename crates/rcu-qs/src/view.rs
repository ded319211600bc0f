//! Handing out one part of a cell's value, without the type of the whole.

use crate::{Guard, MappedGuard, Rcu};
use std::fmt;
use std::ops::Deref;

/// Something whose present value can be read: an [`Rcu`] or a [`View`].
///
/// ```
/// use rcu_qs::{Access, Rcu, View};
/// use std::sync::Arc;
///
/// let config = Arc::new(Rcu::new(("localhost", 80)));
/// let port: Box<dyn Access<Value = u16> + Send> = Box::new(View::new(config.clone(), |all| &all.1));
/// config.store(("localhost", 8080));
/// assert_eq!(*port.read(), 8080);
/// ```
#[doc(alias = "DynAccess")]
pub trait Access {
    /// What is read.
    type Value: ?Sized;

    /// Borrows the present value, as [`Rcu::read`] does.
    fn read(&self) -> MappedGuard<'_, Self::Value>;
}

impl<T: Send + Sync + 'static> Access for Rcu<T> {
    type Value = T;

    #[inline]
    fn read(&self) -> MappedGuard<'_, T> {
        Guard::map(self.read(), |whole| whole)
    }
}

/// One part of whatever a cell holds at the time of each read.
#[doc(alias = "Map")]
#[derive(Clone, Copy)]
pub struct View<P, F> {
    whole: P,
    part: F,
}

impl<P: Deref<Target: Access>, F> View<P, F> {
    /// `whole` points to a cell or to another view: a reference, a `Box` or an `Arc`.
    pub fn new<U: ?Sized>(whole: P, part: F) -> Self
    where
        F: Fn(&<P::Target as Access>::Value) -> &U,
    {
        Self { whole, part }
    }
}

impl<P: Deref<Target: Access>, U: ?Sized, F> Access for View<P, F>
where
    F: Fn(&<P::Target as Access>::Value) -> &U,
{
    type Value = U;

    #[inline]
    fn read(&self) -> MappedGuard<'_, U> {
        MappedGuard::map(self.whole.deref().read(), &self.part)
    }
}

impl<P, F> fmt::Debug for View<P, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").finish_non_exhaustive()
    }
}
