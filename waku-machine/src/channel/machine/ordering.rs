//! Delivers messages in causal order, and decides which absent ones are waited for.

use alloc::format;
use alloc::vec::Vec;

use waku_proto::Timestamp;
use waku_proto::sds::{self, Entry, MessageId, ParticipantId};

use super::{Channel, MAX_CLOCK};
use crate::channel::boundary::Source;
use crate::channel::held::HeldMessage;
use crate::channel::item::{GapCause, Item, Lost};
use crate::channel::missing::{Ended, Missing, NamedAt};
use crate::channel::past::{self, Interest};
use crate::channel::settled::Reason;
use crate::channel::step::StepKind;

/// Delivering.
impl Channel {
    /// Puts a message into the backlog, starts searches for the absent ones that it names, and
    /// delivers whatever is ready. If the backlog is then too full, the oldest searches are given
    /// up.
    pub(super) fn admit(&mut self, held: HeldMessage, named_at: NamedAt) {
        self.missing.remove(held.id());
        self.assemblies.discard(&mut self.cx, held.id());
        self.pass_over_unwanted(&held.message.history, named_at);
        // Passing over may have freed earlier messages, and the backlog must hold none that is ready.
        self.deliver();
        let is_resolved = |id: &MessageId| {
            self.log.contains(id) || self.settled.contains(id) || self.outbox.is_pending(id)
        };
        let absent = self.backlog.admit(&mut self.cx, held, is_resolved);
        self.search(absent, named_at);
        self.deliver();

        while self.is_backlog_too_full() {
            let oldest = self.missing.oldest().expect("each wait leads to a missing message");
            self.give_up(&oldest);
            self.deliver();
        }
    }

    /// The capacity limits both the messages that wait and those that are missing.
    fn is_backlog_too_full(&self) -> bool {
        let messages = self.backlog.len().max(self.missing.len());
        self.cx.config.backlog.is_exceeded(messages, self.backlog.bytes())
    }

    /// Moves each message that waits for nothing from the backlog to the inbox and the log.
    pub(super) fn deliver(&mut self) {
        while let Some(held) = self.backlog.pop(&mut self.cx) {
            self.clock = self.clock.max(held.clock().min(MAX_CLOCK));
            self.cx.steps.add(held.id(), || StepKind::Ready);
            self.inbox.push(&mut self.cx, Item::Message(held.to_received()));
            self.log.push(&mut self.cx, held);
        }
    }
}

/// Searching.
impl Channel {
    /// The times around which to look for the absent messages that `message` names. `timestamp` is
    /// that of the Waku message which brought it.
    pub(super) fn named_at(&self, message: &sds::Message, timestamp: Option<Timestamp>) -> NamedAt {
        let made = past::time_of(message.clock.unwrap_or(0));
        let published = timestamp.unwrap_or(Timestamp::MAX).min(self.cx.now.wall);
        let is_first = self.log.entries().len() == 0 && self.backlog.len() == 0;
        NamedAt { made, published, is_first }
    }

    /// Passes over the absent messages of a history that we cannot take or do not want. Returns the
    /// other absent ones.
    pub(super) fn pass_over_unwanted(
        &mut self,
        history: &[Entry],
        named_at: NamedAt,
    ) -> Vec<Entry> {
        let mut wanted = Vec::new();
        // The latest come first, so that one gap covers them all.
        for entry in history.iter().rev() {
            if self.has(&entry.id) || self.settled.contains(&entry.id) {
                continue;
            }
            let is_too_old = entry.clock.is_some_and(|clock| self.log.may_have_forgotten(clock));
            // The filter of acknowledgements can reach further back than a short log.
            if is_too_old && self.acks.has_received(&entry.id) {
                self.settle(&entry.id, Reason::GivenUp);
                continue;
            }
            let cause = if is_too_old {
                GapCause::TooOld
            } else if self.interest(entry, named_at) == Interest::Unwanted {
                GapCause::BeforeStart
            } else if self.is_under_another_key(entry) {
                GapCause::OtherKey
            } else {
                wanted.push(entry.clone());
                continue;
            };
            self.missing.remove(&entry.id);
            self.pass_over(&entry.id, cause, entry.clock.map_or(named_at.published, past::time_of));
        }
        wanted.reverse();
        wanted
    }

    fn interest(&self, entry: &Entry, named_at: NamedAt) -> Interest {
        let interest = self.past.interest(entry.clock.map_or(named_at.published, past::time_of));
        if entry.clock.is_none() && named_at.is_first && interest != Interest::Unwanted {
            return self.past.interest_in_undated(&self.cx.config);
        }
        interest
    }

    fn is_under_another_key(&self, entry: &Entry) -> bool {
        let lacks_key = entry.key.zip(self.cx.keys.as_ref()).is_some_and(|(key, it)| it.lacks(key));
        lacks_key || self.unopened.contains(&entry.hint)
    }

    fn search(&mut self, absent: Vec<Entry>, named_at: NamedAt) {
        let first_round = Missing::first_round(&mut self.cx);
        for entry in absent {
            let is_past = self.interest(&entry, named_at) != Interest::Wanted;
            self.missing.start(&mut self.cx, entry, named_at, is_past, first_round);
        }
    }

    /// Starts searches for which no delivery waits. They take only the room that is free, and so
    /// never make us give up another search.
    pub(super) fn search_in_free_room(&mut self, mut absent: Vec<Entry>, named_at: NamedAt) {
        absent.truncate(self.cx.config.backlog.messages.saturating_sub(self.missing.len()));
        self.search(absent, named_at);
    }
}

/// Going on without a message. [`Channel::deliver`] must follow.
impl Channel {
    /// Reports a missing message as lost. Returns false if it was not being searched for.
    pub(super) fn give_up(&mut self, id: &MessageId) -> bool {
        let Some(Ended { entry, made, is_past }) = self.missing.remove(id) else { return false };
        // The gap comes first, since it stands for the messages that this one would have named.
        if is_past {
            self.report_gap(GapCause::Unavailable, made);
        }
        self.report_lost(entry.id, entry.sender);
        true
    }

    fn report_lost(&mut self, id: MessageId, sender: Option<ParticipantId>) {
        self.cx.stats.lost += 1;
        self.cx.steps.add(&id, || StepKind::Lost);
        self.settle(&id, Reason::GivenUp);
        self.inbox.push(&mut self.cx, Item::Lost(Lost { id, sender }));
    }

    /// Reports a message that is longer than the channel takes as lost, once.
    pub(super) fn refuse(&mut self, id: MessageId, sender: ParticipantId) {
        self.cx.stats.refused += 1;
        if !self.give_up(&id) && !self.settled.contains(&id) {
            self.report_lost(id, Some(sender));
        }
        self.deliver();
    }

    /// The log no longer reaches back far enough to tell whether this message is a duplicate.
    pub(super) fn handle_too_old(&mut self, id: &MessageId, made: Timestamp, source: Source) {
        self.cx.stats.too_old += 1;
        self.cx.steps.add(id, || StepKind::Skipped("it is older than the log".into()));
        let was_missing = self.give_up(id);
        // A query by time brings many messages that we have had.
        let is_unreported = !was_missing && !self.settled.contains(id) && source != Source::Fetch;
        if is_unreported && self.cx.is_joined() {
            self.report_gap(GapCause::TooOld, made);
        }
        self.deliver();
    }

    /// Reports a message that was made no later than `made` as a gap, unless one covers it already.
    pub(super) fn pass_over(&mut self, id: &MessageId, cause: GapCause, made: Timestamp) {
        self.cx
            .steps
            .add(id, || StepKind::Skipped(format!("it is in a gap of messages, and {cause}")));
        self.report_gap(cause, made);
        self.settle(
            id,
            if cause == GapCause::OtherKey { Reason::OtherKey } else { Reason::GivenUp },
        );
    }

    fn report_gap(&mut self, cause: GapCause, made: Timestamp) {
        if let Some(gap) = self.gap_reports.report(&self.past, cause, made) {
            self.inbox.push(&mut self.cx, Item::Gap(gap));
        }
    }

    /// Stops all waiting for a message, now and later.
    pub(super) fn settle(&mut self, id: &MessageId, reason: Reason) {
        self.settled.add(&mut self.cx, id, reason);
        self.assemblies.discard(&mut self.cx, id);
        self.backlog.resolve(&mut self.cx, id);
    }
}
