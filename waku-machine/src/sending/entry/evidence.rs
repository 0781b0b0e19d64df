//! What the Stores have said of one message.

use alloc::vec::Vec;

use waku_proto::PeerId;

use crate::time::Instant;

/// A Store's last word on the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sending) enum Answer {
    /// It has the present stamp. That holds through later rounds.
    Present,
    Absent,
    Failed,
}

#[derive(Debug)]
struct Store {
    peer: PeerId,
    is_being_asked: bool,
    answer: Option<Answer>,
}

#[derive(Debug, Default)]
pub(in crate::sending) struct Evidence {
    stores: Vec<Store>,
    /// Grows each time that the message may have gone out. An absence counts only in its own round.
    round: u32,
    /// Checks in a row that have missed it in this round.
    absences: u32,
    /// Some Store has had its time to answer in this round.
    is_checked: bool,
    last_asked: Option<PeerId>,
    /// Every push was refused, but a Store that had no copy from us has it.
    pub(super) was_witnessed: bool,
    /// That Store should share no database with those nodes.
    pub(super) seems_relayed: bool,
    /// Since when we have been online, and no witness has answered.
    pub(super) unwitnessed_since: Option<Instant>,
}

impl Evidence {
    pub(in crate::sending) fn answer_of(&self, peer: &PeerId) -> Option<Answer> {
        self.store(peer)?.answer
    }

    pub(in crate::sending) fn is_asking(&self, peer: &PeerId) -> bool {
        self.store(peer).is_some_and(|store| store.is_being_asked)
    }

    pub(in crate::sending) fn was_asked_last(&self, peer: &PeerId) -> bool {
        self.last_asked == Some(*peer)
    }

    /// How many Stores have given this answer.
    pub(in crate::sending) fn count(&self, answer: Answer) -> usize {
        self.stores.iter().filter(|store| store.answer == Some(answer)).count()
    }

    pub(in crate::sending) fn is_stored(&self) -> bool {
        self.count(Answer::Present) > 0
    }

    pub(super) fn awaits_an_answer(&self) -> bool {
        self.stores.iter().any(|store| store.is_being_asked)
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

    /// The message may have gone out again, so earlier misses no longer count.
    pub(super) fn start_round(&mut self) {
        self.round = self.round.wrapping_add(1);
        self.absences = 0;
        self.is_checked = false;
        for store in &mut self.stores {
            store.answer = store.answer.filter(|answer| *answer == Answer::Present);
        }
    }

    /// Lets the message go out again without a further check.
    pub(super) fn skip_check(&mut self) {
        self.is_checked = true;
    }

    /// No Store can have a stamp that has not gone out.
    pub(super) fn handle_new_stamp(&mut self) {
        self.start_round();
        self.stores.iter_mut().for_each(|store| store.answer = None);
        self.skip_check();
    }

    pub(super) fn handle_asked(&mut self, peer: PeerId) {
        self.last_asked = Some(peer);
        self.store_mut(peer).is_being_asked = true;
    }

    /// The request to `peer` is over, whether or not its answer counts.
    pub(in crate::sending) fn handle_request_ended(&mut self, peer: PeerId) {
        self.store_mut(peer).is_being_asked = false;
    }

    pub(super) fn record(&mut self, peer: PeerId, answer: Answer) {
        let store = self.store_mut(peer);
        if answer != Answer::Failed || store.answer.is_none() {
            store.answer = Some(answer);
        }
        self.is_checked = true;
        match answer {
            Answer::Present => self.absences = 0,
            Answer::Absent => {
                self.absences += 1;
                self.unwitnessed_since = None;
            }
            Answer::Failed => {}
        }
    }

    fn store(&self, peer: &PeerId) -> Option<&Store> {
        self.stores.iter().find(|store| store.peer == *peer)
    }

    fn store_mut(&mut self, peer: PeerId) -> &mut Store {
        let index = self.stores.iter().position(|store| store.peer == peer).unwrap_or_else(|| {
            self.stores.push(Store { peer, is_being_asked: false, answer: None });
            self.stores.len() - 1
        });
        &mut self.stores[index]
    }
}
