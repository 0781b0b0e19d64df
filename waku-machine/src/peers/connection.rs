//! A connection that is ready for requests, as the other parts see it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{PeerId, Protocol, PubsubTopic};

use super::liveness::{Liveness, RoundTrip};
use super::per_service::PerService;
use super::profile::Profile;
use super::refresh::RefreshTimer;
use super::reputation::Rank;
use crate::boundary::{ConnectionId, Identity};
use crate::context::Context;
use crate::peer_info::{PeerFailure, Service};
use crate::report::Report;
use crate::request::Destination;
use crate::time::Instant;
use crate::upkeep::Upkeep;

/// How long a node may work on a LightPush or Filter request, beyond the time on the wire. This
/// doubles each time that a request times out although the connection works.
const FIRST_PROCESSING_TIME: Duration = Duration::from_secs(3);
/// The processing time doubles at most twice.
const LONGEST_PROCESSING_TIME: Duration = Duration::from_secs(12);
/// A busy database takes many seconds over a query, and asking again only adds to its load.
const STORE_PROCESSING_TIME: Duration = Duration::from_secs(30);
/// The shortest timeout for a ping or another request that takes the node no work. TCP resends a
/// lost segment within this time.
const MIN_PING_TIMEOUT: Duration = Duration::from_secs(1);
/// If a probe takes this much longer than even a slow round trip, it was held up on the way.
const PROBE_DELAY_TOLERANCE: Duration = Duration::from_millis(250);
/// A connection is stable once it has lasted this long. A peer that keeps reconnecting never gets
/// that far, so it replaces no working member of a pool, and its redials back off.
const STABLE_AGE: Duration = Duration::from_secs(30);

/// The connections that are ready for requests.
pub(super) type ReadyConnections = BTreeMap<ConnectionId, Connection>;

/// A connection whose peer is on our cluster and has said what it offers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) peer: PeerId,
    /// When the connection became ready.
    pub(crate) since: Instant,
    /// When the peer last sent anything. `liveness` has this time only while no probe is under way.
    pub(crate) last_heard: Instant,
    /// Until this time the node may still hold an earlier, dead connection of ours, and send its
    /// Filter pushes there.
    ///
    /// This is copied from the address book, which keeps it from one connection to the next. The
    /// copy cannot go out of date, since the book's value changes only when a connection to the
    /// peer ends.
    pub(crate) stale_connection_until: Instant,
    /// The identity under which we dialled.
    pub(super) identity: Identity,
    /// What the peer offers on this connection. Change it by `Connections::update_profile`.
    pub(super) profile: Profile,
    pub(super) liveness: Liveness,
    pub(super) round_trip: RoundTrip,
    /// A snapshot of the peer's reputations in the address book, taken each time that the peers are
    /// driven. A rank changes with the mere passing of time. The snapshot lets all parts work with
    /// the ranks from which the pools were chosen, and comparing with it shows when they must be
    /// told of a change.
    pub(super) ranks: PerService<Rank>,
    /// Whether the node may hold a Filter subscription for `identity`.
    pub(super) has_subscribed: bool,
    /// Whether the node would let `identity` connect again while it holds this connection.
    pub(super) accepts_second_connection: bool,
    pub(super) refresh: RefreshTimer,
    /// Failures that are the peer's fault only if the probe under way shows that the connection
    /// works.
    suspected_failures: PerService<Option<PeerFailure>>,
    /// How long the node may work on a request. A Store always gets [`STORE_PROCESSING_TIME`].
    processing_times: PerService<Duration>,
}

/// What the setup of a connection has found out.
#[derive(Debug)]
pub(super) struct NewConnection {
    pub(super) id: ConnectionId,
    pub(super) peer: PeerId,
    pub(super) identity: Identity,
    pub(super) profile: Profile,
    /// How long the identify request took.
    pub(super) round_trip: Duration,
    pub(super) accepts_second_connection: bool,
}

/// What the other parts can ask.
impl Connection {
    /// Whether the peer offers `service` and relays `topic`.
    pub(crate) fn serves(&self, topic: &PubsubTopic, service: Service) -> bool {
        self.profile.serves(topic, service)
    }

    /// The best protocol that the peer offers for `service`.
    pub(crate) fn protocol(&self, service: Service) -> Option<Protocol> {
        self.profile.protocol(service)
    }

    /// How well the peer has provided `service` lately. Lower is better.
    pub(crate) fn rank(&self, service: Service) -> Rank {
        self.ranks.get(service).copied().unwrap_or_default()
    }

    /// Whether the peer has just failed in `service`, and should be used only if there is no other.
    pub(crate) fn is_penalized(&self, service: Service) -> bool {
        self.rank(service).is_penalized()
    }

    /// Whether the peer has failed in `service` lately, even if its penalty is over.
    pub(crate) fn has_failed(&self, service: Service) -> bool {
        self.rank(service).failures > 0
    }

    /// Whether something has failed, and pings are under way to find out if the connection still
    /// works. New work should wait meanwhile.
    pub(crate) fn is_being_tested(&self) -> bool {
        self.liveness.is_suspect()
    }

    /// The smoothed round-trip time.
    pub(crate) fn round_trip(&self) -> Duration {
        self.round_trip.smoothed()
    }

    /// How long a round trip takes when it is slow but not stuck.
    pub(crate) fn round_trip_bound(&self) -> Duration {
        self.round_trip.upper_bound()
    }

    /// Reports that a request has succeeded, which may end the peer's penalty.
    pub(crate) fn report_success(&self, cx: &mut Context, service: Service) {
        if self.is_penalized(service) {
            cx.reports.push(Report::Served(self.peer, service));
        }
    }
}

/// Keeping it up to date.
impl Connection {
    pub(super) fn new(now: Instant, upkeep: Upkeep, new: NewConnection) -> Self {
        Self {
            id: new.id,
            peer: new.peer,
            since: now,
            last_heard: now,
            stale_connection_until: Instant::ZERO,
            identity: new.identity,
            profile: new.profile,
            liveness: Liveness::heard(now, upkeep),
            round_trip: RoundTrip::new(new.round_trip),
            ranks: PerService::default(),
            has_subscribed: false,
            accepts_second_connection: new.accepts_second_connection,
            refresh: RefreshTimer::new(now),
            suspected_failures: PerService::default(),
            processing_times: PerService::from_fn(|_| FIRST_PROCESSING_TIME),
        }
    }

    /// Whether the connection has lasted for [`STABLE_AGE`].
    pub(super) fn is_stable(&self, now: Instant) -> bool {
        self.since + STABLE_AGE <= now
    }

    /// The peer has sent something. If that ends a probe, returns how long the probe took.
    pub(super) fn handle_traffic(&mut self, now: Instant, upkeep: Upkeep) -> Option<Duration> {
        self.last_heard = now;
        self.liveness.handle_traffic(now, upkeep)
    }

    /// Notes a failure that a broken connection would explain too, and has the connection tested.
    pub(super) fn suspect_failure(&mut self, now: Instant, service: Service, failure: PeerFailure) {
        self.suspected_failures[service] = Some(failure);
        self.liveness.suspect(now);
    }

    /// Returns the suspected failures for which the peer is to blame, now that a probe has been
    /// answered after `probe_time`. A late answer means that the network was down, which explains
    /// them all.
    pub(super) fn confirm_suspected_failures(
        &mut self,
        probe_time: Duration,
    ) -> Vec<(Service, PeerFailure)> {
        let mut suspected = core::mem::take(&mut self.suspected_failures);
        if probe_time > self.round_trip.upper_bound() + PROBE_DELAY_TOLERANCE {
            return Vec::new();
        }
        let mut confirmed = Vec::new();
        for service in Service::ALL {
            let Some(failure) = suspected[service].take() else { continue };
            if failure == PeerFailure::TimedOut {
                let doubled = self.processing_times[service] * 2;
                self.processing_times[service] = doubled.min(LONGEST_PROCESSING_TIME);
            }
            confirmed.push((service, failure));
        }
        confirmed
    }

    /// The device has slept. That explains any suspected failure, and may have broken the
    /// connection.
    pub(super) fn handle_sleep(&mut self, now: Instant) {
        self.suspected_failures = PerService::default();
        self.liveness = Liveness::unknown(now);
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
        let time_on_wire = self.round_trip.upper_bound();
        match Service::of(protocol) {
            Some(Service::Store) => time_on_wire + STORE_PROCESSING_TIME,
            Some(service) => time_on_wire + self.processing_times[service],
            None => time_on_wire.max(MIN_PING_TIMEOUT),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, peer, secs};

    const ROUND_TRIP: Duration = Duration::from_millis(100);

    fn connection_with_a_timed_out_request() -> Connection {
        let new = NewConnection {
            id: ConnectionId::outbound(1),
            peer: peer(1),
            identity: Identity(1),
            profile: Profile::default(),
            round_trip: ROUND_TRIP,
            accepts_second_connection: true,
        };
        let mut conn = Connection::new(at(0), Upkeep::Prompt, new);
        conn.suspect_failure(at(5), Service::LightPush, PeerFailure::TimedOut);
        conn
    }

    #[test]
    fn peer_that_answers_a_probe_promptly_is_to_blame_for_a_timeout_and_gets_more_time() {
        let mut conn = connection_with_a_timed_out_request();
        let timeout = conn.timeout(Protocol::LightPushV3);

        let confirmed = conn.confirm_suspected_failures(ROUND_TRIP);

        assert_eq!(confirmed, [(Service::LightPush, PeerFailure::TimedOut)]);
        assert_eq!(conn.timeout(Protocol::LightPushV3), timeout + FIRST_PROCESSING_TIME);
    }

    #[test]
    fn late_answer_to_a_probe_clears_the_peer_for_good() {
        let mut conn = connection_with_a_timed_out_request();

        assert_eq!(conn.confirm_suspected_failures(secs(2)), []);
        assert_eq!(conn.confirm_suspected_failures(ROUND_TRIP), []);
    }
}
