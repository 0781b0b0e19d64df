//! A TCP socket that is read only when there is something to read.

use std::io::{self, Read};
use std::net::TcpStream;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smol::Async;
use smol::io::{AsyncRead, AsyncWrite};
use waku_adapter_libp2p::Socket;

/// smol's own socket makes a system call for every poll, and a muxer polls several times for each
/// message. This one remembers that it has emptied the socket.
pub(crate) struct Tcp {
    stream: Async<TcpStream>,
    drained: bool,
}

impl Tcp {
    pub(crate) fn boxed(stream: Async<TcpStream>) -> io::Result<Box<dyn Socket>> {
        stream.get_ref().set_nodelay(true)?;
        Ok(Box::new(Self { stream, drained: false }))
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            if self.drained {
                // Asking again reports whatever is there by then, so no arrival can be missed.
                ready!(self.stream.poll_readable(cx))?;
            }
            match self.stream.get_ref().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.drained = true,
                result => {
                    self.drained = matches!(result, Ok(len) if 0 < len && len < buffer.len());
                    return Poll::Ready(result);
                }
            }
        }
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(cx)
    }
}
