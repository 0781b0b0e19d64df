//! The values that specifications and other implementations publish.

use serde_json::Value;
use waku_machine::proto::{Address, MessageHash, Meta, PeerId, Shard, Timestamp, WakuMessage};
pub(crate) use waku_tests::vectors::{bytes, load, text};

/// The vectors in these sections of `published.json`, or none if the test is skipped.
pub(crate) fn published(sections: &[&str]) -> Vec<Value> {
    let Some(file) = load("published.json") else { return Vec::new() };
    let section = |name: &&str| match file[name]["vectors"].as_array() {
        Some(vectors) if !vectors.is_empty() => vectors.clone(),
        _ => panic!("there are no vectors under {name}"),
    };
    sections.iter().flat_map(section).collect()
}

fn hash(vector: &Value) -> MessageHash {
    let timestamp = vector["timestamp"].as_str().map_or(0, |nanos| nanos.parse().unwrap());
    WakuMessage::new(text(&vector["content_topic"]).parse().unwrap(), bytes(&vector["payload"]))
        .with_meta(Meta::new(bytes(&vector["meta"])).unwrap())
        .with_timestamp(Timestamp::from_nanos(timestamp))
        .hash(&text(&vector["pubsub_topic"]).parse().unwrap())
}

#[test]
fn message_hashes_match() {
    for vector in published(&["message_hash", "message_hash_no_timestamp"]) {
        assert_eq!(hash(&vector).to_string(), vector["hash"], "{vector}");
    }
}

#[test]
fn message_without_a_timestamp_is_not_hashed_in_js_wakus_way() {
    for vector in published(&["message_hash_no_timestamp_js_waku"]) {
        assert_ne!(hash(&vector).to_string(), text(&vector["hash"]), "{vector}");
    }
}

#[test]
fn content_topics_get_their_shards() {
    for vector in published(&["autosharding", "autosharding_derived"]) {
        let count = vector["shard_count"].as_u64().unwrap().try_into().unwrap();
        let shard = Shard::auto(1, count, &text(&vector["content_topic"]).parse().unwrap());
        assert_eq!(shard.unwrap().index(), vector["shard"], "{vector}");
    }
}

#[test]
fn malformed_content_topics_get_no_shard() {
    for vector in published(&["autosharding_rejected"]) {
        let topic = text(&vector["content_topic"]).parse().unwrap();
        assert!(Shard::auto(1, 8, &topic).is_err(), "{vector}");
    }
}

#[test]
fn peer_ids_and_addresses_of_records_are_read() {
    for vector in published(&["enr"]) {
        let multihash = [&b"\x00\x25\x08\x02\x12\x21"[..], &bytes(&vector["secp256k1"])].concat();
        assert_eq!(text(&vector["peer_id"]).parse().ok(), PeerId::from_bytes(&multihash));
        let addresses = vector["multiaddrs"].as_array().into_iter().flatten().map(text);
        for address in addresses.filter(|address| !address.contains("/p2p")) {
            let shown = address.parse::<Address>().ok().map(|parsed| parsed.to_string());
            assert_eq!(shown.as_deref(), address.contains("/tcp/").then_some(address));
        }
    }
}
