//! What the first release stored must open in every later one. The files are never regenerated.

use std::fs;
use std::path::{Path, PathBuf};

use waku_adapter_smol::{StateDirectory, Storage};
use waku_machine::channel::{self, Channel};
use waku_machine::proto::{Bytes, Timestamp};
use waku_machine::record::{Output, Recording};
use waku_machine::{Client, Command, Config, Instant, Item, Now, Origin};
use waku_sim::Timeline;
use waku_tests::real::{chat, network};

/// A moment just after the files were made, so that nothing in them has expired.
const THEN: Now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_798_212_880_000_000_000));

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// The records of the stored state. They are read from a copy, which leaves the fixture as it is.
fn records() -> Vec<(Bytes, Bytes)> {
    let copy = tempfile::tempdir().unwrap();
    fs::copy(fixture("state-1/state.redb"), copy.path().join("state.redb")).unwrap();
    StateDirectory::open(copy.path()).unwrap().load().unwrap()
}

/// The client had received three messages and found one peer. Its outbox held one plain message and
/// two of its channel's.
#[test]
fn state_of_format_1_gives_back_its_sends_hashes_and_peers() {
    let mut client = Client::restore(Config::new(network()), 1, THEN, records()).unwrap();
    client.subscribe(THEN, [chat()]).unwrap();

    assert_eq!(client.pending_sends().count(), 3);
    assert!(client.stats().dedup_entries >= 3);
    assert!(client.peers().iter().map(|peer| &peer.origin).eq([&Origin::Saved]));
}

#[test]
fn channel_of_format_1_gives_back_its_id_log_and_send() {
    let config =
        channel::Config::new("/toychat/2/group/proto".parse().unwrap(), "group".parse().unwrap());
    let channel = Channel::restore(config, 1, THEN, records()).unwrap();

    let log: Vec<_> = channel.log().into_iter().map(|(_, id)| &id.as_str()[..8]).collect();
    assert_eq!(log, ["be1ef1eb", "f5cf161f"]);
    assert!(channel.pending_sends().map(|id| &id.as_str()[..8]).eq(["f5cf161f"]));
    assert_eq!(channel.participant().as_str(), "1e8cf82aec96aacb");
}

#[test]
fn recording_of_format_1_is_read_drawn_and_replayed() {
    let recording = Recording::open(fs::read(fixture("run-1.rec")).unwrap()).unwrap();
    let entries: Vec<_> = recording.entries().map(Result::unwrap).collect();
    let payloads = entries.iter().filter_map(|entry| match &entry.output {
        Some(Output::Item(Item::Message(message))) => Some(message.payload()),
        _ => None,
    });
    assert!(payloads.eq(["one", "two", "three"]));
    assert_eq!(entries.len(), 291);
    assert!(!recording.is_truncated());
    assert!(Timeline::of(&recording).unwrap().to_svg().contains("</svg>"));

    // The recorded client began by dialling, and so must the one that is made from its header.
    let first_dial = entries.iter().find_map(|entry| match &entry.output {
        Some(Output::Command(Command::Dial { address, .. })) => Some(address.clone()),
        _ => None,
    });
    let mut client =
        Client::new(recording.config().clone(), recording.seed(), recording.start()).unwrap();
    let Some(Command::Dial { address, .. }) = client.poll_command() else {
        panic!("it dials nobody")
    };
    assert_eq!(Some(address), first_dial);

    // A later version may decide otherwise, and must then say where.
    let replay = recording.replay().unwrap();
    match replay.divergence {
        None => assert_eq!(replay.events, 291),
        Some(divergence) => assert_eq!(divergence.recorded, entries[replay.events as usize]),
    }
}
