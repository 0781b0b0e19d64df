//! A connection that is ready for requests, as the other parts see it.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::identify::Identify;
use waku_proto::{PeerId, Protocol, PubsubTopic};

use super::liveness::{Liveness, RoundTrip};
use super::metadata::Shards;
use super::refresh::Refresh;
use super::standing::Rank;
use crate::boundary::{ConnectionId, Identity};
use crate::context::Context;
use crate::peer_info::{PeerFailure, Service};
use crate::report::Report;
use crate::request::Destination;
use crate::time::Instant;

/// What a node gets for its own work on a request, beyond the time on the wire. It doubles for a
/// peer that proves to be alive but slow.
const FIRST_THINKING_TIME: Duration = Duration::from_secs(3);
const LONGEST_THINKING_TIME: Duration = Duration::from_secs(12);
/// A busy database takes many seconds, and asking again only adds to its load.
const STORE_THINKING_TIME: Duration = Duration::from_secs(30);
/// A lost segment is resent within this time.
const MIN_PING_PATIENCE: Duration = Duration::from_secs(1);
/// An answer to a probe that is this much later than usual was held up on the way.
const PROMPT: Duration = Duration::from_millis(250);

/// What a peer offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Profile {
    pub(super) protocols: Vec<Protocol>,
    pub(super) shards: Shards,
}

impl Profile {
    /// Without an answer to identify, each protocol is tried, and struck off when it is refused.
    pub(super) fn protocols_of(identify: Option<&Identify>) -> Vec<Protocol> {
        let offers = |protocol: &Protocol| {
            identify.is_none_or(|peer| peer.known_protocols().any(|it| it == *protocol))
        };
        Protocol::ALL.iter().copied().filter(offers).collect()
    }

    pub(super) fn serves(&self, topic: &PubsubTopic, service: Service) -> bool {
        self.protocol(service).is_some() && self.shards.carry(topic)
    }

    pub(super) fn protocol(&self, service: Service) -> Option<Protocol> {
        let preferred: &[_] = match service {
            Service::LightPush => &[Protocol::LightPushV3, Protocol::LightPushV2],
            Service::Filter => &[Protocol::FilterSubscribe],
            Service::Store => &[Protocol::Store],
            Service::Relay => &[Protocol::Relay],
        };
        preferred.iter().copied().find(|protocol| self.protocols.contains(protocol))
    }
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) peer: PeerId,
    pub(crate) since: Instant,
    /// When the peer last sent anything.
    pub(crate) last_heard: Instant,
    /// Until then its pushes may be going into an earlier connection.
    pub(crate) stale_connection_until: Instant,
    pub(super) identity: Identity,
    pub(super) profile: Profile,
    pub(super) liveness: Liveness,
    pub(super) round_trip: RoundTrip,
    /// From the address book, in the order of [`Service::ALL`].
    pub(super) ranks: [Rank; 3],
    /// Whether the node may hold a Filter subscription for `identity`.
    pub(super) has_subscribed: bool,
    /// Whether the node would let `identity` connect again while it holds this connection.
    pub(super) can_retire: bool,
    pub(super) refresh: Refresh,
    /// Failures that are the peer's fault only if the connection turns out to be sound.
    suspicions: [Option<PeerFailure>; 3],
    thinking_times: [Duration; 3],
}

impl Connection {
    pub(super) fn new(
        now: Instant,
        (id, peer, identity): (ConnectionId, PeerId, Identity),
        profile: Profile,
        round_trip: Duration,
    ) -> Self {
        Self {
            id,
            peer,
            since: now,
            last_heard: now,
            stale_connection_until: Instant::ZERO,
            identity,
            profile,
            liveness: Liveness::Heard { at: now },
            round_trip: RoundTrip::new(round_trip),
            ranks: Default::default(),
            has_subscribed: false,
            can_retire: true,
            refresh: Refresh::new(now),
            suspicions: Default::default(),
            thinking_times: [FIRST_THINKING_TIME; 3],
        }
    }

    pub(crate) fn serves(&self, topic: &PubsubTopic, service: Service) -> bool {
        self.profile.serves(topic, service)
    }

    pub(super) fn offers(&self, protocol: Protocol) -> bool {
        self.profile.protocols.contains(&protocol)
    }

    /// The best protocol that the peer offers for `service`.
    pub(crate) fn protocol(&self, service: Service) -> Option<Protocol> {
        self.profile.protocol(service)
    }

    pub(crate) fn rank(&self, service: Service) -> Rank {
        self.ranks.get(service as usize).copied().unwrap_or_default()
    }

    pub(crate) fn is_penalized(&self, service: Service) -> bool {
        self.rank(service).penalized_at.is_some()
    }

    /// Whether the peer has been at fault lately, even if it is no longer benched.
    pub(crate) fn has_failed(&self, service: Service) -> bool {
        self.rank(service).strikes > 0
    }

    /// Something has failed, and the connection is being tested. New work should wait.
    pub(crate) fn is_being_tested(&self) -> bool {
        self.liveness.is_alarmed()
    }

    pub(crate) fn round_trip(&self) -> Duration {
        self.round_trip.smoothed()
    }

    /// What a round trip takes when it is slow but not stuck.
    pub(crate) fn round_trip_bound(&self) -> Duration {
        self.round_trip.upper_bound()
    }

    /// A request has succeeded, which matters if the peer is benched.
    pub(crate) fn report_success(&self, cx: &mut Context, service: Service) {
        if self.is_penalized(service) {
            cx.reports.push(Report::Served(self.peer, service));
        }
    }

    pub(super) fn suspect(&mut self, now: Instant, service: Service, failure: PeerFailure) {
        self.suspicions[service as usize] = Some(failure);
        self.liveness.alarm(now);
    }

    /// Ends a probe that took `time`, and returns what the peer is to blame for. A late answer
    /// means that the path was down, which explains the failures.
    pub(super) fn conclude(&mut self, time: Duration) -> Vec<(Service, PeerFailure)> {
        let suspicions = Service::ALL.into_iter().zip(core::mem::take(&mut self.suspicions));
        if time > self.round_trip.upper_bound() + PROMPT {
            return Vec::new();
        }
        let faults: Vec<_> = suspicions.filter_map(|(service, s)| Some((service, s?))).collect();
        for (service, _) in faults.iter().filter(|(_, fault)| *fault == PeerFailure::TimedOut) {
            let time = &mut self.thinking_times[*service as usize];
            *time = (*time * 2).min(LONGEST_THINKING_TIME);
        }
        faults
    }

    pub(super) fn handle_wake(&mut self, now: Instant) {
        self.suspicions = Default::default();
        self.liveness = Liveness::untested(now);
    }
}

impl Destination for Connection {
    fn connection(&self) -> ConnectionId {
        self.id
    }

    fn peer(&self) -> PeerId {
        self.peer
    }

    fn round_trip(&self) -> Duration {
        self.round_trip.smoothed()
    }

    fn timeout(&self, protocol: Protocol) -> Duration {
        let wire = self.round_trip.upper_bound();
        match Service::of(protocol) {
            Some(Service::Store) => wire + STORE_THINKING_TIME,
            Some(service) => wire + self.thinking_times[service as usize],
            None => wire.max(MIN_PING_PATIENCE),
        }
    }
}
