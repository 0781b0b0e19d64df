//! The few times of a message that say when it began, and when and how it ended.

use std::time::Duration;

use waku_machine::channel::{MessageId, StepKind};
use waku_machine::proto::{ContentTopic, MessageHash, Timestamp};

use super::{Key, Message};
use crate::explain::Ending;
use crate::explain::facts::{Arrival, Taken};
use crate::names::ClientId;

/// What is known under one name of a message, or under all once they have been merged.
#[derive(Debug, Default)]
pub(super) struct Marks {
    pub(super) hash: Option<MessageHash>,
    pub(super) queued: Option<Duration>,
    pub(super) outcome: Option<(Duration, Ending)>,
    pub(super) blockers: Vec<(ClientId, MessageId)>,
    /// It is in a channel's backlog.
    pub(super) is_held_back: bool,
    /// When a receiver could first have had it.
    expected: Option<Duration>,
    /// When a client last saw or missed it.
    seen: Option<Duration>,
    delivered: Option<Duration>,
    /// When the query that first gave it was opened, and when that gave it.
    queried: Option<(Duration, Duration)>,
    stored_as: Option<(ContentTopic, Timestamp)>,
    /// A channel is to deliver it.
    is_awaited: bool,
    /// A channel has heard what became of a copy, as it never does for an ephemeral message.
    is_reported: bool,
    is_sync: bool,
}

impl Marks {
    pub(super) fn add_arrival(&mut self, at: Duration, arrival: &Arrival) {
        self.seen = self.seen.max(Some(at));
        if self.stored_as.is_none() {
            self.stored_as = arrival.timestamp.map(|time| (arrival.topic.clone(), time));
        }
    }

    pub(super) fn add_taken(&mut self, at: Duration, taken: &Taken) {
        self.add_arrival(at, &taken.arrival);
        self.hash = Some(taken.first_hash);
        if taken.is_ours {
            return;
        }
        let published = at.saturating_sub(taken.arrival.age);
        self.expected = earlier(self.expected, Some(published.max(taken.subscribed_at)));
        match taken.queried_at {
            Some(queried_at) => self.queried = self.queried.or(Some((queried_at, at))),
            None => self.delivered = self.delivered.max(Some(at)),
        }
    }

    /// `start` is that of the client's recording.
    pub(super) fn add_step(&mut self, at: Duration, start: Duration, kind: &StepKind) {
        self.seen = self.seen.max(Some(at));
        self.hash = self.hash.or(kind.hash());
        let mut end_send = |ending| {
            self.queued = self.queued.or(Some(start));
            self.outcome = Some((at, ending));
        };
        match kind {
            StepKind::Acknowledged(_) => end_send(Ending::Confirmed),
            StepKind::Unacknowledged => end_send(Ending::Accepted),
            StepKind::Failed(_) => end_send(Ending::Failed),
            StepKind::Queued => self.queued = Some(at),
            StepKind::Sent(_) | StepKind::CopyFailed(_) => self.is_reported = true,
            StepKind::Missing(_) | StepKind::Received(_) | StepKind::Waiting(_) => {
                self.expected = earlier(self.expected, Some(at));
                self.is_awaited = true;
            }
            StepKind::Skipped(_) => self.is_awaited = false,
            StepKind::Lost => self.outcome = Some((at, Ending::Lost)),
            StepKind::Delivered => {
                self.expected = self.expected.or(Some(start));
                self.delivered = self.delivered.max(Some(at));
            }
            StepKind::SyncQueued(_) | StepKind::SyncReceived(_) => self.is_sync = true,
            _ => {}
        }
    }

    /// Adds what is known under another name. A *carrier* is a Waku message that holds a channel's
    /// message, and the channel's own steps say how that ended.
    pub(super) fn merge(&mut self, other: Self, is_carrier: bool) {
        self.hash = self.hash.or(other.hash);
        self.expected = earlier(self.expected, other.expected);
        self.seen = self.seen.max(other.seen);
        self.stored_as = self.stored_as.take().or(other.stored_as);
        if !is_carrier || !self.is_reported {
            self.queued = earlier(self.queued, other.queued);
            self.outcome = self.outcome.or(other.outcome);
        }
        if !is_carrier || self.is_sync {
            self.delivered = self.delivered.max(other.delivered);
            self.queried = self.queried.or(other.queried);
        }
        self.blockers.extend(other.blockers);
        self.is_awaited |= other.is_awaited;
        self.is_reported |= other.is_reported;
        self.is_sync |= other.is_sync;
    }

    /// `end` is that of the recordings.
    pub(super) fn finish(self, key: Key, end: Duration) -> Message {
        let is_under_way = self.queued.is_some() || self.is_awaited;
        let mut began = self.queued.or(self.expected).or(self.seen).unwrap_or(end);
        let (ended, ending) = match (self.delivered, self.outcome, self.queried) {
            (_, Some(failed @ (_, Ending::Failed)), _) => failed,
            (Some(delivered), ..) => (delivered, Ending::Delivered),
            (None, Some(outcome), _) => outcome,
            _ if is_under_way => (end, Ending::Unfinished),
            (None, None, Some((queried_at, at))) => {
                began = queried_at;
                (at, Ending::Delivered)
            }
            _ => (self.seen.unwrap_or(end), Ending::Undelivered),
        };
        let has_ended = self.delivered.is_some() || self.outcome.is_some();
        let own_hash = if let Key::Hash(hash) = key { Some(hash) } else { None };
        Message {
            key,
            hash: self.hash.or(own_hash),
            began,
            ended,
            ending,
            stored_as: self.stored_as,
            blockers: self.blockers,
            is_listed: !self.is_sync && (is_under_way || has_ended),
        }
    }
}

fn earlier(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}
