//! What a [`Job`](crate::Job) runs over, and the chunks that its closures are given.
//!
//! | Constructor | A chunk is | `undo` is given |
//! |---|---|---|
//! | [`new`](crate::Job::new) | `Range<usize>` | the same |
//! | [`slice`](crate::Job::slice) | `(offset, &[T])` | the same |
//! | [`slice_mut`](crate::Job::slice_mut) | `(offset, &mut [T])` | the same |
//! | [`rows`](crate::Job::rows) | `(first_row, ChunksExact<T>)` | the same |
//! | [`rows_mut`](crate::Job::rows_mut) | `(first_row, ChunksExactMut<T>)` | the same |
//! | [`items`](crate::Job::items), [`drain`](crate::Job::drain) | `(offset, `[`Drain<T>`]`)` | `Range<usize>` |
//! | [`walk`](crate::Job::walk) | `(offset, vec::Drain<T>)` | `Range<usize>` |
//! | [`with_state`](crate::Job::with_state) | `(&mut S, chunk)` | as without it |
//!
//! The types here need naming only in generic code. No closure can keep a mutable chunk:
//!
//! ```compile_fail,E0521
//! let (mut data, kept) = ([0; 8], std::sync::Mutex::new(Vec::new()));
//! mtjob::Job::slice_mut(&mut data).run(|(_, chunk)| kept.lock().unwrap().push(chunk));
//! ```
//!
//! ```compile_fail,E0521
//! let kept = std::sync::Mutex::new(Vec::new());
//! mtjob::Job::items(vec![0; 8]).run(|(_, items)| kept.lock().unwrap().push(items));
//! ```
//!
//! Nor can values that are tied to a thread reach another:
//!
//! ```compile_fail,E0277
//! mtjob::Job::items(vec![std::rc::Rc::new(0)]).run(|_| ());
//! ```
//!
//! ```compile_fail,E0277
//! mtjob::Job::slice_mut(&mut [std::rc::Rc::new(0)]).run(|_| ());
//! ```

#![expect(unsafe_code)]

mod items;
mod slices;
mod state;
mod walk;

pub use items::{Drain, Items};
pub use slices::{Rows, SliceMut};
pub use state::WithState;
pub use walk::Walk;

use crate::grid::Grid;
use crate::raw::cursors::{Ask, Cursors};
use std::ops::Range;

/// Anything that a job can run over.
pub trait Input: Source {}

impl<I: Source> Input for I {}

/// An [`Input`] whose elements lie side by side in memory.
pub trait Contiguous: Input + Layout {}

impl<I: Input + Layout> Contiguous for I {}

/// What `I`'s work is given.
pub type Chunk<'c, I> = <I as Lend<'c>>::Chunk;

/// What `I`'s `undo` is given.
pub type Done<'c, I> = <I as Lend<'c>>::Done;

pub(crate) use sealed::{Claim, Cut, Layout, Lend, Share, Source};

mod sealed {
    use super::{Ask, Chunk, Cursors, Done, Grid, Range};

    /// `Outlives` implies `Self: 'c`. On a generic associated type, that bound would force a
    /// closure's input to be `'static`.
    pub trait Lend<'c, Outlives = &'c Self> {
        type Chunk;
        type Done;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Cut {
        /// Chunks are sized by how long they take.
        ByTime,
        /// Chunks are numbered, and are the same on every run.
        Fixed,
    }

    /// How one run is shared out.
    #[derive(Debug)]
    pub struct Share {
        pub(crate) grid: Grid,
        pub(crate) cut: Cut,
        pub(crate) threads: usize,
        pub(crate) cursors: Cursors,
    }

    #[derive(Debug)]
    pub struct Claim {
        pub(crate) range: Range<usize>,
        pub(crate) cells: usize,
        /// Counts chunks from zero, under [`Cut::Fixed`]. There each cell is a chunk, unless walked.
        pub(crate) number: usize,
    }

    /// A run calls `open`, then `claim` and `chunk` on many threads, then `close`.
    pub trait Source: for<'c> Lend<'c> + Sync {
        /// What each thread keeps between chunks.
        type Local: Default;

        /// Whether the length is unknown until the end is reached.
        const WALKED: bool = false;

        /// Only an estimate, for a walked input.
        fn range(&self) -> Range<usize>;

        /// Whether that estimate claims to be exact.
        fn is_exact(&self) -> bool {
            true
        }

        fn open(&mut self) {}

        /// Never gives an index twice.
        #[inline]
        fn claim(
            &self,
            share: &Share,
            segment: &mut usize,
            _: &mut Self::Local,
            ask: Ask,
        ) -> Option<Claim> {
            let cells = share.cursors.claim(segment, ask)?;
            Some(Claim {
                cells: cells.len(),
                number: cells.start,
                range: share.grid.span(cells),
            })
        }

        /// # Safety
        ///
        /// The input is open, and `range` is within a claim on a share of [`range`](Self::range).
        /// None of it has been passed here before.
        unsafe fn chunk<'c>(
            &'c self,
            local: &'c mut Self::Local,
            range: Range<usize>,
        ) -> Chunk<'c, Self>;

        /// Every index that there turned out to be, or that was reached.
        fn extent(&self, share: &Share) -> Range<usize> {
            share.grid.range()
        }

        /// What was never claimed, in ascending order.
        fn unclaimed(&self, share: &Share) -> Vec<Range<usize>> {
            (share
                .cursors
                .unclaimed()
                .map(|cells| share.grid.span(cells)))
            .collect()
        }

        /// # Safety
        ///
        /// The input is open, and `unclaimed` is in ascending order and was never part of a chunk.
        unsafe fn close(&mut self, _unclaimed: &[Range<usize>]) {}

        fn done<'c>(&'c mut self, range: Range<usize>) -> Done<'c, Self>;
    }

    pub trait Layout {
        /// The first element's address, and the bytes from one to the next.
        fn layout(&self) -> (*const u8, usize);
    }
}

impl Lend<'_> for Range<usize> {
    type Chunk = Self;
    type Done = Self;
}

impl Source for Range<usize> {
    type Local = ();

    #[inline]
    fn range(&self) -> Self {
        self.clone()
    }

    #[inline]
    unsafe fn chunk(&self, (): &mut (), range: Self) -> Self {
        range
    }

    fn done(&mut self, range: Self) -> Self {
        range
    }
}
