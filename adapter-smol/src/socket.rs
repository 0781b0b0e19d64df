//! A TCP socket that is read only when there is something to read.

use std::io::{self, Read};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use atomic_waker::AtomicWaker;
use smol::Async;
use smol::io::{AsyncRead, AsyncWrite};
use waku_adapter_libp2p::Socket;

/// smol's own socket makes a system call for every poll, and a muxer polls several times for each
/// message. This one remembers that it has emptied the socket, until the reactor wakes it.
pub(crate) struct Tcp {
    stream: Async<TcpStream>,
    reading: Reading,
    bell: Arc<Bell>,
    /// Rings `bell`.
    waker: Waker,
}

#[derive(PartialEq)]
enum Reading {
    Worthwhile,
    Drained,
    /// The reactor rings for whatever is there now, or comes later.
    Watched,
}

/// Tells that the reactor has woken us. Its `poll_readable` does not: that discards an event from a
/// wait that had begun before we asked, which on a quiet socket is every event.
#[derive(Default)]
struct Bell {
    has_rung: AtomicBool,
    reader: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::SeqCst);
        self.reader.wake();
    }
}

impl Tcp {
    pub(crate) fn boxed(stream: Async<TcpStream>) -> io::Result<Box<dyn Socket>> {
        stream.get_ref().set_nodelay(true)?;
        let bell = Arc::<Bell>::default();
        Ok(Box::new(Self {
            stream,
            reading: Reading::Worthwhile,
            waker: bell.clone().into(),
            bell,
        }))
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            if self.reading == Reading::Drained {
                // An event that it still has to report is one that we have read already.
                while self.stream.poll_readable(&mut Context::from_waker(&self.waker))?.is_ready() {
                }
                self.reading = Reading::Watched;
            }
            if self.reading == Reading::Watched {
                self.bell.reader.register(cx.waker());
                if !self.bell.has_rung.swap(false, Ordering::SeqCst) {
                    return Poll::Pending;
                }
            }
            let result = self.stream.get_ref().read(buffer);
            let would_block = matches!(&result, Err(e) if e.kind() == io::ErrorKind::WouldBlock);
            let is_short = matches!(result, Ok(len) if 0 < len && len < buffer.len());
            self.reading =
                if would_block || is_short { Reading::Drained } else { Reading::Worthwhile };
            if !would_block {
                return Poll::Ready(result);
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    struct Notify(mpsc::Sender<()>);

    impl Wake for Notify {
        fn wake(self: Arc<Self>) {
            let _test_is_over = self.0.send(());
        }
    }

    #[test]
    fn each_arrival_is_read_at_its_first_wake_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut socket = Tcp::boxed(Async::new(listener.accept().unwrap().0).unwrap()).unwrap();
        let (sender, wake_ups) = mpsc::channel();
        let waker = Waker::from(Arc::new(Notify(sender)));
        let mut read = || {
            let cx = &mut Context::from_waker(&waker);
            Pin::new(&mut socket).poll_read(cx, &mut [0; 100]).map(Result::unwrap)
        };
        for len in 1..20 {
            // Lets the reactor go back to waiting, as it does between messages.
            std::thread::sleep(Duration::from_millis(2));
            assert_eq!(read(), Poll::Pending);
            peer.write_all(&vec![0; len]).unwrap();
            wake_ups.recv().unwrap();
            assert_eq!(read(), Poll::Ready(len));
        }
    }
}
