//! Handing out one part of a cell's value, without the type of the whole.

use crate::{Guard, MappedGuard, Rcu};
use std::fmt;
use std::ops::Deref;

/// Something whose present value can be read: an [`Rcu`], a [`View`], or a pointer to either.
///
/// ```
/// use rcu_qs::{Access, Rcu, View};
/// use std::sync::Arc;
///
/// let config = Arc::new(Rcu::new(("localhost", 80)));
/// let port: Box<dyn Access<Value = u16> + Send> = Box::new(View::new(config.clone(), |all| &all.1));
/// config.store(("localhost", 8080));
/// assert_eq!(*port.load(), 8080);
/// ```
#[doc(alias = "DynAccess")]
pub trait Access {
    /// What is read.
    type Value: ?Sized;

    /// Borrows the present value, as [`Rcu::read`] does.
    fn load(&self) -> MappedGuard<'_, Self::Value>;
}

impl<T: Send + Sync + 'static> Access for Rcu<T> {
    type Value = T;

    #[inline]
    fn load(&self) -> MappedGuard<'_, T> {
        Guard::map(self.read(), |whole| whole)
    }
}

impl<P: Deref<Target: Access>> Access for P {
    type Value = <P::Target as Access>::Value;

    #[inline]
    fn load(&self) -> MappedGuard<'_, Self::Value> {
        (**self).load()
    }
}

/// One part of whatever a cell holds at the time of each read.
#[doc(alias = "Map")]
#[derive(Clone, Copy)]
pub struct View<A, F> {
    whole: A,
    part: F,
}

impl<A: Access, F> View<A, F> {
    /// `whole` is usually a reference to a cell or to another view, or an `Arc` of one.
    pub fn new<U: ?Sized>(whole: A, part: F) -> Self
    where
        F: Fn(&A::Value) -> &U,
    {
        Self { whole, part }
    }
}

impl<A: Access, U: ?Sized, F: Fn(&A::Value) -> &U> Access for View<A, F> {
    type Value = U;

    #[inline]
    fn load(&self) -> MappedGuard<'_, U> {
        MappedGuard::map(self.whole.load(), &self.part)
    }
}

impl<A, F> fmt::Debug for View<A, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").finish_non_exhaustive()
    }
}
