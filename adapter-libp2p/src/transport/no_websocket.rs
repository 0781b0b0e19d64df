//! What becomes of a WebSocket address in a build without that feature.

use std::io;

use waku_machine::proto::Address;

use crate::runtime::Socket;

#[derive(Clone, Default)]
pub(crate) struct Tls(());

pub(super) async fn upgrade(
    _: Box<dyn Socket>,
    _: &Address,
    _: Tls,
) -> io::Result<Box<dyn Socket>> {
    Err(io::Error::other(
        "this build has no WebSocket: use a TCP address, or the feature `websocket`",
    ))
}
