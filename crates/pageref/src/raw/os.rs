//! Mappings, and what the system says and is told about their pages.

use super::block::Block;
use memmap2::{MmapOptions, MmapRaw};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;

pub(crate) use imp::{huge_bytes_in, hugetlb_pages, transparent_huge_page_size};

/// Whether pages of a mapping can be given back.
pub(crate) const CAN_TRIM: bool = cfg!(target_os = "linux");

pub(crate) fn page_size() -> usize {
    #[cfg(unix)]
    return rustix::param::page_size();
    #[cfg(not(unix))]
    4096
}

/// Private, anonymous memory. Ranges are of addresses.
#[derive(Debug)]
pub(crate) struct Mapping {
    raw: MmapRaw,
    usable: Range<usize>,
}

impl Mapping {
    /// Has spare bytes at its end, so two are never adjacent. Only whole multiples of `align` may get
    /// huge pages, and only if it is over the page size.
    pub(crate) fn new(size: usize, align: usize) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        let options = options.len(size.saturating_add(align)).no_reserve_swap();
        let raw = MmapRaw::from(options.map_anon()?);
        imp::allow_huge_pages(raw.as_mut_ptr(), raw.len(), false);
        let start = raw.as_ptr().addr().next_multiple_of(align);
        let usable = start..start + size;
        let mapping = Self { raw, usable };
        if align > page_size() {
            mapping.allow_huge_pages(start..start + size - size % align, true);
        }
        Ok(mapping)
    }

    /// Reserves its pages, so that a shortage is an error now and not a signal later.
    pub(crate) fn hugetlb(size: usize) -> io::Result<Self> {
        let raw = MmapRaw::from(MmapOptions::new().len(size).huge(None).map_anon()?);
        let usable = raw.as_ptr().addr()..raw.as_ptr().addr() + size;
        Ok(Self { raw, usable })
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

    /// The caller vouches that these pages are free. Any lock on them is left over, and ends.
    #[must_use]
    pub(crate) fn discard(&self, pages: Range<usize>) -> bool {
        // SAFETY: they are mapped, and nobody has them.
        unsafe { imp::discard(self.pointer(&pages), pages.len()) }
    }
}

#[cfg(target_os = "linux")]
mod imp {
    use rustix::mm::{Advice, madvise};
    use std::fs::read_to_string;
    use std::io;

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

#[cfg(not(target_os = "linux"))]
mod imp {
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
