//! The record of what really happened to every message that has entered the network. No client can
//! know this, and the oracle compares their claims with it.
//!
//! A sender re-timestamps a message that has become too old for Stores. Nodes then see a different
//! message with a different hash, but the application is to get it only once. So the ledger has one
//! [`MessageRecord`] for the message, and one [`MessageCopy`] for each of its timestamps.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::{Bytes, MessageHash, Meta, PubsubTopic, Timestamp, WakuMessage};

use crate::names::{ClientId, NodeId};

/// What `meta` starts with in a re-timestamped copy. The first timestamp follows, in 8 bytes.
const RETIMESTAMPED_PREFIX: &[u8] = b"re\x01";
/// How much of a payload is quoted in a violation or a timeline. That is enough to tell the payloads
/// of tests and random runs apart.
const EXCERPT_LEN: usize = 24;

/// Identifies a [`MessageRecord`] in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MessageIndex(usize);

/// Identifies a [`MessageCopy`] in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CopyIndex(usize);

/// One message, however many timestamps it has had.
#[derive(Debug)]
pub(crate) struct MessageRecord {
    pub(crate) index: MessageIndex,
    /// The hash that it has under its first timestamp.
    pub(crate) hash: MessageHash,
    pub(crate) pubsub_topic: PubsubTopic,
    /// The message under its first timestamp.
    pub(crate) original: WakuMessage,
    /// `None` if it came from elsewhere on the network.
    pub(crate) author: Option<ClientId>,
    /// When a node, or its author's gossipsub, first took it.
    pub(crate) published_at: Duration,
    copies: Vec<CopyIndex>,
}

/// One message under one timestamp, as nodes see it.
#[derive(Debug)]
pub(crate) struct MessageCopy {
    /// The hash that it has on the wire.
    pub(crate) hash: MessageHash,
    /// The message of which it is a copy.
    pub(crate) message_index: MessageIndex,
    pub(crate) message: WakuMessage,
    /// The encoding of `message`.
    pub(crate) data: Bytes,
    /// When it was first relayed to the other nodes.
    relayed_at: Option<Duration>,
    /// What each node has done with it, in the order of their ids. The list ends at the last node
    /// that has had it.
    at_nodes: Vec<CopyAtNode>,
}

/// What one node has done with one copy.
#[derive(Clone, Copy, Debug, Default)]
struct CopyAtNode {
    first_came_by: Option<Route>,
    stored_at: Option<Duration>,
}

/// How a copy has reached a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Relay,
    LightPush,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    messages: Vec<MessageRecord>,
    copies: Vec<MessageCopy>,
    messages_by_hash: FxHashMap<MessageHash, MessageIndex>,
    copies_by_hash: FxHashMap<MessageHash, CopyIndex>,
}

impl Ledger {
    /// Records a copy that has entered the network, unless it is known already.
    pub(crate) fn record(
        &mut self,
        now: Duration,
        author: Option<ClientId>,
        topic: PubsubTopic,
        message: WakuMessage,
    ) -> CopyIndex {
        let hash = message.hash(&topic);
        if let Some(known) = self.copies_by_hash.get(&hash) {
            return *known;
        }
        let original = original_of(&message);
        let first_hash = original.as_ref().map_or(hash, |original| original.hash(&topic));
        let message_index = *self.messages_by_hash.entry(first_hash).or_insert_with(|| {
            let index = MessageIndex(self.messages.len());
            self.messages.push(MessageRecord {
                index,
                hash: first_hash,
                pubsub_topic: topic,
                original: original.unwrap_or_else(|| message.clone()),
                author,
                published_at: now,
                copies: Vec::new(),
            });
            index
        });

        let index = CopyIndex(self.copies.len());
        self.copies.push(MessageCopy {
            hash,
            message_index,
            data: message.to_bytes(),
            message,
            relayed_at: None,
            at_nodes: Vec::new(),
        });
        self.messages[message_index.0].copies.push(index);
        self.copies_by_hash.insert(hash, index);
        index
    }

    /// All messages, in the order in which they were published.
    pub(crate) fn messages(&self) -> &[MessageRecord] {
        &self.messages
    }

    /// The copies of all messages.
    pub(crate) fn copies(&self) -> &[MessageCopy] {
        &self.copies
    }

    pub(crate) fn copy(&self, index: CopyIndex) -> &MessageCopy {
        &self.copies[index.0]
    }

    pub(crate) fn copy_mut(&mut self, index: CopyIndex) -> &mut MessageCopy {
        &mut self.copies[index.0]
    }

    pub(crate) fn message_of(&self, copy: &MessageCopy) -> &MessageRecord {
        &self.messages[copy.message_index.0]
    }

    pub(crate) fn pubsub_topic_of(&self, copy: CopyIndex) -> &PubsubTopic {
        &self.message_of(self.copy(copy)).pubsub_topic
    }

    pub(crate) fn copies_of(&self, message: &MessageRecord) -> impl Iterator<Item = &MessageCopy> {
        message.copies.iter().map(|index| self.copy(*index))
    }

    /// The message that has this hash under its first timestamp.
    pub(crate) fn find_message(&self, hash: MessageHash) -> Option<&MessageRecord> {
        self.messages_by_hash.get(&hash).map(|index| &self.messages[index.0])
    }

    /// The copy that has this hash on the wire.
    pub(crate) fn find_copy(&self, hash: MessageHash) -> Option<&MessageCopy> {
        self.copies_by_hash.get(&hash).map(|index| self.copy(*index))
    }

    /// When any copy of the message was first relayed to the other nodes.
    pub(crate) fn relayed_at(&self, message: &MessageRecord) -> Option<Duration> {
        self.copies_of(message).filter_map(|copy| copy.relayed_at).min()
    }
}

impl MessageRecord {
    /// The words by which a violation names this message.
    pub(crate) fn describe(&self) -> String {
        let at = self.published_at.as_secs_f64();
        format!("{} (published at {at:.3} s)", excerpt(self.original.payload()))
    }
}

impl MessageCopy {
    pub(crate) fn timestamp(&self) -> Timestamp {
        self.message.timestamp().unwrap_or_default()
    }

    /// How it first reached `node`, if it has.
    pub(crate) fn first_came_by(&self, node: NodeId) -> Option<Route> {
        self.at_nodes.get(node.0)?.first_came_by
    }

    /// When the Store of `node` took it, if it has.
    pub(crate) fn stored_at(&self, node: NodeId) -> Option<Duration> {
        self.at_nodes.get(node.0)?.stored_at
    }

    /// The nodes whose Stores hold it.
    pub(crate) fn stores(&self) -> impl Iterator<Item = NodeId> {
        (0..self.at_nodes.len()).map(NodeId).filter(|node| self.stored_at(*node).is_some())
    }

    /// Whether any Store holds it.
    pub(crate) fn is_stored(&self) -> bool {
        self.stores().next().is_some()
    }

    /// Records that it has been relayed to the other nodes. Only the first time counts.
    pub(crate) fn note_relayed(&mut self, now: Duration) {
        if self.relayed_at.is_none() {
            self.relayed_at = Some(now);
        }
    }

    /// Records that it has reached `node`. Only the first time counts.
    pub(crate) fn note_arrival(&mut self, node: NodeId, route: Route) {
        if self.first_came_by(node).is_none() {
            self.at_node_mut(node).first_came_by = Some(route);
        }
    }

    pub(crate) fn note_stored(&mut self, node: NodeId, now: Duration) {
        self.at_node_mut(node).stored_at = Some(now);
    }

    fn at_node_mut(&mut self, node: NodeId) -> &mut CopyAtNode {
        if self.at_nodes.len() <= node.0 {
            self.at_nodes.resize(node.0 + 1, CopyAtNode::default());
        }
        &mut self.at_nodes[node.0]
    }
}

/// If `copy` has been re-timestamped, returns the message as it was under its first timestamp.
pub(crate) fn original_of(copy: &WakuMessage) -> Option<WakuMessage> {
    let nanos = copy.meta().strip_prefix(RETIMESTAMPED_PREFIX)?.try_into().ok()?;
    let first_timestamp = Timestamp::from_nanos(i64::from_be_bytes(nanos));
    Some(copy.clone().with_meta(Meta::default()).with_timestamp(first_timestamp))
}

/// The start of a payload, quoted and escaped.
pub(crate) fn excerpt(payload: &[u8]) -> String {
    let start = &payload[..payload.len().min(EXCERPT_LEN)];
    format!("\"{}\"", start.trim_ascii_end().escape_ascii())
}

#[cfg(test)]
mod tests {
    use waku_machine::proto::Shard;

    use super::*;
    use crate::{ALICE, CHAT, secs, topic};

    fn shard() -> PubsubTopic {
        Shard::new(66, 0).unwrap().into()
    }

    fn hello(nanos: i64) -> WakuMessage {
        WakuMessage::new(topic(CHAT), "hello").with_timestamp(Timestamp::from_nanos(nanos))
    }

    #[test]
    fn retimestamped_copy_belongs_to_the_first_message() {
        let mut ledger = Ledger::default();
        let meta = Meta::new([RETIMESTAMPED_PREFIX, &1_i64.to_be_bytes()].concat()).unwrap();

        ledger.record(secs(1), Some(ALICE), shard(), hello(1));
        ledger.record(secs(30), Some(ALICE), shard(), hello(30).with_meta(meta));

        let [message] = ledger.messages() else { panic!("there is not exactly one message") };
        assert_eq!(message.published_at, secs(1));
        assert_eq!(ledger.copies_of(message).count(), 2);
    }

    #[test]
    fn copy_that_came_by_lightpush_does_not_count_as_relayed_to_that_node_later() {
        let mut ledger = Ledger::default();
        let index = ledger.record(secs(1), Some(ALICE), shard(), hello(1));
        let copy = ledger.copy_mut(index);

        copy.note_arrival(NodeId(1), Route::LightPush);
        copy.note_arrival(NodeId(1), Route::Relay);

        assert_eq!(copy.first_came_by(NodeId(1)), Some(Route::LightPush));
        assert_eq!(copy.first_came_by(NodeId(0)), None);
    }
}
