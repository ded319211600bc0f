//! Mappings, and what the system says and is told about their pages.

use super::block::Block;
use memmap2::{MmapOptions, MmapRaw};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;

pub(crate) use imp::{huge_bytes_in, hugetlb_pages, transparent_huge_page_size};

/// Whether pages of a mapping can be given back.
pub(crate) const CAN_TRIM: bool = cfg!(all(target_os = "linux", not(portable)));

pub(crate) fn page_size() -> usize {
    #[cfg(unix)]
    return rustix::param::page_size();
    #[cfg(not(unix))]
    4096
}

fn map(len: usize) -> io::Result<MmapRaw> {
    let mut options = MmapOptions::new();
    #[cfg(not(miri))]
    options.no_reserve_swap();
    Ok(options.len(len).map_anon()?.into())
}

/// Private, anonymous memory. Ranges are of addresses.
#[derive(Debug)]
pub(crate) struct Mapping {
    raw: MmapRaw,
    usable: Range<usize>,
    /// Whether the process locks every new mapping.
    is_locked: bool,
}

impl Mapping {
    /// Has spare bytes at its end, so two are never adjacent. Only whole multiples of `align` may get
    /// huge pages, and only if it is over the page size.
    pub(crate) fn new(size: usize, align: usize) -> io::Result<Self> {
        let locked = imp::map_locked(size.saturating_add(align))?;
        let is_locked = locked.is_some();
        let raw = locked.map_or_else(|| map(size.saturating_add(align)), Ok)?;
        imp::allow_huge_pages(raw.as_mut_ptr(), raw.len(), false);
        let start = raw.as_ptr().addr().next_multiple_of(align);
        let usable = start..start + size;
        let mapping = Self {
            raw,
            usable,
            is_locked,
        };
        if align > page_size() {
            mapping.allow_huge_pages(start..start + size - size % align, true);
        }
        Ok(mapping)
    }

    /// Reserves its pages, so that a shortage is an error now and not a signal later.
    pub(crate) fn hugetlb(size: usize) -> io::Result<Self> {
        let raw = MmapRaw::from(MmapOptions::new().len(size).huge(None).map_anon()?);
        let usable = raw.as_ptr().addr()..raw.as_ptr().addr() + size;
        Ok(Self {
            raw,
            usable,
            is_locked: false,
        })
    }

    pub(crate) fn usable(&self) -> Range<usize> {
        self.usable.clone()
    }

    fn pointer(&self, range: &Range<usize>) -> *mut u8 {
        assert!(self.usable.start <= range.start && range.end <= self.usable.end);
        self.raw.as_mut_ptr().with_addr(range.start)
    }

    /// The caller vouches that the range is free.
    pub(crate) fn block(&self, range: Range<usize>) -> Block {
        let start = NonNull::new(self.pointer(&range)).expect("nothing is mapped at zero");
        Block::new(start, range.len())
    }

    /// Only before any block is given out.
    pub(crate) fn prefault(&mut self) {
        for address in self.usable().step_by(page_size()) {
            // SAFETY: the byte is mapped, and nobody else has it.
            unsafe { self.pointer(&(address..address + 1)).write_volatile(0) };
        }
    }

    pub(crate) fn allow_huge_pages(&self, range: Range<usize>, allow: bool) {
        imp::allow_huge_pages(self.pointer(&range), range.len(), allow);
    }

    /// Makes the kernel break up the huge page around this one. Otherwise discarding a part of it lowers
    /// the resident size, but frees nothing until memory is short.
    pub(crate) fn break_huge_page(&self, page: Range<usize>) {
        imp::deactivate(self.pointer(&page), page.len());
    }

    /// The caller vouches that these pages are free. A user's own lock on them is left over, and ends.
    #[must_use]
    pub(crate) fn discard(&self, pages: Range<usize>) -> bool {
        // SAFETY: they are mapped, and nobody has them.
        let discarded = unsafe { imp::discard(self.pointer(&pages), pages.len()) };
        if self.is_locked {
            imp::lock_when_touched(self.pointer(&pages), pages.len());
        }
        discarded
    }
}

#[cfg(all(target_os = "linux", not(portable)))]
mod imp {
    use memmap2::{MmapRaw, RemapOptions};
    use rustix::mm::{Advice, MlockFlags, madvise, mlock_with};
    use std::fs::read_to_string;
    use std::io;

    /// `None` unless the process is under `mlockall`, which makes all of a new mapping resident. This one
    /// starts as a page, and grows once it is locked only where it is touched.
    pub(super) fn map_locked(len: usize) -> io::Result<Option<MmapRaw>> {
        let mut raw = super::map(1)?;
        // SAFETY: nobody else has the page.
        if unsafe { madvise(raw.as_mut_ptr().cast(), 1, Advice::LinuxDontNeed) }
            != Err(rustix::io::Errno::INVAL)
        {
            return Ok(None);
        }
        lock_when_touched(raw.as_mut_ptr(), 1);
        // SAFETY: it is anonymous, so it has no end of file to pass.
        unsafe { raw.remap(len, RemapOptions::new().may_move(true)) }?;
        Ok(Some(raw))
    }

    pub(super) fn lock_when_touched(start: *mut u8, len: usize) {
        // SAFETY: it changes no contents.
        let _ = unsafe { mlock_with(start.cast(), len, MlockFlags::ONFAULT) };
    }

    pub(super) fn allow_huge_pages(start: *mut u8, len: usize, allow: bool) {
        let advice = [Advice::LinuxNoHugepage, Advice::LinuxHugepage][usize::from(allow)];
        // SAFETY: this advice changes no contents.
        let _ = unsafe { madvise(start.cast(), len, advice) };
    }

    pub(super) fn deactivate(start: *mut u8, len: usize) {
        // SAFETY: this advice changes no contents.
        let _ = unsafe { madvise(start.cast(), len, Advice::LinuxCold) };
    }

    /// # Safety
    ///
    /// Nothing relies on the contents.
    pub(super) unsafe fn discard(start: *mut u8, len: usize) -> bool {
        // SAFETY: the caller's promise.
        let discard = || unsafe { madvise(start.cast(), len, Advice::LinuxDontNeed) };
        // SAFETY: it changes no contents.
        let unlock = || unsafe { rustix::mm::munlock(start.cast(), len) };
        discard()
            .or_else(|_| unlock().and_then(|()| discard()))
            .is_ok()
    }

    /// The number in a line such as `Name:  12 kB`.
    fn field(text: &str, name: &str) -> Option<usize> {
        let rest = (text.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        rest?.split_whitespace().next()?.parse().ok()
    }

    /// `None` if they are off, for the system or for this process.
    pub(crate) fn transparent_huge_page_size() -> Option<usize> {
        let read =
            |file: &str| read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{file}")).ok();
        let size: usize = read("hpage_pmd_size")?.trim().parse().ok()?;
        let own = read(&format!("hugepages-{}kB/enabled", size >> 10));
        let mode = (own.filter(|mode| !mode.contains("[inherit]"))).or_else(|| read("enabled"))?;
        let status = read_to_string("/proc/self/status").unwrap_or_default();
        (!mode.contains("[never]") && field(&status, "THP_enabled") != Some(0)).then_some(size)
    }

    /// Their size, and how many can still be reserved.
    pub(crate) fn hugetlb_pages() -> Option<(usize, usize)> {
        let info = read_to_string("/proc/meminfo").ok()?;
        let available =
            field(&info, "HugePages_Free")?.saturating_sub(field(&info, "HugePages_Rsvd")?);
        Some((field(&info, "Hugepagesize")? << 10, available))
    }

    /// How much is on huge pages, of the kernel's mappings that start at these addresses.
    pub(crate) fn huge_bytes_in(is_ours: impl Fn(usize) -> bool) -> io::Result<usize> {
        let (mut inside, mut total) = (false, 0);
        // The names of mapped files need not be UTF-8.
        for line in String::from_utf8_lossy(&std::fs::read("/proc/self/smaps")?).lines() {
            match (line.split_once('-'))
                .and_then(|(start, _)| usize::from_str_radix(start, 16).ok())
            {
                Some(start) => inside = is_ours(start),
                None if inside => {
                    total += (field(line, "AnonHugePages").or(field(line, "Private_Hugetlb")))
                        .unwrap_or(0)
                        << 10
                }
                None => {}
            }
        }
        Ok(total)
    }
}

#[cfg(any(not(target_os = "linux"), portable))]
mod imp {
    pub(super) fn map_locked(_: usize) -> std::io::Result<Option<memmap2::MmapRaw>> {
        Ok(None)
    }

    pub(super) fn lock_when_touched(_: *mut u8, _: usize) {}
    pub(super) fn allow_huge_pages(_: *mut u8, _: usize, _: bool) {}

    pub(super) fn deactivate(_: *mut u8, _: usize) {}

    pub(super) unsafe fn discard(_: *mut u8, _: usize) -> bool {
        false
    }

    pub(crate) fn transparent_huge_page_size() -> Option<usize> {
        None
    }

    pub(crate) fn hugetlb_pages() -> Option<(usize, usize)> {
        None
    }

    pub(crate) fn huge_bytes_in(_: impl Fn(usize) -> bool) -> std::io::Result<usize> {
        Ok(0)
    }
}
