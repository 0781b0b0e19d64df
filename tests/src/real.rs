//! Our own nodes on loopback, and waiting on the real clock.

use std::time::Duration;

use smol::Timer;
use smol::future::FutureExt;
use waku_adapter_libp2p::{Client, Node, Runtime};
use waku_adapter_smol::{
    ContentTopic, Item, Network, PeerAddress, PeerState, Received, StreamExt, Subscription,
};

/// The limit on every wait. Only a test that fails ever reaches it, so it can be long enough for a
/// starved machine.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// The cluster of the tests. It belongs to no public network, so nwaku applies no preset and no RLN
/// to it.
pub const CLUSTER: u16 = 66;

/// The autosharded network of most tests.
pub fn network() -> Network {
    Network::cluster(CLUSTER, 8)
}

/// The content topic of most tests.
pub fn chat() -> ContentTopic {
    "/toychat/2/lobby/proto".parse().unwrap()
}

/// Awaits `future`, or fails the test after [`TIMEOUT`] and says that it waited for `what`.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let give_up = async {
        Timer::after(TIMEOUT).await;
        panic!("gave up waiting for {what}")
    };
    future.or(give_up).await
}

/// Waits until `condition` holds.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let poll = async {
        while !condition() {
            Timer::after(Duration::from_millis(10)).await;
        }
    };
    soon(what, poll).await;
}

/// Waits until every peer of `client` takes requests.
pub async fn connected<R>(client: &Client<R>) {
    let is_ready = || client.peers().iter().all(|peer| peer.state == PeerState::Ready);
    until("every peer to be ready", is_ready).await;
}

/// The next item, which must be a message.
pub async fn next_message(subscription: &mut Subscription) -> Received {
    match soon("a message", subscription.next()).await {
        Some(Item::Message(received)) => received,
        other => panic!("expected a message, not {other:?}"),
    }
}

/// Nodes that all relay with each other. Each listens on TCP, and then on WebSocket.
pub async fn nodes<R: Runtime + Default>(count: usize) -> Vec<Node<R>> {
    nodes_on(network(), count).await
}

/// As [`nodes`], on another network.
pub async fn nodes_on<R: Runtime + Default>(network: Network, count: usize) -> Vec<Node<R>> {
    let mut nodes = Vec::new();
    for _ in 0..count {
        let builder = Node::builder(network.clone())
            .listen("/ip4/127.0.0.1/tcp/0".parse().unwrap())
            .listen("/ip4/127.0.0.1/tcp/0/ws".parse().unwrap())
            .peers(tcp(&nodes))
            .configure(|config| config.standalone(count == 1));
        nodes.push(builder.spawn().unwrap());
    }
    let shard = network.route(&chat()).unwrap();
    until("the mesh", || nodes.iter().all(|node| node.mesh_size(&shard) == count - 1)).await;
    nodes
}

/// The TCP address of each node.
pub fn tcp<R>(nodes: &[Node<R>]) -> Vec<PeerAddress> {
    nodes.iter().map(|node| node.addresses()[0].clone()).collect()
}

/// The WebSocket address of each node.
pub fn websocket<R>(nodes: &[Node<R>]) -> Vec<PeerAddress> {
    nodes.iter().map(|node| node.addresses()[1].clone()).collect()
}
