//! Decides what a look in a Store means for a message.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use super::{Attempt, Entry, Next};
use crate::config::Config;
use crate::sending::Unconfirmed;
use crate::time::{Instant, Now};

/// Between two looks. A message is sent again only when both have missed it.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// How long an accepted message waits for a witness that is away, while we are online.
const WITNESS_PATIENCE: Duration = Duration::from_secs(15);

/// What a look in a Store has shown.
#[derive(Clone, Copy, Debug)]
pub(in crate::sending) enum Finding {
    Present(PeerId),
    /// `connected_since` is when our connection to that Store was made.
    Absent {
        peer: PeerId,
        connected_since: Instant,
    },
    /// There was nobody to ask, or no answer.
    Unknown,
}

/// What the peers can still do for the message.
#[derive(Clone, Copy, Debug)]
pub(in crate::sending) struct Outlook {
    pub(in crate::sending) is_offline: bool,
    /// Some known peer may yet tell us more.
    pub(in crate::sending) store_may_come: bool,
    /// Some connected LightPush peer has not had it, or it can be published again.
    pub(in crate::sending) has_untried_peer: bool,
}

impl Entry {
    /// Whether a Store should be asked before the message goes out again.
    pub(in crate::sending) fn is_worth_a_look(&self, now: Now, config: &Config) -> bool {
        let is_storable = self.may_have_gone_out && !self.message.is_ephemeral();
        is_storable && self.absences == 0 && (config.confirmation || self.can_restamp(now))
    }

    /// The peers that are proved to have discarded the message, now that a Store has it after all.
    /// Until then, a wrong clock or a broken witness would explain its absence as well. So it does if
    /// that Store, `holder`, is one of theirs.
    pub(in crate::sending) fn take_discarders(&mut self, holder: &PeerId) -> Vec<PeerId> {
        if self.attempt(holder).is_some_and(|attempt| attempt.doubted) {
            return Vec::new();
        }
        let doubted = |it: &mut Attempt| core::mem::take(&mut it.doubted).then_some(it.peer);
        self.attempts.iter_mut().filter_map(doubted).collect()
    }

    pub(in crate::sending) fn handle_finding(
        &mut self,
        now: Now,
        config: &Config,
        finding: Finding,
        outlook: Outlook,
    ) -> Next {
        match finding {
            Finding::Present(peer) if config.confirmation && self.is_witness(&peer) => {
                self.confirmed(peer)
            }
            Finding::Present(_) => {
                (self.is_stored, self.absences) = (true, 0);
                // A node stores a message even as it answers that it has nobody to relay it to.
                self.is_accepted |= self.lost_a_reply;
                self.wait_for_witness(now.mono, config, outlook)
            }
            Finding::Absent { peer, connected_since } => {
                self.absences += 1;
                self.unwitnessed_since = None;
                if !self.is_accepted {
                    return Next::Push;
                }
                if self.absences == 1 {
                    return Next::Look { after: SECOND_LOOK, urgent: false };
                }
                if self.is_witness(&peer) && self.stamp.is_some_and(|it| connected_since <= it.at) {
                    let takers = self.attempts.iter_mut().filter(|attempt| attempt.took);
                    takers.for_each(|attempt| attempt.doubted = true);
                }
                let may_resend = config.retries && config.resends;
                if may_resend && (outlook.has_untried_peer || self.can_restamp(now)) {
                    Next::Push
                } else if may_resend && self.restamps_left > 0 && !self.is_stored {
                    Next::Look { after: 2 * SECOND_LOOK, urgent: false }
                } else {
                    self.unconfirmed(Unconfirmed::Absent)
                }
            }
            Finding::Unknown => self.wait_for_witness(now.mono, config, outlook),
        }
    }

    /// Whether `finding` is the second miss of a stamp of ours, by a Store that was there when it was
    /// new, after every peer has had the message.
    pub(in crate::sending) fn is_shunned_by_stores(
        &self,
        finding: Finding,
        outlook: Outlook,
    ) -> bool {
        let Finding::Absent { connected_since, .. } = finding else { return false };
        let was_taken = self.attempts.iter().any(|attempt| attempt.took) || self.publishes > 0;
        was_taken
            && self.absences > 0
            && !(self.is_stored || self.is_stamp_fixed || outlook.has_untried_peer)
            && self.stamp.is_some_and(|stamp| connected_since <= stamp.at)
    }

    fn wait_for_witness(&mut self, now: Instant, config: &Config, outlook: Outlook) -> Next {
        if !self.is_accepted {
            return Next::Push;
        }
        if !config.confirmation {
            return self.unconfirmed(Unconfirmed::NotAsked);
        }
        if outlook.is_offline {
            self.unwitnessed_since = None;
        }
        let waited = now.since(*self.unwitnessed_since.get_or_insert(now));
        let patience = match (outlook.store_may_come, self.expects_echo && !self.is_stored) {
            (true, _) => WITNESS_PATIENCE,
            (false, true) => SECOND_LOOK,
            (false, false) => Duration::ZERO,
        };
        if waited < patience {
            return Next::Look { after: SECOND_LOOK / 2, urgent: false };
        }
        self.unconfirmed(if self.absences > 0 {
            Unconfirmed::Absent
        } else {
            Unconfirmed::NoWitness
        })
    }
}
