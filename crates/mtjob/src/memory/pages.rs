//! Jobs on pages rather than on values: faulting them in, and giving them back.

use super::{LARGE, os};
use crate::Job;
use crate::cancel::{Cancellation, Cancelled, ReportsAs};
use crate::input::{Chunk, Items, Layout, Lend, SliceMut, Source};
use std::io;
use std::marker::PhantomData;
use std::ops::Range;

/// A transparent huge page on most systems. Each call covers no more than this, because one large
/// call would hold up other threads' `mmap` until it returned.
const BLOCK: usize = 2 << 20;
/// Freeing is quick, and each call interrupts every CPU that the process is running on.
const RELEASE_CHUNK: usize = 8 << 20;

/// Mapped memory that is not a Rust slice, such as a guest's. See [`Job::region`].
#[derive(Debug)]
pub struct Region<'a> {
    start: *mut u8,
    len: usize,
    page_size: usize,
    /// Whether others may be using the bytes. If not, the bytes may be uninitialised.
    shared: bool,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: it gives access only to the pages, not to values.
unsafe impl Send for Region<'_> {}
// SAFETY: as above.
unsafe impl Sync for Region<'_> {}

impl<'a> Region<'a> {
    /// Describes `len` bytes at `start`, mapped with pages of `page_size` bytes.
    ///
    /// # Errors
    ///
    /// If `page_size` is not a power of two, or the region runs past the end of the address space.
    ///
    /// # Safety
    ///
    /// The bytes must stay mapped and writable during `'a`, and Rust code may access them meanwhile
    /// only with atomic or volatile operations. Where the kernel cannot populate pages (before
    /// Linux 5.14, and on other systems), one byte of each is atomically set to its own value.
    pub unsafe fn new(start: *mut u8, len: usize, page_size: usize) -> io::Result<Self> {
        let invalid = |message| Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        if !page_size.is_power_of_two() {
            return invalid(format!("a page size of {page_size} is not a power of two"));
        }
        if len > isize::MAX as usize || start.addr().checked_add(len).is_none() {
            return invalid(format!(
                "{len} bytes at {start:p} do not fit in the address space"
            ));
        }
        Ok(Self {
            start,
            len,
            page_size: page_size.max(os::page_size()),
            shared: true,
            memory: PhantomData,
        })
    }

    pub(crate) fn of<T>(slice: &'a mut [T]) -> Self {
        Self {
            len: size_of_val(slice),
            start: slice.as_mut_ptr().cast(),
            page_size: os::page_size(),
            shared: false,
            memory: PhantomData,
        }
    }

    /// Only a request: the system may have no huge pages, or none to spare.
    pub(crate) fn ask_for_huge_pages(&self) {
        let whole = self.whole_blocks(0..self.len);
        if !whole.is_empty() {
            os::advise_huge_pages(self.start.wrapping_add(whole.start), whole.len());
        }
    }

    fn block_size(&self) -> usize {
        self.page_size.max(BLOCK)
    }

    /// The first offset from `offset` on where a block starts, or the region starts or ends.
    fn edge_from(&self, offset: usize) -> usize {
        let short = (self.start.addr() + offset).wrapping_neg() % self.block_size();
        match offset {
            0 => 0,
            _ => offset + short.min(self.len - offset),
        }
    }

    /// The blocks that start in `bytes`, so that each belongs to one chunk wherever those are cut.
    fn blocks(&self, bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (mut start, end) = (self.edge_from(bytes.start), self.edge_from(bytes.end));
        std::iter::from_fn(move || {
            let next = (start < end).then(|| self.edge_from(start + 1))?;
            Some(std::mem::replace(&mut start, next)..next)
        })
    }

    /// The span of those blocks, less any that the region holds only part of.
    fn whole_blocks(&self, bytes: Range<usize>) -> Range<usize> {
        let (address, size) = (self.start.addr(), self.block_size());
        let first = address.wrapping_neg() % size;
        let last = self.len.saturating_sub((address + self.len) % size);
        self.edge_from(bytes.start).max(first)..self.edge_from(bytes.end).min(last)
    }

    fn populate(&self, bytes: Range<usize>) -> io::Result<()> {
        self.blocks(bytes).try_for_each(|block| {
            let start = self.start.wrapping_add(block.start);
            // SAFETY: the block is writable, and if it is not shared, only this chunk has it.
            unsafe { os::populate(start, block.len(), self.page_size, self.shared) }.map_err(
                |cause| {
                    let message = format!(
                        "cannot prefault {} bytes at {start:p}: {cause}",
                        block.len()
                    );
                    io::Error::new(cause.kind(), message)
                },
            )
        })
    }
}

impl Lend<'_> for Region<'_> {
    type Chunk = Range<usize>;
    type Done = Range<usize>;
}

impl Source for Region<'_> {
    type Local = ();

    fn range(&self) -> Range<usize> {
        0..self.len
    }

    unsafe fn chunk<'c>(&'c self, (): &mut (), range: Range<usize>) -> Chunk<'c, Self> {
        range
    }

    fn done(&mut self, range: Range<usize>) -> Range<usize> {
        range
    }
}

impl Layout for Region<'_> {
    fn layout(&self) -> (*const u8, usize) {
        (self.start, 1)
    }
}

impl<'r> Job<'_, Region<'r>> {
    /// A job over a raw region. A chunk is a range of byte offsets, and settings count bytes.
    /// Chunks are cut between pages, unless another alignment is set.
    ///
    /// ```
    /// use mtjob::{Job, memory::Region};
    ///
    /// let mut guest = memmap2::MmapMut::map_anon(8 << 20)?;
    /// // SAFETY: `guest` outlives the region, and nothing else uses it.
    /// let region = unsafe { Region::new(guest.as_mut_ptr(), guest.len(), 4096) }?;
    /// Job::region(region).prefault()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn region(region: Region<'r>) -> Self {
        let page_size = region.page_size;
        Job::over(region).align_address(page_size)
    }
}

impl<C: Cancellation> Job<'_, Region<'_>, C> {
    /// Backs every page of the region now, leaving its contents and its kind of page as they are.
    /// Others may be using it meanwhile.
    ///
    /// # Errors
    ///
    /// Where a write would have raised a signal: a file that is too short, hugetlb pages that have
    /// run out, or a mapping that is not writable. Pages that were backed before that stay so.
    /// Where the kernel cannot populate pages, they are written, and the signal is raised.
    pub fn prefault(self) -> io::Result<()>
    where
        C: ReportsAs<io::Error>,
    {
        let (job, region) = self.swap_input(());
        job.populate(&region, region.len, 1)
    }

    /// # Safety
    ///
    /// Nothing may rely on the region's contents again.
    pub(super) unsafe fn discard(self) -> C::Output<()> {
        let (job, region) = self.swap_input(());
        // SAFETY: the caller's promise.
        unsafe { job.discard_from(&region, region.len, 1) }
    }
}

impl<T: Send, C: ReportsAs<io::Error>> Job<'_, SliceMut<'_, T>, C> {
    /// Backs every page of the slice now, so that later writes do not fault. Its contents stay as
    /// they are, and may be uninitialised.
    ///
    /// A slice of 32 MiB or more is first marked for huge pages, which are several times quicker to
    /// fault in. To leave a mapping's advice alone, use [`Job::region`].
    ///
    /// # Errors
    ///
    /// As for a region.
    pub fn prefault(self) -> io::Result<()> {
        let (job, slice) = self.swap_input(());
        let slice = slice.into_inner();
        let (len, region) = (slice.len(), Region::of(slice));
        if region.len >= LARGE {
            region.ask_for_huge_pages();
        }
        job.populate(&region, len, size_of::<T>())
    }
}

impl<T: Send, C: Cancellation> Job<'_, Items<'_, T>, C> {
    /// Frees the vector, returning its pages to the system on many threads. One thread takes
    /// about 80 ms for each GiB of base pages.
    ///
    /// The items themselves are dropped on the caller, since freeing small allocations on several
    /// threads is slower. The vector is freed even if the job is cancelled.
    pub fn release(self) -> C::Output<()> {
        let (mut job, items) = self.swap_input(());
        job.settings.enclose();
        let mut vec = items.into_vec();
        vec.clear();
        let spare = vec.spare_capacity_mut();
        let (len, region) = (spare.len(), Region::of(spare));
        // SAFETY: the region is the spare capacity of a vector that is about to be freed.
        unsafe { job.discard_from(&region, len, size_of::<T>()) }
    }
}

/// The region holds `len` elements of `size` bytes, which are what the job's settings count.
impl<'a, C: Cancellation> Job<'a, (), C> {
    fn over_elements(
        self,
        len: usize,
        size: usize,
        bytes_a_chunk: usize,
    ) -> Job<'a, Range<usize>, C> {
        let (job, ()) = self.swap_input(0..if size == 0 { 0 } else { len });
        job.default_min_chunk(bytes_a_chunk.div_ceil(size.max(1)))
    }

    fn populate(self, region: &Region<'_>, len: usize, size: usize) -> io::Result<()>
    where
        C: ReportsAs<io::Error>,
    {
        self.over_elements(len, size, region.block_size())
            .try_for_each(|elements| region.populate(elements.start * size..elements.end * size))
    }

    /// # Safety
    ///
    /// Nothing may rely on the region's contents again.
    unsafe fn discard_from(self, region: &Region<'_>, len: usize, size: usize) -> C::Output<()> {
        if region.len < 2 * RELEASE_CHUNK {
            // One thread gains nothing, and the allocator may want to reuse the pages.
            return C::output(Ok::<_, Cancelled>(()));
        }
        self.over_elements(len, size, RELEASE_CHUNK)
            .run(|elements| {
                let whole = region.whole_blocks(elements.start * size..elements.end * size);
                if !whole.is_empty() {
                    // SAFETY: these are whole pages of the region, whose contents are not needed.
                    unsafe { os::discard(region.start.wrapping_add(whole.start), whole.len()) };
                }
            })
    }
}
