//! Failures in relay mode.

use waku_machine::proto::Protocol;
use waku_machine::{FailureCause, HealthLevel, Notification, Outcome, Outgoing, Progress, Service};
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeSpec, World, secs, seed, topic};

use crate::{all, asked, confirmed};

/// A world of two nodes, Alice in relay mode under one key, and Bob, who is subscribed.
fn relaying(node: NodeSpec) -> World {
    let alice = ClientSpec::new().configure(|config| config.relay(true).fixed_identity(true));
    let nodes = World::new(seed(1)).with_node(node.clone()).with_node(node);
    let mut world = nodes.with_client(alice).clients(1);
    world.subscribe(BOB, CHAT);
    world
}

/// Alice restarts, and the nodes will not have her back in their meshes yet.
fn restart(world: &mut World) {
    world.inject(Fault::Kill(ALICE));
    for node in all(2) {
        world.inject_for(Fault::Prunes(node), secs(60));
    }
    world.run_for(secs(1));
    world.lift(Fault::Kill(ALICE));
}

fn health(world: &World) -> HealthLevel {
    let alice = world.machine(ALICE);
    alice.health(&alice.config().network().route(&topic(CHAT)).unwrap()).level()
}

/// While a relay client has no mesh it says that it is unhealthy, and sends by LightPush instead.
#[test]
fn relay_without_mesh() {
    let mut world = relaying(NodeSpec::default());
    let mut sent = world.send_many(ALICE, CHAT, 1);
    world.settle();
    assert_eq!(confirmed(&world, ALICE), 1);
    assert_eq!(world.received(BOB), sent);

    restart(&mut world);
    let restarted_at = world.now();
    sent.extend(world.send_many(ALICE, CHAT, 1));
    world.settle();
    assert_eq!(confirmed(&world, ALICE), 2);
    assert_eq!(world.received(BOB), sent);
    assert_eq!(asked(&world, ALICE, Protocol::LightPushV3, restarted_at).len(), 1);
    assert_eq!(world.machine(ALICE).stats().publishes, 0);
    assert_eq!(health(&world), HealthLevel::Unhealthy);

    world.run_for(secs(60));
    sent.extend(world.send_many(ALICE, CHAT, 1));
    world.settle();
    assert_eq!(confirmed(&world, ALICE), 3);
    assert_eq!(world.received(BOB), sent);
    assert_eq!(world.machine(ALICE).stats().publishes, 1);
    assert_eq!(health(&world), HealthLevel::MinimallyHealthy);
    world.finish().unwrap();
}

#[test]
fn without_lightpush_a_message_waits_for_the_mesh_and_fails_if_that_comes_too_late() {
    let mut world = relaying(NodeSpec::default().without(Service::LightPush));
    restart(&mut world);
    let hasty = Outgoing::new(topic(CHAT), "hasty").time_to_live(secs(20));
    let hasty = world.client(ALICE).send(hasty).unwrap();
    world.send(ALICE, CHAT, "patient");
    world.run_for(secs(50));
    let is_sent = |(_, it): &(_, _)| matches!(it, Notification::Delivery(_, Progress::Sent { .. }));
    assert!(!world.notifications(ALICE).iter().any(is_sent));
    let Some(Outcome::Failed(failure)) = world.outcome(ALICE, hasty) else { panic!("no failure") };
    assert_eq!(failure.cause(), FailureCause::Expired);
    assert!(!failure.may_have_gone_out());

    world.run_for(secs(15));
    assert_eq!(confirmed(&world, ALICE), 1);
    assert_eq!(world.received(BOB), ["patient"]);
    world.finish().unwrap();
}
