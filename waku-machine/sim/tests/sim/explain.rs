//! An explanation names the fault that the test has injected, from the recordings alone.

use std::time::Duration;

use waku_sim::explain::{Ending, ExplainError, Explanation};
use waku_sim::machine::channel::{self, MessageId};
use waku_sim::machine::endpoint::ChannelKey;
use waku_sim::machine::proto::cipher::Plain;
use waku_sim::machine::proto::{MessageHash, PeerId, WakuMessage};
use waku_sim::machine::record::Recording;
use waku_sim::machine::rln::Allowance;
use waku_sim::machine::{Outgoing, SendId, Service};
use waku_sim::{
    ALICE, BOB, CHAT, ClientId, ClientSpec, Fault, NodeId, Recordings, Scenario, World, millis,
    secs, seed, topic,
};

const NODES: [NodeId; 3] = [NodeId(0), NodeId(1), NodeId(2)];

fn recorded() -> ClientSpec {
    ClientSpec::new().recorded(true)
}

/// Three nodes, and Alice and Bob, who are recorded and have their peers for the chat.
fn world_with(alice: ClientSpec, bob: ClientSpec) -> World {
    let mut world = World::new(seed(1)).nodes(3).with_client(alice).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.send(ALICE, CHAT, "warming up");
    world.run_for(secs(10));
    world
}

fn world() -> World {
    world_with(recorded(), recorded())
}

fn only(world: &World, client: ClientId) -> Recordings {
    Recording::open(world.recording(client).unwrap().to_vec()).unwrap().into()
}

fn hash_of(world: &World, send: SendId) -> MessageHash {
    world.outcome(ALICE, send).unwrap().hash().unwrap()
}

/// Freezes the two nodes that serve `client` for `service`, and returns them.
fn freeze(world: &mut World, client: ClientId, service: Service, time: Duration) -> Vec<PeerId> {
    let nodes = world.peers(client, service);
    assert_eq!(nodes.len(), 2);
    for node in &nodes {
        world.inject_for(Fault::Hang(*node), time);
    }
    let mut peers: Vec<_> = nodes.into_iter().map(NodeId::peer_id).collect();
    peers.sort();
    peers
}

fn kinds(explanation: &Explanation) -> Vec<&str> {
    explanation.steps().iter().map(|step| step.kind()).collect()
}

#[track_caller]
fn assert_has_in_order(explanation: &Explanation, wanted: &[&str]) {
    let mut kinds = kinds(explanation).into_iter();
    let has_all = wanted.iter().all(|wanted| kinds.any(|kind| kind == *wanted));
    assert!(has_all, "expected {wanted:?} in:\n{explanation}");
    assert!(explanation.steps().is_sorted_by_key(|step| step.at()));
}

#[track_caller]
fn assert_cause(explanation: &Explanation, words: &str) {
    assert!(explanation.cause().contains(words), "expected {words:?} in:\n{explanation}");
}

#[test]
fn untroubled_message_is_followed_from_its_sender_to_its_receiver() {
    let mut world = world();
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(10));

    let explanation = world.explain(hash_of(&world, send)).unwrap();
    assert_has_in_order(&explanation, &["queued", "request", "answer", "sent", "confirmed"]);
    assert_has_in_order(&explanation, &["request", "live", "delivered"]);
    assert_eq!((explanation.began(), explanation.ending()), (secs(10), Ending::Delivered));
    assert_eq!(explanation.began() + explanation.took(), world.items(BOB)[1].0);
    assert_cause(&explanation, "on its way");
    assert!(!kinds(&explanation).contains(&"refused"), "{explanation}");
}

#[test]
fn frozen_lightpush_peers_are_the_cause_of_a_late_send() {
    let mut world = world();
    let frozen = freeze(&mut world, ALICE, Service::LightPush, secs(40));
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(120));

    let explanation = only(&world, ALICE).explain(hash_of(&world, send)).unwrap();
    assert_has_in_order(&explanation, &["queued", "request", "no_answer", "request", "sent"]);
    assert_cause(&explanation, "no witness was left");
    assert_cause(&explanation, "also, node 1 and node 2 did not answer LightPush");
    assert_eq!(explanation.peers(), frozen);
    let lost = explanation.steps().iter().filter(|step| step.kind() == "peer_lost");
    let mut lost: Vec<_> = lost.map(|step| step.peer().unwrap()).collect();
    lost.sort();
    assert_eq!(lost, frozen);
}

#[test]
fn frozen_filter_peers_are_the_cause_of_a_late_delivery() {
    let mut world = world();
    let frozen = freeze(&mut world, BOB, Service::Filter, secs(100));
    let hash = world.publish(WakuMessage::new(topic(CHAT), "hi").with_timestamp(world.wall()));
    world.run_for(secs(90));

    let explanation = only(&world, BOB).explain(hash).unwrap();
    assert_has_in_order(&explanation, &["peer_silent", "peer_lost", "recovered", "delivered"]);
    assert_cause(&explanation, "which served Filter");
    assert_eq!(explanation.peers(), frozen);
}

#[test]
fn each_trouble_of_a_sender_is_named() {
    let at_all_nodes = |fault: fn(NodeId) -> Fault| NODES.map(fault).to_vec();
    for (faults, cause) in [
        (at_all_nodes(Fault::Crash), "no peer was connected; the client lost node 0"),
        (at_all_nodes(Fault::Partition), "answered LightPush with 505"),
        (at_all_nodes(|node| Fault::Refuses(node, Service::LightPush)), "with 503"),
        (at_all_nodes(|node| Fault::Stalls(node, Service::Store)), "did not answer Store"),
        (at_all_nodes(Fault::Discards), "did not have it"),
        (vec![Fault::Paused(ALICE)], "paused"),
    ] {
        let mut world = world_with(recorded(), ClientSpec::new());
        faults.into_iter().for_each(|fault| world.inject_for(fault, secs(15)));
        world.run_for(secs(1));
        let send = world.send(ALICE, CHAT, "hello");
        world.run_for(secs(90));

        assert_cause(&world.explain(hash_of(&world, send)).unwrap(), cause);
    }
}

#[test]
fn each_trouble_of_a_receiver_is_named() {
    for (faults, cause) in [
        (NODES.map(Fault::StopsPushing).to_vec(), "did not push it"),
        (vec![Fault::SlowConsumer(BOB)], "the application did not read it"),
        (vec![Fault::Sleep(BOB)], "the client did not run"),
        (vec![Fault::Suspend(BOB)], "the client did not run"),
        (vec![Fault::Paused(BOB)], "paused"),
    ] {
        let mut world = world();
        faults.into_iter().for_each(|fault| world.inject_for(fault, secs(60)));
        world.run_for(secs(1));
        let send = world.send(ALICE, CHAT, "hello");
        world.run_for(secs(200));

        let explanation = world.explain(hash_of(&world, send)).unwrap();
        assert_eq!(explanation.ending(), Ending::Delivered);
        assert_cause(&explanation, cause);
    }
}

#[test]
fn equal_payloads_under_a_rate_limit_are_told_apart() {
    let mut world = world_with(recorded(), ClientSpec::new());
    for node in NODES {
        world.inject(Fault::RateLimit(node, Service::LightPush, 1));
    }
    let sends: Vec<_> = (0..20).map(|_| world.send(ALICE, CHAT, "same")).collect();
    world.run_for(secs(90));

    let overview = world.recordings().unwrap().overview(100).unwrap();
    assert_eq!((overview.message_count, overview.failed_count), (21, 0));
    assert!(overview.slowest.is_sorted_by(|a, b| a.took() >= b.took()));
    assert_cause(&overview.slowest[0], "rate limit");
    for send in sends {
        let hash = Some(hash_of(&world, send));
        let explanation = overview.slowest.iter().find(|it| it.hash() == hash).unwrap();
        assert!(explanation.steps()[0].what().starts_with(&format!("queued as send {send}:")));
    }
}

#[test]
fn failed_messages_are_listed_with_their_requests_or_without_a_hash() {
    let mut world = world_with(recorded(), ClientSpec::new());
    let short_lived = |text| Outgoing::new(topic(CHAT), text).time_to_live(secs(5));
    for node in NODES {
        world.inject(Fault::Refuses(node, Service::LightPush));
    }
    world.client(ALICE).send(short_lived("refused")).unwrap();
    world.run_for(secs(10));
    NODES.into_iter().for_each(|node| world.inject(Fault::Crash(node)));
    world.run_for(secs(1));
    world.client(ALICE).send(short_lived("never left")).unwrap();
    world.run_for(secs(10));

    let recordings = world.recordings().unwrap();
    let [refused, unsent] = &recordings.overview(10).unwrap().failed[..] else { panic!("not two") };
    assert_cause(refused, "its time to live passed: node 0, node 1 and node 2 answered");
    assert_eq!(&recordings.explain(refused.hash().unwrap()).unwrap(), refused);
    assert_cause(unsent, "its time to live passed: no peer was connected");
    assert_eq!((unsent.hash(), unsent.took()), (None, secs(5)));

    let cut_short = recordings.overview(1).unwrap();
    assert_eq!((cut_short.failed.len(), cut_short.failed_count), (1, 2));
}

#[test]
fn message_with_a_new_timestamp_is_found_by_either_hash() {
    let mut world = world();
    NODES.into_iter().for_each(|node| world.inject_for(Fault::Discards(node), secs(30)));
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(90));

    let first_hash = hash_of(&world, send);
    let (wire_hash, _) = *world.copies(b"hello").last().unwrap();
    assert_ne!(wire_hash, first_hash);
    for recordings in [only(&world, ALICE), only(&world, BOB)] {
        assert_eq!(recordings.explain(wire_hash).unwrap().hash(), Some(first_hash));
        assert_eq!(recordings.explain(wire_hash), recordings.explain(first_hash));
    }
    assert_has_in_order(&world.explain(wire_hash).unwrap(), &["restamped", "delivered"]);
}

#[test]
fn clock_that_was_wrong_is_pointed_out() {
    let mut world = world();
    world.inject_for(Fault::ClockAhead(BOB, secs(600)), secs(10));
    world.run_for(secs(20));
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(10));

    assert_cause(&world.explain(hash_of(&world, send)).unwrap(), "the clock of Bob was wrong");
}

#[test]
fn relay_client_is_explained_too() {
    let relaying = || recorded().configure(|config| config.relay(true));
    let mut world = world_with(relaying(), relaying());
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(10));

    let explanation = world.explain(hash_of(&world, send)).unwrap();
    assert_has_in_order(
        &explanation,
        &["queued", "request", "answer", "sent", "live", "delivered"],
    );
    assert!(!kinds(&explanation).contains(&"pushed"), "{explanation}");
}

/// The client's recording as two files, of which the second starts with a snapshot soon after `time`.
fn rotated(world: &World, client: ClientId, time: Duration) -> [Recording; 2] {
    let whole = Recording::open(world.recording(client).unwrap().to_vec()).unwrap();
    let mut cut_at = Some(whole.start().monotonic() + time);
    let files = whole.split(|entry| cut_at.take_if(|at| entry.now.monotonic() >= *at).is_some());
    let files: Vec<_> = files.unwrap().into_iter().map(|it| Recording::open(it).unwrap()).collect();
    files.try_into().unwrap()
}

#[test]
fn rotated_files_are_explained_together_and_each_alone() {
    let mut world = world();
    world.send(ALICE, CHAT, "after the cut");
    world.run_for(secs(5));
    freeze(&mut world, ALICE, Service::LightPush, secs(100));
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(90));
    let hash = hash_of(&world, send);

    for client in [ALICE, BOB] {
        let whole = only(&world, client).explain(hash).unwrap();
        let [first, second] = rotated(&world, client, secs(10));
        let alone = Recordings::from(second.clone()).explain(hash).unwrap();
        assert_eq!(
            (alone.cause(), alone.took()),
            (whole.cause(), whole.took()),
            "{alone}\n{whole}"
        );
        assert_eq!(Recordings::from(first).with("client", second).explain(hash), Ok(whole));
    }
}

#[test]
fn push_on_a_stream_from_before_the_file_shows_its_filter_peer() {
    let mut world = world();
    world.send(ALICE, CHAT, "after the cut");
    world.run_for(secs(5));
    let frozen = freeze(&mut world, BOB, Service::Filter, secs(100));
    let hash = world.publish(WakuMessage::new(topic(CHAT), "hi").with_timestamp(world.wall()));
    world.run_for(secs(90));

    let [_, second] = rotated(&world, BOB, secs(4));
    let explanation = Recordings::from(second).explain(hash).unwrap();
    assert_cause(&explanation, "which served Filter");
    assert_eq!(explanation.peers(), frozen);
}

#[test]
fn saved_message_is_followed_into_the_next_run() {
    let mut world = world_with(recorded().storage(true), ClientSpec::new());
    world.inject(Fault::BlackHole(ALICE));
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(1));
    let first_run = only(&world, ALICE);
    world.inject_for(Fault::Kill(ALICE), secs(60));
    world.lift(Fault::BlackHole(ALICE));
    world.run_for(secs(120));

    let second_run = Recording::open(world.recording(ALICE).unwrap().to_vec()).unwrap();
    let explanation = first_run.with("client", second_run).explain(hash_of(&world, send)).unwrap();
    assert_eq!(explanation.began(), secs(10));
    assert_cause(&explanation, "the client had ended");
}

#[test]
fn noting_the_steps_of_channels_changes_no_decision() {
    let trace_hash = |is_recorded| {
        let (mut world, key) = channel_world(ClientSpec::new().recorded(is_recorded));
        NODES.into_iter().for_each(|node| world.inject_for(Fault::StopsPushing(node), millis(500)));
        for text in ["first", "second"] {
            say(&mut world, key, text);
            world.run_for(secs(10));
        }
        world.trace_hash()
    };
    assert_eq!(trace_hash(true), trace_hash(false));
}

/// Set `WAKU_EXPLAIN_SEEDS` to try more seeds.
#[test]
fn every_slow_or_failed_message_of_a_random_run_has_a_cause() {
    let seeds = std::env::var("WAKU_EXPLAIN_SEEDS").map_or(6, |count| count.parse().unwrap());
    for number in 0..seeds {
        let scenario =
            if number % 2 == 0 { Scenario::random } else { Scenario::random_with_channels };
        let run = scenario(seed(number)).recorded().run();
        let overview = run.world().recordings().unwrap().overview(5).unwrap();
        assert!(overview.message_count > 0);
        for it in overview.slowest.iter().chain(&overview.failed) {
            assert!(it.steps().is_sorted_by_key(|step| step.at()));
            let has_cause = it.cause() != "the recording shows no wait";
            assert!(has_cause || it.took() < millis(1), "seed {number}:\n{it}");
        }
    }
}

/// Alice and Bob in one channel, and Alice's key of it.
fn channel_world(bob: ClientSpec) -> (World, ChannelKey) {
    let mut world = World::new(seed(1)).nodes(3).with_client(recorded()).with_client(bob);
    let lobby = channel::Config::new(topic(CHAT), "lobby".parse().unwrap());
    let key = world.client(ALICE).join(lobby.clone(), Plain).unwrap();
    world.client(BOB).join(lobby, Plain).unwrap();
    world.run_for(secs(10));
    (world, key)
}

fn say(world: &mut World, key: ChannelKey, text: &'static str) -> MessageId {
    world.client(ALICE).send_in_channel(key, text).unwrap()
}

#[test]
fn channel_message_is_found_by_its_id_and_by_its_hash() {
    let (mut world, key) = channel_world(recorded());
    let frozen = freeze(&mut world, ALICE, Service::LightPush, secs(20));
    let id = say(&mut world, key, "hello");
    world.run_for(secs(90));

    let explanation = world.explain(id.clone()).unwrap();
    assert_has_in_order(
        &explanation,
        &["queued", "copy_queued", "request", "sent", "acknowledged"],
    );
    assert_has_in_order(&explanation, &["request", "received", "ready", "delivered"]);
    assert_eq!(explanation.id(), Some(&id));
    assert_eq!(world.explain(explanation.hash().unwrap()).unwrap(), explanation);
    assert_cause(&explanation, "did not answer LightPush");
    assert_eq!(explanation.peers(), frozen);

    // Sync messages went both ways, and do not count.
    assert_eq!(world.recordings().unwrap().overview(10).unwrap().slowest, [explanation]);
}

#[test]
fn channel_message_waits_for_a_slow_disk() {
    let mut world = World::new(seed(1)).nodes(3).with_client(recorded().storage(true));
    let lobby = channel::Config::new(topic(CHAT), "lobby".parse().unwrap());
    let key = world.client(ALICE).join(lobby, Plain).unwrap();
    world.run_for(secs(10));
    world.inject(Fault::SlowDisk(ALICE));
    let id = say(&mut world, key, "hello");
    world.run_for(secs(5));

    let explanation = world.explain(id).unwrap();
    assert_eq!(explanation.ending(), Ending::Unfinished);
    assert_cause(&explanation, "it had to be written to storage first");
}

#[test]
fn held_back_message_names_the_earlier_one_and_why_that_was_late() {
    let (mut world, key) = channel_world(recorded());
    NODES.into_iter().for_each(|node| world.inject_for(Fault::StopsPushing(node), millis(500)));
    let first = say(&mut world, key, "first");
    world.run_for(secs(1));
    let second = say(&mut world, key, "second");
    world.run_for(secs(60));

    let explanation = only(&world, BOB).explain(second).unwrap();
    let wanted = ["live", "received", "waiting", "earlier_message", "ready", "delivered"];
    assert_has_in_order(&explanation, &wanted);
    assert_cause(&explanation, &format!("the earlier message {}", &first.as_str()[..12]));
    assert_cause(&explanation, "did not push it");
    let wanted = ["missing", "searched", "request", "recovered", "received", "delivered"];
    assert_has_in_order(&only(&world, BOB).explain(first).unwrap(), &wanted);
}

#[test]
fn repair_is_told_at_both_ends() {
    let (mut world, key) = channel_world(recorded());
    for node in NODES {
        world.inject(Fault::Refuses(node, Service::Store));
        world.inject_for(Fault::StopsPushing(node), millis(500));
    }
    let first = say(&mut world, key, "first");
    world.run_for(secs(1));
    say(&mut world, key, "second");
    world.run_for(secs(60));

    let explanation = world.explain(first).unwrap();
    let wanted = ["missing", "repair_asked", "repair_wanted", "resent", "live", "delivered"];
    assert_has_in_order(&explanation, &wanted);
    assert_cause(&explanation, "the first copy did not reach the receiver");
}

#[test]
fn what_cannot_be_explained_says_why() {
    let hash = MessageHash::from_bytes([7; 32]);
    let id: MessageId = "unknown".parse().unwrap();
    let unrecorded = world_with(ClientSpec::new(), ClientSpec::new());
    assert_eq!(unrecorded.explain(hash), Err(ExplainError::NoRecording));
    assert_eq!(world().explain(hash), Err(ExplainError::UnknownHash(hash)));
    assert_eq!(world().explain(id.clone()), Err(ExplainError::NoChannelSteps));
    let (in_channel, _) = channel_world(recorded());
    assert_eq!(in_channel.explain(id.clone()), Err(ExplainError::UnknownId(id)));
}

#[test]
fn text_of_another_participant_stays_text() {
    use waku_sim::machine::proto::sds;

    let (mut world, _) = channel_world(recorded());
    let id: MessageId = "id".parse().unwrap();
    let mut message =
        sds::Message::new("lobby".parse().unwrap(), "eve".parse().unwrap(), id.clone());
    message.clock = Some(world.wall().as_nanos() as u64 / 1_000_000);
    message.content = "hello".into();
    message.history = vec![sds::Entry::new("\x1b[2J\n\u{202e}".parse().unwrap())];
    world.publish(WakuMessage::new(topic(CHAT), message.to_bytes()).with_timestamp(world.wall()));
    world.run_for(secs(900));

    let explanation = only(&world, BOB).explain(id).unwrap();
    assert_cause(&explanation, r"\u{1b}[2J\n\u{202e}, which did not come");
    assert!(!explanation.to_string().contains(['\x1b', '\u{202e}']));
}

#[test]
fn timeline_joins_recordings_and_names_messages_by_hash() {
    let mut world = world();
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(10));

    let recording = |client| Recording::open(world.recording(client).unwrap().to_vec()).unwrap();
    let recordings = Recordings::new().with("a<b", recording(ALICE)).with("bob", recording(BOB));
    let svg = recordings.timeline().unwrap().to_svg();
    let hash = hash_of(&world, send).to_string();
    assert!(svg.contains(">a&lt;b</text>") && svg.contains(">bob</text>"));
    assert!(svg.contains(&format!("<g class=\"taken\"><title>{hash} ")));
    assert!(svg.contains(&format!("<g class=\"live\"><title>{hash} ")));
    assert_eq!(svg.matches(&format!(">{}</text>", &hash[..6])).count(), 2);
}

#[test]
fn status_505_is_a_fault_only_if_the_message_cannot_be_a_duplicate() {
    let lines = |world: &World, class: &str| {
        let svg = only(world, ALICE).timeline().unwrap().to_svg();
        svg.lines()
            .filter(|it| it.starts_with(&format!("<g class=\"{class}\"")) && it.contains(": 505"))
            .count()
    };
    // The distant node has the message by relay before its own copy arrives.
    let mut world = world();
    let distant = world.peers(ALICE, Service::LightPush)[0];
    world.inject(Fault::Distant(distant, millis(400)));
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(10));
    assert!(lines(&world, "duplicate") > 0 && lines(&world, "not-taken") == 0);
    let explanation = world.explain(hash_of(&world, send)).unwrap();
    assert!(explanation.to_string().contains("505, which is no fault"), "{explanation}");

    let duplicates = lines(&world, "duplicate");
    NODES.into_iter().for_each(|node| world.inject_for(Fault::Partition(node), secs(2)));
    world.send(ALICE, CHAT, "cut off");
    world.run_for(millis(1900));
    assert!(lines(&world, "not-taken") > 0 && lines(&world, "duplicate") == duplicates);
}

#[test]
fn wait_for_the_next_rln_epoch_is_named() {
    let one_a_minute = Allowance::new(1, 1, 60).assume_unused(true);
    let mut world = world_with(recorded().configure(|it| it.allowance(one_a_minute)), recorded());
    let send = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(60));

    assert_cause(&world.explain(hash_of(&world, send)).unwrap(), "RLN quota");
}
