//! One exchange between two clients, on each runtime and transport.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use waku_adapter_libp2p::tokio::Tokio;
use waku_adapter_libp2p::{Client, Runtime};
use waku_adapter_smol::{
    ContentTopic, Item, Network, Outcome, PeerAddress, Query, Smol, StreamExt,
};
use waku_tests::real::{chat, connected, network, next_message, nodes, soon, tcp, websocket};

/// Alice sends small and large messages. Each is confirmed, reaches Bob live and once, and is in
/// the history.
pub(crate) async fn exchange<R: Runtime + Default>(
    network: Network,
    topic: ContentTopic,
    peers: Vec<PeerAddress>,
) {
    let client = || Client::<R>::builder(network.clone()).peers(peers.clone()).spawn().unwrap();
    let alice = client();
    let bob = client();
    let mut subscription = bob.subscribe([topic.clone()]).unwrap();
    soon("the subscription", subscription.live()).await.unwrap();
    connected(&alice).await;

    let payloads: BTreeSet<_> =
        (1..=30).map(|n| vec![n; if n % 10 == 0 { 140_000 } else { 9 }]).collect();
    let sends = payloads.iter().map(|payload| alice.send(topic.clone(), payload.clone()).unwrap());
    let mut sent = BTreeSet::new();
    for outcome in soon("the outcomes", join_all(sends)).await {
        let Outcome::Confirmed { hash, .. } = outcome else { panic!("{outcome:?}") };
        sent.insert(hash);
    }

    let mut received = BTreeSet::new();
    let mut hashes = BTreeSet::new();
    for _ in &payloads {
        let message = next_message(&mut subscription).await;
        received.insert(message.payload().to_vec());
        hashes.insert(message.hash());
    }
    assert!(received == payloads, "other payloads arrived than were sent");
    assert_eq!(hashes, sent);
    assert!(bob.stats().received_live > 0, "nothing was pushed");

    let stored = bob.history(Query::new([topic])).unwrap().map(|item| match item {
        Item::Message(message) => message.hash(),
        other => panic!("{other:?}"),
    });
    assert_eq!(soon("the history", stored.collect::<BTreeSet<_>>()).await, sent);

    soon("Alice's shutdown", alice.shutdown(Duration::ZERO)).await.unwrap();
    soon("Bob's shutdown", bob.shutdown(Duration::ZERO)).await.unwrap();
    assert_eq!(subscription.next().await, None, "a message came twice");
}

async fn on_every_transport<R: Runtime + Default>() {
    for transport in ["tcp", "websocket", "name"] {
        let nodes = nodes::<R>(3).await;
        let named =
            |peer: &PeerAddress| peer.to_string().replace("ip4/127.0.0.1", "dns4/localhost");
        let peers = match transport {
            "tcp" => tcp(&nodes),
            "websocket" => websocket(&nodes),
            _ => tcp(&nodes).iter().map(|peer| named(peer).parse().unwrap()).collect(),
        };
        exchange::<R>(network(), chat(), peers).await;
    }
}

#[test]
fn messages_cross_on_smol() {
    smol::block_on(on_every_transport::<Smol>());
}

#[test]
fn messages_cross_on_tokio() {
    tokio::runtime::Runtime::new().unwrap().block_on(on_every_transport::<Tokio>());
}
