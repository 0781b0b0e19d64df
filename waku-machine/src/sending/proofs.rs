//! Gets an RLN proof from the application for each stamp of a message, while other work goes on.

use alloc::collections::BTreeMap;

use waku_proto::{Bytes, PeerId};

use super::entry::Copy;
use super::outbox::Wait;
use super::{FailureCause, SendId, Sending};
use crate::boundary::{Command, ErrandId};
use crate::context::Context;
use crate::peers::Peers;

/// A proof takes a good part of a second, and a stamp is good for 20. So a backlog is stamped only
/// as the prover gets to it.
const MAX_PARALLEL: usize = 2;
/// nwaku's proofs take under 400 bytes.
const MAX_LEN: usize = 500;
/// What a proof adds to a message, with its tag and length.
pub(super) const OVERHEAD: usize = MAX_LEN + 4;

#[derive(Debug, Default)]
pub(super) struct Proofs {
    asked: BTreeMap<ErrandId, SendId>,
    count: u64,
}

impl Proofs {
    /// Returns true if the prover was working on it.
    pub(super) fn abandon(&mut self, cx: &mut Context, id: SendId) -> bool {
        let errand = self.asked.extract_if(.., |_, send| *send == id).next();
        errand.map(|(errand, _)| cx.streams.command(Command::Abandon { errand })).is_some()
    }
}

impl Sending {
    /// Whether a message cannot leave until the prover has finished another.
    pub(super) fn awaits_prover(&self, cx: &Context, id: SendId) -> bool {
        self.proofs.asked.len() >= MAX_PARALLEL
            && self.outbox.get(id).is_some_and(|slot| {
                let needs_proof = slot.entry.needs_stamp(cx.now) || !slot.entry.has_proof();
                needs_proof && slot.wait != Wait::Proof
            })
    }

    /// Takes a stamped message out of its round if it lacks a proof, and then returns true.
    pub(super) fn hold_for_proof(&mut self, cx: &mut Context, peer: PeerId, id: SendId) -> bool {
        if !cx.config.proofs {
            return false;
        }
        let Some(slot) = self.outbox.get_mut(id).filter(|it| !it.entry.has_proof()) else {
            return false;
        };
        slot.entry.set_copy(peer, Copy::None);
        if slot.wait != Wait::Proof {
            slot.entry.end_round();
            self.proofs.count += 1;
            let errand = ErrandId::proof(self.proofs.count);
            let (topic, message) = (slot.entry.topic.clone(), slot.entry.message.clone().into());
            cx.streams.command(Command::Prove { errand, topic, message });
            self.proofs.asked.insert(errand, id);
            self.outbox.set_wait(id, Wait::Proof);
        }
        true
    }

    pub(crate) fn handle_proof(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        errand: ErrandId,
        proof: Option<Bytes>,
    ) {
        let Some(id) = self.proofs.asked.remove(&errand) else { return };
        self.alarm.ring();
        let Some(proof) = proof.filter(|proof| (1..=MAX_LEN).contains(&proof.len())) else {
            return self.give_up(cx, id, FailureCause::NotProved);
        };
        let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { return };
        entry.message = entry.message.clone().with_rate_limit_proof(proof);
        self.start_round(cx, peers, id);
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use waku_proto::{Status, Timestamp, WakuMessage};

    use super::super::entry::{Entry, Next};
    use super::*;
    use crate::properties::{at, peer};
    use crate::{Config, Network, Now, Outcome, PeerFailure};

    /// After how many of these refusals a message fails, and why.
    fn end(proof: &'static str, status: Status, words: &str) -> Option<(u32, FailureCause)> {
        let (config, now) =
            (Config::new(Network::shard(1, 0)), Now::new(at(0), Timestamp::from_nanos(1)));
        let topic = config.network.pubsub_topics().next()?;
        let mut entry = Entry::new(&config, topic, WakuMessage::new("a".parse().unwrap(), ""));
        entry.apply_stamp(now.mono, now.wall);
        entry.message = entry.message.clone().with_rate_limit_proof(proof);
        (1..10).find_map(|round| {
            entry.start_round();
            let failure = (peer(1), PeerFailure::refused(status, Some(words)));
            match entry.handle_failure(now, &config, &mut Rng::with_seed(1), failure) {
                Next::Finish(Outcome::Failed(failure)) => Some((round, failure.cause())),
                _ => None,
            }
        })
    }

    #[test]
    fn refusal_for_a_missing_proof_says_so_and_ends_the_retries() {
        let invalid = |proof| end(proof, Status::InvalidMessage, "RLN validation failed");
        assert_eq!(invalid(""), Some((1, FailureCause::ProofRequired)));
        assert_eq!(invalid("proof"), Some((1, FailureCause::Rejected)));
        assert_eq!(end("", Status::NoProof, ""), Some((3, FailureCause::ProofRequired)));
        assert_eq!(end("", Status::Unavailable, ""), None);
    }
}
