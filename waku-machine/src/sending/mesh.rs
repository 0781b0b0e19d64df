//! Keeps track of the messages that gossipsub has been given, in relay mode.
//!
//! Gossipsub answers only whether it has queued a message. Peers acknowledge nothing, so only a
//! Store can say that the message has arrived.

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PubsubTopic, WakuMessage};

use crate::ids::SendId;
use crate::relay::{PublishId, RelayCommand};
use crate::time::Instant;

/// How many publishes may await gossipsub's answer. The rest wait in our own queue, where their
/// priority counts.
const MAX_IN_FLIGHT: usize = 64;
/// How long gossipsub may keep a publish queued. It does not say when one has gone, and closing the
/// connection drops it.
const GOSSIPSUB_QUEUE_TIME: Duration = Duration::from_secs(5);
/// The protobuf key of a varint with the field number 2000, which no version of WakuMessage has.
const UNKNOWN_FIELD_KEY: [u8; 2] = [0x80, 0x7d];

/// A message that gossipsub has been given. It goes out even if its send is cancelled meanwhile.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Published {
    pub(super) send: SendId,
    pub(super) topic: PubsubTopic,
    pub(super) message: WakuMessage,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Publishes {
    /// The publishes that await gossipsub's answer.
    in_flight: BTreeMap<PublishId, Published>,
    /// The number of the latest [`PublishId`].
    last_number: u64,
    /// Until when gossipsub may still hold a message whose send has ended unconfirmed.
    flushed_by: Instant,
}

impl Publishes {
    pub(super) fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
    }

    /// Returns the command that publishes `message`, which gossipsub has already had
    /// `earlier_publishes` times under this timestamp.
    #[must_use]
    pub(super) fn publish(
        &mut self,
        send: SendId,
        topic: &PubsubTopic,
        message: &WakuMessage,
        earlier_publishes: u8,
    ) -> RelayCommand {
        self.last_number += 1;
        let id = PublishId(self.last_number);
        let published = Published { send, topic: topic.clone(), message: message.clone() };
        self.in_flight.insert(id, published);
        RelayCommand::Publish { id, topic: topic.clone(), data: encode(message, earlier_publishes) }
    }

    /// Returns the message that an answer of gossipsub is for.
    pub(super) fn handle_answer(&mut self, id: PublishId) -> Option<Published> {
        self.in_flight.remove(&id)
    }

    /// A message that was last published at this time has had its outcome without being confirmed.
    pub(super) fn handle_unconfirmed(&mut self, published_at: Instant) {
        self.flushed_by = self.flushed_by.max(published_at + GOSSIPSUB_QUEUE_TIME);
    }

    /// Until when gossipsub may still hold a message whose send has ended unconfirmed.
    pub(super) fn flushed_by(&self) -> Instant {
        self.flushed_by
    }
}

/// Gossipsub knows a message by its bytes, and takes the same bytes only once. So a repeated
/// publish gets a field that readers skip. That makes the bytes new, and leaves the message's hash
/// as it was.
fn encode(message: &WakuMessage, earlier_publishes: u8) -> Bytes {
    let bytes = message.to_bytes();
    if earlier_publishes == 0 {
        return bytes;
    }
    let one_byte_varint = earlier_publishes & 0x7f;
    [&bytes[..], &UNKNOWN_FIELD_KEY, &[one_byte_varint]].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_encoding_is_new_bytes_for_the_same_message() {
        let message = WakuMessage::new("t".parse().unwrap(), "hello");
        let encodings = [0, 1, 2].map(|earlier_publishes| encode(&message, earlier_publishes));
        assert_ne!(encodings[0], encodings[1]);
        assert_ne!(encodings[1], encodings[2]);
        for bytes in encodings {
            assert_eq!(WakuMessage::from_bytes(bytes), Ok(message.clone()));
        }
    }
}
