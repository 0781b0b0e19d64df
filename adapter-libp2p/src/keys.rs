//! Keys and seeds, which come from the operating system.

use std::io;

use libp2p_identity::{Keypair, PublicKey};
use sha2::{Digest, Sha256};
use waku_machine::Identity;
use waku_machine::proto::identify::Identify;
use waku_machine::proto::{PeerId, Protocol};
use zeroize::Zeroizing;

use crate::peer_key::PeerKey;

/// The name and version that we give in identify.
const AGENT: &str = concat!("waku-rs/", env!("CARGO_PKG_VERSION"));

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// The key for each [`Identity`].
pub(crate) enum Keys {
    /// Each key is a hash of this secret and the identity, so others cannot tell that two keys
    /// belong to the same client.
    Derived(Zeroizing<[u8; 32]>),
    /// The application's one key serves for every identity.
    Fixed(Box<Keypair>),
}

impl Keys {
    pub(crate) fn new(fixed: Option<PeerKey>) -> io::Result<Self> {
        Ok(match fixed {
            Some(key) => Self::Fixed(Box::new(key.0)),
            None => Self::Derived(Zeroizing::new(random()?)),
        })
    }

    pub(crate) fn get(&self, identity: Identity) -> Keypair {
        let secret = match self {
            Self::Derived(secret) => secret,
            Self::Fixed(key) => return (**key).clone(),
        };
        let seed = Sha256::new().chain_update(**secret).chain_update(identity.to_bytes());
        Keypair::ed25519_from_bytes(<[u8; 32]>::from(seed.finalize()))
            .expect("any 32 bytes are an Ed25519 key")
    }
}

/// What the holder of `key` tells a peer that asks who it is.
pub(crate) fn identify(key: &PublicKey, protocols: &[Protocol]) -> Identify {
    let protocols = protocols.iter().chain([&Protocol::Identify]);
    let mut identify = Identify::new(key.encode_protobuf().into(), protocols);
    identify.agent = AGENT.into();
    identify
}

pub(crate) fn peer_id(peer: libp2p_identity::PeerId) -> PeerId {
    PeerId::from_bytes(&peer.to_bytes()).expect("both types allow the same multihashes")
}
