//! Checks that each send in the room ends exactly once, and that what is said of it is true.

use waku_machine::channel::{MessageId, Outcome, ParticipantId, Progress};
use waku_machine::proto::Bytes;

use super::{Ephemeral, Message, RoomOracle, message_of, piece_count};
use crate::oracle::{CheckResult, View, ensure, fail};

/// What has been reported of one send.
#[derive(Debug, Default)]
pub(super) struct SendState {
    /// Its channel owes it an outcome.
    pub(super) is_pending: bool,
    is_durable: bool,
    pub(super) is_sent: bool,
    is_stored: bool,
    /// It has had an outcome that did not say that it was kept.
    has_ended: bool,
    is_kept: bool,
    /// Its outcome has said that it has not gone out.
    pub(super) is_denied: bool,
    /// Its author has announced its withdrawal, or it had left the log at a crash that came before its
    /// outcome.
    pub(super) was_being_withdrawn: bool,
    /// Its author has crashed since the send was made or last taken up.
    has_crashed: bool,
    pub(super) is_forgotten: bool,
}

impl RoomOracle {
    /// The channel has queued a message, when its log held `log`.
    pub(crate) fn sent(
        &mut self,
        view: View,
        id: MessageId,
        content: Bytes,
        mut log: Vec<MessageId>,
    ) -> CheckResult {
        let author = self.me(view).clone();
        if piece_count(&id) == 1 {
            self.check_outbox_had_room(view)?;
            // Exception: a small message does not wait for a large one that has not left.
            log.retain(|id| {
                let is_unsent = |it: &Message| it.author == author && !it.state.is_sent;
                piece_count(id) == 1 || !self.messages.get(id).is_some_and(is_unsent)
            });
        }
        let message = Message {
            author,
            content,
            key: self.member(view).current_key(),
            written_at: view.wall,
            clock: None,
            earlier: log.into_iter().collect(),
            named: Vec::new(),
            pieces: Default::default(),
            state: SendState { is_pending: true, ..SendState::default() },
        };
        let replaced = self.messages.insert(id, message);
        ensure!(replaced.is_none(), ChannelOutcome, "gave one id to two messages");
        Ok(())
    }

    pub(crate) fn sent_ephemeral(&mut self, view: View, content: Bytes) {
        let author = self.me(view).clone();
        self.ephemerals.insert(content, Ephemeral { author, key: self.member(view).current_key() });
    }

    fn check_outbox_had_room(&self, view: View) -> CheckResult {
        let takes_room = |(id, message): &(&MessageId, &Message)| {
            let Message { author, state, .. } = message;
            author == self.me(view) && state.is_pending && !state.is_stored && piece_count(id) == 1
        };
        let held = self.messages.iter().filter(takes_room).count();
        let capacity = self.member(view).membership.capacity();
        ensure!(held < capacity, Bounded, "took a send while its channel held {held}");
        Ok(())
    }

    pub(crate) fn progress(&mut self, id: &MessageId, progress: &Progress) -> CheckResult {
        let Some(message) = self.messages.get_mut(id) else {
            fail!(ChannelOutcome, "reported {progress:?} for a message that was never sent");
        };
        ensure!(
            message.state.is_pending,
            ChannelOutcome,
            "reported {progress:?} for {message} late"
        );
        let state = &mut message.state;
        match progress {
            Progress::Durable => state.is_durable = true,
            Progress::Sent { .. } => state.is_sent = true,
            Progress::Stored => state.is_stored = true,
            Progress::Kept => state.is_kept = true,
            Progress::Done(outcome) => {
                state.is_pending = false;
                state.has_ended = !state.is_kept;
                match outcome {
                    Outcome::Confirmed { by, .. } => {
                        state.is_sent = true;
                        self.check_acknowledgement(id, by)?;
                    }
                    Outcome::Failed(failure) if !failure.may_have_gone_out() => {
                        state.is_denied = true;
                        self.check_denial(id)?;
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The author of `id` has been told that `by` has it.
    pub(super) fn check_acknowledgement(
        &mut self,
        id: &MessageId,
        by: &ParticipantId,
    ) -> CheckResult {
        let (Some(message), Some(other)) = (self.messages.get(id), self.participants.get_mut(by))
        else {
            fail!(
                ChannelOutcome,
                "reported an acknowledgement of {id} by {by}, of which one is unknown"
            );
        };
        let pieces = other.opened.iter().filter(|piece| message_of(piece) == *id).count();
        let is_true = *by != message.author && pieces == piece_count(id);
        ensure!(is_true, ChannelOutcome, "said that {by} has {message}, which it never got");
        other.acknowledged.insert(id.clone());
        Ok(())
    }

    fn check_denial(&mut self, id: &MessageId) -> CheckResult {
        self.count("channel_withdrawals");
        let is_delivered = self.participants.values().any(|it| it.delivered.contains(id));
        ensure!(!is_delivered, Withdrawn, "denied that {} went out", self.messages[id]);
        Ok(())
    }

    /// The process has ended, and the disk has all that its channel has kept.
    pub(super) fn note_clean_exit(&mut self, view: View) {
        let Some(identities) = self.identities.get(&view.client) else { return };
        for message in self.messages.values_mut().filter(|it| identities.contains(&it.author)) {
            // What an earlier process has kept may have been lost in its crash.
            message.state.is_durable |= message.state.is_kept && !message.state.has_crashed;
        }
    }

    /// `log` is what the channel's log held at the crash, if the client was in the room.
    pub(super) fn note_crash(&mut self, view: View, log: Option<Vec<MessageId>>) {
        let Some(identities) = self.identities.get(&view.client) else { return };
        for (id, message) in &mut self.messages {
            if identities.contains(&message.author) {
                let state = &mut message.state;
                let is_logged = log.as_ref().is_some_and(|log| log.contains(id));
                state.was_being_withdrawn |= state.is_pending && !is_logged;
                state.is_pending = false;
                state.has_crashed = true;
            }
        }
    }

    /// The client has joined as `me`, and has taken up the `resumed` sends.
    pub(super) fn check_resumed(
        &mut self,
        view: View,
        me: &ParticipantId,
        resumed: &[MessageId],
    ) -> CheckResult {
        let identities = &self.identities[&view.client];
        for (id, message) in &mut self.messages {
            if !identities.contains(&message.author) {
                continue;
            }
            let state = &message.state;
            let is_resumed = resumed.contains(id);
            if is_resumed {
                // Exception: storage may not have had an outcome at a crash, or before forgetting.
                let may_be_resumed = message.author == *me && (state.is_kept || state.has_crashed);
                ensure!(may_be_resumed, ChannelOutcome, "took up {message}, which had ended");
                ensure!(!state.is_denied, Withdrawn, "took up {message}, which it had withdrawn");
            } else {
                let is_saved = state.is_durable || state.is_kept && !state.has_crashed;
                // Exception: a withdrawal is reported only once it is saved, and a crash can come
                // between the two.
                let is_over = state.has_ended || state.is_forgotten || state.was_being_withdrawn;
                ensure!(!is_saved || is_over, ChannelOutcome, "lost the durable send {message}");
            }
            let state = &mut message.state;
            if is_resumed {
                *self.paths.entry("channel_resumed_sends").or_default() += 1;
                // A join in the same process takes up sends that the disk may not have yet.
                let is_durable = state.is_durable || state.has_crashed;
                let (is_sent, is_stored) = (state.is_sent, state.is_stored);
                *state = SendState { is_sent, is_stored, ..SendState::default() };
                state.is_pending = true;
                state.is_durable = is_durable;
            } else if !state.is_pending {
                state.has_ended = true;
                state.is_kept = false;
            }
        }
        Ok(())
    }
}
