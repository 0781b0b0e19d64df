//! Gathers the pieces of large messages until each is whole.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::sds::MessageId;
use waku_proto::segment::{self, Segment};

use super::context::Context;
use super::held::HeldMessage;
use super::pieces::{self, PieceId};
use super::saved::{Key, Record};
use crate::time::Instant;

/// How many large messages may be incomplete at once.
const MAX_ASSEMBLIES: usize = 64;
/// Together they may hold this many times the longest content.
const LONGEST_CONTENTS: usize = 2;
/// Pieces are dropped if no further one has come for this long, as when their author has given up.
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);

/// What one more piece has done.
#[derive(Debug)]
pub(super) enum Added {
    /// The message now has this many of its pieces.
    Incomplete {
        received: usize,
    },
    Whole(Box<HeldMessage>),
    /// Nothing was gained. The piece was a copy, there was no room for its message, or the pieces
    /// did not have the hash that they claim. What is missing can be asked for again.
    Nothing,
    /// The message is longer than the channel takes.
    TooLarge,
}

#[derive(Debug)]
struct Assembly {
    /// The segments so far, by index.
    segments: BTreeMap<usize, Segment>,
    head: Option<HeldMessage>,
    /// The length of the segments' payloads together.
    bytes: usize,
    last_piece_at: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Assemblies {
    by_id: BTreeMap<MessageId, Assembly>,
}

impl Assemblies {
    /// Takes a piece, for which [`pieces::segment_in`] has found a segment.
    pub(super) fn add(&mut self, cx: &mut Context, piece: HeldMessage) -> Added {
        let Some(segment) = pieces::segment_in(&piece.message) else { return Added::Nothing };
        let PieceId { message: id, index } = PieceId::of(piece.id());
        let Segment { count, .. } = segment;
        let len = segment.payload.len();
        let held = self.by_id.get(&id);
        if held.is_some_and(|assembly| assembly.segments.contains_key(&index)) {
            return Added::Nothing;
        }
        // Segments have one size but for the last, so the first to come shows a message too large.
        let least_len = (held.map_or(0, |it| it.bytes) + len).max(len.saturating_mul(count - 1));
        if least_len > cx.config.max_content {
            self.remove(cx, &id);
            return Added::TooLarge;
        }

        cx.records.put(Key::Piece(piece.id().clone()), || Record::of_held(&piece));
        let now = cx.now.mono;
        let assembly = self.by_id.entry(id.clone()).or_insert_with(|| Assembly {
            segments: BTreeMap::new(),
            head: None,
            bytes: 0,
            last_piece_at: now,
        });
        assembly.segments.insert(index, segment);
        assembly.bytes += len;
        assembly.last_piece_at = now;
        if index == count - 1 {
            assembly.head = Some(piece);
        }

        let received = assembly.segments.len();
        if received == count {
            return self
                .remove(cx, &id)
                .and_then(Assembly::join)
                .map_or(Added::Nothing, Added::Whole);
        }
        self.make_room(cx);
        if self.by_id.contains_key(&id) { Added::Incomplete { received } } else { Added::Nothing }
    }

    /// Drops messages until the rest are within the caps. Those that have stalled go first, and
    /// then those of which we have least, so that some message always gets whole.
    fn make_room(&mut self, cx: &mut Context) {
        while self.by_id.len() > MAX_ASSEMBLIES
            || self.bytes() > cx.config.max_content * LONGEST_CONTENTS
        {
            let is_growing =
                |it: &Assembly| cx.now.mono.since(it.last_piece_at) < cx.config.give_up;
            let least = self.by_id.iter().min_by_key(|(_, it)| (is_growing(it), it.bytes));
            let Some(id) = least.map(|(id, _)| id.clone()) else { return };
            self.remove(cx, &id);
        }
    }

    /// Drops whatever has come of a message.
    pub(super) fn discard(&mut self, cx: &mut Context, id: &MessageId) {
        self.remove(cx, id);
    }

    fn remove(&mut self, cx: &mut Context, id: &MessageId) -> Option<Assembly> {
        let assembly = self.by_id.remove(id)?;
        for &index in assembly.segments.keys() {
            cx.records.delete(Key::Piece(PieceId { message: id.clone(), index }.to_id()));
        }
        Some(assembly)
    }

    /// The ids of the pieces that a message lacks. If it has none, only its head is named, which
    /// shows whether anybody has the message.
    pub(super) fn lacking(&self, id: &MessageId) -> Vec<MessageId> {
        let Some(assembly) = self.by_id.get(id) else { return alloc::vec![id.clone()] };
        let absent = (0..pieces::count(id)).filter(|index| !assembly.segments.contains_key(index));
        absent.map(|index| PieceId { message: id.clone(), index }.to_id()).collect()
    }

    pub(super) fn has_head(&self, id: &MessageId) -> bool {
        self.by_id.get(id).is_some_and(|assembly| assembly.head.is_some())
    }

    pub(super) fn handle_timeout(&mut self, cx: &mut Context) {
        let idle = self.by_id.iter().filter(|(_, it)| it.expires_at() <= cx.now.mono);
        for id in idle.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(cx, &id);
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.by_id.values().map(Assembly::expires_at).min()
    }

    pub(super) fn bytes(&self) -> usize {
        self.by_id.values().map(|assembly| assembly.bytes).sum()
    }
}

impl Assembly {
    fn expires_at(&self) -> Instant {
        self.last_piece_at + IDLE_LIFETIME
    }

    /// The whole message, unless its content lacks the hash that its head gives. So the head's
    /// signature covers all of it.
    fn join(self) -> Option<Box<HeldMessage>> {
        let mut whole = self.head?;
        let (_, last) = self.segments.last_key_value()?;
        let payloads: Vec<_> = self.segments.values().map(|it| &it.payload[..]).collect();
        let content = payloads.concat();
        if content.is_empty() || segment::hash(&content) != last.whole_hash {
            return None;
        }
        whole.message.content = content.into();
        Some(Box::new(whole))
    }
}
