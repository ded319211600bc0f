//! What makes each handle behave as the `[u8]` that it holds.

use crate::{LocalRef, PageBuf, PageRef};
use bytes::{Bytes, BytesMut};
use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Bound, Range, RangeBounds};

/// A bound that overflows stays at `usize::MAX`, which is past any end.
#[inline]
pub(crate) fn bounds(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    start..end
}

#[cold]
#[track_caller]
pub(crate) fn out_of_range(range: Range<usize>, len: usize) -> ! {
    panic!("the range {range:?} is reversed or out of bounds: the length is {len}")
}

#[inline]
#[track_caller]
pub(crate) fn check_position(call: &str, at: usize, limit: usize) {
    assert!(at <= limit, "{call} out of bounds: {at} is over {limit}");
}

macro_rules! compare {
    ($([$($generics:tt)*] $left:ty, $right:ty;)*) => {$(
        impl<$($generics)*> PartialEq<$right> for $left {
            #[inline]
            fn eq(&self, other: &$right) -> bool {
                AsRef::<[u8]>::as_ref(self) == AsRef::<[u8]>::as_ref(other)
            }
        }

        impl<$($generics)*> PartialOrd<$right> for $left {
            #[inline]
            fn partial_cmp(&self, other: &$right) -> Option<Ordering> {
                AsRef::<[u8]>::as_ref(self).partial_cmp(AsRef::<[u8]>::as_ref(other))
            }
        }
    )*};
}

macro_rules! compare_both_ways {
    ($handle:ty: $([$($generics:tt)*] $other:ty),*) => {$(
        compare!([$($generics)*] $handle, $other; [$($generics)*] $other, $handle;);
    )*};
}

macro_rules! like_a_slice {
    ($($handle:ty),*) => {$(
        compare_both_ways!($handle: [] [u8], [] &[u8], [] Vec<u8>, [] str, [] &str, [] String, [] Bytes, [] BytesMut,
            [const N: usize] [u8; N], [const N: usize] &[u8; N]);


        impl AsRef<[u8]> for $handle {
            #[inline]
            fn as_ref(&self) -> &[u8] {
                self
            }
        }

        impl Borrow<[u8]> for $handle {
            #[inline]
            fn borrow(&self) -> &[u8] {
                self
            }
        }

        impl PartialEq for $handle {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                **self == **other
            }
        }

        impl Eq for $handle {}

        impl PartialOrd for $handle {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl Ord for $handle {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                (**self).cmp(&**other)
            }
        }

        impl Hash for $handle {
            #[inline]
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                (**self).hash(hasher);
            }
        }

        impl<'a> IntoIterator for &'a $handle {
            type Item = &'a u8;
            type IntoIter = std::slice::Iter<'a, u8>;

            fn into_iter(self) -> Self::IntoIter {
                self.iter()
            }
        }

        impl From<$handle> for Vec<u8> {
            fn from(handle: $handle) -> Self {
                handle.to_vec()
            }
        }

        impl fmt::Debug for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "b\"{}\"", self.escape_ascii())
            }
        }
    )*};
}

like_a_slice!(PageBuf, PageRef, LocalRef);
compare_both_ways!(PageRef: [] PageBuf, [] LocalRef);
compare_both_ways!(PageBuf: [] LocalRef);
