//! Encrypts the values of any other storage. `docs/formats.md` describes the records.

use std::fmt;

use bytes::Bytes;
use getrandom::SysRng;
use waku_machine::Changes;
use waku_machine::proto::encryption::{RecordCipher, SymmetricKey};

use super::{ENCRYPTION_MARKER, Storage, StorageError};

/// The version of the format that this build writes, and the newest that it reads.
const VERSION: u8 = 1;

/// A [`Storage`] that encrypts every value before it reaches another.
///
/// A state that is not encrypted yet is encrypted whole at the first load, in one batch that
/// [must erase](Changes::must_erase). After that it opens only with the same key.
///
/// The keys of the records and the sizes of their values stay visible. They show how many sends,
/// topics and channels there are, and include the hashes of recently received messages. A changed
/// value is detected, but a record that is removed or replaced by its own earlier value is not.
pub struct EncryptedStorage<S> {
    storage: S,
    key: SymmetricKey,
    /// It depends on the state's salt, so it is `None` until the state has been loaded.
    cipher: Option<RecordCipher>,
}

impl<S: Storage> EncryptedStorage<S> {
    /// Encrypts what goes into `storage`, under a key that is derived from `key`.
    pub fn new(storage: S, key: SymmetricKey) -> Self {
        Self { storage, key, cipher: None }
    }

    /// Replaces all `records` of a plain state by encrypted ones, and adds the marker.
    fn encrypt_state(&mut self, records: &[(Bytes, Bytes)]) -> Result<RecordCipher, StorageError> {
        let mut salt = [0; 32];
        getrandom::fill(&mut salt).map_err(StorageError::other)?;
        let cipher = RecordCipher::new(&self.key, &salt);
        let key_check = seal(&cipher, ENCRYPTION_MARKER, &[])?;
        let marker = [&[VERSION][..], &salt, &key_check].concat();

        let mut changes = seal_all(&cipher, records.iter().map(|(key, value)| (key, Some(value))))?;
        changes.extend([(Bytes::from_static(ENCRYPTION_MARKER), Some(marker.into()))]);
        self.storage.save(&changes.erasing())?;
        Ok(cipher)
    }

    /// The cipher of the state that has this marker, if our key is the right one.
    fn read_marker(&self, marker: &[u8]) -> Result<RecordCipher, StorageError> {
        let damaged = || StorageError::Undecryptable(Bytes::from_static(ENCRYPTION_MARKER));
        let (salt, key_check) = match marker {
            [VERSION, rest @ ..] => rest.split_first_chunk().ok_or_else(damaged)?,
            [] | [0, ..] => return Err(damaged()),
            [newer, ..] => return Err(StorageError::NewerEncryption(*newer)),
        };
        let cipher = RecordCipher::new(&self.key, salt);
        cipher.open(ENCRYPTION_MARKER, key_check).map_err(|_| StorageError::WrongKey)?;
        Ok(cipher)
    }
}

impl<S: Storage> Storage for EncryptedStorage<S> {
    fn load(&mut self) -> Result<Vec<(Bytes, Bytes)>, StorageError> {
        let mut records = self.storage.load()?;
        let Some(index) = records.iter().position(|(key, _)| key == ENCRYPTION_MARKER) else {
            self.cipher = Some(self.encrypt_state(&records)?);
            return Ok(records);
        };
        let (_, marker) = records.remove(index);
        let cipher = self.read_marker(&marker)?;
        for (key, value) in &mut records {
            let opened = cipher.open(key, value);
            *value = opened.map_err(|_| StorageError::Undecryptable(key.clone()))?.into();
        }
        self.cipher = Some(cipher);
        Ok(records)
    }

    fn save(&mut self, changes: &Changes) -> Result<(), StorageError> {
        let Some(cipher) = &self.cipher else {
            return Err(StorageError::other("encrypted storage must be loaded before it is saved"));
        };
        let mut sealed = seal_all(cipher, changes.iter())?;
        if changes.must_erase() {
            sealed = sealed.erasing();
        }
        self.storage.save(&sealed)
    }
}

impl<S: fmt::Debug> fmt::Debug for EncryptedStorage<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EncryptedStorage").field(&self.storage).finish()
    }
}

/// A batch with these changes, in which each value is encrypted.
fn seal_all<'a>(
    cipher: &RecordCipher,
    changes: impl Iterator<Item = (&'a Bytes, Option<&'a Bytes>)>,
) -> Result<Changes, StorageError> {
    let mut sealed = Changes::default();
    for (key, value) in changes {
        let value = value.map(|value| seal(cipher, key, value)).transpose()?;
        sealed.extend([(key.clone(), value)]);
    }
    Ok(sealed)
}

fn seal(cipher: &RecordCipher, key: &[u8], value: &[u8]) -> Result<Bytes, StorageError> {
    cipher.seal(key, value, &mut SysRng).map(Bytes::from).map_err(StorageError::other)
}
