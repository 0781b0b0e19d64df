//! What a channel does with an arrival, up to where [`ordering`](super::ordering) takes over.

use waku_proto::MessageHash;
use waku_proto::sds::{self, BloomFilter, Entry, MessageId, ParticipantId};

use super::Channel;
use crate::channel::assembly::Added;
use crate::channel::boundary::{Arrival, Source};
use crate::channel::held::HeldMessage;
use crate::channel::item::{Acknowledged, Arriving, GapCause, Item};
use crate::channel::missing::NamedAt;
use crate::channel::outbox::CERTAIN_ERROR_RATE;
use crate::channel::past;
use crate::channel::pieces::{self, PieceId};
use crate::channel::settled::Reason;
use crate::channel::step::StepKind;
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
    /// It looks ephemeral, but is a part of a large message.
    Part,
    /// It has neither.
    Invalid,
}

impl Kind {
    fn of(message: &sds::Message) -> Self {
        let has_content = !message.content.is_empty();
        match message.clock {
            Some(clock) if has_content => Self::Content { clock },
            Some(_) => Self::Sync,
            None if pieces::segment_in(message).is_some() => Self::Part,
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
        self.prove_key(&arrival);
        if arrival.source == Source::EarlierRun {
            return;
        }
        let is_ours = message.sender == self.cx.me;
        let is_copy = self.has(&PieceId::of(&message.id).message);
        let is_live = !arrival.is_recovered;
        let kind = Kind::of(&message);
        if self.cx.steps.is_on() {
            self.add_step_of_arrival(&message, kind, is_copy, arrival.hash);
        }
        if !is_ours && !is_copy {
            self.handle_participant_state(&message, is_live);
        }
        match kind {
            Kind::Content { .. } if is_copy => self.handle_duplicate(&message, is_live),
            Kind::Part if is_copy => self.cx.stats.duplicates += 1,
            Kind::Content { .. } | Kind::Ephemeral | Kind::Part if !self.can_receive() => {
                self.cx.stats.refused += 1;
                let id = PieceId::of(&message.id).message;
                self.cx.steps.add(&id, || StepKind::Skipped("the channel has no room".into()));
            }
            // An unknown message under our own id is from an earlier run without storage. It is
            // delivered like any other.
            Kind::Content { clock } => self.handle_content(clock, message, arrival),
            Kind::Part => {
                let named_at = self.named_at(&message, arrival.timestamp);
                self.handle_piece(HeldMessage::theirs(&self.cx, message, arrival), named_at);
            }
            _ if !self.can_receive() => {}
            Kind::Sync => self.handle_sync(message, &arrival),
            _ if is_ours => {}
            Kind::Ephemeral => {
                let received = HeldMessage::theirs(&self.cx, message, arrival).to_received();
                self.cx.steps.add(&received.id, || StepKind::Ready);
                self.inbox.push(&mut self.cx, Item::Message(received));
            }
            Kind::Invalid => self.cx.stats.undecodable += 1,
        }
    }

    fn add_step_of_arrival(
        &mut self,
        message: &sds::Message,
        kind: Kind,
        is_copy: bool,
        hash: Option<MessageHash>,
    ) {
        let step = match kind {
            Kind::Invalid => return,
            Kind::Sync => StepKind::SyncReceived(hash),
            _ if is_copy => StepKind::Duplicate(hash),
            _ => StepKind::Received(hash),
        };
        self.cx.steps.add(&PieceId::of(&message.id).message, || step);
    }

    /// Whether there is room for an arrival. If not, leave it where it is: its content would be
    /// dropped unacknowledged.
    pub fn can_receive(&self) -> bool {
        self.cx.config.inbox.has_room(self.inbox.len(), self.inbox.bytes())
            && self.cx.records.has_room()
    }

    /// Counts a payload that could not be decrypted.
    pub fn handle_undecryptable(&mut self) {
        self.cx.stats.undecryptable += 1;
    }

    /// Whether the message is in the log or the outbox, or waits in the backlog.
    pub(super) fn has(&self, id: &MessageId) -> bool {
        self.log.contains(id) || self.backlog.get(id).is_some() || self.outbox.is_pending(id)
    }

    fn handle_duplicate(&mut self, message: &sds::Message, is_live: bool) {
        self.cx.stats.duplicates += 1;
        if !is_live {
            return;
        }
        // Whoever asked for this message has now been answered by somebody else.
        self.repairs.cancel(&message.id);
        // Its author may have missed every acknowledgement.
        self.acks.add_pending(&mut self.cx, &message.id, &message.sender);
    }

    /// Takes a new message with content, whose Lamport time is `clock`.
    fn handle_content(&mut self, clock: u64, message: sds::Message, arrival: Arrival) {
        if self.log.may_have_forgotten(clock) {
            self.handle_too_old(&message.id, past::time_of(clock), arrival.source);
            return;
        }
        // A search must not lead ever further back, into what the application does not want.
        if arrival.source == Source::Fetch
            && let Some(timestamp) = arrival.timestamp.filter(|time| *time < self.past.since)
        {
            if self.missing.remove(&message.id).is_some() {
                self.pass_over(&message.id, GapCause::BeforeStart, timestamp);
                self.deliver();
            }
            return;
        }
        let named_at = self.named_at(&message, arrival.timestamp);
        let is_head = pieces::segment_in(&message).is_some();
        let held = HeldMessage::theirs(&self.cx, message, arrival);
        if is_head {
            self.handle_piece(held, named_at);
        } else {
            self.accept(held, named_at);
        }
    }

    /// Takes a piece of a large message. Until that is whole, it counts as missing.
    pub(super) fn handle_piece(&mut self, piece: HeldMessage, named_at: NamedAt) {
        let id = PieceId::of(piece.id()).message;
        let sender = piece.message.sender.clone();
        let head = piece.message.clock.map(|_| piece.to_entry(&self.cx));
        match self.assemblies.add(&mut self.cx, piece) {
            Added::Whole(whole) => {
                let named_at = self.named_at(&whole.message, Some(named_at.published));
                return self.accept(*whole, named_at);
            }
            Added::TooLarge => return self.refuse(id, sender),
            Added::Nothing => {}
            Added::Incomplete { received } => {
                self.missing.handle_piece(&self.cx, &id);
                if self.cx.config.reports_arriving {
                    let total = pieces::count(&id);
                    let arriving = Arriving { id, sender, received, total };
                    self.inbox.push(&mut self.cx, Item::Arriving(arriving));
                }
            }
        }
        // The head leaves last, so any part that has not come by now is probably lost.
        if let Some(head) = head {
            self.search_in_free_room(alloc::vec![head], named_at);
        }
    }

    /// Takes a new and whole message.
    fn accept(&mut self, held: HeldMessage, named_at: NamedAt) {
        self.acks.add_pending(&mut self.cx, held.id(), &held.message.sender);
        self.schedule.handle_activity(&mut self.cx);
        self.admit(held, named_at);
    }

    fn handle_sync(&mut self, message: sds::Message, arrival: &Arrival) {
        for id in &message.withdrawn {
            self.to_announce.remove(id);
            if !self.has(id) {
                if self.missing.remove(id).is_some() {
                    self.cx.steps.add(id, || StepKind::Skipped("its author withdrew it".into()));
                }
                self.settle(id, Reason::Withdrawn);
            }
        }
        self.deliver();
        if message.sender == self.cx.me {
            return;
        }
        if !arrival.is_recovered {
            self.answer_sync(&message);
        }
        let named_at = self.named_at(&message, arrival.timestamp);
        let wanted = self.pass_over_unwanted(&message.history, named_at);
        self.search_in_free_room(wanted, named_at);
        self.deliver();
    }
}

/// What other participants have and lack.
impl Channel {
    /// Takes what another participant says that it has, and that it lacks. A message that is not
    /// live came from a Store. It still confirms our sends, but is too old to be answered.
    fn handle_participant_state(&mut self, message: &sds::Message, is_live: bool) {
        let sds::Message { sender, history, .. } = message;
        let filter = BloomFilter::from_bytes(&message.filter);
        self.heard_at = Some(self.cx.now.mono);
        self.outbox.handle_acks(&mut self.cx, &mut self.log, sender, history, filter.as_ref());
        if self.cx.config.reports_acknowledgements {
            let certain = filter.as_ref().filter(|it| it.false_hit_rate() <= CERTAIN_ERROR_RATE);
            for id in self.log.note_acknowledgements(&mut self.cx, sender, history, certain) {
                let acknowledged = Acknowledged { id, by: sender.clone() };
                self.inbox.push(&mut self.cx, Item::Acknowledged(acknowledged));
            }
        }
        if !is_live {
            return;
        }
        self.acks.handle_acks(sender, history, filter.as_ref());
        for Entry { id, .. } in &message.repair_requests {
            self.handle_repair_request(id, sender);
        }
        if message.clock.is_some() && self.log.are_heads_named_in(history) {
            self.schedule.handle_heads_named(&mut self.cx);
        }
    }

    fn handle_repair_request(&mut self, id: &MessageId, by: &ParticipantId) {
        self.missing.handle_request(id);
        let piece = PieceId::of(id);
        self.cx.steps.add(&piece.message, || StepKind::RepairWanted(by.clone()));
        if self.outbox.resend_now(&piece) {
            return;
        }
        let message = &piece.message;
        let held = self.log.body(message).or_else(|| self.backlog.get(message));
        if let Some(held) = held.filter(|held| held.is_sealed() || !self.settled.is_withdrawn(id)) {
            self.repairs.handle_request(&mut self.cx, id, held);
        } else if self.settled.is_withdrawn(id) {
            self.announce_withdrawal(id.clone());
        }
    }

    /// Acknowledges again what the sender has seen no acknowledgement of, and tells it of our
    /// latest messages if it does not name them.
    fn answer_sync(&mut self, message: &sds::Message) {
        let mut unacknowledged = 0;
        for entry in message.history.iter().filter(|entry| entry.wants_ack) {
            if self.has(&entry.id) {
                self.acks.add_pending(&mut self.cx, &entry.id, &message.sender);
                unacknowledged += 1;
            }
        }
        // There are probably more than it could name, and only the filter covers them all.
        if unacknowledged >= self.cx.config.history {
            self.acks.request_filter(&mut self.cx);
        }
        if !message.is_reply && !self.log.are_heads_named_in(&message.history) {
            self.schedule.answer_soon(&mut self.cx);
        }
    }
}
