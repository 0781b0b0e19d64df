//! What happens at each cap.

use waku_proto::segment;

use super::super::machine::{ENVELOPE_BYTES, SYNC_BYTES};
use super::*;

#[test]
fn sending_stops_a_window_ahead_of_the_oldest_send_without_an_outcome() {
    let mut alice = Channel::new(config("alice").outbox_capacity(3, 100), 1, at(0)).unwrap();
    let ids = [(); 3].map(|()| alice.send(at(0), "hi").unwrap());
    receive(&mut alice, 0, &sync("bob", &[ids[1].as_str(), ids[2].as_str()]));
    assert_eq!(outcomes(&mut alice).len(), 2);
    assert_eq!(alice.send(at(0), "hi"), Err(SendError::Full));

    receive(&mut alice, 0, &sync("bob", &[ids[0].as_str()]));
    assert!(!alice.can_send(), "an outcome keeps its place until it is polled");
    outcomes(&mut alice);
    alice.send(at(0), alloc::vec![0; 100]).unwrap();
    assert_eq!(alice.send(at(0), "hi"), Err(SendError::Full));
    assert_eq!(alice.send(at(0), ""), Err(SendError::Empty));
}

#[test]
fn message_that_does_not_fit_the_inbox_is_not_acknowledged() {
    let mut bob = Channel::new(config("bob").inbox_capacity(1, 100), 1, at(0)).unwrap();
    receive(&mut bob, 0, &content("a", 1, &[]));
    assert!(!bob.can_receive());
    receive(&mut bob, 0, &content("b", 2, &["a"]));
    let said = run(&mut bob, 0, 1_000);
    assert_eq!(said[0].history.len(), 1);
    assert_eq!(said[0].filter.len(), 0);
    assert_eq!(bob.stats().refused, 1);

    assert_eq!(read(&mut bob), ["a"]);
    receive(&mut bob, 1_000, &content("b", 2, &["a"]));
    assert_eq!(read(&mut bob), ["b"]);
}

#[test]
fn full_backlog_gives_up_what_has_been_missed_longest() {
    let mut bob = Channel::new(config("bob").backlog_capacity(2, 1 << 20), 1, at(0)).unwrap();
    receive(&mut bob, 0, &content("b", 2, &["a"]));
    let mut later = sync("eve", &["x", "y", "z"]);
    later.clock = Some(3);
    receive(&mut bob, 0, &later);
    assert_eq!(bob.stats().missing, 2);
    assert_eq!(bob.stats().lost, 0);
    receive(&mut bob, 0, &content("d", 4, &["c"]));
    assert_eq!(read(&mut bob), ["lost a", "b"]);
}

#[test]
fn forgotten_message_is_not_delivered_again() {
    let mut bob = Channel::new(config("bob").log_capacity(256, 0), 1, at(0)).unwrap();
    let message = |clock| content(&format!("{clock}"), clock, &[]);
    for clock in 0..300 {
        receive(&mut bob, 0, &message(clock));
    }
    assert_eq!(read(&mut bob).len(), 300);
    assert_eq!(bob.stats().logged, 256);
    assert_eq!(bob.stats().bytes, 0);
    for clock in 0..300 {
        receive(&mut bob, 0, &message(clock));
    }
    assert_eq!(read(&mut bob).len(), 0);
    assert_eq!(bob.stats().too_old, 44);

    receive(&mut bob, 0, &content("new", 300, &["0"]));
    receive(&mut bob, 0, &message(0));
    assert_eq!(read(&mut bob), ["lost 0", "new"]);
}

#[test]
fn longest_ids_cannot_swell_a_message_or_break_our_own_order() {
    let long = |number: u64| format!("{number:0256}");
    let config = Config::new("t".parse().unwrap(), long(0).parse().unwrap());
    let mut bob = Channel::new(config.participant(long(1).parse().unwrap()), 1, at(0)).unwrap();
    let first = bob.send(at(0), "first").unwrap();
    for number in 2..400 {
        // Every second message names one that never arrives.
        let absent = long(number + 1000);
        let history: &[&str] = if number % 2 == 1 { &[&absent] } else { &[] };
        let mut message = content(&long(number), number, history);
        message.channel = long(0).parse().unwrap();
        message.sender = long(2).parse().unwrap();
        receive(&mut bob, 0, &message);
    }
    bob.send(at(0), "second").unwrap();

    let said = run(&mut bob, 0, 3_000);
    let second = said.iter().find(|message| message.content == "second").unwrap();
    assert!(second.history.iter().any(|entry| entry.id == first));
    assert!((ENVELOPE_BYTES * 8 / 10..ENVELOPE_BYTES).contains(&second.to_bytes().len()));
    assert!(said.iter().all(|message| message.to_bytes().len() <= SYNC_BYTES));
    assert!(!requests(&said).is_empty());
}

/// The piece at `index` of Eve's large message `number`, which has three pieces of this content.
fn piece(number: usize, whole: &'static [u8], index: usize) -> sds::Message {
    let mut message = content(&format!("{number:064}+3"), 1, &[]);
    message.content = whole.into();
    pieces::cut(&message, segment::hash(whole), index)
}

#[test]
fn parts_that_never_make_a_whole_take_bounded_memory_and_keep_no_message_out() {
    let mut bob = Channel::new(config("bob").max_content_len(300), 1, at(0)).unwrap();
    for number in 1..1000 {
        receive(&mut bob, 0, &piece(number, &[b'x'; 30], 0));
        assert!(bob.stats().bytes <= 600);
    }
    for index in [2, 0, 1] {
        receive(&mut bob, 0, &piece(0, &[b'a'; 300], index));
    }
    assert_eq!(read(&mut bob), ["a".repeat(300)]);
}

#[test]
fn large_message_with_a_forged_part_is_not_delivered_but_asked_for_again() {
    let mut bob = channel("bob");
    receive(&mut bob, 0, &piece(0, b"XXXdefghi", 0));
    for index in [1, 2] {
        receive(&mut bob, 0, &piece(0, b"abcdefghi", index));
    }
    assert!(read(&mut bob).is_empty());
    assert_eq!(requests(&run(&mut bob, 0, 1_000)), [format!("{:064}+3", 0)]);

    for index in [2, 1] {
        receive(&mut bob, 1_000, &piece(0, b"abcdefghi", index));
    }
    assert_eq!(requests(&run(&mut bob, 1_000, 4_500)), [format!("{:064}+3/0", 0)]);
    receive(&mut bob, 4_500, &piece(0, b"abcdefghi", 0));
    assert_eq!(read(&mut bob), ["abcdefghi"]);
}
