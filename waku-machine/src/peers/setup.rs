//! A connection on its way from the dial to being ready.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::identify::Identify;
use waku_proto::{Bytes, PeerId, Protocol, Wire, filter};

use super::cleanup::accepts_second_connection;
use super::connection::{Connection, NewConnection};
use super::metadata::RelayedShards;
use super::profile::{Profile, offered_protocols};
use super::shard::{ShardsInUse, our_metadata};
use crate::boundary::{ConnectionId, Identity};
use crate::context::Context;
use crate::peer_info::PeerFailure;
use crate::request::Purpose;
use crate::time::Instant;

/// How long the requests that follow the dial may take together.
const STAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// This is shorter than a stage, so that a peer whose identify hangs can still be used.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long we wait for the peer's Metadata request before we make our own. nwaku and go-waku ask
/// within a few round trips, and their request tells us all that we need.
const METADATA_WAIT: Duration = Duration::from_secs(1);
/// How long a rejected connection stays open, so that our Metadata response reaches the peer.
const CLOSE_DELAY: Duration = Duration::from_secs(1);

/// What a connection is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum SetupKind {
    /// It is to become a ready connection.
    Regular,
    /// It only ends the Filter subscription that its identity has left behind, and is then closed.
    Cleanup,
}

#[derive(Debug, Serialize, Deserialize)]
enum Stage {
    /// The adapter has not yet reported the connection as open.
    Dialling,
    /// We are finding out what the peer offers. That takes both identify and Metadata.
    Identifying { identified: Option<Identified>, metadata: MetadataState },
    /// The one request of a cleanup is under way.
    Unsubscribing,
    /// The peer is of no use for this reason, and is dropped after [`CLOSE_DELAY`].
    Rejected(PeerFailure),
}

/// What the identify request has told us.
#[derive(Debug, Serialize, Deserialize)]
struct Identified {
    protocols: Vec<Protocol>,
    round_trip: Duration,
    accepts_second_connection: bool,
}

/// How far we are in learning the peer's shards.
#[derive(Debug, Serialize, Deserialize)]
enum MetadataState {
    /// We wait for the peer's request, which would save us ours.
    Waiting { until: Instant },
    /// We have made our one request. If that fails, the peer's own request can still tell us.
    Requested,
    /// The peer is on our cluster, and relays these shards.
    Known(RelayedShards),
}

/// A dial, or a connection that is open but not ready.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Setup {
    pub(super) id: ConnectionId,
    pub(super) peer: PeerId,
    /// The identity under which we dial.
    pub(super) identity: Identity,
    kind: SetupKind,
    stage: Stage,
    stage_started: Instant,
    /// How long the dial may take.
    dial_timeout: Duration,
    /// How long the dial took, once it has succeeded.
    dial_time: Duration,
}

impl Setup {
    pub(super) fn new(
        cx: &Context,
        id: ConnectionId,
        peer: PeerId,
        identity: Identity,
        kind: SetupKind,
    ) -> Self {
        Self {
            id,
            peer,
            identity,
            kind,
            stage: Stage::Dialling,
            stage_started: cx.now.mono,
            dial_timeout: cx.config.discovery.dial_timeout(),
            dial_time: Duration::ZERO,
        }
    }

    /// The connection is open, so the first request can be made.
    pub(super) fn handle_connected(&mut self, cx: &mut Context) {
        if !self.is_dialling() {
            return;
        }
        let now = cx.now.mono;
        self.dial_time = now.since(self.stage_started);
        match self.kind {
            SetupKind::Regular => {
                self.ask(cx, Protocol::Identify, Bytes::new(), Purpose::Identify);
                let metadata = MetadataState::Waiting { until: now + METADATA_WAIT };
                self.enter(now, Stage::Identifying { identified: None, metadata });
            }
            SetupKind::Cleanup => {
                let request = filter::Request::new(cx.request_id(), filter::Action::UnsubscribeAll);
                self.ask(cx, Protocol::FilterSubscribe, request.to_frame(), Purpose::Cleanup);
                self.enter(now, Stage::Unsubscribing);
            }
        }
    }

    /// The identify request has ended, with this response if there was one. Without a response we
    /// assume that the peer offers every protocol, and remove each from its profile when it is
    /// refused.
    pub(super) fn handle_identify(&mut self, now: Instant, response: Option<&Identify>) {
        let Stage::Identifying { identified, .. } = &mut self.stage else { return };
        let agent = response.map(|identify| identify.agent.as_str());
        // A request that has timed out says nothing of the round trip, but the dial took at least one.
        let elapsed = now.since(self.stage_started);
        let round_trip = if response.is_some() { elapsed } else { elapsed.min(self.dial_time) };
        *identified = Some(Identified {
            protocols: response.map_or_else(|| Protocol::ALL.to_vec(), offered_protocols),
            round_trip,
            accepts_second_connection: agent.is_none_or(accepts_second_connection),
        });
    }

    /// The peer's Metadata has named these shards, or has shown that it is on another cluster.
    pub(super) fn handle_metadata(
        &mut self,
        now: Instant,
        shards: Result<RelayedShards, PeerFailure>,
    ) {
        let Stage::Identifying { metadata, .. } = &mut self.stage else { return };
        match shards {
            Ok(shards) => *metadata = MetadataState::Known(shards),
            Err(failure) => self.enter(now, Stage::Rejected(failure)),
        }
    }

    /// Does what is due. Once the setup is over, returns the ready connection or the reason why
    /// there is none.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        shards: &ShardsInUse,
    ) -> Option<Result<Connection, PeerFailure>> {
        let now = cx.now.mono;
        if let Some(conn) = self.ready_connection(cx) {
            return Some(Ok(conn));
        }
        if self.metadata_request_due().is_some_and(|due| due <= now) {
            self.request_metadata(cx, shards);
        }
        if self.stage_deadline() <= now {
            return Some(Err(self.rejection().unwrap_or(PeerFailure::Unreachable)));
        }
        None
    }

    /// Asks for the peer's Metadata, if we are still waiting for the peer to ask first.
    pub(super) fn request_metadata(&mut self, cx: &mut Context, shards: &ShardsInUse) {
        let Stage::Identifying { metadata, .. } = &mut self.stage else { return };
        if let MetadataState::Waiting { .. } = metadata {
            *metadata = MetadataState::Requested;
            cx.stats.metadata_asked += 1;
            self.ask(cx, Protocol::Metadata, our_metadata(cx, shards), Purpose::Metadata);
        }
    }

    /// Why we have rejected the peer, if we have. This is then the true reason for the end of the
    /// connection, though a peer on another cluster may drop us before we drop it.
    pub(super) fn rejection(&self) -> Option<PeerFailure> {
        match &self.stage {
            Stage::Rejected(failure) => Some(failure.clone()),
            _ => None,
        }
    }

    pub(super) fn is_dialling(&self) -> bool {
        matches!(self.stage, Stage::Dialling)
    }

    pub(super) fn is_for_cleanup(&self) -> bool {
        self.kind == SetupKind::Cleanup
    }

    /// When [`Self::advance`] must next be called.
    pub(super) fn poll_timeout(&self) -> Instant {
        let deadline = self.stage_deadline();
        self.metadata_request_due().map_or(deadline, |due| due.min(deadline))
    }

    /// The ready connection, once both identify and Metadata have told us what the peer offers.
    fn ready_connection(&self, cx: &Context) -> Option<Connection> {
        let Stage::Identifying { identified: Some(identified), metadata } = &self.stage else {
            return None;
        };
        let MetadataState::Known(shards) = metadata else { return None };
        let new = NewConnection {
            id: self.id,
            peer: self.peer,
            identity: self.identity,
            profile: Profile { protocols: identified.protocols.clone(), shards: shards.clone() },
            round_trip: identified.round_trip,
            accepts_second_connection: identified.accepts_second_connection,
        };
        Some(Connection::new(cx.now.mono, cx.upkeep, new))
    }

    fn metadata_request_due(&self) -> Option<Instant> {
        match self.stage {
            Stage::Identifying { metadata: MetadataState::Waiting { until }, .. } => Some(until),
            _ => None,
        }
    }

    fn stage_deadline(&self) -> Instant {
        match self.stage {
            Stage::Dialling => self.stage_started + self.dial_timeout,
            Stage::Rejected(_) => self.stage_started + CLOSE_DELAY,
            _ => self.stage_started + STAGE_TIMEOUT,
        }
    }

    fn enter(&mut self, now: Instant, stage: Stage) {
        self.stage = stage;
        self.stage_started = now;
    }

    fn ask(&self, cx: &mut Context, protocol: Protocol, frame: Bytes, purpose: Purpose) {
        cx.ask_within(self.id, self.peer, protocol, frame, REQUEST_TIMEOUT, purpose);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, both, peer};
    use crate::{Config, Network};

    const NO_SHARDS: &ShardsInUse = &ShardsInUse::new();

    /// A connection that has opened at second 0.
    fn open_connection() -> (Context, Setup) {
        let mut cx = Context::new(Config::new(Network::shard(1, 0)), 1, both(0), false);
        let id = ConnectionId::outbound(1);
        let mut setup = Setup::new(&cx, id, peer(1), Identity(1), SetupKind::Regular);
        setup.handle_connected(&mut cx);
        (cx, setup)
    }

    #[test]
    fn dial_is_given_longer_through_a_proxy_unless_the_user_has_set_its_limit() {
        let direct = Config::new(Network::shard(1, 0));
        let chosen = direct.clone().dial_timeout(Duration::from_secs(25));
        let cases = [(direct.clone(), 10), (direct.proxied(true), 60), (chosen.proxied(true), 25)];
        for (config, seconds) in cases {
            let mut cx = Context::new(config, 1, both(0), false);
            let id = ConnectionId::outbound(1);
            let mut setup = Setup::new(&cx, id, peer(1), Identity(1), SetupKind::Regular);

            cx.now = both(0) + Duration::from_secs(seconds - 1);
            assert!(setup.advance(&mut cx, NO_SHARDS).is_none());

            cx.now = both(0) + Duration::from_secs(seconds);
            let failure = setup.advance(&mut cx, NO_SHARDS).unwrap().unwrap_err();
            assert_eq!(failure, PeerFailure::Unreachable);
        }
    }

    #[test]
    fn peer_that_does_not_ask_for_metadata_is_asked_once_after_a_wait() {
        let (mut cx, mut setup) = open_connection();
        setup.advance(&mut cx, NO_SHARDS);
        assert_eq!(cx.stats.metadata_asked, 0);
        assert_eq!(setup.poll_timeout(), at(0) + METADATA_WAIT);

        cx.now = both(0) + METADATA_WAIT;
        setup.advance(&mut cx, NO_SHARDS);
        assert_eq!(cx.stats.metadata_asked, 1);

        setup.advance(&mut cx, NO_SHARDS);
        setup.request_metadata(&mut cx, NO_SHARDS);
        assert_eq!(cx.stats.metadata_asked, 1);
        assert_eq!(setup.poll_timeout(), at(0) + STAGE_TIMEOUT);
    }

    #[test]
    fn peer_that_asks_first_is_not_asked_and_is_ready_once_identify_has_ended() {
        let (mut cx, mut setup) = open_connection();
        setup.handle_metadata(at(0), Ok(RelayedShards::default()));
        setup.request_metadata(&mut cx, NO_SHARDS);
        assert_eq!(cx.stats.metadata_asked, 0);
        assert!(setup.advance(&mut cx, NO_SHARDS).is_none());

        setup.handle_identify(at(0), None);

        let conn = setup.advance(&mut cx, NO_SHARDS).unwrap().unwrap();
        assert_eq!(conn.profile.protocols, Protocol::ALL);
    }

    #[test]
    fn peer_on_another_cluster_is_dropped_for_that_reason_after_a_delay() {
        let (mut cx, mut setup) = open_connection();
        let other_cluster = PeerFailure::OtherCluster(Some(2));
        setup.handle_metadata(at(0), Err(other_cluster.clone()));
        assert!(setup.advance(&mut cx, NO_SHARDS).is_none());

        cx.now = both(0) + CLOSE_DELAY;

        assert_eq!(setup.advance(&mut cx, NO_SHARDS).unwrap().unwrap_err(), other_cluster);
    }
}
