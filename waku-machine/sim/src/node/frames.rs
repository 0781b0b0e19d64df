//! The frames that a faulty or foreign node writes in place of the service machine's.

use fastrand::Rng;
use waku_machine::proto::lightpush::V2;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{
    Bytes, FrameDecoder, Protocol, RequestId, Status, WakuMessage, Wire, filter, lightpush, store,
};

use crate::names::topic;

/// Reads a value behind its length prefix.
pub(crate) fn unframe<T: Wire>(bytes: Bytes) -> Option<T> {
    let mut decoder = FrameDecoder::new(usize::MAX);
    decoder.push(bytes);
    T::decode(decoder.next_frame().ok()??).ok()
}

/// A response that says only `status`, to a request that was not read.
pub(super) fn status(protocol: Protocol, status: Status) -> Bytes {
    let id = RequestId::new("N/A");
    let pushed = |id| match status {
        Status::Ok => lightpush::Response::relayed(id, 1),
        _ => lightpush::Response::refused(id, status, ""),
    };
    match protocol {
        Protocol::LightPushV3 => pushed(id).to_frame(),
        Protocol::LightPushV2 => V2(pushed(id)).to_frame(),
        Protocol::Store => store::Response::refused(id, status, "").to_frame(),
        _ => filter::Response::new(id, status, "").to_frame(),
    }
}

/// What is no frame at all, if its stream ends with it.
pub(super) fn junk(rng: &mut Rng, frame: &Bytes) -> Bytes {
    match rng.u8(..4) {
        0 => Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x7f]),
        1 => Bytes::from_static(&[0xff; 12]),
        2 => Bytes::from_static(&[4, 0xff, 0xff, 0xff, 0xff]),
        _ => frame.slice(..frame.len() / 2),
    }
}

/// Metadata with its shards in one field alone: the packed one, or the deprecated one.
pub(super) fn metadata(frame: Bytes, packed: bool) -> Bytes {
    let Some(Metadata { cluster: Some(cluster), shards, .. }) = unframe(frame.clone()) else {
        return frame;
    };
    let mut body = vec![0x08];
    put_varint(&mut body, cluster as usize);
    let mut list = Vec::new();
    for shard in shards {
        list.extend((!packed).then_some(0x10));
        put_varint(&mut list, shard as usize);
    }
    if packed {
        put_field(&mut body, 0x1a, &list);
    } else {
        body.extend(list);
    }
    framed(&body)
}

/// A push as nwaku encodes it, with every field of the message written even if it is empty.
pub(super) fn nwaku_push(push: &filter::Push) -> Bytes {
    let message = &push.message;
    let mut encoded = message.to_bytes().to_vec();
    let empty_fields: [(bool, &[u8]); 4] = [
        (message.version() == 0, &[0x18, 0]),
        (message.meta().is_empty(), &[0x5a, 0]),
        (message.rate_limit_proof().is_empty(), &[0xaa, 0x01, 0]),
        (!message.is_ephemeral(), &[0xf8, 0x01, 0]),
    ];
    encoded.extend(empty_fields.iter().filter(|field| field.0).flat_map(|field| field.1));
    let mut body = Vec::with_capacity(encoded.len() + 64);
    put_field(&mut body, 0x0a, &encoded);
    if let Some(topic) = &push.pubsub_topic {
        put_field(&mut body, 0x12, topic.as_str().as_bytes());
    }
    framed(&body)
}

/// A push like `model`, for a topic that nobody has asked for.
pub(super) fn stray(model: &filter::Push) -> Bytes {
    let mut push = model.clone();
    push.message = WakuMessage::new(topic("/toychat/2/stray/proto"), "stray")
        .with_timestamp(model.message.timestamp().unwrap_or_default());
    push.to_frame()
}

fn framed(body: &[u8]) -> Bytes {
    let mut frame = Vec::with_capacity(body.len() + 4);
    put_varint(&mut frame, body.len());
    frame.extend_from_slice(body);
    frame.into()
}

fn put_field(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    put_varint(out, bytes.len());
    out.extend_from_slice(bytes);
}

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[cfg(test)]
mod tests {
    use waku_machine::proto::Shard;

    use super::*;

    #[test]
    fn other_encodings_differ_in_bytes_and_not_in_meaning() {
        let ours = Metadata::new(66, [0, 200]);
        for packed in [false, true] {
            assert_ne!(metadata(ours.to_frame(), packed), ours.to_frame());
            assert_eq!(unframe(metadata(ours.to_frame(), packed)), Some(ours.clone()));
        }
        let message = WakuMessage::new(topic("t"), "hello");
        let push = filter::Push::new(Shard::new(66, 0).unwrap().into(), message);
        assert_eq!(nwaku_push(&push).len(), push.to_frame().len() + 10);
        assert_eq!(unframe(nwaku_push(&push)), Some(push));
    }
}
