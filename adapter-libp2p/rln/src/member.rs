//! Joins a credential, its registry and the prover, and keeps the member's path up to date.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use futures::lock::Mutex;
use rln::prelude::DEFAULT_TREE_DEPTH;
use waku_adapter_libp2p::rln::{Allowance, ProofRequest};
use waku_adapter_libp2p::{Builder, Bytes, Runtime};

use crate::credential::Credential;
use crate::error::Error;
use crate::field::FieldElement;
use crate::id_file::IdFile;
use crate::proof::{ProofKind, Statement};
use crate::registry::{Membership, Registry};
use crate::settings::Settings;
use crate::worker::{Path, Witness, Worker};

/// A membership that is ready to make proofs, for one client. No other process can use it until
/// this is dropped, or the client to which it is attached has ended.
pub struct Member {
    commitment: FieldElement,
    membership: Membership,
    allowance: Allowance,
    kind: ProofKind,
    registry: Box<dyn Registry>,
    /// It is locked while it is read again, so that other proofs wait for the new one.
    path: Mutex<CachedPath>,
    worker: Worker,
}

struct CachedPath {
    path: Path,
    /// When the registry was last asked for it.
    asked_at: Instant,
}

impl Member {
    /// Locks the membership, looks it up, reads its path and starts the prover's thread.
    pub async fn open(
        credential: Credential,
        registry: impl Registry,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let ids = IdFile::lock(&settings.directory, credential.fingerprint())?;
        let commitment = credential.commitment();
        let membership = registry.membership(commitment).await?;
        let allowance = settings.allowance(&credential, &membership)?;
        let asked_at = Instant::now();
        let path = read_path(&registry, &membership).await?;
        let witness = Witness { secret: credential.secret, membership };
        Ok(Self {
            commitment,
            membership,
            allowance,
            kind: settings.kind,
            registry: Box::new(registry),
            worker: Worker::start(witness, path.clone(), ids)?,
            path: Mutex::new(CachedPath { path, asked_at }),
        })
    }

    /// What the registry said of the member when it was opened.
    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Has the client that `builder` describes send as this member.
    pub fn attach<R: Runtime>(self, builder: Builder<R>) -> Builder<R> {
        let allowance = self.allowance.clone();
        let member = Arc::new(self);
        builder.member(allowance, move |request| {
            let member = member.clone();
            async move { member.prove(&request).await }
        })
    }

    /// The allowance for a client that is driven without an adapter. Give it to only one.
    pub fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    /// Makes the proof that such a client has asked for. The future does no computing itself.
    pub async fn prove(&self, request: &ProofRequest) -> Result<Bytes, Error> {
        let statement =
            Statement::new(self.kind, request.message(), request.epoch(), request.message_id());
        let wanted_at = Instant::now();
        let mut cached = self.path.lock().await;
        // Messages that are refused together share one request.
        if request.wants_fresh_path() && cached.asked_at < wanted_at {
            self.refresh(&mut cached).await?;
        }
        let path = cached.path.clone();
        drop(cached);
        self.worker.prove(statement, path).await
    }

    /// Fails only if the membership has ended. If the registry cannot be read, the old path may
    /// still be good for another node.
    async fn refresh(&self, cached: &mut CachedPath) -> Result<(), Error> {
        let asked_at = Instant::now();
        let result = match read_path(&*self.registry, &self.membership).await {
            // The path is not what is wrong, so perhaps the membership is.
            Ok(path) if path == cached.path => {
                self.registry.membership(self.commitment).await.map(drop)
            }
            Ok(path) => {
                tracing::debug!("the member's path has changed");
                cached.path = path;
                Ok(())
            }
            Err(error) => Err(error),
        };
        cached.asked_at = asked_at;
        match result {
            Err(error @ (Error::UnknownMember | Error::Expired)) => return Err(error),
            Err(error) => tracing::warn!("the member's path may be out of date: {error}"),
            Ok(()) => {}
        }
        Ok(())
    }
}

async fn read_path(registry: &dyn Registry, membership: &Membership) -> Result<Path, Error> {
    let index = membership.index();
    let path = registry.path(index).await?;
    if path.len() != DEFAULT_TREE_DEPTH || index >> DEFAULT_TREE_DEPTH != 0 {
        return Err(Error::Registry(format!(
            "it gives leaf {index} a path of {} steps, but proofs are made for a tree of depth {DEFAULT_TREE_DEPTH}",
            path.len()
        )));
    }
    Ok(path.into())
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("kind", &self.kind).finish_non_exhaustive()
    }
}
