//! Where the bytes of a recording come from, and how they are cut into frames a piece at a time.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::fmt::{Debug, Display};
use core::panic::RefUnwindSafe;

use waku_proto::{Bytes, FrameDecoder};

use super::RecordError;
use super::blocks::{BlockReader, MAX_BLOCK_LEN};

/// A header holds all saved state, and a snapshot all queues, so a frame can be very long. The limit
/// is for files that were made to expand without end.
const MAX_FRAME_LEN: usize = 1 << 30;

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

/// Reads the frames of a recording's contents, in order.
pub(super) struct Frames {
    source: Arc<dyn Source>,
    offset: u64,
    /// `None` for format 1, whose contents are stored as they are.
    blocks: Option<Blocks>,
    decoder: FrameDecoder,
}

struct Blocks {
    decoder: FrameDecoder,
    reader: BlockReader,
}

impl Frames {
    /// Reads contents that are stored as they are, from `offset` on.
    pub(super) fn plain(source: Arc<dyn Source>, offset: u64) -> Self {
        Self { source, offset, blocks: None, decoder: FrameDecoder::new(usize::MAX) }
    }

    /// Reads contents that are stored in blocks, from `offset` on.
    pub(super) fn in_blocks(source: Arc<dyn Source>, offset: u64) -> Self {
        let blocks =
            Blocks { decoder: FrameDecoder::new(MAX_BLOCK_LEN), reader: BlockReader::default() };
        Self { source, offset, blocks: Some(blocks), decoder: FrameDecoder::new(MAX_FRAME_LEN) }
    }

    /// The next complete frame. `entries`, the number read so far, is only used in errors.
    pub(super) fn next(&mut self, entries: u64) -> Result<Option<Bytes>, RecordError> {
        let damaged = |why: &dyn Display| RecordError::Damaged { entries, why: why.to_string() };
        loop {
            if let Some(frame) = self.decoder.next_frame().map_err(|error| damaged(&error))? {
                return Ok(Some(frame));
            }
            if let Some(Blocks { decoder, reader }) = &mut self.blocks
                && let Some(block) = decoder.next_frame().map_err(|error| damaged(&error))?
            {
                self.decoder.push(reader.read(&block).map_err(|why| damaged(&why))?);
                continue;
            }
            let piece = self.source.read_at(self.offset).map_err(RecordError::Unreadable)?;
            if piece.is_empty() {
                return Ok(None);
            }
            self.offset += piece.len() as u64;
            match &mut self.blocks {
                Some(blocks) => blocks.decoder.push(piece),
                None => self.decoder.push(piece),
            }
        }
    }

    /// Whether bytes are left that are not a whole frame.
    pub(super) fn has_remainder(&self) -> bool {
        let has_partial_block = self.blocks.as_ref().is_some_and(|it| it.decoder.buffered() > 0);
        has_partial_block || self.decoder.buffered() > 0
    }
}
