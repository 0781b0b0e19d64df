//! The state of one send that has no outcome yet.

use alloc::vec::Vec;

use waku_proto::sds::{MessageId, ParticipantId};
use waku_proto::{MessageHash, Timestamp};

use crate::backoff::Backoff;
use crate::channel::held::HeldMessage;
use crate::channel::keyring::CipherIndex;
use crate::channel::outcome::Failure;
use crate::channel::pieces;
use crate::journal::SavePoint;

/// For how many earlier copies of a piece the Stores are asked. It bounds the cost of a check while
/// they keep nothing, and is more than are made between two checks.
const MAX_EARLIER_HASHES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It was saved without its payload or its key, and waits for proof of which cipher is its own.
    Inherited,
    /// Its pieces are being sealed one by one. `whole_hash` is that of a large message's content.
    Sealing {
        cipher: CipherIndex,
        whole_hash: [u8; 32],
    },
    /// Its history acknowledges others' messages, so it must not leave before storage has come this
    /// far. The head of a large message waits here again, until storage knows that its parts have left.
    Saving(SavePoint),
    Sending,
    /// It ends for this reason once the carrier has said whether its copies have gone out.
    Ending(Failure),
}

/// Where a send comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::channel) enum Provenance {
    ThisRun,
    Saved,
    /// The channel was left before the message had been sealed. Its key was saved with it.
    SavedUnsealed,
}

/// What is known of the copies of one piece.
#[derive(Clone, Debug, Default)]
pub(super) struct Piece {
    /// The hash of a copy that a node has taken.
    pub(super) hash: Option<MessageHash>,
    /// The hashes of earlier copies. A Store may have one of those though it lacks the latest, and may
    /// even get it later, since the client goes on trying.
    pub(super) earlier_hashes: Vec<MessageHash>,
    /// A Store had that copy when it was last asked.
    pub(super) is_stored: bool,
    /// The carrier has a copy on which it has not reported.
    pub(super) is_with_carrier: bool,
}

impl Piece {
    /// A node has taken a copy with this hash.
    pub(super) fn handle_taken(&mut self, hash: MessageHash) {
        if let Some(earlier) = self.hash.replace(hash)
            && earlier != hash
        {
            // The oldest copy makes room, since the Stores have most likely been asked for it already.
            self.earlier_hashes.insert(0, earlier);
            self.earlier_hashes.truncate(MAX_EARLIER_HASHES);
        }
    }

    /// The hashes under which a Store may have the piece, with the latest first.
    pub(super) fn hashes(&self) -> Vec<MessageHash> {
        self.hash.iter().chain(&self.earlier_hashes).copied().collect()
    }
}

#[derive(Debug)]
pub(in crate::channel) struct Pending {
    pub(super) id: MessageId,
    /// The message, until a Store has it. After that only the log keeps it.
    pub(super) held: Option<HeldMessage>,
    pub(super) provenance: Provenance,
    pub(super) stage: Stage,
    pub(super) expires: Timestamp,
    /// The parts, and then the head.
    pub(super) pieces: Vec<Piece>,
    /// The hash of the first copy of the head that a node took.
    pub(super) first_hash: Option<MessageHash>,
    /// The growing wait between two copies.
    pub(super) waits: Backoff,
    /// The first participant whose filter held it, if that filter was too full to be sure.
    pub(super) likely_with: Option<ParticipantId>,
    /// Why the latest failed copy did not go out. If the send expires, this is its outcome.
    pub(super) last_failure: Option<Failure>,
}

impl Pending {
    pub(super) fn new(held: HeldMessage, expires: Timestamp) -> Self {
        let id = held.id().clone();
        Self { provenance: Provenance::ThisRun, ..Self::saved(id, Some(held), expires) }
    }

    /// A send from storage. Without `held`, it is one that a Store had.
    pub(in crate::channel) fn saved(
        id: MessageId,
        held: Option<HeldMessage>,
        expires: Timestamp,
    ) -> Self {
        let first_hash = held.as_ref().and_then(|held| held.hash);
        let mut send = Self {
            pieces: alloc::vec![Piece::default(); pieces::count(&id)],
            id,
            held,
            provenance: Provenance::Saved,
            stage: Stage::Sending,
            expires,
            first_hash,
            waits: Backoff::default(),
            likely_with: None,
            last_failure: None,
        };
        let head = send.head_index();
        send.pieces[head].hash = first_hash;
        send
    }

    pub(in crate::channel) fn with_provenance(self, provenance: Provenance) -> Self {
        Self { provenance, ..self }
    }

    /// Adds what storage has of the copies that nodes took. Returns `None` if that does not fit
    /// this message.
    pub(in crate::channel) fn with_copies(
        mut self,
        id: &MessageId,
        expires: Timestamp,
        hashes: Vec<Option<MessageHash>>,
    ) -> Option<Self> {
        let was_stored = self.held.is_none();
        if *id != self.id || hashes.len() != self.pieces.len() {
            return None;
        }
        if was_stored && hashes.contains(&None) {
            return None;
        }
        let to_piece = |hash| Piece { hash, is_stored: was_stored, ..Piece::default() };
        self.pieces = hashes.into_iter().map(to_piece).collect();
        self.first_hash = self.head().hash;
        self.expires = expires;
        Some(self)
    }

    pub(in crate::channel) fn id(&self) -> &MessageId {
        &self.id
    }

    /// Its Lamport time, unless only the log has the message.
    pub(in crate::channel) fn clock(&self) -> Option<u64> {
        self.held.as_ref().map(HeldMessage::clock)
    }

    pub(super) fn is_large(&self) -> bool {
        self.pieces.len() > 1
    }

    pub(super) fn head_index(&self) -> usize {
        self.pieces.len() - 1
    }

    pub(super) fn head(&self) -> &Piece {
        &self.pieces[self.head_index()]
    }

    /// Whether nodes have taken every part, so that the head may follow.
    pub(super) fn are_parts_sent(&self) -> bool {
        self.pieces[..self.head_index()].iter().all(|part| part.hash.is_some())
    }

    pub(super) fn is_stored(&self) -> bool {
        self.pieces.iter().all(|piece| piece.is_stored)
    }

    pub(super) fn is_with_carrier(&self) -> bool {
        self.pieces.iter().any(|piece| piece.is_with_carrier)
    }
}
