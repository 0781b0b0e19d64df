//! Random runs that once broke a promise, with only the steps that it took.
//!
//! A seed picks another scenario in each version, so the steps are written out. The oracle makes the
//! assertions, as it does in a random run.

mod channels;
mod found;
mod release;

use std::ops::Range;
use std::time::Duration;

use waku_sim::Fault::{self, *};
use waku_sim::RoomCall::{self, *};
use waku_sim::Software::{self, GoWaku, Nwaku036, Nwaku038, Ours};
use waku_sim::machine::Service::{Filter, LightPush, Relay, Store};
use waku_sim::machine::proto::{Bytes, ContentTopic, Meta, WakuMessage};
use waku_sim::machine::rln::Allowance;
use waku_sim::machine::{Interest, Network, Outgoing, Priority, Query, SendId};
use waku_sim::{ALICE, BOB, CAROL, ClientId, ClientSpec, Membership, NodeId, NodeSpec, World};
use waku_sim::{millis, secs, seed, topic};

use self::Kind::*;

/// The default number of bytes that a subscription holds.
const SUBSCRIPTION_BYTES: usize = 16 << 20;
const LINE: RoomCall = Send { count: 1, size: 40 };

fn join(keys: &'static str) -> RoomCall {
    Join(Membership::new(keys))
}

fn node(software: Software, round_trip_millis: u64) -> NodeSpec {
    NodeSpec::new(software).round_trip(millis(round_trip_millis))
}

/// The topics of a random run. Every seventh is on another shard than the rest.
fn numbered(number: usize) -> ContentTopic {
    topic(format!("/{}/2/t{number}/proto", if number % 7 == 1 { "wallet" } else { "toychat" }))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    /// All have one payload.
    Equal,
    Ephemeral,
    WithMeta,
    /// Stamped by the application, this many seconds in the past.
    Stamped(u64),
    ShortLived,
    Urgent,
    /// A stranger has filled the field for the RLN proof with junk.
    Padded,
}

/// Messages that are sent at once.
#[derive(Clone, Copy)]
struct Batch {
    number: usize,
    count: usize,
    size: usize,
    topic: usize,
    kind: Kind,
}

/// One small message on the first topic. `number` tells its payload from all others.
fn batch(number: usize) -> Batch {
    Batch { number, count: 1, size: 40, topic: 0, kind: Plain }
}

impl Batch {
    fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    fn topic(self, topic: usize) -> Self {
        Self { topic, ..self }
    }

    fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    fn payloads(self) -> impl Iterator<Item = Bytes> {
        (0..self.count).map(move |index| {
            let index = if self.kind == Equal { 0 } else { index };
            let text = format!("#{}.{index}", self.number);
            let mut payload = text.into_bytes();
            payload.resize(self.size, b' ');
            payload.into()
        })
    }
}

struct Story {
    world: World,
    /// When the last fault is over.
    calm_at: Duration,
}

impl Story {
    fn new(world: World) -> Self {
        Self { world, calm_at: Duration::ZERO }
    }

    /// Runs until this many milliseconds have passed since the start.
    fn at(&mut self, time: u64) -> &mut Self {
        self.world.run_for(millis(time) - self.world.now());
        self
    }

    fn inject(&mut self, fault: Fault) {
        self.world.inject(fault);
    }

    fn inject_for(&mut self, fault: Fault, duration: Duration) {
        self.calm_at = self.calm_at.max(self.world.now() + duration);
        self.world.inject_for(fault, duration);
    }

    fn subscribe(&mut self, client: ClientId, topics: Range<usize>) {
        self.world.client(client).subscribe(topics.map(numbered)).unwrap();
    }

    fn subscribe_to_the_past(&mut self, client: ClientId, topics: Range<usize>) {
        let mut client = self.world.client(client);
        let since = client.now().wall() - secs(100);
        client.subscribe(Interest::new(topics.map(numbered)).since(since)).unwrap();
    }

    /// Subscribes with this recovery `window`, to the messages from `reach_back` ago on.
    fn subscribe_with_recovery(
        &mut self,
        client: ClientId,
        topics: Range<usize>,
        window: Duration,
        reach_back: Duration,
    ) {
        let mut client = self.world.client(client);
        let since = client.now().wall() - reach_back;
        let interest = Interest::new(topics.map(numbered)).recovery(window).since(since);
        client.subscribe(interest).unwrap();
    }

    fn subscribe_to_the_shard(&mut self, client: ClientId, topic: usize) {
        let mut client = self.world.client(client);
        let shard = client.machine().config().network().route(&numbered(topic)).unwrap();
        client.subscribe(Interest::everything_on(shard)).unwrap();
    }

    /// Asks for the messages of the last ten minutes.
    fn query(&mut self, client: ClientId, topic: usize) {
        self.query_in_order(client, topic, false);
    }

    fn query_newest_first(&mut self, client: ClientId, topic: usize) {
        self.query_in_order(client, topic, true);
    }

    fn query_in_order(&mut self, client: ClientId, topic: usize, newest_first: bool) {
        let mut client = self.world.client(client);
        let since = client.now().wall() - secs(600);
        client
            .query(Query::new([numbered(topic)]).since(since).newest_first(newest_first))
            .unwrap();
    }

    fn unsubscribe(&mut self, client: ClientId) {
        let mut client = self.world.client(client);
        client.unsubscribe(client.subscriptions()[0]);
    }

    fn sync(&mut self, client: ClientId) {
        let mut client = self.world.client(client);
        client.sync(client.subscriptions()[0]);
    }

    fn send(&mut self, client: ClientId, batch: Batch) -> Vec<SendId> {
        let mut client = self.world.client(client);
        let wall = client.now().wall();
        let mut ids = Vec::new();
        for payload in batch.payloads() {
            let message = Outgoing::new(numbered(batch.topic), payload);
            let message = match batch.kind {
                Plain | Equal | Padded => message,
                Ephemeral => message.ephemeral(true),
                WithMeta => message.meta(Meta::new("meta").unwrap()),
                Stamped(age) => message.timestamp(wall - secs(age)),
                ShortLived => message.time_to_live(secs(4)),
                Urgent => message.priority(Priority::High),
            };
            ids.push(client.send(message).unwrap());
        }
        ids
    }

    fn send_and_cancel(&mut self, client: ClientId, batch: Batch) {
        for id in self.send(client, batch) {
            self.world.client(client).cancel(id);
        }
    }

    /// Somebody elsewhere on the network publishes the batch.
    fn publish(&mut self, batch: Batch) {
        for (nanos, payload) in (0..).zip(batch.payloads()) {
            let age = if let Stamped(age) = batch.kind { secs(age) } else { Duration::ZERO };
            let stamp = self.world.wall() - age + Duration::from_nanos(nanos);
            let message = WakuMessage::new(numbered(batch.topic), payload);
            let proof = vec![0; if batch.kind == Padded { 3000 } else { 0 }];
            self.world.publish(message.with_timestamp(stamp).with_rate_limit_proof(proof));
        }
    }

    /// Makes all these calls before the client can act on any.
    fn calls(&mut self, client: ClientId, calls: impl IntoIterator<Item = RoomCall>) {
        for call in calls {
            self.world.call_in_room(client, call);
        }
    }

    fn assert_promises_hold(mut self) {
        self.world.run_for(self.calm_at.saturating_sub(self.world.now()));
        assert_eq!(self.world.finish(), Ok(()));
    }
}
