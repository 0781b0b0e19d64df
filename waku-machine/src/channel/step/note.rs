//! A step as the bytes of a note in a recording: a marker, and then a protobuf message.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use prost::Message as _;
use waku_proto::MessageHash;
use waku_proto::sds::MessageId;

use super::{Step, StepKind};
use crate::SendId;

/// Tells a step from the notes of an application. No UTF-8 text starts like this.
const MARKER: &[u8] = b"\x89cs";

#[derive(Clone, PartialEq, prost::Message)]
struct RawStep {
    /// The number that [`Step::to_note`] gives the kind. A number is never given another meaning.
    #[prost(uint32, tag = "1")]
    kind: u32,
    /// The id of the message, and then any ids that the step names.
    #[prost(message, repeated, tag = "2")]
    ids: Vec<RawId>,
    #[prost(bytes = "vec", tag = "3")]
    hash: Vec<u8>,
    #[prost(uint64, tag = "4")]
    send: u64,
    /// A reason, or the id of a participant.
    #[prost(string, tag = "5")]
    text: String,
}

/// Most ids are 64 hex digits, and those are stored in half the room.
#[derive(Clone, PartialEq, prost::Message)]
struct RawId {
    #[prost(bytes = "vec", tag = "1")]
    digest: Vec<u8>,
    #[prost(string, tag = "2")]
    text: String,
}

impl RawId {
    fn of(id: &MessageId) -> Self {
        match id.as_str().parse::<MessageHash>() {
            Ok(digest) if digest.to_string() == id.as_str() => {
                Self { digest: digest.as_bytes().to_vec(), text: String::new() }
            }
            _ => Self { digest: Vec::new(), text: id.as_str().into() },
        }
    }

    fn to_id(&self) -> Option<MessageId> {
        match MessageHash::try_from(&self.digest[..]) {
            Ok(digest) => digest.to_string().parse().ok(),
            Err(_) => self.text.parse().ok(),
        }
    }
}

impl Step {
    pub(crate) fn to_note(&self) -> Vec<u8> {
        let mut ids = alloc::vec![RawId::of(&self.id)];
        let (kind, text) = match &self.kind {
            StepKind::Queued => (1, ""),
            StepKind::Durable => (2, ""),
            StepKind::CopyQueued(_) => (3, ""),
            StepKind::Sent(_) => (4, ""),
            StepKind::CopyFailed(reason) => (5, reason.as_str()),
            StepKind::Resent => (6, ""),
            StepKind::RepairWanted(by) => (7, by.as_str()),
            StepKind::Repaired => (8, ""),
            StepKind::Stored => (9, ""),
            StepKind::Acknowledged(by) => (10, by.as_str()),
            StepKind::Unacknowledged => (11, ""),
            StepKind::Failed(reason) => (12, reason.as_str()),
            StepKind::Missing(_) => (13, ""),
            StepKind::Searched => (14, ""),
            StepKind::RepairAsked => (15, ""),
            StepKind::Received(_) => (16, ""),
            StepKind::Duplicate(_) => (17, ""),
            StepKind::Waiting(earlier) => {
                ids.extend(earlier.iter().map(RawId::of));
                (18, "")
            }
            StepKind::Ready => (19, ""),
            StepKind::Delivered => (20, ""),
            StepKind::Lost => (21, ""),
            StepKind::Skipped(reason) => (22, reason.as_str()),
            StepKind::SyncQueued(_) => (23, ""),
            StepKind::SyncReceived(_) => (24, ""),
        };
        let hash = self.kind.hash().map(|hash| hash.as_bytes().to_vec()).unwrap_or_default();
        let send = self.kind.send().map_or(0, SendId::number);
        let raw = RawStep { kind, ids, hash, send, text: text.into() };
        [MARKER, &raw.encode_to_vec()].concat()
    }

    /// Reads a step from a [note](crate::record::Call::Note) in a recording. Returns `None` for any
    /// other note, and for a step that only a later version knows.
    pub fn from_note(note: &[u8]) -> Option<Self> {
        let raw = RawStep::decode(note.strip_prefix(MARKER)?).ok()?;
        let (id, earlier) = raw.ids.split_first()?;
        let hash = MessageHash::try_from(&raw.hash[..]).ok();
        let kind = match raw.kind {
            1 => StepKind::Queued,
            2 => StepKind::Durable,
            3 => StepKind::CopyQueued(SendId(raw.send)),
            4 => StepKind::Sent(hash?),
            5 => StepKind::CopyFailed(raw.text),
            6 => StepKind::Resent,
            7 => StepKind::RepairWanted(raw.text.parse().ok()?),
            8 => StepKind::Repaired,
            9 => StepKind::Stored,
            10 => StepKind::Acknowledged(raw.text.parse().ok()?),
            11 => StepKind::Unacknowledged,
            12 => StepKind::Failed(raw.text),
            13 => StepKind::Missing(hash),
            14 => StepKind::Searched,
            15 => StepKind::RepairAsked,
            16 => StepKind::Received(hash),
            17 => StepKind::Duplicate(hash),
            18 => StepKind::Waiting(earlier.iter().map(RawId::to_id).collect::<Option<_>>()?),
            19 => StepKind::Ready,
            20 => StepKind::Delivered,
            21 => StepKind::Lost,
            22 => StepKind::Skipped(raw.text),
            23 => StepKind::SyncQueued(SendId(raw.send)),
            24 => StepKind::SyncReceived(hash),
            _ => return None,
        };
        Some(Self { id: id.to_id()?, kind })
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_kind_is_written_as_it_was_read() {
        let ids = ["ab".repeat(32), "AB".repeat(32), "ab".repeat(32) + "+3"];
        let ids = ids.map(|id| id.parse::<MessageId>().unwrap());
        let mut names = BTreeSet::new();
        for kind in 1..=24 {
            let raw_ids = ids.iter().map(RawId::of).collect();
            let raw =
                RawStep { kind, ids: raw_ids, hash: [7; 32].into(), send: 9, text: "a".into() };
            let step = Step::from_note(&[MARKER, &raw.encode_to_vec()].concat()).unwrap();

            assert_eq!(Step::from_note(&step.to_note()).as_ref(), Some(&step));
            assert_eq!(step.id, ids[0]);
            if let StepKind::Waiting(earlier) = &step.kind {
                assert_eq!(earlier[..], ids[1..]);
            }
            names.insert(step.kind.name());
        }
        assert_eq!(names.len(), 24);
    }

    #[test]
    fn other_notes_and_later_kinds_are_passed_over() {
        let ids = alloc::vec![RawId::of(&"id".parse().unwrap())];
        let note = |kind| RawStep { kind, ids: ids.clone(), ..RawStep::default() }.encode_to_vec();

        assert!(Step::from_note(&[MARKER, &note(1)].concat()).is_some());
        assert_eq!(Step::from_note(&note(1)), None);
        assert_eq!(Step::from_note(&[MARKER, &note(1000)].concat()), None);
    }
}
