//! Adds a value for each thread to another input's chunks.

use super::{Ask, Chunk, Claim, Done, Layout, Lend, Share, Source};
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

/// The input of a job after [`Job::with_state`](crate::Job::with_state).
pub struct WithState<I, S, F> {
    input: I,
    init: F,
    state: PhantomData<fn(S) -> S>,
}

impl<I, S, F> WithState<I, S, F> {
    pub(crate) fn new(input: I, init: F) -> Self {
        let state = PhantomData;
        Self { input, init, state }
    }
}

impl<'c, I: Lend<'c>, S, F> Lend<'c> for WithState<I, S, F> {
    type Chunk = (&'c mut S, I::Chunk);
    type Done = I::Done;
}

impl<I: Source, S, F: Fn() -> S + Sync> Source for WithState<I, S, F> {
    type Local = (Option<S>, I::Local);

    const WALKED: bool = I::WALKED;

    fn range(&self) -> Range<usize> {
        self.input.range()
    }

    fn is_exact(&self) -> bool {
        self.input.is_exact()
    }

    fn open(&mut self) {
        self.input.open();
    }

    fn claim(
        &self,
        share: &Share,
        segment: &mut usize,
        local: &mut Self::Local,
        ask: Ask,
    ) -> Option<Claim> {
        self.input.claim(share, segment, &mut local.1, ask)
    }

    unsafe fn chunk<'c>(
        &'c self,
        (state, local): &'c mut Self::Local,
        range: Range<usize>,
    ) -> Chunk<'c, Self> {
        // First, so that the chunk drops its items if `init` panics.
        // SAFETY: the caller's promise is passed on.
        let chunk = unsafe { self.input.chunk(local, range) };
        (state.get_or_insert_with(&self.init), chunk)
    }

    fn extent(&self, share: &Share) -> Range<usize> {
        self.input.extent(share)
    }

    fn unclaimed(&self, share: &Share) -> Vec<Range<usize>> {
        self.input.unclaimed(share)
    }

    unsafe fn close(&mut self, unclaimed: &[Range<usize>]) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.input.close(unclaimed) };
    }

    fn done<'c>(&'c mut self, range: Range<usize>) -> Done<'c, Self> {
        self.input.done(range)
    }
}

impl<I: Layout, S, F> Layout for WithState<I, S, F> {
    fn layout(&self) -> (*const u8, usize) {
        self.input.layout()
    }
}

impl<I: fmt::Debug, S, F> fmt::Debug for WithState<I, S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WithState").field(&self.input).finish()
    }
}
