//! Waits for a future's sockets on the thread that polls it.
//!
//! smol watches sockets from a thread of its own, so each arrival wakes two threads and arms its
//! socket anew. That is nearly half of what a subscriber costs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use mio::net::TcpStream;
use mio::{Events, Interest, Registry, Token};
use smol::io::{AsyncRead, AsyncWrite};

/// A future that keeps waking itself is polled this often between two looks at the sockets.
const POLLS_PER_LOOK: u32 = 8;
const WAKE_UP: Token = Token(0);

thread_local! {
    static CURRENT: RefCell<Option<Arc<Sockets>>> = const { RefCell::new(None) };
}

/// Runs a future to its end on this thread, at less cost than `smol::block_on` if it holds a
/// client's [`Driver`](crate::Driver).
///
/// The connections that the driver makes are then watched by this thread, and fail once the call has
/// returned. Everything else of smol's works as usual. It fails only if the system gives no poller.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let (mut poller, mut events) = (mio::Poll::new()?, Events::with_capacity(64));
    let state = AtomicU8::new(RUNNING);
    let signal = Arc::new(Signal { state, poller: mio::Waker::new(poller.registry(), WAKE_UP)? });
    let scope = Scope::enter(poller.registry().try_clone()?);
    let (waker, mut future) = (Waker::from(signal.clone()), pin!(future));
    loop {
        let mut is_idle = false;
        for _ in 0..POLLS_PER_LOOK {
            signal.state.store(RUNNING, SeqCst);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            is_idle = signal.state.compare_exchange(RUNNING, WAITING, SeqCst, SeqCst).is_ok();
            if is_idle {
                break;
            }
        }
        match poller.poll(&mut events, (!is_idle).then_some(Duration::ZERO)) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => signal.state.store(WOKEN, SeqCst),
        }
        for event in &events {
            let Some(watch) = scope.sockets.watches().get(&event.token()).cloned() else {
                continue;
            };
            watch.is_ending.fetch_or(event.is_read_closed() || event.is_error(), SeqCst);
            watch.may_have_data.fetch_or(event.is_readable(), SeqCst);
            watch.wake();
        }
    }
}

const RUNNING: u8 = 0;
const WOKEN: u8 = 1;
const WAITING: u8 = 2;

/// Wakes the future. That takes a system call only while its thread is waiting.
struct Signal {
    state: AtomicU8,
    poller: mio::Waker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == WAITING {
            let _the_poller_is_gone = self.poller.wake();
        }
    }
}

/// The sockets of one call of [`block_on`].
pub(crate) struct Sockets {
    registry: Registry,
    watches: Mutex<HashMap<Token, Arc<Watch>>>,
    last_token: AtomicUsize,
    is_abandoned: AtomicBool,
}

impl Sockets {
    /// Those of the call that this thread is in.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(crate) async fn connect(self: Arc<Self>, address: SocketAddr) -> io::Result<Tcp> {
        let mut stream = TcpStream::connect(address)?;
        let (token, watch) =
            (Token(self.last_token.fetch_add(1, SeqCst) + 1), Arc::<Watch>::default());
        self.watches().insert(token, watch.clone());
        let registered =
            self.registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE);
        let socket = Tcp { stream, token, watch, sockets: self };
        registered?;

        let is_connected = |stream: &TcpStream| match stream.take_error()? {
            Some(error) => Err(error),
            None => {
                stream.peer_addr().map_err(|_still_connecting| io::ErrorKind::WouldBlock.into())
            }
        };
        std::future::poll_fn(|cx| socket.attempt(cx, &socket.watch.writer, is_connected)).await?;
        socket.stream.set_nodelay(true)?;
        Ok(socket)
    }

    fn watches(&self) -> MutexGuard<'_, HashMap<Token, Arc<Watch>>> {
        self.watches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Scope {
    sockets: Arc<Sockets>,
    outer: Option<Arc<Sockets>>,
}

impl Scope {
    fn enter(registry: Registry) -> Self {
        let (watches, last_token, is_abandoned) = Default::default();
        let sockets = Arc::new(Sockets { registry, watches, last_token, is_abandoned });
        Self { outer: CURRENT.replace(Some(sockets.clone())), sockets }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
        self.sockets.is_abandoned.store(true, SeqCst);
        let watches = std::mem::take(&mut *self.sockets.watches());
        for watch in watches.values() {
            watch.is_ending.store(true, SeqCst);
            watch.wake();
        }
    }
}

#[derive(Default)]
struct Watch {
    may_have_data: AtomicBool,
    /// The end of the stream can come in the same event as its last bytes, and gets no other.
    is_ending: AtomicBool,
    reader: AtomicWaker,
    writer: AtomicWaker,
}

impl Watch {
    fn wake(&self) {
        self.reader.wake();
        self.writer.wake();
    }
}

pub(crate) struct Tcp {
    stream: TcpStream,
    token: Token,
    watch: Arc<Watch>,
    sockets: Arc<Sockets>,
}

impl Tcp {
    fn attempt<T>(
        &self,
        cx: &Context<'_>,
        waker: &AtomicWaker,
        operation: impl FnOnce(&TcpStream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        waker.register(cx.waker());
        if self.sockets.is_abandoned.load(SeqCst) {
            return Poll::Ready(Err(io::Error::other("its call of block_on has returned")));
        }
        match operation(&self.stream) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Watch { may_have_data, is_ending, reader, .. } = &*self.watch;
        self.attempt(cx, reader, |mut stream| {
            if !may_have_data.swap(false, SeqCst) && !is_ending.load(SeqCst) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let len = stream.read(buffer)?;
            // A short read has emptied the socket. Windows arms it again only after a failed one.
            may_have_data.fetch_or(len == buffer.len() || !cfg!(unix), SeqCst);
            Ok(len)
        })
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.attempt(cx, &self.watch.writer, |mut stream| stream.write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.shutdown(Shutdown::Write))
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.sockets.watches().remove(&self.token);
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use smol::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn connect(address: SocketAddr) -> io::Result<Tcp> {
        Sockets::current().expect("this is inside block_on").connect(address).await
    }

    #[test]
    fn more_than_the_buffers_hold_goes_both_ways_and_the_end_is_seen() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, sent) = (listener.local_addr().unwrap(), vec![7; (16 << 20) + 1]);
        let echo = std::thread::spawn(move || {
            let (mut peer, mut bytes) = (listener.accept().unwrap().0, Vec::new());
            peer.read_to_end(&mut bytes).and_then(|_| peer.write_all(&bytes))
        });
        let exchange = async {
            let (mut socket, mut received) = (connect(address).await?, Vec::new());
            socket.write_all(&sent).await?;
            socket.close().await?;
            smol::Timer::after(Duration::from_millis(1)).await;
            socket.read_to_end(&mut received).await.map(|_| received)
        };
        assert!(block_on(exchange).unwrap().unwrap() == sent);
        echo.join().unwrap().unwrap();
    }

    #[test]
    fn refusal_is_reported_and_a_socket_fails_after_its_call() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut socket = block_on(connect(address)).unwrap().unwrap();
        assert!(smol::block_on(socket.read(&mut [0])).is_err());

        drop(listener);
        let refusal = block_on(connect(address)).unwrap().err().map(|error| error.kind());
        assert_eq!(refusal, Some(io::ErrorKind::ConnectionRefused));
    }
}
