//! The async byte stream.

use super::Port;
use super::halves::{Doorbell, poll_reply};
use crate::{Credentials, Result, Wait};
use ::tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use std::io::{self, IoSlice};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// An async [`Stream`](crate::Stream). Shutting it down ends only its writing.
#[derive(Debug)]
pub struct Stream {
    reader: ReadHalf,
    writer: WriteHalf,
    peer: Credentials,
}

/// The reading half of a [`Stream`].
#[derive(Debug)]
pub struct ReadHalf(crate::ReadHalf, Doorbell);

/// The writing half of a [`Stream`].
#[derive(Debug)]
pub struct WriteHalf(crate::WriteHalf, Doorbell);

impl From<Port> for Stream {
    fn from(
        Port {
            sender,
            receiver,
            peer,
        }: Port,
    ) -> Self {
        let port = crate::Port {
            sender: sender.inner,
            receiver: receiver.inner,
            peer,
        };
        let (reader, writer) = port.into_stream().split();
        let (reader, writer) = (
            ReadHalf(reader, receiver.doorbell),
            WriteHalf(writer, sender.doorbell),
        );
        Self {
            reader,
            writer,
            peer,
        }
    }
}

impl Stream {
    /// See [`Builder::connect`](crate::Builder::connect).
    pub async fn connect(path: impl AsRef<Path>) -> Result<Self> {
        Port::connect(path).await.map(Self::from)
    }

    /// Halves that can go to different tasks.
    pub fn split(self) -> (ReadHalf, WriteHalf) {
        (self.reader, self.writer)
    }

    /// Who is at the other end.
    pub fn peer_credentials(&self) -> Credentials {
        self.peer
    }
}

impl AsyncRead for ReadHalf {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self(reader, doorbell) = self.get_mut();
        ready!(poll_reply(&mut reader.receiver, context));
        let read = doorbell.poll(context, || {
            reader.read_with(buffer.remaining(), Wait::Never, |message, start| {
                let wanted = buffer.remaining().min(message.len().saturating_sub(start));
                let count = message.read_at(start, buffer.initialize_unfilled_to(wanted));
                buffer.advance(count);
                count
            })
        });
        read.map_ok(drop).map_err(Into::into)
    }
}

impl AsyncWrite for WriteHalf {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self(writer, doorbell) = self.get_mut();
        (doorbell.poll(context, || writer.write_within(parts, Wait::Never))).map_err(Into::into)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.shutdown();
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}
