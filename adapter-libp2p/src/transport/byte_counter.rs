//! Counts the bytes that a socket has received and no stream has been given yet.
//!
//! TLS, WebSocket, Noise and yamux each hand over nothing of a frame until it is whole. A Noise
//! frame alone takes half a minute at 2 kB/s, so the count is taken beneath all of them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use futures::{AsyncRead, AsyncWrite};
use waku_machine::{ConnectionId, Event};

use crate::runtime::Socket;

/// Fewer bytes than this are the muxer's own frames and negotiation, and not a part of a message.
const MIN_REPORTED: usize = 512;

/// The count for one connection. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct ByteCounter(Arc<AtomicUsize>);

impl ByteCounter {
    /// Counts what is read from `socket`.
    pub(super) fn attach(&self, socket: Box<dyn Socket>) -> Box<dyn Socket> {
        Box::new(CountedSocket { socket, counter: self.clone() })
    }

    /// Starts again from zero, because the machine has been given what arrived.
    pub(crate) fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Reports the count and resets it, if it is large enough. Call it only when the connection has
    /// no work left, since its bytes may otherwise be about to reach a stream.
    pub(crate) fn report(&self, connection: ConnectionId) -> Option<Event> {
        if self.0.load(Ordering::Relaxed) < MIN_REPORTED {
            return None;
        }
        Some(Event::Arriving { connection, len: self.0.swap(0, Ordering::Relaxed) })
    }

    /// Whether the socket has been dropped. The answer is right only if the socket had the one
    /// other clone.
    #[cfg(feature = "relay")]
    pub(crate) fn is_detached(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

struct CountedSocket {
    socket: Box<dyn Socket>,
    counter: ByteCounter,
}

impl AsyncRead for CountedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let len = ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.counter.0.fetch_add(len, Ordering::Relaxed);
        Poll::Ready(Ok(len))
    }
}

impl AsyncWrite for CountedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, parts)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}
