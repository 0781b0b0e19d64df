use alloc::format;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::SigningKey;
use waku_proto::enr::Claims;

use super::found::{MAX_FOUND, MAX_PER_SUBNET};
use super::schedule::{ALL_DIALS, MAX_FAILURES_OF_KNOWN_GOOD_PEER, RETRY_WAITS};
use super::*;
use crate::peers::locality::Subnet;
use crate::peers::timing::Next;
use crate::properties::{at, peer};

fn book_with_own_peers(count: u16) -> AddressBook {
    let mut book = AddressBook::default();
    for number in 0..count {
        book.insert_own(at(0), PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer(number)));
    }
    book
}

/// A record of the node with this number.
fn record(node: usize, sequence: u64, ip: &str) -> NodeRecord {
    let mut secret = [1; 32];
    secret[24..].copy_from_slice(&(node as u64).to_be_bytes());
    let mut claims = Claims::default();
    claims.sequence = sequence;
    claims.addresses.push(format!("/ip4/{ip}/tcp/1").parse().unwrap());
    NodeRecord::sign(&SigningKey::from_bytes(secret).unwrap(), &claims).unwrap()
}

/// A public source. Each number has a subnet of its own.
fn source(number: usize) -> Source {
    Source {
        origin: Origin::Saved,
        subnet: Subnet::V4([1, 1, number as u8]),
        may_name_local_addresses: false,
    }
}

fn best_found_peer(book: &AddressBook, now: Instant) -> Next<PeerId> {
    book.best_found_peer(now, |_, _| Some(0))
}

#[test]
fn addresses_that_cannot_be_dialled_crowd_out_no_other() {
    let mut claims = Claims::default();
    let address = |text: &str| format!("/dns/a.example/tcp/{text}").parse().unwrap();
    claims.addresses = ["1", "2", "3", "4", "443/wss"].map(address).into();
    let both = NodeRecord::sign(&SigningKey::from_bytes([2; 32]).unwrap(), &claims).unwrap();
    let tcp_only = record(1, 1, "9.9.9.9");

    let mut found = AddressBook::new(0, [Transport::Tcp].into());
    assert_eq!(found.admit(at(0), &both, &source(1)), Admission::Accepted);
    assert_eq!(found.admit(at(0), &tcp_only, &source(1)), Admission::Refused);
    found.insert_preset(at(0), PeerAddress::new(address("1"), peer(1)));
    let mut own = AddressBook::new(0, [Transport::Tcp].into());
    own.insert_own_record(at(0), &both);
    own.insert_own_record(at(0), &tcp_only);
    own.insert_own(at(0), PeerAddress::new(address("1"), peer(1)));

    for book in [found, own] {
        let kept: Vec<_> = book.iter().flat_map(|(_, known)| known.addresses.clone()).collect();
        assert_eq!(kept, [PeerAddress::new(address("443/wss"), both.peer())]);
    }
}

#[test]
fn redials_of_an_own_peer_never_stop_and_never_wait_long() {
    let mut book = book_with_own_peers(1);
    let mut rng = Rng::with_seed(1);
    let mut now = at(0);
    for _ in 0..100 {
        let peer = book.due_own_peer(now).unwrap();
        book.begin_dial(now, peer);
        assert_eq!(book.next_own_dial(), None);

        book.schedule_redial(now, &mut rng, peer, WaitReason::Retry, None);
        let due = book.next_own_dial().unwrap();
        assert!((RETRY_WAITS.first / 2..=RETRY_WAITS.longest).contains(&due.since(now)));
        now = due;
    }
}

#[test]
fn many_peers_are_dialled_at_a_bounded_rate() {
    let mut book = book_with_own_peers(100);

    let mut burst = 0;
    while let Some(peer) = book.due_own_peer(at(0)) {
        book.begin_dial(at(0), peer);
        burst += 1;
    }

    assert_eq!(burst, ALL_DIALS.burst);
    assert_eq!(book.next_own_dial(), Some(at(0) + ALL_DIALS.interval));
}

#[test]
fn no_flood_of_records_fills_the_book_or_replaces_an_unrelated_peer() {
    let mut book = AddressBook::default();
    let honest = record(0, 1, "192.0.2.1");
    book.admit(at(0), &honest, &source(0));

    // Many sources name peers in one subnet.
    for node in 1..30 {
        book.admit(at(1), &record(node, 1, &format!("198.51.100.{node}")), &source(node));
    }
    assert_eq!(book.found_count(), 1 + MAX_PER_SUBNET);

    // One source names peers in many subnets.
    let in_own_subnet = |node| record(node, 1, &format!("11.{}.{}.1", node / 256, node % 256));
    for node in 100..180 {
        book.admit(at(2), &in_own_subnet(node), &source(100));
    }
    assert_eq!(book.found_count(), 1 + MAX_PER_SUBNET + MAX_PER_SOURCE);

    // Five sources do so.
    for node in 200..400 {
        book.admit(at(3), &in_own_subnet(node), &source(101 + node % 5));
    }
    assert_eq!(book.found_count(), MAX_FOUND);
    assert_eq!(book.iter().count(), MAX_FOUND);
    assert_eq!(book.find_record(honest.as_bytes()), Some(&honest));
}

#[test]
fn only_a_local_source_can_name_a_local_address() {
    let public = source(0);
    let local = Source { may_name_local_addresses: true, ..source(0) };
    let mut book = AddressBook::default();
    let mut admit = |ip, source| book.admit(at(0), &record(1, 1, ip), source);

    assert_eq!(admit("127.0.0.1", &public), Admission::Refused);
    assert_eq!(admit("169.254.0.1", &local), Admission::Refused);
    assert_eq!(admit("127.0.0.1", &local), Admission::Accepted);
}

#[test]
fn only_a_newer_record_moves_a_peer_and_ends_its_backoff() {
    let mut book = AddressBook::default();
    let first = record(1, 5, "192.0.2.5");
    let peer = first.peer();
    book.admit(at(0), &first, &source(0));
    book.begin_dial(at(0), peer);
    book.schedule_redial(at(0), &mut Rng::with_seed(1), peer, WaitReason::Retry, None);

    for not_newer in [first, record(1, 4, "192.0.2.4")] {
        assert_eq!(book.admit(at(1), &not_newer, &source(0)), Admission::AlreadyKnown);
        assert!(matches!(best_found_peer(&book, at(1)), Next::At(due) if due >= at(5)));
    }

    let newer = record(1, 6, "192.0.2.6");
    book.admit(at(1), &newer, &source(0));
    assert_eq!(best_found_peer(&book, at(1)), Next::Now(peer));
    let new_address = PeerAddress::new(newer.claims().addresses[0].clone(), peer);
    assert_eq!(book.get(&peer).unwrap().addresses, [new_address]);
}

#[test]
fn record_moves_an_own_peer_only_if_the_user_named_it_by_a_record() {
    let mut book = AddressBook::default();
    let typed = record(1, 1, "192.0.2.1");
    book.insert_own(at(0), PeerAddress::new(typed.claims().addresses[0].clone(), typed.peer()));
    let named = record(2, 1, "192.0.2.1");
    book.insert_own_record(at(0), &named);

    assert_eq!(book.admit(at(1), &record(1, 2, "192.0.2.2"), &source(0)), Admission::AlreadyKnown);
    assert_eq!(book.admit(at(1), &record(2, 2, "192.0.2.2"), &source(0)), Admission::Accepted);

    assert_eq!(book.get(&named.peer()).unwrap().origin, Origin::User);
    assert_eq!(book.found_count(), 0);
}

#[test]
fn saved_peer_is_given_up_for_its_own_outage_and_not_for_ours() {
    let mut book = AddressBook::default();
    let good = record(1, 1, "192.0.2.1");
    book.admit(at(0), &good, &source(0));
    book.mark_known_good(at(0), good.peer());
    assert_eq!(book.take_unsaved().unwrap().len(), 1);
    let keep_failing = |book: &mut AddressBook, offline_for| {
        let mut rng = Rng::with_seed(1);
        for _ in 0..=MAX_FAILURES_OF_KNOWN_GOOD_PEER {
            book.schedule_redial(at(1), &mut rng, good.peer(), WaitReason::Retry, offline_for);
        }
    };

    let while_offline = Some(Duration::ZERO);
    keep_failing(&mut book, while_offline);
    assert!(book.take_unsaved().is_none());

    let while_online = None;
    keep_failing(&mut book, while_online);
    assert!(book.take_unsaved().unwrap().is_empty());
}
