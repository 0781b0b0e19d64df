//! The files that a client writes, and the care that they replace none that it reads.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use same_file::Handle;
use waku_adapter_smol::encryption::EncryptedStorage;
use waku_adapter_smol::{Builder, RecordingDirectory, Smol, StateDirectory};

use crate::flags::{bad_usage, size};
use crate::keys::state_key;

/// The files that `StateDirectory` keeps.
const STATE_FILES: [&str; 2] = ["state.redb", "lock"];
/// Half of it has room for a snapshot of a client whose outbox and subscription are both full.
const DEFAULT_RECORD_LIMIT: u64 = 128 << 20;

/// A file that the command reads, with the flag that names it.
pub(crate) struct Input {
    flag: &'static str,
    path: PathBuf,
}

impl Input {
    /// The input of a flag, if that was given.
    pub(crate) fn of(flag: &'static str, path: Option<&PathBuf>) -> Option<Self> {
        path.map(|path| Self { flag, path: path.clone() })
    }
}

/// The files of a client that runs for long.
#[derive(Args)]
pub(crate) struct FileFlags {
    /// Keep the client's state in this directory, so that a crash loses nothing
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Encrypt the state with this key, as `waku key` makes it [default: $WAKU_STATE_KEY]
    #[arg(long, value_name = "FILE", requires = "state")]
    state_key_file: Option<PathBuf>,
    /// Record the run, payloads included, for `waku replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// As --record, but keep only the latest part, in files that each replay by themselves
    #[arg(long, value_name = "DIR", conflicts_with = "record")]
    record_dir: Option<PathBuf>,
    /// How much room the files in --record-dir may take together [default: 128MiB]
    #[arg(long, value_name = "SIZE", requires = "record_dir", conflicts_with = "record", value_parser = size)]
    record_limit: Option<u64>,
}

impl FileFlags {
    pub(crate) fn has_state(&self) -> bool {
        self.state.is_some()
    }

    /// Gives the client its state directory and its recording. `inputs` are the other files that
    /// the command reads, none of which the recording may replace.
    pub(crate) fn apply(
        &self,
        mut builder: Builder<Smol>,
        mut inputs: Vec<Input>,
    ) -> anyhow::Result<Builder<Smol>> {
        if let Some(directory) = &self.state {
            let key = state_key(self.state_key_file.as_deref())?;
            let storage = StateDirectory::open(directory)?;
            builder = match key {
                Some(key) => builder.storage(EncryptedStorage::new(storage, key)),
                None => builder.storage(storage),
            };
            inputs.extend(Input::of("--state-key-file", self.state_key_file.as_ref()));
            inputs.extend(
                STATE_FILES.map(|name| Input { flag: "--state", path: directory.join(name) }),
            );
        }
        if let Some(path) = &self.record {
            refuse_to_replace("--record", path, &inputs)?;
            let file =
                open_recording(path).with_context(|| format!("cannot record to {path:?}"))?;
            builder = builder.record(file);
        }
        if let Some(path) = &self.record_dir {
            let limit = self.record_limit.unwrap_or(DEFAULT_RECORD_LIMIT);
            let directory = match RecordingDirectory::open(path, limit) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    return Err(bad_usage(format!("cannot record to {path:?}: {error}")));
                }
                opened => opened.with_context(|| format!("cannot record to {path:?}"))?,
            };
            builder = builder.record_rotating(directory);
        }
        Ok(builder)
    }
}

/// Fails if `path`, which `flag` would write, is one of `inputs` or standard input, under any name.
pub(crate) fn refuse_to_replace(flag: &str, path: &Path, inputs: &[Input]) -> anyhow::Result<()> {
    let Some(target) = regular_file(path) else { return Ok(()) };
    let input =
        inputs.iter().find(|input| regular_file(&input.path).is_some_and(|it| it == target));
    let owner = match input {
        Some(input) => input.flag,
        None if Handle::stdin().is_ok_and(|stdin| stdin == target) => "standard input",
        None => return Ok(()),
    };
    Err(bad_usage(format!(
        "{flag} would replace {path:?}, which is in use for {owner}: name another file"
    )))
}

/// Only a regular file can be lost, and opening a named pipe would wait for its other end.
fn regular_file(path: &Path) -> Option<Handle> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Handle::from_path(path).ok()
}

/// The file is emptied only once it is locked. The lock lasts for as long as it is open.
fn open_recording(path: &Path) -> anyhow::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.is_file() {
        // A file system without locks is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another process is writing it: name another file");
        }
        file.set_len(0)?;
    }
    Ok(file)
}
