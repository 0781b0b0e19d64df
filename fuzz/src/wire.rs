//! The decoders of waku-proto's frames and text forms. Whatever one accepts must survive being
//! encoded and decoded again.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use waku_machine::proto::identify::Identify;
use waku_machine::proto::lightpush::V2;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{
    Address, Bytes, ContentTopic, FrameDecoder, FrameError, MessageHash, PeerAddress, PeerId,
    PubsubTopic, Shard, WakuMessage, Wire, filter, lightpush, store,
};

use crate::values::unframe;

const DECODERS: [fn(Bytes); 14] = [
    frames,
    text,
    message,
    frame::<Identify>,
    frame::<Metadata>,
    frame::<lightpush::Request>,
    frame::<lightpush::Response>,
    frame::<V2<lightpush::Request>>,
    response_v2,
    frame::<filter::Request>,
    frame::<filter::Response>,
    frame::<filter::Push>,
    frame::<store::Request>,
    frame::<store::Response>,
];

/// The first byte picks the decoder.
pub fn wire(data: &[u8]) {
    if let [which, rest @ ..] = data {
        DECODERS[usize::from(*which) % DECODERS.len()](Bytes::copy_from_slice(rest));
    }
}

pub(crate) fn frame<T: Wire + PartialEq + Debug>(bytes: Bytes) {
    if let Ok(value) = T::decode(bytes) {
        assert_eq!(T::decode(unframe(value.to_frame())), Ok(value));
    }
}

/// Version 2 rewrites the description, but never the meaning.
fn response_v2(bytes: Bytes) {
    if let Ok(response) = V2::<lightpush::Response>::decode(bytes) {
        let V2(again) = V2::<lightpush::Response>::decode(unframe(response.to_frame())).unwrap();
        assert_eq!(again.status, response.0.status);
    }
}

fn message(bytes: Bytes) {
    if let Ok(message) = WakuMessage::from_bytes(bytes) {
        assert_eq!(WakuMessage::from_bytes(message.to_bytes()), Ok(message));
    }
}

fn frames(bytes: Bytes) {
    let cut = |piece_len: usize| -> Result<Vec<Bytes>, FrameError> {
        let mut decoder = FrameDecoder::new(300);
        let mut frames = Vec::new();
        for piece in bytes.chunks(piece_len) {
            decoder.push(bytes.slice_ref(piece));
            while let Some(frame) = decoder.next_frame()? {
                frames.push(frame);
            }
            assert!(decoder.buffered() < 300 + 9);
        }
        Ok(frames)
    };
    assert_eq!(cut(1 + bytes.len() % 7), cut(usize::MAX));
}

fn text(bytes: Bytes) {
    fn parse<T: FromStr<Err: Display> + Display + PartialEq + Debug>(text: &str) -> Option<T> {
        let value = text.parse::<T>().map_err(|error| error.to_string()).ok()?;
        assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
        Some(value)
    }

    assert!(PeerId::from_bytes(&bytes).is_none_or(|peer| peer.as_bytes() == bytes));
    let Ok(text) = str::from_utf8(&bytes) else { return };
    parse::<Address>(text);
    parse::<PeerAddress>(text);
    parse::<PeerId>(text);
    parse::<MessageHash>(text);
    if let Some(shard) = parse::<PubsubTopic>(text).and_then(|topic| topic.shard()) {
        assert_eq!(PubsubTopic::from(shard).as_str(), text);
    }
    if let Some(Ok(shard)) = parse::<ContentTopic>(text).map(|topic| Shard::auto(1, 5, &topic)) {
        assert!(shard.index() < 5);
    }
}
