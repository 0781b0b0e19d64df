//! What can be asked about a world. Times are counted from its beginning.

use std::any::Any;
use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::channel::Channel;
use waku_machine::endpoint::ChannelKey;
use waku_machine::proto::{Bytes, MessageHash, Timestamp, WakuMessage};
use waku_machine::{Client, Gap, Item, Notification, Outcome, Progress, QueryId, SendId, Service};

use super::World;
use crate::device::{Application, Request};
use crate::env;
use crate::names::{ClientId, Host, NodeId};
use crate::oracle::ROOM_PATHS;
use crate::timeline::Timeline;

impl World {
    /// How long the world has run.
    pub fn now(&self) -> Duration {
        self.out.env.now
    }

    /// What a correct wall clock reads.
    pub fn wall(&self) -> Timestamp {
        env::wall(self.now())
    }

    /// A hash of every byte that has arrived and everything that a client has reported, with the
    /// times. It is the same for the same seed and calls, within one version.
    pub fn trace_hash(&self) -> u64 {
        self.out.env.trace_hash()
    }

    /// Whether the client is awake, and has been neither killed nor made to quit.
    pub fn is_running(&self, client: ClientId) -> bool {
        self.devices[client.0].is_running()
    }

    /// The machine of a client whose process exists, for its health, peers and counters.
    #[track_caller]
    pub fn machine(&self, client: ClientId) -> &Client {
        let device = &self.devices[client.0];
        assert!(!device.has_program(), "{client} runs an async application: ask its handle");
        device.process.as_ref().expect("the client has been killed or has quit")
    }

    /// A channel that a client has [joined](crate::Session::join) in its current run, for its log
    /// and counters.
    pub fn channel(&self, client: ClientId, key: ChannelKey) -> Option<&Channel> {
        self.devices[client.0].process.as_ref()?.endpoint.channel(key)
    }

    /// The application that runs on a client, if it is of this type.
    pub fn application<T: Application>(&self, client: ClientId) -> Option<&T> {
        let application: &dyn Any = self.devices[client.0].application.as_deref()?;
        application.downcast_ref()
    }

    /// The payloads that a client's subscriptions have delivered. They are sorted, since Waku
    /// promises no order.
    pub fn received(&self, client: ClientId) -> Vec<Bytes> {
        let mut payloads = Vec::new();
        for (_, item) in self.items(client) {
            if let Item::Message(message) = item {
                payloads.push(message.payload().clone());
            }
        }
        payloads.sort();
        payloads
    }

    /// The gaps that a client's subscriptions have reported.
    pub fn gaps(&self, client: ClientId) -> Vec<&Gap> {
        let gaps = self.items(client).iter().filter_map(|(_, item)| match item {
            Item::Gap(gap) => Some(gap),
            _ => None,
        });
        gaps.collect()
    }

    /// All that a client's subscriptions have yielded, and when.
    pub fn items(&self, client: ClientId) -> &[(Duration, Item)] {
        &self.devices[client.0].log.items
    }

    /// All that a query has yielded. It is `None` until the query has ended.
    pub fn history(&self, client: ClientId, query: QueryId) -> Option<Vec<&Item>> {
        let results = self.devices[client.0].log.query_results.iter();
        let results = results.filter(|result| result.query == query);
        let has_ended = results.clone().next_back()?.item.is_none();
        has_ended.then(|| results.filter_map(|result| result.item.as_ref()).collect())
    }

    /// All that a client has told its application, and when. `Readable` and `HistoryReadable` are left
    /// out, since the simulator does the reading.
    pub fn notifications(&self, client: ClientId) -> &[(Duration, Notification)] {
        &self.devices[client.0].log.notifications
    }

    /// The outcomes of a client's sends, in the order in which they came.
    pub fn outcomes(&self, client: ClientId) -> Vec<(SendId, &Outcome)> {
        (self.notifications(client).iter())
            .filter_map(|(_, notification)| match notification {
                Notification::Delivery(id, Progress::Done(outcome)) => Some((*id, outcome)),
                _ => None,
            })
            .collect()
    }

    /// The outcome of one send, if it has come.
    pub fn outcome(&self, client: ClientId, send: SendId) -> Option<&Outcome> {
        self.outcomes(client).into_iter().rfind(|(id, _)| *id == send).map(|(_, outcome)| outcome)
    }

    /// The nodes that a client has in a pool for `service`.
    pub fn peers(&self, client: ClientId, service: Service) -> Vec<NodeId> {
        let peers = self.machine(client).peers().into_iter();
        let in_pool = peers.filter(|peer| peer.roles.iter().any(|(_, role)| *role == service));
        in_pool.filter_map(|peer| NodeId::of(peer.id)).collect()
    }

    /// The nodes that a client has in a pool for Filter.
    pub fn filter_peers(&self, client: ClientId) -> Vec<NodeId> {
        self.peers(client, Service::Filter)
    }

    /// Every stream that a client has opened.
    pub fn requests(&self, client: ClientId) -> &[Request] {
        &self.devices[client.0].log.requests
    }

    /// The time and the node of every dial that a client has made.
    pub fn dials(&self, client: ClientId) -> &[(Duration, NodeId)] {
        &self.devices[client.0].log.dials
    }

    /// How often a client has been woken for a deadline.
    pub fn wake_ups(&self, client: ClientId) -> u64 {
        self.devices[client.0].log.wake_ups
    }

    /// What a [recorded](crate::ClientSpec::recorded) client has recorded, as `waku replay` reads it.
    pub fn recording(&self, client: ClientId) -> Option<&[u8]> {
        self.devices[client.0].log.recording.as_deref()
    }

    /// How many streams are open at a client's end, whoever opened them.
    pub fn open_streams(&self, client: ClientId) -> usize {
        self.out.net.streams(Host::Client(client)).count()
    }

    /// The messages with this payload that have entered the network, with their hashes on the wire. A
    /// message that has been re-timestamped is there once for each timestamp.
    pub fn copies(&self, payload: &[u8]) -> Vec<(MessageHash, &WakuMessage)> {
        let copies =
            self.out.ledger.copies().iter().filter(|copy| copy.message.payload() == payload);
        copies.map(|copy| (copy.hash, &copy.message)).collect()
    }

    /// The nodes whose Stores hold the message with this hash on the wire.
    pub fn stores_of(&self, hash: MessageHash) -> Vec<NodeId> {
        self.out.ledger.find_copy(hash).into_iter().flat_map(|copy| copy.stores()).collect()
    }

    /// How often a node has had to wait for a subscriber whose connection was dead.
    pub fn waits_for_the_dead(&self, node: NodeId) -> u64 {
        self.nodes[node.0].dead_subscriber_waits
    }

    /// A picture of the run so far, if the world was made [with one](Self::with_timeline).
    pub fn timeline(&self) -> Option<Timeline> {
        let mut timeline = self.out.timeline.clone()?;
        timeline.complete(
            self.now(),
            self.out.fault_history.periods(),
            self.out.violation.as_ref(),
        );
        Some(timeline)
    }

    /// How many different messages have entered the network.
    pub(crate) fn message_count(&self) -> usize {
        self.out.ledger.messages().len()
    }

    /// How often each kind of fault has been injected.
    pub(crate) fn injections(&self) -> &BTreeMap<String, u64> {
        &self.injections
    }

    /// The sum of each field of `Stats` over every process of every client, the nodes' waits for
    /// dead subscribers, and what has happened in the room.
    pub(crate) fn counters(&self) -> BTreeMap<&'static str, u64> {
        let mut totals = BTreeMap::new();
        let mut add = |name, count| *totals.entry(name).or_default() += count;
        for node in &self.nodes {
            add("waits_for_the_dead", node.dead_subscriber_waits);
        }
        for name in ROOM_PATHS {
            add(name, self.out.room.as_ref().and_then(|it| it.paths.get(name)).map_or(0, |it| *it));
        }
        for device in &self.devices {
            if let Some(process) = &device.process {
                for (name, count) in process.stats().fields() {
                    add(name, count);
                }
            }
            for (name, count) in &device.log.earlier_stats {
                add(name, *count);
            }
        }
        totals
    }
}
