//! Keeps track of the messages that gossipsub has been given, in relay mode. It acknowledges nothing,
//! so only a Store can say that one arrived.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, PubsubTopic, WakuMessage};

use crate::context::Context;
use crate::ids::SendId;
use crate::relay::{PublishId, RelayCommand};
use crate::time::Instant;

/// Publishes that await their answer. The rest wait in our queue, where priority counts.
const MAX_IN_FLIGHT: usize = 64;
/// How long gossipsub may keep a publish queued. It does not say when one has gone, and closing the
/// connection drops it.
const QUEUE_TIME: Duration = Duration::from_secs(5);
/// The key of protobuf field 2000, a varint, which no version of WakuMessage has.
const SPARE_FIELD: [u8; 2] = [0x80, 0x7d];

/// A message that gossipsub has. It goes out even if its send is cancelled meanwhile.
#[derive(Debug)]
pub(super) struct Published {
    pub(super) send: SendId,
    pub(super) topic: PubsubTopic,
    pub(super) message: WakuMessage,
}

#[derive(Debug, Default)]
pub(super) struct Publishes {
    in_flight: BTreeMap<PublishId, Published>,
    count: u64,
    flushed_by: Instant,
}

impl Publishes {
    pub(super) fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
    }

    /// Publishes a message that gossipsub has had `earlier` times under this stamp.
    pub(super) fn publish(
        &mut self,
        cx: &mut Context,
        send: SendId,
        topic: &PubsubTopic,
        message: &WakuMessage,
        earlier: u8,
    ) {
        cx.stats.publishes += 1;
        if earlier > 0 {
            cx.stats.republishes += 1;
        }
        self.count += 1;
        let id = PublishId(self.count);
        cx.relay(RelayCommand::Publish {
            id,
            topic: topic.clone(),
            data: encode(message, earlier),
        });
        self.in_flight
            .insert(id, Published { send, topic: topic.clone(), message: message.clone() });
    }

    pub(super) fn handle_answer(&mut self, id: PublishId) -> Option<Published> {
        self.in_flight.remove(&id)
    }

    /// A message that was published at this time has had its outcome, and no Store has shown it.
    pub(super) fn handle_unconfirmed(&mut self, published_at: Instant) {
        self.flushed_by = self.flushed_by.max(published_at + QUEUE_TIME);
    }

    /// Until then gossipsub may still hold such a message.
    pub(super) fn flushed_by(&self) -> Instant {
        self.flushed_by
    }
}

/// Gossipsub knows a message by its bytes, and takes the same bytes only once. A field that readers
/// skip makes them new, and leaves the hash as it was.
fn encode(message: &WakuMessage, earlier_publishes: u8) -> Bytes {
    let bytes = message.to_bytes();
    match earlier_publishes {
        0 => bytes,
        count => Vec::into([&bytes[..], &SPARE_FIELD, &[count & 0x7f]].concat()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_encoding_is_new_bytes_for_the_same_message() {
        let message = WakuMessage::new("t".parse().unwrap(), "hello");
        let encodings = [0, 1, 2].map(|count| encode(&message, count));
        assert!(encodings[0] != encodings[1] && encodings[1] != encodings[2]);
        for bytes in encodings {
            assert_eq!(WakuMessage::from_bytes(bytes), Ok(message.clone()));
        }
    }
}
