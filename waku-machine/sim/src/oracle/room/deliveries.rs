//! Checks that a member of the room is given what was sent: whole, once, and in causal order.

use std::time::Duration;

use waku_machine::channel::{Item, MessageId, Received};
use waku_machine::proto::Timestamp;

use super::{Message, Participant, RoomOracle, piece_count};
use crate::ledger::excerpt;
use crate::oracle::{CheckResult, View, ensure, fail};

impl RoomOracle {
    /// The application has read an item, and acknowledges it at once.
    pub(crate) fn yielded(&mut self, view: View, item: &Item) -> CheckResult {
        match item {
            Item::Message(received) if received.is_ephemeral() => {
                let sent = self.ephemerals.get(received.content());
                let is_genuine = sent.is_some_and(|sent| sent.author == *received.sender());
                let name = excerpt(received.content());
                ensure!(is_genuine, ChannelGenuine, "delivered {name}, which was not sent so");
                let is_new = self.member_mut(view).delivered.insert(received.id().clone());
                ensure!(is_new, ChannelOnce, "delivered the ephemeral {name} twice");
            }
            Item::Message(received) => self.check_delivery(view, received)?,
            Item::Lost(lost) => {
                let is_known = self.messages.contains_key(&lost.id);
                ensure!(is_known, ChannelGenuine, "reported the loss of what nobody has sent");
                self.member_mut(view).lost.insert(lost.id.clone());
                self.count("channel_losses");
            }
            Item::Gap(gap) => {
                self.member_mut(view).gaps.push(gap.clone());
                self.count("channel_gaps");
            }
            Item::Acknowledged(it) => self.check_acknowledgement(&it.id, &it.by)?,
            _ => {}
        }
        Ok(())
    }

    fn check_delivery(&mut self, view: View, received: &Received) -> CheckResult {
        let id = received.id();
        let is_as_sent =
            |it: &&Message| it.content == received.content() && it.author == *received.sender();
        let Some(message) = self.messages.get(id).filter(is_as_sent) else {
            fail!(
                ChannelGenuine,
                "delivered {}, which was not sent so",
                excerpt(received.content())
            );
        };
        ensure!(!message.state.is_denied, Withdrawn, "delivered {message}, which was withdrawn");
        let member = self.member(view);
        let is_new = !member.delivered.contains(id) && message.author != *self.me(view);
        // Exception: what the application had acknowledged, but the disk did not know yet.
        let may_repeat = member.may_repeat.contains(id);
        ensure!(is_new || may_repeat, ChannelOnce, "delivered {message} twice");
        if is_new {
            self.check_order(view, message)?;
        }

        let member = self.member_mut(view);
        member.delivered.insert(id.clone());
        member.may_repeat.remove(id);
        member.unsaved.push(id.clone());
        self.count("channel_deliveries");
        if piece_count(id) > 1 {
            self.count("channel_large_deliveries");
        }
        Ok(())
    }

    fn check_order(&self, view: View, message: &Message) -> CheckResult {
        let member = self.member(view);
        for id in message.earlier.difference(&member.delivered) {
            let Some(earlier) = self.messages.get(id) else { continue };
            if earlier.author == *self.me(view) || self.is_passed_over(view, id, earlier) {
                continue;
            }
            // Exception: a history names only the latest messages. Nobody can know of an older one
            // if the message that names it has been passed over.
            let hides_it = |(other_id, other): (&MessageId, &Message)| {
                other.earlier.contains(id) && self.is_passed_over(view, other_id, other)
            };
            let is_hidden = !message.named.contains(id) && self.messages.iter().any(hides_it);
            ensure!(is_hidden, CausalOrder, "delivered {message} before {earlier}");
        }
        Ok(())
    }

    /// Whether the member may go on without a message.
    fn is_passed_over(&self, view: View, id: &MessageId, message: &Message) -> bool {
        let is_withdrawn = message.state.is_denied || message.state.was_being_withdrawn;
        is_withdrawn || self.member(view).has_reported(view, id, message)
    }
}

impl Participant {
    /// Whether the application has been told that the message is lost, or of a gap that covers it.
    pub(super) fn has_reported(&self, view: View, id: &MessageId, message: &Message) -> bool {
        let is_in_gap =
            |time: Timestamp| self.gaps.iter().any(|gap| (gap.start..=gap.end).contains(&time));
        self.lost.contains(id) || !self.gaps.is_empty() && message.times(view).any(is_in_gap)
    }
}

impl Message {
    /// Every time that a receiver may take for that of the message: when it was written, its Lamport
    /// time, and the timestamps of its copies.
    pub(super) fn times(&self, view: View) -> impl Iterator<Item = Timestamp> {
        let lamport = self.clock.map(|clock| Timestamp::default() + Duration::from_millis(clock));
        let copies = view.ledger().copies().iter();
        let copies =
            copies.filter(|copy| self.pieces.values().any(|it| it == copy.message.payload()));
        [self.written_at].into_iter().chain(lamport).chain(copies.map(|copy| copy.timestamp()))
    }
}
