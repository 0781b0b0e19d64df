//! What a member must be told about its network and its device.

use std::path::PathBuf;

use waku_adapter_libp2p::rln::Allowance;

use crate::credential::Credential;
use crate::error::Error;
use crate::id_file;
use crate::proof::ProofKind;
use crate::registry::Membership;

/// The length of an epoch on The Waku Network.
const DEFAULT_EPOCH_SECONDS: u64 = 600;

/// Settings for a [`Member`](crate::Member). No node tells its kind of proof or its epoch, so these
/// must be the ones that the network uses.
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    pub(crate) directory: PathBuf,
    pub(crate) kind: ProofKind,
    epoch_seconds: u64,
    assumes_unused: bool,
}

impl Settings {
    /// The defaults, which are those of The Waku Network.
    ///
    /// A member is locked to one process by a file in `directory`, and notes there which ids it has
    /// used lately. So every program that uses the membership must name the same directory. It holds
    /// no secret.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            kind: ProofKind::default(),
            epoch_seconds: DEFAULT_EPOCH_SECONDS,
            assumes_unused: false,
        }
    }

    /// The kind of proof that the nodes want. Default: [`ProofKind::Hashed`].
    pub fn kind(self, kind: ProofKind) -> Self {
        Self { kind, ..self }
    }

    /// The length of an epoch: 1 s to a day, default 600 s.
    pub fn epoch_seconds(self, seconds: u64) -> Self {
        Self { epoch_seconds: seconds, ..self }
    }

    /// Whether a client with no record of the member's ids sends at once, as
    /// [`Allowance::assume_unused`] describes. It still skips the ids that are noted in the
    /// directory. Default: off.
    pub fn assume_unused(self, on: bool) -> Self {
        Self { assumes_unused: on, ..self }
    }

    /// What the member may send, less the ids that are noted in the directory. This takes no lock,
    /// so it also works while another process is sending.
    pub fn allowance(
        &self,
        credential: &Credential,
        membership: &Membership,
    ) -> Result<Allowance, Error> {
        let member = credential.fingerprint();
        let mut allowance = Allowance::new(member, membership.limit(), self.epoch_seconds);
        for used in id_file::read(&self.directory, member)? {
            allowance = allowance.already_used(used.epoch, used.count);
        }
        Ok(allowance.assume_unused(self.assumes_unused))
    }
}
