use super::*;
use crate::Network;
use crate::ids::SendId;
use crate::properties::{at, both, peer, secs, wall};

const OUTLOOK: Outlook = Outlook {
    is_online: true,
    store_may_come: true,
    has_untried_peer: false,
    second_opinion: SecondOpinion::Agreed,
    wants_new_stamp: false,
};

fn config() -> Config {
    Config::new(Network::shard(1, 0))
}

/// A message that was queued at time zero, with five minutes to live.
pub(in crate::sending) fn entry() -> Entry {
    let topic = config().network.pubsub_topics().next().unwrap();
    Entry::new(at(0), &config(), topic, WakuMessage::new("a".parse().unwrap(), ""), secs(300))
}

fn stamped() -> Entry {
    let mut entry = entry();
    entry.apply_stamp(at(0), wall(0));
    entry
}

/// Pushes it to peer 1, which answers with `status`.
fn push(entry: &mut Entry, status: Status, words: &str) -> Next {
    entry.state = State::InFlight;
    entry.handle_transmission(peer(1));
    if status.is_success() {
        return entry.handle_accepted(at(0), &config(), peer(1));
    }
    let failure = PeerFailure::refused(status, Some(words));
    entry.handle_failure(both(0), &config(), &mut Rng::with_seed(1), peer(1), failure, false)
}

fn check(entry: &mut Entry, now: Instant, result: CheckResult, outlook: Outlook) -> Next {
    entry.state = State::check_at(now);
    entry.record(result);
    entry.decide(now, &config(), result, outlook)
}

fn absent() -> CheckResult {
    CheckResult::Absent { store: peer(2), connected_since: at(0) }
}

#[test]
fn rate_limit_is_no_transmission() {
    let mut entry = stamped();
    assert_eq!(push(&mut entry, Status::TooManyRequests, ""), Next::Enter(State::Queued));

    assert!(entry.is_untried() && entry.is_witness(&peer(1)) && entry.needs_stamp(both(5)));
    let stamp = entry.apply_stamp(at(5), wall(5));
    assert_eq!((stamp.hash, entry.restamps_left), (stamp.first_hash, MAX_RESTAMPS));
}

#[test]
fn refusal_for_a_missing_proof_says_so_and_ends_the_retries() {
    let end = |proof: &'static str, status, words| {
        let mut entry = stamped();
        entry.message = entry.message.clone().with_rate_limit_proof(proof);
        (1..10).find_map(|round| match push(&mut entry, status, words) {
            Next::Finish(Outcome::Failed(failure)) => Some((round, failure.cause())),
            _ => None,
        })
    };
    let invalid = |proof| end(proof, Status::InvalidMessage, "RLN validation failed");
    assert_eq!(invalid(""), Some((1, FailureCause::ProofRequired)));
    assert_eq!(invalid("proof"), Some((1, FailureCause::Rejected)));
    assert_eq!(end("", Status::NoProof, ""), Some((3, FailureCause::ProofRequired)));
    assert_eq!(end("", Status::Unavailable, ""), None);
}

#[test]
fn store_hit_confirms_only_what_some_node_did_not_refuse() {
    let hit = |status, is_far, has_untried_peer| {
        let mut entry = stamped();
        push(&mut entry, status, "");
        let outlook = Outlook { has_untried_peer, ..OUTLOOK };
        check(&mut entry, at(1), CheckResult::Present { store: peer(2), is_far }, outlook)
    };
    assert!(matches!(hit(Status::Ok, false, true), Next::Finish(Outcome::Confirmed { .. })));
    assert!(matches!(hit(Status::NoPeers, true, false), Next::Finish(Outcome::Accepted { .. })));
    assert_eq!(hit(Status::NoPeers, true, true), Next::Enter(State::Queued));
    assert_eq!(hit(Status::NoPeers, false, false), Next::Enter(State::Queued));
}

#[test]
fn old_message_that_one_store_lacks_waits_for_a_second_opinion() {
    let after_two_misses = |second_opinion| {
        let mut entry = stamped();
        push(&mut entry, Status::Ok, "");
        let outlook = Outlook { wants_new_stamp: true, second_opinion, ..OUTLOOK };
        check(&mut entry, at(20), absent(), outlook);
        check(&mut entry, at(22), absent(), outlook)
    };
    assert_eq!(after_two_misses(SecondOpinion::Agreed), Next::Enter(State::Queued));
    assert_eq!(
        after_two_misses(SecondOpinion::Outstanding),
        Next::Enter(State::check_from(at(22)))
    );
}

#[test]
fn miss_that_was_asked_for_before_the_last_copy_does_not_count() {
    let mut entry = stamped();
    push(&mut entry, Status::Unavailable, "");
    let checked = entry.start_check(SendId(1), peer(2)).unwrap();
    push(&mut entry, Status::Ok, "");
    entry.state = State::check_at(at(1));

    assert!(!entry.is_answered_by(&checked, absent()));
    assert!(entry.is_answered_by(&checked, CheckResult::Present { store: peer(2), is_far: true }));
}

#[test]
fn published_message_waits_for_a_store_as_long_as_it_lives() {
    for is_published in [false, true] {
        let mut entry = stamped();
        if is_published {
            entry.handle_publish(at(0));
            entry.handle_published(both(0), &config(), &mut Rng::with_seed(1), true);
        } else {
            push(&mut entry, Status::Ok, "");
        }
        check(&mut entry, at(1), CheckResult::NoStore, OUTLOOK);
        let next = check(&mut entry, at(200), CheckResult::NoStore, OUTLOOK);
        assert_eq!(matches!(next, Next::Enter(_)), is_published);
    }
}
