//! Computes proofs, one at a time, on a thread of its own.
//!
//! Most of a proof depends only on the member and its path. That part is computed once for each
//! path, and more than halves the time of every proof after it.

use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::thread;

use futures::channel::oneshot;
use rln::prelude::{
    ArkGroth16Backend, Fr, PartialProof, PoseidonHash, RLN, RLNBuilder, RLNMerkleProof,
    RLNPartialWitnessInput, RLNWitnessInput, SecretFr, Stateless,
};
use waku_adapter_libp2p::Bytes;

use crate::error::Error;
use crate::field::FieldElement;
use crate::id_file::IdFile;
use crate::proof::Statement;
use crate::registry::Membership;

/// The siblings from a member's leaf up to the root.
pub(crate) type Path = Arc<[FieldElement]>;

/// The handle of the thread, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Worker {
    jobs: mpsc::Sender<Job>,
    /// The thread holds this only while it writes, so the member is unlocked as soon as it is dropped.
    _ids: Arc<Mutex<IdFile>>,
}

struct Job {
    statement: Statement,
    path: Path,
    answer: oneshot::Sender<Result<Bytes, Error>>,
}

impl Worker {
    /// Starts the thread, which at once prepares for proofs with `path`.
    pub(crate) fn start(witness: Witness, path: Path, ids: IdFile) -> Result<Self, Error> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let ids = Arc::new(Mutex::new(ids));
        let weak_ids = Arc::downgrade(&ids);
        let run = move || {
            let mut prover =
                Prover { rln: RLNBuilder::stateless().build(), witness, partial: None };
            let _reported_with_the_first_proof = prover.prepare(&path);
            for Job { statement, path, answer } in queue {
                if !answer.is_canceled() {
                    let noted = note_id(&weak_ids, &statement);
                    let _nobody_waits =
                        answer.send(noted.and_then(|()| prover.prove(&statement, &path)));
                }
            }
        };
        thread::Builder::new().name("waku-rln".into()).spawn(run).map_err(failed)?;
        Ok(Self { jobs, _ids: ids })
    }

    /// If the future is dropped before the proof's turn, the proof is not made.
    pub(crate) async fn prove(&self, statement: Statement, path: Path) -> Result<Bytes, Error> {
        let (answer, answered) = oneshot::channel();
        let _dropped_answer_tells = self.jobs.send(Job { statement, path, answer });
        answered.await.map_err(|_| failed("the prover's thread has ended"))?
    }
}

fn note_id(ids: &Weak<Mutex<IdFile>>, statement: &Statement) -> Result<(), Error> {
    let ids = ids.upgrade().ok_or_else(|| failed("the member has been dropped"))?;
    let mut ids = ids.lock().unwrap_or_else(PoisonError::into_inner);
    ids.note(statement.epoch, statement.message_id)
}

/// What a member knows and nobody else does, apart from its path.
pub(crate) struct Witness {
    pub(crate) secret: SecretFr,
    pub(crate) membership: Membership,
}

impl Witness {
    fn partial_input(&self, path: &[FieldElement]) -> Result<RLNPartialWitnessInput, Error> {
        RLNPartialWitnessInput::new()
            .identity_secret(self.secret.clone())
            .user_message_limit(Fr::from(self.membership.limit()))
            .merkle_proof(self.merkle_proof(path))
            .build()
            .map_err(failed)
    }

    pub(crate) fn input(
        &self,
        statement: &Statement,
        path: &[FieldElement],
    ) -> Result<RLNWitnessInput, Error> {
        RLNWitnessInput::new_single()
            .identity_secret(self.secret.clone())
            .user_message_limit(Fr::from(self.membership.limit()))
            .merkle_proof(self.merkle_proof(path))
            .x(statement.signal_hash)
            .external_nullifier(statement.external_nullifier)
            .message_id(Fr::from(statement.message_id))
            .build()
            .map_err(failed)
    }

    /// Each bit of the index, lowest first, says whether ours is the right child at that height.
    fn merkle_proof(&self, path: &[FieldElement]) -> RLNMerkleProof {
        let sides = (0..path.len()).map(|height| (self.membership.index() >> height & 1) as u8);
        RLNMerkleProof::new(path.iter().map(|sibling| sibling.0).collect(), sides.collect())
    }
}

struct Prover {
    rln: RLN<Stateless, ArkGroth16Backend<PoseidonHash>>,
    witness: Witness,
    /// The part that all proofs with this path share.
    partial: Option<(Path, PartialProof)>,
}

impl Prover {
    fn prepare(&mut self, path: &Path) -> Result<(), Error> {
        if self.partial.as_ref().is_none_or(|(prepared, _)| prepared != path) {
            let partial = self.rln.generate_partial_proof(&self.witness.partial_input(path)?);
            self.partial = Some((path.clone(), partial.map_err(failed)?));
        }
        Ok(())
    }

    fn prove(&mut self, statement: &Statement, path: &Path) -> Result<Bytes, Error> {
        self.prepare(path)?;
        let (_, partial) = self.partial.as_ref().expect("it has just been prepared");
        let input = self.witness.input(statement, path)?;
        let (proof, values) = self.rln.finish_proof(partial, &input).map_err(failed)?;
        Ok(statement.encode(&proof, &values))
    }
}

fn failed(reason: impl ToString) -> Error {
    Error::Proving(reason.to_string())
}
