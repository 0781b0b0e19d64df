//! LightPush.

use waku_machine::proto::{Protocol, Status};
use waku_machine::{
    FailureCause, Network, Notification, Outcome, Outgoing, PeerFailure, Progress, Service,
};
use waku_sim::{
    ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed, topic,
};

use crate::{all, asked, confirmed};

/// Three nodes, of which node 0 is the nearest, and Bob listening.
fn near_and_far(alice: ClientSpec) -> World {
    let nodes = [10, 100, 200].map(|time| NodeSpec::default().round_trip(millis(time)));
    let mut world =
        nodes.into_iter().fold(World::new(seed(1)), World::with_node).with_client(alice).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

fn one_at_a_time() -> ClientSpec {
    ClientSpec::new().configure(|config| config.pool_size(1))
}

#[test]
fn push_accepted_but_lost() {
    for fault in [Fault::Discards(NodeId(0)), Fault::Hoards(NodeId(0))] {
        let mut world = near_and_far(one_at_a_time());
        world.inject(fault);
        let id = world.send(ALICE, CHAT, "hello");

        world.run_for(secs(1));
        let (_, last) = world.notifications(ALICE).last().unwrap();
        assert!(matches!(last, Notification::Delivery(_, Progress::Sent { .. })), "{last:?}");

        world.run_for(secs(15));
        let Some(Outcome::Confirmed { witness, .. }) = world.outcome(ALICE, id) else {
            panic!("{fault}: {:?}", world.outcome(ALICE, id));
        };
        assert_eq!(asked(&world, ALICE, Protocol::LightPushV3, secs(0)), [NodeId(0), NodeId(1)]);
        assert_eq!(*witness, NodeId(2).peer_id());
        assert_eq!(world.received(BOB), ["hello"]);
        assert_eq!(world.peers(ALICE, Service::LightPush), [NodeId(1)]);
        world.finish().unwrap();
    }

    // One Store that is not writing does not make a message unconfirmed.
    for hole in all(3) {
        let mut world = near_and_far(one_at_a_time());
        world.inject(Fault::StoreHole(hole));
        world.send(ALICE, CHAT, "hello");
        world.run_for(secs(15));
        assert_eq!(confirmed(&world, ALICE), 1, "{hole}");
        world.finish().unwrap();
    }
}

#[test]
fn push_refused_but_delivered() {
    let mut world = near_and_far(ClientSpec::new());
    all(3).for_each(|node| world.inject(Fault::RefusesButDelivers(node)));

    let sent = world.send_many(ALICE, CHAT, 5);
    world.run_for(secs(15));

    // No node said that it took them, so a Store's word makes them accepted, and not confirmed.
    assert_eq!(world.machine(ALICE).stats().accepted, 5);
    assert!(sent.iter().all(|payload| world.copies(payload).len() == 1));
    assert_eq!(world.received(BOB), sent);
    world.finish().unwrap();
}

#[test]
fn retry_sticks_to_bad_peer() {
    let (refuser, mute, good) = (NodeId(0), NodeId(1), NodeId(2));
    for silence in
        [Fault::Stalls(mute, Service::LightPush), Fault::HangsUp(mute, Service::LightPush)]
    {
        let mut world = near_and_far(one_at_a_time());
        for fault in [Fault::Refuses(refuser, Service::LightPush), silence, Fault::Partition(mute)]
        {
            world.inject(fault);
        }

        world.send(ALICE, CHAT, "first");
        world.run_for(secs(20));
        assert_eq!(asked(&world, ALICE, Protocol::LightPushV3, secs(0)), [refuser, mute, good]);
        assert_eq!(world.received(BOB), ["first"]);

        world.inject(Fault::Refuses(good, Service::LightPush));
        let message = Outgoing::new(topic(CHAT), "second").time_to_live(secs(60));
        let id = world.client(ALICE).send(message).unwrap();
        world.inject(Fault::StoreHole(mute));
        world.run_for(secs(61));
        let Some(Outcome::Failed(failure)) = world.outcome(ALICE, id) else {
            panic!("{:?}", world.outcome(ALICE, id));
        };
        assert_eq!((failure.peers().len(), failure.may_have_gone_out()), (3, true));
        for (peer, reason) in failure.peers() {
            match reason {
                PeerFailure::TimedOut | PeerFailure::Unanswered => {
                    assert_eq!(*peer, mute.peer_id())
                }
                _ => assert!(matches!(
                    reason,
                    PeerFailure::Refused { status: Status::Unavailable, .. }
                )),
            }
        }
        world.finish().unwrap();
    }
}

#[test]
fn push_rate_limited() {
    let mut world = near_and_far(ClientSpec::new());
    all(3).for_each(|node| world.inject(Fault::RateLimit(node, Service::LightPush, 1)));

    let sent = world.send_many(ALICE, CHAT, 50);
    world.run_for(secs(120));

    assert_eq!(world.received(BOB), sent);
    assert_eq!(confirmed(&world, ALICE), 50);
    let pushes = asked(&world, ALICE, Protocol::LightPushV3, secs(0)).len();
    assert!(pushes <= 250, "{pushes} requests for 50 messages, each to two nodes");
    world.finish().unwrap();

    // These nodes take less than the client believes, and no retry can change that.
    let strict = NodeSpec::default().network(Network::cluster(66, 8).with_max_message_size(1000));
    let mut world = World::new(seed(1)).with_node(strict.clone()).with_node(strict).clients(1);
    let id = world.send(ALICE, CHAT, vec![0; 2000]);
    world.run_for(secs(60));
    let outcome = world.outcome(ALICE, id);
    assert!(matches!(outcome, Some(Outcome::Failed(it)) if it.cause() == FailureCause::Rejected));
    assert_eq!(asked(&world, ALICE, Protocol::LightPushV3, secs(0)).len(), 1);
    assert_eq!(world.machine(ALICE).stats().peers_blamed, 0);
}

#[test]
fn timestamp_outside_window() {
    // Queued while offline, it is stamped when it first goes out.
    let mut world = near_and_far(ClientSpec::new());
    world.inject_for(Fault::BlackHole(ALICE), secs(90));
    world.run_for(secs(30));
    world.send(ALICE, CHAT, "waited");
    world.run_for(secs(80));
    let [(hash, message)] = world.copies(b"waited")[..] else { panic!("not one copy") };
    assert!(message.meta().is_empty());
    assert_eq!((world.stores_of(hash).len(), confirmed(&world, ALICE)), (3, 1));
    world.finish().unwrap();

    // Retried for longer than Stores allow, it is stamped anew, and the sender is told.
    let mut world = near_and_far(ClientSpec::new());
    all(3).for_each(|node| world.inject_for(Fault::Partition(node), secs(40)));
    all(3).for_each(|node| world.inject_for(Fault::StoreHole(node), secs(40)));
    world.send(ALICE, CHAT, "retried");
    world.run_for(secs(90));
    let mut told = world.notifications(ALICE).iter();
    assert!(
        told.any(|(_, it)| matches!(it, Notification::Delivery(_, Progress::Restamped { .. })))
    );
    let (last_copy, _) = *world.copies(b"retried").last().unwrap();
    assert_eq!(
        (world.received(BOB), world.stores_of(last_copy).len()),
        (vec!["retried".into()], 3)
    );
    world.finish().unwrap();

    // With a wrong clock no Store takes it, and it is never shown as confirmed.
    let mut world = near_and_far(ClientSpec::new());
    world.inject(Fault::ClockAhead(ALICE, secs(30)));
    let id = world.send(ALICE, CHAT, "early");
    world.run_for(secs(301));
    let outcome = world.outcome(ALICE, id);
    assert!(matches!(outcome, Some(Outcome::Accepted { .. })), "{outcome:?}");
    assert_eq!(world.received(BOB), ["early"]);
    world.finish().unwrap();
}

#[test]
fn confirmation_cannot_happen() {
    let cases = [
        (true, vec![]),
        (false, all(3).map(|node| Fault::Stalls(node, Service::Store)).collect()),
        (false, all(3).map(Fault::StoreHole).collect()),
    ];
    for (is_ephemeral, faults) in cases {
        let mut world = near_and_far(ClientSpec::new());
        faults.into_iter().for_each(|fault| world.inject(fault));
        let message = Outgoing::new(topic(CHAT), "hello").ephemeral(is_ephemeral);
        let id = world.client(ALICE).send(message).unwrap();
        world.run_for(secs(301));

        let outcome = world.outcome(ALICE, id);
        assert!(matches!(outcome, Some(Outcome::Accepted { .. })), "{outcome:?}");
        assert_eq!(world.received(BOB), ["hello"]);
        let stats = world.machine(ALICE).stats();
        assert_eq!((stats.outbox_messages, stats.outbox_bytes), (0, 0));
        // Some of the requests ask whether our clock is the cause.
        assert!(stats.pushes <= 16 && stats.store_requests <= 80, "{stats:?}");
        world.finish().unwrap();
    }
}
