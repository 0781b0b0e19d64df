//! What has gone wrong for users of other Waku clients, each as a story in the simulator.
//!
//! A test that is named after such a failure has a comment that says what must happen instead. The
//! simulator's oracle watches every story, and `finish` adds its checks for the end of a run.

mod channels;
mod discovery;
mod history;
mod peers;
mod receiving;
mod relay;
mod sending;

use std::time::Duration;

use waku_machine::proto::Protocol;
use waku_machine::{Item, Outcome};
use waku_sim::{BOB, CHAT, ClientId, NodeId, World, seed};

/// Every node of a world of `count`.
fn all(count: usize) -> impl Iterator<Item = NodeId> {
    (0..count).map(NodeId)
}

/// How many of a client's sends have been confirmed.
fn confirmed(world: &World, client: ClientId) -> usize {
    let outcomes = world.outcomes(client).into_iter();
    outcomes.filter(|(_, outcome)| matches!(outcome, Outcome::Confirmed { .. })).count()
}

/// The node to which each of a client's requests of one protocol has gone, from the time `since`
/// on.
fn asked(world: &World, client: ClientId, protocol: Protocol, since: Duration) -> Vec<NodeId> {
    let requests = world.requests(client).iter();
    requests.filter(|it| it.protocol == protocol && it.at >= since).map(|it| it.node).collect()
}

/// How often a client has dialled one node.
fn dials(world: &World, client: ClientId, node: NodeId) -> usize {
    world.dials(client).iter().filter(|(_, dialled)| *dialled == node).count()
}

/// A world of `nodes` in which Bob's subscription to the chat is live.
fn listener(nodes: usize) -> World {
    let mut world = World::new(seed(1)).nodes(nodes).clients(2);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

/// How many of Bob's messages have come from a Store.
fn recovered(world: &World) -> usize {
    let items = world.items(BOB).iter();
    items.filter(|(_, item)| matches!(item, Item::Message(it) if it.is_recovered())).count()
}
