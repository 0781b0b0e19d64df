//! Channels talking to each other, with no client between them.

mod inherited;
mod limits;
mod member;
mod properties;
mod storage;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::iter::from_fn;
use core::time::Duration;

use waku_proto::cipher::{CipherError, Sealed, Signer};
use waku_proto::sds::{self, BloomFilter, Entry};
use waku_proto::{MessageHash, Timestamp};

use super::*;
use crate::{Instant, Now};

const HASH: MessageHash = MessageHash::from_bytes([7; 32]);

fn at(millis: u64) -> Now {
    let start = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
    start + Duration::from_millis(millis)
}

fn config(me: &str) -> Config {
    Config::new("t".parse().unwrap(), "lobby".parse().unwrap()).participant(me.parse().unwrap())
}

fn channel(me: &str) -> Channel {
    Channel::new(config(me), me.len() as u64, at(0)).unwrap()
}

fn entries(ids: &[&str]) -> Vec<Entry> {
    ids.iter().map(|id| Entry::new(id.parse().unwrap())).collect()
}

/// A sync message, as another implementation might send it.
fn sync(sender: &str, history: &[&str]) -> sds::Message {
    let lobby = "lobby".parse().unwrap();
    let id = "sync".parse().unwrap();
    let mut message = sds::Message::new(lobby, sender.parse().unwrap(), id);
    message.clock = Some(1);
    message.history = entries(history);
    message
}

/// Eve's message, whose content is its id.
fn content(id: &str, clock: u64, history: &[&str]) -> sds::Message {
    let mut message = sync("eve", history);
    message.id = id.parse().unwrap();
    message.clock = Some(clock);
    message.content = String::from(id).into();
    message
}

fn receive(channel: &mut Channel, millis: u64, message: &sds::Message) {
    channel.handle(at(millis), Arrival::new(message.to_bytes()));
}

/// The contents that are ready, and `lost ID` for each loss.
fn read(channel: &mut Channel) -> Vec<String> {
    let show = |item| match item {
        Item::Message(it) => String::from_utf8(it.content().to_vec()).unwrap(),
        Item::Lost(lost) => format!("lost {}", lost.id),
        other => format!("{other:?}"),
    };
    from_fn(|| channel.poll_received()).map(show).collect()
}

fn outcomes(channel: &mut Channel) -> Vec<Outcome> {
    let done = |(_, progress)| if let Progress::Done(it) = progress { Some(it) } else { None };
    from_fn(|| channel.poll_progress()).filter_map(done).collect()
}

fn confirmed(by: &str) -> Outcome {
    Outcome::Confirmed { by: by.parse().unwrap() }
}

/// Runs the channel from millisecond `from` to `to`, and returns what it has published. A node
/// takes each copy.
fn run(channel: &mut Channel, from: u64, to: u64) -> Vec<sds::Message> {
    let mut now = at(from);
    let mut said = Vec::new();
    loop {
        channel.handle_timeout(now);
        while let Some(transmit) = channel.poll_transmit(now) {
            if let Some(id) = transmit.id() {
                channel.handle_sent(now, id, HASH);
            }
            said.push(sds::Message::from_bytes(transmit.plaintext().clone()).unwrap());
        }
        match channel.poll_timeout().filter(|due| *due <= at(to).mono) {
            Some(due) => now = now + due.since(now.mono),
            None => return said,
        }
    }
}

/// How many of these messages have content, and so are not sync messages.
fn copies(said: &[sds::Message]) -> usize {
    said.iter().filter(|message| !message.content.is_empty()).count()
}

/// The ids that these messages ask the other participants to repair.
fn requests(said: &[sds::Message]) -> Vec<&str> {
    said.iter().flat_map(|it| &it.repair_requests).map(|entry| entry.id.as_str()).collect()
}

#[test]
fn equal_contents_are_two_messages_but_a_second_copy_is_a_duplicate() {
    let mut alice = channel("alice");
    let mut bob = channel("bob");
    assert_ne!(alice.send(at(0), "hi"), alice.send(at(0), "hi"));
    let said = run(&mut alice, 0, 0);
    for message in said.iter().rev().chain(&said) {
        receive(&mut bob, 0, message);
    }
    assert_eq!(read(&mut bob), ["hi", "hi"]);
    assert_eq!(bob.log(), alice.log());
    assert_eq!(bob.stats().duplicates, 2);
}

#[test]
fn reply_is_later_than_what_it_answers_whatever_the_clocks_say() {
    let mut bob = channel("bob");
    receive(&mut bob, 0, &content("question", 9_000_000_000_000, &[]));
    let reply = bob.send(at(0), "answer").unwrap();
    assert_eq!(bob.log()[1], (9_000_000_000_001, &reply));

    receive(&mut bob, 0, &content("far ahead", u64::MAX, &[]));
    let later = [(); 2].map(|()| bob.send(at(0), "again").unwrap());
    assert!(bob.log()[2..4].iter().map(|(_, id)| *id).eq(&later));
}

#[test]
fn unacknowledged_message_is_resent_ever_more_rarely_and_ends_as_accepted() {
    let mut alice = channel("alice");
    let id = alice.send(at(0), "hi").unwrap();
    assert_eq!(copies(&run(&mut alice, 0, 5_000)), 2);
    assert!((10..=21).contains(&copies(&run(&mut alice, 5_000, 299_999))));
    assert_eq!(alice.poll_progress(), Some((id, Progress::Sent { hash: HASH })));
    assert_eq!(alice.poll_progress(), None);

    run(&mut alice, 299_999, 300_000);
    assert_eq!(outcomes(&mut alice), [Outcome::Accepted { hash: HASH }]);
    assert_eq!(copies(&run(&mut alice, 300_000, 900_000)), 0);
}

#[test]
fn copy_that_no_node_has_taken_gets_no_successor_and_fails() {
    let mut alice = channel("alice");
    let ids = ["stuck", "unsealed"].map(|text| alice.send(at(0), text).unwrap());
    assert_eq!(from_fn(|| alice.poll_transmit(at(0))).count(), 2);
    let failure = Failure::Cipher(CipherError::NoKey("key"));
    alice.handle_failed(at(0), &ids[1], failure.clone());
    assert_eq!(outcomes(&mut alice), [Outcome::Failed(failure)]);

    assert_eq!(copies(&run(&mut alice, 0, 300_000)), 0);
    // The carrier has never said what became of its copy.
    let in_doubt = Failure::InDoubt(Failure::Expired.into());
    assert_eq!(outcomes(&mut alice), [Outcome::Failed(in_doubt)]);
    assert!(alice.log().iter().map(|(_, id)| *id).eq(&ids[..1]));
}

#[test]
fn message_that_waits_is_acknowledged_by_the_filter_and_the_missing_one_is_not() {
    let mut alice = channel("alice");
    let mut bob = channel("bob");
    let ids = ["one", "two"].map(|text| alice.send(at(0), text).unwrap());
    receive(&mut bob, 0, &run(&mut alice, 0, 0)[1]);
    for message in run(&mut bob, 0, 1_000) {
        receive(&mut alice, 1_000, &message);
    }
    assert_eq!(outcomes(&mut alice), [confirmed("bob")]);
    assert!(alice.pending_sends().eq(&ids[..1]));
}

#[test]
fn crowded_filter_needs_a_second_participant_and_a_full_one_confirms_nothing() {
    let mut alice = channel("alice");
    let id = alice.send(at(0), "hi").unwrap();
    let mut half = BloomFilter::default();
    for number in 0..9_000 {
        half.insert(&format!("{number}").parse().unwrap());
    }
    half.insert(&id);
    let mut tell = |sender, filter: &[u8]| {
        let mut message = sync(sender, &[]);
        message.filter = filter.to_vec().into();
        receive(&mut alice, 0, &message);
        outcomes(&mut alice)
    };
    for sender in ["bob", "carol"] {
        assert_eq!(tell(sender, &[0xff; BloomFilter::LEN]), []);
    }
    for sender in ["alice", "bob", "bob"] {
        assert_eq!(tell(sender, half.as_bytes()), []);
    }
    assert_eq!(tell("carol", half.as_bytes()), [confirmed("carol")]);
}

#[test]
fn acknowledgement_is_skipped_after_a_third_participants_and_repeated_for_a_resend() {
    let mut bob = channel("bob");
    let message = content("a", 1, &[]);
    receive(&mut bob, 0, &message);
    receive(&mut bob, 0, &sync("carol", &["a"]));
    assert_eq!(run(&mut bob, 0, 10_000), []);

    receive(&mut bob, 10_000, &message);
    receive(&mut bob, 10_000, &sync("eve", &["a"]));
    let said = run(&mut bob, 10_000, 11_000);
    assert_eq!(said.len(), 1);
    assert_eq!(&said[0].history[0].id, &message.id);
    assert!(said[0].filter.is_empty());
}

#[test]
fn overtaken_message_is_still_named() {
    let mut bob = channel("bob");
    receive(&mut bob, 0, &content("aside", 1, &[]));
    receive(&mut bob, 0, &content("0", 2, &[]));
    for number in 1..100 {
        let id = format!("{number}");
        let previous = format!("{}", number - 1);
        receive(&mut bob, 0, &content(&id, 2 + number, &[&previous]));
    }
    let quiet = run(&mut bob, 0, 60_000).pop().unwrap();
    assert!(quiet.history.iter().map(|entry| entry.id.as_str()).eq(["aside", "99"]));
}

#[test]
fn missing_message_is_sought_by_hint_then_by_time_then_from_others() {
    let mut bob = channel("bob");
    let mut message = content("b", 1_799_999_990_000, &["a"]);
    message.history[0].hint = HASH.as_bytes().to_vec().into();
    receive(&mut bob, 0, &message);
    assert_eq!(bob.poll_fetch(at(0)), None);

    assert!(requests(&run(&mut bob, 0, 500)).is_empty());
    let since = at(0).wall - Duration::from_secs(70);
    let until = at(60_000).wall;
    assert_eq!(bob.poll_fetch(at(500)), Some(Fetch::Hashes(alloc::vec![HASH])));
    assert_eq!(bob.poll_fetch(at(500)), Some(Fetch::Range { since, until }));
    assert_eq!(requests(&run(&mut bob, 500, 1_750))[0], "a");

    receive(&mut bob, 1_750, &content("a", 1, &[]));
    assert_eq!(bob.poll_fetch(at(1_750)), None);
    assert_eq!(read(&mut bob).len(), 2);
    assert!(requests(&run(&mut bob, 1_750, 600_000)).is_empty());
}

#[test]
fn repair_keeps_the_signature_and_is_skipped_if_another_participant_makes_it() {
    let mut bob = channel("bob");
    let message = content("a", 1, &[]);
    let original = Sealed::new("as it came", 1);
    bob.handle(at(0), Arrival::new(message.to_bytes()).signed(Signer::new(b"k"), original.clone()));
    let mut request = sync("carol", &["a"]);
    request.repair_requests = entries(&["a", "unknown"]);

    receive(&mut bob, 0, &request);
    bob.handle_timeout(at(4_000));
    assert_eq!(bob.poll_transmit(at(4_000)).unwrap().original(), Some(&original));

    receive(&mut bob, 5_000, &request);
    receive(&mut bob, 5_000, &message);
    assert_eq!(copies(&run(&mut bob, 5_000, 60_000)), 0);
}

#[test]
fn nothing_is_given_up_without_a_connection_and_a_latecomer_is_delivered() {
    let mut bob = channel("bob");
    receive(&mut bob, 0, &content("b", 2, &["a"]));
    bob.set_connected(at(0), false);
    run(&mut bob, 0, 3_600_000);
    bob.set_connected(at(3_600_000), true);
    run(&mut bob, 3_600_000, 3_660_000);
    assert!(read(&mut bob).is_empty());

    run(&mut bob, 3_660_000, 3_720_000);
    receive(&mut bob, 3_720_000, &content("c", 3, &["a", "b"]));
    receive(&mut bob, 3_720_000, &content("a", 1, &[]));
    assert_eq!(read(&mut bob), ["lost a", "b", "c", "a"]);
}

#[test]
fn messages_that_name_each_other_do_not_wait_for_ever() {
    let mut bob = channel("bob");
    for (id, clock, history) in [("a", 1, ["c", "a"]), ("c", 3, ["b", "b"]), ("b", 2, ["a", "c"])] {
        receive(&mut bob, 0, &content(id, clock, &history));
    }
    assert_eq!(read(&mut bob), ["a", "b", "c"]);
}

#[test]
fn closing_ends_each_send_and_acknowledges_once_more() {
    let mut alice = channel("alice");
    let mut bob = channel("bob");
    alice.send(at(0), "hi").unwrap();
    receive(&mut bob, 0, &run(&mut alice, 0, 0)[0]);
    bob.send(at(0), "bye").unwrap();
    bob.close(at(0));
    assert_eq!(outcomes(&mut bob), [Outcome::Failed(Failure::Closed)]);
    assert_eq!(bob.send(at(0), "more"), Err(SendError::Closed));
    assert_eq!(bob.poll_timeout(), None);

    for message in run(&mut bob, 0, 0) {
        receive(&mut alice, 0, &message);
    }
    assert_eq!(outcomes(&mut alice), [confirmed("bob")]);
}

#[test]
fn what_is_not_of_this_channel_is_counted_and_an_ephemeral_message_is_not_logged() {
    let mut bob = channel("bob");
    let mut stray = content("a", 1, &[]);
    let mut ephemeral = content("e", 1, &[]);
    stray.channel = "other".parse().unwrap();
    ephemeral.clock = None;
    bob.handle(at(0), Arrival::new("plain text"));
    receive(&mut bob, 0, &stray);
    receive(&mut bob, 0, &ephemeral);
    assert_eq!(read(&mut bob), ["e"]);
    assert_eq!(bob.stats(), Stats { undecodable: 1, strays: 1, ..Stats::default() });
}
