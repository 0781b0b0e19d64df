//! A Waku light client for browsers, Web Workers and Node, on `wasm32-unknown-unknown`.
//!
//! `Web` is a `Runtime` over the platform's WebSocket and timers. All else is
//! waku-adapter-libp2p, whose items this crate re-exports. JavaScript applications use the npm
//! package that is built from it. For any other target this crate is empty.
//!
//! There are no threads and no files here. So save with `Builder::async_storage`, record with
//! `Builder::async_record`, and read DNS trees with `Builder::resolver`. Call
//! `Client::network_changed` at the page's `online` event, `Client::pause` at `pagehide`, and
//! `Client::resume` at `pageshow`.

#![cfg(all(target_family = "wasm", target_os = "unknown"))]

#[cfg(feature = "bindings")]
mod bindings;
mod timer;
mod websocket;

use std::io;
use std::net::SocketAddr;

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use send_wrapper::SendWrapper;
use waku_adapter_libp2p::proto::{Host, Transport};
pub use waku_adapter_libp2p::*;
use web_time::Instant;

/// A light client in a browser.
pub type Client = waku_adapter_libp2p::Client<Web>;

/// The JavaScript event loop of the present thread, with its WebSocket and its timers.
///
/// JavaScript's values cannot leave their thread, so a client on this runtime panics if another
/// thread polls it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Web;

impl Runtime for Web {
    fn spawn(&self, future: BoxFuture<'static, ()>) {
        wasm_bindgen_futures::spawn_local(future);
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        SendWrapper::new(timer::sleep_until(deadline)).boxed()
    }

    fn dial(&self, _: Host, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        future::err(io::Error::other("a browser cannot open a TCP connection")).boxed()
    }

    fn transports(&self) -> &[Transport] {
        &[Transport::WebSocket, Transport::SecureWebSocket]
    }

    fn open_websocket(
        &self,
        address: &Address,
    ) -> Option<BoxFuture<'static, io::Result<Box<dyn Socket>>>> {
        Some(SendWrapper::new(websocket::open(address.websocket_url()?)).boxed())
    }

    fn listen(&self, _: SocketAddr) -> io::Result<Listener> {
        Err(io::Error::other("a browser cannot listen on a port"))
    }
}

/// The text of something that JavaScript has thrown.
fn describe(thrown: &wasm_bindgen::JsValue) -> String {
    let message = js_sys::Reflect::get(thrown, &"message".into()).unwrap_or_default();
    message.as_string().or(thrown.as_string()).unwrap_or_else(|| "no reason was given".into())
}
