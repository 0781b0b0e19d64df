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

/// What to write on a new stream.
#[derive(Clone)]
pub(super) struct Request {
    /// What the request is called in the test's output.
    pub(super) name: &'static str,
    pub(super) protocol: Protocol,
    pub(super) frame: Bytes,
}

impl Request {
    fn new(name: &'static str, protocol: Protocol, frame: Bytes) -> Self {
        Self { name, protocol, frame }
    }
}

/// The requests of one peer, for a node on cluster 66 that has 8 shards, a relay peer and the clock
/// `now`. They stay within nwaku's limit of 30 Filter requests a minute.
pub(super) fn script(now: Timestamp) -> Vec<Request> {
    let metadata = Request::new("metadata", Protocol::Metadata, Metadata::new(66, []).to_frame());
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
            let V2(response) = V2::<lightpush::Response>::decode(frame).unwrap();
            response.status.to_string()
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
    let requests = [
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
        ("no timestamp", LightPushV3, v3(other("timeless").with_timestamp(Timestamp::default()))),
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
        ("junk LightPush request", LightPushV3, frame(b"\xff\xff")),
        ("junk LightPush request, by v2", LightPushV2, frame(b"\xff\xff")),
    ];
    requests.map(|(name, protocol, frame)| Request::new(name, protocol, frame)).into()
}

fn store(now: Timestamp) -> Vec<Request> {
    let query = |name, change: &dyn Fn(&mut store::Request)| {
        let mut query = store::Request::new(id());
        query.pubsub_topic = Some(shard(0));
        query.content_topics = topics(0..1);
        query.include_data = true;
        query.forward = true;
        change(&mut query);
        Request::new(name, Protocol::Store, query.to_frame())
    };
    let timestamp = |number| numbered(now, number).timestamp();
    let hash = |number| numbered(now, number).hash(&shard(0));
    let filled = |byte| MessageHash::from_bytes([byte; 32]);
    vec![
        query("all", &|_| {}),
        query("hashes only", &|q| q.include_data = false),
        query("first page", &|q| q.limit = Some(2)),
        query("limit 0", &|q| q.limit = Some(0)),
        query("limit 1,000", &|q| q.limit = Some(1000)),
        query("last page", &|q| {
            q.limit = Some(2);
            q.cursor = Some(hash(2));
        }),
        query("backward", &|q| {
            q.limit = Some(2);
            q.forward = false;
        }),
        query("backward from a cursor", &|q| {
            q.forward = false;
            q.cursor = Some(hash(3));
        }),
        query("time range", &|q| {
            q.time_start = timestamp(1);
            q.time_end = timestamp(3);
        }),
        query("reversed range", &|q| {
            q.time_start = timestamp(3);
            q.time_end = timestamp(1);
        }),
        query("no pubsub topic", &|q| q.pubsub_topic = None),
        query("another shard", &|q| q.pubsub_topic = Some(shard(1))),
        query("by hash", &|q| {
            q.pubsub_topic = None;
            q.content_topics = Vec::new();
            q.hashes = vec![hash(3), filled(9), hash(1)];
        }),
        query("unknown cursor", &|q| q.cursor = Some(filled(9))),
        query("zero cursor", &|q| q.cursor = Some(filled(0))),
        query("11 topics", &|q| q.content_topics = topics(0..11)),
        query("11 topics and a cursor", &|q| {
            q.content_topics = topics(0..11);
            q.cursor = Some(hash(0));
        }),
        Request::new("query without an id", Protocol::Store, frame(b"\x10\x01")),
        Request::new("junk query", Protocol::Store, frame(b"\xff\xff")),
    ]
}

fn filter() -> Vec<Request> {
    use Action::{Ping, Subscribe, Unsubscribe, UnsubscribeAll};

    let raw = |name, frame| Request::new(name, Protocol::FilterSubscribe, frame);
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
