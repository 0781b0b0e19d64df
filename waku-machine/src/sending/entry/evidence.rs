//! What the Stores have said of one message.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::PeerId;

use crate::time::Instant;

/// A Store's latest answer about the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::sending) enum Answer {
    /// It has the message under its present timestamp. This answer outlasts the round.
    Present,
    /// It did not have the message when it was asked in this round.
    Absent,
    /// It was asked in this round, and gave no usable answer.
    Failed,
}

/// A Store that has been asked for the message.
#[derive(Debug, Serialize, Deserialize)]
struct AskedStore {
    peer: PeerId,
    /// A request to it is queued or in flight.
    is_being_asked: bool,
    answer: Option<Answer>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::sending) struct Evidence {
    stores: Vec<AskedStore>,
    /// Grows each time that the message may have gone out. An absence counts only in its own round.
    round: u32,
    /// How many checks in a row have found the message absent in this round.
    absences: u32,
    /// Some Store has answered in this round, or has had its time to.
    is_checked: bool,
    last_asked: Option<PeerId>,
    /// Every node refused the message, but a Store that had no copy from us has it.
    was_witnessed: bool,
    /// In addition, a shared database is unlikely to explain that.
    seems_relayed: bool,
    /// Since when we have been online and waiting for the answer of a witness.
    waiting_for_witness_since: Option<Instant>,
}

/// What is known.
impl Evidence {
    pub(in crate::sending) fn answer_of(&self, store: &PeerId) -> Option<Answer> {
        self.store(store)?.answer
    }

    /// How many Stores have this as their latest answer.
    pub(in crate::sending) fn count(&self, answer: Answer) -> usize {
        self.stores.iter().filter(|store| store.answer == Some(answer)).count()
    }

    /// Whether any Store has the message, be it a witness or not.
    pub(super) fn is_stored(&self) -> bool {
        self.count(Answer::Present) > 0
    }

    pub(in crate::sending) fn is_asking(&self, store: &PeerId) -> bool {
        self.store(store).is_some_and(|store| store.is_being_asked)
    }

    pub(super) fn is_asking_any(&self) -> bool {
        self.stores.iter().any(|store| store.is_being_asked)
    }

    pub(in crate::sending) fn was_asked_last(&self, store: &PeerId) -> bool {
        self.last_asked == Some(*store)
    }

    pub(super) fn round(&self) -> u32 {
        self.round
    }

    pub(super) fn absences(&self) -> u32 {
        self.absences
    }

    pub(super) fn is_checked(&self) -> bool {
        self.is_checked
    }

    pub(super) fn was_witnessed(&self) -> bool {
        self.was_witnessed
    }

    pub(super) fn seems_relayed(&self) -> bool {
        self.seems_relayed
    }

    fn store(&self, peer: &PeerId) -> Option<&AskedStore> {
        self.stores.iter().find(|store| store.peer == *peer)
    }
}

/// What changes it.
impl Evidence {
    /// The message may have gone out again, so earlier absences and failures no longer count.
    pub(super) fn start_round(&mut self) {
        self.round = self.round.wrapping_add(1);
        self.absences = 0;
        self.is_checked = false;
        for store in &mut self.stores {
            if store.answer != Some(Answer::Present) {
                store.answer = None;
            }
        }
    }

    /// Lets the message go out again without a further check.
    pub(super) fn skip_check(&mut self) {
        self.is_checked = true;
    }

    /// Forgets every answer. No Store can have a timestamp that has not gone out, so none is asked.
    pub(super) fn handle_new_timestamp(&mut self) {
        self.start_round();
        for store in &mut self.stores {
            store.answer = None;
        }
        self.skip_check();
    }

    pub(super) fn handle_asked(&mut self, store: PeerId) {
        self.last_asked = Some(store);
        self.store_mut(store).is_being_asked = true;
    }

    /// The request to `store` is over, whether or not its answer still counts.
    pub(in crate::sending) fn handle_request_ended(&mut self, store: PeerId) {
        self.store_mut(store).is_being_asked = false;
    }

    /// Records an answer. A failure does not replace what the same Store has said before.
    pub(super) fn record(&mut self, store: PeerId, answer: Answer) {
        let store = self.store_mut(store);
        if answer != Answer::Failed || store.answer.is_none() {
            store.answer = Some(answer);
        }
        self.is_checked = true;
        match answer {
            Answer::Present => self.absences = 0,
            Answer::Absent => {
                self.absences += 1;
                self.restart_witness_timeout();
            }
            Answer::Failed => {}
        }
    }

    /// A witness has the message, though every node refused it. The witness may share a database
    /// with one of those nodes. So it takes a Store that `is_far` from them, or a second Store, to
    /// suggest that the message was relayed.
    pub(super) fn handle_witness_after_refusals(&mut self, is_far: bool) {
        self.was_witnessed = true;
        if is_far || self.count(Answer::Present) >= 2 {
            self.seems_relayed = true;
        }
    }

    /// A node that relays other messages keeps refusing this one. So if a witness has had it, a shared
    /// database is not the only reason.
    pub(super) fn handle_refused_as_duplicate(&mut self) {
        self.seems_relayed |= self.was_witnessed;
    }

    /// Starts the wait for a witness unless it is running, and returns when it started.
    pub(super) fn start_witness_timeout(&mut self, now: Instant) -> Instant {
        let since = self.waiting_for_witness_since.unwrap_or(now);
        self.waiting_for_witness_since = Some(since);
        since
    }

    /// Makes the wait for a witness start again from the next check that brings no answer.
    pub(super) fn restart_witness_timeout(&mut self) {
        self.waiting_for_witness_since = None;
    }

    /// The record of `peer`, which is begun if there is none.
    fn store_mut(&mut self, peer: PeerId) -> &mut AskedStore {
        let known = self.stores.iter().position(|store| store.peer == peer);
        let index = known.unwrap_or(self.stores.len());
        if known.is_none() {
            self.stores.push(AskedStore { peer, is_being_asked: false, answer: None });
        }
        &mut self.stores[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::peer;

    #[test]
    fn presence_outlasts_a_round_and_a_failure_but_not_a_new_timestamp() {
        let mut evidence = Evidence::default();
        evidence.record(peer(1), Answer::Present);
        evidence.record(peer(1), Answer::Failed);
        evidence.record(peer(2), Answer::Absent);

        evidence.start_round();
        assert_eq!(evidence.answer_of(&peer(1)), Some(Answer::Present));
        assert_eq!(evidence.answer_of(&peer(2)), None);

        evidence.handle_new_timestamp();
        assert!(!evidence.is_stored());
    }
}
