//! The truth about every message that has entered the network, which no client can know.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::{Bytes, MessageHash, Meta, PubsubTopic, Timestamp, WakuMessage};

use crate::names::{ClientId, NodeId};

/// What `meta` starts with in a copy that was stamped anew. The first stamp follows.
const RESTAMPED: &[u8] = b"re\x01";

/// The message under its first stamp, if this is a copy that was stamped anew.
pub(crate) fn original(copy: &WakuMessage) -> Option<WakuMessage> {
    let stamp = i64::from_be_bytes(copy.meta().strip_prefix(RESTAMPED)?.try_into().ok()?);
    Some(copy.clone().with_meta(Meta::default()).with_timestamp(Timestamp::from_nanos(stamp)))
}

/// What one node has made of one copy.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fate {
    /// Whether it first came by relay, and not by LightPush.
    pub(crate) by_relay: Option<bool>,
    pub(crate) stored_at: Option<Duration>,
}

/// One message under one stamp.
#[derive(Debug)]
pub(crate) struct Copy {
    pub(crate) hash: MessageHash,
    /// Its place in [`Ledger::messages`].
    pub(crate) of: usize,
    pub(crate) message: WakuMessage,
    pub(crate) data: Bytes,
    /// When a node first passed it on.
    pub(crate) relayed_at: Option<Duration>,
    fates: Vec<Fate>,
}

/// One message, under however many stamps.
#[derive(Debug)]
pub(crate) struct Message {
    /// Under the first stamp.
    pub(crate) hash: MessageHash,
    pub(crate) topic: PubsubTopic,
    pub(crate) original: WakuMessage,
    pub(crate) author: Option<ClientId>,
    /// When a node, or its author's gossipsub, first took it.
    pub(crate) published_at: Duration,
    /// Places in [`Ledger::copies`].
    pub(crate) copies: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(crate) messages: Vec<Message>,
    pub(crate) copies: Vec<Copy>,
    message_index: FxHashMap<MessageHash, usize>,
    copy_index: FxHashMap<MessageHash, usize>,
}

impl Copy {
    pub(crate) fn fate(&self, node: NodeId) -> Fate {
        self.fates.get(node.0).copied().unwrap_or_default()
    }

    pub(crate) fn fate_mut(&mut self, node: NodeId) -> &mut Fate {
        if self.fates.len() <= node.0 {
            self.fates.resize(node.0 + 1, Fate::default());
        }
        &mut self.fates[node.0]
    }

    pub(crate) fn stamp(&self) -> Timestamp {
        self.message.timestamp().unwrap_or_default()
    }

    /// The Stores that have kept it.
    pub(crate) fn stores(&self) -> impl Iterator<Item = NodeId> {
        let fates = self.fates.iter().enumerate();
        fates.filter(|(_, fate)| fate.stored_at.is_some()).map(|(node, _)| NodeId(node))
    }
}

impl Ledger {
    /// Notes a copy unless it is known, and returns its place.
    pub(crate) fn enter(
        &mut self,
        now: Duration,
        author: Option<ClientId>,
        topic: PubsubTopic,
        message: WakuMessage,
    ) -> usize {
        let hash = message.hash(&topic);
        if let Some(index) = self.copy_index.get(&hash) {
            return *index;
        }
        let original = original(&message);
        let first = original.as_ref().map_or(hash, |original| original.hash(&topic));
        let of = *self.message_index.entry(first).or_insert(self.messages.len());
        if of == self.messages.len() {
            let original = original.unwrap_or_else(|| message.clone());
            let copies = Vec::new();
            self.messages.push(Message {
                hash: first,
                topic,
                original,
                author,
                published_at: now,
                copies,
            });
        }
        let index = self.copies.len();
        let data = message.to_bytes();
        self.copies.push(Copy { hash, of, message, data, relayed_at: None, fates: Vec::new() });
        self.messages[of].copies.push(index);
        self.copy_index.insert(hash, index);
        index
    }

    /// The place of the message with this hash under its first stamp.
    pub(crate) fn find(&self, hash: MessageHash) -> Option<usize> {
        self.message_index.get(&hash).copied()
    }

    /// The copy with this hash on the wire.
    pub(crate) fn find_copy(&self, hash: MessageHash) -> Option<&Copy> {
        self.copy_index.get(&hash).map(|index| &self.copies[*index])
    }

    /// When a node first passed on any copy of the message.
    pub(crate) fn relayed_at(&self, message: usize) -> Option<Duration> {
        self.copies_of(message).filter_map(|copy| copy.relayed_at).min()
    }

    pub(crate) fn copies_of(&self, message: usize) -> impl Iterator<Item = &Copy> {
        self.messages[message].copies.iter().map(|index| &self.copies[*index])
    }
}
