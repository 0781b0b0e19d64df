//! Locks a member to one process, and notes beside the lock which ids it has used lately.
//!
//! A client's own record of ids is in its storage, and knows nothing of a run with other storage or
//! with none. This note follows the member instead. It only ever adds to what a client takes for
//! used, so a client with a stale or restored state skips the ids that were used meanwhile.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use waku_adapter_libp2p::files;

use crate::error::Error;

/// The first line of the note. Each further line has an epoch and its count of used ids.
const HEADER: &str = "waku-rln used ids, format 1";
/// How many epochs the note keeps, which are those that were used last.
const MAX_EPOCHS: usize = 16;

/// How many ids of one epoch are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Used {
    pub(crate) epoch: u64,
    pub(crate) count: u32,
}

/// The note of a member that is locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct IdFile {
    path: PathBuf,
    /// The epoch that was used last comes last.
    used: Vec<Used>,
    _lock: File,
}

impl IdFile {
    /// Makes `directory` if it is missing.
    pub(crate) fn lock(directory: &Path, member: u64) -> Result<Self, Error> {
        files::create_private_directory(directory).map_err(|error| unusable(directory, error))?;

        let path = path_of(directory, member);
        let lock_path = path.with_extension("lock");
        let lock =
            files::open_lock_file(&lock_path).map_err(|error| unusable(&lock_path, error))?;
        match files::try_lock(&lock) {
            Ok(()) => Ok(Self { path, used: read(directory, member)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(lock_path)),
            Err(TryLockError::Error(error)) => Err(unusable(&lock_path, error)),
        }
    }

    /// Makes it durable that `message_id` of `epoch` is used.
    pub(crate) fn note(&mut self, epoch: u64, message_id: u32) -> Result<(), Error> {
        let earlier = self.used.extract_if(.., |used| used.epoch == epoch).map(|used| used.count);
        let count = earlier.fold(message_id.saturating_add(1), u32::max);
        self.used.push(Used { epoch, count });
        self.used.drain(..self.used.len().saturating_sub(MAX_EPOCHS));
        self.write().map_err(|error| unusable(&self.path, error))
    }

    /// Replaces the file by a rename, so that a crash or a reader never meets half of it.
    fn write(&self) -> io::Result<()> {
        let lines = self.used.iter().map(|Used { epoch, count }| format!("{epoch} {count}\n"));
        let text = format!("{HEADER}\n{}", lines.collect::<String>());
        let unfinished = self.path.with_extension("new");
        let mut file = File::create(&unfinished)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        drop(file);
        files::rename_durably(&unfinished, &self.path)
    }
}

/// Reads a member's note, whether or not some process has locked it.
pub(crate) fn read(directory: &Path, member: u64) -> Result<Vec<Used>, Error> {
    let path = path_of(directory, member);
    match fs::read(&path) {
        Ok(bytes) => parse(&bytes).ok_or_else(|| {
            unusable(&path, "it is damaged or too new: wait until the epoch is over, and delete it")
        }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(unusable(&path, error)),
    }
}

fn parse(bytes: &[u8]) -> Option<Vec<Used>> {
    // A last line that was cut short would show too low a count.
    let mut lines = str::from_utf8(bytes).ok().filter(|text| text.ends_with('\n'))?.lines();
    lines.next().filter(|line| *line == HEADER)?;
    let parse_line = |line: &str| {
        let (epoch, count) = line.split_once(' ')?;
        Some(Used { epoch: epoch.parse().ok()?, count: count.parse().ok()? })
    };
    lines.map(parse_line).collect()
}

fn path_of(directory: &Path, member: u64) -> PathBuf {
    directory.join(format!("{member:016x}.ids"))
}

fn unusable(path: &Path, reason: impl ToString) -> Error {
    Error::File { path: path.into(), reason: reason.to_string() }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn member_is_locked_until_its_file_is_dropped_and_others_are_not() {
        let directory = TempDir::new().unwrap();
        let first = IdFile::lock(directory.path(), 1).unwrap();

        assert!(matches!(IdFile::lock(directory.path(), 1), Err(Error::Locked(_))));
        assert!(IdFile::lock(directory.path(), 2).is_ok());
        drop(first);
        assert!(IdFile::lock(directory.path(), 1).is_ok());
    }

    #[test]
    fn count_never_falls_and_the_epochs_that_were_used_last_are_kept() {
        let directory = TempDir::new().unwrap();
        let mut file = IdFile::lock(directory.path(), 1).unwrap();
        for epoch in 100..100 + MAX_EPOCHS as u64 {
            file.note(epoch, 0).unwrap();
        }
        file.note(7, 11).unwrap();
        file.note(7, 3).unwrap();

        let used = read(directory.path(), 1).unwrap();
        assert_eq!((used.len(), used[0].epoch), (MAX_EPOCHS, 101));
        assert_eq!(used.last(), Some(&Used { epoch: 7, count: 12 }));
    }

    #[test]
    fn note_that_is_cut_short_is_not_read() {
        assert_eq!(parse(format!("{HEADER}\n7 12\n").as_bytes()).unwrap().len(), 1);
        assert_eq!(parse(format!("{HEADER}\n7 1").as_bytes()), None);
        assert_eq!(parse(b""), None);
    }
}
