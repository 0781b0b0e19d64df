//! Cuts a byte stream into frames: an unsigned varint length, then that many bytes.

use bytes::{Buf, Bytes, BytesMut};

/// A varint of this many bytes holds 63 bits, the most that libp2p allows.
const MAX_PREFIX_LEN: usize = 9;

/// Why a stream does not hold a frame. The stream is of no further use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The prefix announces more than the protocol allows.
    #[error("a frame announces {claimed} bytes, but the limit is {limit}")]
    TooLong {
        /// The announced length.
        claimed: u64,
        /// The decoder's limit.
        limit: usize,
    },
    /// The length prefix is longer than the 9 bytes that libp2p allows.
    #[error("a frame's length prefix runs past {MAX_PREFIX_LEN} bytes")]
    BadPrefix,
}

/// Reassembles frames from bytes that arrive split at any point.
///
/// A frame that arrives in one piece is not copied. Memory is allocated only for bytes that have
/// arrived, never for the length that a peer announces.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct FrameDecoder {
    limit: usize,
    /// The unread bytes, as long as they all came from one call to `push`.
    piece: Bytes,
    /// The unread bytes, copied together from several calls. Either this or `piece` is empty.
    joined: BytesMut,
}

impl FrameDecoder {
    /// A decoder that refuses frames longer than `limit`, not counting the prefix.
    pub fn new(limit: usize) -> Self {
        Self { limit, piece: Bytes::new(), joined: BytesMut::new() }
    }

    /// Appends bytes. Call [`Self::next_frame`] until it has no more before pushing again.
    pub fn push(&mut self, bytes: Bytes) {
        if self.buffered() == 0 {
            self.piece = bytes;
        } else {
            self.joined.extend_from_slice(&core::mem::take(&mut self.piece));
            self.joined.extend_from_slice(&bytes);
        }
    }

    /// The next whole frame, without its prefix.
    pub fn next_frame(&mut self) -> Result<Option<Bytes>, FrameError> {
        let unread: &[u8] = if self.joined.is_empty() { &self.piece } else { &self.joined };
        let Some((claimed, prefix_len)) = read_prefix(unread)? else { return Ok(None) };
        let len = usize::try_from(claimed).ok().filter(|len| *len <= self.limit);
        let len = len.ok_or(FrameError::TooLong { claimed, limit: self.limit })?;
        if unread.len() - prefix_len < len {
            return Ok(None);
        }
        if !self.joined.is_empty() {
            self.piece = core::mem::take(&mut self.joined).freeze();
        }
        self.piece.advance(prefix_len);
        Ok(Some(self.piece.split_to(len)))
    }

    /// Bytes held that are not yet part of a returned frame. At the end of a stream, anything but
    /// zero means that the last frame was truncated.
    pub fn buffered(&self) -> usize {
        self.piece.len() + self.joined.len()
    }
}

/// The announced length and the size of its prefix, once the prefix is complete.
fn read_prefix(bytes: &[u8]) -> Result<Option<(u64, usize)>, FrameError> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(MAX_PREFIX_LEN).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    if bytes.len() < MAX_PREFIX_LEN { Ok(None) } else { Err(FrameError::BadPrefix) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_in_one_piece_is_not_copied() {
        let bytes = Bytes::from_static(b"\x02hi\x00\x03y");
        let mut decoder = FrameDecoder::new(8);
        decoder.push(bytes.clone());
        assert_eq!(decoder.next_frame().unwrap().unwrap().as_ptr(), bytes[1..].as_ptr());
        assert_eq!(decoder.next_frame(), Ok(Some(Bytes::new())));
        assert_eq!(decoder.next_frame(), Ok(None));
        decoder.push(Bytes::from_static(b"ou"));
        assert_eq!(decoder.next_frame(), Ok(Some(Bytes::from_static(b"you"))));
        assert_eq!(decoder.buffered(), 0);
    }

    #[test]
    fn oversized_frame_is_refused_from_its_prefix() {
        let mut decoder = FrameDecoder::new(127);
        decoder.push(Bytes::from_static(b"\x80\x01"));
        assert_eq!(decoder.next_frame(), Err(FrameError::TooLong { claimed: 128, limit: 127 }));
    }

    #[test]
    fn endless_prefix_is_refused() {
        let mut decoder = FrameDecoder::new(127);
        decoder.push(Bytes::from_static(&[0x80; 9]));
        assert_eq!(decoder.next_frame(), Err(FrameError::BadPrefix));
    }
}
