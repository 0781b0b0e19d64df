//! Decides when a rotating recording goes on in a new file.

use std::io;

/// A file is full at this fraction of the limit, so that deleting the oldest loses little.
const FILES_PER_LIMIT: u64 = 8;

/// What to do with the next bytes of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// Append them to the current file.
    Append,
    /// Append them, and then start a new file.
    AppendAndRotate,
    /// They would take the file over the limit. Leave them out, and start a new file, whose snapshot
    /// shows where they have led.
    SkipAndRotate,
}

/// The size of the current file, and its limits.
#[derive(Debug)]
pub(super) struct Rotation {
    max_bytes: u64,
    file_len: u64,
    full_len: u64,
}

impl Rotation {
    /// `max_bytes` is the limit on all files together.
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { max_bytes, file_len: 0, full_len: 0 }
    }

    /// A new file starts with a snapshot of `len` bytes. Fails if that leaves too little room.
    pub(super) fn start_file(&mut self, len: u64) -> io::Result<()> {
        if len > self.max_bytes / 2 {
            return Err(io::Error::other(format!(
                "a snapshot of the client takes {len} bytes, which is over half of the limit of {}: raise the limit",
                self.max_bytes
            )));
        }
        self.file_len = len;
        // With a large snapshot, files would otherwise hold little else.
        self.full_len = (self.max_bytes / FILES_PER_LIMIT).max(2 * len);
        Ok(())
    }

    pub(super) fn place(&mut self, len: u64) -> Placement {
        self.file_len += len;
        if self.file_len > self.max_bytes {
            Placement::SkipAndRotate
        } else if self.file_len >= self.full_len {
            Placement::AppendAndRotate
        } else {
            Placement::Append
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Placement::*;
    use super::*;

    #[test]
    fn file_is_full_at_an_eighth_of_the_limit_or_at_twice_its_snapshot() {
        let mut rotation = Rotation::new(800);
        rotation.start_file(10).unwrap();
        assert_eq!([rotation.place(89), rotation.place(1)], [Append, AppendAndRotate]);
        rotation.start_file(300).unwrap();
        assert_eq!([rotation.place(299), rotation.place(1)], [Append, AppendAndRotate]);
    }

    #[test]
    fn no_file_outgrows_the_limit() {
        let mut rotation = Rotation::new(800);
        rotation.start_file(10).unwrap();
        assert_eq!(rotation.place(791), SkipAndRotate);
        assert!(rotation.start_file(401).unwrap_err().to_string().contains("raise the limit"));
    }
}
