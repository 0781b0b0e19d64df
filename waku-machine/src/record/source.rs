//! Where the bytes of a recording come from, and how they are cut into frames a piece at a time.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::fmt::Debug;
use core::panic::RefUnwindSafe;

use waku_proto::{Bytes, FrameDecoder};

use super::RecordError;

/// A recording that need not be in memory, such as a file.
pub trait Source: Debug + Send + Sync + RefUnwindSafe {
    /// Some of the bytes from `offset` on, or none at the end. An error is its reason in words.
    fn read_at(&self, offset: u64) -> Result<Bytes, String>;
}

impl Source for Bytes {
    fn read_at(&self, offset: u64) -> Result<Bytes, String> {
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        Ok(self.slice(start.min(self.len())..))
    }
}

pub(super) struct Frames {
    source: Arc<dyn Source>,
    offset: u64,
    decoder: FrameDecoder,
}

impl Frames {
    pub(super) fn new(source: Arc<dyn Source>, offset: u64) -> Self {
        // The header holds all saved state, so no limit on a frame would be right.
        Self { source, offset, decoder: FrameDecoder::new(usize::MAX) }
    }

    /// The next whole frame. `entries` is how many have been read, for an error to name.
    pub(super) fn next(&mut self, entries: u64) -> Result<Option<Bytes>, RecordError> {
        loop {
            let frame = self.decoder.next_frame();
            let frame =
                frame.map_err(|error| RecordError::Damaged { entries, why: error.to_string() })?;
            if frame.is_some() {
                return Ok(frame);
            }
            let piece = self.source.read_at(self.offset).map_err(RecordError::Unreadable)?;
            if piece.is_empty() {
                return Ok(None);
            }
            self.offset += piece.len() as u64;
            self.decoder.push(piece);
        }
    }

    /// Whether bytes are left that are not a whole frame.
    pub(super) fn has_remainder(&self) -> bool {
        self.decoder.buffered() > 0
    }
}
