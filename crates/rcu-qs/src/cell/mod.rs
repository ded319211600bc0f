//! The cells. [`Core`] is what the two have in common.

mod optional;
mod required;

pub use optional::RcuOption;
pub use required::Rcu;

use crate::error::Conflict;
use crate::guard::Guard;
use crate::raw::pointer::{Pointer, Unlinked};
use crate::reclaim::{Entry, Kin, retire};
use cpukit::sync::OrderedArc as Arc;
use std::ptr;
use std::sync::atomic::AtomicUsize;

/// A cell that a [`Section`](crate::Section) or a [`Reader`](crate::Reader) can read.
pub trait Readable: sealed::Load {}

impl<C: sealed::Load> Readable for C {}

pub(crate) mod sealed {
    pub trait Load {
        /// `&T`, or `Option<&T>`.
        type Ref<'a>
        where
            Self: 'a;

        /// # Safety
        ///
        /// The calling thread holds up grace periods from before the call until `'a` ends.
        #[expect(unsafe_code)]
        unsafe fn load<'a>(&'a self) -> Self::Ref<'a>;
    }
}

struct Core<T> {
    pointer: Pointer<T>,
    weigh: Option<fn(&T) -> usize>,
    kin: AtomicUsize,
}

impl<T> Core<T> {
    fn new(value: Option<Arc<T>>) -> Self {
        Self {
            pointer: Pointer::new(value),
            weigh: None,
            kin: AtomicUsize::new(0),
        }
    }
}

impl<T: Send + Sync + 'static> Core<T> {
    #[inline]
    fn read(&self) -> Option<Guard<'_, T>> {
        Guard::of(&self.pointer)
    }

    #[inline]
    fn store(&self, new: Option<Arc<T>>) {
        if let Some(old) = self.pointer.swap(new) {
            self.retire(old);
        }
    }

    fn swap(&self, new: Option<Arc<T>>) -> Option<Arc<T>> {
        self.pointer.swap(new).map(|old| self.copy_and_retire(old))
    }

    fn compare_exchange(
        &self,
        current: Option<&T>,
        new: Option<Arc<T>>,
    ) -> Result<Option<Arc<T>>, Conflict<Option<Arc<T>>>> {
        let exchanged = self.pointer.compare_exchange(address_of(current), new);
        Ok(exchanged
            .map_err(Conflict)?
            .map(|old| self.copy_and_retire(old)))
    }

    fn update(
        &self,
        mut change: impl FnMut(Option<&Guard<'_, T>>) -> Option<Arc<T>>,
    ) -> Option<Arc<T>> {
        loop {
            let guard = self.read();
            let current = guard.as_deref();
            let exchanged = self
                .pointer
                .compare_exchange(address_of(current), change(guard.as_ref()));
            // First, or the backlog would never slow this thread down.
            drop(guard);
            if let Ok(old) = exchanged {
                return old.map(|old| self.copy_and_retire(old));
            }
        }
    }

    fn copy_and_retire(&self, old: Unlinked<T>) -> Arc<T> {
        let copy = old.value().clone();
        self.retire(old);
        copy
    }

    #[inline]
    fn retire(&self, old: Unlinked<T>) {
        let kin = if std::mem::needs_drop::<T>() {
            Kin::of_cell(&self.kin)
        } else {
            Kin::PLAIN_VALUES
        };
        let weight = (self.weigh).map_or(Ok(size_of::<T>()), |weigh| {
            cpukit::unwind::catch(|| weigh(old.value()))
        });
        let bytes = *weight.as_ref().unwrap_or(&0);
        retire(move || Entry::value(old, kin, bytes));
        if let Err(payload) = weight {
            std::panic::resume_unwind(payload);
        }
    }
}

fn address_of<T>(value: Option<&T>) -> *const T {
    value.map_or(ptr::null(), ptr::from_ref)
}
