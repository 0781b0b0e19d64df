//! How a [`Dedup`] is written in a snapshot, of which it is usually the largest part. Each hash is
//! written once, as bytes, and the table is built again from the queue.

use alloc::vec::Vec;
use core::cmp::Reverse;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use waku_proto::{Bytes, MessageHash, Timestamp};

use super::{Dedup, Queued, Seen, bucket};

#[derive(Serialize, Deserialize)]
struct Stored {
    in_order: Vec<Place>,
    out_of_order: Vec<Place>,
    floor: Timestamp,
    forgotten_in_future: Option<Timestamp>,
    secret: u64,
}

/// A place in the queue: its hash, its `seen_at`, and the message's timestamp unless the hash has
/// been removed. It is a tuple so that no field names are repeated for each hash.
#[derive(Serialize, Deserialize)]
struct Place(Bytes, Timestamp, Option<Timestamp>);

impl Serialize for Dedup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = |Queued { seen_at, hash }: &Queued| {
            Place(Bytes::copy_from_slice(hash.as_bytes()), *seen_at, self.get(hash))
        };
        let queue = &self.eviction_queue;
        let stored = Stored {
            in_order: queue.in_order.iter().map(place).collect(),
            out_of_order: queue.out_of_order.iter().map(|Reverse(queued)| place(queued)).collect(),
            floor: self.floor,
            forgotten_in_future: self.forgotten_in_future,
            secret: self.secret,
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Dedup {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored { in_order, out_of_order, floor, forgotten_in_future, secret } =
            Stored::deserialize(deserializer)?;
        let mut dedup = Self { floor, forgotten_in_future, ..Self::new(secret) };
        for place in in_order {
            let queued = dedup.restore(place)?;
            dedup.eviction_queue.in_order.push_back(queued);
        }
        for place in out_of_order {
            let queued = dedup.restore(place)?;
            dedup.eviction_queue.out_of_order.push(Reverse(queued));
        }
        Ok(dedup)
    }
}

impl Dedup {
    /// Puts the hash of a place back into the table, and returns the place for the queue. A hash
    /// that was removed and seen again has two places.
    fn restore<E: Error>(&mut self, place: Place) -> Result<Queued, E> {
        let Place(hash, seen_at, timestamp) = place;
        let hash = MessageHash::from_bytes(hash[..].try_into().map_err(E::custom)?);
        if let Some(timestamp) = timestamp
            && self.get(&hash).is_none()
        {
            let rehash = |seen: &Seen| bucket(self.secret, &seen.hash);
            self.table.insert_unique(bucket(self.secret, &hash), Seen { hash, timestamp }, rehash);
        }
        Ok(Queued { seen_at, hash })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{hash, wall};

    #[test]
    fn restored_set_knows_and_forgets_the_same_hashes() {
        let mut original = Dedup::new(7);
        for (number, seen_at) in [(1, 30), (2, 10), (3, 40), (4, 20)] {
            original.insert(hash(number), wall(seen_at + 1), wall(seen_at));
        }
        original.evict();
        original.remove(&hash(3));
        original.remove(&hash(4));
        original.insert(hash(4), wall(50), wall(50));

        let bytes = minicbor_serde::to_vec(&original).unwrap();
        let mut restored: Dedup = minicbor_serde::from_slice(&bytes).unwrap();

        assert_eq!(restored.forgotten_in_future, Some(wall(11)));
        while original.len() > 0 {
            for number in 1..=4 {
                assert_eq!(restored.get(&hash(number)), original.get(&hash(number)));
            }
            assert_eq!(restored.floor(), original.floor());
            assert_eq!(restored.evict(), original.evict());
        }
        assert_eq!(restored.len(), 0);
    }
}
