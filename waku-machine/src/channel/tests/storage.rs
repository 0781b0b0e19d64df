//! What survives a crash.

use alloc::collections::BTreeMap;

use waku_proto::Bytes;

use super::*;

/// Storage in memory, which outlives the channels that are started from it.
#[derive(Debug, Default)]
pub(super) struct Disk(pub(super) BTreeMap<Bytes, Bytes>);

impl Disk {
    pub(super) fn start(&self, config: Config, millis: u64) -> Result<Channel, RestoreError> {
        let seed = config.participant.as_ref().map_or(0, |me| me.as_str().len() as u64) + millis;
        Channel::restore(config, seed, at(millis), self.0.clone())
    }

    pub(super) fn save(&mut self, channel: &mut Channel) {
        for (key, value) in channel.poll_save().into_iter().flatten() {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
        channel.handle_saved();
    }
}

#[test]
fn send_leaves_once_it_is_durable_and_goes_on_after_a_restart() {
    let mut disk = Disk::default();
    let anonymous = Config { participant: None, ..config("-") };
    let mut alice = disk.start(anonymous.clone(), 0).unwrap();
    let id = alice.send(at(0), "hi").unwrap();
    assert_eq!(copies(&run(&mut alice, 0, 0)), 0);
    assert_eq!(alice.poll_progress(), None);
    disk.save(&mut alice);
    assert_eq!(alice.poll_progress(), Some((id.clone(), Progress::Durable)));
    let first = run(&mut alice, 0, 0);
    alice.close(at(0));
    disk.save(&mut alice);

    let mut again = disk.start(anonymous.clone(), 1_000).unwrap();
    assert_eq!(again.participant(), alice.participant());
    assert_eq!(again.log(), alice.log());
    assert_eq!(run(&mut again, 1_000, 1_000), first);
    let mut too_late = disk.start(anonymous, 400_000).unwrap();
    assert!(too_late.pending_sends().eq([&id]));
    assert_eq!(outcomes(&mut too_late), [Outcome::Accepted { hash: HASH }]);
}

#[test]
fn nothing_is_acknowledged_before_it_is_saved() {
    let mut disk = Disk::default();
    let mut bob = disk.start(config("bob"), 0).unwrap();
    receive(&mut bob, 0, &content("a", 1, &[]));
    assert_eq!(run(&mut bob, 0, 60_000), []);
    disk.save(&mut bob);
    assert_eq!(run(&mut bob, 60_000, 60_000)[0].history[0].id.as_str(), "a");
}

#[test]
fn restart_repeats_what_was_not_acknowledged_and_nothing_else() {
    let mut disk = Disk::default();
    let mut bob = disk.start(config("bob"), 0).unwrap();
    receive(&mut bob, 0, &content("b", 2, &["a"]));
    run(&mut bob, 0, 121_000);
    assert_eq!(read(&mut bob), ["lost a", "b"]);
    bob.acknowledge();
    let signed = Arrival::new(content("c", 3, &["b"]).to_bytes()).hash(HASH).recovered(true);
    bob.handle(at(121_000), signed.signed(Signer::new(b"k"), Sealed::new("sealed", 1)));
    receive(&mut bob, 121_000, &content("e", 5, &["d"]));
    let unacknowledged = bob.poll_received().unwrap();
    disk.save(&mut bob);

    let mut bob = disk.start(config("bob"), 130_000).unwrap();
    assert_eq!(bob.poll_received(), Some(unacknowledged));
    receive(&mut bob, 130_000, &content("b", 2, &["a"]));
    receive(&mut bob, 130_000, &content("d", 4, &["a", "c"]));
    assert_eq!(read(&mut bob), ["d", "e"]);
}

#[test]
fn channels_share_a_database_and_bad_states_are_told_apart() {
    let mut disk = Disk::default();
    disk.0.insert("version".into(), "the client's".into());
    let mut alice = disk.start(config("alice"), 0).unwrap();
    alice.send(at(0), "hi").unwrap();
    disk.save(&mut alice);
    assert_eq!(disk.0.keys().filter(|key| key[0] != b'c').count(), 1);
    let elsewhere = Config { topic: "u".parse().unwrap(), ..config("bob") };
    let renamed = Config { name: "hall".parse().unwrap(), ..config("bob") };
    assert!([elsewhere, renamed].into_iter().all(|it| disk.start(it, 0).unwrap().log().is_empty()));

    let error = |disk: &Disk, me| disk.start(config(me), 0).unwrap_err();
    assert_eq!(error(&disk, "bob"), RestoreError::OtherParticipant("alice".parse().unwrap()));
    let [header, log_entry] = [0, 1].map(|place| disk.0.keys().nth(place).unwrap().clone());
    disk.0.insert(log_entry.clone(), Bytes::new());
    assert_eq!(error(&disk, "alice"), RestoreError::Damaged(log_entry));
    disk.0.insert(header.clone(), Bytes::from_static(b"\x08\x03\x10\x01"));
    assert_eq!(error(&disk, "alice"), RestoreError::Newer(3));
    disk.0.remove(&header);
    assert_eq!(error(&disk, "alice"), RestoreError::Damaged(header));
}
