//! Reading straight into spare capacity.

use crate::PageBuf;
use rustix::io::{Errno, retry_on_intr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

impl PageBuf {
    /// Appends up to `most` bytes with one `read`, and returns how many: none means the end.
    ///
    /// Grows first if it has no room for `most`. Works on files, pipes and sockets.
    pub fn read_from(&mut self, source: impl AsFd, most: usize) -> io::Result<usize> {
        self.read(source.as_fd(), None, most)
    }

    /// The same at an offset of a file, whose position stays as it is.
    ///
    /// ```
    /// # let file = std::fs::File::open("Cargo.toml")?;
    /// # let pool = pageref::Pool::builder().build()?;
    /// let mut block = pool.try_alloc(4096)?;
    /// block.read_at(&file, 0, 4096)?;
    /// assert!(block.starts_with(b"[package]"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_at(&mut self, file: impl AsFd, offset: u64, most: usize) -> io::Result<usize> {
        self.read(file.as_fd(), Some(offset), most)
    }

    fn read(&mut self, fd: BorrowedFd<'_>, offset: Option<u64>, most: usize) -> io::Result<usize> {
        self.try_reserve(most)?;
        let room = &mut self.spare_capacity_mut()[..most];
        let count = retry_on_intr(|| {
            let (filled, _) = match offset {
                Some(offset) => rustix::io::pread(fd, &mut *room, offset)?,
                None => rustix::io::read(fd, &mut *room)?,
            };
            Ok(filled.len())
        });
        let count = count.map_err(|error| {
            let explained = (error == Errno::INVAL)
                .then(|| misalignment(fd, room.as_ptr().addr(), offset, most));
            explained.flatten().unwrap_or(error.into())
        })?;
        // SAFETY: the call wrote that many.
        unsafe { self.set_len(self.len() + count) };
        Ok(count)
    }
}

#[cfg(target_os = "linux")]
fn misalignment(
    fd: BorrowedFd<'_>,
    address: usize,
    offset: Option<u64>,
    len: usize,
) -> Option<io::Error> {
    use rustix::fs::{AtFlags, OFlags, StatxFlags, fcntl_getfl, statx, tell};

    let needs = statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok()?;
    let (memory, file) = (needs.stx_dio_mem_align, needs.stx_dio_offset_align);
    let offset = offset.or_else(|| tell(fd).ok())?;
    let excess = (address as u64).checked_rem(memory.into())?;
    let is_aligned = excess == 0 && (offset | len as u64).checked_rem(file.into())? == 0;
    (fcntl_getfl(fd).ok()?.contains(OFlags::DIRECT) && !is_aligned).then(|| {
        let message = format!(
            "O_DIRECT needs the offset ({offset}) and length ({len}) to be multiples of {file}, \
             and the address ({address:#x}) of {memory}"
        );
        io::Error::new(io::ErrorKind::InvalidInput, message)
    })
}

#[cfg(not(target_os = "linux"))]
fn misalignment(_: BorrowedFd<'_>, _: usize, _: Option<u64>, _: usize) -> Option<io::Error> {
    None
}
