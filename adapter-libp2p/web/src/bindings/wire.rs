//! The encodings that the stand-in for js-waku needs apart from any client.

use js_sys::Uint8Array;
use waku_adapter_libp2p::proto::WakuMessage;
use waku_adapter_libp2p::{Meta, PeerId, Shard};
use wasm_bindgen::prelude::*;

use super::error::{Result, error, invalid};
use super::fields::Field;
use super::values;

/// What the id of an Ed25519 key has before the key: an identity multihash of its protobuf form.
const ED25519_ID_PREFIX: [u8; 6] = [0x00, 0x24, 0x08, 0x01, 0x12, 0x20];

/// Reads js-waku's `IProtoMessage`.
fn message(object: JsValue) -> Result<WakuMessage> {
    let mut fields = Field::new("message", object).fields()?;
    let topic = fields.require("contentTopic")?.parse()?;
    let mut message = WakuMessage::new(topic, fields.require("payload")?.bytes()?);
    for (name, field) in fields.iter() {
        message = match name {
            "version" => message.with_version(field.number()?),
            "timestamp" => message.with_timestamp(field.timestamp()?),
            "meta" => message.with_meta(Meta::new(field.bytes()?).map_err(invalid)?),
            "ephemeral" => message.with_ephemeral(field.flag()?),
            _ => message,
        };
    }
    Ok(message)
}

#[wasm_bindgen(js_name = encodeMessage)]
pub fn encode_message(object: JsValue) -> Result<Uint8Array> {
    Ok(message(object)?.to_bytes()[..].into())
}

#[wasm_bindgen(js_name = decodeMessage)]
pub fn decode_message(bytes: Vec<u8>) -> Result<JsValue> {
    Ok(values::message(&WakuMessage::from_bytes(bytes.into()).map_err(invalid)?).into())
}

#[wasm_bindgen(js_name = messageHash)]
pub fn message_hash(pubsub_topic: &str, object: JsValue) -> Result<Uint8Array> {
    Ok(message(object)?.hash(&pubsub_topic.parse().map_err(invalid)?).as_bytes()[..].into())
}

/// The index of the shard that carries a content topic, in a cluster with autosharding.
#[wasm_bindgen(js_name = shardOf)]
pub fn shard_of(cluster: u16, shards: u16, topic: &str) -> Result<u16> {
    Ok(Shard::auto(cluster, shards, &topic.parse().map_err(invalid)?).map_err(invalid)?.index())
}

/// A well-formed peer id whose key nobody has.
#[wasm_bindgen(js_name = randomPeerId)]
pub fn random_peer_id() -> Result<String> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|cause| error("unavailable", cause))?;
    let id = PeerId::from_bytes(&[&ED25519_ID_PREFIX[..], &key].concat());
    Ok(id.expect("that is the form of an id").to_string())
}
