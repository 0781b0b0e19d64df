//! Takes the events of the network, the replies to requests, and the reports of the other parts.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::identify::Identify;
use waku_proto::metadata::Metadata;
use waku_proto::{Bytes, PeerId, Protocol, Wire};

use super::Peers;
use super::book::WaitReason;
use super::connections::Ending;
use super::metadata::RelayedShards;
use super::profile::offered_protocols;
use super::shard::our_metadata;
use crate::boundary::{CloseCause, Command, ConnectionId, ErrandId, StreamId};
use crate::context::Context;
use crate::peer_info::{PeerFailure, Service};
use crate::report::Report;
use crate::request::Reply;

/// If a peer has sent anything this recently, an overdue answer is no reason to test its
/// connection.
const RECENTLY_HEARD: Duration = Duration::from_secs(3);

/// Connections.
impl Peers {
    /// A dial has succeeded, or a peer has dialled us. Only a relay client accepts the latter, and
    /// only as long as it `takes_traffic`.
    pub(crate) fn handle_connected(
        &mut self,
        cx: &mut Context,
        id: ConnectionId,
        peer: PeerId,
        takes_traffic: bool,
    ) {
        if let Some(setup) = self.connections.setups.get_mut(&id) {
            if setup.peer == peer {
                setup.handle_connected(cx);
            } else {
                let failure = PeerFailure::Connection(format!("{peer} answered instead"));
                self.connections.end(cx, id, Ending::Dropped(failure));
            }
            return;
        }
        if self.connections.ready.contains_key(&id) {
            return;
        }
        let accepts_inbound = cx.config.relay && takes_traffic && self.connections.can_accept();
        if id.is_inbound() && accepts_inbound {
            self.connections.accept(cx, id, peer);
        } else {
            cx.streams.command(Command::Disconnect { connection: id });
        }
    }

    pub(crate) fn handle_closed(&mut self, cx: &mut Context, id: ConnectionId, cause: CloseCause) {
        self.connections.end(cx, id, Ending::Closed(cause));
    }

    /// The peer has sent something. Returns true if that has ended a probe of the connection, or has
    /// brought the next one forward.
    pub(crate) fn handle_traffic(&mut self, cx: &mut Context, id: ConnectionId) -> bool {
        let Some(conn) = self.connections.ready.get_mut(&id) else { return false };
        let planned_probe = conn.liveness.poll_timeout();
        let Some(probe_time) = conn.handle_traffic(cx.now.mono, cx.upkeep) else {
            return conn.liveness.poll_timeout() < planned_probe;
        };
        let peer = conn.peer;
        for (service, failure) in conn.confirm_suspected_failures(probe_time) {
            self.blame(cx, peer, service, failure);
        }
        true
    }

    /// The device has slept. Any connection may be dead by now, and no peer is to blame for that.
    pub(crate) fn handle_sleep(&mut self, cx: &Context) {
        for conn in self.connections.ready.values_mut() {
            conn.handle_sleep(cx.now.mono);
        }
        self.connections.doubt_offers(cx.now.mono);
        self.discovery.retry_now();
        self.connections.book.bring_forward(WaitReason::Retry, cx.now.mono);
    }
}

/// The ends of requests, whichever part has made them.
impl Peers {
    /// A request on this connection was answered after `sample`.
    pub(crate) fn handle_round_trip(&mut self, id: ConnectionId, sample: Duration) {
        if let Some(conn) = self.connections.ready.get_mut(&id) {
            conn.round_trip.update(sample);
        }
    }

    /// A node has limited our rate. In low-power mode further connections would then not be spares.
    /// Returns true if more are wanted now than before.
    pub(crate) fn handle_rate_limit(&mut self, cx: &Context) -> bool {
        let now = cx.now.mono;
        let is_news = cx.upkeep.is_low_power() && self.connections.rest.handle_rate_limit(now);
        if is_news {
            self.connections.book.bring_forward(WaitReason::Surplus, now);
        }
        is_news
    }

    /// A request has ended without a response that could be read.
    pub(crate) fn handle_unanswered(&mut self, cx: &mut Context, reply: &Reply) {
        if !self.connections.ready.contains_key(&reply.connection) {
            return;
        }
        match reply.failure() {
            Some(PeerFailure::Unsupported) if Service::of(reply.protocol).is_some() => {
                self.connections.update_profile(reply.connection, |profile| {
                    profile.protocols.retain(|protocol| *protocol != reply.protocol);
                });
            }
            Some(PeerFailure::TimedOut) if reply.protocol != Protocol::Ping => {
                cx.stats.timeouts += 1;
                // If our own link is down, the other connections should get no new work either.
                for conn in self.connections.ready.values_mut() {
                    conn.liveness.suspect(cx.now.mono);
                }
            }
            _ => {}
        }
    }
}

/// What peers say about themselves, and about others.
impl Peers {
    pub(crate) fn handle_identify_reply(&mut self, cx: &Context, reply: &Reply) {
        let id = reply.connection;
        let identify = reply.frame().and_then(|frame| Identify::decode(frame).ok());
        if let Some(setup) = self.connections.setups.get_mut(&id) {
            setup.handle_identify(cx.now.mono, identify.as_ref());
        } else if let Some(conn) = self.connection(id)
            && let Some(identify) = identify
        {
            let mut protocols = offered_protocols(&identify);
            self.connections.remove_reserved_protocols(cx, &conn.peer, &mut protocols);
            self.connections.update_profile(id, |profile| profile.protocols = protocols);
        }
    }

    pub(crate) fn handle_metadata_reply(&mut self, cx: &mut Context, reply: &Reply) {
        if let Some(frame) = reply.frame() {
            self.read_metadata(cx, reply.connection, frame);
        }
    }

    /// A Metadata request is answered whatever it says, since nwaku drops a peer that does not
    /// answer.
    pub(crate) fn handle_metadata_request(
        &mut self,
        cx: &mut Context,
        stream: StreamId,
        frame: Bytes,
    ) {
        cx.stats.metadata_answered += 1;
        let response = our_metadata(cx, &self.shards);
        if let Some(peer) = self.peer(stream.connection()) {
            let counts = cx.traffic.of(peer, Protocol::Metadata);
            counts.requests_received += 1;
            counts.bytes_sent += response.len() as u64;
        }
        cx.streams.respond(cx.now.mono, stream, response);
        self.read_metadata(cx, stream.connection(), frame);
    }

    /// A peer's Metadata request and its response both name its cluster and shards.
    fn read_metadata(&mut self, cx: &mut Context, id: ConnectionId, frame: Bytes) {
        let Ok(metadata) = Metadata::decode(frame) else {
            cx.stats.malformed_frames += 1;
            return;
        };
        let shards = RelayedShards::read(&metadata, cx.config.network.cluster_id());
        if let Some(setup) = self.connections.setups.get_mut(&id) {
            setup.handle_metadata(cx.now.mono, shards);
            return;
        }
        match shards {
            Ok(shards) => self.connections.update_profile(id, |profile| profile.shards = shards),
            Err(failure) => self.connections.end(cx, id, Ending::Dropped(failure)),
        }
    }

    /// The request to end the Filter subscription of an earlier identity is over.
    pub(crate) fn handle_cleanup_reply(&mut self, cx: &mut Context, reply: &Reply) {
        self.connections.finish_cleanup(cx, reply);
    }

    pub(crate) fn handle_peer_exchange_reply(&mut self, cx: &mut Context, reply: &Reply) {
        self.discovery.handle_peer_exchange_reply(cx, &mut self.connections.book, reply);
    }

    /// A DNS lookup has ended, with the TXT records or with the reason for its failure.
    pub(crate) fn handle_resolved(
        &mut self,
        cx: &mut Context,
        lookup: ErrandId,
        texts: Result<Vec<String>, String>,
    ) {
        self.discovery.handle_resolved(cx, &mut self.connections.book, lookup, texts);
    }
}

/// What the other parts have found out.
impl Peers {
    pub(crate) fn handle_report(&mut self, cx: &mut Context, report: Report) {
        let now = cx.now.mono;
        match report {
            Report::Blame(peer, service, failure) => self.blame(cx, peer, service, failure),
            Report::Served(peer, service) => {
                if let Some(known) = self.connections.book.get_mut(&peer) {
                    known.reputations[service].handle_success(now);
                }
            }
            Report::Suspect(id, service, failure) => {
                // A slow transfer that we asked for explains why its connection was late with other
                // answers.
                if !cx.capacity.is_congested(now, id)
                    && let Some(conn) = self.connections.ready.get_mut(&id)
                {
                    conn.suspect_failure(now, service, failure);
                }
            }
            Report::Unresponsive(id) => {
                if let Some(conn) = self.connections.ready.get_mut(&id)
                    && conn.last_heard + RECENTLY_HEARD <= now
                {
                    conn.liveness.suspect(now);
                }
            }
            Report::Awaited(peer) => self.connections.await_peer(now, peer),
            Report::Subscribing(id) => {
                if let Some(conn) = self.connections.ready.get_mut(&id) {
                    conn.has_subscribed = true;
                }
            }
        }
    }

    /// Penalizes `peer` for a failure in `service`.
    fn blame(&mut self, cx: &mut Context, peer: PeerId, service: Service, failure: PeerFailure) {
        let Some(known) = self.connections.book.get_mut(&peer) else { return };
        known.last_failure = Some(failure.clone());
        let is_new_failure = known.reputations[service].handle_failure(cx.now.mono, failure);
        if is_new_failure {
            cx.stats.peers_blamed += 1;
        }
    }
}
