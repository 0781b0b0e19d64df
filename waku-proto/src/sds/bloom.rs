//! The bloom filter by which a participant says what it has received.

use alloc::vec::Vec;
use core::fmt;

use super::MessageId;

/// js-waku's size, which gives one false positive in 1,000 at 10,000 ids. The size is not sent, so
/// every participant must use the same.
const BITS: u32 = 150_000;
const HASHES: u32 = 10;

/// A set of message ids that can give false positives. Its layout is js-waku's.
#[derive(Clone, PartialEq, Eq)]
pub struct BloomFilter(Vec<u8>);

impl BloomFilter {
    /// The filter's size on the wire in bytes, which is a whole number of 64-bit words.
    pub const LEN: usize = (BITS as usize / 64 + 1) * 8;

    /// Reads a filter. Returns `None` unless it has exactly [`Self::LEN`] bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        (bytes.len() == Self::LEN).then(|| Self(bytes.to_vec()))
    }

    /// The filter as it is on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Adds an id.
    pub fn insert(&mut self, id: &MessageId) {
        for (byte, mask) in bit_positions(id) {
            self.0[byte] |= mask;
        }
    }

    /// True for each id that was added, and by [chance](Self::false_hit_rate) for others.
    pub fn contains(&self, id: &MessageId) -> bool {
        bit_positions(id).all(|(byte, mask)| self.0[byte] & mask != 0)
    }

    /// The probability that [`Self::contains`] is true for an id that was never added.
    pub fn false_hit_rate(&self) -> f64 {
        let words = self.0.as_chunks().0.iter();
        let set: u32 = words.map(|word| u64::from_be_bytes(*word).count_ones()).sum();
        (0..HASHES).map(|_| f64::from(set.min(BITS)) / f64::from(BITS)).product()
    }
}

impl Default for BloomFilter {
    fn default() -> Self {
        Self(alloc::vec![0; Self::LEN])
    }
}

impl fmt::Debug for BloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomFilter").field("false_hit_rate", &self.false_hit_rate()).finish()
    }
}

/// The bits that stand for an id, each as the index of a byte and a mask.
fn bit_positions(id: &MessageId) -> impl Iterator<Item = (usize, u8)> {
    let hash = |bytes| mur3::murmurhash3_x86_32(bytes, 0).cast_signed().unsigned_abs() % BITS;
    let id = id.as_str().as_bytes();
    let first = hash(id);
    let step = hash(&[id, b" b"].concat());
    let bits = (0..HASHES).map(move |n| ((first + n * step) % BITS) as usize);
    // The 64-bit words are big-endian, so `^ 7` reverses the order of the bytes in each.
    bits.map(|bit| ((bit / 8) ^ 7, 1 << (bit % 8)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u32) -> MessageId {
        alloc::format!("{number:064x}").parse().unwrap()
    }

    #[test]
    fn false_hits_come_as_often_as_is_said() {
        let mut filter = BloomFilter::default();
        for number in 0..10_000 {
            filter.insert(&id(number));
        }
        assert!((0..10_000).all(|number| filter.contains(&id(number))));

        let hits = (10_000..110_000).filter(|number| filter.contains(&id(*number))).count();
        let expected = filter.false_hit_rate() * 100_000.0;
        assert!((50.0..100.0).contains(&expected), "{expected}");
        assert!((40..120).contains(&hits), "{hits}");
    }

    #[test]
    fn only_the_agreed_size_is_read() {
        assert_eq!(BloomFilter::from_bytes(&[0; 18_752]), Some(BloomFilter::default()));
        assert_eq!(BloomFilter::from_bytes(&[0; 18_744]), None);
    }
}
