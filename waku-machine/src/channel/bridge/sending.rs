//! Turns what a channel publishes into sends of the client, and reports back what became of each.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::MessageHash;
use waku_proto::cipher::Sealed;
use waku_proto::sds::MessageId;

use super::{Bridge, LAST_ACK_TIME_TO_LIVE};
use crate::channel::boundary::{Once, Transmit};
use crate::channel::carrier::Carrier;
use crate::channel::cipher_task::Work;
use crate::channel::outcome::Failure;
use crate::channel::pieces::PieceId;
use crate::channel::step::StepKind;
use crate::{FailureCause, Instant, Now, Outcome, Outgoing, Priority, Progress, SendError, SendId};

/// The most copies in the client's outbox that no node has taken yet. The rest wait in the channel,
/// where an acknowledgement can make them unnecessary.
const MAX_UNSENT: usize = 64;
/// The most of those that are parts of large messages. It is enough to keep a link busy, and few
/// enough that a line of text does not wait long behind them.
const MAX_UNSENT_PARTS: usize = 3;
/// The least time to live of one copy of a message. It is long enough for the client to find that a
/// node discarded the copy, and to try another node.
const COPY_TIME_TO_LIVE: Duration = Duration::from_secs(30);
/// The time to live of a sync message or an ephemeral one. It is short, because they are soon out
/// of date.
const SYNC_TIME_TO_LIVE: Duration = Duration::from_secs(10);
/// A full outbox is tried again after any outcome, or after this time if we were shown none.
const FULL_OUTBOX_RETRY: Duration = Duration::from_secs(1);
/// How many published payloads are recognized when they come back. An older one is decrypted like
/// anybody's, and then found to be ours.
const MAX_CHECKSUMS: usize = 1024;

/// One of our sends in the client's outbox.
#[derive(Debug)]
struct ClientSend {
    /// The piece of which it is a copy, or `None` for a sync message or an ephemeral one.
    piece: Option<PieceId>,
    /// The hash under its latest timestamp, if it has been re-timestamped.
    new_hash: Option<MessageHash>,
}

/// A message that did not fit into the client's outbox.
#[derive(Debug)]
struct Blocked {
    transmit: Transmit,
    sealed: Sealed,
    retry_at: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Copies {
    /// The sends that no node has taken yet.
    unsent: BTreeMap<SendId, ClientSend>,
    /// The sends that a node has taken, or that were cancelled on leaving. Each stays until the
    /// client has reported its outcome.
    sent: BTreeMap<SendId, ClientSend>,
    blocked: Option<Blocked>,
    /// The checksums of the latest payloads that the client was given, oldest first.
    checksums: VecDeque<u32>,
    /// No node took the latest sync message or ephemeral one that has ended.
    was_sync_lost: bool,
}

impl Copies {
    /// Whether the client has lately been given this payload.
    pub(super) fn has_published(&self, payload: &[u8]) -> bool {
        self.checksums.contains(&crc32fast::hash(payload))
    }

    fn note_published(&mut self, payload: &[u8]) {
        if self.checksums.len() == MAX_CHECKSUMS {
            self.checksums.pop_front();
        }
        self.checksums.push_back(crc32fast::hash(payload));
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.blocked.as_ref().map(|blocked| blocked.retry_at)
    }

    pub(super) fn cancel_all(&mut self, now: Now, client: &mut impl Carrier) {
        self.blocked = None;
        self.sent.append(&mut self.unsent);
        for send in self.sent.keys() {
            client.cancel(now, *send);
        }
    }

    fn unsent_pieces(&self) -> impl Iterator<Item = (SendId, &PieceId)> {
        self.unsent.iter().filter_map(|(send, copy)| Some((*send, copy.piece.as_ref()?)))
    }

    fn has_room_for_part(&self) -> bool {
        self.unsent_pieces().filter(|(_, piece)| piece.is_part()).count() < MAX_UNSENT_PARTS
    }
}

impl Bridge {
    /// Whether the client still has to report the outcome of a send of ours.
    pub(crate) fn has_sends(&self) -> bool {
        !self.copies.unsent.is_empty() || !self.copies.sent.is_empty()
    }

    /// Whether this send of the client is one of ours.
    pub(crate) fn has_send(&self, id: SendId) -> bool {
        self.copies.unsent.contains_key(&id) || self.copies.sent.contains_key(&id)
    }

    /// Hands the client what the channel has to publish, and stops at a sync message or an
    /// ephemeral one to have it encrypted. All others have been sealed before.
    pub(super) fn transmit(&mut self, now: Now, client: &mut impl Carrier) -> Option<Work> {
        if let Some(blocked) = self.copies.blocked.take_if(|it| it.retry_at <= now.mono) {
            self.send(now, client, blocked.transmit, blocked.sealed);
        }
        while self.copies.unsent.len() < MAX_UNSENT && self.copies.blocked.is_none() {
            let transmit = match self.channel.poll_transmit(now) {
                Some(transmit) => transmit,
                None if self.copies.has_room_for_part() => self.channel.poll_part()?,
                None => return None,
            };
            match transmit.original.clone() {
                Some(original) => self.send(now, client, transmit, original),
                None => return Some(Work::SealOnce(transmit)),
            }
        }
        None
    }

    pub(super) fn send(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        transmit: Transmit,
        sealed: Sealed,
    ) {
        let piece = transmit.id.as_ref().map(PieceId::of);
        // A copy that is still waiting answers a second request too, and its report serves for both.
        if self.copies.unsent_pieces().any(|(_, unsent)| Some(unsent) == piece.as_ref()) {
            return;
        }
        let has_left = self.subscription.is_none();
        let time_to_live = match piece {
            Some(_) => transmit.time_left.max(COPY_TIME_TO_LIVE),
            None if has_left => LAST_ACK_TIME_TO_LIVE,
            None => SYNC_TIME_TO_LIVE,
        };
        let config = self.channel.config();
        let mut message = Outgoing::new(config.topic.clone(), sealed.payload.clone())
            .version(sealed.version)
            .ephemeral(transmit.is_ephemeral)
            .time_to_live(time_to_live);
        if let Some(pubsub_topic) = &config.pubsub_topic {
            message = message.pubsub_topic(pubsub_topic.clone());
        }
        if piece.as_ref().is_some_and(PieceId::is_part) {
            message = message.priority(Priority::Low);
        }
        match client.send(now, message) {
            Ok(send) => {
                self.copies.note_published(&sealed.payload);
                self.add_step_of_send(&transmit, piece.as_ref(), send);
                self.copies.unsent.insert(send, ClientSend { piece, new_hash: None });
            }
            Err(SendError::Full) if !has_left => {
                let retry_at = now.mono + FULL_OUTBOX_RETRY;
                self.copies.blocked = Some(Blocked { transmit, sealed, retry_at });
            }
            Err(error) => {
                let failure = error.into();
                self.channel.add_step_of_unsent(&transmit, &failure);
                self.report(now, piece, Err(failure));
            }
        }
    }

    /// Tells which message the client's `send` carries.
    fn add_step_of_send(&mut self, transmit: &Transmit, piece: Option<&PieceId>, send: SendId) {
        match (&transmit.once, piece) {
            (Some(Once::Sync(id)), _) => self.channel.add_step(id, || StepKind::SyncQueued(send)),
            (Some(Once::Ephemeral(id)), _) | (None, Some(PieceId { message: id, .. })) => {
                self.channel.add_step(id, || StepKind::CopyQueued(send));
            }
            (None, None) => {}
        }
    }

    /// Takes back the unsent copies of the messages that have been acknowledged or are ending.
    pub(super) fn recall(&mut self, now: Now, client: &mut impl Carrier) {
        while let Some(id) = self.channel.poll_recall() {
            let of_message = self.copies.unsent_pieces().filter(|(_, piece)| piece.message == id);
            for send in of_message.map(|(send, _)| send).collect::<Vec<_>>() {
                client.cancel(now, send);
            }
            if let Some(blocked) = self.copies.blocked.take_if(|it| is_copy_of(&it.transmit, &id)) {
                let piece = blocked.transmit.id.as_ref().map(PieceId::of);
                self.report(now, piece, Err(Failure::Cancelled));
            }
        }
    }

    /// Takes a step of one of the client's sends. Returns true if the send is ours.
    pub(super) fn handle_progress(&mut self, now: Now, send: SendId, progress: &Progress) -> bool {
        let copies = &mut self.copies;
        // Any outcome makes room in the outbox, whoever made the send.
        if let Progress::Done(_) = progress
            && let Some(blocked) = &mut copies.blocked
        {
            blocked.retry_at = now.mono;
        }
        let was_unsent = copies.unsent.contains_key(&send);
        let Some(mut copy) = copies.unsent.remove(&send).or_else(|| copies.sent.remove(&send))
        else {
            return false;
        };
        // The channel is told once whether a node took the copy, and after that only of a new hash.
        let result = match progress {
            Progress::Durable => None,
            Progress::Restamped { hash } => {
                copy.new_hash = Some(*hash);
                (!was_unsent).then_some(Ok(*hash))
            }
            Progress::Sent { hash, .. } => Some(Ok(*hash)),
            Progress::Done(outcome) => was_unsent.then(|| result_of_copy(outcome)),
        };
        let result = result.map(|result| result.map(|first| copy.new_hash.unwrap_or(first)));
        let piece = copy.piece.clone();
        if let (None, Some(result)) = (&piece, &result) {
            copies.was_sync_lost = result.is_err();
        }
        if !matches!(progress, Progress::Done(_)) {
            let is_unsent = was_unsent && result.is_none();
            if is_unsent { &mut copies.unsent } else { &mut copies.sent }.insert(send, copy);
        }
        if let Some(result) = result {
            self.report(now, piece, result);
        }
        true
    }

    /// Routine syncs grow hours apart. So if one has expired for want of RLN quota, the others would
    /// not hear for that long of what we have, nor we of what they have.
    pub(super) fn handle_quota_renewed(&mut self, now: Now) {
        if core::mem::take(&mut self.copies.was_sync_lost) {
            self.channel.sync_soon(now);
        }
    }

    /// Tells the channel what became of a copy. A sync message needs no report.
    fn report(&mut self, now: Now, piece: Option<PieceId>, result: Result<MessageHash, Failure>) {
        let Some(id) = piece.as_ref().map(PieceId::to_id) else { return };
        match result {
            Ok(hash) => self.channel.handle_sent(now, &id, hash),
            Err(failure) => self.channel.handle_failed(now, &id, failure),
        }
    }
}

fn is_copy_of(transmit: &Transmit, message: &MessageId) -> bool {
    transmit.id.as_ref().is_some_and(|id| PieceId::of(id).message == *message)
}

/// The hash under which a node took a copy, or why none did.
fn result_of_copy(outcome: &Outcome) -> Result<MessageHash, Failure> {
    match outcome {
        Outcome::Confirmed { hash, .. } | Outcome::Accepted { hash, .. } => Ok(*hash),
        Outcome::Failed(failure) => match failure.cause() {
            FailureCause::ShutDown => Err(Failure::Closed),
            _ => Err(failure.clone().into()),
        },
    }
}
