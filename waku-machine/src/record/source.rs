//! Where the bytes of a recording come from, and how they are cut into frames a piece at a time.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::fmt::Debug;
use core::panic::RefUnwindSafe;

use waku_proto::{Bytes, FrameDecoder};

use super::RecordError;

/// Gives access to a recording that need not be in memory, such as one in a file.
pub trait Source: Debug + Send + Sync + RefUnwindSafe {
    /// Reads any number of bytes, starting at `offset`. An empty result means that the recording
    /// ends there. An error is a message that says why reading failed.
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
        // The header holds all saved state, so a frame can have any size.
        Self { source, offset, decoder: FrameDecoder::new(usize::MAX) }
    }

    /// The next complete frame. `entries`, the number read so far, is only used in errors.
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
