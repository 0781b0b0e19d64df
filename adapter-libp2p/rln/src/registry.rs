//! Where memberships are looked up.

use std::time::SystemTime;

use futures::future::BoxFuture;

use crate::error::Error;
use crate::field::FieldElement;

/// The tree of a network's members. [`Contract`](crate::Contract) is the one on an Ethereum chain.
///
/// Each future should end within seconds, since a message may be waiting for it. An implementation
/// reports its own faults as [`Error::Registry`].
pub trait Registry: Send + Sync + 'static {
    /// Looks a member up. Fails with [`Error::UnknownMember`] or [`Error::Expired`] if it may not
    /// send.
    fn membership(&self, commitment: FieldElement) -> BoxFuture<'_, Result<Membership, Error>>;

    /// The siblings on the way from the leaf at `index` to the present root, lowest first.
    fn path(&self, index: u64) -> BoxFuture<'_, Result<Vec<FieldElement>, Error>>;
}

/// What a [`Registry`] knows of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    index: u64,
    limit: u32,
    expires: Option<SystemTime>,
}

impl Membership {
    /// A member whose leaf is at `index`, and who may send `limit` messages in an epoch.
    pub fn new(index: u64, limit: u32) -> Self {
        Self { index, limit, expires: None }
    }

    /// Says when it ends, unless it is extended.
    #[must_use]
    pub fn expiring(self, time: SystemTime) -> Self {
        Self { expires: Some(time), ..self }
    }

    /// The place of its leaf in the tree.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// How many messages it may send in an epoch.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// When it ends, if that is known.
    pub fn expires(&self) -> Option<SystemTime> {
        self.expires
    }
}
