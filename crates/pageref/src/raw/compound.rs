//! A block that is shared: its head count, its tail counts, and the split.
//!
//! A handle keeps the count that it raised, so no count ever moves. A count rises from zero only at the
//! hands of somebody who holds a window around it.
//!
//! A *root* is a held window with no held window around it. At first that is the head. So a root that
//! reaches zero stays there, and its last put gets a [`DeadRoot`]. Splitting that makes roots of the widest
//! held windows inside it, and frees the pages that no root has.
//!
//! The scan goes widest first. A holder raises the narrow count before it puts the wide one, so a scan
//! that has seen every window around another at zero also sees all that they gave it.

use super::block::Block;
use super::count::Count;
use super::home::Home;
use super::lazy::LazyBox;
use super::spare;
use super::table::Table;
use super::window::{HEAD, Window, Windows};
use cpukit::sync::{AcqRel, Acquire, AtomicUsize, Relaxed};
use std::ops::{ControlFlow, Range, RangeInclusive};
use std::ptr::NonNull;

#[derive(Debug)]
pub(super) struct Compound {
    pub(super) head: Count,
    /// What keeps this descriptor: each ticket, and the roots together.
    keepers: AtomicUsize,
    table: LazyBox<Table>,
    /// Usable while there is a root.
    pub(super) home: Home,
    start: NonNull<u8>,
    pub(super) size: usize,
    page_shift: u8,
    /// `None` if it cannot be split.
    windows: Option<Windows>,
}

impl Compound {
    /// With one handle on the head.
    ///
    /// # Safety
    ///
    /// The block is from that pool.
    #[inline]
    pub(super) unsafe fn create(home: Home, block: Block) -> NonNull<Self> {
        // SAFETY: the block keeps the pool.
        let settings = unsafe { home.get() }.settings;
        let page_shift = settings.page_size.trailing_zeros() as u8;
        NonNull::from(Box::leak(Box::write(
            spare::take(),
            Self {
                head: Count::root(HEAD),
                keepers: AtomicUsize::new(1),
                table: LazyBox::new(),
                home,
                start: block.start.0,
                size: block.size,
                page_shift,
                windows: Windows::over(block.size >> page_shift).filter(|_| settings.splittable),
            },
        )))
    }

    pub(super) fn end(&self) -> usize {
        self.start.addr().get() + self.size
    }

    pub(super) fn keep(&self) {
        if self.keepers.fetch_add(1, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    /// # Safety
    ///
    /// The caller is a keeper, and ceases to be one.
    #[inline]
    pub(super) unsafe fn release(this: NonNull<Self>) {
        // SAFETY: the caller keeps it until the decrement, and the last keeper has it alone.
        unsafe {
            let keepers = &this.as_ref().keepers;
            if keepers.load(Acquire) == 1 || keepers.fetch_sub(1, AcqRel) == 1 {
                this.drop_in_place();
                spare::give(Box::from_raw(this.as_ptr().cast()));
            }
        }
    }

    /// Of some bytes of the block, at least one.
    #[inline]
    fn pages_under(&self, start: NonNull<u8>, len: usize) -> RangeInclusive<usize> {
        let offset = start.addr().get() - self.start.addr().get();
        offset >> self.page_shift..=(offset + len - 1) >> self.page_shift
    }

    #[inline]
    pub(super) fn window_over(&self, start: NonNull<u8>, len: usize) -> Window {
        let smallest = |windows: Windows| windows.smallest_over(self.pages_under(start, len));
        self.windows.map_or(HEAD, smallest)
    }

    /// Whether the head pins no more for these bytes than a window might.
    #[inline]
    pub(super) fn head_suits(&self, start: NonNull<u8>, len: usize) -> bool {
        let (first, last) = self.pages_under(start, len).into_inner();
        self.size >> self.page_shift <= 4 * (last + 1 - first)
    }

    #[inline]
    pub(super) fn count(&self, window: Window) -> &Count {
        match self.windows {
            Some(windows) if window != HEAD => {
                (self.table.get_or_init(|| Table::new(windows))).count(window)
            }
            _ => &self.head,
        }
    }

    /// The counts of this window and those around it, widest first, so that a holder who is moving
    /// inwards cannot be missed.
    pub(super) fn counts_around(&self, window: Window) -> impl Iterator<Item = &Count> {
        let tails = (self.windows.into_iter()).flat_map(move |all| all.around(window).skip(1));
        let tails = tails.filter_map(|window| self.table.get()?.existing(window));
        std::iter::once(&self.head).chain(tails)
    }

    /// Whether no other window has any of this root's pages. For a tail, the pool must be locked.
    #[inline]
    pub(super) fn is_alone(&self, root: Window) -> bool {
        self.table.get().is_none_or(|table| {
            let is_overlapped = || {
                table
                    .roots
                    .lock()
                    .another_overlaps(&table.windows.pages_of(root))
            };
            !table.is_held_inside(root) && (root == HEAD || !is_overlapped())
        })
    }

    fn offsets(&self, pages: Range<usize>) -> Range<usize> {
        let offset = |page: usize| page.saturating_mul(1 << self.page_shift).min(self.size);
        offset(pages.start)..offset(pages.end)
    }

    #[inline]
    pub(super) fn offsets_of(&self, window: Window) -> Range<usize> {
        match self.windows {
            Some(windows) if window != HEAD => self.offsets(windows.pages_of(window)),
            _ => 0..self.size,
        }
    }

    /// # Safety
    ///
    /// No handle or root has these bytes of the block, and they have not been given out before.
    #[inline]
    unsafe fn block(&self, offsets: Range<usize>) -> Block {
        // SAFETY: the caller's promise.
        Block::new(unsafe { self.start.add(offsets.start) }, offsets.len())
    }
}

/// A root that has no handle left. It keeps its pages and its compound until it is split.
#[derive(Debug)]
#[must_use]
pub(crate) struct DeadRoot {
    compound: NonNull<Compound>,
    window: Window,
}

// SAFETY: what changes in a compound is atomic or locked.
unsafe impl Send for DeadRoot {}

impl DeadRoot {
    /// # Safety
    ///
    /// The caller took that root's count to zero.
    #[inline]
    pub(super) unsafe fn new(compound: NonNull<Compound>, window: Window) -> Self {
        Self { compound, window }
    }

    #[inline]
    fn compound(&self) -> &Compound {
        // SAFETY: a root keeps its compound.
        unsafe { self.compound.as_ref() }
    }

    pub(crate) fn size(&self) -> usize {
        self.compound().offsets_of(self.window).len()
    }

    /// All its bytes, if nothing else has any of them. For a head that takes no lock.
    #[inline]
    pub(crate) fn into_whole(self) -> Result<Block, Self> {
        let compound = self.compound();
        let mut is_last = true;
        if !compound.is_alone(self.window) {
            return Err(self);
        }
        if let Some(table) = compound.table.get().filter(|_| self.window != HEAD) {
            let mut roots = table.roots.lock();
            roots.remove(&table.windows.pages_of(self.window));
            is_last = roots.is_empty();
        }
        // SAFETY: no other root has its pages, and no handle. The last root stands for them all as keeper.
        unsafe {
            let block = compound.block(compound.offsets_of(self.window));
            if is_last {
                Compound::release(self.compound);
            }
            Ok(block)
        }
    }

    /// Frees every page of it that nothing else has.
    pub(crate) fn split(self, mut free: impl FnMut(Block)) {
        let compound = self.compound();
        let table = (compound.table.get()).expect("only a sliced buffer is not whole");
        let (mut roots, pages) = (table.roots.lock(), table.windows.pages_of(self.window));
        roots.remove(&pages);
        let _ = table.scan(self.window, |window, count| {
            let pages = table.windows.pages_of(window);
            // One inside another root is left to that root's split.
            if !roots.one_holds(&pages) && count.make_root(window) {
                roots.insert(pages);
            }
            ControlFlow::Continue(())
        });
        for gap in roots.gaps(pages).map(|gap| compound.offsets(gap)) {
            if !gap.is_empty() {
                // SAFETY: every handle is inside a root, and until now these pages were this root's.
                free(unsafe { compound.block(gap) });
            }
        }
        let is_last = roots.is_empty();
        drop(roots);
        if is_last {
            // SAFETY: the last root stands for them all as keeper.
            unsafe { Compound::release(self.compound) };
        }
    }
}
