//! Channels in the simulator, on real clients and nodes.

mod absent;
mod ending;
mod keys;
mod large;
mod member;
mod participant;
mod past;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use getrandom::SysRng;
use waku_machine::Service;
use waku_machine::channel::{self, MessageId};
use waku_machine::proto::Protocol;
use waku_machine::proto::cipher::Plain;
use waku_machine::proto::encryption::{PrivateKey, Symmetric, SymmetricKey};
use waku_machine::proto::sds::BloomFilter;
use waku_sim::{
    ALICE, BOB, CAROL, CHAT, ClientId, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs,
    seed,
};

use self::participant::{Participant, add_participants, lobby};
use crate::vectors::{published, text};

const PARTICIPANTS: usize = 20;
const MESSAGES: usize = 200;
const NODES: usize = 3;
/// The longest partition in seconds, which is just short of the two minutes after which a missing
/// message is given up.
const LONGEST_PARTITION_S: u64 = 115;

/// A client that drops a tenth of what it receives.
fn lossy() -> ClientSpec {
    ClientSpec::new().configure(|config| config.drop_rate(0.1))
}

fn without_store(seed_number: u64, nodes: usize) -> World {
    let node = || NodeSpec::default().without(Service::Store);
    (0..nodes).fold(World::new(seed(seed_number)), |world, _| world.with_node(node()))
}

/// Three nodes with Stores, and `N` clients with storage that have not joined a channel.
fn with_stores<const N: usize>() -> (World, [Participant; N]) {
    on(World::new(seed(1)).nodes(3))
}

/// Adds `N` clients with storage to `world`.
fn on<const N: usize>(world: World) -> (World, [Participant; N]) {
    let (world, all) = add_participants(world, [(); N].map(|()| ClientSpec::new().storage(true)));
    (world, std::array::from_fn(|index| all[index].clone()))
}

/// Kills a client, and starts it again.
fn restart(world: &mut World, client: ClientId) {
    world.inject(Fault::Kill(client));
    world.lift(Fault::Kill(client));
}

fn numbered(range: Range<usize>) -> Vec<String> {
    range.map(|number| format!("line {number}")).collect()
}

/// How many LightPush requests a client has made.
fn uploads(world: &World, client: ClientId) -> usize {
    world.requests(client).iter().filter(|it| it.protocol == Protocol::LightPushV3).count()
}

/// Twenty clients that each know one node, so that a node's partition splits the group.
fn crowd(number: u64) -> (World, Vec<Participant>) {
    let specs = (0..PARTICIPANTS).map(|client| lossy().nodes([NodeId(client % NODES)]));
    add_participants(without_store(number, NODES), specs)
}

/// How the network behaves during [`chatter`].
#[derive(Clone, Copy, PartialEq)]
enum Conditions {
    Connected,
    /// Now and then a client is cut off, or a node exchanges nothing with the other nodes.
    Partitions,
}

/// Has random clients send for some five minutes, and then lets ten more pass.
fn chatter(
    world: &mut World,
    number: u64,
    conditions: Conditions,
    mut send: impl FnMut(&mut World, usize, String),
) {
    let mut rng = Rng::with_seed(number);
    // For each node, when it or one of its clients may next be cut off. Two partitions in a row
    // would make one that is longer than the give-up time.
    let mut next_allowed = [Duration::ZERO; NODES];
    world.settle();
    for message in 0..MESSAGES {
        let is_node = rng.u8(..3) == 0;
        let span = secs(rng.u64(5..=LONGEST_PARTITION_S));
        let who = rng.usize(..if is_node { NODES } else { PARTICIPANTS });
        let is_drawn = rng.u8(..20) == 0;
        if is_drawn
            && conditions == Conditions::Partitions
            && next_allowed[who % NODES] <= world.now()
        {
            next_allowed[who % NODES] = world.now() + span + secs(60);
            if is_node {
                world.inject_for(Fault::Hoards(NodeId(who)), span);
                world.inject_for(Fault::Partition(NodeId(who)), span);
            } else {
                world.inject_for(Fault::BlackHole(ClientId(who)), span);
            }
        }
        send(world, rng.usize(..PARTICIPANTS), format!("message {message}"));
        world.run_for(millis(rng.u64(..3_000)));
    }
    world.run_for(secs(600));
}

/// The seeds that the tests run with. Set `WAKU_CHANNEL_SEEDS=0..200` for more.
fn seeds() -> Range<u64> {
    let range = std::env::var("WAKU_CHANNEL_SEEDS").unwrap_or("0..2".into());
    let (start, end) = range.split_once("..").expect("WAKU_CHANNEL_SEEDS is a range, like 0..200");
    start.parse().unwrap()..end.parse().unwrap()
}

fn log(participant: &Participant, world: &World) -> Vec<MessageId> {
    participant.channel(world).log().into_iter().map(|(_, id)| id.clone()).collect()
}

struct SentMessage {
    author: usize,
    /// All that its author had when sending it, and that must therefore be delivered before it.
    causes: Vec<MessageId>,
}

#[test]
fn twenty_logs_agree_despite_loss_and_partitions_with_no_store() {
    for number in seeds() {
        let (mut world, all) = crowd(number);
        for participant in &all {
            participant.join(&mut world, lobby(), Plain);
        }
        let mut sent = BTreeMap::new();
        chatter(&mut world, number, Conditions::Partitions, |world, who, text| {
            let causes = log(&all[who], world);
            sent.insert(all[who].send(world, text), SentMessage { author: who, causes });
        });

        let agreed = log(&all[0], &world);
        assert!(
            agreed.iter().collect::<BTreeSet<_>>().into_iter().eq(sent.keys()),
            "seed {number}"
        );
        for (who, participant) in all.iter().enumerate() {
            assert_eq!(log(participant, &world), agreed, "seed {number}, client {who}");
            let ours = sent.iter().filter(|(_, message)| message.author == who);
            let mut had: BTreeSet<_> = ours.map(|(id, _)| id.clone()).collect();
            assert_eq!(participant.confirmed(), had.len(), "seed {number}, client {who}");
            for item in &participant.state().items {
                let channel::Item::Message(message) = item else {
                    panic!("seed {number}, client {who}: {item:?}")
                };
                let causes = &sent[message.id()].causes;
                assert!(
                    causes.iter().all(|cause| had.contains(cause)),
                    "seed {number}: out of order"
                );
                let is_new = had.insert(message.id().clone());
                assert!(is_new, "seed {number}: delivered twice");
            }
            assert_eq!(had.len(), MESSAGES, "seed {number}, client {who}");
        }
        let sum =
            |count: fn(channel::Stats) -> u64| all.iter().map(|it| count(it.stats(&world))).sum();
        let counts: [u64; 3] = [sum(|it| it.resends), sum(|it| it.repairs), sum(|it| it.syncs)];
        println!("seed {number}: resends, repairs and syncs: {counts:?}");
    }
}

#[test]
fn without_a_channel_the_same_run_loses_a_tenth_and_more_in_partitions() {
    for number in seeds() {
        let [connected, partitioned] =
            [Conditions::Connected, Conditions::Partitions].map(|conditions| {
                let (mut world, _) = crowd(number);
                let clients = (0..PARTICIPANTS).map(ClientId);
                for client in clients.clone() {
                    world.subscribe(client, CHAT);
                }
                chatter(&mut world, number, conditions, |world, who, text| {
                    world.send(ClientId(who), CHAT, text);
                });
                let received: usize = clients.map(|client| world.received(client).len()).sum();
                1.0 - received as f64 / (MESSAGES * PARTICIPANTS) as f64
            });
        println!("seed {number}: lost {connected:.4}, and with partitions {partitioned:.4}");
        assert!((0.07..0.13).contains(&connected) && partitioned > 0.08, "seed {number}");
    }
}

#[test]
fn publisher_that_leaves_at_its_last_outcome_has_delivered_all_in_order_within_a_minute() {
    for number in (0..10).chain(seeds()) {
        let world = if number % 2 == 0 {
            World::new(seed(number)).nodes(1)
        } else {
            without_store(number, 1)
        };
        let (mut world, all) = add_participants(world, [ClientSpec::new(), lossy()]);
        all[1].join(&mut world, lobby(), Plain);
        world.settle();
        all[0].join(&mut world, lobby(), Plain);
        let start = world.now();
        let lines = (0..100).map(|line| format!("line {line}"));
        for line in lines.clone() {
            all[0].send(&mut world, line);
        }
        while all[0].confirmed() < 100 {
            world.run_for(millis(100));
            assert!(world.now() < start + secs(60), "seed {number}");
        }
        all[0].leave(&mut world);
        assert_eq!(all[1].read(), lines.collect::<Vec<_>>(), "seed {number}");
        println!("seed {number}: took {:?}", world.now() - start);
    }
}

#[test]
fn repair_of_an_encrypted_message_has_its_authors_signature_and_a_stranger_reads_nothing() {
    let (mut world, all) =
        add_participants(without_store(1, 1), [(); 4].map(|()| ClientSpec::new()));
    let signers = [1, 2, 3, 4].map(|byte| PrivateKey::from_bytes(&[byte; 32]).unwrap());
    for ((participant, signer), key) in all.iter().zip(&signers).zip([1, 1, 1, 2]) {
        let cipher = Symmetric::new(SymmetricKey::from_bytes(&[key; 32]), SysRng);
        participant.join(&mut world, lobby(), cipher.sign(signer.clone()));
    }
    let [alice, bob, carol, stranger] = &all[..] else { unreachable!() };
    world.inject_for(Fault::BlackHole(CAROL), secs(60));
    world.settle();
    alice.send(&mut world, "a secret");
    world.settle();
    alice.leave(&mut world);
    world.run_for(secs(120));

    assert_eq!(alice.confirmed(), 1);
    assert_eq!(bob.stats(&world).repairs, 1);
    let [channel::Item::Message(message)] = &carol.state().items[..] else { panic!() };
    assert_eq!(message.content(), "a secret");
    assert_eq!(message.signer(), Some(&signers[0].public_key().into()));
    assert!(stranger.read().is_empty() && stranger.stats(&world).undecryptable >= 2);
    for payload in world.received(BOB) {
        assert!(!payload.windows(5).any(|text| text == b"lobby" || text == b"secre"));
    }
}

#[test]
fn channel_with_storage_loses_nothing_when_either_side_is_killed() {
    for number in seeds() {
        let specs = [(); 2].map(|()| ClientSpec::new().storage(true));
        let (mut world, all) = add_participants(without_store(number, 1), specs);
        let [alice, bob] = &all[..] else { unreachable!() };
        alice.join(&mut world, lobby(), Plain);
        bob.join(&mut world, lobby(), Plain);
        world.settle();
        alice.send(&mut world, "before");
        world.settle();

        // Bob is gone when this is sent, and Alice is gone when he is back.
        world.inject(Fault::Kill(BOB));
        alice.send(&mut world, "between");
        world.run_for(secs(1));
        world.inject(Fault::Kill(ALICE));
        world.lift(Fault::Kill(BOB));
        bob.join(&mut world, lobby(), Plain);
        world.settle();
        assert_eq!(bob.read(), ["before"], "seed {number}");

        world.lift(Fault::Kill(ALICE));
        alice.join(&mut world, lobby(), Plain);
        world.run_for(secs(60));
        assert_eq!(bob.read(), ["before", "between"], "seed {number}");
        assert_eq!(alice.confirmed(), 2, "seed {number}");
    }
}

#[test]
fn participant_that_quits_at_once_still_acknowledges_what_it_has_read() {
    let specs = [ClientSpec::new(), ClientSpec::new()];
    let (mut world, all) = add_participants(without_store(1, 1), specs);
    let [alice, bob] = &all[..] else { unreachable!() };
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby().answer_wait(secs(600)), Plain);
    world.settle();
    alice.send(&mut world, "hello");
    world.run_for(secs(1));
    assert_eq!(bob.read(), ["hello"]);
    assert_eq!(alice.confirmed(), 0);

    world.inject(Fault::Quit(BOB));
    world.run_for(secs(3));
    assert_eq!(alice.confirmed(), 1);
}

#[test]
fn bloom_bits_are_js_wakus() {
    for vector in published(&["sds_bloom_default_filter"]) {
        let mut filter = BloomFilter::default();
        filter.insert(&text(&vector["input"]).parse().unwrap());
        let words: Vec<_> =
            filter.as_bytes().as_chunks().0.iter().map(|it| u64::from_be_bytes(*it)).collect();
        let set = (0..words.len() * 64).filter(|bit| words[bit / 64] >> (bit % 64) & 1 == 1);
        let bits =
            vector["bits"].as_array().unwrap().iter().map(|it| it.as_u64().unwrap() as usize);
        assert_eq!(set.collect::<BTreeSet<_>>(), bits.collect(), "{vector}");
    }
}
