//! Requests, good and bad, whose answers tell one service node from another.

use std::time::Duration;

use waku_adapter_smol::proto::filter::Action;
use waku_adapter_smol::proto::lightpush::V2;
use waku_adapter_smol::proto::metadata::Metadata;
use waku_adapter_smol::proto::{
    Bytes, ContentTopic, MessageHash, Meta, Protocol, PubsubTopic, RequestId, Timestamp,
    WakuMessage, Wire, filter, lightpush, store,
};
use waku_tests::{frame, unframe};

/// A name for people, and what to write on a new stream.
pub(super) type Request = (&'static str, Protocol, Bytes);

/// For one peer of a node on cluster 66 that has 8 shards, a relay peer and the clock `now`. It
/// stays within nwaku's 30 Filter requests a minute.
pub(super) fn script(now: Timestamp) -> Vec<Request> {
    let metadata = ("metadata", Protocol::Metadata, Metadata::new(66, []).to_frame());
    [vec![metadata], lightpush(now), store(now), filter()].concat()
}

/// What the nodes must agree on: the status, and the shape of a Store page.
pub(super) fn verdict(protocol: Protocol, response: Bytes) -> String {
    if response.is_empty() {
        return "no answer".into();
    }
    let frame = unframe(response);
    match protocol {
        Protocol::Metadata => format!("cluster {:?}", Metadata::decode(frame).unwrap().cluster),
        Protocol::LightPushV3 => lightpush::Response::decode(frame).unwrap().status.to_string(),
        Protocol::LightPushV2 => {
            V2::<lightpush::Response>::decode(frame).unwrap().0.status.to_string()
        }
        Protocol::FilterSubscribe => filter::Response::decode(frame).unwrap().status.to_string(),
        _ => {
            let store::Response { status, entries, cursor, .. } = Wire::decode(frame).unwrap();
            let payload = |entry: store::Entry| entry.data.map(|(_, it)| it.payload().clone());
            let payloads: Vec<_> = entries.into_iter().map(payload).collect();
            format!("{status} {payloads:?}, more: {}", cursor.is_some())
        }
    }
}

fn id() -> RequestId {
    RequestId::new("r")
}

fn shard(index: u16) -> PubsubTopic {
    format!("/waku/2/rs/66/{index}").parse().unwrap()
}

fn topics(numbers: std::ops::Range<u32>) -> Vec<ContentTopic> {
    numbers.map(|number| format!("/script/1/{number}/text").parse().unwrap()).collect()
}

/// One of the five messages that the queries are about.
fn numbered(now: Timestamp, number: u64) -> WakuMessage {
    WakuMessage::new(topics(0..1).remove(0), number.to_string())
        .with_timestamp(now + Duration::from_micros(number))
}

/// Replaces the first occurrence of `old` in a frame's body with as many other bytes.
fn patched(whole: Bytes, old: &[u8], new: &[u8]) -> Bytes {
    let mut body = unframe(whole).to_vec();
    let at = body.windows(old.len()).position(|window| window == old).unwrap();
    body[at..at + old.len()].copy_from_slice(new);
    frame(&body)
}

fn lightpush(now: Timestamp) -> Vec<Request> {
    use Protocol::{LightPushV2, LightPushV3};

    let request = |topic: Option<PubsubTopic>, message| {
        let mut request = lightpush::Request::new(id(), shard(0), message);
        request.pubsub_topic = topic;
        request
    };
    let v3 = |message| request(Some(shard(0)), message).to_frame();
    let v2 = |index, message| V2(request(Some(shard(index)), message)).to_frame();
    let on = |topic: &str, payload: Bytes| {
        WakuMessage::new(topic.parse().unwrap(), payload).with_timestamp(now)
    };
    let other = |payload: &'static str| on("/other/1/a/text", payload.into());
    let auto = |topic| request(None, on(topic, "auto".into())).to_frame();
    let large = || on("/other/1/a/text", vec![0; 153_601].into());
    let minute = Duration::from_secs(60);
    // The three bytes of the ephemeral flag become the end of `meta`, once its length says so.
    let full_meta = other("meta").with_meta(Meta::new(vec![7; 64]).unwrap());
    let long_meta = v3(full_meta.clone().with_ephemeral(true));
    vec![
        ("message 0", LightPushV3, v3(numbered(now, 0))),
        ("message 1", LightPushV3, v3(numbered(now, 1))),
        ("message 2", LightPushV3, v3(numbered(now, 2))),
        ("message 3", LightPushV3, v3(numbered(now, 3))),
        ("message 4, by v2", LightPushV2, v2(0, numbered(now, 4))),
        ("duplicate", LightPushV3, v3(numbered(now, 0))),
        ("duplicate, by v2", LightPushV2, v2(0, numbered(now, 0))),
        ("ephemeral", LightPushV3, v3(numbered(now, 5).with_ephemeral(true))),
        ("a minute old", LightPushV3, v3(numbered(now - minute, 6))),
        ("a minute ahead", LightPushV3, v3(numbered(now + minute, 7))),
        ("no stamp", LightPushV3, v3(other("unstamped").with_timestamp(Timestamp::default()))),
        ("empty payload", LightPushV3, v3(other(""))),
        ("no payload", LightPushV3, patched(v3(other("")), b"\x0a\x00", b"\x18\x00")),
        ("64 bytes of meta", LightPushV3, v3(full_meta)),
        ("67 bytes of meta", LightPushV3, patched(long_meta, b"\x5a\x40\x07", b"\x5a\x43\x07")),
        ("too large", LightPushV3, v3(large())),
        ("too large, by v2", LightPushV2, v2(0, large())),
        ("autosharded", LightPushV3, auto("/toychat/2/huilong/proto")),
        ("cannot be autosharded", LightPushV3, auto("opaque")),
        ("generation 1", LightPushV3, auto("/1/toychat/2/huilong/proto")),
        ("blank pubsub topic", LightPushV3, request(" ".parse().ok(), other("a")).to_frame()),
        ("unserved shard", LightPushV3, request(Some(shard(900)), other("b")).to_frame()),
        ("unserved shard, by v2", LightPushV2, v2(900, other("c"))),
        ("no message", LightPushV3, frame(b"\x0a\x01r")),
        ("no request, by v2", LightPushV2, frame(b"\x0a\x01r")),
        ("junk push", LightPushV3, frame(b"\xff\xff")),
        ("junk push, by v2", LightPushV2, frame(b"\xff\xff")),
    ]
}

fn store(now: Timestamp) -> Vec<Request> {
    let query = |name, change: &dyn Fn(&mut store::Request)| {
        let mut query = store::Request::new(id());
        (query.pubsub_topic, query.content_topics) = (Some(shard(0)), topics(0..1));
        (query.include_data, query.forward) = (true, true);
        change(&mut query);
        (name, Protocol::Store, query.to_frame())
    };
    let stamp = |number| numbered(now, number).timestamp();
    let hash = |number| numbered(now, number).hash(&shard(0));
    let filled = |byte| MessageHash::from_bytes([byte; 32]);
    vec![
        query("all", &|_| {}),
        query("hashes only", &|q| q.include_data = false),
        query("first page", &|q| q.limit = Some(2)),
        query("limit 0", &|q| q.limit = Some(0)),
        query("limit 1,000", &|q| q.limit = Some(1000)),
        query("last page", &|q| (q.limit, q.cursor) = (Some(2), Some(hash(2)))),
        query("backward", &|q| (q.limit, q.forward) = (Some(2), false)),
        query("backward from a cursor", &|q| (q.forward, q.cursor) = (false, Some(hash(3)))),
        query("time range", &|q| (q.time_start, q.time_end) = (stamp(1), stamp(3))),
        query("reversed range", &|q| (q.time_start, q.time_end) = (stamp(3), stamp(1))),
        query("no pubsub topic", &|q| q.pubsub_topic = None),
        query("another shard", &|q| q.pubsub_topic = Some(shard(1))),
        query("by hash", &|q| {
            (q.pubsub_topic, q.content_topics) = (None, Vec::new());
            q.hashes = vec![hash(3), filled(9), hash(1)];
        }),
        query("unknown cursor", &|q| q.cursor = Some(filled(9))),
        query("zero cursor", &|q| q.cursor = Some(filled(0))),
        query("11 topics", &|q| q.content_topics = topics(0..11)),
        query("11 topics and a cursor", &|q| {
            (q.content_topics, q.cursor) = (topics(0..11), Some(hash(0)))
        }),
        ("query without an id", Protocol::Store, frame(b"\x10\x01")),
        ("junk query", Protocol::Store, frame(b"\xff\xff")),
    ]
}

fn filter() -> Vec<Request> {
    use Action::{Ping, Subscribe, Unsubscribe, UnsubscribeAll};

    let raw = |name, frame| (name, Protocol::FilterSubscribe, frame);
    let bare = |name, action| raw(name, filter::Request::new(id(), action).to_frame());
    let with = |name, action, index, numbers| {
        let request = filter::Request::new(id(), action).with_topics(shard(index), topics(numbers));
        raw(name, request.to_frame())
    };
    let mut script = vec![
        bare("ping without a subscription", Ping),
        with("unsubscribe without a subscription", Unsubscribe, 0, 0..1),
        bare("unsubscribe all without a subscription", UnsubscribeAll),
        bare("subscribe without topics", Subscribe),
        with("subscribe without content topics", Subscribe, 0, 0..0),
        with("subscribe to 101 topics", Subscribe, 0, 0..101),
        with("subscribe on an unserved shard", Subscribe, 900, 0..1),
        bare("ping", Ping),
        raw("ping with an empty topic", frame(b"\x0a\x01r\x52\x00")),
        with("unsubscribe from another topic", Unsubscribe, 900, 1..2),
        with("unsubscribe from the last topic", Unsubscribe, 900, 0..1),
        bare("ping after that", Ping),
        raw("junk filter request", frame(b"\xff\xff")),
    ];
    script.extend((0..10).map(|n| with("100 more topics", Subscribe, 0, n * 100..n * 100 + 100)));
    script.push(with("a held topic again, at 1,000", Subscribe, 0, 0..1));
    script.push(bare("unsubscribe all", UnsubscribeAll));
    script
}
