//! Messages that are still in shared memory.

#![expect(unsafe_code)]

use super::Receiver;
use crate::protocol::buffers::Lender;
use crate::protocol::layout::Descriptor;
use crate::{Error, Result};
use cpukit::fork::Process;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// A receiver's next message. Dropping it takes it from the ring.
///
/// The peer can write the memory that it is in, so its safe methods copy.
#[derive(Debug)]
pub struct Message<'a> {
    receiver: &'a mut Receiver,
    descriptor: Descriptor,
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn new(receiver: &'a mut Receiver, descriptor: Descriptor) -> Self {
        Self {
            receiver,
            descriptor,
        }
    }

    /// In bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.descriptor.len()
    }

    /// A message may have no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// If it is a run of [segments](crate::Frame::segments).
    pub fn segment_size(&self) -> Option<usize> {
        self.descriptor.segment_size()
    }

    /// Copies as much as fits, from byte `start` on, and returns how much that was.
    #[inline]
    pub fn read_at(&self, start: usize, buffer: &mut [u8]) -> usize {
        let (memory, offset) = self.receiver.bytes_of(self.descriptor);
        let start = start.min(self.len());
        let count = buffer.len().min(self.len() - start);
        memory.read(offset + start, &mut buffer[..count]);
        count
    }

    /// Copies all of it, and returns its length.
    #[inline]
    pub fn copy_to(&self, buffer: &mut [u8]) -> Result<usize> {
        let (len, capacity) = (self.len(), buffer.len());
        if len > capacity {
            return Err(Error::BufferTooSmall { len, capacity });
        }
        Ok(self.read_at(0, buffer))
    }

    /// Copies it to the end of `buffer`.
    #[inline]
    pub fn append_to(&self, buffer: &mut Vec<u8>) {
        let (memory, offset) = self.receiver.bytes_of(self.descriptor);
        memory.append_to(offset, self.len(), buffer);
    }

    /// Copies it straight to the end of any `BufMut`.
    ///
    /// ```
    /// let (mut near, mut far) = vnet_ldc::Port::pair()?;
    /// near.send(&[7; 1000])?;
    /// let (message, mut buffer) = (far.message(vnet_ldc::Wait::Never)?, bytes::BytesMut::new());
    /// assert!(message.put_into(&mut &mut [0; 999][..]).is_err());
    /// message.put_into(&mut buffer)?;
    /// assert_eq!(buffer, [7; 1000][..]);
    /// # Ok::<(), vnet_ldc::Error>(())
    /// ```
    #[cfg(feature = "bytes")]
    #[inline]
    pub fn put_into(&self, buffer: &mut impl bytes::BufMut) -> Result<()> {
        let (len, capacity) = (self.len(), buffer.remaining_mut());
        if len > capacity {
            return Err(Error::BufferTooSmall { len, capacity });
        }
        let ((memory, offset), mut done) = (self.receiver.bytes_of(self.descriptor), 0);
        while done < len {
            let room = buffer.chunk_mut();
            let count = room.len().min(len - done);
            // SAFETY: there is room for that many, which are then written.
            unsafe {
                memory.copy_out(offset + done, room.as_mut_ptr(), count);
                buffer.advance_mut(count);
            }
            done += count;
        }
        Ok(())
    }

    /// A copy.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut copy = Vec::new();
        self.append_to(&mut copy);
        copy
    }

    /// A copy in a buffer that the receiver reuses. Each call copies again.
    #[inline]
    pub fn bytes(&mut self) -> &[u8] {
        let mut scratch = std::mem::take(&mut self.receiver.scratch);
        scratch.clear();
        self.append_to(&mut scratch);
        self.receiver.scratch = scratch;
        &self.receiver.scratch
    }

    /// Its bytes, with no copy.
    ///
    /// # Safety
    ///
    /// The peer keeps to the protocol, and so does not write them while they are borrowed.
    #[inline]
    pub unsafe fn in_place(&self) -> &[u8] {
        let (memory, offset) = self.receiver.bytes_of(self.descriptor);
        // SAFETY: the caller's promise.
        unsafe { memory.slice(offset, self.len()) }
    }

    /// Those that came with it. Any that are not taken are closed.
    pub fn take_fds(&mut self) -> Vec<OwnedFd> {
        let own = (self.receiver.fds.as_mut()).filter(|_| self.descriptor.has(Descriptor::HAS_FDS));
        own.map(std::mem::take).unwrap_or_default()
    }

    /// Leaves it to be the next message again.
    #[inline]
    pub fn leave(self) {
        std::mem::forget(self);
    }

    /// Takes it, to be dropped at any time and on any thread.
    ///
    /// That needs no copy if it is in one of the receiver's [own buffers](crate::Builder::receive_buffers).
    pub fn keep(self) -> Kept {
        let mut this = ManuallyDrop::new(self);
        let (len, descriptor) = (this.len(), this.descriptor);
        let kept = match &this.receiver.buffers {
            Some(buffers) if descriptor.has(Descriptor::IN_BUFFER) => {
                Storage::Buffer(buffers.clone(), this.receiver.buffer_turn.1)
            }
            _ => Storage::Copy(this.to_vec()),
        };
        this.receiver.take(descriptor, true);
        Kept {
            storage: kept,
            len,
            keeper: Process::current(),
        }
    }
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        self.receiver.take(self.descriptor, false);
    }
}

/// A message that has been [kept](Message::keep). It may outlive its port.
#[derive(Debug)]
pub struct Kept {
    storage: Storage,
    len: usize,
    /// A forked copy must not post the buffer again.
    keeper: Process,
}

#[derive(Debug)]
enum Storage {
    Buffer(Arc<Lender>, usize),
    Copy(Vec<u8>),
}

impl Kept {
    /// In bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// A message may have no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it is still where the sender put it.
    pub fn is_in_place(&self) -> bool {
        matches!(self.storage, Storage::Buffer(..))
    }

    /// Copies as much as fits, from byte `start` on, and returns how much that was.
    pub fn read_at(&self, start: usize, buffer: &mut [u8]) -> usize {
        let start = start.min(self.len);
        let count = buffer.len().min(self.len - start);
        match &self.storage {
            Storage::Buffer(buffers, offset) => {
                buffers.memory.read(offset + start, &mut buffer[..count])
            }
            Storage::Copy(bytes) => buffer[..count].copy_from_slice(&bytes[start..][..count]),
        }
        count
    }

    /// A copy.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut copy = vec![0; self.len];
        self.read_at(0, &mut copy);
        copy
    }

    /// Its bytes, with no copy.
    ///
    /// # Safety
    ///
    /// As for [`Message::in_place`].
    #[inline]
    pub unsafe fn in_place(&self) -> &[u8] {
        match &self.storage {
            // SAFETY: the caller's promise.
            Storage::Buffer(buffers, offset) => unsafe { buffers.memory.slice(*offset, self.len) },
            Storage::Copy(bytes) => bytes,
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if let (Storage::Buffer(buffers, offset), true) = (&self.storage, self.keeper.is_current())
        {
            buffers.post(*offset);
        }
    }
}
