//! Reads a recording, of any format up to the present one.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::de::DeserializeOwned;
use waku_proto::{Bytes, PeerId};

use super::format::{FORMAT, Header, MAGIC, PLAIN_FORMAT, Stored};
use super::source::Frames;
use super::{Entry, RecordError, Source};
use crate::{Config, ConnectionId, Now};

/// The magic and the format's number.
const PREAMBLE_LEN: usize = MAGIC.len() + 1;

/// A recording whose header has been read.
#[derive(Clone, Debug)]
pub struct Recording {
    pub(super) header: Header,
    source: Arc<dyn Source>,
    format: u8,
}

impl Recording {
    /// Checks the magic and the format, and reads how the client was made.
    pub fn open(file: impl Into<Bytes>) -> Result<Self, RecordError> {
        Self::open_source(file.into())
    }

    /// Like [`Self::open`], but reads `source` a piece at a time whenever its entries are needed.
    pub fn open_source(source: impl Source + 'static) -> Result<Self, RecordError> {
        let mut start = Vec::new();
        while start.len() < PREAMBLE_LEN {
            let piece = source.read_at(start.len() as u64).map_err(RecordError::Unreadable)?;
            if piece.is_empty() {
                break;
            }
            start.extend(piece.iter().take(PREAMBLE_LEN));
        }
        let format = match start.strip_prefix(MAGIC).ok_or(RecordError::Foreign)? {
            [format @ PLAIN_FORMAT..=FORMAT, ..] => *format,
            [format, ..] => return Err(RecordError::Format(*format)),
            [] => return Err(RecordError::Empty),
        };
        let source: Arc<dyn Source> = Arc::new(source);
        let header = read(&mut frames(&source, format), 0)?.ok_or(RecordError::Empty)?;
        Ok(Self { header, source, format })
    }

    /// The version of this crate that made the recording. Only that version is sure to replay it
    /// exactly.
    pub fn version(&self) -> &str {
        &self.header.version
    }

    /// The client's settings.
    pub fn config(&self) -> &Config {
        &self.header.config
    }

    /// The client's seed. With a snapshot, it is the state that its random numbers had reached.
    pub fn seed(&self) -> u64 {
        self.header.seed
    }

    /// When the client was made. With a snapshot, it is the time of the last call before that.
    pub fn start(&self) -> Now {
        self.header.now
    }

    /// Whether the recording was [started on a running client](crate::Client::start_recording). Its
    /// entries can then refer to streams, sends and subscriptions whose start it does not show.
    pub fn has_snapshot(&self) -> bool {
        self.header.has_snapshot
    }

    /// The connections that were open or being dialled before the first entry, with their peers.
    /// There are none without a snapshot.
    pub fn connections(&self) -> impl Iterator<Item = (ConnectionId, PeerId)> {
        self.header.connections.iter().copied()
    }

    /// The recorded calls in order, up to the last complete one. The iterator ends after an error.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry, RecordError>> + use<> {
        let mut frames = frames(&self.source, self.format);
        let mut header_error = self.skip_to_entries(&mut frames).err();
        let mut is_intact = true;
        let mut now = self.header.now;
        let mut deadline = None;
        (0..).map_while(move |count| {
            let stored = match header_error.take() {
                Some(error) => Err(error),
                None if is_intact => read::<Stored>(&mut frames, count).transpose()?,
                None => return None,
            };
            is_intact = stored.is_ok();
            Some(stored.map(|stored| {
                now = stored.now.unwrap_or(now);
                if let Some(elapsed) = stored.elapsed {
                    now = elapsed.after(now);
                }
                if let Some(changed) = stored.deadline {
                    deadline = changed.first().copied();
                }
                Entry { now, call: stored.call, output: stored.output, deadline }
            }))
        })
    }

    /// Whether the recording ends in the middle of an entry, as it does if its writer was killed.
    pub fn is_truncated(&self) -> bool {
        let mut frames = frames(&self.source, self.format);
        while let Ok(Some(_)) = frames.next(0) {}
        frames.has_remainder()
    }

    /// Reads the snapshot, if the recording has one.
    pub(super) fn snapshot(&self) -> Result<Option<Bytes>, RecordError> {
        self.skip_to_entries(&mut frames(&self.source, self.format))
    }

    /// Reads past the header, which `open_source` has already decoded, and returns the snapshot.
    fn skip_to_entries(&self, frames: &mut Frames) -> Result<Option<Bytes>, RecordError> {
        frames.next(0)?;
        if !self.header.has_snapshot {
            return Ok(None);
        }
        frames.next(0)?.ok_or(RecordError::Empty).map(Some)
    }
}

fn frames(source: &Arc<dyn Source>, format: u8) -> Frames {
    match format {
        PLAIN_FORMAT => Frames::plain(source.clone(), PREAMBLE_LEN as u64),
        _ => Frames::in_blocks(source.clone(), PREAMBLE_LEN as u64),
    }
}

fn read<T: DeserializeOwned>(frames: &mut Frames, entries: u64) -> Result<Option<T>, RecordError> {
    let value = frames.next(entries)?.map(|frame| minicbor_serde::from_slice(&frame));
    value.transpose().map_err(|error| RecordError::Damaged { entries, why: error.to_string() })
}
