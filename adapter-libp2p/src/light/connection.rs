//! One connection of a client that has no swarm: the dial, then the muxer and its streams.
//!
//! A swarm has one key, cannot abort a single dial or a stalled close, and starts two timers on
//! another thread for each stream. A client needs none of what it offers in return.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use libp2p_core::muxing::StreamMuxerExt;
use multistream_select::{
    ListenerSelectFuture, Negotiated, Version, dialer_select_proto, listener_select_proto,
};
use waku_machine::proto::{PeerAddress, PeerId, Protocol, Wire};
use waku_machine::{Client, CloseCause, Command, ConnectionId, Event, StreamError};

use crate::keys;
use crate::runtime::Runtime;
use crate::streams::Streams;
use crate::transport::{self, ByteCounter, Credentials, Yamux};
use crate::wake_flag::WakeFlag;

/// How many inbound streams may be negotiating their protocol. Beyond that, the oldest is dropped.
const MAX_NEGOTIATING: usize = 256;

pub(crate) struct DirectConnection {
    connection: ConnectionId,
    /// The peer that we expect to find at the address.
    peer: PeerId,
    state: State,
    /// The inbound streams whose protocol is not agreed yet, oldest first.
    negotiating: VecDeque<ListenerSelectFuture<libp2p_yamux::Stream, Protocol>>,
    streams: Streams<Negotiated<libp2p_yamux::Stream>>,
    counter: ByteCounter,
    wake_flag: Arc<WakeFlag>,
    /// The waker for everything in this connection. It sets `wake_flag`.
    waker: Waker,
}

enum State {
    Dialling(BoxFuture<'static, io::Result<(libp2p_identity::PeerId, Yamux)>>),
    Up(Box<Yamux>),
}

impl DirectConnection {
    pub(crate) fn dial(
        runtime: Arc<dyn Runtime>,
        connection: ConnectionId,
        address: &PeerAddress,
        credentials: Credentials,
        driver: Arc<AtomicWaker>,
    ) -> Self {
        let public_key = credentials.key.public();
        let identify = keys::identify(&public_key, Client::INBOUND_PROTOCOLS).to_frame();
        let wake_flag = WakeFlag::new(driver);
        let counter = ByteCounter::default();
        let dial =
            transport::dial(runtime, address.address().clone(), credentials, counter.clone());
        Self {
            connection,
            peer: address.peer(),
            state: State::Dialling(dial.boxed()),
            negotiating: VecDeque::new(),
            streams: Streams::new(connection, identify),
            counter,
            waker: wake_flag.clone().into(),
            wake_flag,
        }
    }

    pub(crate) fn command(&mut self, command: Command) {
        self.streams.command(command);
        self.wake_flag.set();
    }

    pub(crate) fn has_work(&self) -> bool {
        self.wake_flag.is_set()
    }

    /// Does one round of work, if there is any. Returns false once the connection is gone.
    pub(crate) fn drive(&mut self, events: &mut Vec<Event>) -> bool {
        let has_work = self.wake_flag.reset();
        if !has_work {
            return true;
        }
        let waker = self.waker.clone();
        let cx = &mut Context::from_waker(&waker);
        let Poll::Ready(cause) = self.poll(cx, events) else {
            self.report(events);
            return true;
        };
        tracing::debug!(peer = %self.peer, ?cause, "connection ended");
        events.extend(self.streams.last_events(cx));
        events.push(Event::Closed { connection: self.connection, cause });
        false
    }

    /// Appends what has happened on the streams, and how many bytes of an unfinished frame have
    /// arrived.
    fn report(&mut self, events: &mut Vec<Event>) {
        for event in self.streams.events() {
            if matches!(event, Event::Received { .. }) {
                self.counter.reset();
            }
            events.push(event);
        }
        if matches!(self.state, State::Up(_)) && !self.has_work() {
            events.extend(self.counter.report(self.connection));
        }
    }

    /// Ready, with the cause, once the dial has failed or the connection has ended.
    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) -> Poll<CloseCause> {
        let muxer = match &mut self.state {
            State::Up(muxer) => muxer,
            State::Dialling(dial) => {
                return match ready!(dial.poll_unpin(cx)) {
                    Ok((peer, muxer)) => {
                        self.handle_dialled(cx, keys::peer_id(peer), muxer, events)
                    }
                    Err(error) => Poll::Ready(transport::close_cause(&error)),
                };
            }
        };
        let closed = |error| Poll::Ready(transport::close_cause(&io::Error::from(error)));

        while let Some(protocol) = self.streams.next_unopened() {
            let stream = match muxer.poll_outbound_unpin(cx) {
                Poll::Ready(Ok(stream)) => stream,
                Poll::Ready(Err(error)) => return closed(error),
                Poll::Pending => break,
            };
            // Proposing a single protocol lazily only fills a buffer, so it never waits.
            let proposed = dialer_select_proto(stream, [protocol], Version::V1Lazy).now_or_never();
            let stream = proposed.and_then(Result::ok).map(|(_, stream)| stream);
            self.streams.handle_opened(protocol, stream.ok_or(StreamError::Reset));
        }
        self.negotiating.retain_mut(|negotiation| {
            let Poll::Ready(result) = negotiation.poll_unpin(cx) else { return true };
            if let Ok((protocol, stream)) = result {
                self.streams.handle_accepted(protocol, stream);
            }
            false
        });
        self.streams.drive(cx);

        // This is also what writes the streams' frames to the socket, and reads theirs from it.
        match ready!(muxer.poll_inbound_unpin(cx)) {
            Ok(stream) => {
                if self.negotiating.len() == MAX_NEGOTIATING {
                    self.negotiating.pop_front();
                }
                let served = Client::INBOUND_PROTOCOLS.iter().copied().chain([Protocol::Identify]);
                self.negotiating.push_back(listener_select_proto(stream, served));
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Err(error) => closed(error),
        }
    }

    /// Ready, with the cause, if the connection must end because another peer has answered.
    fn handle_dialled(
        &mut self,
        cx: &Context<'_>,
        peer: PeerId,
        muxer: Yamux,
        events: &mut Vec<Event>,
    ) -> Poll<CloseCause> {
        if peer != self.peer {
            return Poll::Ready(CloseCause::OtherPeer(peer));
        }
        tracing::debug!(%peer, "connected");
        events.push(Event::Connected { connection: self.connection, peer });
        self.counter.reset();
        self.state = State::Up(Box::new(muxer));
        // The muxer is first polled in the next round, when the machine has made its first
        // requests. They then leave in the same packet as the proposal of yamux.
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
