//! Keeps track of the RLN proofs that the application is making for us.

use alloc::collections::BTreeMap;

use waku_proto::{Bytes, PubsubTopic, WakuMessage};

use crate::boundary::{Command, ErrandId};
use crate::context::Context;
use crate::ids::SendId;

/// A proof takes a good part of a second, and a stamp is good for 20. So a backlog is stamped only
/// as the prover gets to it.
const MAX_PARALLEL: usize = 2;
/// nwaku's proofs take under 400 bytes.
const MAX_LEN: usize = 500;
/// What a proof adds to a message, with its tag and length.
pub(super) const OVERHEAD: usize = MAX_LEN + 4;

pub(super) fn is_valid(proof: &Bytes) -> bool {
    (1..=MAX_LEN).contains(&proof.len())
}

#[derive(Debug, Default)]
pub(super) struct Proofs {
    asked: BTreeMap<ErrandId, SendId>,
    count: u64,
}

impl Proofs {
    pub(super) fn has_room(&self) -> bool {
        self.asked.len() < MAX_PARALLEL
    }

    pub(super) fn ask(
        &mut self,
        cx: &mut Context,
        id: SendId,
        topic: &PubsubTopic,
        message: &WakuMessage,
    ) {
        self.count += 1;
        let errand = ErrandId::proof(self.count);
        self.asked.insert(errand, id);
        cx.streams.command(Command::Prove {
            errand,
            topic: topic.clone(),
            message: message.clone().into(),
        });
    }

    /// The send that an answer of the prover is for, unless it has been given up.
    pub(super) fn handle_answer(&mut self, errand: ErrandId) -> Option<SendId> {
        self.asked.remove(&errand)
    }

    /// Stops the work for a send that has had its outcome, if there is any.
    pub(super) fn abandon(&mut self, cx: &mut Context, id: SendId) {
        for (errand, _) in self.asked.extract_if(.., |_, send| *send == id) {
            cx.streams.command(Command::Abandon { errand });
        }
    }
}
