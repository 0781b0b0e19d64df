//! How a large message is cut into pieces, and how those are named.
//!
//! The content is split into segments of equal size. Each but the last travels as a *part*, which
//! is an SDS message without a Lamport time, so that nobody logs or names it. The last travels in
//! the *head*, which is an ordinary SDS message with the id, the time and the history of the whole.
//! Parts and head are the message's *pieces*. A small message has only its head.
//!
//! The id of a large message ends in `+` and its number of pieces, and that of a part adds `/` and
//! its index. So whoever is told of a large message can ask for any part of it.

use alloc::format;

use waku_proto::Bytes;
use waku_proto::sds::{self, MessageId};
use waku_proto::segment::{MAX_SEGMENTS, Segment};

/// The length of the hex digits with which each of our ids starts.
const HEX_LEN: usize = 64;

/// The id of a message of ours that has `count` pieces. `hex` makes it unique.
pub(super) fn message_id(hex: &str, count: usize) -> MessageId {
    let id = if count == 1 { hex.parse() } else { format!("{hex}+{count}").parse() };
    id.expect("under 70 bytes make an id")
}

/// How many pieces the message with this id has.
pub(super) fn count(id: &MessageId) -> usize {
    let suffix = id.as_str().get(HEX_LEN..).and_then(|rest| rest.strip_prefix('+'));
    suffix.and_then(number).filter(|count| (2..=MAX_SEGMENTS).contains(count)).unwrap_or(1)
}

pub(super) fn is_large(id: &MessageId) -> bool {
    count(id) > 1
}

/// Reads a number in its one shortest spelling.
fn number(text: &str) -> Option<usize> {
    let is_canonical = text == "0" || text.starts_with(|first| matches!(first, '1'..='9'));
    text.parse().ok().filter(|_| is_canonical)
}

/// Names one piece of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PieceId {
    pub(super) message: MessageId,
    /// The parts come first, and the head is last.
    pub(super) index: usize,
}

impl PieceId {
    /// The piece that travels under `id`. An id that is not that of a part is that of a head.
    pub(super) fn of(id: &MessageId) -> Self {
        Self::of_part(id).unwrap_or_else(|| Self { message: id.clone(), index: count(id) - 1 })
    }

    fn of_part(id: &MessageId) -> Option<Self> {
        let (message, index) = id.as_str().rsplit_once('/')?;
        let piece = Self { message: message.parse().ok()?, index: number(index)? };
        piece.is_part().then_some(piece)
    }

    pub(super) fn is_part(&self) -> bool {
        self.index < count(&self.message) - 1
    }

    /// The id under which it travels.
    pub(super) fn to_id(&self) -> MessageId {
        if !self.is_part() {
            return self.message.clone();
        }
        format!("{}/{}", self.message, self.index).parse().expect("under 80 bytes make an id")
    }
}

/// The SDS message for the piece of `whole` at `index`. `whole_hash` is that of its content.
pub(super) fn cut(whole: &sds::Message, whole_hash: [u8; 32], index: usize) -> sds::Message {
    let count = count(&whole.id);
    let len = whole.content.len();
    let boundary = |index: usize| (index * len.div_ceil(count)).min(len);
    let payload = whole.content.slice(boundary(index)..boundary(index + 1));

    let piece = PieceId { message: whole.id.clone(), index };
    let mut message = if piece.is_part() {
        sds::Message::new(whole.channel.clone(), whole.sender.clone(), piece.to_id())
    } else {
        whole.clone()
    };
    message.content = Segment::new(whole_hash, index, count, payload).to_bytes();
    message
}

/// The segment in `message`, if that is a piece of a large message and agrees with its id.
pub(super) fn segment_in(message: &sds::Message) -> Option<Segment> {
    let piece = PieceId::of(&message.id);
    let count = count(&piece.message);
    if count == 1 || piece.is_part() == message.clock.is_some() {
        return None;
    }
    let segment = Segment::from_bytes(Bytes::clone(&message.content)).ok()?;
    (segment.count == count && segment.index == piece.index).then_some(segment)
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    fn id(suffix: &str) -> MessageId {
        format!("{:064}{suffix}", 7).parse().unwrap()
    }

    #[test]
    fn id_says_which_piece_it_names() {
        let piece = |message, index| PieceId { message: id(message), index };
        assert_eq!(PieceId::of(&id("+3/1")), piece("+3", 1));
        assert_eq!(PieceId::of(&id("+3")), piece("+3", 2));
        assert_eq!(piece("+3", 1).to_id(), id("+3/1"));
        for ordinary in ["", "+1", "+03", "++3", "+256", "+3/2", "+3/01", "/0"] {
            assert_eq!(PieceId::of(&id(ordinary)), piece(ordinary, 0));
        }
    }

    #[test]
    fn only_the_head_has_a_lamport_time() {
        let mut whole = sds::Message::new("c".parse().unwrap(), "s".parse().unwrap(), id("+3"));
        whole.clock = Some(1);
        whole.content = "1234567".into();

        let pieces: Vec<_> = (0..3).map(|index| cut(&whole, [0; 32], index)).collect();

        assert!(pieces.iter().map(|piece| piece.clock).eq([None, None, Some(1)]));
        let payloads = pieces.iter().map(|piece| segment_in(piece).unwrap().payload);
        assert!(payloads.eq(["123", "456", "7"]));
    }
}
