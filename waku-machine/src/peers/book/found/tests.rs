use alloc::format;

use waku_proto::SigningKey;
use waku_proto::enr::Claims;

use super::*;
use crate::properties::at;

fn record(node: usize, sequence: u64, ip: &str) -> NodeRecord {
    let mut secret = [1; 32];
    secret[24..].copy_from_slice(&(node as u64).to_be_bytes());
    let mut claims = Claims::default();
    claims.sequence = sequence;
    claims.addresses.push(format!("/ip4/{ip}/tcp/1").parse().unwrap());
    NodeRecord::sign(&SigningKey::from_bytes(secret).unwrap(), &claims).unwrap()
}

fn source(number: usize, is_local: bool) -> Source {
    Source { origin: Origin::Saved, subnet: Subnet::V4([1, 1, number as u8]), is_local }
}

fn next(book: &mut AddressBook, now: Instant) -> Result<PeerAddress, Option<Instant>> {
    book.take_found(now, |_, _| Some(0)).map(|(address, _)| address)
}

#[test]
fn no_flood_fills_the_book_or_pushes_others_out() {
    let mut book = AddressBook::default();
    let honest = record(0, 1, "192.0.2.1");
    book.offer(at(0), &honest, &source(0, false));
    for node in 1..30 {
        book.offer(at(1), &record(node, 1, &format!("198.51.100.{node}")), &source(node, false));
    }
    assert_eq!(book.found_count(), 1 + PER_SUBNET);

    let spread = |node: usize| record(node, 1, &format!("11.{}.{}.1", node / 256, node % 256));
    for node in 100..180 {
        book.offer(at(2), &spread(node), &source(100, false));
    }
    assert_eq!(book.found_count(), 1 + PER_SUBNET + PER_SOURCE);
    for node in 200..400 {
        book.offer(at(3), &spread(node), &source(101 + node % 5, false));
    }
    assert_eq!((book.found_count(), book.iter().count()), (CAPACITY, CAPACITY));
    assert_eq!(book.recognise(honest.as_bytes()), Some(honest));
}

#[test]
fn only_a_local_source_can_name_a_local_address() {
    let mut book = AddressBook::default();
    let mut offer = |ip, is_local| book.offer(at(0), &record(1, 1, ip), &source(0, is_local));
    assert_eq!(offer("127.0.0.1", false), Offer::Refused);
    assert_eq!(offer("169.254.0.1", true), Offer::Refused);
    assert_eq!(offer("127.0.0.1", true), Offer::Taken);
}

#[test]
fn only_a_newer_record_moves_a_peer_and_ends_its_backoff() {
    let (mut book, from) = (AddressBook::default(), source(0, false));
    book.offer(at(0), &record(1, 5, "192.0.2.5"), &from);
    let peer = next(&mut book, at(0)).unwrap().peer();
    book.release(at(0), &mut Rng::with_seed(1), peer, Absence::Failed, None);
    for stale in [record(1, 5, "192.0.2.5"), record(1, 4, "192.0.2.4")] {
        assert_eq!(book.offer(at(1), &stale, &from), Offer::Known);
        assert!(next(&mut book, at(1)).unwrap_err() >= Some(at(5)));
    }
    let newer = record(1, 6, "192.0.2.6");
    book.offer(at(1), &newer, &from);
    assert_eq!(next(&mut book, at(1)).unwrap().address(), &newer.claims().addresses[0]);
    assert_eq!(book.get(&peer).unwrap().addresses.len(), 1);
}

#[test]
fn record_moves_the_users_peer_only_if_that_was_named_by_one() {
    let mut book = AddressBook::default();
    let [typed, named] = [1, 2].map(|node| record(node, 1, "192.0.2.1"));
    book.insert(at(0), PeerAddress::new(typed.claims().addresses[0].clone(), typed.peer()));
    book.insert_record(at(0), &named);
    let offers =
        [1, 2].map(|node| book.offer(at(1), &record(node, 2, "192.0.2.2"), &source(0, false)));
    assert_eq!(offers, [Offer::Known, Offer::Taken]);
    assert_eq!(
        (book.get(&named.peer()).unwrap().origin.clone(), book.found_count()),
        (Origin::User, 0)
    );
}

#[test]
fn saved_peer_is_given_up_for_its_own_outage_and_not_for_ours() {
    let (mut book, mut rng, good) =
        (AddressBook::default(), Rng::with_seed(1), record(1, 1, "192.0.2.1"));
    book.offer(at(0), &good, &source(0, false));
    book.prove(at(0), good.peer());
    assert_eq!(book.take_unsaved().map(|peers| peers.len()), Some(1));
    for (offline_for, saved) in [(Some(Duration::ZERO), None), (None, Some(0))] {
        for _ in 0..=MAX_MISSES {
            book.release(at(1), &mut rng, good.peer(), Absence::Failed, offline_for);
        }
        assert_eq!(book.take_unsaved().map(|peers| peers.len()), saved);
    }
}
