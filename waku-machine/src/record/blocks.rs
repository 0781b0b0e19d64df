//! The blocks in which a recording of format 2 is stored. Each is a frame that holds a checksum and
//! one compressed piece of the recording's contents.

use alloc::vec::Vec;

use prost::encoding::encode_varint;
use waku_proto::Bytes;

use super::compression::{Compressor, Decompressor, MAX_PIECE_LEN};

/// No block is longer, though a piece that does not compress grows a little.
pub(super) const MAX_BLOCK_LEN: usize = 2 * MAX_PIECE_LEN;
const CHECKSUM_LEN: usize = 4;

/// Turns the contents of a recording into blocks.
#[derive(Debug)]
pub(super) struct BlockWriter {
    compressor: Compressor,
    checksum: u32,
    /// The contents that are in no block yet.
    piece: Vec<u8>,
    /// The bytes of the file that have not been taken.
    output: Vec<u8>,
}

impl BlockWriter {
    /// `preamble` is what the file has before its first block.
    pub(super) fn new(preamble: Vec<u8>) -> Self {
        Self { compressor: Compressor::new(), checksum: 0, piece: Vec::new(), output: preamble }
    }

    /// Adds `value` to the contents, behind its length.
    pub(super) fn write_frame(&mut self, value: &[u8]) {
        encode_varint(value.len() as u64, &mut self.piece);
        self.piece.extend_from_slice(value);
        if self.piece.len() >= MAX_PIECE_LEN {
            self.end_block();
        }
    }

    /// Takes the bytes of the file up to the end of the last frame.
    pub(super) fn take(&mut self) -> Option<Bytes> {
        self.end_block();
        if self.output.is_empty() {
            return None;
        }
        Some(core::mem::take(&mut self.output).into())
    }

    fn end_block(&mut self) {
        for piece in core::mem::take(&mut self.piece).chunks(MAX_PIECE_LEN) {
            let steps = self.compressor.compress(piece);
            self.checksum = checksum(self.checksum, &steps);
            encode_varint((CHECKSUM_LEN + steps.len()) as u64, &mut self.output);
            self.output.extend(self.checksum.to_le_bytes());
            self.output.extend(steps);
        }
    }
}

/// Turns blocks back into the contents of a recording.
#[derive(Default)]
pub(super) struct BlockReader {
    decompressor: Decompressor,
    checksum: u32,
}

impl BlockReader {
    /// Returns the piece that the next block holds, or says what is wrong with the block.
    pub(super) fn read(&mut self, block: &[u8]) -> Result<Bytes, &'static str> {
        let (expected, steps) =
            block.split_first_chunk::<CHECKSUM_LEN>().ok_or("a block has no checksum")?;
        self.checksum = checksum(self.checksum, steps);
        if self.checksum != u32::from_le_bytes(*expected) {
            return Err("a block does not match its checksum");
        }
        self.decompressor.decompress(steps).map(Bytes::copy_from_slice)
    }
}

/// Each checksum goes on from the one before, so a block that is missing or out of place shows too.
fn checksum(previous: u32, steps: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(previous);
    hasher.update(steps);
    hasher.finalize()
}
