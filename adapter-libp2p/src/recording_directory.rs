//! Keeps the files of a rotating recording in a directory, within a limit on their size.

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::files;

const LOCK: &str = "waku-recording.lock";
const PREFIX: &str = "waku-";
const SUFFIX: &str = ".rec";
/// A file takes up whole blocks of the disk, which have this size on common file systems. That
/// matters when a program that keeps crashing leaves many small files.
const BLOCK_LEN: u64 = 4096;

/// A directory that holds the latest [recordings](waku_machine::record) of a client, for
/// [`Builder::record_rotating`](crate::Builder::record_rotating) and
/// [`Client::start_recording`](crate::Client::start_recording).
///
/// The files are named `waku-00000001.rec` and so on, and each replays by itself. A new one is
/// started when the last has reached an eighth of the limit, and the oldest are deleted to make
/// room. Those of earlier runs count too, and are kept until their room is needed. Files with other
/// names are left alone.
///
/// The files are not encrypted. They hold payloads, topics and peers' addresses, but no key.
#[derive(Debug)]
pub struct RecordingDirectory {
    path: PathBuf,
    max_bytes: u64,
    /// The files that are no longer written, oldest first.
    finished: VecDeque<Listed>,
    /// The room that `finished` takes on the disk.
    finished_bytes: u64,
    current: Option<(Listed, File)>,
    last_number: u64,
    _lock: File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    number: u64,
    len: u64,
}

impl RecordingDirectory {
    /// The lowest limit, which has room for several snapshots of a quiet client.
    const MIN_BYTES: u64 = 64 << 10;

    /// Locks `directory`, and makes it if it is missing. Its recordings will together take at most
    /// `max_bytes`, which must be at least 64 KiB.
    ///
    /// Each file starts with a snapshot of the client, and the recording fails if one takes over
    /// half of `max_bytes`. So allow several times what the client's queues may hold.
    pub fn open(directory: impl AsRef<Path>, max_bytes: u64) -> io::Result<Self> {
        if max_bytes < Self::MIN_BYTES {
            let text = format!("a limit of {max_bytes} bytes is too low: allow at least 64 KiB");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
        }
        let path = directory.as_ref();
        let lock = lock(path)?;
        let finished = list(path)?;
        Ok(Self {
            path: path.into(),
            max_bytes: max_bytes / BLOCK_LEN * BLOCK_LEN,
            finished_bytes: finished.iter().map(|file| room_for(file.len)).sum(),
            last_number: finished.last().map_or(0, |file| file.number),
            finished: finished.into(),
            current: None,
            _lock: lock,
        })
    }

    pub(crate) fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Finishes the current file, so that the next bytes start a new one.
    pub(crate) fn end_file(&mut self) {
        if let Some((listed, _)) = self.current.take() {
            self.finished_bytes += room_for(listed.len);
            self.finished.push_back(listed);
        }
    }

    /// Makes room for `bytes`, and appends them to the current file. The caller must not let one
    /// file outgrow the limit.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let len = self.current.as_ref().map_or(0, |(listed, _)| listed.len) + bytes.len() as u64;
        self.delete_oldest_files(room_for(len))?;
        let (listed, mut file) = match self.current.take() {
            Some(current) => current,
            None => self.create_file()?,
        };
        file.write_all(bytes)?;
        self.current = Some((Listed { len, ..listed }, file));
        Ok(())
    }

    /// Deletes files until the current one can take `wanted_room`.
    fn delete_oldest_files(&mut self, wanted_room: u64) -> io::Result<()> {
        while self.finished_bytes + wanted_room > self.max_bytes
            && let Some(oldest) = self.finished.pop_front()
        {
            self.finished_bytes -= room_for(oldest.len);
            match fs::remove_file(self.path.join(file_name(oldest.number))) {
                // The user may have moved the file away, to keep it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn create_file(&mut self) -> io::Result<(Listed, File)> {
        self.last_number = self.last_number.saturating_add(1);
        let path = self.path.join(file_name(self.last_number));
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create_new(true).open(&path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot create {path:?}: {error}"))
        })?;
        Ok((Listed { number: self.last_number, len: 0 }, file))
    }
}

fn room_for(len: u64) -> u64 {
    len.max(1).next_multiple_of(BLOCK_LEN)
}

fn file_name(number: u64) -> String {
    format!("{PREFIX}{number:08}{SUFFIX}")
}

/// The number of a file, if its name is exactly the one that we would give it.
fn file_number(name: &str) -> Option<u64> {
    let number = name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok()?;
    (name == file_name(number)).then_some(number)
}

/// The recordings in `directory`, oldest first.
fn list(directory: &Path) -> io::Result<Vec<Listed>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if let Some(number) = entry.file_name().to_str().and_then(file_number) {
            files.push(Listed { number, len: entry.metadata()?.len() });
        }
    }
    files.sort();
    Ok(files)
}

fn lock(directory: &Path) -> io::Result<File> {
    files::create_private_directory(directory)?;
    let file = files::open_lock_file(&directory.join(LOCK))?;
    // A file system without locks is no reason to refuse.
    if let Err(TryLockError::WouldBlock) = files::try_lock(&file) {
        let text = "another client is recording there: name another directory";
        return Err(io::Error::new(io::ErrorKind::ResourceBusy, text));
    }
    Ok(file)
}
