//! One part of a payload that is too large for one message, after Waku's segmentation
//! specification. Its optional parity segments are not supported.

use bytes::Bytes;
use prost::Message as _;
use sha3::{Digest, Keccak256};

use crate::{DecodeError, wire};

/// The most segments that one payload may have. The specification allows fewer than 256.
pub const MAX_SEGMENTS: usize = 255;
/// The most bytes that the encoding adds to a segment's payload.
pub const OVERHEAD: usize = 48;

/// The hash of a whole payload, which each of its segments carries.
pub fn hash(payload: &[u8]) -> [u8; 32] {
    Keccak256::digest(payload).into()
}

/// A data segment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The [`hash`] of the whole payload.
    pub whole_hash: [u8; 32],
    /// The place of this segment, counted from 0. It is less than `count`.
    pub index: usize,
    /// How many segments the whole payload has, from 1 to [`MAX_SEGMENTS`].
    pub count: usize,
    /// This segment's share of the payload.
    pub payload: Bytes,
}

impl Segment {
    /// The segment at `index` among `count`, of the payload that has `whole_hash`.
    pub fn new(whole_hash: [u8; 32], index: usize, count: usize, payload: Bytes) -> Self {
        Self { whole_hash, index, count, payload }
    }

    /// The protobuf encoding.
    pub fn to_bytes(&self) -> Bytes {
        let raw = Raw {
            entire_message_hash: Bytes::copy_from_slice(&self.whole_hash),
            data_segment_index: self.index.try_into().unwrap_or(u32::MAX),
            data_segment_count: self.count.try_into().unwrap_or(u32::MAX),
            payload: self.payload.clone(),
            is_parity: false,
        };
        raw.encode_to_vec().into()
    }

    /// The reverse of [`Self::to_bytes`]. The payload shares the memory of `bytes`.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, DecodeError> {
        let raw: Raw = wire::parse(bytes)?;
        let whole_hash = raw.entire_message_hash[..].try_into();
        let whole_hash = whole_hash.map_err(|_| DecodeError::OutOfRange("entire_message_hash"))?;
        let index = raw.data_segment_index as usize;
        let count = raw.data_segment_count as usize;
        if raw.is_parity {
            return Err(DecodeError::OutOfRange("is_parity"));
        }
        if !(1..=MAX_SEGMENTS).contains(&count) {
            return Err(DecodeError::OutOfRange("data_segment_count"));
        }
        if index >= count {
            return Err(DecodeError::OutOfRange("data_segment_index"));
        }
        Ok(Self { whole_hash, index, count, payload: raw.payload })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Raw {
    #[prost(bytes = "bytes", tag = "1")]
    entire_message_hash: Bytes,
    #[prost(uint32, tag = "2")]
    data_segment_index: u32,
    #[prost(uint32, tag = "3")]
    data_segment_count: u32,
    #[prost(bytes = "bytes", tag = "4")]
    payload: Bytes,
    #[prost(bool, tag = "7")]
    is_parity: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_have_the_numbers_of_the_specification() {
        let segment = Segment::new([b'h'; 32], 1, 2, "p".into());
        let bytes = [&b"\x0a\x20"[..], &[b'h'; 32], b"\x10\x01\x18\x02\x22\x01p"].concat();
        assert_eq!(segment.to_bytes(), bytes);
        assert_eq!(Segment::from_bytes(bytes.into()), Ok(segment));
    }

    #[test]
    fn hash_is_ethereums_keccak_and_not_sha_3() {
        assert_eq!(hash(b"")[..4], [0xc5, 0xd2, 0x46, 0x01]);
    }

    #[test]
    fn index_and_count_are_checked() {
        for (index, count, field) in [
            (0, 0, "data_segment_count"),
            (0, 256, "data_segment_count"),
            (2, 2, "data_segment_index"),
        ] {
            let bytes = Segment::new([0; 32], index, count, "p".into()).to_bytes();
            assert_eq!(Segment::from_bytes(bytes), Err(DecodeError::OutOfRange(field)));
        }
    }
}
