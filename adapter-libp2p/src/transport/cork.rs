//! Decides when yamux's frames go out.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{AsyncRead, AsyncWrite};

/// Puts a flush off until the next read.
///
/// yamux flushes after each frame, so a request would take three Noise frames, system calls and TCP
/// segments: proposal, body and close. It turns to reading only when it has no more to write, and
/// always before it waits, so a flush at that point sends the same bytes as soon, all together.
pub(crate) struct Cork<T> {
    inner: T,
    unflushed: bool,
}

impl<T> Cork<T> {
    pub(super) fn new(inner: T) -> Self {
        // The proposal of yamux itself has not gone out yet.
        Self { inner, unflushed: true }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Cork<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.unflushed {
            self.unflushed = Pin::new(&mut self.inner).poll_flush(cx)?.is_pending();
        }
        Pin::new(&mut self.inner).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Cork<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.inner).poll_write(cx, bytes));
        self.unflushed = true;
        Poll::Ready(written)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }
}
