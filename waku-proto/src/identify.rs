//! libp2p's identify: which protocols a peer serves.

use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::{DecodeError, Protocol, Wire, wire};

/// The one frame that a peer writes on an identify stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identify {
    /// The peer's public key, in libp2p's protobuf encoding. nwaku disconnects if it is not the key
    /// that authenticated the connection.
    pub public_key: Bytes,
    /// The addresses at which the peer listens, as binary multiaddrs.
    pub listen_addresses: Vec<Bytes>,
    /// The ids of the protocols that the peer accepts. nwaku drops the Filter subscriptions of a
    /// peer that does not list filter-push.
    pub protocols: Vec<String>,
    /// The program's name and version.
    pub agent: String,
}

impl Identify {
    /// Describes a peer that listens nowhere.
    pub fn new(public_key: Bytes, protocols: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let protocols = protocols.into_iter().map(|id| id.as_ref().into()).collect();
        Self { public_key, protocols, ..Self::default() }
    }

    /// Those of [`Self::protocols`] that this crate knows.
    pub fn known_protocols(&self) -> impl Iterator<Item = Protocol> {
        self.protocols.iter().filter_map(|id| Protocol::from_id(id))
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Raw {
    #[prost(bytes = "bytes", tag = "1")]
    public_key: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    listen_addresses: Vec<Bytes>,
    #[prost(string, repeated, tag = "3")]
    protocols: Vec<String>,
    #[prost(string, tag = "5")]
    protocol_version: String,
    #[prost(string, tag = "6")]
    agent: String,
}

impl Wire for Identify {
    fn to_frame(&self) -> Bytes {
        let Self { public_key, listen_addresses, protocols, agent } = self.clone();
        let protocol_version = "ipfs/0.1.0".into();
        wire::frame(&Raw { public_key, listen_addresses, protocols, protocol_version, agent })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let Raw { public_key, listen_addresses, protocols, agent, .. } = wire::parse(frame)?;
        Ok(Self { public_key, listen_addresses, protocols, agent })
    }
}
