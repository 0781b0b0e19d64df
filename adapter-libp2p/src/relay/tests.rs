//! The relay swarm against a peer that writes gossipsub's frames by hand.

use std::future::poll_fn;
use std::sync::Arc;

use waku_machine::proto::PubsubTopic;
use waku_machine::{CloseCause, Command, ConnectionId, Event, StreamId};

use super::*;
use crate::tests::on_tokio;
use crate::tokio::Tokio;
use crate::transport::listening;

const TOPIC: &str = "/waku/2/rs/66/0";
const LIMIT: usize = 153_600;
/// The id that the hand-written peer has for its connection.
const CONNECTION: ConnectionId = ConnectionId::inbound(0);

fn topic() -> PubsubTopic {
    TOPIC.parse().unwrap()
}

/// A length-delimited protobuf field.
fn field(number: u32, value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &value.to_vec(), &mut bytes);
    bytes
}

fn subscription() -> Vec<u8> {
    const SUBSCRIBE: &[u8] = &[8, 1];
    field(1, &[SUBSCRIBE, &field(2, TOPIC.as_bytes())].concat())
}

fn message(data: &[u8]) -> Vec<u8> {
    field(2, &[field(2, data), field(4, TOPIC.as_bytes())].concat())
}

fn ihave(ids: u32) -> Vec<u8> {
    let mut list = field(1, TOPIC.as_bytes());
    for id in 0..ids {
        list.extend(field(2, &id.to_be_bytes().repeat(8)));
    }
    field(3, &field(1, &list))
}

struct Pair {
    ours: RelaySwarm,
    peer: Swarm<Connections>,
    streams: u64,
    /// What our side would tell its machine.
    events: Vec<Event>,
}

impl Pair {
    async fn connect() -> Self {
        let transport = |key: &Keypair| {
            listening::transport(Arc::new(Tokio::default()), key.clone(), Default::default(), None)
        };
        let our_key = Keypair::generate_ed25519();
        let us = our_key.public().to_peer_id();
        let mut ours = RelaySwarm::new(transport(&our_key), us, LIMIT);
        let address = ours.listen(&"/ip4/127.0.0.1/tcp/0".parse().unwrap()).unwrap();
        ours.command(RelayCommand::Join { topic: topic() });

        let protocols = InboundProtocols::new(&[Protocol::Relay], None);
        let mut connections = Connections::new(protocols.clone(), OtherConnections::Serve);
        connections.dial(CONNECTION, keys::peer_id(us), transport::multiaddr(&address), protocols);
        let key = Keypair::generate_ed25519();
        let config = libp2p_swarm::Config::without_executor();
        let peer = Swarm::new(transport(&key), connections, key.public().to_peer_id(), config);
        let mut pair = Self { ours, peer, streams: 1000, events: Vec::new() };
        pair.until(|event| matches!(event, Event::Connected { .. })).await;
        poll_fn(|cx| {
            pair.poll(cx);
            if pair.peer.is_connected(&us) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        pair
    }

    /// The peer opens a new stream, and writes each of `bodies` as a frame.
    fn write_on_new_stream(&mut self, bodies: &[Vec<u8>]) {
        self.streams += 1;
        let stream = StreamId::inbound(CONNECTION, self.streams);
        let mut bytes = Vec::new();
        for body in bodies {
            prost::encode_length_delimiter(body.len(), &mut bytes).unwrap();
            bytes.extend(body);
        }
        self.peer.behaviour_mut().command(Command::Open { stream, protocol: Protocol::Relay });
        self.peer.behaviour_mut().command(Command::Write { stream, bytes: bytes.into() });
    }

    fn poll(&mut self, cx: &mut Context<'_>) {
        while self.peer.poll_next_unpin(cx).is_ready() {}
        while self.ours.poll(cx).is_ready() {}
        self.events.extend(self.ours.connections().events());
        self.events.extend(self.ours.events().map(Event::Relay));
    }

    async fn until(&mut self, wanted: impl Fn(&Event) -> bool) -> Event {
        poll_fn(|cx| {
            self.poll(cx);
            let found = self.events.iter().position(&wanted);
            found.map_or(Poll::Pending, |index| Poll::Ready(self.events.remove(index)))
        })
        .await
    }

    /// The data of the next message, or why the connection ended.
    async fn receive(&mut self) -> Result<Vec<u8>, CloseCause> {
        let is_wanted = |event: &Event| {
            matches!(event, Event::Closed { .. } | Event::Relay(RelayEvent::Received { .. }))
        };
        match self.until(is_wanted).await {
            Event::Relay(RelayEvent::Received { data, .. }) => Ok(data.into()),
            Event::Closed { cause, .. } => Err(cause),
            other => unreachable!("{other:?}"),
        }
    }
}

#[test]
fn the_longest_list_of_ids_does_not_end_the_stream() {
    on_tokio(async {
        let mut pair = Pair::connect().await;
        pair.write_on_new_stream(&[subscription(), ihave(5000), message(b"after")]);
        assert_eq!(pair.receive().await.unwrap(), b"after");
    });
}

#[test]
fn a_frame_of_many_small_messages_is_read() {
    on_tokio(async {
        let mut pair = Pair::connect().await;
        let many = (0..2000_u32).flat_map(|number| message(&number.to_be_bytes())).collect();
        pair.write_on_new_stream(&[subscription(), many]);
        for number in 0..2000_u32 {
            assert_eq!(pair.receive().await.unwrap(), number.to_be_bytes());
        }
    });
}

#[test]
fn a_connection_that_gossipsub_gives_up_is_reported_as_lost() {
    on_tokio(async {
        let mut pair = Pair::connect().await;
        for number in 0..4 {
            pair.write_on_new_stream(&[subscription(), message(&[number])]);
            assert_eq!(pair.receive().await, Ok(vec![number]));
        }
        pair.write_on_new_stream(&[message(b"on the fifth stream")]);
        let cause = CloseCause::Error("its gossipsub streams failed too often".into());
        assert_eq!(pair.receive().await, Err(cause));
    });
}

#[test]
fn a_message_is_sent_only_if_its_frame_is_within_the_networks_limit() {
    let fits = |len: &usize| Gossip::new(LIMIT).fits_a_frame(&topic(), &vec![0; *len]);
    let largest = (0..=LIMIT).rev().find(fits).unwrap();
    let frame = message(&vec![0; largest]).len();
    assert!((LIMIT - 4..=LIMIT).contains(&frame), "{frame}");
}
