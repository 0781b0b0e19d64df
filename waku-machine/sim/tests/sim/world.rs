//! The simulator as its users see it, and whether its nodes behave as it says they do.

use std::time::Duration;

use waku_sim::machine::proto::{Bytes, Protocol, Wire, store};
use waku_sim::machine::record::Recording;
use waku_sim::machine::{Item, Notification, Outgoing, Progress, SubscriptionId};
use waku_sim::{
    ALICE, Application, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, Scenario, Session,
    Timeline, World, millis, secs, seed, topic,
};

#[test]
fn a_seed_decides_the_whole_run() {
    let hash = |number| Scenario::random(seed(number)).run().world().trace_hash();
    assert_eq!(hash(1), hash(1));
    assert_ne!(hash(1), hash(2));
    assert_eq!(hash(1), Scenario::random(seed(1)).run_with_timeline().world().trace_hash());
}

#[test]
fn a_send_takes_one_round_trip_with_lazy_negotiation_and_two_without() {
    for (is_lazy, round_trips) in [(true, 1), (false, 2)] {
        let node = NodeSpec::default().round_trip(millis(100));
        let client = ClientSpec::new().lazy_negotiation(is_lazy);
        let mut world = World::new(seed(1)).with_node(node).with_client(client);
        world.settle();

        let start = world.now();
        world.send(ALICE, CHAT, "hello");
        world.run_for(secs(1));

        let is_sent =
            |it: &Notification| matches!(it, Notification::Delivery(_, Progress::Sent { .. }));
        let (at, _) = world.notifications(ALICE).iter().find(|(_, it)| is_sent(it)).unwrap();
        assert_eq!((*at - start).as_millis() / 100, round_trips);
    }
}

#[test]
fn a_dead_subscription_keeps_a_message_out_of_every_store() {
    let mut world = World::new(seed(1)).nodes(2);
    for _ in [ALICE, BOB] {
        let client = ClientSpec::new().configure(|config| config.retries(false));
        world = world.with_client(client.nodes([NodeId(0)]));
    }
    world.subscribe(BOB, CHAT);
    world.settle();
    world.inject(Fault::SilentBreak(BOB));
    world.inject(Fault::Kill(BOB));

    world.send(ALICE, CHAT, "held up");
    world.send(ALICE, "/toychat/2/other/proto", "unharmed");
    world.run_for(secs(21));

    let stores = |payload| {
        let (hash, _) = world.copies(payload)[0];
        world.stores_of(hash).len()
    };
    assert_eq!(stores(b"held up"), 0);
    assert_eq!(stores(b"unharmed"), 2);
}

#[test]
fn a_store_outlives_its_node_and_lacks_what_came_meanwhile() {
    let mut world = World::new(seed(1)).nodes(2);
    let mut publish = |fault: Option<Fault>| {
        if let Some(fault) = fault {
            world.inject_for(fault, secs(1));
        }
        let payloads = world.publish_many(CHAT, 1);
        world.run_for(secs(2));
        let (hash, _) = world.copies(&payloads[0])[0];
        hash
    };
    let hashes = [None, Some(Fault::Crash(NodeId(0))), None].map(&mut publish);

    let page = world.ask(NodeId(0), Protocol::Store, store::Request::default().to_frame());

    let is_listed = hashes.map(|hash| page.windows(32).any(|bytes| bytes == hash.as_bytes()));
    assert_eq!(is_listed, [true, false, true]);
}

/// Answers each question once a second has passed, also if it was asked while the bot was dead.
struct Bot {
    questions: Vec<Bytes>,
    starts: u32,
}

impl Application for Bot {
    fn start(&mut self, client: &mut Session) {
        self.starts += 1;
        client.subscribe([topic("/bot/1/questions/text")]).unwrap();
    }

    fn item(&mut self, client: &mut Session, _: SubscriptionId, item: &Item) {
        if let Item::Message(question) = item {
            self.questions.push(question.payload().clone());
            client.wake_after(Duration::from_secs(1));
        }
    }

    fn wake(&mut self, client: &mut Session) {
        for question in self.questions.drain(..) {
            client.send(Outgoing::new(topic("/bot/1/answers/text"), question)).unwrap();
        }
    }
}

#[test]
fn an_application_runs_on_a_client_through_a_crash() {
    let bot = Bot { questions: Vec::new(), starts: 0 };
    let mut world = World::new(seed(1))
        .nodes(3)
        .clients(1)
        .with_client(ClientSpec::new().storage(true).application(bot));
    world.subscribe(ALICE, "/bot/1/answers/text");
    world.run_for(secs(30));

    world.inject_for(Fault::Kill(BOB), secs(60));
    let asked = world.send_many(ALICE, "/bot/1/questions/text", 3);
    world.run_for(secs(70));

    assert_eq!(world.received(ALICE), asked);
    assert_eq!(world.application::<Bot>(BOB).unwrap().starts, 2);
}

#[test]
fn a_payload_stays_text_in_a_timeline() {
    let mut world = World::new(seed(1)).with_timeline().nodes(2).clients(2);
    world.subscribe(BOB, CHAT);
    world.send(ALICE, CHAT, "<script>&\x1b");
    world.inject_for(Fault::Crash(NodeId(1)), secs(1));
    world.settle();

    let svg = world.timeline().unwrap().to_svg();
    assert!(svg.contains(r"&lt;script&gt;&amp;\x1b") && !svg.contains("<script>"));
    assert!(svg.contains(">Crash<"));
}

#[test]
fn a_recording_replays_and_shows_the_peer_that_was_lost() {
    let mut world = World::new(seed(1)).nodes(2).with_client(ClientSpec::new().recorded(true));
    world.subscribe(ALICE, CHAT);
    world.settle();
    world.inject(Fault::Crash(NodeId(1)));
    world.publish_many(CHAT, 3);
    world.settle();

    let recording = Recording::open(world.recording(ALICE).unwrap().to_vec()).unwrap();
    assert_eq!(recording.replay().unwrap().divergence, None);
    let svg = Timeline::of(&recording).unwrap().to_svg();
    assert_eq!(svg.matches(">lost: ").count(), 1);
    assert_eq!(svg.matches("<g class=\"live\"").count(), 3);
}
