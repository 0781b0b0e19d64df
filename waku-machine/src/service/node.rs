//! The service node, which routes the events of the network and of gossipsub to the services.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use waku_proto::filter::Push;
use waku_proto::metadata::Metadata;
use waku_proto::{
    Bytes, NodeRecord, PeerId, Protocol, PubsubTopic, Status, WakuMessage, Wire, peer_exchange,
};

use super::archive::{Archive, Relayed};
use super::connections::{Connections, IDLE_TIMEOUT, IdleAction};
use super::dialer::Dialer;
use super::filter::Filter;
use super::lightpush::{LightPush, Publication};
use super::metadata::Membership;
use super::peer_exchange::Directory;
use super::pushes::{Pushes, Stalled};
use super::rate_limit::RateLimiter;
use super::seen::Seen;
use super::{NodeConfig, store};
use crate::boundary::{Command, ConnectionId, Event, Identity, StreamId};
use crate::config::ConfigError;
use crate::relay::{RelayCommand, RelayEvent, Verdict};
use crate::streams::{RequestError, StreamEvent, Streams};
use crate::time::{Instant, Now, earliest};

/// The time that nwaku allows a new connection for its handshake. Our peer exchange request gets
/// the same.
const METADATA_TIMEOUT: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const PING: Bytes = Bytes::from_static(&[0; Protocol::PING_LEN]);
/// The size of two full Store pages. While more than this waits to be written to a peer, its Store
/// queries are answered with 429.
const MAX_UNWRITTEN_RESPONSE_BYTES: usize = 32 << 20;

/// A service node. After any call that takes the time, drain [`Self::poll_command`] and
/// [`Self::poll_relay`], and ask [`Self::poll_timeout`] again. Any order of calls is safe.
#[derive(Debug)]
pub struct Node {
    config: NodeConfig,
    streams: Streams<()>,
    connections: Connections,
    dialer: Dialer,
    limiter: RateLimiter,
    membership: Membership,
    directory: Directory,
    lightpush: LightPush,
    filter: Filter,
    seen: Seen,
    pushes: Pushes,
    archive: Archive,
    /// The topics that we relay, each with the size of its mesh.
    meshes: BTreeMap<PubsubTopic, usize>,
    relay_commands: VecDeque<RelayCommand>,
}

impl Node {
    /// The identity of the node's only key. Every dial uses it, and the adapter's listeners must
    /// use it too.
    pub const IDENTITY: Identity = Identity(0);

    /// Makes a node. The commands to join its topics and to dial its peers are already queued.
    pub fn new(config: NodeConfig, seed: u64, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        let topics = || config.network.pubsub_topics();
        let mut node = Self {
            streams: Streams::new(),
            connections: Connections::default(),
            dialer: Dialer::new(now.mono, &config.peers, seed),
            limiter: RateLimiter::default(),
            membership: Membership::new(&config.network),
            directory: Directory::new(config.records.clone(), !seed),
            lightpush: LightPush::default(),
            filter: Filter::new(config.max_subscribers, config.subscription_lifetime),
            seen: Seen::default(),
            pushes: Pushes::default(),
            archive: Archive::new(config.archive_messages, config.archive_bytes, config.retention),
            meshes: topics().map(|topic| (topic, 0)).collect(),
            relay_commands: topics().map(|topic| RelayCommand::Join { topic }).collect(),
            config,
        };
        node.handle_timeout(now);
        Ok(node)
    }

    /// The settings that the node was made with.
    pub fn config(&self) -> &NodeConfig {
        &self.config
    }

    /// The protocols for which peers may open streams. The adapter adds identify, and answers it.
    pub fn protocols(&self) -> impl Iterator<Item = Protocol> {
        [Protocol::Ping, Protocol::Metadata].into_iter().chain(self.config.services.iter().copied())
    }

    /// Sets the node's own record, which it offers by peer exchange. The adapter makes that record,
    /// since it has the key and the addresses.
    pub fn set_record(&mut self, record: NodeRecord) {
        self.directory.own = Some(record);
    }

    /// The size of the mesh of a topic that this node relays.
    pub fn mesh_size(&self, topic: &PubsubTopic) -> Option<usize> {
        self.meshes.get(topic).copied()
    }

    /// Handles an event from the network.
    pub fn handle(&mut self, now: Now, event: Event) {
        match event {
            Event::Connected { connection, peer } => {
                self.handle_connected(now.mono, connection, peer)
            }
            Event::Closed { connection, .. } => self.handle_closed(now.mono, connection),
            Event::Relay(event) => {
                self.handle_relay(now, event);
                return;
            }
            Event::Incoming { stream, protocol } => self.accept(now.mono, stream, protocol),
            event => {
                if let Event::Arriving { connection, .. } = event {
                    self.connections.handle_traffic(now.mono, connection);
                }
                if let Event::Received { stream, .. } | Event::Ended { stream } = event {
                    self.connections.handle_traffic(now.mono, stream.connection());
                }
                self.pushes.handle(&event);
                self.streams.handle(now.mono, event);
            }
        }
        self.drain_exchanges(now);
    }

    /// Handles an event from gossipsub.
    pub fn handle_relay(&mut self, now: Now, event: RelayEvent) {
        match event {
            RelayEvent::Received { id, topic, data, .. } => {
                let verdict = self.deliver(now, topic, data);
                self.relay_commands.push_back(RelayCommand::Verdict { id, verdict });
            }
            RelayEvent::Published { id, result } => {
                let is_alone =
                    |topic: &_| self.config.standalone && self.meshes.get(topic) == Some(&0);
                if let Some((stream, frame)) = self.lightpush.handle_published(id, result, is_alone)
                {
                    self.streams.respond(now.mono, stream, frame);
                }
            }
            RelayEvent::Mesh { topic, peers } => {
                if let Some(size) = self.meshes.get_mut(&topic) {
                    *size = peers;
                }
            }
        }
        self.drain_exchanges(now);
    }

    /// Does whatever is due. It is safe to call early.
    pub fn handle_timeout(&mut self, now: Now) {
        let at = now.mono;
        self.streams.handle_timeout(at);
        self.drain_exchanges(now);
        while let Err(stalled) = self.pushes.handle_timeout(at, &mut self.streams) {
            self.drop_subscriber(at, stalled);
        }
        while let Some(action) = self.connections.handle_timeout(at) {
            match action {
                IdleAction::Ping(id) => {
                    self.streams.request(at, id, Protocol::Ping, PING, PING_TIMEOUT, ())
                }
                IdleAction::Close(id) => self.disconnect(at, id),
            }
        }
        while let Some(command) = self.dialer.handle_timeout(at) {
            self.streams.command(command);
        }
        self.drain_exchanges(now);
    }

    /// When [`Self::handle_timeout`] is next needed.
    pub fn poll_timeout(&self) -> Option<Instant> {
        earliest([
            self.streams.poll_timeout(),
            self.pushes.poll_timeout(),
            self.connections.poll_timeout(),
            self.dialer.poll_timeout(),
        ])
    }

    /// The next thing for the network to do.
    pub fn poll_command(&mut self) -> Option<Command> {
        self.streams.poll_command()
    }

    /// The next thing for gossipsub to do.
    pub fn poll_relay(&mut self) -> Option<RelayCommand> {
        self.relay_commands.pop_front()
    }

    fn handle_connected(&mut self, now: Instant, connection: ConnectionId, peer: PeerId) {
        if self.connections.peer(connection).is_some() {
            return;
        }
        let dialled = self.dialer.handle_connected(connection);
        // This is a dial that we have already given up.
        if !dialled && !connection.is_inbound() {
            return;
        }
        if let Some(oldest) = self.connections.insert(now, connection, peer, dialled) {
            self.disconnect(now, oldest);
        }
        if !dialled && self.connections.len() > self.config.max_connections {
            self.disconnect(now, connection);
            return;
        }
        let request = self.membership.frame();
        self.streams.request(now, connection, Protocol::Metadata, request, METADATA_TIMEOUT, ());
    }

    fn disconnect(&mut self, now: Instant, connection: ConnectionId) {
        self.streams.command(Command::Disconnect { connection });
        self.handle_closed(now, connection);
    }

    fn handle_closed(&mut self, now: Instant, connection: ConnectionId) {
        self.connections.remove(connection);
        self.dialer.handle_closed(now, connection);
        self.directory.handle_closed(connection);
        self.streams.handle_closed(connection);
        self.lightpush.handle_closed(connection);
        self.pushes.handle_closed(connection);
    }

    /// Drops a subscriber that has missed a push. Ending both its subscription and its connection
    /// makes the client notice that it has a gap.
    fn drop_subscriber(&mut self, now: Instant, Stalled(connection): Stalled) {
        if let Some(peer) = self.connections.peer(connection) {
            self.filter.remove(peer);
        }
        self.disconnect(now, connection);
    }

    /// As in nwaku, rate limits apply when a stream opens, and a 429 does not wait for the request.
    fn accept(&mut self, now: Instant, stream: StreamId, protocol: Protocol) {
        let Some(peer) = self.connections.peer(stream.connection()) else { return };
        if !self.protocols().any(|served| served == protocol) {
            self.streams.refuse(stream);
            return;
        }
        // js-waku opens streams long before it uses them, so the request gets a long deadline.
        let is_accepted = self.streams.accept(stream, protocol, Some(now + IDLE_TIMEOUT));
        // Ping and Metadata have no rate limit.
        if !is_accepted || !self.config.services.contains(&protocol) {
            return;
        }
        let is_within_limit = self.limiter.try_acquire(now, &self.config, protocol, peer);
        if is_within_limit {
            return;
        }
        let refusal = match protocol {
            Protocol::FilterSubscribe => Filter::too_many_requests().to_frame(),
            Protocol::Store => store::too_many_requests().to_frame(),
            Protocol::PeerExchange => {
                peer_exchange::Response::refused(Status::TooManyRequests).to_frame()
            }
            _ => LightPush::too_many_requests(protocol),
        };
        self.streams.respond(now, stream, refusal);
    }

    fn drain_exchanges(&mut self, now: Now) {
        while let Some(step) = self.streams.poll_event() {
            match step {
                StreamEvent::Frame { stream, protocol, frame } => {
                    self.serve(now, stream, protocol, frame)
                }
                StreamEvent::Reply { connection, protocol, result, .. } => {
                    self.handle_reply(now.mono, connection, protocol, result);
                }
                StreamEvent::Malformed { .. } => {}
            }
        }
    }

    /// Handles the reply to one of our own requests: peer exchange, ping or Metadata.
    fn handle_reply(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        protocol: Protocol,
        result: Result<Bytes, RequestError>,
    ) {
        let Some(peer) = self.connections.peer(connection) else { return };
        match protocol {
            Protocol::PeerExchange => {
                self.directory.handle_response(connection, peer, result.unwrap_or_default());
            }
            Protocol::Ping => {
                // Even a refusal is a sign of life.
                if result == Err(RequestError::TimedOut) {
                    self.disconnect(now, connection);
                }
            }
            _ => self.handle_metadata_reply(now, connection, result),
        }
    }

    /// Disconnects a peer that is not on our cluster, and asks one that relays for its record.
    fn handle_metadata_reply(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        result: Result<Bytes, RequestError>,
    ) {
        let response = match result {
            Ok(response) if self.membership.admits(response.clone()) => response,
            _ => {
                self.disconnect(now, connection);
                return;
            }
        };
        self.dialer.handle_verified(connection);
        let is_relay = Metadata::decode(response).is_ok_and(|it| !it.shards.is_empty());
        if is_relay && self.config.services.contains(&Protocol::PeerExchange) {
            self.streams.request(
                now,
                connection,
                Protocol::PeerExchange,
                Directory::request(),
                METADATA_TIMEOUT,
                (),
            );
        }
    }

    /// Answers a peer's request. Where there is no response, the stream is closed without one.
    fn serve(&mut self, now: Now, stream: StreamId, protocol: Protocol, frame: Bytes) {
        let Some(peer) = self.connections.peer(stream.connection()) else { return };
        let response = match protocol {
            Protocol::Metadata => self.membership.answer(frame),
            Protocol::PeerExchange => Some(self.directory.answer(peer, frame).to_frame()),
            Protocol::FilterSubscribe => {
                self.filter.handle_frame(now.mono, peer, frame).map(|response| response.to_frame())
            }
            Protocol::Store
                if self.streams.unwritten(stream.connection()) > MAX_UNWRITTEN_RESPONSE_BYTES =>
            {
                Some(store::too_many_requests().to_frame())
            }
            Protocol::Store => {
                self.archive.evict(now.wall);
                Some(store::answer(&self.archive, frame).to_frame())
            }
            // What remains is LightPush, in either version.
            _ => {
                let network = &self.config.network;
                match self.lightpush.handle_frame(now.wall, network, stream, protocol, frame) {
                    Ok(publication) => {
                        // The response follows when gossipsub reports its result.
                        self.publish(now, publication);
                        return;
                    }
                    Err(refusal) => Some(refusal),
                }
            }
        };
        self.streams.respond(now.mono, stream, response.unwrap_or_default());
    }

    /// Publishes a message from LightPush. As in nwaku, our own subscribers and archive get it even
    /// if gossipsub fails to relay it.
    fn publish(&mut self, now: Now, Publication { id, topic, data }: Publication) {
        self.deliver(now, topic.clone(), data.clone());
        self.relay_commands.push_back(RelayCommand::Publish { id, topic, data });
    }

    /// Hands a message to Filter and Store, if it is valid and on a topic of ours.
    fn deliver(&mut self, now: Now, topic: PubsubTopic, data: Bytes) -> Verdict {
        let size = data.len();
        if !self.meshes.contains_key(&topic) {
            return Verdict::Ignore;
        }
        let message = match WakuMessage::from_bytes(data) {
            Ok(message) if size <= self.config.network.max_message_size() => message,
            _ => return Verdict::Reject,
        };
        let hash = message.hash(&topic);
        let subscribers = self.filter.subscribers_of(now.mono, &topic, message.content_topic());
        if !subscribers.is_empty() {
            let is_new = self.seen.insert(now.mono, hash);
            if is_new {
                let frame = Push::new(topic.clone(), message.clone()).to_frame();
                self.push_to(now.mono, &subscribers, &frame);
            }
        }
        if self.config.services.contains(&Protocol::Store) {
            self.archive.insert(now.wall, hash, Relayed { topic, message, size });
        }
        Verdict::Accept
    }

    /// Sends a Filter push to each of `subscribers` that is connected.
    fn push_to(&mut self, now: Instant, subscribers: &[PeerId], frame: &Bytes) {
        for &peer in subscribers {
            let Some(connection) = self.connections.best(peer) else { continue };
            let result = self.pushes.push(now, &mut self.streams, connection, frame.clone());
            if let Err(stalled) = result {
                self.drop_subscriber(now, stalled);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Network;

    #[test]
    fn relay_event_is_taken_by_handle_too() {
        let now = Now::new(crate::Instant::ZERO, waku_proto::Timestamp::from_nanos(1));
        let mut node = Node::new(NodeConfig::new(Network::shard(66, 0)), 1, now).unwrap();
        let topic: PubsubTopic = "/waku/2/rs/66/0".parse().unwrap();
        node.handle(now, Event::Relay(RelayEvent::Mesh { topic: topic.clone(), peers: 3 }));
        assert_eq!(node.mesh_size(&topic), Some(3));
    }
}
