//! The transport that accepts connections, under one key. A service node dials with it too.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures::future::{self, Either};
use libp2p_core::muxing::StreamMuxerBox;
use libp2p_core::transport::Boxed;
use libp2p_core::upgrade::InboundConnectionUpgrade;
use libp2p_core::{ConnectedPoint, Transport};
use libp2p_identity::{Keypair, PeerId};
use multistream_select::listener_select_proto;
use waku_machine::proto;

use super::batched_socket::BatchedSocket;
use super::tcp::Tcp;
use super::{ByteCounter, NOISE, Tls, YAMUX, muxer, noise, secure_outbound, websocket, yamux};
use crate::keys;
use crate::runtime::{Runtime, Socket};

/// mplex is accepted from peers that dial us, because js-waku has no other muxer.
const MPLEX: &str = "/mplex/6.7.0";

/// The machine hears of an inbound connection only after its handshake, so it cannot end one that
/// never gets there. nwaku allows as long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// A socket whose Noise handshake has shown who the peer is.
pub(crate) struct Handshake {
    pub(crate) peer: proto::PeerId,
    pub(crate) counter: ByteCounter,
}

/// TCP and WebSocket, with Noise and a muxer on top. Each completed handshake is sent to
/// `handshakes`, if that is given.
pub(crate) fn transport(
    runtime: Arc<dyn Runtime>,
    key: Keypair,
    tls: Tls,
    handshakes: Option<mpsc::Sender<Handshake>>,
) -> Boxed<(PeerId, StreamMuxerBox)> {
    let tcp = || Tcp::new(runtime.clone());
    let sockets =
        websocket::transport(tcp(), tls).or_transport(tcp()).map(|socket, _| match socket {
            Either::Left(websocket) => Box::new(websocket),
            Either::Right(socket) => socket,
        });
    let upgrade = move |socket, endpoint: ConnectedPoint| async move {
        let counter = ByteCounter::default();
        let socket = counter.attach(socket);
        let handshake = async {
            if endpoint.is_listener() {
                return secure_inbound(socket, &key).await;
            }
            let (peer, muxer) = secure_outbound(socket, &key).await?;
            Ok((peer, muxer::for_swarm(muxer)))
        };
        let timeout = runtime.sleep_until(Instant::now() + HANDSHAKE_TIMEOUT);
        let Either::Left((done, _)) = future::select(Box::pin(handshake), timeout).await else {
            return Err(io::Error::from(io::ErrorKind::TimedOut));
        };
        let (peer, muxer) = done?;
        if let Some(handshakes) = handshakes {
            let _driver_may_be_gone =
                handshakes.send(Handshake { peer: keys::peer_id(peer), counter });
        }
        Ok((peer, muxer))
    };
    sockets.and_then(upgrade).boxed()
}

async fn secure_inbound(
    socket: Box<dyn Socket>,
    key: &Keypair,
) -> io::Result<(PeerId, StreamMuxerBox)> {
    let (id, socket) = listener_select_proto(socket, [NOISE]).await?;
    let (peer, socket) = noise(key)?.upgrade_inbound(socket, id).await.map_err(io::Error::other)?;
    let (id, socket) = listener_select_proto(socket, [YAMUX, MPLEX]).await?;
    let socket: Box<dyn Socket> = Box::new(socket);
    let muxer = if id == YAMUX {
        muxer::for_swarm(yamux().upgrade_inbound(BatchedSocket::new(socket), id).await?)
    } else {
        muxer::for_swarm(libp2p_mplex::Config::new().upgrade_inbound(socket, id).await?)
    };
    Ok((peer, muxer))
}
