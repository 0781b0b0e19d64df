//! Failures of SDS channels.

#[path = "../../machines/channels/participant.rs"]
mod participant;

use std::time::Duration;

use waku_machine::channel::MessageId;
use waku_machine::proto::cipher::Plain;
use waku_machine::proto::sds::{BloomFilter, Entry, Message};
use waku_machine::proto::{Bytes, MessageHash, WakuMessage};
use waku_machine::{Service, channel};
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeSpec, World, secs, seed, topic};

use self::participant::{Participant, add_participants, lobby};

/// A world of one node, with Alice, who has joined the lobby, and Bob, who has not.
fn pair(node: NodeSpec) -> (World, Participant, Participant) {
    let world = World::new(seed(1)).with_node(node);
    let (mut world, all) = add_participants(world, [ClientSpec::new(), ClientSpec::new()]);
    all[0].join(&mut world, lobby(), Plain);
    world.settle();
    (world, all[0].clone(), all[1].clone())
}

/// A message of another implementation, whose Lamport time is the wall clock in milliseconds.
fn foreign(world: &World, id: &str, content: &'static str) -> Message {
    let mut message =
        Message::new("lobby".parse().unwrap(), "js".parse().unwrap(), id.parse().unwrap());
    message.clock = Some(world.wall().as_nanos() as u64 / 1_000_000);
    message.content = content.into();
    message
}

fn publish(world: &mut World, message: &Message) -> MessageHash {
    world.publish(WakuMessage::new(topic(CHAT), message.to_bytes()).with_timestamp(world.wall()))
}

/// Has Bob join, and then miss `message` in a pause of this length. He is on a metered network, so
/// his client does not recover it by itself.
fn publish_unnoticed(
    world: &mut World,
    bob: &Participant,
    message: &Message,
    pause: Duration,
) -> MessageHash {
    bob.join(world, lobby(), Plain);
    world.settle();
    world.inject(Fault::Metered(BOB));
    world.inject_for(Fault::Paused(BOB), pause);
    world.run_for(secs(1));
    let hash = publish(world, message);
    world.run_for(pause);
    world.settle();
    hash
}

/// A history that names one message, with a retrieval hint.
fn reference(id: &MessageId, hint: MessageHash) -> Vec<Entry> {
    let mut entry = Entry::new(id.clone());
    entry.hint = Bytes::copy_from_slice(hint.as_bytes());
    vec![entry]
}

/// The echoes of a participant's own messages must not count as acknowledgements.
#[test]
fn sds_false_acknowledgement() {
    let (mut world, alice, bob) = pair(NodeSpec::default().without(Service::Store));
    let id = alice.send(&mut world, "hello");
    world.run_for(secs(60));
    // Her client recognises its own echoes, so they are published again under other hashes, as
    // repairs would be.
    let echoes: Vec<_> = world.received(ALICE).into_iter().flat_map(Message::from_bytes).collect();
    assert!(echoes.iter().filter(|echo| echo.id == id).count() >= 4);
    assert!(echoes.iter().any(|echo| echo.history.iter().any(|entry| entry.id == id)));
    for echo in &echoes {
        publish(&mut world, echo);
    }
    world.settle();
    assert_eq!(alice.stats(&world).logged, 1);
    assert_eq!(alice.stats(&world).pending, 1);
    assert_eq!(alice.confirmed(), 0);

    bob.join(&mut world, lobby(), Plain);
    world.run_for(secs(60));
    assert_eq!(alice.state().outcomes.len(), 1);
    assert_eq!(alice.confirmed(), 1);
    assert_eq!(alice.read().len(), 0);
    assert_eq!(bob.read(), ["hello"]);
    let resends = alice.stats(&world).resends;
    world.run_for(secs(600));
    assert_eq!(alice.stats(&world).resends, resends);
    assert_eq!(alice.stats(&world).pending, 0);

    for participant in [alice, bob] {
        participant.leave(&mut world);
    }
    world.finish().unwrap();
}

/// A message that nobody can repair is reported as lost once, and those that waited for it follow.
#[test]
fn sds_dependency_lost_for_good() {
    let world = World::new(seed(1)).with_node(NodeSpec::default().without(Service::Store));
    let (mut world, all) = add_participants(world, [ClientSpec::new(), ClientSpec::new()]);
    let [alice, bob] = &all[..] else { unreachable!() };
    bob.join(&mut world, lobby(), Plain);
    world.inject_for(Fault::Paused(BOB), secs(60));
    // She keeps no message for repairs.
    alice.join(&mut world, lobby().log_capacity(256, 0).time_to_live(secs(10)), Plain);
    let gone = alice.send(&mut world, "while he was away");
    world.run_for(secs(60));
    world.settle();

    for text in ["one", "two"] {
        alice.send(&mut world, text);
    }
    world.run_for(secs(100));
    assert!(bob.read().is_empty());
    world.run_for(secs(30));
    assert_eq!(bob.read(), ["lost", "one", "two"]);
    assert!(matches!(&bob.state().items[0], channel::Item::Lost(lost) if lost.id == gone));

    alice.send(&mut world, "three");
    world.settle();
    assert_eq!(alice.confirmed(), 3);
    world.run_for(secs(600));
    assert_eq!(bob.read(), ["lost", "one", "two", "three"]);

    for participant in &all {
        participant.leave(&mut world);
    }
    world.finish().unwrap();
}

/// Another implementation's Bloom filter, retrieval hint and 64-bit Lamport time are all
/// understood.
#[test]
fn sds_wire_values() {
    let (mut world, alice, bob) = pair(NodeSpec::default());
    alice.leave(&mut world);
    // It is too old for a lookup by time to find at first, so only its hint can.
    let earlier = foreign(&world, "earlier", "fetched");
    let hint = publish_unnoticed(&mut world, &bob, &earlier, secs(3_600));
    let ours = bob.send(&mut world, "ours");
    world.settle();

    let mut later = foreign(&world, "later", "live");
    let mut filter = BloomFilter::default();
    filter.insert(&ours);
    later.filter = Bytes::copy_from_slice(filter.as_bytes());
    later.history = reference(&earlier.id, hint);
    publish(&mut world, &later);
    world.run_for(secs(2));

    assert_eq!(bob.confirmed(), 1);
    assert_eq!(bob.read(), ["fetched", "live"]);
    assert_eq!(bob.stats(&world).fetches_by_hint, 1);
    assert_eq!(bob.stats(&world).fetches_by_time, 0);
    let clock = bob.channel(&world).log()[2].0;
    assert!(Some(clock) == later.clock && clock > 1 << 32);
}

/// js-waku 0.0.36 re-timestamps a message after it has hashed it, so its hints name nothing. The
/// message must then be found by time.
#[test]
fn sds_hint_that_names_nothing() {
    let (mut world, alice, bob) = pair(NodeSpec::default());
    alice.leave(&mut world);
    let earlier = foreign(&world, "earlier", "fetched");
    publish_unnoticed(&mut world, &bob, &earlier, secs(600));

    let mut later = foreign(&world, "later", "live");
    later.history = reference(&earlier.id, MessageHash::from_bytes([1; 32]));
    publish(&mut world, &later);
    world.settle();
    assert_eq!(bob.read(), ["fetched", "live"]);
    assert_eq!(bob.stats(&world).fetches_by_time, 2);
}
