//! Re-timestamping. A re-timestamped copy of a message carries the first timestamp in its `meta`,
//! so that receivers can recognize the copies as one message and deliver it once.

use waku_proto::{Meta, Timestamp, WakuMessage};

/// Starts the `meta` of a copy. The last byte is the version of this layout.
const MARKER: &[u8] = b"re\x01";
/// How much longer a copy is than its original: the tag and length of the `meta` field, the marker,
/// and the first timestamp.
pub(crate) const OVERHEAD: usize = 2 + MARKER.len() + 8;

/// A copy of `message` with the timestamp `new`. The `meta` of `message` is overwritten, so it must
/// be empty or that of an earlier copy.
pub(crate) fn with_new_timestamp(message: &WakuMessage, new: Timestamp) -> WakuMessage {
    let first = first_timestamp(message).or(message.timestamp()).unwrap_or_default();
    let meta = Meta::new([MARKER, &first.as_nanos().to_be_bytes()].concat());
    message.clone().with_meta(meta.expect("11 bytes fit in meta")).with_timestamp(new)
}

/// The message as it was first sent, if this one is a copy.
pub(crate) fn original(message: &WakuMessage) -> Option<WakuMessage> {
    let first = first_timestamp(message)?;
    Some(message.clone().with_meta(Meta::default()).with_timestamp(first))
}

fn first_timestamp(message: &WakuMessage) -> Option<Timestamp> {
    let nanos = message.meta().strip_prefix(MARKER)?.try_into().ok()?;
    Some(Timestamp::from_nanos(i64::from_be_bytes(nanos)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_of_a_copy_still_leads_to_the_original() {
        let [first, second, third] = [1, 2, 3].map(Timestamp::from_nanos);
        let message = WakuMessage::new("t".parse().unwrap(), "hi").with_timestamp(first);
        assert_eq!(original(&message), None);
        let copy = with_new_timestamp(&with_new_timestamp(&message, second), third);
        assert_eq!(copy.timestamp(), Some(third));
        assert_eq!(original(&copy), Some(message));
    }
}
