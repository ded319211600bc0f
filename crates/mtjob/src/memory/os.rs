//! The system calls on pages, and what stands in for them elsewhere.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub(super) use imp::{advise_huge_pages, discard, page_size};

/// Backs each page that holds any of these bytes, without changing them.
///
/// # Safety
///
/// The bytes are writable. They are initialised if `shared`, and otherwise the caller's alone.
pub(super) unsafe fn populate(
    start: *mut u8,
    len: usize,
    page_size: usize,
    shared: bool,
) -> io::Result<()> {
    imp::populate(start, len).unwrap_or_else(|| {
        // SAFETY: the caller's promise.
        unsafe { touch(start, len, page_size, shared) };
        Ok(())
    })
}

/// # Safety
///
/// As for [`populate`].
unsafe fn touch(start: *mut u8, len: usize, page_size: usize, shared: bool) {
    let second_page = page_size - start.addr() % page_size;
    for offset in (0..len.min(1)).chain((second_page..len).step_by(page_size)) {
        let byte = start.wrapping_add(offset);
        if shared {
            // SAFETY: the byte is initialised, and others access it only atomically.
            let byte = unsafe { AtomicU8::from_ptr(byte) };
            // Adding zero would be compiled to a load. If the second attempt fails too, somebody
            // else has just written the page.
            if let Err(value) = byte.compare_exchange(0, 0, Relaxed, Relaxed) {
                let _ = byte.compare_exchange(value, value, Relaxed, Relaxed);
            }
        } else {
            let byte = byte.cast::<MaybeUninit<u8>>();
            // SAFETY: the byte is ours, and is copied without being looked at.
            unsafe { byte.write_volatile(byte.read_volatile()) };
        }
    }
}

#[cfg(all(target_os = "linux", not(miri), not(portable)))]
mod imp {
    use rustix::io::Errno;
    use rustix::mm::{Advice, madvise};
    use std::io;

    pub(crate) use rustix::param::page_size;

    pub(crate) fn advise_huge_pages(start: *mut u8, len: usize) {
        // SAFETY: this advice changes no contents.
        let _ = unsafe { madvise(start.cast(), len, Advice::LinuxHugepage) };
    }

    /// `None` if the kernel is too old.
    pub(super) fn populate(start: *mut u8, len: usize) -> Option<io::Result<()>> {
        let lead = start.addr() % page_size();
        // SAFETY: this advice changes no contents.
        let advise = |len| unsafe {
            madvise(
                start.wrapping_sub(lead).cast(),
                len,
                Advice::LinuxPopulateWrite,
            )
        };
        let cause = match advise(lead + len) {
            Ok(()) => return Some(Ok(())),
            // The kernel checks the advice before it notices that there is nothing to do.
            Err(_) if advise(0).is_err() => return None,
            Err(Errno::FAULT) => io::Error::other(
                "nothing backs it: its file is too short or full, or huge pages ran out",
            ),
            Err(Errno::INVAL) => io::Error::new(
                io::ErrorKind::InvalidInput,
                "it is not ordinary writable memory",
            ),
            Err(Errno::NOMEM) => io::Error::new(
                io::ErrorKind::OutOfMemory,
                "memory ran out, or it is not mapped",
            ),
            Err(other) => other.into(),
        };
        Some(Err(cause))
    }

    /// If this is refused, as for locked pages, they go when they are unmapped.
    ///
    /// # Safety
    ///
    /// These are whole pages, and nothing relies on their contents.
    pub(crate) unsafe fn discard(start: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        let _ = unsafe { madvise(start.cast(), len, Advice::LinuxDontNeed) };
    }
}

#[cfg(not(all(target_os = "linux", not(miri), not(portable))))]
mod imp {
    /// The smallest in use. Where pages are larger, each is touched more than once.
    pub(crate) fn page_size() -> usize {
        4096
    }

    pub(crate) fn advise_huge_pages(_: *mut u8, _: usize) {}

    pub(super) fn populate(_: *mut u8, _: usize) -> Option<std::io::Result<()>> {
        None
    }

    pub(crate) unsafe fn discard(_: *mut u8, _: usize) {}
}

#[cfg(all(test, target_os = "linux", not(loom)))]
mod tests {
    use super::*;

    fn minor_faults() -> i64 {
        let mut usage = MaybeUninit::uninit();
        // SAFETY: the call fills in `usage`.
        unsafe {
            assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()), 0);
            usage.assume_init().ru_minflt
        }
    }

    #[test]
    fn touching_backs_every_page_and_keeps_its_contents() {
        for shared in [false, true] {
            let page = page_size();
            let mut memory = memmap2::MmapMut::map_anon(64 * page).unwrap();
            memory[page] = 7;
            // From the last byte of the first page to the first byte of the last.
            let bytes = &mut memory[page - 1..=63 * page];
            // SAFETY: the bytes are initialised, and ours alone.
            unsafe { touch(bytes.as_mut_ptr(), bytes.len(), page, shared) };
            assert_eq!(memory.iter().map(|&byte| u32::from(byte)).sum::<u32>(), 7);
            let before = minor_faults();
            std::hint::black_box(&mut memory).fill(1);
            assert_eq!(minor_faults(), before);
        }
    }
}
