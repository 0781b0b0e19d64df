//! Finds the recordings that `waku explain` is given, and names their clients.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use waku_sim::Recordings;

use crate::replay;

/// One file of a recording.
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// Stands for its client. That is the directory of a rotated file, and otherwise the file.
    owner: PathBuf,
    /// It is the newest in a directory, and its writer may not have got past its header yet.
    may_be_unready: bool,
}

/// The files that `paths` name, with the rotated files of each directory from the oldest on.
pub(super) fn list(paths: &[PathBuf]) -> anyhow::Result<Vec<Source>> {
    let mut sources: Vec<Source> = Vec::new();
    for path in paths {
        let files = if path.is_dir() { rotated_files(path)? } else { vec![path.clone()] };
        for (index, file) in files.iter().enumerate() {
            let owner = file.parent().filter(|_| is_rotated(file)).unwrap_or(file).into();
            let may_be_unready = index > 0 && index == files.len() - 1;
            if sources.iter().all(|source| source.path != *file) {
                sources.push(Source { path: file.clone(), owner, may_be_unready });
            }
        }
    }
    Ok(sources)
}

fn rotated_files(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let list = || fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect();
    let files: std::io::Result<Vec<_>> = list();
    let mut files = files.with_context(|| format!("cannot read {directory:?}"))?;
    files.retain(|file| is_rotated(file));
    files.sort();
    ensure!(!files.is_empty(), "{directory:?} holds no file from --record-dir");
    Ok(files)
}

/// Whether the file has a name such as `waku-00000001.rec`.
fn is_rotated(file: &Path) -> bool {
    let number = || file.file_name()?.to_str()?.strip_prefix("waku-")?.strip_suffix(".rec");
    number().is_some_and(|number| number.parse::<u64>().is_ok())
}

pub(super) fn open(sources: &[Source]) -> anyhow::Result<Recordings> {
    let mut recordings = Recordings::new();
    for source in sources {
        let path = &source.path;
        match replay::open(path) {
            Ok(recording) => recordings = recordings.with(name(source, sources), recording),
            Err(error) if source.may_be_unready => tracing::warn!("{path:?} is left out: {error}"),
            Err(error) => {
                let text = format!("cannot explain {path:?}, which should be a file from --record");
                return Err(error.context(text));
            }
        }
    }
    Ok(recordings)
}

/// A client is named after its file or directory, and by the whole path if another has that name.
fn name(source: &Source, all: &[Source]) -> String {
    let owner = &source.owner;
    let is_alike = |it: &Source| it.owner != *owner && it.owner.file_stem() == owner.file_stem();
    let stem = owner.file_stem().filter(|_| !all.iter().any(is_alike));
    let name = stem.unwrap_or(owner.as_os_str()).to_string_lossy();
    if name.is_empty() { ".".into() } else { name.into_owned() }
}
