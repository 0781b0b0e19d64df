//! The file operations that differ between systems: private directories, locks and durable renames.
//!
//! waku-rln uses them too. They are no part of this crate's API.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

/// Makes `directory` and its parents if they are missing. On Unix only their owner can read them.
/// On Windows they inherit the rights of their parent.
pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
        _ => error,
    })
}

/// Opens a file that is to be locked, and makes it if it is missing.
pub fn open_lock_file(path: &Path) -> io::Result<File> {
    // Windows refuses to lock a file that is open only for appending.
    File::options().create(true).write(true).truncate(false).open(path)
}

/// Takes the exclusive lock on `file` without waiting. Closing the file releases it.
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    #[cfg(target_os = "android")]
    return try_flock(file);
    #[cfg(not(target_os = "android"))]
    file.try_lock()
}

/// Android has `flock`, but the standard library calls it there only from Rust 1.98 on.
#[cfg(any(target_os = "android", all(test, target_os = "linux")))]
fn try_flock(file: &File) -> Result<(), TryLockError> {
    use rustix::fs::{FlockOperation, flock};
    use rustix::io::Errno;

    flock(file, FlockOperation::NonBlockingLockExclusive).map_err(|errno| match errno {
        Errno::WOULDBLOCK => TryLockError::WouldBlock,
        errno => TryLockError::Error(errno.into()),
    })
}

/// Puts the file `from` in the place of `to`, in the same directory, so that a power cut does not
/// undo it. The contents must be durable already. Close both files first, since Windows may refuse
/// to replace one that is open.
pub fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    if cfg!(unix) {
        sync_directory(&to.with_file_name("."))
    } else {
        // Windows cannot open a directory as a file. Flushing a file also flushes its metadata.
        File::options().write(true).open(to)?.sync_all()
    }
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    match File::open(directory)?.sync_all() {
        // Some file systems, such as those of shared folders, have no way to sync a directory.
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported) => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[cfg(target_os = "linux")]
    #[test]
    fn androids_lock_keeps_out_a_second_holder_until_its_file_is_closed() {
        let directory = TempDir::new().unwrap();
        let open = || open_lock_file(&directory.path().join("lock")).unwrap();
        let first = open();
        try_flock(&first).unwrap();

        assert!(matches!(try_flock(&open()), Err(TryLockError::WouldBlock)));
        assert!(matches!(open().try_lock(), Err(TryLockError::WouldBlock)));
        drop(first);
        assert!(try_flock(&open()).is_ok());
    }

    #[test]
    fn file_is_replaced_while_a_reader_has_it_open() {
        let directory = TempDir::new().unwrap();
        let [old, new] = ["old", "new"].map(|name| directory.path().join(name));
        fs::write(&old, "before").unwrap();
        fs::write(&new, "after").unwrap();
        let reader = File::open(&old).unwrap();

        rename_durably(&new, &old).unwrap();

        assert_eq!(fs::read_to_string(&old).unwrap(), "after");
        assert_eq!(io::read_to_string(reader).unwrap(), "before");
    }

    /// Linux answers `EINVAL` for any directory of procfs.
    #[cfg(target_os = "linux")]
    #[test]
    fn directory_that_cannot_be_synced_is_no_error_but_a_missing_one_is() {
        let unsyncable = Path::new("/proc/self");
        assert!(File::open(unsyncable).unwrap().sync_all().is_err());
        assert!(sync_directory(unsyncable).is_ok());

        let directory = TempDir::new().unwrap();
        assert!(sync_directory(&directory.path().join("missing")).is_err());
    }
}
