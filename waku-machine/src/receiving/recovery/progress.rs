//! Decides how far a task has come, how long it waits for its Stores, and how it ends.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;

use waku_proto::Timestamp;

use super::member::Reason;
use super::reader::Reader;
use super::stores::Stores;

/// How long a task waits without progress for the first Store to answer in full. That leaves time
/// for two requests to time out. Like the timeouts below, it runs only while we are online.
const FIRST_STORE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long it waits for further Stores once one has answered in full.
const FURTHER_STORE_TIMEOUT: Duration = Duration::from_secs(30);
/// In a short sync that wait is cut to this fraction of the sync's time. A pause restarts the timeouts,
/// so a Store that is down would otherwise keep every sync from finishing.
const SHORT_SYNC_DIVISOR: u32 = 3;
/// A 429 is an answer, so a further Store that gives it is waited for longer. Under a limit by the
/// minute, nwaku refills a peer's bucket every three minutes.
const FURTHER_RATE_LIMITED_TIMEOUT: Duration = Duration::from_secs(200);
/// The same for the first Store, which leaves time for three such refills.
const FIRST_RATE_LIMITED_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a further Store is waited for that has listed messages which we lack. That leaves time
/// to dial it again after a few minutes without a connection.
const LISTED_MESSAGES_TIMEOUT: Duration = Duration::from_secs(200);

/// How a task has ended. In each case, listed messages that we still lack are reported as a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// At least one Store has been read to its end, and no other is known to have more.
    Complete,
    /// One Store has been read to its end, but a rate limit, an interruption or a later fetch has kept us
    /// from finishing another. The next comparison asks for the rest.
    CutShort,
    /// No Store has been read to its end. A suspected gap is reported, and the next comparison asks
    /// for the range again.
    Unanswered,
}

/// The state of one task's readers at one moment.
#[derive(Debug)]
pub(super) struct Progress<'a, S> {
    pub(super) readers: &'a [Reader],
    pub(super) stores: &'a S,
    pub(super) reason: Reason,
    /// How many Stores should be read to their end.
    pub(super) wanted: usize,
    /// A reader that has passed this timestamp is done.
    pub(super) end: Timestamp,
    /// How much time the short sync has that is under way, if one is.
    pub(super) short_sync: Option<Duration>,
    /// Whether one of its feeds has so many fetches that no further one can begin. Each pause begins one
    /// and restarts the timeouts of the others, so a Store that is down would let them pile up.
    pub(super) must_make_room: bool,
}

impl<S: Stores> Progress<'_, S> {
    /// How long the task may go without progress before it gives up on the remaining Stores.
    pub(super) fn timeout(&self) -> Duration {
        // A routine comparison does not wait for a limit, unless it knows of messages behind it.
        let has_gap_behind_limit = self.reason == Reason::SuspectedGap
            && self.readers.iter().any(|reader| self.is_held_up_by_limit(reader));
        let waits_for_limit = has_gap_behind_limit || self.awaits_listed_messages();

        if waits_for_limit && self.is_answered() {
            FURTHER_RATE_LIMITED_TIMEOUT
        } else if waits_for_limit {
            FIRST_RATE_LIMITED_TIMEOUT
        } else if self.is_answered() && self.has_messages_to_collect() {
            LISTED_MESSAGES_TIMEOUT
        } else if self.is_answered() {
            let in_short_sync = self.short_sync.map(|limit| limit / SHORT_SYNC_DIVISOR);
            FURTHER_STORE_TIMEOUT.min(in_short_sync.unwrap_or(Duration::MAX))
        } else {
            FIRST_STORE_TIMEOUT
        }
    }

    /// How the task ends, or `None` if it goes on. `waited` is the time since its last progress.
    /// An answer that is on its way is always waited for, since it may list what no other Store has.
    pub(super) fn ending(&self, waited: Duration) -> Option<Ending> {
        let wants_more = waited < self.timeout() && !self.has_read_enough();
        if wants_more || self.readers.iter().any(Reader::is_asking) {
            None
        } else if !self.is_answered() {
            Some(Ending::Unanswered)
        } else if self.readers.iter().any(|reader| self.is_cut_short(reader))
            || (self.must_make_room && !self.has_read_wanted_stores())
        {
            Some(Ending::CutShort)
        } else {
            Some(Ending::Complete)
        }
    }

    /// Whether some Store has been read to its end.
    fn is_answered(&self) -> bool {
        self.readers.iter().any(|reader| reader.is_done(self.end))
    }

    fn has_read_wanted_stores(&self) -> bool {
        let done = self.readers.iter().filter(|reader| reader.is_done(self.end));
        // A Store that has left the shard is no longer among those wanted, so it stands in for
        // none.
        let counted = done.filter(|reader| self.stores.candidates().any(|it| it == reader.peer()));
        counted.count() >= self.wanted
    }

    fn has_read_enough(&self) -> bool {
        (self.has_read_wanted_stores() || (self.must_make_room && self.is_answered()))
            && !self.awaits_listed_messages()
            && !self.has_messages_to_collect()
            && !self.readers.iter().any(|reader| self.may_hand_over_on_retry(reader))
    }

    /// Whether only a rate limit keeps us from messages that a Store has listed. These are worth
    /// waiting for, since the next comparison may ask other Stores, which need not have them.
    fn awaits_listed_messages(&self) -> bool {
        self.readers.iter().any(|reader| reader.is_in_page() && self.is_held_up_by_limit(reader))
    }

    /// Whether some Store has listed messages that we lack, and is expected to hand them over.
    fn has_messages_to_collect(&self) -> bool {
        self.readers.iter().any(|reader| self.owes_messages(reader))
    }

    /// Whether this Store has listed messages that we lack, and has neither failed since nor left
    /// the shard. It may have lost its connection, as while a full subscription kept us from asking.
    fn owes_messages(&self, reader: &Reader) -> bool {
        let is_candidate = self.stores.candidates().any(|peer| peer == reader.peer());
        reader.has_listed_unknown_messages() && is_candidate
    }

    /// Whether this Store has listed messages that we lack, and is there to be asked for them again.
    fn may_hand_over_on_retry(&self, reader: &Reader) -> bool {
        reader.listed().lacks_any() && self.stores.is_connected(reader.peer())
    }

    /// Whether a Store has more to read, and its rate limit sets the pace of that.
    fn is_held_up_by_limit(&self, reader: &Reader) -> bool {
        !reader.is_done(self.end) && self.stores.is_rate_limited(reader.peer())
    }

    /// Whether a Store that was answering has been left unfinished, through no failure of its own.
    fn is_cut_short(&self, reader: &Reader) -> bool {
        let by_limit = reader.has_listed() && self.is_held_up_by_limit(reader);
        let by_interruption = reader.was_interrupted() && !reader.is_done(self.end);
        by_limit || by_interruption || self.owes_messages(reader)
    }
}

/// The timestamp up to which at least `wanted` Stores have been read, if there are so many readers.
pub(super) fn reached_by(readers: &[Reader], wanted: usize) -> Option<Timestamp> {
    let mut furthest_first: Vec<_> = readers.iter().map(Reader::reached).collect();
    furthest_first.sort_unstable_by_key(|reached| Reverse(*reached));
    furthest_first.get(wanted.saturating_sub(1)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fetch::Asked;
    use crate::properties::{at, secs, wall};
    use crate::receiving::recovery::testing::{
        A, B, C, FakeStores, done, end, failing, in_page, read_up_to, unstarted,
    };

    /// A task that fills a suspected gap, and wants two Stores.
    fn gap<'a>(readers: &'a [Reader], stores: &'a FakeStores) -> Progress<'a, FakeStores> {
        Progress {
            readers,
            stores,
            reason: Reason::SuspectedGap,
            wanted: 2,
            end: end(),
            short_sync: None,
            must_make_room: false,
        }
    }

    fn routine<'a>(readers: &'a [Reader], stores: &'a FakeStores) -> Progress<'a, FakeStores> {
        Progress { reason: Reason::Routine, ..gap(readers, stores) }
    }

    #[test]
    fn task_is_complete_once_as_many_stores_as_it_wants_are_done() {
        let stores = FakeStores::connected(&[A, B, C]);

        assert_eq!(gap(&[done(A), unstarted(B)], &stores).ending(secs(0)), None);
        let readers = [done(A), failing(B), done(C)];
        assert_eq!(gap(&readers, &stores).ending(secs(0)), Some(Ending::Complete));
    }

    #[test]
    fn first_store_is_waited_for_a_minute() {
        let stores = FakeStores::connected(&[A, B]);
        let readers = [failing(A), failing(B)];

        assert_eq!(gap(&readers, &stores).ending(secs(59)), None);
        assert_eq!(gap(&readers, &stores).ending(secs(60)), Some(Ending::Unanswered));
    }

    #[test]
    fn further_store_is_waited_for_half_a_minute() {
        let stores = FakeStores::connected(&[A]).with_absent(&[B]);
        let readers = [done(A)];

        assert_eq!(gap(&readers, &stores).ending(secs(29)), None);
        assert_eq!(gap(&readers, &stores).ending(secs(30)), Some(Ending::Complete));
    }

    #[test]
    fn answer_on_its_way_is_waited_for_beyond_the_timeout() {
        let stores = FakeStores::connected(&[A, B]);
        let mut asking = unstarted(B);
        asking.handle_sent(Asked::Listing);

        assert_eq!(gap(&[done(A), asking], &stores).ending(secs(1000)), None);
    }

    #[test]
    fn answer_on_its_way_is_waited_for_though_enough_stores_are_done() {
        let stores = FakeStores::connected(&[A, B, C]);
        let mut asking = unstarted(B);
        asking.handle_sent(Asked::Listing);

        assert_eq!(gap(&[done(A), asking, done(C)], &stores).ending(secs(0)), None);
    }

    #[test]
    fn only_a_suspected_gap_waits_longer_for_a_rate_limit() {
        let stores = FakeStores::connected(&[A, B]).with_rate_limited(&[B]);
        let none_done = [unstarted(A), unstarted(B)];
        let one_done = [done(A), unstarted(B)];

        assert_eq!(gap(&none_done, &stores).timeout(), secs(600));
        assert_eq!(gap(&one_done, &stores).timeout(), secs(200));
        assert_eq!(routine(&none_done, &stores).timeout(), secs(60));
        assert_eq!(routine(&one_done, &stores).timeout(), secs(30));
    }

    #[test]
    fn listed_messages_behind_a_rate_limit_are_waited_for_though_enough_stores_are_done() {
        let stores = FakeStores::connected(&[A, B, C]).with_rate_limited(&[B]);
        let readers = [done(A), in_page(B), done(C)];

        assert_eq!(routine(&readers, &stores).ending(secs(199)), None);
        assert_eq!(routine(&readers, &stores).ending(secs(200)), Some(Ending::CutShort));
    }

    #[test]
    fn store_that_has_lost_its_connection_is_waited_for_if_it_has_listed_messages() {
        let stores = FakeStores::connected(&[A, C]).with_absent(&[B]);
        let readers = [done(A), in_page(B), done(C)];

        assert_eq!(routine(&readers, &stores).ending(secs(199)), None);
        assert_eq!(routine(&readers, &stores).ending(secs(200)), Some(Ending::CutShort));
    }

    #[test]
    fn store_that_was_interrupted_within_a_page_is_waited_for_while_we_lack_what_it_listed() {
        let stores = FakeStores::connected(&[A, C]).with_absent(&[B]);
        let mut interrupted = in_page(B);
        interrupted.handle_interruption();

        let mut readers = [done(A), interrupted, done(C)];
        assert_eq!(gap(&readers, &stores).ending(secs(199)), None);
        assert_eq!(gap(&readers, &stores).ending(secs(200)), Some(Ending::CutShort));

        // Another Store has brought all that it had listed.
        readers[1].review_page(at(0), |_| Some(wall(1)));
        assert_eq!(gap(&readers, &stores).ending(secs(0)), Some(Ending::CutShort));
    }

    #[test]
    fn store_that_fails_to_hand_over_what_it_has_listed_is_tried_for_half_a_minute() {
        let stores = FakeStores::connected(&[A, B, C]);
        let mut failed = in_page(B);
        failed.handle_failure(at(0), &mut fastrand::Rng::with_seed(1));
        let readers = [done(A), failed, done(C)];

        assert_eq!(gap(&readers, &stores).ending(secs(29)), None);
        assert!(gap(&readers, &stores).ending(secs(30)).is_some());
    }

    #[test]
    fn store_that_has_left_the_shard_stands_in_for_no_other() {
        let stores = FakeStores::connected(&[B, C]);

        assert_eq!(gap(&[done(A), done(B), unstarted(C)], &stores).ending(secs(0)), None);
    }

    #[test]
    fn position_is_that_of_the_slowest_of_the_wanted_stores() {
        let readers = [read_up_to(A, 10), read_up_to(B, 30), read_up_to(C, 20)];

        assert_eq!(reached_by(&readers, 2), Some(wall(20)));
        assert_eq!(reached_by(&readers, 3), Some(wall(10)));
        assert_eq!(reached_by(&readers[..2], 3), None);
    }
}
