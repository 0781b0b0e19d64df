//! Decides what a check in a Store means for a message.
//!
//! A message is confirmed when a witness has it, that is, a node which had no copy from us. If two
//! checks in a row find an accepted message absent, it is sent again.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use super::{
    Answer, Attempt, CheckResult, Circumstances, Entry, Next, Reach, State, StoreConsensus,
};
use crate::config::Config;
use crate::ids::SendId;
use crate::outcome::Unconfirmed;
use crate::request::StoreCheck;
use crate::time::{Instant, Now};

/// The wait between a first absence and the second check, in which a slow relay can catch up.
const SECOND_CHECK_DELAY: Duration = Duration::from_secs(2);
/// The wait between two checks while no witness answers. It is short, so that one which connects is
/// asked soon.
const WITNESS_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The wait between two checks of a message that every peer has had, until it is old enough to be
/// re-timestamped.
const AGEING_POLL_INTERVAL: Duration = Duration::from_secs(4);
/// The wait between two checks of a published message for which nothing more can be done. These go
/// on until it expires, so they are rare.
const PUBLISHED_POLL_INTERVAL: Duration = Duration::from_secs(10);
/// How long an accepted message waits, while we are online, for a witness that is not connected.
/// That is long enough for a redial.
const WITNESS_TIMEOUT: Duration = Duration::from_secs(15);
/// How long it waits for a Filter echo instead, if no Store can tell us more.
const LAST_ECHO_TIMEOUT: Duration = Duration::from_secs(2);
/// How many new timestamps a published message may get beyond the usual number, to make up for
/// those that were lost in dead connections.
const MAX_EXTRA_TIMESTAMPS: u8 = 4;

/// Asking.
impl Entry {
    /// Whether a Store should be asked before the message goes out again. With confirmation off,
    /// that is needed only before it is re-timestamped, or if nodes may be refusing it or its proof
    /// as a duplicate.
    pub(in crate::sending) fn needs_check(&self, now: Now, config: &Config) -> bool {
        self.reach > Reach::Nowhere
            && !self.message.is_ephemeral()
            && !self.evidence.is_checked()
            && (config.confirmation
                || self.proof.was_refused
                || self.wants_new_timestamp(now, Duration::ZERO)
                || self.may_be_refused_as_duplicate())
    }

    fn may_be_refused_as_duplicate(&self) -> bool {
        let mut refused = self.attempts.iter().filter(|attempt| attempt.has_had_no_relay_peers());
        refused.any(|attempt| self.may_be_duplicate(&attempt.peer))
    }

    /// Notes that `store` is being asked, and returns what to ask it for.
    pub(in crate::sending) fn start_check(
        &mut self,
        id: SendId,
        store: PeerId,
    ) -> Option<StoreCheck> {
        let hash = self.hash()?;
        self.evidence.handle_asked(store);
        Some(StoreCheck { id, hash, round: self.evidence.round() })
    }

    /// Whether the `result` of `check` says anything about the message as it is now. A presence
    /// under its present timestamp always does. An absence says nothing of a copy that left later.
    pub(in crate::sending) fn is_answered_by(
        &self,
        check: &StoreCheck,
        result: CheckResult,
    ) -> bool {
        let is_present = matches!(result, CheckResult::Present { .. });
        let is_awaited = check.round == self.evidence.round() && self.is_being_checked();
        self.hash() == Some(check.hash) && (is_present || is_awaited)
    }

    fn is_being_checked(&self) -> bool {
        matches!(self.state, State::CheckScheduled { .. } | State::Checking { .. })
    }
}

/// Recording a result.
impl Entry {
    /// Adds a result to the evidence. The caller then works out the [`Circumstances`], which depend
    /// on the evidence, and calls [`Self::decide`].
    pub(in crate::sending) fn record(&mut self, result: CheckResult) {
        match result {
            CheckResult::Present { store, .. } => self.evidence.record(store, Answer::Present),
            CheckResult::Absent { store, connected_since } => {
                self.evidence.record(store, Answer::Absent);
                let has_reconnected = self.published_at().is_some_and(|at| at < connected_since);
                if has_reconnected && self.evidence.absences() == 1 {
                    self.discount_last_publish();
                }
            }
            CheckResult::Failed(store) => self.evidence.record(store, Answer::Failed),
            // The time since the last answer may all have been spent on a dead connection.
            CheckResult::Interrupted(_) => self.evidence.restart_witness_timeout(),
            CheckResult::Overdue => self.evidence.skip_check(),
            CheckResult::NoStore => {}
        }
    }

    /// The last publish left before the connection to the Store was made, so it may have gone into
    /// dead connections. It then uses up neither a publish nor the message's last timestamp.
    fn discount_last_publish(&mut self) {
        self.mesh.discount_last_publish();
        let is_last_timestamp = self.new_timestamps_left == 0 && self.is_retimestamped();
        if is_last_timestamp && self.mesh.extra_timestamps < MAX_EXTRA_TIMESTAMPS {
            self.mesh.extra_timestamps += 1;
            self.new_timestamps_left += 1;
        }
    }

    /// Returns the peers that accepted the message and must have discarded it, now that `holder`
    /// has it after all. Until then, a wrong clock or a broken witness would explain its absence
    /// as well. They still would if `holder` is one of the suspects.
    pub(in crate::sending) fn take_discarders(&mut self, holder: &PeerId) -> Vec<PeerId> {
        let mut discarders = Vec::new();
        if self.attempt(holder).is_some_and(|attempt| attempt.is_suspected_of_discarding) {
            return discarders;
        }
        for attempt in &mut self.attempts {
            if attempt.is_suspected_of_discarding {
                attempt.is_suspected_of_discarding = false;
                discarders.push(attempt.peer);
            }
        }
        discarders
    }

    /// Whether a wrong clock would explain the recorded `result`. That is so if a node accepted a
    /// timestamp that we chose, and it is absent for the second time, at a Store that was already
    /// connected when the timestamp was new.
    pub(in crate::sending) fn suggests_wrong_clock(&self, result: CheckResult) -> bool {
        let CheckResult::Absent { connected_since, .. } = result else { return false };
        self.was_accepted_under_present_timestamp()
            && self.evidence.absences() > 1
            && !self.evidence.is_stored()
            && !self.is_timestamp_fixed
            && self.was_timestamped_after(connected_since)
    }

    fn was_accepted_under_present_timestamp(&self) -> bool {
        self.attempts.iter().any(Attempt::has_accepted_it) || self.mesh.has_published()
    }

    fn was_timestamped_after(&self, time: Instant) -> bool {
        self.timestamped.is_some_and(|timestamped| time <= timestamped.at)
    }
}

/// Deciding what follows.
impl Entry {
    /// Decides what follows a `result` that has been [recorded](Self::record).
    pub(in crate::sending) fn decide(
        &mut self,
        now: Instant,
        config: &Config,
        result: CheckResult,
        circumstances: Circumstances,
    ) -> Next {
        if let CheckResult::Present { store, is_far } = result {
            if self.is_witness(&store) {
                // A node stores a message even as it answers that it has nobody to relay it to, and
                // the nodes of one data centre share a database. So a witness cannot confirm a
                // message that every node has refused.
                if self.was_refused_everywhere() {
                    self.evidence.handle_witness_after_refusals(is_far);
                } else if config.confirmation {
                    return self.end_confirmed(store);
                }
            }
            // The reply that was lost is taken to have been an acceptance.
            if self.has_lost_a_reply() {
                self.advance_to(Reach::Accepted);
            }
        }

        if !self.is_being_checked() {
            Next::Stay
        } else if !self.is_accepted() {
            self.decide_while_unaccepted(circumstances)
        } else if let CheckResult::Absent { store, connected_since } = result {
            if self.evidence.absences() == 1 {
                return Next::Enter(State::check_from(now + SECOND_CHECK_DELAY));
            }
            self.suspect_accepting_peers(&store, connected_since);
            self.decide_after_two_absences(now, config, circumstances)
        } else {
            self.wait_for_witness(now, config, circumstances)
        }
    }

    /// Whether no node has accepted the present timestamp, and none may have without our knowing.
    fn was_refused_everywhere(&self) -> bool {
        !self.was_accepted_under_present_timestamp()
            && !self.has_lost_a_reply()
            && !self.has_copy_in_flight()
    }

    /// `store` lacks the message. If it is a witness that has been connected ever since the message
    /// was timestamped, the peers that accepted the message may have discarded it.
    fn suspect_accepting_peers(&mut self, store: &PeerId, connected_since: Instant) {
        if !self.is_witness(store) || !self.was_timestamped_after(connected_since) {
            return;
        }
        for attempt in &mut self.attempts {
            if attempt.has_accepted_it() {
                attempt.is_suspected_of_discarding = true;
            }
        }
    }

    /// No node has accepted the message. The Stores may suggest that it was relayed all the same.
    /// But that is not certain, so it counts only once every peer has been tried.
    fn decide_while_unaccepted(&mut self, circumstances: Circumstances) -> Next {
        if self.evidence.seems_relayed() && !circumstances.has_untried_route {
            self.advance_to(Reach::Accepted);
            self.end_unconfirmed(Unconfirmed::NoWitness)
        } else {
            Next::Enter(State::Queued)
        }
    }

    /// The message was accepted, and at least two checks in a row have found it absent.
    fn decide_after_two_absences(
        &self,
        now: Instant,
        config: &Config,
        circumstances: Circumstances,
    ) -> Next {
        if !(config.retries && config.resends) {
            return self.end_unconfirmed(Unconfirmed::Absent);
        }
        if circumstances.wants_new_timestamp {
            match circumstances.consensus {
                StoreConsensus::Absent => return Next::Enter(State::Queued),
                StoreConsensus::NeedsSecondOpinion => return Next::Enter(State::check_from(now)),
                StoreConsensus::NotAbsent => {}
            }
        }
        if circumstances.has_untried_route {
            Next::Enter(State::Queued)
        } else if self.new_timestamps_left > 0 && !self.evidence.is_stored() {
            // Once it is too old it is re-timestamped, and then every peer can be tried again.
            Next::Enter(State::check_from(now + AGEING_POLL_INTERVAL))
        } else if self.is_published_but_not_stored() {
            Next::Enter(State::check_from(now + PUBLISHED_POLL_INTERVAL))
        } else {
            self.end_unconfirmed(Unconfirmed::Absent)
        }
    }

    /// The message was accepted, and the check has neither confirmed it nor found it absent.
    fn wait_for_witness(
        &mut self,
        now: Instant,
        config: &Config,
        circumstances: Circumstances,
    ) -> Next {
        if !config.confirmation {
            return self.end_unconfirmed(Unconfirmed::NotAsked);
        }
        if !circumstances.is_online {
            self.evidence.restart_witness_timeout();
        }
        let waited = now.since(self.evidence.start_witness_timeout(now));
        let keeps_waiting = if circumstances.has_store_to_wait_for {
            waited < WITNESS_TIMEOUT
                || self.is_published_but_not_stored()
                || self.evidence.is_asking_any()
        } else {
            waited < LAST_ECHO_TIMEOUT && self.expects_echo && !self.evidence.is_stored()
        };
        if keeps_waiting {
            Next::Enter(State::check_from(now + WITNESS_POLL_INTERVAL))
        } else {
            self.end_unconfirmed(self.why_unconfirmed())
        }
    }

    /// Gossipsub acknowledges nothing, so such a message is kept until a Store has it.
    fn is_published_but_not_stored(&self) -> bool {
        self.published_at().is_some() && !self.evidence.is_stored()
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::Status;

    use super::*;
    use crate::outcome::Outcome;
    use crate::properties::{at, peer};
    use crate::sending::testing::{absent_at, config, send_copy, timestamped_entry};

    const ALL_PEERS_TRIED: Circumstances = Circumstances {
        is_online: true,
        has_store_to_wait_for: true,
        has_untried_route: false,
        consensus: StoreConsensus::Absent,
        wants_new_timestamp: false,
    };
    const PEER_LEFT: Circumstances = Circumstances { has_untried_route: true, ..ALL_PEERS_TRIED };

    /// A message that was sent to peer 1, which answered with `status`.
    fn answered_with(status: Status) -> Entry {
        let mut entry = timestamped_entry();
        send_copy(&mut entry, peer(1), status);
        entry
    }

    fn check(
        entry: &mut Entry,
        now: Instant,
        result: CheckResult,
        circumstances: Circumstances,
    ) -> Next {
        entry.set_state(State::check_at(now));
        entry.record(result);
        entry.decide(now, &config(), result, circumstances)
    }

    #[test]
    fn witness_confirms_an_accepted_message() {
        let present = CheckResult::Present { store: peer(2), is_far: false };

        let next = check(&mut answered_with(Status::Ok), at(1), present, PEER_LEFT);

        assert!(matches!(next, Next::Finish(Outcome::Confirmed { .. })));
    }

    #[test]
    fn refused_message_counts_as_accepted_only_at_a_far_store_and_after_every_peer() {
        let near = CheckResult::Present { store: peer(2), is_far: false };
        let far = CheckResult::Present { store: peer(2), is_far: true };
        let after = |result, circumstances| {
            check(&mut answered_with(Status::NoPeers), at(1), result, circumstances)
        };

        assert!(matches!(after(far, ALL_PEERS_TRIED), Next::Finish(Outcome::Accepted { .. })));
        assert_eq!(after(far, PEER_LEFT), Next::Enter(State::Queued));
        assert_eq!(after(near, ALL_PEERS_TRIED), Next::Enter(State::Queued));
    }

    #[test]
    fn message_is_sent_again_after_two_absences_and_its_first_peer_is_blamed_if_that_helps() {
        let mut entry = answered_with(Status::Ok);

        let first = check(&mut entry, at(1), absent_at(peer(2)), PEER_LEFT);
        assert_eq!(first, Next::Enter(State::check_from(at(1) + SECOND_CHECK_DELAY)));
        let second = check(&mut entry, at(3), absent_at(peer(2)), PEER_LEFT);
        assert_eq!(second, Next::Enter(State::Queued));
        send_copy(&mut entry, peer(3), Status::Ok);

        assert_eq!(entry.take_discarders(&peer(1)), []);
        assert_eq!(entry.take_discarders(&peer(2)), [peer(1)]);
    }

    #[test]
    fn old_message_that_one_store_lacks_waits_for_a_second_opinion() {
        let after_two_absences = |consensus| {
            let mut entry = answered_with(Status::Ok);
            let too_old = Circumstances { wants_new_timestamp: true, consensus, ..ALL_PEERS_TRIED };
            check(&mut entry, at(20), absent_at(peer(2)), too_old);
            check(&mut entry, at(22), absent_at(peer(2)), too_old)
        };

        assert_eq!(after_two_absences(StoreConsensus::Absent), Next::Enter(State::Queued));
        assert_eq!(
            after_two_absences(StoreConsensus::NeedsSecondOpinion),
            Next::Enter(State::check_from(at(22)))
        );
    }

    #[test]
    fn absence_that_was_asked_for_before_the_last_copy_does_not_count() {
        let mut entry = answered_with(Status::Unavailable);
        let check = entry.start_check(SendId(1), peer(2)).unwrap();
        send_copy(&mut entry, peer(1), Status::Ok);
        entry.set_state(State::check_at(at(1)));

        assert!(!entry.is_answered_by(&check, absent_at(peer(2))));
        assert!(
            entry.is_answered_by(&check, CheckResult::Present { store: peer(2), is_far: true })
        );
    }

    #[test]
    fn only_a_published_message_waits_for_a_store_as_long_as_it_lives() {
        let long_without_a_store = |mut entry| {
            check(&mut entry, at(1), CheckResult::NoStore, ALL_PEERS_TRIED);
            check(&mut entry, at(200), CheckResult::NoStore, ALL_PEERS_TRIED)
        };
        let mut published = timestamped_entry();
        published.handle_publish_sent(at(0));
        published.handle_publish_accepted(at(0), &config());

        assert!(matches!(long_without_a_store(published), Next::Enter(_)));
        assert!(matches!(long_without_a_store(answered_with(Status::Ok)), Next::Finish(_)));
    }
}
