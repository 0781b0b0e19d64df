//! Sends that format 1 saved as plaintext, with nothing to show their key.

use waku_proto::cipher::{Opened, Plain};
use waku_proto::{Bytes, Cipher};

use super::member::{ScriptedClient, item};
use super::storage::Disk;
use super::*;

/// A cipher that opens nothing from before.
struct NewKey;

impl Cipher for NewKey {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        Ok(Sealed::new(plaintext, 7))
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        Ok(Opened::new(sealed.expect_version(7)?.clone(), None))
    }

    fn overhead(&self) -> usize {
        0
    }
}

/// Alice's state as format 1 had it, with one unsent message in the log. `earlier` is a message
/// that she had received.
fn state_of_format_1(earlier: Option<&sds::Message>) -> Disk {
    let mut disk = Disk::default();
    let mut alice = disk.start(config("alice"), 0).unwrap();
    if let Some(message) = earlier {
        alice.handle(at(0), Arrival::new(message.to_bytes()).hash(HASH));
    }
    alice.send(at(0), "unsent").unwrap();
    disk.save(&mut alice);
    let header = disk.0.values_mut().next().unwrap();
    assert_eq!(header[..2], *b"\x08\x02");
    *header = [b"\x08\x01", &header[2..]].concat().into();
    disk
}

/// Joins with `cipher` while the Stores hold `stored`, and returns how many copies are then sent.
fn copies_sent(
    disk: &mut Disk,
    cipher: impl Into<Keyring>,
    stored: Option<&sds::Message>,
) -> usize {
    let mut scripted = ScriptedClient::new(|config| config);
    scripted.stored.extend(stored.map(item));
    let channel = disk.start(config("alice"), 0).unwrap();
    let mut alice = Member::join(at(0), &mut scripted, channel, cipher).unwrap();
    for _ in 0..2 {
        alice.drive(at(0), &mut scripted);
        disk.save(alice.channel_mut());
    }
    scripted.client.pending_sends().count()
}

#[test]
fn inherited_send_goes_out_only_under_a_cipher_that_opens_a_message_of_its_time() {
    let earlier = content("earlier", 1, &[]);
    let mut disk = state_of_format_1(Some(&earlier));

    assert_eq!(copies_sent(&mut disk, Plain, None), 0);
    assert_eq!(copies_sent(&mut disk, Keyring::new(Plain).then(NewKey), Some(&earlier)), 1);
    // It is now sealed under the old key, which a channel without a client shows.
    let copy = disk.start(config("alice"), 0).unwrap().poll_transmit(at(0)).unwrap();
    assert_eq!(copy.original().unwrap().version, 0);
}

#[test]
fn inherited_send_of_a_channel_that_has_never_had_traffic_goes_out() {
    assert_eq!(copies_sent(&mut state_of_format_1(None), Plain, None), 1);
}

#[test]
fn inherited_send_under_another_key_fails_at_once_and_nobody_is_left_waiting_for_it() {
    let earlier = content("earlier", 1, &[]);
    let mut scripted = ScriptedClient::new(|config| config);
    scripted.stored.push_back(item(&earlier));
    let mut disk = state_of_format_1(Some(&earlier));
    let channel = disk.start(config("alice"), 0).unwrap();
    let unsent = channel.pending_sends().next().unwrap().clone();
    let mut alice = Member::join(at(0), &mut scripted, channel, NewKey).unwrap();

    alice.drive(at(0), &mut scripted);

    let failure = Failure::InDoubt(Failure::UnknownKey.into());
    assert_eq!(outcomes(alice.channel_mut()), [Outcome::Failed(failure)]);
    assert_eq!(scripted.client.pending_sends().count(), 0);
    let mut request = sync("bob", &[]);
    request.repair_requests = entries(&[unsent.as_str()]);
    receive(alice.channel_mut(), 0, &request);
    alice.channel_mut().handle_timeout(at(250));
    disk.save(alice.channel_mut());
    assert_eq!(run(alice.channel_mut(), 250, 250)[0].withdrawn, [unsent]);
}
