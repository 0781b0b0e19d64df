//! What the writer and the reader of a recording agree on. A file has a magic string, the format's
//! number, and then its contents: a header, perhaps a snapshot, and the entries. Each of those is a
//! length-prefixed CBOR value.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PeerId, Timestamp};

#[cfg(doc)]
use super::Source;
use super::{Call, Output};
use crate::{Config, ConnectionId, Instant, Now, RestoreError};

/// The line feed and the high bit reveal a file that was damaged by being handled as text.
pub(super) const MAGIC: &[u8] = b"\x89waku-recording\n";
/// Raised only if an older reader would misread a file. New fields and variants need not raise it.
pub(super) const FORMAT: u8 = 2;
/// The format whose contents are not in blocks. It is still read.
pub(super) const PLAIN_FORMAT: u8 = 1;
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Why a recording cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The file does not start with the magic bytes of a recording.
    #[error("this is not a recording of a Waku client")]
    Foreign,
    /// The recording has this format number, which this version cannot read.
    #[error(
        "the recording has format {0}, but this version reads up to format {FORMAT}: use a newer one"
    )]
    Format(u8),
    /// The recording ends before its header is complete.
    #[error("the recording is cut off before its first entry")]
    Empty,
    /// A part of the recording cannot be decoded.
    #[error("the recording is damaged, or from a newer version, after {entries} entries: {why:?}")]
    #[non_exhaustive]
    Damaged {
        /// How many entries were read before the damage.
        entries: u64,
        /// The decoder's error message.
        why: String,
    },
    /// No client can be made from the recorded settings and saved state.
    #[error("the recorded client cannot be made again: {0}")]
    Client(#[from] RestoreError),
    /// Reading from the recording's [`Source`] failed, for this reason.
    #[error("the recording cannot be read: {0}")]
    Unreadable(String),
    /// The recording starts from a snapshot that this version cannot restore. Its entries can still
    /// be read.
    #[error(
        "the recording starts from a snapshot, which only the build of version {version:?} that made it can replay: {why:?}"
    )]
    #[non_exhaustive]
    Snapshot {
        /// The version that made the recording.
        version: String,
        /// How the snapshot differs from what this version expects.
        why: String,
    },
}

/// How the client was made, or where it stood when the recording began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) version: String,
    pub(super) config: Config,
    pub(super) seed: u64,
    pub(super) now: Now,
    pub(super) saved: Option<Vec<(Bytes, Bytes)>>,
    /// The client was running already, and the frame after the header is a snapshot of it.
    #[serde(default)]
    pub(super) has_snapshot: bool,
    /// The connections and dials in the snapshot, for readers that cannot restore it.
    #[serde(default)]
    pub(super) connections: Vec<(ConnectionId, PeerId)>,
}

/// An entry as it is stored. The time and the deadline are left out if they have not changed since
/// the previous entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    /// The new time, if `elapsed` cannot express it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) now: Option<Now>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) elapsed: Option<Elapsed>,
    pub(super) call: Call,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) output: Option<Output>,
    /// The new deadline as a list of one, or an empty list if the client no longer has a deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) deadline: Option<Vec<Instant>>,
}

/// How many nanoseconds the monotonic clock has moved on, and by how many the wall clock has moved
/// further than that. Both are small numbers, unlike the readings.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Elapsed(u64, i64);

impl Elapsed {
    /// Returns `None` if the monotonic clock has gone back.
    pub(super) fn between(earlier: Now, later: Now) -> Option<Self> {
        if later.mono < earlier.mono {
            return None;
        }
        let nanos = later.mono.since(earlier.mono).as_nanos() as u64;
        let wall_nanos = later.wall.as_nanos().wrapping_sub(earlier.wall.as_nanos());
        Some(Self(nanos, wall_nanos.wrapping_sub_unsigned(nanos)))
    }

    pub(super) fn after(self, earlier: Now) -> Now {
        let Self(nanos, drift) = self;
        let wall = earlier.wall.as_nanos().wrapping_add_unsigned(nanos).wrapping_add(drift);
        Now::new(earlier.mono + Duration::from_nanos(nanos), Timestamp::from_nanos(wall))
    }
}
