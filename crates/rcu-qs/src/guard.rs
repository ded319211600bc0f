//! Borrowing one value from one cell.

#![expect(unsafe_code)]

use crate::raw::pointer::{Hold, Pointer};
use cpukit::sync::OrderedArc as Arc;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

/// The value that a cell held when it was [read](crate::Rcu::read).
///
/// It stays on its thread. Cloning it takes a reference count.
#[must_use]
pub struct Guard<'a, T>(MappedGuard<'a, T>);

/// A part of a [`Guard`]'s value.
#[must_use]
pub struct MappedGuard<'a, T: ?Sized> {
    part: NonNull<T>,
    hold: Hold<'a>,
    borrow: PhantomData<&'a T>,
}

impl<'a, T: Send + Sync + 'static> Guard<'a, T> {
    #[inline]
    pub(crate) fn of(pointer: &'a Pointer<T>) -> Option<Self> {
        let (part, hold) = pointer.protect()?;
        Some(Self(MappedGuard {
            part,
            hold,
            borrow: PhantomData,
        }))
    }
}

impl<'a, T> Guard<'a, T> {
    /// A reference of its own to the value.
    #[doc(alias = "into_inner")]
    #[inline]
    pub fn to_arc(guard: &Self) -> Arc<T> {
        // SAFETY: the pointer is from `Arc::into_raw`, and the guard keeps its value.
        let borrowed = ManuallyDrop::new(unsafe { Arc::from_raw(guard.0.part.as_ptr()) });
        Arc::clone(&borrowed)
    }

    /// Narrows the guard to a part of the value.
    ///
    /// ```
    /// let user = rcu_qs::Rcu::new((7, String::from("ada")));
    /// let name = rcu_qs::Guard::map(user.read(), |user| user.1.as_str());
    /// assert_eq!(&*name, "ada");
    /// ```
    #[inline]
    pub fn map<U: ?Sized>(guard: Self, part: impl FnOnce(&T) -> &U) -> MappedGuard<'a, U> {
        MappedGuard::map(guard.0, part)
    }
}

impl<'a, T: ?Sized> MappedGuard<'a, T> {
    /// Narrows the guard further.
    #[inline]
    pub fn map<U: ?Sized>(guard: Self, part: impl FnOnce(&T) -> &U) -> MappedGuard<'a, U> {
        MappedGuard {
            part: part(&guard).into(),
            hold: guard.hold,
            borrow: PhantomData,
        }
    }
}

impl<T: ?Sized> Deref for MappedGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the hold keeps the value that this was borrowed from.
        unsafe { self.part.as_ref() }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> Clone for MappedGuard<'_, T> {
    fn clone(&self) -> Self {
        Self {
            hold: self.hold.clone(),
            ..*self
        }
    }
}

impl<T> Clone for Guard<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

macro_rules! format_as_value {
    ($($format:ident),*) => {$(
        impl<T: fmt::$format + ?Sized> fmt::$format for MappedGuard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }

        impl<T: fmt::$format> fmt::$format for Guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    )*};
}

format_as_value!(Debug, Display);
