//! The bytes of a recording: a magic string and the format's number, then length-prefixed CBOR
//! values. The first value is the header, and each later one is a call.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use waku_proto::Bytes;

use super::source::Frames;
use super::{Call, Entry, Output, Source};
use crate::{Config, Instant, Now, RestoreError};

/// The line feed and the high bit reveal a file that was damaged by being handled as text.
const MAGIC: &[u8] = b"\x89waku-recording\n";
/// Raised only if an older reader would misread a file. New fields and variants need not raise it.
const FORMAT: u8 = 1;
/// The magic and the format's number.
const PREAMBLE_LEN: usize = MAGIC.len() + 1;

/// Why a recording cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The file does not start with the magic bytes of a recording.
    #[error("this is not a recording of a Waku client")]
    Foreign,
    /// The recording has this format number, which this version cannot read.
    #[error(
        "the recording has format {0}, but this version reads format {FORMAT}: use a newer one"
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
}

/// How the client was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    version: String,
    pub(super) config: Config,
    pub(super) seed: u64,
    pub(super) now: Now,
    pub(super) saved: Option<Vec<(Bytes, Bytes)>>,
}

/// An entry as it is stored. The time and the deadline are left out if they have not changed since
/// the previous entry.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(skip_serializing_if = "Option::is_none")]
    now: Option<Now>,
    call: Call,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Output>,
    /// The new deadline as a list of one, or an empty list if the client no longer has a deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<Vec<Instant>>,
}

/// Turns calls into bytes.
#[derive(Debug)]
pub(crate) struct Recorder {
    bytes: Vec<u8>,
    now: Now,
    deadline: Option<Instant>,
}

impl Recorder {
    pub(crate) fn new(
        config: Config,
        seed: u64,
        now: Now,
        saved: Option<Vec<(Bytes, Bytes)>>,
    ) -> Self {
        let mut recorder = Self { bytes: [MAGIC, &[FORMAT]].concat(), now, deadline: None };
        recorder.append(&Header {
            version: env!("CARGO_PKG_VERSION").into(),
            config,
            seed,
            now,
            saved,
        });
        recorder
    }

    pub(crate) fn record(
        &mut self,
        now: Option<Now>,
        call: Call,
        output: Option<Output>,
        deadline: Option<Instant>,
    ) {
        let changed_now = now.filter(|now| *now != self.now);
        let changed_deadline = (deadline != self.deadline).then(|| deadline.into_iter().collect());
        self.now = now.unwrap_or(self.now);
        self.deadline = deadline;
        self.append(&Stored { now: changed_now, call, output, deadline: changed_deadline });
    }

    pub(crate) fn take(&mut self) -> Option<Bytes> {
        if self.bytes.is_empty() {
            return None;
        }
        Some(core::mem::take(&mut self.bytes).into())
    }

    fn append(&mut self, value: &impl Serialize) {
        let value = minicbor_serde::to_vec(value).expect("plain data is written to memory");
        prost::encoding::encode_varint(value.len() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(&value);
    }
}

/// A recording whose header has been read.
#[derive(Clone, Debug)]
pub struct Recording {
    pub(super) header: Header,
    source: Arc<dyn Source>,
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
        match start.strip_prefix(MAGIC).ok_or(RecordError::Foreign)? {
            [FORMAT, ..] => {}
            [format, ..] => return Err(RecordError::Format(*format)),
            [] => return Err(RecordError::Empty),
        }
        let source: Arc<dyn Source> = Arc::new(source);
        let header = read(&mut frames(&source), 0)?.ok_or(RecordError::Empty)?;
        Ok(Self { header, source })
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

    /// The client's seed.
    pub fn seed(&self) -> u64 {
        self.header.seed
    }

    /// When the client was made.
    pub fn start(&self) -> Now {
        self.header.now
    }

    /// The recorded calls in order, up to the last complete one. The iterator ends after an error.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry, RecordError>> + use<> {
        let mut frames = frames(&self.source);
        // Skip the header, which `open_source` has already decoded.
        let mut header_error = frames.next(0).err();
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
                if let Some(changed) = stored.deadline {
                    deadline = changed.first().copied();
                }
                Entry { now, call: stored.call, output: stored.output, deadline }
            }))
        })
    }

    /// Whether the recording ends in the middle of an entry, as it does if its writer was killed.
    pub fn is_truncated(&self) -> bool {
        let mut frames = frames(&self.source);
        while let Ok(Some(_)) = frames.next(0) {}
        frames.has_remainder()
    }
}

fn frames(source: &Arc<dyn Source>) -> Frames {
    Frames::new(source.clone(), PREAMBLE_LEN as u64)
}

fn read<T: DeserializeOwned>(frames: &mut Frames, entries: u64) -> Result<Option<T>, RecordError> {
    let value = frames.next(entries)?.map(|frame| minicbor_serde::from_slice(&frame));
    value.transpose().map_err(|error| RecordError::Damaged { entries, why: error.to_string() })
}
