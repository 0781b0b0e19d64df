//! The record that a node gives of itself.

use std::time::{SystemTime, UNIX_EPOCH};

use waku_machine::Network;
use waku_machine::proto::enr::{Capabilities, Claims, Shards};
use waku_machine::proto::{Address, NodeRecord, Protocol, Shard, SigningKey};

use crate::peer_key::PeerKey;

/// Signs a record with as many of `addresses`, from the first, as fit.
pub(super) fn sign(
    key: &PeerKey,
    network: &Network,
    protocols: &[Protocol],
    addresses: Vec<Address>,
) -> NodeRecord {
    let pair = key.0.clone().try_into_secp256k1().ok();
    let key = pair.and_then(|pair| SigningKey::from_bytes(pair.secret().to_bytes()));
    let key = key.expect("a node's key is of secp256k1");

    let mut claims = Claims::default();
    // Nothing is kept across a restart, so only the clock can make the next record newer.
    claims.sequence =
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    claims.addresses = addresses;
    claims.capabilities = capabilities(protocols);
    let shards = network.pubsub_topics().filter_map(|topic| topic.shard()).map(Shard::index);
    claims.shards = Some(Shards::new(network.cluster_id(), shards));
    loop {
        match NodeRecord::sign(&key, &claims) {
            Ok(record) => return record,
            Err(_) => claims.addresses.pop().expect("a record without addresses fits"),
        };
    }
}

/// Every node relays. Its other capabilities follow from the protocols that it serves.
fn capabilities(protocols: &[Protocol]) -> Capabilities {
    protocols.iter().fold(Capabilities::RELAY, |all, protocol| match protocol {
        Protocol::Store => all | Capabilities::STORE,
        Protocol::FilterSubscribe => all | Capabilities::FILTER,
        Protocol::LightPushV3 | Protocol::LightPushV2 => all | Capabilities::LIGHTPUSH,
        _ => all,
    })
}
