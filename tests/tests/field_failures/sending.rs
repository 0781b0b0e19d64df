//! Failures in sending through LightPush.

use waku_machine::proto::{Protocol, Status};
use waku_machine::{
    FailureCause, Network, Notification, Outcome, Outgoing, PeerFailure, Progress, Service,
};
use waku_sim::{
    ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed, topic,
};

use crate::{all, asked, confirmed};

/// A world of three nodes, of which node 0 is the nearest, with Alice, and Bob, who is subscribed.
fn near_and_far(alice: ClientSpec) -> World {
    let nodes = [10, 100, 200].map(|time| NodeSpec::default().round_trip(millis(time)));
    let mut world =
        nodes.into_iter().fold(World::new(seed(1)), World::with_node).with_client(alice).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

/// A client that sends each message to only one node at a time.
fn one_at_a_time() -> ClientSpec {
    ClientSpec::new().configure(|config| config.pool_size(1))
}

#[test]
fn message_that_a_node_accepts_and_loses_is_sent_to_another() {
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
}

#[test]
fn one_store_that_is_not_writing_does_not_leave_a_message_unconfirmed() {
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
fn message_that_nodes_refuse_but_deliver_ends_as_accepted_and_comes_once() {
    let mut world = near_and_far(ClientSpec::new());
    for node in all(3) {
        world.inject(Fault::RefusesButDelivers(node));
    }

    let sent = world.send_many(ALICE, CHAT, 5);
    world.run_for(secs(15));

    // No node said that it took them, so finding them in a Store makes them accepted, and not
    // confirmed.
    assert_eq!(world.machine(ALICE).stats().accepted, 5);
    assert!(sent.iter().all(|payload| world.copies(payload).len() == 1));
    assert_eq!(world.received(BOB), sent);
    world.finish().unwrap();
}

#[test]
fn retry_goes_to_another_peer_and_a_failure_gives_each_peers_reason() {
    let refuser = NodeId(0);
    let mute = NodeId(1);
    let good = NodeId(2);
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
        assert_eq!(failure.peers().len(), 3);
        assert!(failure.may_have_gone_out());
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
fn rate_limited_messages_all_get_through_with_few_extra_requests() {
    let mut world = near_and_far(ClientSpec::new());
    for node in all(3) {
        world.inject(Fault::RateLimit(node, Service::LightPush, 1));
    }

    let sent = world.send_many(ALICE, CHAT, 50);
    world.run_for(secs(120));

    assert_eq!(world.received(BOB), sent);
    assert_eq!(confirmed(&world, ALICE), 50);
    let requests = asked(&world, ALICE, Protocol::LightPushV3, secs(0)).len();
    assert!(requests <= 250, "{requests} requests for 50 messages, each to two nodes");
    world.finish().unwrap();
}

#[test]
fn message_that_is_too_large_for_the_nodes_is_not_retried() {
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
fn message_that_is_queued_while_offline_is_timestamped_when_it_first_goes_out() {
    let mut world = near_and_far(ClientSpec::new());
    world.inject_for(Fault::BlackHole(ALICE), secs(90));
    world.run_for(secs(30));
    world.send(ALICE, CHAT, "waited");
    world.run_for(secs(80));
    let [(hash, message)] = world.copies(b"waited")[..] else { panic!("not one copy") };
    assert!(message.meta().is_empty());
    assert_eq!(world.stores_of(hash).len(), 3);
    assert_eq!(confirmed(&world, ALICE), 1);
    world.finish().unwrap();
}

#[test]
fn message_that_is_retried_for_longer_than_stores_allow_is_retimestamped_with_a_notice() {
    let mut world = near_and_far(ClientSpec::new());
    for node in all(3) {
        world.inject_for(Fault::Partition(node), secs(40));
    }
    for node in all(3) {
        world.inject_for(Fault::StoreHole(node), secs(40));
    }
    world.send(ALICE, CHAT, "retried");
    world.run_for(secs(90));
    let mut told = world.notifications(ALICE).iter();
    assert!(
        told.any(|(_, it)| matches!(it, Notification::Delivery(_, Progress::Restamped { .. })))
    );
    let (last_copy, _) = *world.copies(b"retried").last().unwrap();
    assert_eq!(world.received(BOB), ["retried"]);
    assert_eq!(world.stores_of(last_copy).len(), 3);
    world.finish().unwrap();
}

#[test]
fn message_that_no_store_takes_because_of_a_wrong_clock_is_never_confirmed() {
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
fn message_that_cannot_be_confirmed_ends_as_accepted_at_a_bounded_cost() {
    let cases = [
        (true, vec![]),
        (false, all(3).map(|node| Fault::Stalls(node, Service::Store)).collect()),
        (false, all(3).map(Fault::StoreHole).collect()),
    ];
    for (is_ephemeral, faults) in cases {
        let mut world = near_and_far(ClientSpec::new());
        for fault in faults {
            world.inject(fault);
        }
        let message = Outgoing::new(topic(CHAT), "hello").ephemeral(is_ephemeral);
        let id = world.client(ALICE).send(message).unwrap();
        world.run_for(secs(301));

        let outcome = world.outcome(ALICE, id);
        assert!(matches!(outcome, Some(Outcome::Accepted { .. })), "{outcome:?}");
        assert_eq!(world.received(BOB), ["hello"]);
        let stats = world.machine(ALICE).stats();
        assert_eq!(stats.outbox_messages, 0);
        assert_eq!(stats.outbox_bytes, 0);
        // Some of the requests ask whether our clock is the cause.
        assert!(stats.pushes <= 16 && stats.store_requests <= 80, "{stats:?}");
        world.finish().unwrap();
    }
}

#[test]
fn backlog_is_timestamped_only_as_the_prover_gets_to_it() {
    let proving = ClientSpec::new().configure(|config| config.proofs(true));
    let mut world = World::new(seed(1)).nodes(3).with_client(proving).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    let sent = world.send_many(ALICE, CHAT, 200);
    world.run_for(secs(60));

    assert_eq!(world.received(BOB), sent);
    assert_eq!(confirmed(&world, ALICE), 200);
    for payload in sent {
        let [(hash, message)] = world.copies(&payload)[..] else { panic!("it was re-timestamped") };
        // The simulator's proof of a message is its hash.
        assert_eq!(message.rate_limit_proof()[..], hash.as_bytes()[..]);
    }
    world.finish().unwrap();
}
