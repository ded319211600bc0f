//! Bytes that have one owner, of which only those written can be read.

use super::block::Block;
use super::frozen::Frozen;
use super::hold::Hold;
use super::home::Home;
use crate::pool::Shared;
use crate::{AllocError, PageBuf};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

#[derive(Debug)]
pub(crate) struct Writable {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    backer: Backer,
}

#[derive(Debug)]
enum Backer {
    /// `start` and `capacity` are a whole block of this pool. So it needs no descriptor and no count.
    Pool(Home),
    /// Even with no capacity it keeps a page, and with that the pool to grow from.
    Compound(Hold),
}

// SAFETY: it owns its bytes, and what changes in a compound or a pool is atomic or locked.
unsafe impl Send for Writable {}
// SAFETY: as above, and a shared reference only reads.
unsafe impl Sync for Writable {}

impl Writable {
    /// The block must be from that pool.
    #[inline]
    pub(crate) fn new(pool: &Arc<Shared>, block: Block) -> Self {
        Self::whole(Home::of(pool), block)
    }

    /// Holds `bytes`, and has room for `capacity` in all.
    #[inline(always)]
    pub(crate) fn copy_of(
        pool: &Arc<Shared>,
        bytes: &[u8],
        capacity: usize,
    ) -> Result<Self, AllocError> {
        let mut copy = Self::new(pool, pool.alloc(capacity)?);
        copy.append(bytes);
        Ok(copy)
    }

    #[inline]
    fn whole(home: Home, block: Block) -> Self {
        Self {
            start: block.start.0,
            len: 0,
            capacity: block.size,
            backer: Backer::Pool(home),
        }
    }

    /// From these bytes to the end of the block.
    ///
    /// # Safety
    ///
    /// The block is that pool's. The bytes are inside it, and initialised.
    pub(super) unsafe fn inside(home: Home, block: Block, start: NonNull<u8>, len: usize) -> Self {
        let mut this = Self::whole(home, block);
        let offset = start.addr().get() - this.start.addr().get();
        this.len = offset + len;
        this.shrink(offset..this.capacity);
        this
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: they are this one's, and have been written.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    #[inline]
    pub(crate) fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        let spare = self.capacity - self.len;
        // SAFETY: they are this one's.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(self.len).cast().as_ptr(), spare) }
    }

    /// Panics if there is no room.
    #[inline]
    pub(crate) fn append(&mut self, bytes: &[u8]) {
        bytes::buf::UninitSlice::uninit(&mut self.spare()[..bytes.len()]).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Panics if there is no room.
    #[inline]
    pub(crate) fn append_copies(&mut self, byte: u8, count: usize) {
        self.spare()[..count].fill(MaybeUninit::new(byte));
        self.len += count;
    }

    #[inline]
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    fn home(&self) -> Home {
        match &self.backer {
            Backer::Pool(home) => *home,
            Backer::Compound(hold) => hold.compound().home,
        }
    }

    #[inline]
    pub(crate) fn with_pool<R>(&self, act: impl FnOnce(&Arc<Shared>) -> R) -> R {
        // SAFETY: this has some of its bytes.
        unsafe { self.home().with_arc(act) }
    }

    /// Whether it has a block to itself, which has never been split.
    #[inline]
    pub(crate) fn is_whole(&self) -> bool {
        matches!(self.backer, Backer::Pool(_))
    }

    /// Of the block that it was cut from.
    pub(crate) fn original_capacity(&self) -> usize {
        match &self.backer {
            Backer::Pool(_) => self.capacity,
            Backer::Compound(hold) => hold.compound().size,
        }
    }

    /// Whether it is the last piece of that block, which is where a writer goes on.
    pub(crate) fn is_remainder(&self) -> bool {
        match &self.backer {
            Backer::Pool(_) => true,
            Backer::Compound(hold) => {
                hold.compound().end() == self.start.addr().get() + self.capacity
            }
        }
    }

    #[inline]
    fn hold(&mut self) -> &mut Hold {
        if let Backer::Pool(home) = self.backer {
            // SAFETY: the block is that pool's, and passes to the compound.
            let hold = unsafe { Hold::on_head(home, Block::new(self.start, self.capacity)) };
            self.backer = Backer::Compound(hold);
        }
        match &mut self.backer {
            Backer::Compound(hold) => hold,
            Backer::Pool(_) => unreachable!(),
        }
    }

    /// Keeps only this part of the capacity. Panics if it is out of range.
    #[inline]
    pub(crate) fn shrink(&mut self, part: Range<usize>) {
        assert!(part.start <= part.end && part.end <= self.capacity);
        if part.len() == self.capacity {
            return;
        }
        let (start, pinned_from) = (self.start, part.start.min(self.capacity - 1));
        // SAFETY: both offsets are in range, and the pinned bytes are some of those that it had.
        unsafe {
            (self.hold()).shrink(start.add(pinned_from), part.len().max(1));
            self.start = start.add(part.start);
        }
        self.len = self.len.min(part.end).saturating_sub(part.start);
        self.capacity = part.len();
    }

    /// Returns the capacity before `at`, and keeps the rest. Panics if it is out of range.
    #[inline]
    pub(crate) fn split_to(&mut self, at: usize) -> Self {
        assert!(at <= self.capacity);
        let (start, len, capacity) = (self.start, self.len.min(at), self.capacity);
        let hold = match capacity {
            0 => self.hold().clone(),
            // SAFETY: they are some of its bytes.
            _ => unsafe { self.hold().share(start, at.max(1)) },
        };
        self.shrink(at..capacity);
        Self {
            start,
            len,
            capacity: at,
            backer: Backer::Compound(hold),
        }
    }

    /// Takes back the block that it was cut from, if it still pins all of it and nothing else does.
    pub(crate) fn reclaim(&mut self) {
        let Backer::Compound(hold) = &self.backer else {
            return;
        };
        if !hold.is_on_head() {
            return;
        }
        let home = hold.compound().home;
        // SAFETY: the copy of the hold is either forgotten or takes the original's place. The bytes are
        // inside the block, which is then this one's alone.
        unsafe {
            match std::ptr::read(hold).into_block() {
                Err(hold) => std::mem::forget(hold),
                Ok(block) => {
                    let mut whole = Self::whole(home, block);
                    self.start.copy_to(whole.start, self.len);
                    whole.len = self.len;
                    std::mem::forget(std::mem::replace(self, whole));
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn freeze(self) -> Frozen {
        if self.len == 0 {
            return Frozen::EMPTY;
        }
        let this = ManuallyDrop::new(self);
        // SAFETY: the block or the hold moves out, and the only writer of these bytes is gone.
        unsafe {
            let hold = match &this.backer {
                Backer::Pool(home) => Hold::on_head(*home, Block::new(this.start, this.capacity)),
                Backer::Compound(hold) => std::ptr::read(hold),
            };
            Frozen::new(this.start, this.len, hold)
        }
    }
}

impl Drop for Writable {
    #[inline(always)]
    fn drop(&mut self) {
        if let Backer::Pool(home) = self.backer {
            // SAFETY: the block is that pool's.
            unsafe { home.free(Block::new(self.start, self.capacity)) };
        }
    }
}

impl PageBuf {
    /// Sets the length, after [`spare_capacity_mut`](Self::spare_capacity_mut) has been filled.
    ///
    /// # Safety
    ///
    /// The first `len` bytes have been written.
    ///
    /// # Panics
    ///
    /// If `len` is over the capacity.
    #[inline]
    #[track_caller]
    pub unsafe fn set_len(&mut self, len: usize) {
        let capacity = self.capacity();
        assert!(
            len <= capacity,
            "a length of {len} is over the capacity of {capacity}"
        );
        self.0.len = len;
    }
}

// SAFETY: the chunk is the spare capacity, and only what the caller has written joins the length.
unsafe impl bytes::BufMut for PageBuf {
    #[inline]
    fn remaining_mut(&self) -> usize {
        isize::MAX as usize - self.len()
    }

    #[inline]
    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller has written them.
        unsafe { self.set_len(self.len().saturating_add(count)) };
    }

    #[inline]
    fn chunk_mut(&mut self) -> &mut bytes::buf::UninitSlice {
        self.reserve(1);
        self.spare_capacity_mut().into()
    }

    fn put<T: bytes::Buf>(&mut self, mut source: T) {
        self.reserve(source.remaining());
        while source.has_remaining() {
            let chunk = source.chunk();
            self.extend_from_slice(chunk);
            source.advance(chunk.len());
        }
    }

    #[inline]
    fn put_slice(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_bytes(&mut self, byte: u8, count: usize) {
        self.resize(self.len().saturating_add(count), byte);
    }
}
