//! Properties of the wire formats: round trips, framing under any split, and what a hash covers.

use std::fmt::{Debug, Display};
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use quickcheck::{Arbitrary, Gen, QuickCheck, Testable};
use waku_proto::identify::Identify;
use waku_proto::lightpush::V2;
use waku_proto::metadata::Metadata;
use waku_proto::{
    Address, Bytes, ContentTopic, FrameDecoder, FrameError, Host, MessageHash, Meta, PeerAddress,
    PeerId, PubsubTopic, RequestId, Shard, Status, Timestamp, Transport, WakuMessage, Wire, filter,
    lightpush, store,
};

fn check(property: impl Testable) {
    // Large enough for lengths that need a second byte of prefix.
    QuickCheck::new().rng(Gen::from_size_and_seed(200, 1)).tests(200).quickcheck(property);
}

/// A wrapper that lets us implement quickcheck's `Arbitrary` for types of other crates.
#[derive(Clone, Debug)]
struct Any<T>(T);

macro_rules! arbitrary {
    ($($name:ty = |$g:ident| $make:expr;)*) => {$(
        impl Arbitrary for Any<$name> {
            fn arbitrary($g: &mut Gen) -> Self {
                Self($make)
            }
        }
    )*};
}

fn plain<T: Arbitrary>(g: &mut Gen) -> T {
    T::arbitrary(g)
}

fn any<T>(g: &mut Gen) -> T
where
    Any<T>: Arbitrary,
{
    Any::arbitrary(g).0
}

fn maybe<T>(g: &mut Gen, make: impl FnOnce(&mut Gen) -> T) -> Option<T> {
    bool::arbitrary(g).then(|| make(g))
}

fn few<T>(g: &mut Gen, mut make: impl FnMut(&mut Gen) -> T) -> Vec<T> {
    (0..u8::arbitrary(g) % 5).map(|_| make(g)).collect()
}

fn topic<T: FromStr<Err: Debug>>(g: &mut Gen) -> T {
    format!("{}{}", char::arbitrary(g), String::arbitrary(g)).parse().unwrap()
}

arbitrary! {
    ContentTopic = |g| topic(g);
    PubsubTopic = |g| topic(g);
    Bytes = |g| plain::<Vec<u8>>(g).into();
    Timestamp = |g| Timestamp::from_nanos(plain(g));
    MessageHash = |g| MessageHash::from_bytes(std::array::from_fn(|_| plain(g)));
    RequestId = |g| RequestId::new(plain::<String>(g));
    Status = |g| Status::from_code(plain::<u32>(g) % 600);
    WakuMessage = |g| WakuMessage::new(any(g), any::<Bytes>(g))
        .with_version(plain(g))
        .with_timestamp(any(g))
        .with_meta(Meta::new(any::<Bytes>(g)).unwrap_or_default())
        .with_rate_limit_proof(any::<Bytes>(g))
        .with_ephemeral(plain(g));
    filter::Request = |g| {
        use filter::Action::{Ping, Subscribe, Unsubscribe, UnsubscribeAll};
        let action = *g.choose(&[Ping, Subscribe, Unsubscribe, UnsubscribeAll]).unwrap();
        let mut request = filter::Request::new(any(g), action);
        request.pubsub_topic = maybe(g, any);
        request.content_topics = few(g, any);
        request
    };
    store::Request = |g| {
        let mut request = store::Request::new(any(g));
        request.include_data = plain(g);
        request.forward = plain(g);
        request.limit = plain(g);
        request.pubsub_topic = maybe(g, any);
        request.content_topics = few(g, any);
        request.time_start = maybe(g, any);
        request.time_end = maybe(g, any);
        request.hashes = few(g, any);
        request.cursor = maybe(g, any);
        request
    };
    store::Response = |g| {
        let entry = |g: &mut Gen| store::Entry::new(any(g), maybe(g, |g| (any(g), any(g))));
        let mut response = store::Response::refused(any(g), any(g), plain::<String>(g));
        response.entries = few(g, entry);
        response.cursor = maybe(g, any);
        response
    };
    PeerAddress = |g| {
        let name = format!("node-{}.example", plain::<u16>(g));
        let hosts = [Host::Ip(plain::<IpAddr>(g)), Host::Dns(name.clone()), Host::Dns6(name)];
        let transports = [Transport::Tcp, Transport::WebSocket, Transport::SecureWebSocket];
        let host = g.choose(&hosts).unwrap();
        let transport = g.choose(&transports).unwrap();
        let peer = PeerId::from_bytes(&[&[0x12, 32][..], any::<MessageHash>(g).as_bytes()].concat());
        PeerAddress::new(Address::new(host.clone(), plain(g), *transport), peer.unwrap())
    };
}

fn through_wire<T: Wire>(value: &T) -> T {
    let mut decoder = FrameDecoder::new(usize::MAX);
    decoder.push(value.to_frame());
    let frame = decoder.next_frame().unwrap().unwrap();
    assert_eq!(decoder.buffered(), 0);
    T::decode(frame).unwrap()
}

fn round_trips<T: Wire + PartialEq>(value: T) -> bool {
    through_wire(&value) == value
}

fn reads_back<T: Display + FromStr + PartialEq>(value: T) -> bool {
    value.to_string().parse().ok() == Some(value)
}

/// Makes each function a test that checks it.
macro_rules! properties {
    ($(fn $name:ident($($argument:tt)*) -> bool $body:block)*) => {$(
        #[test]
        fn $name() {
            fn property($($argument)*) -> bool $body
            check(properties!(@pointer property, $($argument)*));
        }
    )*};
    (@pointer $function:ident, $($name:ident: $type:ty),* $(,)?) => { $function as fn($($type),*) -> bool };
}

properties! {
    fn message_round_trips_at_its_stated_length(message: Any<WakuMessage>) -> bool {
        let bytes = message.0.to_bytes();
        bytes.len() == message.0.encoded_len() && WakuMessage::from_bytes(bytes) == Ok(message.0)
    }

    fn metadata_and_identify_round_trip(cluster: u16, shards: Vec<u16>, ids: Vec<String>) -> bool {
        round_trips(Metadata::new(cluster, shards)) && round_trips(Identify::new("key".into(), ids))
    }

    fn lightpush_request_round_trips_in_both_versions(
        id: Any<RequestId>,
        topic: Any<PubsubTopic>,
        message: Any<WakuMessage>,
    ) -> bool {
        let request = lightpush::Request::new(id.0, topic.0, message.0);
        round_trips(request.clone()) && round_trips(V2(request))
    }

    fn responses_round_trip(id: Any<RequestId>, status: Any<Status>, why: String, n: u32) -> bool {
        round_trips(lightpush::Response::relayed(id.0.clone(), n))
            && round_trips(lightpush::Response::refused(id.0.clone(), status.0, why.clone()))
            && round_trips(filter::Response::new(id.0, status.0, why))
    }

    fn version_2_keeps_success_apart_from_failure(status: Any<Status>, why: String) -> bool {
        let response = V2(lightpush::Response::refused(RequestId::new("r"), status.0, why));
        through_wire(&response).0.status.is_success() == status.0.is_success()
    }

    fn filter_frames_round_trip(
        request: Any<filter::Request>,
        topic: Any<PubsubTopic>,
        message: Any<WakuMessage>,
    ) -> bool {
        round_trips(request.0) && round_trips(filter::Push::new(topic.0, message.0))
    }

    fn store_frames_round_trip(request: Any<store::Request>, page: Any<store::Response>) -> bool {
        round_trips(request.0) && round_trips(page.0)
    }

    fn text_forms_read_back(address: Any<PeerAddress>, hash: Any<MessageHash>) -> bool {
        reads_back(address.0) && reads_back(hash.0)
    }

    fn status_keeps_its_code(code: u16) -> bool {
        let code = u32::from(code % 600);
        Status::from_code(code).code() == code
    }

    fn frames_survive_any_split(clusters: Vec<(u16, Vec<u16>)>, cuts: Vec<u8>) -> bool {
        let sent: Vec<_> = clusters.into_iter().take(8).map(|(c, s)| Metadata::new(c, s)).collect();
        let mut rest: Bytes = sent.iter().flat_map(Wire::to_frame).collect();
        let mut decoder = FrameDecoder::new(usize::MAX);
        let mut received = Vec::new();
        let mut cuts = cuts.into_iter().map(usize::from).chain([1]).cycle();
        while !rest.is_empty() {
            decoder.push(rest.split_to(cuts.next().unwrap().min(rest.len())));
            while let Some(frame) = decoder.next_frame().unwrap() {
                received.push(Metadata::decode(frame).unwrap());
            }
        }
        received == sent && decoder.buffered() == 0
    }

    fn frame_is_refused_exactly_when_over_the_limit(len: u8, limit: u8) -> bool {
        let mut decoder = FrameDecoder::new(limit.into());
        decoder.push(vec![len | 0x80, len >> 7].into());
        matches!(decoder.next_frame(), Err(FrameError::TooLong { .. })) == (len > limit)
    }

    fn hash_covers_identity_and_nothing_else(
        topic: Any<PubsubTopic>,
        message: Any<WakuMessage>,
        timestamp: Any<Timestamp>,
    ) -> bool {
        let hash = |message: &WakuMessage| message.hash(&topic.0);
        let message = message.0;
        let with_unhashed_fields =
            message.clone().with_version(7).with_rate_limit_proof("p").with_ephemeral(true);
        let retimestamped = message.clone().with_timestamp(timestamp.0);
        hash(&with_unhashed_fields) == hash(&message)
            && (hash(&retimestamped) == hash(&message)) == (retimestamped == message)
    }

    fn shard_depends_on_application_and_version_alone(app: u32, name: u32, count: u16) -> bool {
        let count = count % Shard::MAX_COUNT + 1;
        let auto = |topic: String| Shard::auto(1, count, &topic.parse().unwrap()).unwrap();
        let shard = auto(format!("/{app}/1/{name}/proto"));
        shard == auto(format!("/0/{app}/1/other/json"))
            && shard.index() < count
            && PubsubTopic::from(shard).shard() == Some(shard)
    }

    fn timestamps_move_in_order_and_saturate(
        timestamp: Any<Timestamp>,
        seconds: u64,
        nanos: u32,
    ) -> bool {
        let timestamp = timestamp.0;
        let time = Duration::new(seconds >> (nanos % 64), nanos % 1_000_000_000);
        let later = timestamp + time;
        timestamp - time <= timestamp && (later == Timestamp::MAX || later.since(timestamp) == time)
    }
}
