//! The client's counts of bytes and requests, against what crosses its boundary.

use std::collections::BTreeMap;

use waku_sim::machine::proto::{PeerId, Protocol};
use waku_sim::machine::record::{Call, Output, Recording};
use waku_sim::machine::{Command, Event, StreamId};
use waku_sim::{ALICE, CHAT, ClientSpec, Fault, NodeId, World, secs, seed};

#[derive(Debug, Default, PartialEq)]
struct Counts {
    requests_sent: u64,
    requests_received: u64,
    bytes_sent: u64,
    bytes_received: u64,
}

/// Counts the commands and events of a recording. Each stream is taken to carry one request.
fn count_at_the_boundary(recording: &Recording) -> BTreeMap<(PeerId, Protocol), Counts> {
    let mut peers = BTreeMap::new();
    let mut streams: BTreeMap<StreamId, (PeerId, Protocol)> = BTreeMap::new();
    let mut opened_by_us = Vec::new();
    let mut counts: BTreeMap<_, Counts> = BTreeMap::new();
    for entry in recording.entries().map(Result::unwrap) {
        match (entry.call, entry.output) {
            (Call::Handle(Event::Connected { connection, peer }), _) => {
                peers.insert(connection, peer);
            }
            (_, Some(Output::Command(Command::Open { stream, protocol }))) => {
                streams.insert(stream, (peers[&stream.connection()], protocol));
                opened_by_us.push(stream);
            }
            (_, Some(Output::Command(Command::Finish { stream })))
                if opened_by_us.contains(&stream) =>
            {
                counts.entry(streams[&stream]).or_default().requests_sent += 1;
            }
            (Call::Handle(Event::Incoming { stream, protocol }), _) => {
                streams.insert(stream, (peers[&stream.connection()], protocol));
                counts.entry(streams[&stream]).or_default().requests_received += 1;
            }
            (_, Some(Output::Command(Command::Write { stream, bytes }))) => {
                counts.entry(streams[&stream]).or_default().bytes_sent += bytes.len() as u64;
            }
            (Call::Handle(Event::Received { stream, bytes }), _) => {
                counts.entry(streams[&stream]).or_default().bytes_received += bytes.len() as u64;
            }
            _ => {}
        }
    }
    counts
}

#[test]
fn traffic_is_what_crossed_the_boundary_even_over_several_connections() {
    let mut world = World::new(seed(1)).nodes(3).with_client(ClientSpec::new().recorded(true));
    world.subscribe(ALICE, CHAT);
    world.settle();
    world.send_many(ALICE, CHAT, 5);
    world.run_for(secs(10));
    world.inject_for(Fault::BlackHole(ALICE), secs(60));
    world.publish_many(CHAT, 5);
    world.run_for(secs(600));

    let mut counted = BTreeMap::new();
    for row in world.machine(ALICE).traffic() {
        let counts = Counts {
            requests_sent: row.requests_sent(),
            requests_received: row.requests_received(),
            bytes_sent: row.bytes_sent(),
            bytes_received: row.bytes_received(),
        };
        counted.insert((row.peer().unwrap(), row.protocol()), counts);
    }
    let recording = Recording::open(world.recording(ALICE).unwrap().to_vec()).unwrap();
    assert_eq!(counted, count_at_the_boundary(&recording));
    assert!(world.dials(ALICE).iter().filter(|(_, node)| *node == NodeId(0)).count() > 1);
    for protocol in [Protocol::Ping, Protocol::LightPushV3, Protocol::FilterPush, Protocol::Store] {
        assert!(counted.keys().any(|key| key.1 == protocol), "no {protocol}");
    }
}
