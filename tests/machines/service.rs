//! The service node as a whole, through its public API.

use std::time::Duration;

use waku_machine::proto::filter::{self, Action, Push};
use waku_machine::proto::{
    Bytes, PeerAddress, Protocol, PubsubTopic, RequestId, Status, Timestamp, WakuMessage, Wire,
    lightpush, store,
};
use waku_machine::relay::{ReceivedId, RelayCommand, RelayEvent, Verdict};
use waku_machine::service::{Node, NodeConfig};
use waku_machine::{CloseCause, Command, ConnectionId, Event, Instant, Network, Now, StreamId};
use waku_tests::{Rig, frame};

const START: Timestamp = Timestamp::from_nanos(1_800_000_000_000_000_000);

fn config() -> NodeConfig {
    NodeConfig::new(Network::shard(66, 0))
}

fn shard() -> PubsubTopic {
    "/waku/2/rs/66/0".parse().unwrap()
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn message(text: &'static str) -> WakuMessage {
    WakuMessage::new("chat".parse().unwrap(), text).with_timestamp(START)
}

/// Makes a Filter request about the chat, and returns the node's status.
fn filter(rig: &mut Rig, client: ConnectionId, action: Action) -> Status {
    let request = filter::Request::new(RequestId::new("r"), action);
    let request = request.with_topics(shard(), vec!["chat".parse().unwrap()]).to_frame();
    let response = rig.ask(client, Protocol::FilterSubscribe, request).unwrap();
    filter::Response::decode(response).unwrap().status
}

/// Makes a LightPush request, and returns the node's status.
fn publish(
    rig: &mut Rig,
    client: ConnectionId,
    topic: PubsubTopic,
    message: WakuMessage,
) -> Status {
    let request = lightpush::Request::new(RequestId::new("r"), topic, message).to_frame();
    let response = rig.ask(client, Protocol::LightPushV3, request).unwrap();
    lightpush::Response::decode(response).unwrap().status
}

/// Gives the node a message from gossipsub, and returns its verdict.
fn relay(rig: &mut Rig, topic: PubsubTopic, data: Bytes) -> Verdict {
    let peer = waku_sim::NodeId(0).peer_id();
    rig.handle_relay(RelayEvent::Received { id: ReceivedId::new(1), peer, topic, data });
    match rig.relay_commands.pop() {
        Some(RelayCommand::Verdict { verdict, .. }) => verdict,
        other => panic!("{other:?} is no verdict"),
    }
}

/// The messages that the node has pushed to `client`.
fn pushed(rig: &Rig, client: ConnectionId) -> Vec<WakuMessage> {
    let streams = rig.opened(client, Protocol::FilterPush).into_iter();
    streams.map(|stream| Push::decode(rig.written(stream)).unwrap().message).collect()
}

/// How many messages the node's Store lists.
fn stored(rig: &mut Rig, client: ConnectionId) -> usize {
    let request = store::Request::new(RequestId::new("r")).to_frame();
    store::Response::decode(rig.ask(client, Protocol::Store, request).unwrap())
        .unwrap()
        .entries
        .len()
}

/// A node, and the connection of a client that is subscribed to the chat.
fn subscribed() -> (Rig, ConnectionId) {
    let mut rig = Rig::new(config(), START);
    let client = rig.connect(1);
    assert_eq!(filter(&mut rig, client, Action::Subscribe), Status::Ok);
    (rig, client)
}

#[test]
fn message_that_comes_by_lightpush_and_by_relay_is_pushed_and_stored_once() {
    let (mut rig, client) = subscribed();
    assert_eq!(publish(&mut rig, client, shard(), message("a")), Status::Ok);
    assert_eq!(relay(&mut rig, shard(), message("a").to_bytes()), Verdict::Accept);
    assert_eq!(relay(&mut rig, shard(), message("b").to_bytes()), Verdict::Accept);

    assert_eq!(pushed(&rig, client), [message("a"), message("b")]);
    assert_eq!(stored(&mut rig, client), 2);
}

#[test]
fn relay_drops_junk_and_other_topics() {
    let (mut rig, client) = subscribed();
    let oversized = WakuMessage::new("chat".parse().unwrap(), vec![0; 153_600]);
    assert_eq!(relay(&mut rig, shard(), Bytes::from_static(b"\xff")), Verdict::Reject);
    assert_eq!(relay(&mut rig, shard(), oversized.to_bytes()), Verdict::Reject);
    assert_eq!(relay(&mut rig, "x".parse().unwrap(), message("a").to_bytes()), Verdict::Ignore);
    assert_eq!(pushed(&rig, client).len(), 0);
    assert_eq!(stored(&mut rig, client), 0);
}

#[test]
fn message_without_a_timestamp_is_timestamped_by_the_node() {
    let (mut rig, client) = subscribed();
    publish(&mut rig, client, shard(), message("a").with_timestamp(Timestamp::default()));
    assert_eq!(pushed(&rig, client), [message("a")]);
}

#[test]
fn node_without_relay_peers_refuses_a_message_but_still_pushes_and_stores_it() {
    let (mut rig, client) = subscribed();
    rig.relay_peers = 0;
    assert_eq!(publish(&mut rig, client, shard(), message("a")), Status::NoPeers);
    assert_eq!(pushed(&rig, client).len(), 1);
    assert_eq!(stored(&mut rig, client), 1);
}

#[test]
fn standalone_node_succeeds_only_while_alone_on_a_topic_of_its_own() {
    let mut rig = Rig::new(config().standalone(true), START);
    rig.relay_peers = 0;
    let client = rig.connect(1);
    assert_eq!(publish(&mut rig, client, shard(), message("a")), Status::Ok);
    assert_eq!(publish(&mut rig, client, "x".parse().unwrap(), message("a")), Status::NoPeers);

    rig.handle_relay(RelayEvent::Mesh { topic: shard(), peers: 1 });
    assert_eq!(publish(&mut rig, client, shard(), message("b")), Status::NoPeers);
}

#[test]
fn subscription_follows_a_peer_to_its_new_connection() {
    let (mut rig, silent) = subscribed();
    rig.run_for(secs(1));
    let fresh = rig.connect(1);
    relay(&mut rig, shard(), message("a").to_bytes());
    assert_eq!(pushed(&rig, silent).len(), 0);
    assert_eq!(pushed(&rig, fresh).len(), 1);

    rig.connect(1);
    assert!(rig.dropped(silent) && !rig.dropped(fresh));
}

#[test]
fn subscriber_that_does_not_read_loses_connection_and_subscription() {
    let (mut rig, client) = subscribed();
    relay(&mut rig, shard(), message("a").to_bytes());
    rig.run_for(secs(30));
    assert!(rig.dropped(client));

    let client = rig.connect(1);
    assert_eq!(filter(&mut rig, client, Action::Ping), Status::NotFound);
}

#[test]
fn peer_that_does_not_read_its_pages_gets_no_more() {
    let mut rig = Rig::new(config(), START);
    let client = rig.connect(1);
    for n in 0..100 {
        let large = WakuMessage::new("chat".parse().unwrap(), vec![n; 150_000]);
        relay(&mut rig, shard(), large.with_timestamp(START).to_bytes());
    }
    let mut request = store::Request::new(RequestId::new("r"));
    request.include_data = true;
    request.limit = Some(100);
    let statuses = [1001, 1002, 1003, 1004].map(|number| {
        let stream = StreamId::inbound(client, number);
        rig.handle(Event::Incoming { stream, protocol: Protocol::Store });
        rig.handle(Event::Received { stream, bytes: request.to_frame() });
        store::Response::decode(rig.written(stream)).unwrap().status
    });
    assert_eq!(statuses, [Status::Ok, Status::Ok, Status::Ok, Status::TooManyRequests]);
}

#[test]
fn peer_on_another_cluster_or_without_metadata_is_dropped() {
    let (mut rig, member) = subscribed();
    let stranger = ConnectionId::inbound(100);
    let mute = ConnectionId::inbound(101);
    rig.introduce(stranger, 2, 67);
    rig.handle(Event::Connected { connection: mute, peer: Rig::peer(3) });
    assert!(rig.dropped(stranger) && !rig.dropped(mute));

    rig.run_for(secs(31));
    assert!(rig.dropped(mute) && !rig.dropped(member));
}

#[test]
fn full_node_closes_new_connections() {
    let mut rig = Rig::new(config().max_connections(2), START);
    let connections = [1, 2, 3].map(|peer| rig.connect(peer));
    assert_eq!(connections.map(|connection| rig.dropped(connection)), [false, false, true]);
}

#[test]
fn service_that_is_off_is_not_offered() {
    let mut rig = Rig::new(config().serve(Protocol::Store, false), START);
    let client = rig.connect(1);
    assert!(!rig.node.protocols().any(|protocol| protocol == Protocol::Store));
    assert_eq!(rig.ask(client, Protocol::Store, frame(b"\x0a\x01r")), None);
    assert!(matches!(rig.commands.last(), Some(Command::Reset { .. })));
}

#[test]
fn relay_peer_is_redialled_when_it_closes_or_falls_silent() {
    let address = PeerAddress::new("/ip4/127.0.0.1/tcp/1".parse().unwrap(), Rig::peer(9));
    let mut rig = Rig::new(config().peer(address), START);
    let dials = |rig: &Rig| -> Vec<_> {
        let dial = |command: &Command| match *command {
            Command::Dial { connection, .. } => Some(connection),
            _ => None,
        };
        rig.commands.iter().filter_map(dial).collect()
    };
    rig.introduce(dials(&rig)[0], 9, 66);
    rig.handle(Event::Closed { connection: dials(&rig)[0], cause: CloseCause::ByPeer });
    rig.run_for(secs(1));

    let second = dials(&rig)[1];
    rig.introduce(second, 9, 66);
    rig.run_for(secs(27));
    assert_eq!(rig.opened(second, Protocol::Ping).len(), 1);
    assert!(rig.dropped(second));
    assert_eq!(dials(&rig).len(), 3);
}

#[test]
fn bad_setting_is_named() {
    let error = Node::new(config().max_subscribers(0), 1, Now::new(Instant::ZERO, START));
    assert!(error.unwrap_err().to_string().starts_with("max_subscribers is 0, but must be from 1"));
}
