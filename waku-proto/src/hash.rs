//! The deterministic message hash (14/WAKU2-MESSAGE).

use core::fmt;
use core::str::FromStr;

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
        // nwaku and go-waku hash an absent stamp as zero, where the specification leaves it out.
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
        let bad = || DecodeError::OutOfRange("message_hash");
        let digits = text.strip_prefix("0x").unwrap_or(text).as_bytes();
        let digits: &[u8; 64] = digits.try_into().map_err(|_| bad())?;
        let mut bytes = [0; 32];
        for (index, digit) in digits.iter().enumerate() {
            let value = char::from(*digit).to_digit(16).ok_or_else(bad)?;
            bytes[index / 2] = bytes[index / 2] << 4 | value as u8;
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for MessageHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let text: [u8; 64] = core::array::from_fn(|index| {
            DIGITS[usize::from(self.0[index / 2] >> (4 - index % 2 * 4) & 0xf)]
        });
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for MessageHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
