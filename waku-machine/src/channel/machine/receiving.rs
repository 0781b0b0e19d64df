//! What a channel does with an arrival, from decoding it to delivering it in causal order.

use core::time::Duration;

use waku_proto::Timestamp;
use waku_proto::sds::{self, BloomFilter, Entry, MessageId};

use super::{Channel, MAX_CLOCK};
use crate::channel::boundary::Arrival;
use crate::channel::held::HeldMessage;
use crate::channel::item::{Item, Lost};
use crate::channel::missing::NamedAt;
use crate::time::Now;

/// The kinds of message in SDS, which differ by whether they have a Lamport time and content.
#[derive(Clone, Copy)]
enum Kind {
    /// It has both, and goes into the log.
    Content { clock: u64 },
    /// It has no content, and only tells what its sender has and lacks.
    Sync,
    /// It has no Lamport time, and is delivered at once without being logged.
    Ephemeral,
    /// It has neither.
    Invalid,
}

impl Kind {
    fn of(message: &sds::Message) -> Self {
        let has_content = !message.content.is_empty();
        match message.clock {
            Some(clock) if has_content => Self::Content { clock },
            Some(_) => Self::Sync,
            None if has_content => Self::Ephemeral,
            None => Self::Invalid,
        }
    }
}

/// Receiving.
impl Channel {
    /// Takes a payload from the channel's topic.
    pub fn handle(&mut self, now: Now, arrival: Arrival) {
        self.cx.now = now;
        if self.is_closed {
            return;
        }
        let Ok(message) = sds::Message::from_bytes(arrival.plaintext.clone()) else {
            self.cx.stats.undecodable += 1;
            return;
        };
        if message.channel != self.cx.config.name {
            self.cx.stats.strays += 1;
            return;
        }
        let is_ours = message.sender == self.cx.me;
        let is_copy = self.has(&message.id);
        let is_live = !arrival.is_recovered;
        if !is_ours && !is_copy {
            self.handle_participant_state(&message, is_live);
        }
        match Kind::of(&message) {
            Kind::Content { .. } if is_copy => self.handle_duplicate(&message, is_live),
            Kind::Content { .. } | Kind::Ephemeral if !self.can_receive() => {
                self.cx.stats.refused += 1;
            }
            // An unknown message under our own id is from an earlier run without storage. It is
            // delivered like any other.
            Kind::Content { clock } => self.handle_content(clock, message, arrival),
            _ if is_ours || !self.can_receive() => {}
            Kind::Sync => self.handle_sync(message, arrival.timestamp),
            Kind::Ephemeral => {
                let received = HeldMessage::theirs(message, arrival).to_received();
                self.inbox.push(&mut self.cx, Item::Message(received));
            }
            Kind::Invalid => self.cx.stats.undecodable += 1,
        }
    }

    /// Counts a payload that could not be decrypted.
    pub fn handle_undecryptable(&mut self) {
        self.cx.stats.undecryptable += 1;
    }

    /// Whether the message is in the log, or waits in the backlog.
    fn has(&self, id: &MessageId) -> bool {
        self.log.contains(id) || self.backlog.get(id).is_some()
    }

    /// Takes what another participant says that it has, and that it lacks. A message that is not
    /// live came from a Store. It still confirms our sends, but is too old to be answered.
    fn handle_participant_state(&mut self, message: &sds::Message, is_live: bool) {
        let sds::Message { sender, history, .. } = message;
        let filter = BloomFilter::from_bytes(&message.filter);
        self.heard_at = Some(self.cx.now.mono);
        self.outbox.handle_acks(&mut self.cx, sender, history, filter.as_ref());
        if !is_live {
            return;
        }
        self.acks.handle_acks(sender, history, filter.as_ref());
        for Entry { id, .. } in &message.repair_requests {
            self.missing.handle_request(id);
            let is_in_outbox = self.outbox.resend_now(id);
            if !is_in_outbox && let Some(held) = self.log.body(id).or_else(|| self.backlog.get(id))
            {
                self.repairs.handle_request(&mut self.cx, held);
            }
        }
        if !self.missing.has_requests() && self.log.are_heads_named_in(history) {
            self.postpone_sync();
        }
    }

    fn handle_duplicate(&mut self, message: &sds::Message, is_live: bool) {
        self.cx.stats.duplicates += 1;
        if !is_live {
            return;
        }
        // Whoever asked for this message has now been answered by somebody else.
        self.repairs.cancel(&message.id);
        // Its author may have missed every acknowledgement.
        if message.sender != self.cx.me {
            self.acks.add_pending(&mut self.cx, message);
        }
    }

    /// Takes a new message with content, whose Lamport time is `clock`.
    fn handle_content(&mut self, clock: u64, message: sds::Message, arrival: Arrival) {
        if self.log.forgotten_up_to.is_some_and(|forgotten| clock <= forgotten) {
            // The log no longer reaches back far enough to tell whether this is a duplicate.
            self.cx.stats.too_old += 1;
            self.give_up(&message.id);
            self.deliver();
            return;
        }
        if message.sender != self.cx.me {
            self.acks.add_pending(&mut self.cx, &message);
        }
        let named_at = self.named_at(&message, arrival.timestamp);
        self.admit(HeldMessage::theirs(message, arrival), named_at);
    }

    /// Starts searches for the absent messages that a sync message names. No delivery waits for
    /// those, so they take only the room that is free, and never make us give up another search.
    fn handle_sync(&mut self, message: sds::Message, timestamp: Option<Timestamp>) {
        let named_at = self.named_at(&message, timestamp);
        let room = self.cx.config.backlog.messages.saturating_sub(self.missing.len());
        let is_absent = |entry: &Entry| !self.has(&entry.id) && !self.missing.is_lost(&entry.id);
        let absent = message.history.into_iter().filter(is_absent).take(room).collect();
        self.missing.start_searches(&mut self.cx, absent, named_at);
    }

    /// The times around which to look for the absent messages that `message` names. `timestamp` is
    /// that of the Waku message which brought it.
    pub(super) fn named_at(&self, message: &sds::Message, timestamp: Option<Timestamp>) -> NamedAt {
        let made = Timestamp::default() + Duration::from_millis(message.clock.unwrap_or(0));
        let published = timestamp.unwrap_or(Timestamp::MAX).min(self.cx.now.wall);
        NamedAt { made, published }
    }

    /// Puts a message into the backlog, starts searches for the absent ones that it names, and
    /// delivers whatever is ready. If the backlog is then too full, the oldest searches are given
    /// up.
    pub(super) fn admit(&mut self, held: HeldMessage, named_at: NamedAt) {
        self.missing.remove(held.id());
        let is_resolved = |id: &MessageId| self.log.contains(id) || self.missing.is_lost(id);
        let absent = self.backlog.admit(&mut self.cx, held, is_resolved);
        self.missing.start_searches(&mut self.cx, absent, named_at);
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

    /// Reports a missing message as lost, and lets those that waited for it go on.
    pub(super) fn give_up(&mut self, id: &MessageId) {
        if let Some(Entry { id, sender, .. }) = self.missing.give_up(&mut self.cx, id) {
            self.cx.stats.lost += 1;
            self.backlog.resolve(&mut self.cx, &id);
            self.inbox.push(&mut self.cx, Item::Lost(Lost { id, sender }));
        }
    }

    /// Moves each message that waits for nothing from the backlog to the inbox and the log.
    pub(super) fn deliver(&mut self) {
        while let Some(held) = self.backlog.pop(&mut self.cx) {
            self.clock = self.clock.max(held.clock().min(MAX_CLOCK));
            self.inbox.push(&mut self.cx, Item::Message(held.to_received()));
            self.log.push(&mut self.cx, held);
        }
    }
}
