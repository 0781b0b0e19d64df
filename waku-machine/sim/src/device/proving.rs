//! A client's RLN prover, and its record of used ids as far as the world sees that.

use std::time::Duration;

use waku_machine::proto::WakuMessage;
use waku_machine::rln::ProofRequest;
use waku_machine::{ErrandId, Event};

use super::{Device, Task};
use crate::env::Outside;
use crate::fault::Fault;
use crate::oracle;
use crate::prover::PROVING_TIME;
use crate::rln::{Nullifier, Proof, Start, Use};

impl Device {
    /// Makes a proof under the id that the client has chosen, once the oracle has checked that.
    pub(super) fn prove_with_id(
        &mut self,
        out: &mut Outside,
        errand: ErrandId,
        request: &ProofRequest,
    ) {
        if request.wants_fresh_path() {
            self.cached_root = out.rln.root;
        }
        let nullifier =
            Nullifier { member: self.id, epoch: request.epoch(), message_id: request.message_id() };
        let signal = request.message().hash(request.topic());
        let proof = Proof { signal, nullifier, root: self.cached_root };
        self.check(out, |_, view| oracle::check_id(view, &proof));
        out.rln.uses.insert(nullifier, Use { signal, at: out.env.now });
        if let Some(allowance) = self.config.get_allowance()
            && request.message_id() + 1 == allowance.limit()
        {
            out.rln.note_closed_epoch(allowance, out.env.now);
        }

        let event = Box::new(Event::Proved { errand, proof: Some(proof.encode()) });
        self.schedule(out, self.proving_time(out), Task::Answer { run: self.run, event });
    }

    pub(super) fn proving_time(&self, out: &Outside) -> Duration {
        let slow = out.env.faults.iter().filter_map(|fault| match fault {
            Fault::SlowProver(client, time) if client == self.id => Some(time),
            _ => None,
        });
        slow.max().unwrap_or(PROVING_TIME)
    }

    /// A process is about to start. Its prover reads the member's path.
    pub(super) fn start_prover(&mut self, out: &mut Outside) {
        let Some(allowance) = self.config.get_allowance() else { return };
        self.cached_root = out.rln.root;
        if let Some(disk) = &mut self.disk
            && out.env.faults.has(Fault::LosesRecordOfIds(self.id))
        {
            disk.lose_record_of_ids();
        }
        let has_record = self.disk.as_ref().is_some_and(|disk| disk.has_record_of_ids());
        out.rln.starts.push(Start { member: self.id, at: out.env.now, has_record });
        if !has_record {
            out.rln.note_closed_epoch(allowance, out.env.now + WakuMessage::STAMP_TOLERANCE);
        }
    }
}
