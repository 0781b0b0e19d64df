//! What real networks and devices do to a client: rate limits, slow links, wrong clocks, unequal
//! Stores and crowded addresses.

mod clocks;
mod peers;
mod rate_limits;
mod slow_links;
mod stores;

use std::time::Duration;

use waku_sim::machine::proto::{Bytes, Protocol, WakuMessage};
use waku_sim::machine::{Item, Notification, Outcome, Query};
use waku_sim::{CHAT, ClientId, NodeId, NodeSpec, Software, World, millis, secs, seed, topic};

const NODES: [NodeId; 3] = [NodeId(0), NodeId(1), NodeId(2)];

/// A world of three nodes that run `software`, with no clients yet.
fn fleet(software: Software) -> World {
    NODES.iter().fold(World::new(seed(1)), |world, _| world.with_node(NodeSpec::new(software)))
}

/// `count` different payloads of `size` bytes, in sorted order.
fn payloads(count: usize, size: usize) -> Vec<Bytes> {
    let payload = |number| {
        let mut bytes = format!("{number:06}").into_bytes();
        bytes.resize(size, b' ');
        bytes.into()
    };
    (0..count).map(payload).collect()
}

/// Has a stranger publish each payload, a millisecond apart.
fn publish(world: &mut World, payloads: &[Bytes]) {
    for payload in payloads {
        world.publish(WakuMessage::new(topic(CHAT), payload.clone()).with_timestamp(world.wall()));
        world.run_for(millis(1));
    }
}

/// Runs until `is_done`, which must be within `limit`, and returns how long that took.
#[track_caller]
fn run_until(world: &mut World, limit: Duration, is_done: impl Fn(&World) -> bool) -> Duration {
    let start = world.now();
    while !is_done(world) {
        assert!(world.now() < start + limit, "it was not done within {limit:?}");
        world.run_for(millis(100));
    }
    world.now() - start
}

fn confirmed(world: &World, client: ClientId) -> usize {
    let outcomes = world.outcomes(client).into_iter();
    outcomes.filter(|(_, outcome)| matches!(outcome, Outcome::Confirmed { .. })).count()
}

fn requests(world: &World, client: ClientId, protocol: Protocol) -> usize {
    world.requests(client).iter().filter(|request| request.protocol == protocol).count()
}

/// How many of a client's warnings contain `words`.
fn warnings(world: &World, client: ClientId, words: &str) -> usize {
    let says_so = |notification: &Notification| match notification {
        Notification::Warning(warning) => warning.to_string().contains(words),
        _ => false,
    };
    world.notifications(client).iter().filter(|(_, notification)| says_so(notification)).count()
}

/// The value of one of a client's counters.
fn stat(world: &World, client: ClientId, name: &str) -> u64 {
    let mut fields = world.machine(client).stats().fields();
    let (_, value) = fields.find(|(field, _)| *field == name).expect("a field of Stats");
    value
}

/// The payloads that a query yields, in its order. It must end within `limit`, without a gap.
#[track_caller]
fn history(world: &mut World, client: ClientId, query: Query, limit: Duration) -> Vec<Bytes> {
    let id = world.client(client).query(query).unwrap();
    world.run_for(secs(0));
    run_until(world, limit, |world| world.history(client, id).is_some());
    let payload = |item: &Item| match item {
        Item::Message(message) => message.payload().clone(),
        other => panic!("{other:?}"),
    };
    world.history(client, id).unwrap().into_iter().map(payload).collect()
}
