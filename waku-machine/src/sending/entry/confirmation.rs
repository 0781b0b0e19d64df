//! Decides what a check in a Store means for a message.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use super::{Answer, Attempt, Entry, Next, Reach, State};
use crate::config::Config;
use crate::ids::SendId;
use crate::outcome::Unconfirmed;
use crate::request::StoreCheck;
use crate::time::{Instant, Now};

/// Between two checks. A message is sent again only when both have missed it.
const SECOND_CHECK: Duration = Duration::from_secs(2);
/// How long an accepted message waits for a witness that is away, while we are online.
const WITNESS_TIMEOUT: Duration = Duration::from_secs(15);
/// How often a published message is looked for once nothing more can be done for it.
const LAST_CHECKS: Duration = Duration::from_secs(10);
/// How many new stamps a published message gets on top, for those lost in dead connections.
const MAX_FREE_RESTAMPS: u8 = 4;

/// How a check in a Store has ended.
#[derive(Clone, Copy, Debug)]
pub(in crate::sending) enum CheckResult {
    /// `is_far` says that the Store is unlikely to share a database with a peer that had a copy.
    Present { store: PeerId, is_far: bool },
    /// `connected_since` is when our connection to that Store was made.
    Absent { store: PeerId, connected_since: Instant },
    /// The Store gave no usable answer.
    Failed(PeerId),
    /// The connection to the Store ended first.
    Interrupted(PeerId),
    /// The answer is late, and may yet come.
    Overdue,
    /// There was nobody to ask.
    NoStore,
}

impl CheckResult {
    /// The Store whose request has ended with this.
    pub(in crate::sending) fn store(self) -> Option<PeerId> {
        match self {
            Self::Present { store, .. } | Self::Absent { store, .. } => Some(store),
            Self::Failed(store) | Self::Interrupted(store) => Some(store),
            Self::Overdue | Self::NoStore => None,
        }
    }
}

/// Whether the Stores agree that the message is absent. One Store's word is not enough for a new
/// stamp while another is connected, since any Store may have a hole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sending) enum SecondOpinion {
    /// Two have missed it, or the only one that works has.
    Agreed,
    /// A further Store has yet to answer.
    Outstanding,
    /// None has missed it, or one has and the others have it.
    NotAgreed,
}

/// What the peers can still do for the message.
#[derive(Clone, Copy, Debug)]
pub(in crate::sending) struct Outlook {
    /// We have some connection.
    pub(in crate::sending) is_online: bool,
    /// Some known peer may yet tell us more.
    pub(in crate::sending) store_may_come: bool,
    /// Some connected LightPush peer has not had it, or it can be published again.
    pub(in crate::sending) has_untried_peer: bool,
    pub(in crate::sending) second_opinion: SecondOpinion,
    /// Its stamp would be too old for Stores by the time that it arrived, and may be replaced.
    pub(in crate::sending) wants_new_stamp: bool,
}

impl Entry {
    /// Whether a Store should be asked before the message goes out again.
    pub(in crate::sending) fn needs_check(&self, now: Now, config: &Config) -> bool {
        self.reach > Reach::Nowhere
            && !self.message.is_ephemeral()
            && !self.evidence.is_checked()
            && (config.confirmation || self.wants_new_stamp(now, Duration::ZERO))
    }

    pub(in crate::sending) fn start_check(
        &mut self,
        id: SendId,
        store: PeerId,
    ) -> Option<StoreCheck> {
        let hash = self.stamp?.hash;
        self.evidence.handle_asked(store);
        Some(StoreCheck { id, hash, round: self.evidence.round() })
    }

    /// Whether an answer to `checked` says anything of the message as it is now. That a Store has
    /// the stamp always does. That it lacks it says nothing of a copy that went out later.
    pub(in crate::sending) fn is_answered_by(
        &self,
        checked: &StoreCheck,
        result: CheckResult,
    ) -> bool {
        let is_present = matches!(result, CheckResult::Present { .. });
        self.stamp.is_some_and(|stamp| stamp.hash == checked.hash)
            && (is_present || checked.round == self.evidence.round() && self.is_being_checked())
    }

    /// Adds a result to the evidence. [`Self::decide`] follows, with the outlook that results.
    pub(in crate::sending) fn record(&mut self, result: CheckResult) {
        match result {
            CheckResult::Present { store, .. } => self.evidence.record(store, Answer::Present),
            CheckResult::Absent { store, connected_since } => {
                self.evidence.record(store, Answer::Absent);
                if self.evidence.absences() == 1
                    && self.mesh.last_at.is_some_and(|at| at < connected_since)
                {
                    self.forgive_publish();
                }
            }
            CheckResult::Failed(store) => self.evidence.record(store, Answer::Failed),
            // The time since the last answer may all have been spent on a dead connection.
            CheckResult::Interrupted(_) => self.evidence.unwitnessed_since = None,
            CheckResult::Overdue => self.evidence.skip_check(),
            CheckResult::NoStore => {}
        }
    }

    pub(in crate::sending) fn decide(
        &mut self,
        now: Instant,
        config: &Config,
        result: CheckResult,
        outlook: Outlook,
    ) -> Next {
        if let CheckResult::Present { store, is_far } = result {
            let is_witness = config.confirmation && self.is_witness(&store);
            if is_witness && !self.was_refused_everywhere() {
                return self.confirmed(store);
            }
            // A node stores a message even as it answers that it has nobody to relay it to, and the
            // nodes of one data centre share a database. So after refusals alone it takes a Store
            // elsewhere, or a second one, to suggest that the message went out.
            self.evidence.was_witnessed |= is_witness;
            self.evidence.seems_relayed |=
                is_witness && (is_far || self.evidence.count(Answer::Present) >= 2);
            if self.has_lost_a_reply() {
                self.reach = self.reach.max(Reach::Accepted);
            }
        }
        match result {
            _ if !self.is_being_checked() => Next::Stay,
            // That is no proof, so every peer gets its chance first.
            _ if !self.is_accepted()
                && self.evidence.seems_relayed
                && !outlook.has_untried_peer =>
            {
                self.reach = Reach::Accepted;
                self.unconfirmed(Unconfirmed::NoWitness)
            }
            _ if !self.is_accepted() => Next::Enter(State::Queued),
            CheckResult::Absent { store, connected_since } => {
                if self.evidence.absences() == 1 {
                    return Next::Enter(State::check_from(now + SECOND_CHECK));
                }
                if self.is_witness(&store) && self.stamp.is_some_and(|it| connected_since <= it.at)
                {
                    let takers = self.attempts.iter_mut().filter(|it| it.has_taken_it());
                    takers.for_each(|attempt| attempt.is_suspected = true);
                }
                self.handle_missing(now, config, outlook)
            }
            _ => self.wait_for_witness(now, config, outlook),
        }
    }

    /// The peers that are proved to have discarded the message, now that a Store has it after all.
    /// Until then, a wrong clock or a broken witness would explain its absence as well. So it does if
    /// that Store, `holder`, is one of theirs.
    pub(in crate::sending) fn take_discarders(&mut self, holder: &PeerId) -> Vec<PeerId> {
        if self.attempt(holder).is_some_and(|attempt| attempt.is_suspected) {
            return Vec::new();
        }
        let suspects = self.attempts.iter_mut().filter(|attempt| attempt.is_suspected);
        let clear = |attempt: &mut Attempt| {
            attempt.is_suspected = false;
            attempt.peer
        };
        suspects.map(clear).collect()
    }

    /// Whether `result` is a second miss of a stamp of ours that a node took, by a Store that was
    /// there when the stamp was new. A wrong clock would explain that.
    pub(in crate::sending) fn is_refused_by_stores(&self, result: CheckResult) -> bool {
        let CheckResult::Absent { connected_since, .. } = result else { return false };
        let was_taken = self.attempts.iter().any(Attempt::has_taken_it) || self.mesh.publishes > 0;
        was_taken
            && self.evidence.absences() > 1
            && !self.evidence.is_stored()
            && !self.is_stamp_fixed
            && self.stamp.is_some_and(|stamp| connected_since <= stamp.at)
    }

    fn is_being_checked(&self) -> bool {
        matches!(self.state, State::CheckScheduled { .. } | State::Checking { .. })
    }

    fn was_refused_everywhere(&self) -> bool {
        !(self.attempts.iter().any(Attempt::has_taken_it)
            || self.has_lost_a_reply()
            || self.has_copy_in_flight()
            || self.mesh.publishes > 0)
    }

    /// The last publish went out before the Store's connection was made, so it may have gone into
    /// dead connections. It then uses up none of the message's chances.
    fn forgive_publish(&mut self) {
        self.mesh.sound_publishes = self.mesh.sound_publishes.saturating_sub(1);
        let is_last_stamp = self.restamps_left == 0 && self.is_restamped();
        if is_last_stamp && self.mesh.free_restamps < MAX_FREE_RESTAMPS {
            self.mesh.free_restamps += 1;
            self.restamps_left += 1;
        }
    }

    /// The message was accepted, and two checks in a row have missed it.
    fn handle_missing(&self, now: Instant, config: &Config, outlook: Outlook) -> Next {
        if !(config.retries && config.resends) {
            return self.unconfirmed(Unconfirmed::Absent);
        }
        match (outlook.wants_new_stamp, outlook.second_opinion) {
            (true, SecondOpinion::Agreed) => Next::Enter(State::Queued),
            (true, SecondOpinion::Outstanding) => Next::Enter(State::check_from(now)),
            _ if outlook.has_untried_peer => Next::Enter(State::Queued),
            // Once it is too old it gets a new stamp, and every peer a new chance.
            _ if self.restamps_left > 0 && !self.evidence.is_stored() => {
                Next::Enter(State::check_from(now + SECOND_CHECK * 2))
            }
            _ if self.is_only_published() => Next::Enter(State::check_from(now + LAST_CHECKS)),
            _ => self.unconfirmed(Unconfirmed::Absent),
        }
    }

    /// Gossipsub acknowledges nothing, so such a message is kept until a Store has it.
    fn is_only_published(&self) -> bool {
        self.mesh.last_at.is_some() && !self.evidence.is_stored()
    }

    fn wait_for_witness(&mut self, now: Instant, config: &Config, outlook: Outlook) -> Next {
        if !config.confirmation {
            return self.unconfirmed(Unconfirmed::NotAsked);
        }
        if !outlook.is_online {
            self.evidence.unwitnessed_since = None;
        }
        let waited = now.since(*self.evidence.unwitnessed_since.get_or_insert(now));
        let keeps_waiting = if outlook.store_may_come {
            waited < WITNESS_TIMEOUT || self.is_only_published() || self.evidence.awaits_an_answer()
        } else {
            waited < SECOND_CHECK && self.expects_echo && !self.evidence.is_stored()
        };
        if keeps_waiting {
            Next::Enter(State::check_from(now + SECOND_CHECK / 2))
        } else if self.evidence.absences() > 0 {
            self.unconfirmed(Unconfirmed::Absent)
        } else {
            self.unconfirmed(Unconfirmed::NoWitness)
        }
    }
}
