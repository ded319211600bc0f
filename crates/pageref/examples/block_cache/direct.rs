//! Reads a file in blocks, past the page cache, into any kind of buffer.

use bytes::{Buf, BufMut, BytesMut};
use io_uring::{IoUring, opcode, types::Fd};
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Reads in flight.
pub const DEPTH: usize = 8;
/// Enough for `O_DIRECT` on ordinary disks.
const ALIGN: usize = 4096;

/// An empty heap buffer that is aligned as a pool's are.
pub fn aligned_bytes(capacity: usize) -> BytesMut {
    let mut bytes = BytesMut::with_capacity(capacity + ALIGN);
    let padding = bytes.as_ptr().align_offset(ALIGN);
    bytes.put_bytes(0, padding);
    bytes.advance(padding);
    bytes
}

pub struct Reader {
    file: File,
    len: u64,
    ring: Option<IoUring>,
}

impl Reader {
    /// Uses `pread` if io_uring is refused.
    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_DIRECT)
            .open(path)?;
        let (len, ring) = (file.metadata()?.len(), IoUring::new(DEPTH as u32).ok());
        Ok(Self { file, len, ring })
    }

    pub fn method(&self) -> &'static str {
        if self.ring.is_some() {
            "io_uring"
        } else {
            "pread"
        }
    }

    /// Gives `take` each block and its offset, in any order. `make` gives empty, aligned buffers.
    pub fn scan<B: BufMut>(
        mut self,
        block: usize,
        mut make: impl FnMut() -> io::Result<B>,
        mut take: impl FnMut(u64, B) -> io::Result<()>,
    ) -> io::Result<()> {
        let (fd, len) = (self.file.as_raw_fd(), self.len);
        let mut offsets = (0..len).step_by(block);
        let room = |buffer: &mut B| buffer.chunk_mut()[..block].as_mut_ptr();
        let mut finish = |offset: u64, mut buffer: B, count: usize| {
            if (count as u64) < (len - offset).min(block as u64) {
                return Err(io::Error::other("the file shrank"));
            }
            // SAFETY: the kernel wrote that many.
            unsafe { buffer.advance_mut(count) };
            take(offset, buffer)
        };
        let Some(ring) = &mut self.ring else {
            return offsets.try_for_each(|offset| {
                let mut buffer = make()?;
                // SAFETY: there is room for a block.
                let count =
                    unsafe { libc::pread(fd, room(&mut buffer).cast(), block, offset as _) };
                finish(
                    offset,
                    buffer,
                    count.try_into().map_err(|_| io::Error::last_os_error())?,
                )
            });
        };
        // After an error these are leaked, since the kernel may still write to them.
        let mut reading = ManuallyDrop::new([const { None::<(u64, B)> }; DEPTH]);
        loop {
            let idle = reading
                .iter_mut()
                .zip(0..)
                .filter(|(slot, _)| slot.is_none());
            for ((slot, index), offset) in idle.zip(&mut offsets) {
                let (_, buffer) = slot.insert((offset, make()?));
                let read = opcode::Read::new(Fd(fd), room(buffer), block as u32).offset(offset);
                // SAFETY: the buffer stays in its slot until the read is complete.
                unsafe { ring.submission().push(&read.build().user_data(index)) }
                    .map_err(io::Error::other)?;
            }
            if reading.iter().all(Option::is_none) {
                return Ok(());
            }
            match ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for done in ring.completion() {
                let (offset, buffer) = reading[done.user_data() as usize]
                    .take()
                    .expect("it was submitted");
                let count = done.result().try_into();
                finish(
                    offset,
                    buffer,
                    count.map_err(|_| io::Error::from_raw_os_error(-done.result()))?,
                )?;
            }
        }
    }
}
