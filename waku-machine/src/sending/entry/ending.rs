//! Decides which [`Outcome`] the application is given, for each way in which a send can end.

use waku_proto::{MessageHash, PeerId};

use super::{Attempt, Entry, Next, Reach};
use crate::outcome::{Failure, FailureCause, Outcome, Unconfirmed};

/// How many nodes share one Store database, as the public fleets are set up.
const NODES_PER_DATABASE: usize = 2;

impl Entry {
    /// The message has been seen at `witness`.
    pub(in crate::sending) fn end_confirmed(&mut self, witness: PeerId) -> Next {
        self.advance_to(Reach::Accepted);
        match self.first_hash() {
            Some(hash) => Next::Finish(Outcome::Confirmed { hash, witness }),
            None => Next::Stay,
        }
    }

    /// The message was accepted, and nothing more will be done to confirm it.
    pub(in crate::sending) fn end_unconfirmed(&self, unconfirmed: Unconfirmed) -> Next {
        match self.first_hash() {
            Some(hash) => Next::Finish(Outcome::Accepted { hash, unconfirmed }),
            None => Next::Stay,
        }
    }

    /// The outcome of a message that is not tried any further, because of `cause`.
    pub(in crate::sending) fn give_up(&self, cause: FailureCause) -> Outcome {
        let Some(hash) = self.accepted_hash() else { return Outcome::Failed(self.failure(cause)) };
        let unconfirmed = match cause {
            FailureCause::Cancelled | FailureCause::ShutDown => Unconfirmed::CutShort,
            _ => self.why_unconfirmed(),
        };
        Outcome::Accepted { hash, unconfirmed }
    }

    /// The outcome of a message whose time to live is over. `has_route` says whether its shard has
    /// a LightPush peer or a mesh now.
    pub(in crate::sending) fn expire(&self, has_route: bool) -> Outcome {
        if let Some(hash) = self.first_hash()
            && self.was_refused_as_duplicate()
        {
            return Outcome::Accepted { hash, unconfirmed: Unconfirmed::NoWitness };
        }
        let mut outcome = self.give_up(FailureCause::Expired);
        if let Outcome::Failed(failure) = &mut outcome {
            failure.had_a_way_out = has_route;
        }
        outcome
    }

    /// The outcome of a message that is pending when the client shuts down. With storage, it is
    /// kept for the next start. A node may accept a message and then discard it, so an accepted
    /// message is kept too, unless it is ephemeral or a Store has it.
    pub(in crate::sending) fn shut_down(&self, has_storage: bool) -> Outcome {
        let is_worth_checking = !self.message.is_ephemeral() && !self.evidence.is_stored();
        let mut outcome = self.give_up(FailureCause::ShutDown);
        match &mut outcome {
            Outcome::Failed(failure) => failure.is_kept = has_storage,
            Outcome::Accepted { unconfirmed, .. } if has_storage && is_worth_checking => {
                *unconfirmed = Unconfirmed::Kept;
            }
            _ => {}
        }
        outcome
    }

    /// Why an accepted message is not confirmed, going by what the Stores have said.
    pub(super) fn why_unconfirmed(&self) -> Unconfirmed {
        if self.evidence.absences() > 0 { Unconfirmed::Absent } else { Unconfirmed::NoWitness }
    }

    /// Nodes refuse a duplicate in the same way as a message that they cannot relay. But if a
    /// witness had the message, and more nodes refused it than share a database, it did go out.
    fn was_refused_as_duplicate(&self) -> bool {
        let refusals = self.attempts.iter().filter(|attempt| attempt.may_have_it()).count();
        self.evidence.was_witnessed() && refusals > NODES_PER_DATABASE
    }

    /// The message's first hash, if a node has accepted it.
    fn accepted_hash(&self) -> Option<MessageHash> {
        if self.is_accepted() { self.first_hash() } else { None }
    }

    fn failure(&self, cause: FailureCause) -> Failure {
        Failure {
            cause,
            peers: self.attempts.iter().filter_map(Attempt::reported_failure).collect(),
            may_have_gone_out: self.reach > Reach::Nowhere || self.has_copy_in_flight(),
            is_kept: false,
            had_a_way_out: false,
            detail: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::Status;

    use super::*;
    use crate::peer_info::PeerFailure;
    use crate::properties::peer;
    use crate::sending::entry::CheckResult;
    use crate::sending::testing::{send_copy, timestamped_entry};

    #[test]
    fn cancelled_message_may_have_gone_out_only_if_a_copy_has_left() {
        let mut entry = timestamped_entry();
        let before = entry.give_up(FailureCause::Cancelled).into_result().unwrap_err();
        assert!(!before.may_have_gone_out());

        entry.handle_request_sent(peer(1));
        let after = entry.give_up(FailureCause::Cancelled).into_result().unwrap_err();
        assert!(after.may_have_gone_out());
        assert_eq!(after.peers(), [(peer(1), PeerFailure::TimedOut)]);
    }

    #[test]
    fn shutdown_keeps_an_accepted_message_unless_a_store_has_it() {
        let has_storage = true;
        let mut entry = timestamped_entry();
        send_copy(&mut entry, peer(1), Status::Ok);
        assert!(entry.shut_down(has_storage).is_kept());

        entry.record(CheckResult::Present { store: peer(1), is_far: false });
        assert!(!entry.shut_down(has_storage).is_kept());
    }
}
