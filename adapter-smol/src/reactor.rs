//! A small reactor, which waits for a future's sockets on the thread that polls the future.
//!
//! It exists only because it saves CPU. smol watches sockets from a thread of its own, so each
//! arrival wakes two threads and registers its socket again. At 10 messages a second, a publisher
//! or a subscriber needs about 30% less CPU per message with this reactor. In a burst, where one
//! wake-up serves many messages, it saves little or nothing. docs/benchmarks.md has the figures. It
//! is worth keeping only while it saves over a fifth.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Events, Interest, Registry, Token};
use smol::io::{AsyncRead, AsyncWrite};

use crate::coalescing::Coalescing;

/// A future that keeps waking itself is polled this many times before the sockets are checked.
const POLLS_PER_SOCKET_CHECK: u32 = 8;
/// The token of the event by which another thread wakes this one. Sockets get the tokens from 1 on.
const WAKE_UP: Token = Token(0);

thread_local! {
    static CURRENT: RefCell<Option<Arc<Reactor>>> = const { RefCell::new(None) };
}

/// Runs a future to its end on this thread, at less cost than `smol::block_on` if it holds a
/// client's [`Driver`](crate::Driver).
///
/// The connections that the driver makes are then watched by this thread, and fail once the call
/// has returned. Everything else of smol's works as usual. It fails only if the system gives no
/// poller.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    block_on_coalescing(Duration::ZERO, future)
}

/// As [`block_on`], but trades up to `window` of latency for CPU while traffic is dense.
///
/// Once arrivals have kept waking the thread within `window` of each other, it sleeps for that long
/// whenever it is idle, and then handles all that has come. That holds up the future's timers and
/// sends too, so keep it to a few milliseconds. Sparse traffic is handled at once, as ever.
pub fn block_on_coalescing<T>(window: Duration, future: impl Future<Output = T>) -> io::Result<T> {
    let mut coalescing = Coalescing::new(window);
    let mut poller = mio::Poll::new()?;
    let mut events = Events::with_capacity(64);
    let state = AtomicU8::new(RUNNING);
    let future_waker =
        Arc::new(FutureWaker { state, poller: mio::Waker::new(poller.registry(), WAKE_UP)? });
    let scope = Scope::enter(poller.registry().try_clone()?);
    let waker = Waker::from(future_waker.clone());
    let mut future = pin!(future);
    loop {
        let mut is_idle = false;
        for _ in 0..POLLS_PER_SOCKET_CHECK {
            future_waker.state.store(RUNNING, SeqCst);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            // The future is idle if nothing has woken it during that poll.
            is_idle = future_waker.state.compare_exchange(RUNNING, WAITING, SeqCst, SeqCst).is_ok();
            if is_idle {
                break;
            }
        }
        let timeout = match coalescing.pause() {
            _ if !is_idle => Some(Duration::ZERO),
            Some(pause) => {
                std::thread::sleep(pause);
                Some(Duration::ZERO)
            }
            None => None,
        };
        match poller.poll(&mut events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => future_waker.state.store(WOKEN, SeqCst),
        }
        if is_idle {
            coalescing.handle_wake_up(Instant::now(), !events.is_empty());
        }
        for event in &events {
            let readiness = scope.reactor.sockets().get(&event.token()).cloned();
            if let Some(readiness) = readiness {
                readiness.handle_event(event);
            }
        }
    }
}

/// The future is being polled.
const RUNNING: u8 = 0;
/// The future must be polled again.
const WOKEN: u8 = 1;
/// The thread is waiting for the sockets, or is about to.
const WAITING: u8 = 2;

/// Wakes the future. That takes a system call only while its thread is waiting.
struct FutureWaker {
    /// One of [`RUNNING`], [`WOKEN`] and [`WAITING`].
    state: AtomicU8,
    poller: mio::Waker,
}

impl Wake for FutureWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let previous = self.state.swap(WOKEN, SeqCst);
        if previous == WAITING {
            let _the_poller_is_gone = self.poller.wake();
        }
    }
}

/// The sockets of one call of [`block_on`].
pub(crate) struct Reactor {
    registry: Registry,
    sockets: Mutex<HashMap<Token, Arc<Readiness>>>,
    last_token: AtomicUsize,
    /// The call has returned, so nobody watches the sockets any more.
    has_stopped: AtomicBool,
}

impl Reactor {
    /// The reactor of the call of [`block_on`] that this thread is in, if any.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(crate) async fn connect(self: Arc<Self>, address: SocketAddr) -> io::Result<Tcp> {
        let mut stream = TcpStream::connect(address)?;
        let token = Token(self.last_token.fetch_add(1, SeqCst) + 1);
        let readiness = Arc::<Readiness>::default();
        self.sockets().insert(token, readiness.clone());
        let registered =
            self.registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE);
        let socket = Tcp { stream, token, readiness, reactor: self };
        registered?;

        let is_connected = |stream: &TcpStream| match stream.take_error()? {
            Some(error) => Err(error),
            None => {
                stream.peer_addr().map_err(|_still_connecting| io::ErrorKind::WouldBlock.into())
            }
        };
        std::future::poll_fn(|cx| socket.attempt(cx, &socket.readiness.writer, is_connected))
            .await?;
        socket.stream.set_nodelay(true)?;
        Ok(socket)
    }

    fn sockets(&self) -> MutexGuard<'_, HashMap<Token, Arc<Readiness>>> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes a new reactor the thread's current one, until this is dropped.
struct Scope {
    reactor: Arc<Reactor>,
    /// The reactor of an enclosing call of [`block_on`].
    outer: Option<Arc<Reactor>>,
}

impl Scope {
    fn enter(registry: Registry) -> Self {
        let reactor = Arc::new(Reactor {
            registry,
            sockets: Mutex::default(),
            last_token: AtomicUsize::new(0),
            has_stopped: AtomicBool::new(false),
        });
        Self { outer: CURRENT.replace(Some(reactor.clone())), reactor }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
        self.reactor.has_stopped.store(true, SeqCst);
        let sockets = std::mem::take(&mut *self.reactor.sockets());
        for readiness in sockets.values() {
            readiness.is_ending.store(true, SeqCst);
            readiness.wake();
        }
    }
}

/// What the poller has said of one socket, and the tasks that wait for it.
#[derive(Default)]
struct Readiness {
    /// The poller has reported bytes, and no read has emptied the socket since.
    may_have_data: AtomicBool,
    /// The socket has ended or failed, so every read is tried. The end can come in the same event
    /// as the last bytes, and no further event follows it.
    is_ending: AtomicBool,
    reader: AtomicWaker,
    writer: AtomicWaker,
}

impl Readiness {
    fn handle_event(&self, event: &Event) {
        if event.is_read_closed() || event.is_error() {
            self.is_ending.store(true, SeqCst);
        }
        if event.is_readable() {
            self.may_have_data.store(true, SeqCst);
        }
        self.wake();
    }

    fn wake(&self) {
        self.reader.wake();
        self.writer.wake();
    }
}

/// A TCP socket that a [`Reactor`] watches.
pub(crate) struct Tcp {
    stream: TcpStream,
    token: Token,
    readiness: Arc<Readiness>,
    reactor: Arc<Reactor>,
}

impl Tcp {
    /// Tries `operation`. If that would block, the task is woken through `waker` at the next event.
    fn attempt<T>(
        &self,
        cx: &Context<'_>,
        waker: &AtomicWaker,
        operation: impl FnOnce(&TcpStream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        waker.register(cx.waker());
        if self.reactor.has_stopped.load(SeqCst) {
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
        let Readiness { may_have_data, is_ending, reader, .. } = &*self.readiness;
        self.attempt(cx, reader, |mut stream| {
            // A muxer polls several times for each message, and this saves the system calls.
            let had_event = may_have_data.swap(false, SeqCst);
            if !had_event && !is_ending.load(SeqCst) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let len = stream.read(buffer)?;
            // A short read has emptied the socket. Windows reports the next event only after a read
            // that would block.
            if len == buffer.len() || !cfg!(unix) {
                may_have_data.store(true, SeqCst);
            }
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
        self.attempt(cx, &self.readiness.writer, |mut stream| stream.write(bytes))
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
        self.reactor.sockets().remove(&self.token);
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use smol::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn connect(address: SocketAddr) -> io::Result<Tcp> {
        Reactor::current().expect("this is inside block_on").connect(address).await
    }

    #[test]
    fn more_than_the_buffers_hold_goes_both_ways_and_the_end_is_seen() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let sent = vec![7; (16 << 20) + 1];
        let echo = std::thread::spawn(move || {
            let mut peer = listener.accept().unwrap().0;
            let mut bytes = Vec::new();
            peer.read_to_end(&mut bytes).and_then(|_| peer.write_all(&bytes))
        });
        let exchange = async {
            let mut socket = connect(address).await?;
            let mut received = Vec::new();
            socket.write_all(&sent).await?;
            socket.close().await?;
            smol::Timer::after(Duration::from_millis(1)).await;
            socket.read_to_end(&mut received).await.map(|_| received)
        };
        assert!(block_on(exchange).unwrap().unwrap() == sent);
        echo.join().unwrap().unwrap();
    }

    #[test]
    fn coalescing_misses_neither_bytes_nor_a_wake_up_from_another_thread() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let echo = std::thread::spawn(move || {
            let peer = listener.accept().unwrap().0;
            io::copy(&mut &peer, &mut &peer)
        });
        let exchange = async {
            let mut socket = connect(address).await?;
            let mut received = [0; 20];
            for number in 0..20 {
                socket.write_all(&[smol::unblock(move || number as u8).await]).await?;
                socket.read_exact(&mut received[number..=number]).await?;
            }
            io::Result::Ok(received)
        };
        let received = block_on_coalescing(Duration::from_millis(10), exchange).unwrap().unwrap();
        assert!(received.into_iter().eq(0..20));
        assert_eq!(echo.join().unwrap().unwrap(), 20);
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
