//! What the unit tests of sending share: messages in various stages, and connected peers.

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::identify::Identify;
use waku_proto::metadata::Metadata;
use waku_proto::{Bytes, FrameDecoder, PeerAddress, PeerId, Protocol, PubsubTopic, Status, Wire};

use super::entry::{CheckResult, Entry, FailedCopy, Next, State};
use crate::boundary::{CloseCause, Command, ConnectionId, Event};
use crate::capacity::{Availability, Quota, Ticket, Verdict};
use crate::config::Config;
use crate::context::Context;
use crate::engine::Engine;
use crate::network::Network;
use crate::outgoing::Outgoing;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::properties::{at, both, peer, secs, wall};
use crate::relay::RelayEvent;
use crate::report::Report;
use crate::streams::Timing;
use crate::time::{Instant, Now};

const CLUSTER: u16 = 66;
const SHARD: u16 = 0;

/// The default settings, on a network of one shard.
pub(super) fn config() -> Config {
    Config::new(Network::shard(CLUSTER, SHARD))
}

pub(super) fn shard() -> PubsubTopic {
    config().network.pubsub_topics().next().unwrap()
}

pub(super) fn outgoing(payload: impl Into<Bytes>) -> Outgoing {
    Outgoing::new("chat".parse().unwrap(), payload)
}

/// A small message that was queued at time zero, with five minutes to live.
pub(super) fn new_entry() -> Entry {
    Entry::new(at(0), &config(), shard(), outgoing("hello").message, secs(300))
}

/// The same, timestamped at time zero.
pub(super) fn timestamped_entry() -> Entry {
    let mut entry = new_entry();
    entry.set_timestamp(at(0), wall(0));
    entry
}

/// The same, accepted by `peer`.
pub(super) fn accepted_entry(peer: PeerId) -> Entry {
    let mut entry = timestamped_entry();
    send_copy(&mut entry, peer, Status::Ok);
    entry
}

/// Sends a copy to `peer` at time zero, which answers with `status`.
pub(super) fn send_copy(entry: &mut Entry, peer: PeerId, status: Status) -> Next {
    if !status.is_success() {
        return fail_copy(entry, peer, PeerFailure::refused(status, None));
    }
    entry.set_state(State::InFlight);
    entry.handle_request_sent(peer);
    entry.handle_accepted(at(0), &config(), peer)
}

/// Sends a copy to `peer` at time zero, which ends in `failure`.
pub(super) fn fail_copy(entry: &mut Entry, peer: PeerId, failure: PeerFailure) -> Next {
    entry.set_state(State::InFlight);
    entry.handle_request_sent(peer);
    let copy = FailedCopy { peer, failure, has_untried_pool_peer: false, has_hopeful_peer: false };
    entry.handle_failure(both(0), &config(), &mut Rng::with_seed(1), copy)
}

/// The answer of a Store that has been connected since time zero, and lacks the message.
pub(super) fn absent_at(store: PeerId) -> CheckResult {
    CheckResult::Absent { store, connected_since: at(0) }
}

/// A client at the time of one second, connected to nodes that offer every service on [`shard`].
/// It gives a test real [`Peers`] and a [`Context`], to call a leaf with.
pub(super) struct Fixture {
    engine: Engine,
}

/// Setting it up and looking at it.
impl Fixture {
    /// Connects to `peer(1)`, `peer(2)` and so on, whose round trips take these rising numbers of
    /// milliseconds. The first ones fill the pools.
    pub(super) fn new(mut config: Config, round_trips_ms: &[u64]) -> Self {
        let nodes: Vec<PeerId> = (1..).map(peer).take(round_trips_ms.len()).collect();
        for node in &nodes {
            config = config.peer(PeerAddress::new("/dns/node/tcp/1".parse().unwrap(), *node));
        }
        let mut fixture = Self { engine: Engine::new(config, 1, both(0), None) };
        fixture.engine.call(both(0), |engine| engine.prepare(&shard()));

        let answers = fixture.accept_dials();
        for (node, millis) in nodes.iter().zip(round_trips_ms) {
            let now = both(0) + Duration::from_millis(*millis);
            for (_, answer) in answers.iter().filter(|(from, _)| from == node) {
                fixture.handle_at(now, answer.clone());
            }
        }
        fixture.engine.call(both(1), |_| {});
        fixture.take_commands();
        assert_eq!(fixture.peers().connections().count(), nodes.len());
        fixture
    }

    pub(super) fn cx(&self) -> &Context {
        &self.engine.cx
    }

    pub(super) fn cx_mut(&mut self) -> &mut Context {
        &mut self.engine.cx
    }

    pub(super) fn peers(&self) -> &Peers {
        &self.engine.peers
    }

    /// The context and the peers together, for a leaf that sends requests.
    pub(super) fn parts(&mut self) -> (&mut Context, &Peers) {
        (&mut self.engine.cx, &self.engine.peers)
    }

    pub(super) fn conn(&self, node: PeerId) -> &Connection {
        self.peers().connections().find(|conn| conn.peer == node).unwrap()
    }

    /// Decodes the requests that have been written since the last call.
    pub(super) fn take_requests<T: Wire>(&mut self) -> Vec<T> {
        let mut requests = Vec::new();
        for command in self.take_commands() {
            if let Command::Write { bytes, .. } = command {
                let mut reader = FrameDecoder::new(bytes.len());
                reader.push(bytes);
                requests.push(T::decode(reader.next_frame().unwrap().unwrap()).unwrap());
            }
        }
        requests
    }

    /// Completes every dial. Returns each node's answers to identify and Metadata, to be given
    /// later.
    fn accept_dials(&mut self) -> Vec<(PeerId, Event)> {
        let mut answers = Vec::new();
        while let Some(command) = self.engine.cx.streams.poll_command() {
            match command {
                Command::Dial { connection, address, .. } => {
                    self.handle(Event::Connected { connection, peer: address.peer() });
                }
                Command::Open { stream, protocol } => {
                    let node = self.peers().peer(stream.connection()).unwrap();
                    answers.push((node, Event::Received { stream, bytes: greeting(protocol) }));
                }
                _ => {}
            }
        }
        answers
    }

    fn take_commands(&mut self) -> Vec<Command> {
        core::iter::from_fn(|| self.engine.cx.streams.poll_command()).collect()
    }

    fn handle(&mut self, event: Event) {
        self.handle_at(self.cx().now, event);
    }

    fn handle_at(&mut self, now: Now, event: Event) {
        self.engine.call(now, |engine| engine.handle(event));
    }
}

/// What can happen to the nodes.
impl Fixture {
    pub(super) fn penalize(&mut self, node: PeerId, service: Service) {
        self.report(Report::Blame(node, service, PeerFailure::Malformed));
    }

    /// Has the node leave a request unanswered, so that its connection is tested with a ping.
    pub(super) fn start_testing(&mut self, node: PeerId) {
        let connection = self.conn(node).id;
        self.report(Report::Suspect(connection, Service::LightPush, PeerFailure::Unanswered));
    }

    pub(super) fn disconnect(&mut self, node: PeerId) {
        let connection = self.conn(node).id;
        self.handle(Event::Closed { connection, cause: CloseCause::ByPeer });
    }

    pub(super) fn set_mesh_size(&mut self, peers: usize) {
        self.handle(Event::Relay(RelayEvent::Mesh { topic: shard(), peers }));
    }

    /// Has the node answer one request with 429. Returns when it may be asked again.
    pub(super) fn rate_limit(&mut self, node: PeerId, quota: Quota) -> Instant {
        let now = self.cx().now.mono;
        let connection = self.conn(node).id;
        let ticket = self.start_request(connection, quota);
        self.cx_mut().capacity.give_back(now, ticket, Verdict::RateLimited, Timing::default());
        match self.cx().capacity.availability(now, connection, quota) {
            Availability::PacedUntil(time) => time,
            other => panic!("after a 429 the node is {other:?}"),
        }
    }

    /// Starts requests that never end, until the quota has no stream left at the node.
    pub(super) fn use_all_streams(&mut self, node: PeerId, quota: Quota) {
        let connection = self.conn(node).id;
        while self.cx().capacity.free_streams(connection, quota) > 0 {
            self.start_request(connection, quota);
        }
    }

    fn start_request(&mut self, connection: ConnectionId, quota: Quota) -> Ticket {
        let cx = self.cx_mut();
        cx.capacity.take(cx.now.mono, connection, Some(quota), 100, Duration::ZERO)
    }

    fn report(&mut self, report: Report) {
        self.engine.call(self.cx().now, |engine| engine.cx.reports.push(report));
    }
}

/// A node's answer to one of the two requests with which a connection begins.
fn greeting(protocol: Protocol) -> Bytes {
    match protocol {
        Protocol::Identify => {
            Identify::new(Bytes::new(), Protocol::ALL.iter().map(|protocol| protocol.id()))
                .to_frame()
        }
        Protocol::Metadata => Metadata::new(CLUSTER, [SHARD]).to_frame(),
        other => panic!("a connection does not begin with {other:?}"),
    }
}
