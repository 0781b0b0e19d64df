//! Why a client or node could not start or stopped, and why a wait for it failed.

use std::io;
use std::sync::Arc;

use waku_machine::proto::Address;
use waku_machine::{ConfigError, RestoreError};

use crate::storage::StorageError;

/// Why a client or node could not start, or stopped without being told to.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// What storage holds is damaged, or from a newer version. It has been left as it was.
    #[error(transparent)]
    Restore(RestoreError),
    /// Storage could not be read or written.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The recording ends early. The client went on without it.
    #[error("the recording was cut short: {0}")]
    Recording(#[source] Arc<io::Error>),
    /// Two settings do not go together, as the text says.
    #[error("{0}")]
    Conflict(&'static str),
    /// A port could not be bound.
    #[error("cannot listen on {address}: {reason}")]
    #[non_exhaustive]
    Listen {
        /// The address on which the client or node was told to listen.
        address: Address,
        /// Why the port could not be bound, and what to try instead.
        reason: String,
    },
    /// The operating system gave no random bytes, or no thread.
    #[error("the operating system refused: {0}")]
    System(#[source] Arc<io::Error>),
    /// The driver, or the swarm with the behaviour, was dropped before the client had shut down.
    #[error("the client's driver was dropped")]
    DriverDropped,
}

impl Error {
    pub(crate) fn system(error: io::Error) -> Self {
        Self::System(error.into())
    }
}

impl From<RestoreError> for Error {
    fn from(error: RestoreError) -> Self {
        match error {
            RestoreError::Config(error) => Self::Config(error),
            error => Self::Restore(error),
        }
    }
}

/// Why a wait ended without what it waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError {
    /// The timeout passed first.
    #[error("the time was up")]
    TimedOut,
    /// The client has shut down.
    #[error("the client has shut down")]
    Closed,
    /// A channel could not read its past.
    #[error("no Store answered")]
    NoStore,
}
