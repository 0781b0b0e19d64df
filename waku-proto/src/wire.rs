//! What all protobuf messages share.

use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::{MetaTooLong, TopicError};

/// A value that travels as one frame.
pub trait Wire: Sized {
    /// Encodes the value behind its length prefix, ready for a stream.
    fn to_frame(&self) -> Bytes;

    /// Decodes a frame whose prefix has been removed. Payloads share the frame's memory.
    fn decode(frame: Bytes) -> Result<Self, DecodeError>;
}

/// Why a frame does not hold the expected value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes are not protobuf, or a field has the wrong type.
    #[error("{0}")]
    Protobuf(String),
    /// A field that the value cannot do without is absent.
    #[error("the required field `{0}` is missing")]
    Missing(&'static str),
    /// A field holds a value outside its range.
    #[error("the field `{0}` is out of range")]
    OutOfRange(&'static str),
    /// A topic is empty or too long.
    #[error(transparent)]
    Topic(#[from] TopicError),
    /// A message's `meta` is too long.
    #[error(transparent)]
    Meta(#[from] MetaTooLong),
}

/// Names a request in a node's logs. Nodes do not always echo it, so a response is matched by its
/// stream instead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestId(pub(crate) String);

impl RequestId {
    /// Any text will do, but go-waku refuses a request whose id is empty.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The id as it is on the wire.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// nwaku cannot decode a request without an id.
    pub(crate) fn required(field: Option<String>) -> Result<Self, DecodeError> {
        field.map(Self).ok_or(DecodeError::Missing("request_id"))
    }
}

pub(crate) fn frame(raw: &impl prost::Message) -> Bytes {
    raw.encode_length_delimited_to_vec().into()
}

pub(crate) fn parse<M: prost::Message + Default>(frame: Bytes) -> Result<M, DecodeError> {
    M::decode(frame).map_err(|error| DecodeError::Protobuf(alloc::format!("{error}")))
}

/// Converts each element of a repeated field, or fails with the first that is bad.
pub(crate) fn each<R, T, E>(
    raw: Vec<R>,
    convert: impl FnMut(R) -> Result<T, E>,
) -> Result<Vec<T>, E> {
    raw.into_iter().map(convert).collect()
}

/// Refuses a frame in which a repeated field occurs more than `limit` times. An empty element is
/// two bytes on the wire and a hundred in memory, so this is checked before decoding.
pub(crate) fn limit_repeats(
    mut frame: &[u8],
    tag: u32,
    name: &'static str,
    limit: usize,
) -> Result<(), DecodeError> {
    use prost::encoding::{DecodeContext, decode_key, skip_field};

    let mut count = 0;
    // Whatever is not protobuf ends the count; decoding then reports it.
    while let Ok((found, kind)) = decode_key(&mut frame)
        && skip_field(kind, found, &mut frame, DecodeContext::default()).is_ok()
    {
        if found == tag {
            count += 1;
        }
        if count > limit {
            return Err(DecodeError::OutOfRange(name));
        }
    }
    Ok(())
}
