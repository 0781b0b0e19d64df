//! Storage for a simulated application's own records.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use waku_machine::Changes;

use super::wire::lock;
use crate::storage::{Storage, StorageError};

/// A [`Storage`] in memory, for what an application saves by itself. Clones share the records, so
/// give one to each run of the application and keep one for the test's assertions.
///
/// A write takes no time, and so no kill interrupts it. The client's own state is not kept here, but
/// on the disk of [`ClientSpec::storage`](waku_sim::ClientSpec::storage).
#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<BTreeMap<Bytes, Bytes>>>);

impl Storage for Disk {
    fn load(&mut self) -> Result<Vec<(Bytes, Bytes)>, StorageError> {
        Ok(lock(&self.0).clone().into_iter().collect())
    }

    fn save(&mut self, changes: &Changes) -> Result<(), StorageError> {
        let mut records = lock(&self.0);
        for (key, value) in changes.iter() {
            match value {
                Some(value) => records.insert(key.clone(), value.clone()),
                None => records.remove(key),
            };
        }
        Ok(())
    }
}
