//! Decides when yamux's frames go out, and when it has read enough for one turn.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{AsyncRead, AsyncWrite};

/// After this many bytes a connection lets the others run. yamux reads for as long as there are
/// bytes, so a peer that never pauses would starve them.
const BYTES_PER_TURN: usize = 256 << 10;

/// A socket that puts each flush off until the next read.
///
/// yamux flushes after each frame, so a request would take three Noise frames, system calls and TCP
/// segments: proposal, body and close. It turns to reading only when it has no more to write, and
/// always before it waits, so a flush at that point sends the same bytes as soon, all together.
pub(crate) struct BatchedSocket<T> {
    inner: T,
    needs_flush: bool,
    /// How many bytes have been read since a read was last pending.
    read_in_turn: usize,
}

impl<T> BatchedSocket<T> {
    pub(super) fn new(inner: T) -> Self {
        // The proposal of yamux itself has not gone out yet.
        Self { inner, needs_flush: true, read_in_turn: 0 }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for BatchedSocket<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.needs_flush {
            self.needs_flush = Pin::new(&mut self.inner).poll_flush(cx)?.is_pending();
        }
        // Any return but the last ends the turn, and so leaves the count at zero.
        let so_far = std::mem::take(&mut self.read_in_turn);
        if so_far >= BYTES_PER_TURN {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let len = ready!(Pin::new(&mut self.inner).poll_read(cx, buffer))?;
        self.read_in_turn = so_far + len;
        Poll::Ready(Ok(len))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for BatchedSocket<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.inner).poll_write(cx, bytes));
        self.needs_flush = true;
        Poll::Ready(written)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures::io::Cursor;
    use futures::{AsyncReadExt, FutureExt};

    use super::*;

    #[test]
    fn a_peer_that_never_pauses_is_read_in_turns() {
        let mut socket = BatchedSocket::new(Cursor::new(vec![0; 3 * BYTES_PER_TURN]));
        let mut turn =
            || std::iter::from_fn(|| socket.read(&mut [0; 4096]).now_or_never()).take(1000).count();
        assert_eq!([turn(), turn()], [BYTES_PER_TURN / 4096; 2]);
    }
}
