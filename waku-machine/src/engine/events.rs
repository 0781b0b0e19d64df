//! Hands each event of the network to the parts that it concerns.

use core::time::Duration;

use waku_proto::{Bytes, PeerId, Protocol, PubsubTopic, WakuMessage};

use super::{Engine, Phase};
use crate::boundary::{ConnectionId, Event, StreamError, StreamId};
use crate::capacity::Quota;
use crate::peer_info::PeerFailure;
use crate::receiving::{Live, Relayed};
use crate::relay::{ReceivedId, RelayCommand, RelayEvent, Verdict};
use crate::request::{Pending, Purpose, Reply};
use crate::streams::StreamEvent;

/// How long a peer has to write its Metadata request.
const METADATA_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Connections and streams.
impl Engine {
    pub(crate) fn handle(&mut self, event: Event) {
        let takes_traffic = self.takes_traffic();
        let cx = &mut self.cx;
        match event {
            Event::Connected { connection, peer } => {
                self.peers.wake().handle_connected(cx, connection, peer, takes_traffic);
            }
            Event::Closed { connection, cause } => {
                self.peers.wake().handle_closed(cx, connection, cause);
            }
            Event::Resolved { errand, texts } => {
                self.peers.wake().handle_resolved(cx, errand, texts);
            }
            Event::Proved { errand, proof } => self.sending.wake().handle_proof(cx, errand, proof),
            Event::ProofFailed { errand, reason } => {
                self.sending.wake().handle_proof_failure(cx, errand, reason);
            }
            Event::Incoming { stream, protocol } => self.handle_incoming(stream, protocol),
            Event::Relay(event) => self.handle_relay(event),
            event => self.handle_stream_event(event),
        }
    }

    /// Whether peers may connect to us and relay through us.
    fn takes_traffic(&self) -> bool {
        self.phase != Phase::Closed && !self.cx.restrictions.is_paused
    }

    fn handle_incoming(&mut self, stream: StreamId, protocol: Protocol) {
        let connection = stream.connection();
        let Some(peer) = self.peers.peer(connection) else {
            self.cx.streams.refuse(stream);
            return;
        };
        self.handle_traffic(connection);
        let cx = &mut self.cx;
        let deadline = match protocol {
            Protocol::Metadata => Some(cx.now.mono + METADATA_REQUEST_TIMEOUT),
            Protocol::Ping => None,
            Protocol::FilterPush if !cx.config.relay => None,
            _ => {
                cx.streams.refuse(stream);
                return;
            }
        };
        let is_accepted = cx.streams.accept(stream, protocol, deadline);
        if is_accepted && protocol == Protocol::Ping {
            cx.traffic.of(peer, protocol).requests_received += 1;
        }
        if !is_accepted && protocol == Protocol::FilterPush {
            self.receiving.wake().handle_lost_push(cx, connection);
        }
    }

    fn handle_stream_event(&mut self, event: Event) {
        if let Event::Received { stream, bytes } = &event {
            self.count_received(*stream, bytes.len());
        }
        match &event {
            Event::Arriving { connection, len } => self.handle_response_bytes(*connection, *len),
            Event::Received { stream, bytes } if !stream.is_inbound() => {
                self.handle_response_bytes(stream.connection(), bytes.len());
            }
            // A stream that ends or breaks is no sign of life: a dying connection does that too.
            Event::Received { stream, .. }
            | Event::Failed { stream, error: StreamError::Unsupported } => {
                self.handle_traffic(stream.connection());
            }
            _ => {}
        }
        let has_work = self.sending.without_waking().handle_stream_event(&mut self.cx, &event);
        self.sending.wake_if(has_work);
        self.cx.streams.handle(self.cx.now.mono, event);
    }

    fn count_received(&mut self, stream: StreamId, len: usize) {
        let Some(protocol) = self.cx.streams.protocol(stream) else { return };
        let Some(peer) = self.peers.peer(stream.connection()) else { return };
        let counts = self.cx.traffic.of(peer, protocol);
        counts.bytes_received += len as u64;
        if protocol == Protocol::Ping && stream.is_inbound() {
            // The streams echo these bytes.
            counts.bytes_sent += len as u64;
        }
    }

    /// Bytes have arrived that may be part of a response.
    fn handle_response_bytes(&mut self, connection: ConnectionId, len: usize) {
        let cx = &mut self.cx;
        if self.peers.connection(connection).is_some() {
            let transfer = cx.streams.partial_frame_age(cx.now.mono, connection);
            let has_changed = cx.capacity.handle_progress(cx.now.mono, connection, len, transfer);
            // The readers of Stores have a further download to wait for, which may pause again
            // before the ones that they know of. A message may now be better off at another peer.
            if has_changed {
                self.sending.wake();
                self.wake_readers_of_stores();
                self.receiving.wake().review_recoveries();
            }
        }
        self.handle_traffic(connection);
    }

    /// The peer has sent something, so the connection is alive.
    fn handle_traffic(&mut self, connection: ConnectionId) {
        let has_work = self.peers.without_waking().handle_traffic(&mut self.cx, connection);
        self.peers.wake_if(has_work);
    }
}

/// Frames and replies.
impl Engine {
    /// Hands on every frame and reply that the streams have completed.
    pub(super) fn dispatch_stream_events(&mut self) {
        while let Some(event) = self.cx.streams.poll_event() {
            self.dispatch(event);
        }
    }

    fn dispatch(&mut self, event: StreamEvent<Pending>) {
        let cx = &mut self.cx;
        match event {
            StreamEvent::Reply { connection, protocol, tag, result, timing } => {
                let (purpose, reply) = cx.read_reply(connection, protocol, tag, result, timing);
                // Its round trip would make this peer look nearer than those that negotiate first.
                let is_preopened = matches!(purpose, Purpose::LightPush(it) if it.is_preopened);
                self.learn_from_reply(&reply, timing.round_trip.filter(|_| !is_preopened));
                self.dispatch_reply(purpose, &reply);
            }
            StreamEvent::Frame { stream, protocol: Protocol::FilterPush, frame } => {
                let connection = stream.connection();
                let Some(peer) = self.peers.peer(connection) else { return };
                cx.traffic.of(peer, Protocol::FilterPush).requests_received += 1;
                let receiving = self.receiving.without_waking();
                let live = receiving.handle_push(
                    cx,
                    &self.peers,
                    self.sending.own_hashes(),
                    connection,
                    frame,
                );
                self.handle_live(peer, live);
            }
            StreamEvent::Frame { stream, frame, .. } => {
                self.peers.wake().handle_metadata_request(cx, stream, frame);
            }
            StreamEvent::Malformed { connection, protocol } => match self.peers.peer(connection) {
                Some(peer) if protocol == Protocol::FilterPush => {
                    self.receiving.wake().handle_malformed_push(cx, connection, peer);
                }
                _ => cx.stats.malformed_frames += 1,
            },
        }
    }

    /// Tells the peers what a reply says about its connection, whatever the request was for.
    fn learn_from_reply(&mut self, reply: &Reply, round_trip: Option<Duration>) {
        if reply.is_rate_limited() {
            let has_work = self.peers.without_waking().handle_rate_limit(&self.cx);
            self.peers.wake_if(has_work);
        }
        match reply.failure() {
            None | Some(PeerFailure::Refused { .. }) => {
                if let Some(sample) = round_trip {
                    self.peers.without_waking().handle_round_trip(reply.connection, sample);
                }
            }
            Some(_) => self.peers.wake().handle_unanswered(&mut self.cx, reply),
        }
    }

    fn dispatch_reply(&mut self, purpose: Purpose, reply: &Reply) {
        // The request has given back its share of the link and of the node's streams, which any of
        // these may be waiting for.
        self.sending.wake();
        if reply.protocol == Protocol::Store {
            self.wake_readers_of_stores();
            // Under a rate limit each answer may move the node's pace, for every request that waits.
            if self.cx.capacity.is_rate_limited(self.cx.now.mono, reply.connection, Quota::Recovery)
            {
                self.receiving.wake().review_recoveries();
            }
        }

        let Self { cx, peers, sending, receiving, history, clock_check, .. } = self;
        match purpose {
            Purpose::Ping => {}
            Purpose::Identify => peers.wake().handle_identify_reply(cx, reply),
            Purpose::Metadata => peers.wake().handle_metadata_reply(cx, reply),
            Purpose::Cleanup => peers.wake().handle_cleanup_reply(cx, reply),
            Purpose::PeerExchange => peers.wake().handle_peer_exchange_reply(cx, reply),
            Purpose::LightPush(copy) => {
                sending.wake().handle_lightpush_reply(cx, peers, copy, reply);
            }
            Purpose::Confirmation(checks) => {
                sending.wake().handle_store_check_reply(cx, peers, checks, reply);
            }
            Purpose::ClockCheck(round) => clock_check.wake().handle_reply(cx, peers, round, reply),
            Purpose::Filter => receiving.wake().handle_filter_reply(cx, peers, reply),
            Purpose::Survey(id) => receiving.wake().handle_survey_reply(cx, peers, id, reply),
            Purpose::Recovery(id) => {
                receiving.wake().handle_store_reply(cx, peers, sending.own_hashes(), id, reply);
            }
            Purpose::History(id, index) => history.wake().handle_reply(cx, peers, id, index, reply),
        }
    }

    /// Follows up a message that `peer` has pushed or relayed. It may confirm a send of ours.
    fn handle_live(&mut self, peer: PeerId, live: Live) {
        self.receiving.wake_if(live.has_made_work);
        if let Some(hash) = live.hash
            && self.sending.is_pending(hash)
        {
            self.sending.wake().handle_echo(&mut self.cx, peer, hash);
        }
    }
}

/// Relay.
impl Engine {
    fn handle_relay(&mut self, event: RelayEvent) {
        match event {
            RelayEvent::Received { id, peer, topic, data } => {
                self.handle_relayed(id, peer, topic, data);
            }
            RelayEvent::Published { id, result } => {
                // Gossipsub does not bring our own messages back, so the subscriptions get them here.
                let cx = &mut self.cx;
                if let Some((shard, message)) = self.sending.wake().handle_published(cx, id, result)
                    && let Some(relay) = self.peers.relays().next()
                {
                    let relayed = Relayed { peer: relay.peer, shard, message, frame_len: 0 };
                    let receiving = self.receiving.without_waking();
                    let live = receiving.handle_relayed(cx, self.sending.own_hashes(), relayed);
                    self.receiving.wake_if(live.has_made_work);
                }
            }
            RelayEvent::Mesh { topic, peers } => self.peers.wake().handle_mesh(&topic, peers),
        }
    }

    fn handle_relayed(&mut self, id: ReceivedId, peer: PeerId, shard: PubsubTopic, data: Bytes) {
        let counts = self.cx.traffic.of(peer, Protocol::Relay);
        counts.requests_received += 1;
        counts.bytes_received += data.len() as u64;
        // Gossipsub names no connection, so this is a sign of life only if the peer has just one.
        if let Some(connection) = self.peers.only_connection_to(peer) {
            self.handle_traffic(connection);
        }
        let is_wanted = self.takes_traffic() && self.peers.has_joined(&shard);
        let cx = &mut self.cx;
        if !is_wanted {
            cx.relay(RelayCommand::Verdict { id, verdict: Verdict::Ignore });
            return;
        }
        let frame_len = data.len();
        let Ok(message) = WakuMessage::from_bytes(data) else {
            cx.stats.relay_rejected += 1;
            cx.relay(RelayCommand::Verdict { id, verdict: Verdict::Reject });
            return;
        };
        cx.stats.relayed += 1;
        cx.relay(RelayCommand::Verdict { id, verdict: Verdict::Accept });
        let relayed = Relayed { peer, shard, message, frame_len };
        let live =
            self.receiving.without_waking().handle_relayed(cx, self.sending.own_hashes(), relayed);
        self.handle_live(peer, live);
    }
}
