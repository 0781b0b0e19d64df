//! Batches for storage, and what they leave on the disk.

use std::fs;
use std::path::Path;

use waku_machine::Changes;
use waku_machine::proto::Bytes;

/// A batch that gives each key its value, or deletes it.
pub fn batch(changes: &[(&str, Option<&str>)]) -> Changes {
    let bytes = |text: &str| Bytes::from(text.to_owned());
    let mut batch = Changes::default();
    batch.extend(changes.iter().map(|(key, value)| (bytes(key), value.map(bytes))));
    batch
}

/// Whether any file in `directory` has these bytes in it.
pub fn files_contain(directory: impl AsRef<Path>, wanted: impl AsRef<[u8]>) -> bool {
    let wanted = wanted.as_ref();
    fs::read_dir(directory).unwrap().any(|entry| {
        let content = fs::read(entry.unwrap().path()).unwrap();
        content.windows(wanted.len()).any(|window| window == wanted)
    })
}
