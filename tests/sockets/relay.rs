//! Clients in relay mode.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use waku_adapter_libp2p::Node;
use waku_adapter_smol::{
    Builder, Client, Delivery, Error, HealthLevel, Interest, Network, Origin, Outcome, Outgoing,
    PeerAddress, Smol, Subscription,
};
use waku_tests::nwaku::Nwaku;
use waku_tests::real::{
    TIMEOUT, chat, connected, network, next_message, nodes, nodes_on, soon, tcp,
};

fn relay() -> Builder<Smol> {
    Client::builder(network()).relay()
}

/// Alice publishes to the mesh. A relay client hears her, also on the whole shard, and so does a
/// light one. What the first misses while it is away comes from Store.
async fn exchange(peers: Vec<PeerAddress>) {
    let shard = network().route(&chat()).unwrap();
    let [alice, bob] = [(); 2].map(|()| relay().peers(peers.clone()).spawn().unwrap());
    let carol = Client::builder(network()).peers(peers).spawn().unwrap();
    let mut subscriptions = [
        bob.subscribe([chat()]).unwrap(),
        bob.subscribe(Interest::everything_on(shard.clone())).unwrap(),
        carol.subscribe([chat()]).unwrap(),
    ];
    for subscription in &subscriptions {
        subscription.live_within(TIMEOUT).await.unwrap();
    }
    alice.wait_for_health(&shard, HealthLevel::MinimallyHealthy, TIMEOUT).await.unwrap();

    for is_away in [false, true] {
        if is_away {
            bob.pause();
        }
        let sends = (1..=10).map(|n| alice.send(chat(), vec![n; usize::from(n) * 15_000]).unwrap());
        let confirmed = |outcome| match outcome {
            Outcome::Confirmed { hash, .. } => hash,
            other => panic!("{other:?}"),
        };
        let sent: BTreeSet<_> =
            soon("the outcomes", join_all(sends)).await.into_iter().map(confirmed).collect();
        bob.resume();
        for subscription in &mut subscriptions {
            let mut received = BTreeSet::new();
            for _ in &sent {
                received.insert(next_message(subscription).await.hash());
            }
            assert_eq!(received, sent);
        }
    }
    // Large messages take LightPush, which needs one copy, until the link has proved fast.
    assert!(alice.stats().publishes >= 10, "{:?}", alice.stats());
    let stats = bob.stats();
    assert!(
        stats.relayed > 0 && stats.received_recovered > 0 && stats.filter_subscribes == 0,
        "{stats:?}"
    );
}

#[test]
fn relay_clients_exchange_messages_through_our_nodes() {
    smol::block_on(async { exchange(tcp(&nodes::<Smol>(2).await)).await });
}

#[test]
fn relay_clients_exchange_messages_through_nwaku() {
    let Some([first, second]) = &Nwaku::fleet() else { return };
    smol::block_on(exchange(vec![first.tcp.clone(), second.websocket.clone()]));
}

#[test]
fn listening_client_forwards_between_two_others_without_any_node() {
    smol::block_on(async {
        let shard = network().route(&chat()).unwrap();
        let hub = relay().listen("/ip4/127.0.0.1/tcp/0".parse().unwrap()).spawn().unwrap();
        let mut everything =
            hub.subscribe(Interest::everything_on(shard.clone()).recovery(Duration::ZERO)).unwrap();
        let [alice, bob] =
            [(); 2].map(|()| relay().peers(hub.addresses().to_vec()).spawn().unwrap());
        let mut subscription =
            bob.subscribe(Interest::new([chat()]).recovery(Duration::ZERO)).unwrap();
        subscription.live_within(TIMEOUT).await.unwrap();
        // The hub forwards to Bob only once he is in its mesh too. With both Alice and Bob there,
        // it lacks two of the four peers that it wants.
        alice.wait_for_health(&shard, HealthLevel::MinimallyHealthy, TIMEOUT).await.unwrap();
        let has_both =
            || hub.health(&shard).missing().any(|it| it == (waku_adapter_smol::Service::Relay, 2));
        waku_tests::real::until("the hub's mesh", has_both).await;
        connected(&hub).await;

        let outcome = soon("the outcome", alice.send(chat(), "hello").unwrap()).await;
        let Outcome::Accepted { hash, .. } = outcome else { panic!("{outcome:?}") };
        assert_eq!(next_message(&mut everything).await.hash(), hash);
        let message = next_message(&mut subscription).await;
        assert_eq!(message.hash(), hash);
        assert_eq!(message.peer(), hub.addresses()[0].peer());
        assert_eq!(hub.peers().iter().filter(|peer| peer.origin == Origin::Inbound).count(), 2);
    });
}

#[test]
fn what_relay_mode_cannot_do_is_refused_with_the_reason() {
    let reason = |error: Option<Error>| error.unwrap().to_string();
    let listening = Client::builder(network()).listen("/ip4/127.0.0.1/tcp/0".parse().unwrap());
    assert!(reason(listening.spawn().err()).contains("only a client in relay mode"));
    assert!(reason(relay().behaviour(None).err()).contains("cannot run in a swarm"));
    assert!(reason(relay().prover(async |_, _| None).spawn().err()).contains("cannot verify"));
}

/// One node, a light client that publishes there, and a relay client that is subscribed. The node
/// and the publisher can have a different size limit from the subscriber's.
struct Mesh {
    _nodes: Vec<Node<Smol>>,
    publisher: Client,
    subscriber: Client,
    subscription: Subscription,
}

impl Mesh {
    async fn start(nodes_network: Network) -> Self {
        let nodes = nodes_on::<Smol>(nodes_network.clone(), 1).await;
        let publisher = Client::builder(nodes_network).peers(tcp(&nodes)).spawn().unwrap();
        let subscriber = relay().peers(tcp(&nodes)).spawn().unwrap();
        let subscription = subscriber.subscribe([chat()]).unwrap();
        subscription.live_within(TIMEOUT).await.unwrap();
        Self { _nodes: nodes, publisher, subscriber, subscription }
    }

    /// Sends an ephemeral message. No Store keeps that, so it arrives through the mesh or not at
    /// all.
    fn publish(&self, payload: Vec<u8>) -> Delivery {
        self.publisher.send_message(Outgoing::new(chat(), payload).ephemeral(true)).unwrap()
    }
}

#[test]
fn a_burst_of_the_largest_messages_arrives_whole() {
    smol::block_on(async {
        let mut mesh = Mesh::start(network()).await;
        let sizes = [153_400; 12].into_iter().chain([10; 3]);
        let sends: Vec<_> = sizes.map(|size| mesh.publish(vec![7; size])).collect();
        for _ in &sends {
            next_message(&mut mesh.subscription).await;
        }
        assert_eq!(mesh.subscriber.stats().connections_lost, 0);
    });
}

#[test]
fn a_node_with_a_higher_size_limit_than_ours_is_not_silenced() {
    smol::block_on(async {
        let mut mesh = Mesh::start(network().with_max_message_size(1 << 20)).await;
        for size in [1_000_000, 10] {
            mesh.publish(vec![7; size]);
            assert_eq!(next_message(&mut mesh.subscription).await.payload().len(), size);
        }
    });
}
