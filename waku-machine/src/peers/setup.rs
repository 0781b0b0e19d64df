//! A connection on its way from the dial to being ready.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::identify::Identify;
use waku_proto::metadata::Metadata;
use waku_proto::{Bytes, PeerId, Protocol, PubsubTopic, Shard, Wire, filter};

use super::connection::{Connection, Profile};
use super::metadata::{Handshake, Shards};
use super::retirement::takes_second_connection;
use super::shard::ShardPeers;
use crate::boundary::{ConnectionId, Identity};
use crate::context::Context;
use crate::peer_info::PeerFailure;
use crate::request::Purpose;
use crate::time::{Instant, earliest};

/// For the dial, and again for what follows it. A full nwaku lets a dial hang.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// Less than a step, so that a peer whose identify hangs can still be used.
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
/// Lets our answer reach a peer that we are about to drop.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Stage {
    Dialling,
    Greeting {
        handshake: Handshake,
        protocols: Option<Vec<Protocol>>,
    },
    /// Ending the subscription that an earlier identity left behind.
    Retiring,
    Rejected(PeerFailure),
}

#[derive(Debug)]
pub(super) struct Setup {
    id: ConnectionId,
    pub(super) peer: PeerId,
    pub(super) identity: Identity,
    /// The connection is made only to unsubscribe `identity`.
    pub(super) is_errand: bool,
    stage: Stage,
    stage_started: Instant,
    round_trip: Option<Duration>,
    can_retire: bool,
}

impl Setup {
    pub(super) fn new(
        now: Instant,
        (id, peer, identity): (ConnectionId, PeerId, Identity),
        is_errand: bool,
    ) -> Self {
        let stage = Stage::Dialling;
        Self {
            id,
            peer,
            identity,
            is_errand,
            stage,
            stage_started: now,
            round_trip: None,
            can_retire: true,
        }
    }

    pub(super) fn handle_connected(&mut self, cx: &mut Context) {
        if !self.is_dialling() {
            return;
        }
        if self.is_errand {
            let request = filter::Request::new(cx.request_id(), filter::Action::UnsubscribeAll);
            self.ask(cx, Protocol::FilterSubscribe, request.to_frame(), Purpose::Cleanup);
            self.enter(cx.now.mono, Stage::Retiring);
        } else {
            self.ask(cx, Protocol::Identify, Bytes::new(), Purpose::Identify);
            let handshake = Handshake::new(cx.now.mono);
            self.enter(cx.now.mono, Stage::Greeting { handshake, protocols: None });
        }
    }

    pub(super) fn handle_identify(&mut self, now: Instant, identify: Option<&Identify>) {
        let Stage::Greeting { protocols, .. } = &mut self.stage else { return };
        *protocols = Some(Profile::protocols_of(identify));
        self.can_retire = identify.is_none_or(|peer| takes_second_connection(&peer.agent));
        self.round_trip = Some(now.since(self.stage_started));
    }

    pub(super) fn handle_shards(&mut self, now: Instant, shards: Result<Shards, PeerFailure>) {
        let Stage::Greeting { handshake, .. } = &mut self.stage else { return };
        match shards {
            Ok(shards) => *handshake = Handshake::Known(shards),
            Err(failure) => self.enter(now, Stage::Rejected(failure)),
        }
    }

    /// Returns the end of the setup, once it has come.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context,
        shards_in_use: &BTreeMap<PubsubTopic, ShardPeers>,
        in_a_hurry: bool,
    ) -> Option<Result<Connection, PeerFailure>> {
        let now = cx.now.mono;
        if let Stage::Greeting { handshake, protocols } = &mut self.stage {
            if let (Handshake::Known(shards), Some(protocols)) = (&*handshake, protocols) {
                let profile = Profile { protocols: protocols.clone(), shards: shards.clone() };
                let names = (self.id, self.peer, self.identity);
                let mut conn = Connection::new(now, names, profile, self.round_trip?);
                conn.can_retire = self.can_retire;
                return Some(Ok(conn));
            }
            if handshake.should_ask(now, in_a_hurry) {
                cx.stats.metadata_asked += 1;
                self.ask(
                    cx,
                    Protocol::Metadata,
                    our_metadata(cx, shards_in_use),
                    Purpose::Metadata,
                );
            }
        }
        (self.deadline() <= now).then(|| Err(self.explain(PeerFailure::Unreachable)))
    }

    /// Why the connection ended. A peer on another cluster may drop us before we drop it.
    pub(super) fn explain(&self, failure: PeerFailure) -> PeerFailure {
        if let Stage::Rejected(reason) = &self.stage { reason.clone() } else { failure }
    }

    pub(super) fn is_dialling(&self) -> bool {
        matches!(self.stage, Stage::Dialling)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let handshake = match &self.stage {
            Stage::Greeting { handshake, .. } => handshake.poll_timeout(),
            _ => None,
        };
        earliest([Some(self.deadline()), handshake])
    }

    fn deadline(&self) -> Instant {
        self.stage_started
            + if let Stage::Rejected(_) = self.stage { FAREWELL } else { STEP_TIMEOUT }
    }

    fn enter(&mut self, now: Instant, stage: Stage) {
        (self.stage, self.stage_started) = (stage, now);
    }

    fn ask(&self, cx: &mut Context, protocol: Protocol, frame: Bytes, purpose: Purpose) {
        cx.ask_within((self.id, self.peer), protocol, frame, REQUEST_PATIENCE, purpose);
    }
}

/// Our request and our response alike. It lists the shards that we relay.
pub(super) fn our_metadata(cx: &Context, shards: &BTreeMap<PubsubTopic, ShardPeers>) -> Bytes {
    let joined = shards.iter().filter(|(_, shard)| shard.mesh.is_some());
    let shards = joined.filter_map(|(topic, _)| topic.shard()).map(Shard::index);
    Metadata::new(cx.config.network.cluster_id(), shards).to_frame()
}
