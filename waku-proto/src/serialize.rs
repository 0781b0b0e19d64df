//! Serde for the checked types. Each goes through its text or wire form, so that reading one back
//! checks it again.

use alloc::string::String;

use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{ContentTopic, MessageHash, PeerAddress, PeerId, PubsubTopic, WakuMessage};

macro_rules! as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&alloc::format!("{self}"))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(Error::custom)
            }
        }
    )*};
}

as_text!(crate::Address, crate::Bootstrap, crate::NodeRecord);
as_text!(crate::enrtree::EntryHash, crate::enrtree::TreeUrl);
as_text!(ContentTopic, MessageHash, PeerAddress, PeerId, PubsubTopic);

impl Serialize for WakuMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_bytes().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for WakuMessage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(Bytes::deserialize(deserializer)?).map_err(Error::custom)
    }
}
