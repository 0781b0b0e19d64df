//! What a release has stored must open in every later one. The files are never regenerated.

use std::convert::identity;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use waku_adapter_smol::encryption::{EncryptedStorage, Symmetric, SymmetricKey, SysRng};
use waku_adapter_smol::{Plain, StateDirectory, Storage};
use waku_machine::channel::{self, Channel, Keyring};
use waku_machine::endpoint::{ChannelCall, Endpoint};
use waku_machine::proto::{Bytes, Cipher, Timestamp, sds};
use waku_machine::record::{Call, Entry, Output, Recording};
use waku_machine::rln::Allowance;
use waku_machine::{Client, Command, Config, Instant, Item, Now, Origin};
use waku_sim::explain::Ending;
use waku_sim::{Recordings, Timeline};
use waku_tests::real::{chat, network};

/// A moment just after `state-1` was made, so that nothing in it has expired.
const THEN: Now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_798_212_880_000_000_000));
/// The same for `state-2`.
const LATER: Now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_798_705_456_000_000_000));

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn group() -> channel::Config {
    channel::Config::new("/toychat/2/group/proto".parse().unwrap(), "group".parse().unwrap())
}

/// The records of a stored state. They are read from a copy, which leaves the fixture as it is.
fn records_of<S: Storage>(name: &str, open: fn(StateDirectory) -> S) -> Vec<(Bytes, Bytes)> {
    let copy = tempfile::tempdir().unwrap();
    fs::copy(fixture(name).join("state.redb"), copy.path().join("state.redb")).unwrap();
    open(StateDirectory::open(copy.path()).unwrap()).load().unwrap()
}

fn records() -> Vec<(Bytes, Bytes)> {
    records_of("state-1", identity)
}

fn delivered_payloads(entries: &[Entry]) -> Vec<&Bytes> {
    let payloads = entries.iter().filter_map(|entry| match &entry.output {
        Some(Output::Item(Item::Message(message))) => Some(message.payload()),
        _ => None,
    });
    payloads.collect()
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
    let channel = Channel::restore(group(), 1, THEN, records()).unwrap();

    let log: Vec<_> = channel.log().into_iter().map(|(_, id)| &id.as_str()[..8]).collect();
    assert_eq!(log, ["be1ef1eb", "f5cf161f"]);
    assert!(channel.pending_sends().map(|id| &id.as_str()[..8]).eq(["f5cf161f"]));
    assert!(channel.log_entries().iter().all(|entry| entry.content.is_some()));
    assert_eq!(channel.participant().as_str(), "1e8cf82aec96aacb");
}

/// The client's outbox has a copy of the channel's send, which shows that it was not encrypted.
#[test]
fn send_of_format_1_is_sealed_again_only_by_its_own_cipher() {
    let own: fn() -> Box<dyn Cipher> = || Box::new(Plain);
    let other: fn() -> Box<dyn Cipher> =
        || Box::new(Symmetric::new(SymmetricKey::from_bytes(&[2; 32]), SysRng));
    for (cipher, expected_copies) in [(own, 1), (other, 0)] {
        let mut keyring = Keyring::new(cipher());
        let mut endpoint = Endpoint::new(Config::new(network()), 1, THEN, Some(records())).unwrap();
        endpoint.watch_channels();
        endpoint.join(THEN, group(), 1, keyring.info()).unwrap();
        for now in (0..100).map(|seconds| THEN + Duration::from_secs(seconds)) {
            endpoint.handle_timeout(now);
            while endpoint.poll_update(now).is_some() {}
            if let Some((key, task)) = endpoint.poll_cipher_task() {
                endpoint.handle_cipher_output(now, key, task.run(&mut keyring));
            } else if endpoint.poll_save().is_some() {
                endpoint.handle_saved(now);
            }
        }

        let has_content = |call: &ChannelCall| {
            let Call::Send(outgoing) = &call.call else { return false };
            let opened = cipher().open(&outgoing.get_message().into()).unwrap();
            !sds::Message::from_bytes(opened.plaintext).unwrap().content.is_empty()
        };
        let copies = std::iter::from_fn(|| endpoint.poll_channel_call()).filter(has_content);
        assert_eq!(copies.count(), expected_copies);
    }
}

#[test]
fn recording_of_format_1_is_read_drawn_and_replayed() {
    let recording = Recording::open(fs::read(fixture("run-1.rec")).unwrap()).unwrap();
    let entries: Vec<_> = recording.entries().map(Result::unwrap).collect();
    assert_eq!(delivered_payloads(&entries), ["one", "two", "three"]);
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

#[test]
fn recording_of_format_1_is_explained() {
    let recording = Recording::open(fs::read(fixture("run-1.rec")).unwrap()).unwrap();
    let recordings = Recordings::from(recording);

    let overview = recordings.overview(10).unwrap();
    assert_eq!((overview.message_count, overview.failed_count), (3, 0));
    for listed in overview.slowest {
        assert_eq!(listed.ending(), Ending::Delivered);
        let last = listed.steps().iter().rfind(|step| step.kind() == "delivered").unwrap();
        assert!(last.peer().is_some() && listed.steps().len() > 1, "{listed}");
        assert_eq!(recordings.explain(listed.hash().unwrap()), Ok(listed));
    }
}

/// The channel had received two messages, and had a short and a long one of its own to send.
#[test]
fn channel_of_format_2_gives_back_its_id_log_and_sends() {
    let channel = Channel::restore(group(), 1, LATER, records_of("state-2", identity)).unwrap();

    let log: Vec<_> = channel.log().into_iter().map(|(_, id)| &id.as_str()[..8]).collect();
    assert_eq!(log, ["35074875", "018fc53f", "86876b04", "ad218d53"]);
    assert!(channel.pending_sends().map(|id| &id.as_str()[..8]).eq(["86876b04", "ad218d53"]));
    let contents: Vec<_> = channel.log_entries().into_iter().filter_map(|it| it.content).collect();
    assert_eq!(contents, ["hello", "again", "unsent", &"x".repeat(9000)]);
    assert_eq!(channel.participant().as_str(), "322f734c2f7317d3");
}

/// The member 7 had used three of its ids. Without a record it would have none in this epoch.
#[test]
fn state_with_rln_ids_gives_back_the_quota() {
    let config = Config::new(network()).allowance(Allowance::new(7, 20, 600));
    let endpoint = Endpoint::new(config, 1, LATER, Some(records_of("state-2", identity))).unwrap();

    assert_eq!(endpoint.client().quota().unwrap().left(), 17);
}

#[test]
fn encrypted_state_of_format_1_has_the_records_that_it_was_made_from() {
    let with_key = |state| EncryptedStorage::new(state, SymmetricKey::from_bytes(&[1; 32]));

    assert_eq!(records_of("encrypted-state-1", with_key), records_of("state-2", identity));
}

#[test]
fn recordings_of_format_2_are_read_and_drawn_with_or_without_a_snapshot() {
    let cases = [
        ("run-2.rec", false, 307, "three"),
        ("run-2-snapshot.rec", true, 76, "after the snapshot"),
    ];
    for (name, has_snapshot, entry_count, last_payload) in cases {
        let recording = Recording::open(fs::read(fixture(name)).unwrap()).unwrap();
        let entries: Vec<_> = recording.entries().map(Result::unwrap).collect();

        assert_eq!((recording.has_snapshot(), entries.len()), (has_snapshot, entry_count));
        assert_eq!(delivered_payloads(&entries).pop().unwrap(), last_payload);
        assert!(!recording.is_truncated());
        assert!(Timeline::of(&recording).unwrap().to_svg().contains("</svg>"));
    }
}
