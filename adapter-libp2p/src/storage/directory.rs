//! The default storage: a redb database in a directory.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use redb::backends::InMemoryBackend;
use redb::{
    Database, DatabaseError, ReadableDatabase, ReadableTable, StorageBackend, Table,
    TableDefinition,
};
use waku_machine::Changes;

use super::{Storage, StorageError};
use crate::files;

const DATABASE: &str = "state.redb";
/// The name of a new database until it is whole.
const UNFINISHED: &str = "state.redb.new";
const LOCK: &str = "lock";
const RECORDS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("records");

/// A small cache is enough, since the client reads its state only once. redb's default is 1 GiB.
const CACHE_BYTES: usize = 1 << 20;

/// A client's state in a directory, which is locked for as long as this lives.
///
/// It holds payloads that are still to be sent, unencrypted, and no key. `EncryptedStorage`
/// encrypts them.
///
/// A batch that [must erase](Changes::must_erase) replaces the database by a copy of its live
/// records, and so needs room for both. The file system frees the old file without overwriting it.
pub struct StateDirectory {
    path: PathBuf,
    /// It is opened for writing only at the first save, so that a state which the client refuses is
    /// left exactly as it was.
    database: Option<Database>,
    _lock: File,
}

impl StateDirectory {
    /// Locks `directory`, and makes it and its database if they are missing.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, StorageError> {
        let directory = directory.as_ref();
        let lock = lock(directory)?;
        let path = directory.join(DATABASE);
        if !path.try_exists().map_err(|error| explain(&path, error.into()))? {
            create(&path).map_err(|error| explain(&path, error))?;
        }
        Ok(Self { path, database: None, _lock: lock })
    }

    /// The database, which is opened for writing if it is not yet.
    fn writable(&mut self) -> Result<&Database, redb::Error> {
        let database = match self.database.take() {
            Some(database) => database,
            None => {
                // A crash while erasing leaves a copy, whose records would outlive their deletion.
                remove_unfinished(&self.path)?;
                settings().open(&self.path)?
            }
        };
        Ok(self.database.insert(database))
    }

    fn read(&self) -> Result<Vec<(Bytes, Bytes)>, redb::Error> {
        if let Some(database) = &self.database {
            return read(database);
        }
        match settings().open_read_only(&self.path) {
            Ok(database) => read(&database),
            Err(DatabaseError::RepairAborted) => read(&repaired_copy(&self.path)?),
            Err(error) => Err(error.into()),
        }
    }

    fn write(&mut self, changes: &Changes) -> Result<(), redb::Error> {
        let mut transaction = self.writable()?.begin_write()?;
        // Otherwise damage to the last commit looks like a crash during it, and is rolled back.
        transaction.set_two_phase_commit(true);
        let mut table = transaction.open_table(RECORDS)?;
        for (key, value) in changes.iter() {
            match value {
                Some(value) => table.insert(&key[..], &value[..])?,
                None => table.remove(&key[..])?,
            };
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    /// Applies `changes` by replacing the database, since redb keeps old values in its free pages.
    /// The rename is the commit: a crash before it leaves the old database, without the changes.
    fn rewrite(&mut self, changes: &Changes) -> Result<(), redb::Error> {
        let old = self.writable()?.begin_read()?.open_table(RECORDS)?;
        let permissions = fs::metadata(&self.path)?.permissions();
        let changed: BTreeSet<&[u8]> = changes.iter().map(|(key, _)| &key[..]).collect();
        let written = write_unfinished(&self.path, |new| {
            fs::set_permissions(self.path.with_file_name(UNFINISHED), permissions)?;
            for record in old.iter()? {
                let (key, value) = record?;
                if !changed.contains(key.value()) {
                    new.insert(key.value(), value.value())?;
                }
            }
            for (key, value) in changes.iter() {
                if let Some(value) = value {
                    new.insert(&key[..], &value[..])?;
                }
            }
            Ok(())
        });
        if let Err(error) = written {
            let _tried_again_at_the_next_start = remove_unfinished(&self.path);
            return Err(error);
        }
        // Windows does not replace a file that is open.
        drop(old);
        self.database = None;
        Ok(rename_unfinished(&self.path)?)
    }
}

impl Storage for StateDirectory {
    fn load(&mut self) -> Result<Vec<(Bytes, Bytes)>, StorageError> {
        self.read().map_err(|error| explain(&self.path, error))
    }

    fn save(&mut self, changes: &Changes) -> Result<(), StorageError> {
        let result = if changes.must_erase() { self.rewrite(changes) } else { self.write(changes) };
        result.map_err(|error| explain(&self.path, error))
    }
}

impl fmt::Debug for StateDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateDirectory").field(&self.path).finish()
    }
}

fn settings() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

/// Makes `directory` if it is missing, and takes its lock. Closing the file releases the lock.
fn lock(directory: &Path) -> Result<File, StorageError> {
    let failed = |error: io::Error| explain(directory, error.into());
    files::create_private_directory(directory).map_err(failed)?;
    let file = files::open_lock_file(&directory.join(LOCK)).map_err(failed)?;
    match files::try_lock(&file) {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StorageError::Locked(directory.into())),
        // A file system without locks is no reason to refuse.
        Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => Ok(file),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

/// The database gets its name only when it is whole, so an empty or short one is always damage.
fn create(path: &Path) -> Result<(), redb::Error> {
    write_unfinished(path, |_| Ok(()))?;
    Ok(rename_unfinished(path)?)
}

/// Makes a durable database beside the one at `path`, with the records that `fill` gives it.
fn write_unfinished(
    path: &Path,
    fill: impl FnOnce(&mut Table<'_, &[u8], &[u8]>) -> Result<(), redb::Error>,
) -> Result<(), redb::Error> {
    remove_unfinished(path)?;
    let database = settings().create(path.with_file_name(UNFINISHED))?;
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    fill(&mut transaction.open_table(RECORDS)?)?;
    transaction.commit()?;
    database.close()?;
    Ok(())
}

/// Makes the new database the one at `path`, durably.
fn rename_unfinished(path: &Path) -> io::Result<()> {
    files::rename_durably(&path.with_file_name(UNFINISHED), path)
}

fn remove_unfinished(path: &Path) -> io::Result<()> {
    match fs::remove_file(path.with_file_name(UNFINISHED)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// After a crash, redb can find the last commit only by opening the file for writing, and it then
/// writes before it has checked the file. So the repair is made on a copy in memory.
fn repaired_copy(path: &Path) -> Result<Database, redb::Error> {
    let bytes = fs::read(path)?;
    let copy = InMemoryBackend::new();
    copy.set_len(bytes.len() as u64)?;
    copy.write(0, &bytes)?;
    settings().create_with_backend(copy).map_err(|error| match error.into() {
        // Memory cannot fail to be read, so the file refers to a place beyond its end.
        redb::Error::Io(_) => redb::Error::Corrupted("it is cut short".into()),
        error => error,
    })
}

fn read(database: &impl ReadableDatabase) -> Result<Vec<(Bytes, Bytes)>, redb::Error> {
    let table = database.begin_read()?.open_table(RECORDS)?;
    let copy = Bytes::copy_from_slice;
    let records = table
        .iter()?
        .map(|record| record.map(|(key, value)| (copy(key.value()), copy(value.value()))));
    Ok(records.collect::<Result<_, _>>()?)
}

/// Sorts an error by what the user can do about it.
fn explain(path: &Path, error: redb::Error) -> StorageError {
    use io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};
    let path = path.to_owned();
    match error {
        redb::Error::DatabaseAlreadyOpen => StorageError::Locked(path),
        redb::Error::Io(error) => match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => StorageError::Full(path),
            InvalidData | UnexpectedEof => {
                StorageError::Damaged { path, reason: error.to_string() }
            }
            _ => StorageError::Unusable { path, reason: error.to_string() },
        },
        redb::Error::Corrupted(reason) => StorageError::Damaged { path, reason },
        error => StorageError::Unusable { path, reason: error.to_string() },
    }
}
