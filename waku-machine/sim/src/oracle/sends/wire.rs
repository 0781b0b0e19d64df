//! Checks the messages that a client transmits: their timestamps, their RLN proofs and their number.
//!
//! A *transmission* is a LightPush request, or a relay client's publish. It does not say which send it
//! belongs to, so all sends with the same topics and payload share one record here.

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{Bytes, ContentTopic, MessageHash, PubsubTopic, Status, WakuMessage};

use super::is_storable;
use crate::fault::{Fault, SLOW_WRITE};
use crate::ledger::{excerpt, original_of};
use crate::names::secs;
use crate::oracle::{CheckResult, View, ensure};
use crate::prover::proof_of;
use crate::rln::Proof;

/// How old a timestamp may be when it is first transmitted, having waited for storage. That is half of
/// what Stores allow.
const MAX_AGE: Duration = secs(10);
/// The same for a message with an RLN proof, which takes time and quota to make again.
const MAX_AGE_WITH_PROOF: Duration = secs(15);
/// How many timestamps one process may give a message.
const MAX_TIMESTAMPS: usize = 8;

/// All that tells one send from another on the wire.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Content {
    pub(super) pubsub_topic: PubsubTopic,
    content_topic: ContentTopic,
    pub(super) payload: Bytes,
}

impl Content {
    pub(super) fn new(pubsub_topic: &PubsubTopic, message: &WakuMessage) -> Self {
        Self {
            pubsub_topic: pubsub_topic.clone(),
            content_topic: message.content_topic().clone(),
            payload: message.payload().clone(),
        }
    }
}

/// A violation names a send by the start of its payload.
impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(&self.payload))
    }
}

/// One message that the client has transmitted, under one timestamp or several.
#[derive(Debug)]
struct Transmitted {
    /// Its hash under its first timestamp.
    first_hash: MessageHash,
    /// Its hash under each timestamp with which the present process has transmitted it.
    wire_hashes: Vec<MessageHash>,
}

/// What has happened on the wire for all sends of one content.
#[derive(Debug)]
pub(super) struct WireRecord {
    content: Content,
    /// How many different messages with this content may enter the network. Each send adds one, and
    /// takes it back if its outcome says that it has not gone out.
    allowed_messages: usize,
    /// Whether the client is allowed to re-timestamp any of the sends.
    pub(super) may_retimestamp: bool,
    /// Whether a timestamp may be old when it is first seen, because the application or an earlier
    /// process chose it.
    pub(super) may_have_old_timestamp: bool,
    /// Whether a node has answered a LightPush request with success.
    was_accepted: bool,
    /// Whether a node has found fault with the message itself.
    pub(super) was_rejected: bool,
    /// How many transmissions have not been answered with a refusal.
    unrefused: usize,
    /// How many transmissions have been answered with 429.
    rate_limited: usize,
    /// How many timestamps have gone out while storage was too slow for the client to wait for it.
    unsaved_timestamps: usize,
    transmitted: Vec<Transmitted>,
}

impl WireRecord {
    pub(super) fn new(content: Content) -> Self {
        Self {
            content,
            allowed_messages: 0,
            may_retimestamp: false,
            may_have_old_timestamp: false,
            was_accepted: false,
            was_rejected: false,
            unrefused: 0,
            rate_limited: 0,
            unsaved_timestamps: 0,
            transmitted: Vec::new(),
        }
    }

    /// The application has sent `message`, which has this content.
    pub(super) fn queued(&mut self, view: View, message: &WakuMessage) {
        self.allowed_messages += 1;
        // A re-timestamped copy needs `meta` for its first timestamp.
        if view.config.get_restamping() && is_storable(message) && message.meta().is_empty() {
            self.may_retimestamp = true;
        }
        if message.timestamp().is_some() {
            self.may_have_old_timestamp = true;
        }
    }

    /// The client has said that one of the sends has not gone out, and never will.
    pub(super) fn withdrawn(&mut self) {
        self.allowed_messages -= 1;
    }

    /// A new process has taken up one of the sends from storage.
    pub(super) fn resumed(&mut self, was_withdrawn: bool) {
        self.may_have_old_timestamp = true;
        // Exception: a crash can bring back a send that had been withdrawn.
        self.allowed_messages += usize::from(was_withdrawn);
        // Exception: the new process cannot know of a timestamp that went out before storage had it, so
        // each of those may become a message of its own.
        self.allowed_messages += self.unsaved_timestamps;
        self.unsaved_timestamps = 0;
        for message in &mut self.transmitted {
            message.wire_hashes.clear();
        }
    }

    /// A node has answered a LightPush request.
    pub(super) fn answered(&mut self, status: Status) {
        if status.is_success() {
            self.was_accepted = true;
        } else {
            self.unrefused -= 1;
        }
        if status.is_message_fault() {
            self.was_rejected = true;
        }
        if status == Status::TooManyRequests {
            self.rate_limited += 1;
        }
    }

    /// Records a transmission of `message`, and checks its RLN proof and its timestamp.
    pub(super) fn check_transmission(&mut self, view: View, message: &WakuMessage) -> CheckResult {
        self.unrefused += 1;
        let topic = &self.content.pubsub_topic;
        let has_proof = match view.config.get_allowance() {
            Some(_) => Proof::of(topic, message).is_some(),
            None => *message.rate_limit_proof() == proof_of(topic, message),
        };
        ensure!(
            has_proof == view.config.get_proofs(),
            SameBytes,
            "sent {} with a wrong proof",
            self.content
        );

        let wire_hash = message.hash(topic);
        let original = original_of(message);
        let first_hash = original.as_ref().map_or(wire_hash, |original| original.hash(topic));
        let wire_hashes = self.wire_hashes_of(first_hash);
        let is_plain_retry = wire_hashes.contains(&wire_hash);
        if is_plain_retry {
            return Ok(());
        }
        wire_hashes.push(wire_hash);
        let timestamps = wire_hashes.len();
        if is_storage_slow(view) {
            self.unsaved_timestamps += 1;
        }

        self.check_freshness(view, message)?;
        let is_retimestamped = original.is_some();
        ensure!(
            !is_retimestamped || self.may_retimestamp,
            SameBytes,
            "stamped {} anew",
            self.content
        );
        // Exception: a node that answers 429 has not read the message, so a new timestamp after that
        // costs nobody anything.
        let max_timestamps = MAX_TIMESTAMPS + self.rate_limited;
        ensure!(timestamps <= max_timestamps, SameBytes, "stamped {} without end", self.content);
        Ok(())
    }

    /// A timestamp must be fresh when it is first transmitted.
    fn check_freshness(&self, view: View, message: &WakuMessage) -> CheckResult {
        let max_age = if view.config.get_proofs() { MAX_AGE_WITH_PROOF } else { MAX_AGE };
        // Exception: the timestamp was not this process's choice, or the clock has only just jumped.
        let has_clock_just_jumped = view.has_clock_jumped_since(view.now().saturating_sub(max_age));
        if self.may_have_old_timestamp || has_clock_just_jumped {
            return Ok(());
        }
        // Exception: a client with a wrong clock may go by that clock, or by what Stores have shown it
        // of the network's time. The age is measured from the earlier of the two.
        let now = if view.wall == view.correct_wall() {
            view.wall
        } else {
            view.wall.min(view.correct_wall() - WakuMessage::STAMP_TOLERANCE)
        };
        // Exception: it goes on correcting a clock if it cannot tell that it has been set right.
        let now = now - view.hidden_set_back();
        let age = now.since(message.timestamp().unwrap_or_default());
        ensure!(age <= max_age, SameBytes, "first sent {} {age:?} old", self.content);
        Ok(())
    }

    /// No more messages with this content may have entered the network than the sends account for.
    pub(super) fn check_message_count(&self, view: View) -> CheckResult {
        let has_entered = |it: &&Transmitted| view.ledger().find_message(it.first_hash).is_some();
        let entered = self.transmitted.iter().filter(has_entered).count();
        let content = &self.content;
        if self.allowed_messages == 0 {
            ensure!(entered == 0, TrueOutcome, "denied that {content} went out");
        } else {
            let is_accounted_for = entered <= self.allowed_messages;
            ensure!(is_accounted_for, SameBytes, "made {entered} messages of {content}");
        }
        Ok(())
    }

    /// Whether the client has transmitted the message with this first hash, and a node has taken it.
    ///
    /// Exception: it is enough that a node has said so, since the client cannot know better.
    pub(super) fn was_taken(&self, view: View, hash: MessageHash) -> bool {
        let was_transmitted = self.transmitted.iter().any(|message| message.first_hash == hash);
        was_transmitted && (self.was_accepted || view.ledger().find_message(hash).is_some())
    }

    pub(super) fn was_transmitted(&self) -> bool {
        !self.transmitted.is_empty()
    }

    /// Whether any transmission has been accepted, or has had no answer.
    pub(super) fn has_unrefused_transmission(&self) -> bool {
        self.unrefused > 0
    }

    /// The wire hashes of the message with this first hash, which is added if it is new.
    fn wire_hashes_of(&mut self, first_hash: MessageHash) -> &mut Vec<MessageHash> {
        let known = self.transmitted.iter().position(|message| message.first_hash == first_hash);
        let index = known.unwrap_or(self.transmitted.len());
        if known.is_none() {
            self.transmitted.push(Transmitted { first_hash, wire_hashes: Vec::new() });
        }
        &mut self.transmitted[index].wire_hashes
    }
}

/// Whether a slow write to the client's storage may be under way.
fn is_storage_slow(view: View) -> bool {
    let mut periods = view.fault_history().periods_of(Fault::SlowDisk(view.client));
    periods.any(|period| view.now() <= period.to.saturating_add(SLOW_WRITE))
}
