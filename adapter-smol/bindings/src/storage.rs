//! Where a client keeps what must survive a crash.

use std::path::PathBuf;
use std::sync::Arc;

use waku_adapter_smol::encryption::{EncryptedStorage, SymmetricKey};
use waku_adapter_smol::{self as waku, Builder, Bytes, Smol, StateDirectory, StorageError};

use crate::convert::parse_optional;
use crate::error::{CallbackError, Result, WakuError};
use crate::foreign::Foreign;

/// Says where a client keeps its outbox, its subscriptions' positions and its channels. It is opened
/// when a client is made, and can serve another once that one has shut down.
#[derive(uniffi::Object)]
pub(crate) struct Storage {
    place: Place,
    key: Option<SymmetricKey>,
}

enum Place {
    Directory(PathBuf),
    Database(Arc<Foreign<dyn Database>>),
}

#[uniffi::export]
impl Storage {
    /// A directory, which is made if it is missing. With a `key` in hex, the state is encrypted.
    #[uniffi::constructor(default(key = None))]
    fn directory(path: String, key: Option<String>) -> Result<Self> {
        if path.is_empty() {
            return Err(WakuError::invalid("path", "it is empty, but must name a directory"));
        }
        Ok(Self { place: Place::Directory(path.into()), key: parse_optional("key", key)? })
    }

    /// The application's own database. With a `key` in hex, that gets only encrypted values.
    #[uniffi::constructor(default(key = None))]
    fn custom(database: Arc<dyn Database>, key: Option<String>) -> Result<Self> {
        let place = Place::Database(Arc::new(Foreign::new(database)));
        Ok(Self { place, key: parse_optional("key", key)? })
    }
}

impl Storage {
    /// Opens it for the client that `builder` describes.
    pub(crate) fn open_for(&self, builder: Builder<Smol>) -> Result<Builder<Smol>> {
        Ok(match &self.place {
            Place::Directory(path) => self.attach(builder, StateDirectory::open(path)?),
            Place::Database(database) => self.attach(builder, DatabaseStorage(database.clone())),
        })
    }

    fn attach(&self, builder: Builder<Smol>, storage: impl waku::Storage) -> Builder<Smol> {
        match &self.key {
            Some(key) => builder.storage(EncryptedStorage::new(storage, key.clone())),
            None => builder.storage(storage),
        }
    }
}

/// A table of keys and values in the application's own database, for one client at a time.
#[uniffi::export(with_foreign)]
pub(crate) trait Database: Send + Sync {
    /// Gives every record, in any order. It is called once, by the client's constructor.
    fn load(&self) -> Result<Vec<Entry>, CallbackError>;

    /// Makes all of the batch durable, or none of it. It runs on a thread of its own, so it may
    /// block. If it throws, the client shuts down.
    fn save(&self, batch: Batch) -> Result<(), CallbackError>;
}

/// One record of a database.
#[derive(uniffi::Record)]
pub(crate) struct Entry {
    key: Vec<u8>,
    value: Vec<u8>,
}

/// The changes that one call of `save` must make. No key is named twice.
#[derive(uniffi::Record)]
pub(crate) struct Batch {
    /// The records to add or to overwrite.
    writes: Vec<Entry>,
    /// The keys of the records to delete.
    deletes: Vec<Vec<u8>>,
    /// Whether to leave no trace of the values that this or any earlier batch has removed, as by
    /// SQLite's `VACUUM`.
    must_erase: bool,
}

/// A [`Database`] in the form that the adapter takes.
struct DatabaseStorage(Arc<Foreign<dyn Database>>);

impl waku::Storage for DatabaseStorage {
    fn load(&mut self) -> Result<Vec<(Bytes, Bytes)>, StorageError> {
        let entries = self.0.call(|database| database.load()).map_err(StorageError::other)?;
        Ok(entries.into_iter().map(|entry| (entry.key.into(), entry.value.into())).collect())
    }

    fn save(&mut self, changes: &waku::Changes) -> Result<(), StorageError> {
        let mut batch =
            Batch { writes: Vec::new(), deletes: Vec::new(), must_erase: changes.must_erase() };
        for (key, value) in changes.iter() {
            match value {
                Some(value) => {
                    batch.writes.push(Entry { key: key.to_vec(), value: value.to_vec() })
                }
                None => batch.deletes.push(key.to_vec()),
            }
        }
        self.0.call(|database| database.save(batch)).map_err(StorageError::other)
    }
}
