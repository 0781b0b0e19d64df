//! A state that is encrypted at rest.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use waku_adapter_smol::encryption::{EncryptedStorage, SymmetricKey};
use waku_adapter_smol::{Bytes, Changes, Client, Error, StateDirectory, Storage, StorageError};
use waku_tests::real::network;
use waku_tests::state::{batch, files_contain};

fn plain(directory: &TempDir) -> StateDirectory {
    StateDirectory::open(directory).unwrap()
}

fn encrypted(directory: &TempDir, key: u8) -> EncryptedStorage<StateDirectory> {
    EncryptedStorage::new(plain(directory), SymmetricKey::from_bytes(&[key; 32]))
}

/// A directory with two records under the key 1.
fn encrypted_directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    let mut state = encrypted(&directory, 1);
    assert_eq!(state.load().unwrap(), []);
    state.save(&batch(&[("a", Some("first secret")), ("b", Some("second secret"))])).unwrap();
    directory
}

fn database(directory: &TempDir) -> Vec<u8> {
    fs::read(directory.path().join("state.redb")).unwrap()
}

/// The value of a record, as it is on the disk.
fn raw_value(directory: &TempDir, key: &str) -> Bytes {
    plain(directory).load().unwrap().into_iter().find(|(other, _)| other == key).unwrap().1
}

fn put(key: &'static str, value: impl Into<Bytes>) -> Changes {
    let mut changes = Changes::default();
    changes.extend([(key.into(), Some(value.into()))]);
    changes
}

#[test]
fn values_come_back_with_the_key_and_are_not_in_the_files() {
    let directory = encrypted_directory();

    assert!(!files_contain(&directory, "secret"));
    let expected = [("a".into(), "first secret".into()), ("b".into(), "second secret".into())];
    assert_eq!(encrypted(&directory, 1).load().unwrap(), expected);
}

#[test]
fn released_state_is_encrypted_at_the_first_load_and_opens_whole() {
    let directory = TempDir::new().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/state-1/state.redb");
    fs::copy(fixture, directory.path().join("state.redb")).unwrap();
    let records = plain(&directory).load().unwrap();
    assert!(files_contain(&directory, "/toychat/2/"));

    assert_eq!(encrypted(&directory, 1).load().unwrap(), records);

    assert!(!files_contain(&directory, "/toychat/2/"));
    assert_eq!(encrypted(&directory, 1).load().unwrap(), records);
}

#[test]
fn wrong_key_and_missing_key_are_named_and_change_nothing() {
    let directory = encrypted_directory();
    let before = database(&directory);

    let wrong = Client::builder(network()).storage(encrypted(&directory, 2)).spawn();
    assert!(matches!(wrong, Err(Error::Storage(StorageError::WrongKey))), "{wrong:?}");
    let missing = Client::builder(network()).storage(plain(&directory)).spawn();
    assert!(matches!(missing, Err(Error::Storage(StorageError::NeedsKey))), "{missing:?}");
    encrypted(&directory, 1).save(&batch(&[("a", Some("not loaded"))])).unwrap_err();

    assert!(database(&directory) == before);
}

#[test]
fn value_that_was_moved_to_another_record_is_refused() {
    let directory = encrypted_directory();
    let moved = raw_value(&directory, "a");
    plain(&directory).save(&put("b", moved)).unwrap();

    let error = encrypted(&directory, 1).load().unwrap_err();

    assert!(matches!(&error, StorageError::Undecryptable(key) if key == "b"), "{error}");
}

#[test]
fn marker_that_is_newer_or_cut_short_is_not_taken_for_a_wrong_key() {
    let directory = encrypted_directory();
    let load_with_marker = |marker: &'static [u8]| {
        plain(&directory).save(&put("encryption", marker)).unwrap();
        encrypted(&directory, 1).load().unwrap_err()
    };

    assert!(matches!(load_with_marker(&[2]), StorageError::NewerEncryption(2)));
    assert!(matches!(load_with_marker(&[1, 0]), StorageError::Undecryptable(_)));
}

#[test]
fn erasing_batch_also_erases_the_ciphertext() {
    let directory = encrypted_directory();
    let ciphertext = raw_value(&directory, "a");
    let mut state = encrypted(&directory, 1);
    state.load().unwrap();

    state.save(&batch(&[("a", None)]).erasing()).unwrap();

    assert!(!files_contain(&directory, ciphertext));
    assert_eq!(state.load().unwrap(), [("b".into(), "second secret".into())]);
}
