//! The stand-in for RLN: the proofs, the tree of members, and the record of every id that is used.
//!
//! A simulated proof hides nothing. It spells out what a real one commits to.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::proto::{Bytes, MessageHash, PubsubTopic, Timestamp, WakuMessage};
use waku_machine::rln::Allowance;

use crate::env;
use crate::names::ClientId;

/// How many of the latest roots a node accepts.
const KNOWN_ROOTS: u64 = 5;

/// Two proofs have the same nullifier exactly if they have the same member, epoch and id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nullifier {
    pub(crate) member: ClientId,
    pub(crate) epoch: u64,
    pub(crate) message_id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Proof {
    /// The message for which it was made.
    pub(crate) signal: MessageHash,
    pub(crate) nullifier: Nullifier,
    /// The root to which the prover's path led.
    pub(crate) root: u64,
}

impl Proof {
    pub(crate) fn encode(&self) -> Bytes {
        let Nullifier { member, epoch, message_id } = self.nullifier;
        let numbers = [member.0 as u64, epoch, message_id.into(), self.root].map(u64::to_be_bytes);
        [self.signal.as_bytes(), numbers.as_flattened()].concat().into()
    }

    /// The proof that `message` carries, if that was made for this very message.
    pub(crate) fn of(topic: &PubsubTopic, message: &WakuMessage) -> Option<Self> {
        let signal = message.hash(topic);
        let numbers = message.rate_limit_proof().strip_prefix(&signal.as_bytes()[..])?;
        let ([member, epoch, message_id, root], []) = numbers.as_chunks() else { return None };
        let nullifier = Nullifier {
            member: ClientId(u64::from_be_bytes(*member) as usize),
            epoch: u64::from_be_bytes(*epoch),
            message_id: u64::from_be_bytes(*message_id) as u32,
        };
        Some(Self { signal, nullifier, root: u64::from_be_bytes(*root) })
    }
}

/// The latest proof that was asked for under a nullifier.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub(crate) signal: MessageHash,
    pub(crate) at: Duration,
}

/// The start of a process that has an allowance.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    pub(crate) member: ClientId,
    pub(crate) at: Duration,
    /// Whether its storage had a record of the ids that it has used.
    pub(crate) has_record: bool,
}

/// What the world knows of RLN.
#[derive(Debug, Default)]
pub(crate) struct Registry {
    /// The length of an epoch, if the nodes check proofs.
    pub(crate) epoch_seconds: Option<u64>,
    /// The present root of the tree, which is the number of registrations so far.
    pub(crate) root: u64,
    /// When the latest member registered.
    pub(crate) last_registration: Option<Duration>,
    pub(crate) uses: BTreeMap<Nullifier, Use>,
    pub(crate) starts: Vec<Start>,
    /// By when every member that has run out of ids has been given new ones.
    pub(crate) renewed_by: Duration,
}

impl Registry {
    /// Notes that a member has no id to use until the end of the epoch in which `time` lies.
    pub(crate) fn note_closed_epoch(&mut self, allowance: &Allowance, time: Duration) {
        let end = time + allowance.quota_at(env::wall(time)).renewed_in();
        self.renewed_by = self.renewed_by.max(end);
    }

    /// Whether a node whose clock reads `now` finds no fault with the proof of a message with this
    /// timestamp, leaving aside whether it has seen the nullifier.
    pub(crate) fn is_valid(&self, now: Timestamp, proof: &Proof, timestamp: Timestamp) -> bool {
        let seconds = timestamp.since(Timestamp::default()).as_secs();
        self.epoch_seconds.is_some_and(|length| proof.nullifier.epoch == seconds / length)
            && now.since(timestamp).max(timestamp.since(now)) <= WakuMessage::STAMP_TOLERANCE
            && self.root - proof.root < KNOWN_ROOTS
    }
}
