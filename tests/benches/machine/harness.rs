//! A client machine with nothing around it: its peers are a few lines that agree to everything.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Duration;

use waku_machine::proto::identify::Identify;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{
    Bytes, ContentTopic, FrameDecoder, PeerAddress, PeerId, Protocol, RequestId, Status, Timestamp,
    WakuMessage, Wire, filter, lightpush, store,
};
use waku_machine::{
    Client, Command, Config, ConnectionId, Event, Instant, Item, Network, Now, Outgoing, StreamId,
    SubscriptionId,
};

const CLUSTER: u16 = 66;
const SHARDS: u16 = 8;

/// How much the client holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub(crate) topics: usize,
    pub(crate) peers: u16,
    /// The capacity of the dedup table, which is filled before anything is measured.
    pub(crate) hashes: usize,
}

impl Size {
    /// A small application, such as a chat.
    pub(crate) const CHAT: Self = Self { topics: 1, peers: 3, hashes: 1000 };
    /// A tenth of [`Self::LARGE`] in every respect.
    pub(crate) const TENTH: Self = Self { topics: 1000, peers: 100, hashes: 5000 };
    /// An application with very many topics and peers.
    pub(crate) const LARGE: Self = Self { topics: 10_000, peers: 1000, hashes: 50_000 };
}

pub(crate) struct Harness {
    client: Client,
    now: Now,
    topics: Vec<ContentTopic>,
    subscription: SubscriptionId,
    connections: Vec<ConnectionId>,
    /// The protocol of each stream that the client has opened, and has not written its request to.
    protocols: HashMap<StreamId, Protocol>,
    /// How many messages have been made so far.
    messages: usize,
}

impl Harness {
    pub(crate) fn new(size: Size) -> Self {
        let address = |number: u16| {
            let [high, low] = number.to_be_bytes();
            let peer = PeerId::from_bytes(&[0, 2, high, low]).unwrap();
            PeerAddress::new("/dns/node.example/tcp/1".parse().unwrap(), peer)
        };
        let config = Config::new(Network::cluster(CLUSTER, SHARDS)).dedup_capacity(size.hashes);
        let config = (0..size.peers).map(address).fold(config, Config::peer);
        let topic = |number| format!("/app{}/1/room-{number}/proto", number % 64).parse().unwrap();
        let topics: Vec<ContentTopic> = (0..size.topics).map(topic).collect();
        let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
        let mut client = Client::new(config, 1, now).unwrap();
        let subscription = client.subscribe(now, topics.clone()).unwrap();
        let mut harness = Self {
            client,
            now,
            topics,
            subscription,
            connections: Vec::new(),
            protocols: HashMap::new(),
            messages: 0,
        };

        harness.serve();
        harness.pass(Duration::from_secs(1));
        let stream = harness.push_stream();
        harness
            .client
            .handle(harness.now, Event::Incoming { stream, protocol: Protocol::FilterPush });
        for frame in harness.pushes(size.hashes, &Bytes::from("filling")) {
            harness.receive(frame).expect("a new message");
        }
        assert_eq!(harness.client.stats().dedup_entries, size.hashes as u64);
        harness
    }

    /// The frames of Filter pushes of new messages. Their topics come in an order that no cache can
    /// foresee.
    pub(crate) fn pushes(&mut self, count: usize, payload: &Bytes) -> Vec<Bytes> {
        let frame = |_| {
            let message = WakuMessage::new(self.next_topic(), payload.clone())
                .with_timestamp(self.now.wall() + Duration::from_nanos(self.messages as u64));
            let shard = self.client.config().network().route(message.content_topic()).unwrap();
            filter::Push::new(shard, message).to_frame()
        };
        (0..count).map(frame).collect()
    }

    /// Does all that a driver does for one Filter push, from its bytes to the application.
    pub(crate) fn receive(&mut self, bytes: Bytes) -> Option<Item> {
        self.now = self.now + Duration::from_nanos(100);
        self.client.handle(self.now, Event::Received { stream: self.push_stream(), bytes });
        black_box(self.client.poll_command());
        black_box(self.client.poll_notification());
        black_box(self.client.poll_timeout());
        self.client.poll_received(self.now, self.subscription)
    }

    /// Sends messages, and takes each through both peers' answers to its confirmation. Decoding the
    /// Store's requests and encoding all answers is counted in.
    pub(crate) fn send(&mut self, count: usize, payload: &Bytes) {
        let confirmed = self.client.stats().confirmed_by_store;
        for _ in 0..count {
            let message = Outgoing::new(self.next_topic(), payload.clone());
            self.client.send(self.now, message).unwrap();
            self.serve();
        }
        self.pass(Duration::from_millis(1200));
        assert_eq!(self.client.stats().confirmed_by_store - confirmed, count as u64);
    }

    /// Lets `time` pass with nothing to do but upkeep.
    pub(crate) fn idle(&mut self, time: Duration) {
        let end = self.now.monotonic() + time;
        while let Some(deadline) = self.client.poll_timeout().filter(|deadline| *deadline < end) {
            self.pass(deadline.since(self.now.monotonic()));
        }
    }

    fn next_topic(&mut self) -> ContentTopic {
        const PRIME: usize = 7919;
        self.messages += 1;
        self.topics[self.messages * PRIME % self.topics.len()].clone()
    }

    fn push_stream(&self) -> StreamId {
        StreamId::inbound(self.connections[0], 0)
    }

    /// Moves the clocks on by `time`, and serves whatever the client then asks for.
    fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        self.client.handle_timeout(self.now);
        self.serve();
    }

    /// Carries out all of the client's commands, as peers that answer at once would.
    fn serve(&mut self) {
        while let Some(command) = self.client.poll_command() {
            let event = match command {
                Command::Dial { connection, address, .. } => {
                    self.connections.push(connection);
                    Event::Connected { connection, peer: address.peer() }
                }
                Command::Disconnect { connection } => {
                    self.connections.retain(|other| *other != connection);
                    continue;
                }
                Command::Open { stream, protocol: Protocol::Identify } => {
                    let bytes = Identify::new(Bytes::new(), Protocol::ALL).to_frame();
                    Event::Received { stream, bytes }
                }
                Command::Open { stream, protocol } => {
                    self.protocols.insert(stream, protocol);
                    Event::Opened { stream }
                }
                Command::Write { stream, bytes } => {
                    let protocol = self.protocols.remove(&stream).unwrap();
                    Event::Received { stream, bytes: answer(protocol, bytes) }
                }
                _ => continue,
            };
            self.client.handle(self.now, event);
        }
        while self.client.poll_notification().is_some() {}
    }
}

/// The frame with which a healthy node answers `request`. A ping is echoed.
fn answer(protocol: Protocol, request: Bytes) -> Bytes {
    let id = RequestId::default();
    match protocol {
        Protocol::Metadata => Metadata::new(CLUSTER, 0..SHARDS).to_frame(),
        Protocol::FilterSubscribe => filter::Response::new(id, Status::Ok, "OK").to_frame(),
        Protocol::LightPushV3 => lightpush::Response::relayed(id, 1).to_frame(),
        Protocol::Store => {
            let hashes = store::Request::decode(unframe(request)).unwrap().hashes;
            let entries = hashes.into_iter().map(|hash| store::Entry::new(hash, None));
            store::Response::page(id, entries.collect(), None).to_frame()
        }
        _ => request,
    }
}

pub(crate) fn unframe(bytes: Bytes) -> Bytes {
    let mut decoder = FrameDecoder::new(usize::MAX);
    decoder.push(bytes);
    decoder.next_frame().unwrap().unwrap()
}
