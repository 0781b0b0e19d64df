//! The frames that a faulty node, or one with other software, writes in place of the service machine's.
//!
//! Some are encoded by hand, since our own encoder writes each value in only one way.

use fastrand::Rng;
use waku_machine::proto::lightpush::V2;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{
    Bytes, FrameDecoder, Protocol, RequestId, Status, WakuMessage, Wire, filter, lightpush, store,
};

use crate::names::topic;

/// The protobuf tags of fields. A tag is the field's number times 8, plus 2 if a length follows.
mod tag {
    pub(super) const METADATA_CLUSTER: u8 = 0x08;
    pub(super) const METADATA_DEPRECATED_SHARD: u8 = 0x10;
    pub(super) const METADATA_PACKED_SHARDS: u8 = 0x1a;
    pub(super) const PUSH_MESSAGE: u8 = 0x0a;
    pub(super) const PUSH_PUBSUB_TOPIC: u8 = 0x12;
}

/// The fields of a message, each with its tag and its default value. Our own encoder leaves these out.
mod default_field {
    pub(super) const VERSION: &[u8] = &[0x18, 0];
    pub(super) const META: &[u8] = &[0x5a, 0];
    pub(super) const RATE_LIMIT_PROOF: &[u8] = &[0xaa, 0x01, 0];
    pub(super) const EPHEMERAL: &[u8] = &[0xf8, 0x01, 0];
}

/// The two fields in which Metadata can list its shards.
#[derive(Clone, Copy, Debug)]
pub(super) enum ShardField {
    /// One field with all shards.
    Packed,
    /// One field for each shard.
    Deprecated,
}

/// Decodes the value that follows a length prefix.
pub(crate) fn unframe<T: Wire>(bytes: Bytes) -> Option<T> {
    let mut decoder = FrameDecoder::new(usize::MAX);
    decoder.push(bytes);
    T::decode(decoder.next_frame().ok()??).ok()
}

/// A response that says nothing but `status`. It has no real id, since the request was not read.
pub(super) fn bare_response(protocol: Protocol, status: Status) -> Bytes {
    let id = RequestId::new("N/A");
    let lightpush_response = |id| match status {
        Status::Ok => lightpush::Response::relayed(id, 1),
        _ => lightpush::Response::refused(id, status, ""),
    };
    match protocol {
        Protocol::LightPushV3 => lightpush_response(id).to_frame(),
        Protocol::LightPushV2 => V2(lightpush_response(id)).to_frame(),
        Protocol::Store => store::Response::refused(id, status, "").to_frame(),
        _ => filter::Response::new(id, status, "").to_frame(),
    }
}

/// Bytes to send in place of `frame`. They are no valid frame if their stream ends after them.
pub(super) fn junk(rng: &mut Rng, frame: &Bytes) -> Bytes {
    match rng.u8(..4) {
        // A length prefix that announces 32 GiB.
        0 => Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x7f]),
        // A length prefix that never ends.
        1 => Bytes::from_static(&[0xff; 12]),
        // A whole frame of four bytes, which are not protobuf.
        2 => Bytes::from_static(&[4, 0xff, 0xff, 0xff, 0xff]),
        // The first half of the real frame.
        _ => frame.slice(..frame.len() / 2),
    }
}

/// The same Metadata as in `frame`, with its shards in only one of their two fields.
pub(super) fn metadata_with_only(field: ShardField, frame: Bytes) -> Bytes {
    let Some(Metadata { cluster: Some(cluster), shards, .. }) = unframe(frame.clone()) else {
        return frame;
    };
    let mut body = vec![tag::METADATA_CLUSTER];
    put_varint(&mut body, cluster as usize);
    match field {
        ShardField::Packed => {
            let mut packed = Vec::new();
            for shard in shards {
                put_varint(&mut packed, shard as usize);
            }
            put_bytes_field(&mut body, tag::METADATA_PACKED_SHARDS, &packed);
        }
        ShardField::Deprecated => {
            for shard in shards {
                body.push(tag::METADATA_DEPRECATED_SHARD);
                put_varint(&mut body, shard as usize);
            }
        }
    }
    with_length_prefix(&body)
}

/// A push as nwaku encodes it. It writes every field of the message, even one with its default value.
pub(super) fn nwaku_push(push: &filter::Push) -> Bytes {
    let message = &push.message;
    let mut encoded = message.to_bytes().to_vec();
    if message.version() == 0 {
        encoded.extend(default_field::VERSION);
    }
    if message.meta().is_empty() {
        encoded.extend(default_field::META);
    }
    if message.rate_limit_proof().is_empty() {
        encoded.extend(default_field::RATE_LIMIT_PROOF);
    }
    if !message.is_ephemeral() {
        encoded.extend(default_field::EPHEMERAL);
    }

    let mut body = Vec::with_capacity(encoded.len() + 64);
    put_bytes_field(&mut body, tag::PUSH_MESSAGE, &encoded);
    if let Some(topic) = &push.pubsub_topic {
        put_bytes_field(&mut body, tag::PUSH_PUBSUB_TOPIC, topic.as_str().as_bytes());
    }
    with_length_prefix(&body)
}

/// A push with the pubsub topic and timestamp of `model`, on a content topic that nobody has asked for.
pub(super) fn stray_push(model: &filter::Push) -> Bytes {
    let mut push = model.clone();
    push.message = WakuMessage::new(topic("/toychat/2/stray/proto"), "stray")
        .with_timestamp(model.message.timestamp().unwrap_or_default());
    push.to_frame()
}

fn with_length_prefix(body: &[u8]) -> Bytes {
    let mut frame = Vec::with_capacity(body.len() + 4);
    put_varint(&mut frame, body.len());
    frame.extend_from_slice(body);
    frame.into()
}

fn put_bytes_field(buffer: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    buffer.push(tag);
    put_varint(buffer, bytes.len());
    buffer.extend_from_slice(bytes);
}

fn put_varint(buffer: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        buffer.push(value as u8 | 0x80);
        value >>= 7;
    }
    buffer.push(value as u8);
}

#[cfg(test)]
mod tests {
    use waku_machine::proto::Shard;

    use super::*;

    #[test]
    fn metadata_with_one_field_of_shards_differs_in_bytes_and_not_in_meaning() {
        let ours = Metadata::new(66, [0, 200]);
        for field in [ShardField::Packed, ShardField::Deprecated] {
            let theirs = metadata_with_only(field, ours.to_frame());

            assert_ne!(theirs, ours.to_frame());
            assert_eq!(unframe(theirs), Some(ours.clone()));
        }
    }

    #[test]
    fn nwaku_push_differs_in_bytes_and_not_in_meaning() {
        let message = WakuMessage::new(topic("t"), "hello");
        let push = filter::Push::new(Shard::new(66, 0).unwrap().into(), message);

        let theirs = nwaku_push(&push);

        assert_eq!(theirs.len(), push.to_frame().len() + 10);
        assert_eq!(unframe(theirs), Some(push));
    }
}
