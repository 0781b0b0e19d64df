//! Gives out the message ids of an RLN member, each only once.
//!
//! An id is counted as used, and storage is told so, before it is given out. A crash can therefore
//! waste an id, but never repeat one. A proof under an id may be in a recording or at a node even
//! if the message never went out, so no id is ever taken back.

use alloc::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waku_proto::{Timestamp, WakuMessage};

use crate::journal::{Journal, SavePoint};
use crate::rln::{Allowance, Quota};
use crate::saved::{Changes, Key, SavedIds};
use crate::time::{Instant, Now};
use crate::used_ids::UsedIds;

/// The answer to a message that needs an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// It may use this id.
    Granted(u32),
    /// An id is on its way to storage. Ask again when that has saved it.
    Saving,
    /// The epoch has no id left.
    Spent,
}

/// An id that counts as used, and that no message has yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Reservation {
    id: u32,
    durable_at: SavePoint,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct MessageIds {
    allowance: Allowance,
    used: UsedIds,
    /// The last epoch in which the member may have sent before `used` was begun.
    unrecorded_through: u64,
    /// When this run started, if it found no record.
    started_without_record: Option<Instant>,
    /// At most one for each epoch.
    reservations: BTreeMap<u64, Reservation>,
    /// Its only key is the member. It is `None` without storage.
    journal: Option<Journal<u64, ()>>,
}

impl MessageIds {
    pub(super) fn new(
        now: Now,
        allowance: Allowance,
        has_storage: bool,
        saved: Option<SavedIds>,
    ) -> Self {
        let started_without_record = saved.is_none().then_some(now.mono);
        let SavedIds { mut used, mut unrecorded_through } = saved.unwrap_or_else(|| SavedIds {
            used: UsedIds::default(),
            unrecorded_through: last_epoch_before(&allowance, now.wall),
        });
        // The record is then complete, so later runs need not be told again.
        if allowance.assumes_unused {
            unrecorded_through = 0;
        }
        for (epoch, count) in &allowance.used {
            used.raise(*epoch, *count);
        }
        let mut journal = has_storage.then(Journal::default);
        // The record is begun at once, so that the next run need not start the wait again.
        if let Some(journal) = &mut journal
            && started_without_record.is_some()
        {
            journal.put(allowance.member, ());
        }
        let reservations = BTreeMap::new();
        Self { allowance, used, unrecorded_through, started_without_record, reservations, journal }
    }

    pub(super) fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    /// Asks for an id for a message with this `timestamp`.
    pub(super) fn claim(&mut self, now: Now, timestamp: Timestamp) -> Claim {
        let epoch = self.allowance.epoch_of(timestamp);
        if self.left_in(now, epoch) == 0 {
            return Claim::Spent;
        }
        let reservation = match self.reservations.get(&epoch) {
            Some(reservation) => *reservation,
            None => self.reserve(now, epoch),
        };
        if self.journal.as_ref().is_some_and(|it| !it.has_saved(reservation.durable_at)) {
            return Claim::Saving;
        }
        self.reservations.remove(&epoch);
        Claim::Granted(reservation.id)
    }

    fn reserve(&mut self, now: Now, epoch: u64) -> Reservation {
        let id = self.used.count(epoch);
        self.used.raise(epoch, id + 1);
        let durable_at = self.journal.as_mut().map_or_else(SavePoint::default, |journal| {
            journal.put(self.allowance.member, ());
            journal.save_point()
        });
        let reservation = Reservation { id, durable_at };
        // Messages may be waiting in every epoch that nodes would still accept.
        let first = self.allowance.epoch_of(now.wall - WakuMessage::STAMP_TOLERANCE);
        let last = self.allowance.epoch_of(now.wall + WakuMessage::STAMP_TOLERANCE);
        self.reservations.retain(|other, _| (first..=last).contains(other));
        self.reservations.insert(epoch, reservation);
        reservation
    }

    pub(super) fn quota(&self, now: Now) -> Quota {
        let epoch = self.allowance.epoch_of(now.wall);
        let last_closed = self.last_unsafe_epoch(now).unwrap_or(0).max(epoch);
        Quota {
            limit: self.allowance.limit,
            left: self.left_in(now, epoch),
            renewed_in: self.allowance.end_of(last_closed).since(now.wall),
        }
    }

    /// Whether the present epoch is closed because nobody knows which of its ids are used.
    pub(super) fn is_waiting_for_fresh_epoch(&self, now: Now) -> bool {
        Some(self.allowance.epoch_of(now.wall)) <= self.last_unsafe_epoch(now)
    }

    fn left_in(&self, now: Now, epoch: u64) -> u32 {
        if Some(epoch) <= self.last_unsafe_epoch(now) {
            return 0;
        }
        let unused = self.allowance.limit.saturating_sub(self.used.count(epoch));
        unused + u32::from(self.reservations.contains_key(&epoch))
    }

    /// The last epoch in which the member may have used ids that we do not know of.
    fn last_unsafe_epoch(&self, now: Now) -> Option<u64> {
        if self.allowance.assumes_unused {
            return None;
        }
        // If the clock has been put forward since the start, this run began later than we thought.
        let by_present_clock = self.started_without_record.map_or(0, |started| {
            last_epoch_before(&self.allowance, now.wall - now.mono.since(started))
        });
        Some(self.unrecorded_through.max(by_present_clock))
    }

    /// Adds the record to a new batch, if it has changed.
    pub(super) fn save(&mut self, changes: &mut Changes) {
        let Some(journal) = &mut self.journal else { return };
        for member in journal.take_batch().into_keys() {
            changes.put(Key::Ids(member), self.record().encode());
        }
    }

    fn record(&self) -> SavedIds {
        SavedIds { used: self.used.clone(), unrecorded_through: self.unrecorded_through }
    }

    pub(super) fn handle_saved(&mut self) {
        if let Some(journal) = &mut self.journal {
            journal.handle_saved();
        }
    }
}

/// The last epoch in which a run that had ended by `time` can have sent. Its timestamps may have
/// been as far ahead as nodes allow.
fn last_epoch_before(allowance: &Allowance, time: Timestamp) -> u64 {
    allowance.epoch_of(time + WakuMessage::STAMP_TOLERANCE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    /// A moment that is `wall` seconds after the start of epoch 10.
    fn clocks(mono: u64, wall: u64) -> Now {
        Now::new(at(mono), Timestamp::default() + secs(1000 + wall))
    }

    fn two_in_100_s() -> Allowance {
        Allowance::new(7, 2, 100)
    }

    fn without_storage(now: Now, allowance: Allowance) -> MessageIds {
        MessageIds::new(now, allowance, false, None)
    }

    fn claim(ids: &mut MessageIds, now: Now) -> Claim {
        ids.claim(now, now.wall)
    }

    #[test]
    fn id_is_given_out_only_once_storage_has_it() {
        let now = clocks(0, 0);
        let mut ids = MessageIds::new(now, two_in_100_s().assume_unused(true), true, None);
        ids.save(&mut Changes::default());

        assert_eq!(claim(&mut ids, now), Claim::Saving);
        ids.handle_saved();
        assert_eq!(claim(&mut ids, now), Claim::Saving, "that batch was made before the claim");
        assert_eq!(ids.quota(now).left, 2);

        ids.save(&mut Changes::default());
        ids.handle_saved();
        assert_eq!(claim(&mut ids, now), Claim::Granted(0));
        assert_eq!(ids.quota(now).left, 1);
    }

    #[test]
    fn messages_of_several_epochs_wait_for_storage_without_wasting_an_id() {
        let now = clocks(0, 0);
        let short_epochs = Allowance::new(7, 20, 5).assume_unused(true);
        let mut ids = MessageIds::new(now, short_epochs, true, None);
        let timestamps = [now.wall - secs(15), now.wall];
        assert_eq!(timestamps.map(|it| ids.claim(now, it)), [Claim::Saving; 2]);

        ids.save(&mut Changes::default());
        ids.handle_saved();

        assert_eq!(timestamps.map(|it| ids.claim(now, it)), [Claim::Granted(0); 2]);
    }

    #[test]
    fn clock_that_steps_back_goes_on_where_that_epoch_was_left() {
        let mut ids = without_storage(clocks(0, 0), two_in_100_s().assume_unused(true));

        assert_eq!(claim(&mut ids, clocks(0, 0)), Claim::Granted(0));
        assert_eq!(claim(&mut ids, clocks(1, 5000)), Claim::Granted(0));
        assert_eq!(claim(&mut ids, clocks(2, 2)), Claim::Granted(1));
        assert_eq!(claim(&mut ids, clocks(3, 3)), Claim::Spent);
        assert_eq!(claim(&mut ids, clocks(100, 100)), Claim::Granted(0));
    }

    #[test]
    fn without_a_record_the_first_epoch_is_one_that_no_earlier_run_can_have_reached() {
        for (start, wait) in [(79, 21), (80, 120)] {
            let mut ids = without_storage(clocks(0, start), two_in_100_s());

            assert_eq!(ids.quota(clocks(0, start)).renewed_in, secs(wait));
            assert_eq!(claim(&mut ids, clocks(wait - 1, start + wait - 1)), Claim::Spent);
            assert_eq!(claim(&mut ids, clocks(wait, start + wait)), Claim::Granted(0));
        }
    }

    #[test]
    fn setting_the_clock_does_not_shorten_the_wait_for_a_fresh_epoch() {
        let mut ids = without_storage(clocks(0, 500), two_in_100_s());

        assert_eq!(claim(&mut ids, clocks(1, 950)), Claim::Spent);
        assert_eq!(claim(&mut ids, clocks(200, 550)), Claim::Spent);
        assert_eq!(claim(&mut ids, clocks(250, 600)), Claim::Granted(0));
    }

    #[test]
    fn next_run_goes_on_from_the_record_and_waits_only_if_this_one_had_to() {
        for (assumes_unused, expected) in [(true, 1), (false, 0)] {
            let now = clocks(0, 0);
            let allowance = two_in_100_s().assume_unused(assumes_unused);
            let mut ids = MessageIds::new(now, allowance, true, None);
            claim(&mut ids, now);

            let next_run = MessageIds::new(now, two_in_100_s(), true, Some(ids.record()));

            assert_eq!(next_run.quota(now).left, expected);
        }
    }

    #[test]
    fn ids_that_the_application_knows_of_are_skipped() {
        let allowance = two_in_100_s().assume_unused(true).already_used(10, 1);
        let mut ids = without_storage(clocks(0, 0), allowance);

        assert_eq!(claim(&mut ids, clocks(0, 0)), Claim::Granted(1));
    }
}
