//! The deterministic message hash (14/WAKU2-MESSAGE).

use core::fmt;
use core::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use sha2::{Digest, Sha256};

use crate::{DecodeError, PubsubTopic, WakuMessage};

/// Identifies a message on one pubsub topic, however it was encoded. Shown as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageHash([u8; 32]);

impl MessageHash {
    pub(crate) fn of(topic: &PubsubTopic, message: &WakuMessage) -> Self {
        let mut digest = Sha256::new();
        digest.update(topic.as_str());
        digest.update(message.payload());
        digest.update(message.content_topic().as_str());
        digest.update(message.meta());
        // nwaku and go-waku hash an absent timestamp as zero. The specification leaves it out.
        digest.update(message.timestamp().unwrap_or_default().as_nanos().to_be_bytes());
        Self(digest.finalize().into())
    }

    /// The hash with these bytes.
    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The hash as it is on the wire.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl TryFrom<&[u8]> for MessageHash {
    type Error = DecodeError;

    fn try_from(bytes: &[u8]) -> Result<Self, DecodeError> {
        bytes.try_into().map(Self).map_err(|_| DecodeError::OutOfRange("message_hash"))
    }
}

impl FromStr for MessageHash {
    type Err = DecodeError;

    /// Reads 64 hex digits, with or without the `0x` that nwaku's logs show.
    fn from_str(text: &str) -> Result<Self, DecodeError> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        let bytes = HEXLOWER_PERMISSIVE
            .decode(digits.as_bytes())
            .map_err(|_| DecodeError::OutOfRange("message_hash"))?;
        Self::try_from(&bytes[..])
    }
}

impl fmt::Display for MessageHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEXLOWER.encode_mut_str(&self.0, &mut [0; 64]))
    }
}

impl fmt::Debug for MessageHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
