//! Frames recorded from nwaku: they decode as listed, and our node answers as nwaku did.

use std::time::Duration;

use serde_json::{Value, json};
use waku_machine::Network;
use waku_machine::proto::lightpush::V2;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{
    Bytes, ContentTopic, DecodeError, Protocol, PubsubTopic, RequestId, Timestamp, WakuMessage,
    Wire, filter, lightpush, peer_exchange, store,
};
use waku_machine::service::{NodeConfig, RateLimit};
use waku_tests::{Rig, frame, unframe};

use crate::vectors::{bytes, load, text};

/// Requests that nwaku refused to read, and so must we.
const UNREADABLE: [&str; 4] = [
    "lightpush3-empty-pubsub-topic",
    "lightpush3-no-payload",
    "lightpush2-absent-pubsub-topic",
    "store-no-request-id",
];

/// The recordings of the protocols that we speak.
fn recordings() -> Vec<(Protocol, Value)> {
    let Some(Value::Array(all)) = load("nwaku-frames.json") else { return Vec::new() };
    let known = |one: Value| Some((Protocol::from_id(text(&one["protocol"]))?, one));
    let known: Vec<_> = all.into_iter().filter_map(known).collect();
    assert!(known.len() >= 36, "only {} recordings were recognised", known.len());
    known
}

/// Leaves out the fields that hold their default, since a listing may or may not show them.
fn without_defaults(value: &Value) -> Value {
    let defaults = [json!(null), json!(0), json!(false), json!(""), json!([])];
    match value {
        Value::Array(items) => items.iter().map(without_defaults).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(_, field)| !defaults.contains(field));
            kept.map(|(name, field)| (name.clone(), without_defaults(field))).collect()
        }
        other => other.clone(),
    }
}

/// Decodes a frame, checks that our own encoding of it reads back the same, and returns it in the
/// form in which the file of recordings lists it.
fn decode_to_json<T: Wire + PartialEq + std::fmt::Debug>(
    frame: Bytes,
    show: impl FnOnce(T) -> Value,
) -> Result<Value, DecodeError> {
    let value = T::decode(frame)?;
    assert_eq!(T::decode(unframe(value.to_frame())).as_ref(), Ok(&value));
    Ok(without_defaults(&show(value)))
}

fn message_to_json(message: &WakuMessage) -> Value {
    json!({
        "payload": hex::encode(message.payload()),
        "content_topic": message.content_topic(),
        "version": message.version(),
        "timestamp": message.timestamp(),
        "meta": hex::encode(message.meta()),
        "rate_limit_proof": hex::encode(message.rate_limit_proof()),
        "ephemeral": message.is_ephemeral(),
    })
}

fn metadata_to_json(metadata: Metadata) -> Value {
    json!({ "cluster_id": metadata.cluster, "shards": metadata.shards })
}

fn request_to_json(protocol: Protocol, frame: Bytes) -> Result<Value, DecodeError> {
    match protocol {
        Protocol::Metadata => decode_to_json(frame, metadata_to_json),
        Protocol::LightPushV3 => decode_to_json(frame, |r: lightpush::Request| {
            let message = message_to_json(&r.message);
            json!({ "request_id": r.id.as_str(), "pubsub_topic": r.pubsub_topic, "message": message })
        }),
        Protocol::LightPushV2 => decode_to_json(frame, |V2::<lightpush::Request>(r)| {
            let request =
                json!({ "pubsub_topic": r.pubsub_topic, "message": message_to_json(&r.message) });
            json!({ "request_id": r.id.as_str(), "request": request })
        }),
        Protocol::FilterSubscribe => decode_to_json(frame, |r: filter::Request| {
            json!({
                "request_id": r.id.as_str(), "filter_subscribe_type": r.action as u32,
                "pubsub_topic": r.pubsub_topic, "content_topics": r.content_topics,
            })
        }),
        Protocol::FilterPush => decode_to_json(frame, |push: filter::Push| {
            let message = message_to_json(&push.message);
            json!({ "waku_message": message, "pubsub_topic": push.pubsub_topic })
        }),
        Protocol::Store => decode_to_json(frame, |r: store::Request| {
            json!({
                "request_id": r.id.as_str(), "include_data": r.include_data,
                "pubsub_topic": r.pubsub_topic, "content_topics": r.content_topics,
                "time_start": r.time_start, "time_end": r.time_end, "message_hashes": r.hashes,
                "pagination_cursor": r.cursor, "pagination_forward": r.forward,
                "pagination_limit": r.limit,
            })
        }),
        Protocol::PeerExchange => decode_to_json(
            frame,
            |r: peer_exchange::Request| json!({ "query": { "num_peers": r.count } }),
        ),
        other => panic!("{other} has no request"),
    }
}

fn response_to_json(protocol: Protocol, frame: Bytes) -> Value {
    let entry = |entry: &store::Entry| {
        let (topic, body) =
            entry.data.as_ref().map(|(topic, body)| (topic, message_to_json(body))).unzip();
        json!({ "message_hash": entry.hash, "message": body, "pubsub_topic": topic })
    };
    let listed = match protocol {
        Protocol::Metadata => decode_to_json(frame, metadata_to_json),
        Protocol::LightPushV3 => decode_to_json(frame, |r: lightpush::Response| {
            json!({
                "request_id": r.id.as_str(), "status_code": r.status.code(),
                "status_desc": r.description, "relay_peer_count": r.relay_peer_count,
            })
        }),
        Protocol::LightPushV2 => decode_to_json(frame, |V2::<lightpush::Response>(r)| {
            let response = json!({ "is_success": r.status.is_success(), "info": r.description });
            json!({ "request_id": r.id.as_str(), "response": response })
        }),
        Protocol::FilterSubscribe => decode_to_json(frame, |r: filter::Response| {
            json!({
                "request_id": r.id.as_str(), "status_code": r.status.code(),
                "status_desc": r.description,
            })
        }),
        Protocol::Store => decode_to_json(frame, |r: store::Response| {
            json!({
                "request_id": r.id.as_str(), "status_code": r.status.code(),
                "status_desc": r.description, "pagination_cursor": r.cursor,
                "messages": r.entries.iter().map(entry).collect::<Value>(),
            })
        }),
        Protocol::PeerExchange => decode_to_json(frame, |r: peer_exchange::Response| {
            let response = json!({ "status_code": r.status.code(), "peer_infos": r.records });
            json!({ "query": {}, "response": response })
        }),
        other => panic!("{other} has no response"),
    };
    listed.unwrap()
}

/// What the file lists for the frame that nwaku sent. nwaku writes its shards into two fields,
/// which must agree.
fn expected(recording: &Value) -> Value {
    let mut expected = without_defaults(&recording["expect"]);
    if let Some(shards) = expected.as_object_mut().unwrap().remove("shards_field3") {
        assert_eq!(shards, expected["shards"]);
    }
    expected
}

#[test]
fn frames_decode_as_listed() {
    for (protocol, recording) in recordings() {
        let name = text(&recording["name"]);
        let field = |key| bytes(&recording[key]);
        let from_node = match name {
            "metadata-node-asks" => request_to_json(protocol, field("request_hex")).unwrap(),
            _ if protocol == Protocol::FilterPush => {
                request_to_json(protocol, field("push_hex")).unwrap()
            }
            _ => response_to_json(protocol, field("response_hex")),
        };
        assert_eq!(from_node, expected(&recording), "{name}");

        if let Some(listed) = recording.get("request") {
            let listed = (!UNREADABLE.contains(&name)).then(|| without_defaults(listed));
            assert_eq!(request_to_json(protocol, field("request_hex")).ok(), listed, "{name}");
        }
    }
}

#[test]
fn stored_messages_hash_as_nwaku_says() {
    for (_, recording) in recordings().iter().filter(|(protocol, _)| *protocol == Protocol::Store) {
        for entry in store::Response::decode(bytes(&recording["response_hex"])).unwrap().entries {
            assert!(entry.data.is_none_or(|(topic, message)| message.hash(&topic) == entry.hash));
        }
    }
}

/// The timestamp of the first of the five messages that the recorded Store held.
const FIRST_STORED: i64 = 1_798_179_124_890_599_623;

/// Brings a node to the state that a recording's note describes, and sends it the request.
fn reenact(name: &str, protocol: Protocol, request: Bytes) -> Bytes {
    let limit = if name.ends_with("oversize") { 1024 } else { 153_600 };
    let mut config = NodeConfig::new(Network::cluster(4242, 8).with_max_message_size(limit));
    if name.ends_with("rate-limited") {
        config = config.peer_rate_limit(protocol, RateLimit::new(1, Duration::from_secs(1)));
    }
    let mut rig = Rig::new(config, Timestamp::from_nanos(FIRST_STORED));
    if name.ends_with("no-relay-peers") {
        rig.relay_peers = 0;
    }
    let client = rig.connect(1);
    let id = RequestId::new("setup");
    let shard = "/waku/2/rs/4242/0".parse::<PubsubTopic>().unwrap();
    let mut subscribe = |topics: Vec<ContentTopic>| {
        let request = filter::Request::new(id.clone(), filter::Action::Subscribe);
        let request = request.with_topics(shard.clone(), topics).to_frame();
        rig.ask(client, Protocol::FilterSubscribe, request);
    };
    match name {
        "filter-ping-ok" | "filter-unsubscribe-ok" | "filter-unsubscribe-all-ok" => {
            subscribe(vec!["/probe/1/chat/proto".parse().unwrap()]);
        }
        "filter-subscribe-over-1000-criteria" => {
            for batch in 0..10 {
                subscribe((0..100).map(|n| format!("{batch}/{n}").parse().unwrap()).collect());
            }
        }
        _ if name.ends_with("rate-limited") || name.contains("duplicate") => {
            rig.ask(client, protocol, request.clone());
        }
        _ if protocol == Protocol::Store => {
            for n in 0..5 {
                let message = WakuMessage::new("/s/1/a/p".parse().unwrap(), n.to_string())
                    .with_timestamp(Timestamp::from_nanos(FIRST_STORED + n * 1000));
                let publish = lightpush::Request::new(id.clone(), shard.clone(), message);
                rig.ask(client, Protocol::LightPushV3, publish.to_frame());
            }
        }
        _ => {}
    }
    rig.ask(client, protocol, request).expect("an answer")
}

#[test]
fn our_node_answers_as_nwaku_did() {
    for (protocol, recording) in recordings().iter().filter(|(_, one)| one.get("request").is_some())
    {
        let name = text(&recording["name"]);
        let ours = response_to_json(
            *protocol,
            reenact(name, *protocol, frame(&bytes(&recording["request_hex"]))),
        );
        let theirs = expected(recording);
        if *protocol == Protocol::Metadata {
            // nwaku lists its shards in hash order.
            assert_eq!(ours, json!({ "cluster_id": 4242, "shards": [0, 1, 2, 3, 4, 5, 6, 7] }));
        } else if UNREADABLE.contains(&name) || name.ends_with("bad-content-topic") {
            // Each parser words its error differently, so only the status is compared.
            let verdict =
                |r: &Value| (r["status_code"].clone(), r["response"]["is_success"].clone());
            assert_eq!(verdict(&ours), verdict(&theirs), "{name}");
        } else {
            assert_eq!(ours, theirs, "{name}");
        }
    }
}
