//! The work that waits for gossipsub, in relay mode. It acknowledges nothing, so only a Store can say
//! that a message arrived.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, PubsubTopic, WakuMessage};

use super::entry::Copy;
use super::lanes::STORAGE_PATIENCE;
use super::queue::Queue;
use super::{SendId, Sending, choice};
use crate::context::Context;
use crate::peers::Peers;
use crate::relay::{PublishError, PublishId, RelayCommand};
use crate::time::Instant;

/// Publishes that await their answer. The rest wait here, where priority counts.
const MAX_IN_FLIGHT: usize = 64;
/// How long gossipsub may keep a publish queued. It does not say when one has gone, and closing the
/// connection drops it.
const QUEUE_TIME: Duration = Duration::from_secs(5);
/// The key of protobuf field 2000, a varint, which no version of WakuMessage has.
const SPARE_FIELD: [u8; 2] = [0x80, 0x7d];

#[derive(Debug, Default)]
pub(super) struct Gossip {
    pub(super) queue: Queue,
    /// Stamped, and waiting until storage has the stamp or the time is up.
    held: VecDeque<(SendId, Instant)>,
    /// Each with its message, which goes out even if its send is cancelled meanwhile.
    in_flight: BTreeMap<PublishId, (SendId, (PubsubTopic, WakuMessage))>,
    count: u64,
    /// Until then gossipsub may hold a message that has had its outcome, and that no Store has shown.
    pub(super) flushed_by: Instant,
}

impl Sending {
    /// Takes back what waits for a mesh that has become too small.
    pub(super) fn recall_from_mesh(&mut self, cx: &Context, peers: &Peers) {
        let mut keep = |id| {
            let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else {
                return false;
            };
            let has_mesh = choice::has_mesh(&cx.config, peers, &entry.topic);
            if !has_mesh {
                entry.mesh_copy = Copy::None;
            }
            has_mesh
        };
        self.gossip.queue.retain(&mut keep);
        self.gossip.held.retain(|(id, _)| keep(*id));
    }

    /// Publishes what there is room for, unless every way out is being tested.
    pub(super) fn drain_gossip(&mut self, cx: &mut Context, peers: &Peers) {
        if peers.relays().all(|link| link.is_in_doubt()) {
            return;
        }
        let now = cx.now.mono;
        while let Some((id, _)) = (self.gossip.held)
            .pop_front_if(|(id, until)| *until <= now || !self.journal.is_behind(*id))
        {
            match self.outbox.get(id).filter(|slot| slot.entry.has_stale_stamp(cx.now)) {
                Some(slot) => self.gossip.queue.insert(id, slot.entry.priority),
                None => self.publish(cx, id),
            }
        }
        while self.gossip.in_flight.len() + self.gossip.held.len() < MAX_IN_FLIGHT
            && let Some(id) = self.gossip.queue.pop()
        {
            self.stamp(cx, id);
            if self.journal.is_behind(id) {
                self.gossip.held.push_back((id, now + STORAGE_PATIENCE));
            } else {
                self.publish(cx, id);
            }
        }
        self.alarm.set(self.gossip.held.front().map(|(_, until)| *until));
    }

    fn publish(&mut self, cx: &mut Context, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { return };
        cx.stats.publishes += 1;
        cx.stats.republishes += u64::from(entry.publishes > 0);
        self.gossip.count += 1;
        let name = PublishId(self.gossip.count);
        let (topic, data) = (entry.topic.clone(), encode(&entry.message, entry.publishes));
        cx.relay(RelayCommand::Publish { id: name, topic, data });
        self.gossip.in_flight.insert(name, (id, (entry.topic.clone(), entry.message.clone())));
        entry.handle_publish(cx.now.mono + QUEUE_TIME);
    }

    /// Returns a message that has gone out, since gossipsub will not bring it back to us.
    pub(crate) fn handle_published(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        name: PublishId,
        result: Result<u32, PublishError>,
    ) -> Option<(PubsubTopic, WakuMessage)> {
        let (id, message) = self.gossip.in_flight.remove(&name)?;
        self.alarm.ring();
        let is_taken = result.is_ok_and(|peers| peers > 0);
        let sent = is_taken.then_some(message);
        let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { return sent };
        let hash = entry.stamp.map(|stamp| stamp.hash);
        let next = entry.handle_published(&cx.config, &mut cx.rng, is_taken);
        let kept = entry.stamp.map(|stamp| stamp.hash);
        self.outbox.rehash(id, hash, kept);
        cx.stats.retries += u64::from(!is_taken);
        self.proceed(cx, peers, id, next);
        sent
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
