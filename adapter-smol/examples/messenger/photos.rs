//! Photos as files. They are saved as they are, so that a viewer can open them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Result;

/// The folder for the photos that one room has received.
pub(super) struct Photos(pub(super) PathBuf);

impl Photos {
    /// Saves a photo under the hash of its bytes. The sender chooses the message's id and its own
    /// name, so neither may go into a path. Saving the same photo again changes nothing.
    pub(super) fn save(&self, bytes: &[u8]) -> io::Result<PathBuf> {
        let hash: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        let path = self.0.join(hash).with_extension(extension(bytes));
        if !path.try_exists()? {
            fs::create_dir_all(&self.0)?;
            // A crash must not leave half a photo under the final name.
            let unfinished = path.with_extension("part");
            let mut file = File::create(&unfinished)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(unfinished, &path)?;
        }
        Ok(path)
    }

    pub(super) fn delete_all(&self) -> io::Result<()> {
        if self.0.try_exists()? { fs::remove_dir_all(&self.0) } else { Ok(()) }
    }
}

/// What is not a known kind of picture gets an extension that no program runs.
fn extension(bytes: &[u8]) -> &'static str {
    match bytes {
        [0xff, 0xd8, 0xff, ..] => "jpg",
        [0x89, b'P', b'N', b'G', ..] => "png",
        _ => "dat",
    }
}

/// Reads a photo to be sent. However long the file is, no more than `limit` bytes are held.
pub(super) fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if bytes.len() > limit {
        return Err(format!("{path:?} is too large: a photo can have {limit} bytes").into());
    }
    Ok(bytes)
}
