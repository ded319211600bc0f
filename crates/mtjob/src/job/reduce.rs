//! Reductions that give the same bits on every run.
//!
//! The chunks are fixed, and are the leaves of a binary tree. Whichever thread holds both children
//! of a node combines them, so the order of operations depends only on the number of leaves. Each
//! thread holds a few values, and about one more for each level of the tree.

use super::Job;
use crate::cancel::{Cancellation, Cancelled, ReportsAs};
use crate::input::{Chunk, Cut, Input};
use cpukit::sync::Mutex;
use std::collections::BTreeMap;

/// A thread looks for other threads' siblings of its subtrees only once it has this many.
const MOST_HELD: usize = 8;

impl<I: Input, C: Cancellation> Job<'_, I, C> {
    /// Maps each chunk to a value, and combines the values from left to right. Gives `None` for an
    /// empty input.
    ///
    /// The chunks and the grouping depend only on the range, the alignment and `min_chunk`, so the
    /// result is the same on every run and for every thread count, even for floats. With
    /// [`align_address`](Job::align_address), the address counts too. There are at most 4,096
    /// chunks, except in a walk.
    ///
    /// ```
    /// let terms: Vec<f32> = (1..100_000).map(|n| 1.0 / n as f32).collect();
    /// let sum_on = |threads| {
    ///     let job = mtjob::Job::slice(&terms).max_threads(threads);
    ///     job.reduce(|(_, terms)| terms.iter().sum::<f32>(), |a, b| a + b)
    /// };
    /// assert_eq!(sum_on(1), sum_on(8));
    /// ```
    pub fn reduce<R: Send>(
        self,
        map: impl Fn(Chunk<'_, I>) -> R + Sync,
        combine: impl Fn(R, R) -> R + Sync,
    ) -> C::Output<Option<R>> {
        C::output(self.reduce_or(move |chunk| Ok(map(chunk)), combine, || Cancelled))
    }

    /// Like [`reduce`](Job::reduce), but returns the first error to occur.
    pub fn try_reduce<R: Send, E: Send>(
        self,
        map: impl Fn(Chunk<'_, I>) -> Result<R, E> + Sync,
        combine: impl Fn(R, R) -> R + Sync,
    ) -> Result<Option<R>, E>
    where
        C: ReportsAs<E>,
    {
        self.reduce_or(map, combine, C::error)
    }

    fn reduce_or<R: Send, E: Send>(
        mut self,
        map: impl Fn(Chunk<'_, I>) -> Result<R, E> + Sync,
        combine: impl Fn(R, R) -> R + Sync,
        cancelled: impl FnOnce() -> E,
    ) -> Result<Option<R>, E> {
        let tree = Tree {
            orphans: Mutex::default(),
            combine,
        };
        let ending = self.execute(
            Cut::Fixed,
            |run, leaf, chunk| map(chunk).map(|value| tree.add(run, leaf, value)),
            |mut run| tree.hand_in(&mut run),
        );
        ending.settle(|_| {}, cancelled)?;
        let roots = std::mem::take(&mut *tree.orphans.lock());
        Ok((roots.into_values().map(|root| root.value)).reduce(&tree.combine))
    }
}

/// The value of `width` leaves from `first`, where `width` is a power of two that divides `first`.
struct Subtree<R> {
    first: usize,
    width: usize,
    value: R,
}

impl<R> Subtree<R> {
    fn sibling(&self) -> (usize, usize) {
        (self.first ^ self.width, self.width)
    }

    fn is(&self, (first, width): (usize, usize)) -> bool {
        self.first == first && self.width == width
    }
}

struct Tree<R, F> {
    /// Subtrees whose sibling is not finished, by their first leaf.
    orphans: Mutex<BTreeMap<usize, Subtree<R>>>,
    combine: F,
}

impl<R, F: Fn(R, R) -> R> Tree<R, F> {
    /// `run` holds the subtrees of the leaves that this thread has done lately.
    #[inline]
    fn add(&self, run: &mut Vec<Subtree<R>>, leaf: usize, value: R) {
        if run.len() >= MOST_HELD
            && run
                .last()
                .is_some_and(|last| last.first + last.width != leaf)
        {
            self.hand_in(run);
        }
        let mut subtree = Subtree {
            first: leaf,
            width: 1,
            value,
        };
        while run.last().is_some_and(|last| last.is(subtree.sibling())) {
            subtree = self.join(run.pop().expect("it was just seen"), subtree);
        }
        run.push(subtree);
    }

    fn hand_in(&self, run: &mut Vec<Subtree<R>>) {
        for mut subtree in run.drain(..) {
            loop {
                let mut orphans = self.orphans.lock();
                let sibling = subtree.sibling();
                if !orphans
                    .get(&sibling.0)
                    .is_some_and(|found| found.is(sibling))
                {
                    orphans.insert(subtree.first, subtree);
                    break;
                }
                let sibling = orphans.remove(&sibling.0).expect("it was just seen");
                drop(orphans);
                subtree = self.join(sibling, subtree);
            }
        }
    }

    #[inline]
    fn join(&self, a: Subtree<R>, b: Subtree<R>) -> Subtree<R> {
        let (left, right) = if a.first < b.first { (a, b) } else { (b, a) };
        Subtree {
            first: left.first,
            width: 2 * left.width,
            value: (self.combine)(left.value, right.value),
        }
    }
}
