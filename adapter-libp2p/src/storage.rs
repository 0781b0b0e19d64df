//! Where a client keeps what must survive a crash.

#[cfg(feature = "redb")]
mod directory;
#[cfg(feature = "encryption")]
mod encrypted;

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use waku_machine::Changes;

#[cfg(feature = "redb")]
pub use self::directory::StateDirectory;
#[cfg(feature = "encryption")]
pub use self::encrypted::EncryptedStorage;

/// The key of the record that marks a state as encrypted.
const ENCRYPTION_MARKER: &[u8] = b"encryption";

/// A table of keys and values, for one client at a time. Implement it to keep the client's state in
/// the application's own database. The records carry their format's version.
pub trait Storage: Send + 'static {
    /// Every record, in any order. Called once, before any save.
    fn load(&mut self) -> Result<Vec<(Bytes, Bytes)>, StorageError>;

    /// Makes all of `changes` durable, or none. It may block. An error shuts the client down.
    ///
    /// If the batch [must erase](Changes::must_erase), also leave no trace of the values that it or
    /// any earlier batch has deleted or overwritten.
    fn save(&mut self, changes: &Changes) -> Result<(), StorageError>;
}

/// Why storage cannot be used. What it held is still there.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// Another client has this directory or file open.
    #[error("{0:?} is in use by another client: stop that one, or give each its own directory")]
    Locked(PathBuf),
    /// A file does not hold what this library wrote to it.
    #[error("{path:?} is damaged ({reason}): restore it, or move it away to start afresh")]
    #[non_exhaustive]
    Damaged {
        /// The path of the damaged file.
        path: PathBuf,
        /// What the database found wrong with the file.
        reason: String,
    },
    /// The disk that holds this path is full, or a quota is used up.
    #[error(
        "there is no space left for {0:?}: free some and start again; what was saved is intact"
    )]
    Full(PathBuf),
    /// The file system refused for another reason.
    #[error("cannot use {path:?}: {reason}")]
    #[non_exhaustive]
    Unusable {
        /// The path of the file or directory that could not be used.
        path: PathBuf,
        /// The text of the error that the operating system or the database gave.
        reason: String,
    },
    /// The state is encrypted, and was opened without `EncryptedStorage`.
    #[error("the saved state is encrypted: give the key that it was saved with")]
    NeedsKey,
    /// The state is encrypted under another key.
    #[error("the saved state is encrypted under another key: give the key that it was saved with")]
    WrongKey,
    /// The state is encrypted in this format version, which is newer than this build can read.
    #[error("the saved state is encrypted in format version {0}, which is too new: upgrade")]
    NewerEncryption(u8),
    /// The value of the record with this key has been changed since it was encrypted.
    #[error("the saved state is damaged: its record \"{}\" does not decrypt", .0.escape_ascii())]
    Undecryptable(Bytes),
    /// An application's own storage failed.
    #[error("storage failed: {0}")]
    Other(Arc<dyn Error + Send + Sync>),
}

impl StorageError {
    /// Wraps an error of an application's own storage.
    pub fn other(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Other(error.into().into())
    }
}

/// Fails if these records are still encrypted, which the machine would report as damage.
pub(crate) fn refuse_encrypted(records: &[(Bytes, Bytes)]) -> Result<(), StorageError> {
    if records.iter().any(|(key, _)| key == ENCRYPTION_MARKER) {
        return Err(StorageError::NeedsKey);
    }
    Ok(())
}
