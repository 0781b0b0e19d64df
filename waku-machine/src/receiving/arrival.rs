//! A message on its way from a peer to the feeds.

use waku_proto::{MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage};

use crate::clock::NetworkClock;
use crate::dedup::Dedup;
use crate::item::Received;
use crate::restamp;

/// A message that a peer has handed us. Its hashes are computed here, and never taken from the
/// peer.
///
/// A re-timestamped copy has two hashes and two timestamps: those on the wire, by which nodes know
/// it, and those of the original, by which we recognize all its copies as one message. For any
/// other message the two are equal.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    /// What the application is given. Its hash is that of the original.
    pub(super) received: Received,
    /// The hash of the message as it arrived.
    pub(super) wire_hash: MessageHash,
    /// The timestamp of the message as it arrived, or the Unix epoch if it has none.
    pub(super) timestamp: Timestamp,
    /// The timestamp of the original.
    pub(super) first_timestamp: Timestamp,
}

impl Arrival {
    /// A message that `peer` has pushed or relayed. `own` has the hashes of our own messages.
    pub(super) fn live(
        pubsub_topic: PubsubTopic,
        message: WakuMessage,
        peer: PeerId,
        own: &Dedup,
    ) -> Self {
        let wire_hash = message.hash(&pubsub_topic);
        let timestamp = message.timestamp().unwrap_or_default();

        let mut hash = wire_hash;
        let mut first_timestamp = timestamp;
        if let Some(original) = restamp::original(&message) {
            hash = original.hash(&pubsub_topic);
            first_timestamp = original.timestamp().unwrap_or_default();
        }

        let ours = own.get(&hash).is_some();
        let received = Received { message, pubsub_topic, hash, peer, recovered: false, ours };
        Self { received, wire_hash, timestamp, first_timestamp }
    }

    /// A message from the Store of `peer`. `own` has the hashes of our own messages.
    pub(super) fn stored(
        pubsub_topic: PubsubTopic,
        message: WakuMessage,
        peer: PeerId,
        own: &Dedup,
    ) -> Self {
        let mut arrival = Self::live(pubsub_topic, message, peer, own);
        arrival.received.recovered = true;
        arrival
    }

    /// Shows the timestamp of a live message to the clock, which asks to be checked if the two are
    /// far apart. Our own messages say nothing about that.
    pub(super) fn compare_with_clock(&self, clock: &mut NetworkClock) {
        if !self.received.ours
            && let Some(timestamp) = self.received.message.timestamp()
        {
            clock.handle_live(&self.received.pubsub_topic, timestamp);
        }
    }
}
