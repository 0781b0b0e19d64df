//! Chooses the Store that is asked for a message, and weighs what the Stores have said of it.

use core::time::Duration;

use waku_proto::PeerId;

use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::sending::entry::{Answer, Circumstances, Entry, StoreConsensus};

/// The round-trip times to two nodes of one data centre differ by less than this, or by less than a
/// quarter.
const SAME_SITE_DIFFERENCE: Duration = Duration::from_millis(5);

/// A Store's place in the order. The fields are compared from the top, and lower is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Order<Rank> {
    /// It is penalized now, and has failed a check of this message or was the last to be asked for it.
    has_just_failed: bool,
    /// It had a copy from us, so it cannot confirm the message.
    is_no_witness: bool,
    /// It was the last to be asked. This makes two checks in a row go to different Stores.
    was_just_asked: bool,
    /// A higher rank means more failures.
    rank: Rank,
    /// It seems to be in the same data centre as a peer that had a copy.
    may_share_a_database: bool,
    round_trip: Duration,
}

/// The best Store to ask for `entry`, if any is free and could tell us more.
pub(in crate::sending) fn choose<'a>(
    cx: &Context,
    peers: &'a Peers,
    entry: &Entry,
) -> Option<&'a Connection> {
    let evidence = &entry.evidence;
    let needs_second_opinion = wants_new_timestamp(cx, entry)
        && consensus(peers, entry) == StoreConsensus::NeedsSecondOpinion;
    let is_free = |conn: &&Connection| !conn.is_being_tested() && !evidence.is_asking(&conn.peer);
    let is_useful = |conn: &&Connection| {
        if needs_second_opinion {
            evidence.answer_of(&conn.peer).is_none()
        } else {
            can_tell_more(entry, &conn.peer)
        }
    };
    let stores = peers.serving(&entry.topic, Service::Store).filter(is_free).filter(is_useful);
    stores.min_by_key(|conn| Order {
        has_just_failed: conn.is_penalized(Service::Store)
            && (evidence.was_asked_last(&conn.peer)
                || evidence.answer_of(&conn.peer) == Some(Answer::Failed)),
        is_no_witness: !entry.is_witness(&conn.peer),
        was_just_asked: evidence.was_asked_last(&conn.peer),
        rank: conn.rank(Service::Store),
        may_share_a_database: !is_far_from_copies(peers, entry, conn),
        round_trip: conn.round_trip(),
    })
}

/// A Store that is worth a dial because it could confirm `entry`, as none of the connected ones can.
pub(in crate::sending) fn witness_to_dial(
    cx: &Context,
    peers: &Peers,
    entry: &Entry,
) -> Option<PeerId> {
    if !cx.config.confirmation || !entry.is_accepted() {
        return None;
    }
    let connected = peers.serving(&entry.topic, Service::Store).map(|conn| &conn.peer);
    let mut at_hand = connected.chain(peers.connecting(&entry.topic, Service::Store));
    if at_hand.any(|store| entry.is_witness(store)) {
        return None;
    }
    let mut spares = peers.spare_stores(cx.now.mono, &entry.topic, cx.config.max_connections);
    spares.find(|store| entry.is_witness(store)).filter(|store| !peers.is_awaited(store)).copied()
}

/// Whether `store` seems to be in another data centre than every peer that had a copy. Nodes say
/// nothing about their databases, so this goes by round-trip times. It is false if no peer that had
/// a copy is still connected.
pub(in crate::sending) fn is_far_from_copies(
    peers: &Peers,
    entry: &Entry,
    store: &Connection,
) -> bool {
    let mut recipients =
        peers.connections().filter(|conn| entry.was_sent_to(&conn.peer)).peekable();
    recipients.peek().is_some() && recipients.all(|conn| are_far_apart(store, conn))
}

/// Whether the Stores agree that `entry` is absent.
pub(in crate::sending) fn consensus(peers: &Peers, entry: &Entry) -> StoreConsensus {
    let evidence = &entry.evidence;
    let has_working_store_with = |answer: Option<Answer>| {
        peers.serving(&entry.topic, Service::Store).any(|conn| {
            !conn.is_penalized(Service::Store) && evidence.answer_of(&conn.peer) == answer
        })
    };
    match evidence.count(Answer::Absent) {
        0 => StoreConsensus::NotAbsent,
        1 if has_working_store_with(None) => StoreConsensus::NeedsSecondOpinion,
        1 if has_working_store_with(Some(Answer::Present)) => StoreConsensus::NotAbsent,
        _ => StoreConsensus::Absent,
    }
}

/// As [`Entry::wants_new_timestamp`], for the time that a copy would take on the link now.
pub(in crate::sending) fn wants_new_timestamp(cx: &Context, entry: &Entry) -> bool {
    let transfer = cx.capacity.uplink.time_for(cx.now.mono, entry.size);
    entry.wants_new_timestamp(cx.now, transfer)
}

/// Gathers what `entry` needs to know to decide what follows a check.
pub(in crate::sending) fn circumstances(
    cx: &Context,
    peers: &Peers,
    entry: &Entry,
) -> Circumstances {
    let connecting_stores = peers.connecting(&entry.topic, Service::Store);
    let mut known_stores = peers.candidates(&entry.topic, Service::Store).chain(connecting_stores);
    let mut lightpush_peers = peers.serving(&entry.topic, Service::LightPush);
    let has_untried_peer = lightpush_peers.any(|conn| entry.is_new_to(&conn.peer));
    let may_publish_again = cx.config.relay && entry.has_publishes_left();
    Circumstances {
        is_online: !peers.is_offline(),
        has_store_to_wait_for: known_stores.any(|store| can_tell_more(entry, store)),
        has_untried_route: has_untried_peer || may_publish_again,
        consensus: consensus(peers, entry),
        wants_new_timestamp: wants_new_timestamp(cx, entry),
    }
}

/// A witness can show that a message was relayed. Any other Store can show only that it was not, by
/// lacking it. So once such a Store has the message, it has nothing more to tell.
fn can_tell_more(entry: &Entry, store: &PeerId) -> bool {
    entry.is_witness(store) || entry.evidence.answer_of(store) != Some(Answer::Present)
}

fn are_far_apart(first: &Connection, second: &Connection) -> bool {
    let difference = first.round_trip().abs_diff(second.round_trip());
    let longer = first.round_trip().max(second.round_trip());
    difference > SAME_SITE_DIFFERENCE.max(longer / 4)
}

#[cfg(test)]
mod tests {
    use waku_proto::Status;

    use super::*;
    use crate::ids::SendId;
    use crate::properties::{both, peer};
    use crate::sending::entry::CheckResult;
    use crate::sending::testing::{Fixture, absent_at, accepted_entry, config, send_copy};

    fn chosen(fixture: &Fixture, entry: &Entry) -> Option<PeerId> {
        choose(fixture.cx(), fixture.peers(), entry).map(|conn| conn.peer)
    }

    #[test]
    fn witness_in_another_data_centre_is_asked_before_a_nearer_one() {
        let fixture = Fixture::new(config(), &[10, 12, 80]);
        let mut entry = accepted_entry(peer(1));
        assert_eq!(chosen(&fixture, &entry), Some(peer(3)));

        send_copy(&mut entry, peer(3), Status::Ok);
        assert_eq!(chosen(&fixture, &entry), Some(peer(2)));
    }

    #[test]
    fn second_check_goes_to_another_store() {
        let fixture = Fixture::new(config(), &[10, 40, 80]);
        let mut entry = accepted_entry(peer(1));
        assert_eq!(chosen(&fixture, &entry), Some(peer(2)));

        entry.start_check(SendId(1), peer(2));
        entry.evidence.handle_request_ended(peer(2));

        assert_eq!(chosen(&fixture, &entry), Some(peer(3)));
    }

    #[test]
    fn store_that_had_a_copy_is_asked_only_until_it_has_the_message() {
        let fixture = Fixture::new(config(), &[10]);
        let mut entry = accepted_entry(peer(1));
        assert_eq!(chosen(&fixture, &entry), Some(peer(1)));

        entry.record(CheckResult::Present { store: peer(1), is_far: false });

        assert_eq!(chosen(&fixture, &entry), None);
        assert!(!circumstances(fixture.cx(), fixture.peers(), &entry).has_store_to_wait_for);
    }

    #[test]
    fn second_opinion_on_an_old_message_may_come_from_a_store_that_had_a_copy() {
        let mut fixture = Fixture::new(config(), &[10, 40]);
        let mut entry = accepted_entry(peer(1));
        entry.record(absent_at(peer(2)));
        assert_eq!(chosen(&fixture, &entry), Some(peer(2)));

        fixture.cx_mut().now = both(20);
        assert_eq!(chosen(&fixture, &entry), Some(peer(1)));
    }

    #[test]
    fn message_counts_as_absent_when_two_stores_lack_it() {
        let fixture = Fixture::new(config(), &[10, 40]);
        let mut entry = accepted_entry(peer(1));
        assert_eq!(consensus(fixture.peers(), &entry), StoreConsensus::NotAbsent);

        entry.record(absent_at(peer(2)));
        assert_eq!(consensus(fixture.peers(), &entry), StoreConsensus::NeedsSecondOpinion);

        entry.record(absent_at(peer(1)));
        assert_eq!(consensus(fixture.peers(), &entry), StoreConsensus::Absent);
    }

    #[test]
    fn one_absence_is_outweighed_only_by_a_store_that_works() {
        let mut fixture = Fixture::new(config(), &[10, 40]);
        let mut entry = accepted_entry(peer(1));
        entry.record(CheckResult::Present { store: peer(1), is_far: false });
        entry.record(absent_at(peer(2)));
        assert_eq!(consensus(fixture.peers(), &entry), StoreConsensus::NotAbsent);

        fixture.penalize(peer(1), Service::Store);
        assert_eq!(consensus(fixture.peers(), &entry), StoreConsensus::Absent);
    }
}
