//! The platform's WebSocket, as a stream of bytes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, Read};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use futures::{AsyncRead, AsyncWrite, FutureExt};
use gloo_timers::future::TimeoutFuture;
use js_sys::{ArrayBuffer, Uint8Array};
use send_wrapper::SendWrapper;
use waku_adapter_libp2p::Socket;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;
use web_sys::{BinaryType, CloseEvent, MessageEvent, WebSocket};

use crate::describe;

/// How many received bytes may wait to be read. A WebSocket cannot be told to stop reading, so one
/// that exceeds this is closed. The driver reads after each message, and so in practice this limits
/// the size of one message. The native WebSocket has the same limit.
const MAX_UNREAD: usize = 4 << 20;
/// Writes wait while the platform holds this many unsent bytes. The machine then sees the real
/// speed of the link, and an urgent frame does not queue behind megabytes.
const MAX_UNSENT: usize = 128 << 10;
/// No event says that the unsent bytes have left, so a waiting write looks this often, in ms.
const DRAIN_CHECK_INTERVAL: u32 = 10;

/// Connects. Dropping the future, or the socket, closes the connection.
pub(crate) async fn open(url: String) -> io::Result<Box<dyn Socket>> {
    let connection = Connection::new(&url)?;
    poll_fn(|cx| connection.inbound.borrow_mut().poll_open(cx)).await?;
    Ok(Box::new(WebSocketStream(SendWrapper::new(connection))))
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Connecting,
    Open,
    /// The peer has closed the connection in good order.
    Closed,
    /// The connection has failed, for this reason.
    Failed(&'static str),
}

/// What the socket's events have brought, and the reader has yet to see.
#[derive(Default)]
struct Inbound {
    state: State,
    unread: VecDeque<u8>,
    reader: Option<Waker>,
}

impl Inbound {
    fn handle_event(&mut self, event: &web_sys::Event) {
        if let Some(message) = event.dyn_ref::<MessageEvent>() {
            self.handle_message(message.data());
        } else {
            let is_clean = event.dyn_ref::<CloseEvent>().is_some_and(CloseEvent::was_clean);
            self.state = match self.state {
                State::Connecting if event.type_() == "open" => State::Open,
                // So that a page cannot scan ports, a browser never says why.
                State::Connecting => State::Failed(
                    "the WebSocket did not open: is the node up, is this its WebSocket port, and is its certificate trusted?",
                ),
                State::Open if is_clean => State::Closed,
                State::Open => State::Failed("the WebSocket broke"),
                ended => ended,
            };
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn handle_message(&mut self, data: JsValue) {
        if self.state != State::Open {
            return;
        }
        match data.dyn_into::<ArrayBuffer>() {
            Ok(bytes) if self.unread.len() + bytes.byte_length() as usize <= MAX_UNREAD => {
                self.unread.extend(Uint8Array::new(&bytes).to_vec());
            }
            Ok(_) => self.state = State::Failed("the peer sent over 4 MiB at once"),
            Err(_) => self.state = State::Failed("the peer sent text, and so is no libp2p node"),
        }
    }

    fn poll_open(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        match self.state {
            State::Connecting => self.wait(cx),
            State::Open | State::Closed => Poll::Ready(Ok(())),
            State::Failed(reason) => Poll::Ready(Err(io::Error::other(reason))),
        }
    }

    fn poll_read(&mut self, cx: &Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if !self.unread.is_empty() {
            return Poll::Ready(self.unread.read(buffer));
        }
        match self.state {
            State::Connecting | State::Open => self.wait(cx),
            State::Closed => Poll::Ready(Ok(0)),
            State::Failed(reason) => Poll::Ready(Err(io::Error::other(reason))),
        }
    }

    fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.reader = Some(cx.waker().clone());
        Poll::Pending
    }
}

/// What has been written, and not yet given to the socket.
struct Outbound {
    socket: WebSocket,
    bytes: RefCell<Vec<u8>>,
}

impl Outbound {
    fn send(&self) {
        let bytes = self.bytes.take();
        // If the socket has ended, the bytes are dropped, and the reader reports why.
        if !bytes.is_empty() && self.socket.ready_state() == WebSocket::OPEN {
            let _throws_only_while_connecting = self.socket.send_with_u8_array(&bytes);
        }
    }

    fn is_full(&self) -> bool {
        let unsent = self.socket.buffered_amount() as usize + self.bytes.borrow().len();
        unsent >= MAX_UNSENT && self.socket.ready_state() == WebSocket::OPEN
    }
}

struct Connection {
    inbound: Rc<RefCell<Inbound>>,
    outbound: Rc<Outbound>,
    drain_check: Option<TimeoutFuture>,
    /// The socket calls this until the connection is dropped.
    _listener: Closure<dyn FnMut(web_sys::Event)>,
}

impl Connection {
    fn new(url: &str) -> io::Result<Self> {
        // This throws for `ws:` on a page that came by HTTPS, and says so.
        let socket = WebSocket::new(url).map_err(|error| io::Error::other(describe(&error)))?;
        socket.set_binary_type(BinaryType::Arraybuffer);
        let inbound = Rc::new(RefCell::new(Inbound::default()));
        let listener = Closure::new({
            let inbound = inbound.clone();
            move |event| inbound.borrow_mut().handle_event(&event)
        });
        set_listener(&socket, Some(listener.as_ref().unchecked_ref()));
        let outbound = Rc::new(Outbound { socket, bytes: RefCell::default() });
        Ok(Self { inbound, outbound, drain_check: None, _listener: listener })
    }

    /// All that the driver writes in one poll leaves as one message, right after that poll. In a
    /// browser each message is a call to another process, which costs more than making it.
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<usize> {
        while self.outbound.is_full() {
            let check = &mut self.drain_check;
            ready!(
                check
                    .get_or_insert_with(|| TimeoutFuture::new(DRAIN_CHECK_INTERVAL))
                    .poll_unpin(cx)
            );
            self.drain_check = None;
        }
        let mut waiting = self.outbound.bytes.borrow_mut();
        if waiting.is_empty() {
            let outbound = self.outbound.clone();
            spawn_local(async move { outbound.send() });
        }
        waiting.extend_from_slice(bytes);
        Poll::Ready(bytes.len())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.outbound.send();
        set_listener(&self.outbound.socket, None);
        let _throws_only_for_bad_arguments = self.outbound.socket.close();
    }
}

fn set_listener(socket: &WebSocket, listener: Option<&js_sys::Function>) {
    socket.set_onopen(listener);
    socket.set_onmessage(listener);
    socket.set_onclose(listener);
    // Node sends no `close` after the `error` of a socket that never opened.
    socket.set_onerror(listener);
}

/// A [`Connection`] in the form that the adapter takes, which must be `Send`.
struct WebSocketStream(SendWrapper<Connection>);

impl AsyncRead for WebSocketStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.0.inbound.borrow_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for WebSocketStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_write(cx, bytes).map(Ok)
    }

    /// What has been written leaves by itself.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// A WebSocket cannot be half-closed, so it is closed only when it is dropped.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
