//! Our client and our node against real nwaku.

use std::time::Instant;

use futures::future::{join, join_all};
use smol::Timer;
use smol::future::FutureExt;
use waku_adapter_smol::channel::{self, Channel, Outcome};
use waku_adapter_smol::{Client, Item, Network, Node, Plain, Query, Smol, StreamExt};
use waku_tests::nwaku::Nwaku;
use waku_tests::real::{CLUSTER, TIMEOUT, chat, network, next_message, soon, until};

use crate::exchange::exchange;

#[test]
fn messages_cross_nwaku_on_both_transports_autosharded_and_on_a_named_shard() {
    let Some(fleet) = Nwaku::fleet::<2>() else { return };
    let tcp: Vec<_> = fleet.iter().map(|node| node.tcp.clone()).collect();
    let websocket: Vec<_> = fleet.iter().map(|node| node.websocket.clone()).collect();
    for (network, topic, peers) in [
        (network(), "/toychat/2/tcp/proto", &tcp),
        (network(), "/toychat/2/websocket/proto", &websocket),
        (Network::shard(CLUSTER, 5), "any text, over TCP", &tcp),
        (Network::shard(CLUSTER, 5), "any text, over WebSocket", &websocket),
    ] {
        smol::block_on(exchange::<Smol>(network, topic.parse().unwrap(), peers.clone()));
    }
}

#[test]
fn large_store_pages_do_not_end_the_connection() {
    let Some([node, _relay]) = &Nwaku::fleet() else { return };
    smol::block_on(async {
        let client = || Client::builder(network()).peer(node.tcp.clone()).spawn().unwrap();
        let alice = client();
        let sends =
            (0..100).map(async |n| alice.send(chat(), vec![n; 140_000]).unwrap().sent().await);
        for sent in soon("the sends", join_all(sends)).await {
            sent.unwrap();
        }

        let bob = client();
        let history = bob.history(Query::new([chat()])).unwrap().map(|item| match item {
            Item::Message(message) => (message.payload()[0], message.payload().len()),
            other => panic!("{other:?}"),
        });
        let mut stored: Vec<_> = soon("the history", history.collect()).await;
        stored.sort_unstable();
        assert_eq!(stored, (0..100).map(|n| (n, 140_000)).collect::<Vec<_>>());
        assert_eq!(bob.stats().connections_lost, 0);
    });
}

#[test]
fn our_node_relays_with_nwaku_in_both_directions() {
    let Some([theirs]) = &Nwaku::fleet() else { return };
    let builder = Node::builder(network()).listen("/ip4/127.0.0.1/tcp/0".parse().unwrap());
    let ours = builder.peers([theirs.tcp.clone()]).spawn().unwrap();
    let sides = [ours.addresses()[0].clone(), theirs.tcp.clone()];
    theirs.wait_for_relay_peer(&sides[0]);
    smol::block_on(async {
        until("the mesh", || ours.mesh_size(&network().route(&chat()).unwrap()) == 1).await;
        let [near, far] = sides.map(|peer| Client::builder(network()).peer(peer).spawn().unwrap());
        for (from, to, payload) in [(&near, &far, vec![1; 140_000]), (&far, &near, vec![2; 9])] {
            let mut subscription = to.subscribe([chat()]).unwrap();
            soon("the subscription", subscription.live()).await.unwrap();
            let hash = soon("the send", from.send(chat(), payload).unwrap().sent()).await.unwrap();
            assert_eq!(next_message(&mut subscription).await.hash(), hash);
        }
    });
}

#[test]
fn fifty_channels_deliver_in_order_under_generous_rate_limits() {
    let flags = ["lightpush", "storev3", "filter"].map(|it| format!("--rate-limit={it}:100000/1s"));
    let Some(fleet) = Nwaku::fleet_with(&flags) else { return };
    smol::block_on(talk_in_fifty_channels(&fleet));
}

#[test]
fn fifty_channels_deliver_in_order_under_the_default_rate_limits() {
    let Some(fleet) = Nwaku::fleet() else { return };
    smol::block_on(talk_in_fifty_channels(&fleet));
}

/// Alice writes twenty lines at once in each of fifty channels, and Bob reads and confirms them.
/// What that took is printed, to be seen with `--nocapture`.
async fn talk_in_fifty_channels(fleet: &[Nwaku; 3]) {
    const CHANNELS: usize = 50;
    const LINES: usize = 20;
    let peers = || fleet.iter().map(|node| node.tcp.clone());
    let clients = [(); 2].map(|()| Client::builder(network()).peers(peers()).spawn().unwrap());
    let join_room = |client: &Client, room: usize| {
        let topic = format!("/toychat/2/room-{room}/proto").parse().unwrap();
        client.join(channel::Config::new(topic, "room".parse().unwrap()), Plain).unwrap()
    };
    let start = Instant::now();
    let [alice, mut bob]: [Vec<Channel>; 2] =
        clients.each_ref().map(|it| (0..CHANNELS).map(|room| join_room(it, room)).collect());
    for channel in alice.iter().chain(&bob) {
        soon("a channel to be live", channel.live()).await.unwrap();
    }
    eprintln!("live after {:.1?}", start.elapsed());

    let text = |room: usize, line: usize| format!("line {line} in room {room}");
    let mut deliveries = Vec::new();
    for line in 0..LINES {
        for (room, channel) in alice.iter().enumerate() {
            deliveries.push(channel.sender().send(text(room, line)).unwrap());
        }
    }
    let read = async {
        let rooms = bob.iter_mut().enumerate().map(async |(room, channel)| {
            for line in 0..LINES {
                match channel.next().await {
                    Some(channel::Item::Message(it)) => assert_eq!(it.content(), &text(room, line)),
                    other => panic!("expected {}, not {other:?}", text(room, line)),
                }
            }
        });
        join_all(rooms).await;
        eprintln!("delivered after {:.1?}", start.elapsed());
    };
    let confirm = async {
        for delivery in deliveries {
            let outcome = delivery.await;
            assert!(matches!(outcome, Outcome::Confirmed { .. }), "{outcome:?}");
        }
        eprintln!("confirmed after {:.1?}", start.elapsed());
    };
    // At the default of five pushes a second for each node, the lines alone take over a minute.
    let give_up = async {
        Timer::after(5 * TIMEOUT).await;
        panic!("gave up waiting for the lines")
    };
    join(read, confirm).or(give_up).await;

    for (ours, theirs) in alice.iter().zip(&mut bob) {
        assert_eq!(theirs.next_ready(), None);
        assert_eq!(ours.log(), theirs.log());
    }
    for (name, channels) in [("Alice", &alice), ("Bob", &bob)] {
        let total = |count: fn(channel::Stats) -> u64| -> u64 {
            channels.iter().map(|channel| count(channel.stats())).sum()
        };
        eprintln!(
            "{name}: {} resends, {} repairs, {} syncs, {} duplicates, {} Store queries",
            total(|it| it.resends),
            total(|it| it.repairs),
            total(|it| it.syncs),
            total(|it| it.duplicates),
            total(|it| it.fetches_by_hint + it.fetches_by_time + it.store_checks),
        );
    }
}
