//! Our client and our node against real nwaku.

use futures::future::join_all;
use waku_adapter_smol::{Client, Item, Network, Node, Query, Smol, StreamExt};
use waku_tests::nwaku::Nwaku;
use waku_tests::real::{CLUSTER, chat, network, next_message, soon, until};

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
