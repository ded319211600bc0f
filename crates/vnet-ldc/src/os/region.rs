//! Memory that is shared with another process.
//!
//! Every access is checked against the mapping, and a peer's memory is sealed against shrinking, so none can
//! fault. No reference is formed to bytes that the peer can write, unless the user vouches for the peer.

#![expect(unsafe_code)]

use crate::Result;
use crate::error::violation;
use cpukit::prefetch::{Intent, prefetch_line};
use cpukit::sync::{AtomicU64, Relaxed, acquire_fence};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// What the end that did not create a region may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug)]
pub(crate) struct Region {
    start: *mut u8,
    len: usize,
    _mapping: Arc<MmapRaw>,
    #[cfg(loom)]
    shadow: Arc<super::shadow::Memory>,
}

// SAFETY: words are atomic. The protocol gives each run of bytes to one thread at a time, and they are only
// copied, so a peer that breaks it can only garble its own messages.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

/// `memcpy`, but a short message takes no call, and no load so wide that it waits for the stores that
/// have just written the message.
///
/// # Safety
///
/// As for `copy_nonoverlapping`.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    const PIECE: usize = 16;
    // SAFETY: the caller's promise. Each piece is inside the `len` bytes.
    unsafe {
        if (PIECE..=4 * PIECE).contains(&len) {
            for start in [0, 1, 2, 3].map(|piece| (piece * PIECE).min(len - PIECE)) {
                to.add(start)
                    .copy_from_nonoverlapping(from.add(start), PIECE);
            }
        } else {
            to.copy_from_nonoverlapping(from, len);
        }
    }
}

impl Region {
    /// Zeros, and the descriptor to give the peer.
    pub(crate) fn create(len: usize, access: Access) -> Result<(Self, OwnedFd)> {
        // Past this limit the kernel kills the process.
        if getrlimit(Resource::Fsize)
            .current
            .is_some_and(|limit| limit < len as u64)
        {
            let cause = format!("{len} bytes of shared memory are more than `ulimit -f` allows");
            return Err(std::io::Error::other(cause).into());
        }
        let fd = fs::memfd_create("vnet-ldc", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&fd, len as u64)?;
        let region = Self::map(&fd, len, Access::Write)?;
        let mut seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        seals.set(SealFlags::FUTURE_WRITE, access == Access::Read);
        fs::fcntl_add_seals(&fd, seals)?;
        Ok((region, fd))
    }

    pub(crate) fn import(fd: &OwnedFd, len: usize, access: Access) -> Result<Self> {
        let seals = fs::fcntl_get_seals(fd).unwrap_or(SealFlags::empty());
        if !seals.contains(SealFlags::SHRINK) {
            return Err(violation!("its memory is not sealed against shrinking"));
        }
        // A hugetlb page can be missing when it is touched.
        if fs::fstatfs(fd)?.f_type as u32 != libc::TMPFS_MAGIC as u32 {
            return Err(violation!("its memory is not on ordinary pages"));
        }
        let size = fs::fstat(fd)?.st_size as u64;
        if size < len as u64 {
            return Err(violation!(
                "its memory has {size} bytes, and should have {len}"
            ));
        }
        Self::map(fd, len, access).map_err(|error| match error.kind() {
            std::io::ErrorKind::PermissionDenied => {
                violation!("its memory cannot be mapped: {error}")
            }
            _ => error.into(),
        })
    }

    fn map(fd: &OwnedFd, len: usize, access: Access) -> std::io::Result<Self> {
        let mapping = match access {
            Access::Read => MmapOptions::new().len(len).map_raw_read_only(fd)?,
            Access::Write => MmapOptions::new().len(len).map_raw(fd)?,
        };
        Ok(Self {
            start: mapping.as_mut_ptr(),
            len,
            _mapping: Arc::new(mapping),
            #[cfg(loom)]
            shadow: super::shadow::Memory::of(fd, len),
        })
    }

    #[inline]
    fn at(&self, offset: usize, len: usize, _access: Access) -> *mut u8 {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.len));
        #[cfg(loom)]
        self.shadow.touch(offset, len, _access);
        self.start.wrapping_add(offset)
    }

    #[inline]
    #[cfg(not(loom))]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: it is mapped and aligned, and this process uses it only atomically.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8, Access::Read).cast()) }
    }

    #[cfg(loom)]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        self.shadow.word(offset)
    }

    /// Rust allows only relaxed loads from memory that is mapped read-only.
    #[inline]
    pub(crate) fn acquire(&self, offset: usize) -> u64 {
        let word = self.word(offset).load(Relaxed);
        acquire_fence();
        word
    }

    /// Reads it exactly once.
    #[inline]
    pub(crate) fn read_word(&self, offset: usize) -> u64 {
        // SAFETY: it is mapped and aligned.
        unsafe {
            self.at(offset & !7, 8, Access::Read)
                .cast::<u64>()
                .read_volatile()
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self, offset: usize, intent: Intent) {
        prefetch_line(self.start.addr() + offset, intent);
    }

    /// The region must be writable.
    #[inline]
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: it is mapped, and the protocol has given it to this thread.
        unsafe {
            copy(
                bytes.as_ptr(),
                self.at(offset, bytes.len(), Access::Write),
                bytes.len(),
            )
        };
    }

    /// # Safety
    ///
    /// `to` has room for `len` bytes.
    #[inline]
    pub(crate) unsafe fn copy_out(&self, offset: usize, to: *mut u8, len: usize) {
        // SAFETY: it is mapped, and any bytes are valid. The empty assembly might write the copy for all that
        // the compiler knows, so later reads cannot be served from the original, which the peer can change.
        unsafe {
            copy(self.at(offset, len, Access::Read), to, len);
            std::arch::asm!("/* {0} */", in(reg) to, options(nostack, preserves_flags));
        }
    }

    #[inline]
    pub(crate) fn read(&self, offset: usize, to: &mut [u8]) {
        // SAFETY: that is its length.
        unsafe { self.copy_out(offset, to.as_mut_ptr(), to.len()) };
    }

    #[inline]
    pub(crate) fn append_to(&self, offset: usize, len: usize, to: &mut Vec<u8>) {
        to.reserve(len);
        // SAFETY: there is room, and it is then filled.
        unsafe {
            self.copy_out(offset, to.spare_capacity_mut().as_mut_ptr().cast(), len);
            to.set_len(to.len() + len);
        }
    }

    /// # Safety
    ///
    /// Nobody writes the bytes while they are borrowed.
    #[inline]
    pub(crate) unsafe fn slice(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: it is mapped, and the caller's promise.
        unsafe { std::slice::from_raw_parts(self.at(offset, len, Access::Read), len) }
    }

    /// # Safety
    ///
    /// The region was created here for the peer to [`Access::Read`], and nothing else in this process uses
    /// the bytes while they are borrowed.
    #[inline]
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn slice_mut(&self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: it is mapped, and the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.at(offset, len, Access::Write), len) }
    }
}
