//! Checks the small machines of [`Peers`](super::Peers) on random inputs, each against a model.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::{option, sample};
use waku_proto::metadata::Metadata;
use waku_proto::{PeerAddress, PeerId, Shard};

use super::book::{AddressBook, WaitReason};
use super::liveness::{Liveness, RoundTrip, Verdict};
use super::metadata::RelayedShards;
use super::pool::{Candidate, Pool};
use super::reputation::{Rank, Reputation};
use super::tier::Tier;
use crate::boundary::ConnectionId;
use crate::health::{Health, HealthReporter};
use crate::peer_info::PeerFailure;
use crate::properties::{at, peer, secs, seeded};
use crate::upkeep::Upkeep;
use crate::{Config, Network};

/// Something that can happen to the user's own peers in the address book.
#[derive(Clone, Copy, Debug)]
enum BookStep {
    Insert(PeerId),
    /// The peer's connection ends, if it has one.
    Disconnect(PeerId, WaitReason),
    BringForward(WaitReason),
    /// Time passes until the next peer is due, and that is dialled.
    DialNext,
}

fn book_step() -> impl Strategy<Value = BookStep> {
    let any_peer = || (0..5u16).prop_map(peer);
    let any_reason =
        || sample::select(&[WaitReason::Retry, WaitReason::Surplus, WaitReason::OtherCluster]);
    prop_oneof![
        any_peer().prop_map(BookStep::Insert),
        (any_peer(), any_reason()).prop_map(|(peer, reason)| BookStep::Disconnect(peer, reason)),
        any_reason().prop_map(BookStep::BringForward),
        Just(BookStep::DialNext),
    ]
}

prop_compose! {
    fn candidate(number: u64)(
        is_penalized in any::<bool>(),
        failures in 0..2u32,
        round_trip_millis in 1..300u64,
        may_replace_working_member in any::<bool>(),
    ) -> Candidate {
        Candidate {
            id: ConnectionId::outbound(number),
            rank: Rank { penalized_at: is_penalized.then_some(at(number)), failures },
            tier: Tier::Own,
            round_trip: Duration::from_millis(round_trip_millis),
            may_replace_working_member,
            may_replace_farther_member: true,
        }
    }
}

/// Any of six connections.
fn candidates() -> impl Strategy<Value = Vec<Candidate>> {
    let slots: Vec<_> = (0..6).map(|number| option::of(candidate(number))).collect();
    slots.prop_map(|slots| slots.into_iter().flatten().collect())
}

proptest! {
    #![proptest_config(seeded())]

    /// The model is the set of peers that have been dialled and have not disconnected since.
    #[test]
    fn book_has_each_peer_dialled_once_at_a_time_and_forgets_none(
        seed: u64,
        steps in vec(book_step(), 0..60),
    ) {
        let mut book = AddressBook::default();
        let mut rng = Rng::with_seed(seed);
        let mut now = at(0);
        let mut inserted = BTreeSet::new();
        let mut dialled = BTreeSet::new();
        for step in steps {
            match step {
                BookStep::Insert(peer) => {
                    book.insert_own(now, PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer));
                    inserted.insert(peer);
                }
                BookStep::Disconnect(peer, reason) => {
                    let was_dialled = dialled.remove(&peer);
                    if was_dialled {
                        book.schedule_redial(now, &mut rng, peer, reason, None);
                    }
                }
                BookStep::BringForward(reason) => book.bring_forward(reason, now),
                BookStep::DialNext => {
                    if let Some(due) = book.next_own_dial() {
                        prop_assert!(due <= now + secs(6 * 3600));
                        prop_assert_eq!(book.due_own_peer(now).is_some(), due <= now);
                        now = now.max(due);
                        let peer = book.due_own_peer(now).unwrap();
                        book.begin_dial(now, peer);
                        let was_idle = dialled.insert(peer);
                        prop_assert!(was_idle);
                    }
                }
            }
            prop_assert_eq!(book.next_own_dial().is_none(), inserted == dialled);
        }
    }

    /// The model counts the seconds since the last traffic. A ping may take two seconds.
    #[test]
    fn silence_brings_three_pings_and_then_death(silences in vec(1..20u64, 0..10)) {
        let mut liveness = Liveness::heard(at(0), Upkeep::Prompt);
        let mut now = at(0);
        for silence in silences {
            for quiet_for in 1..=silence.min(16) {
                now = now + secs(1);
                let expected = match quiet_for {
                    10 | 12 | 14 => Some(Verdict::Ping),
                    16 => Some(Verdict::Dead),
                    _ => None,
                };
                let is_due = liveness.poll_timeout() <= now;
                prop_assert_eq!(is_due, expected.is_some());
                if is_due {
                    prop_assert_eq!(liveness.handle_timeout(now, secs(2)), expected);
                }
            }
            let has_ended_a_probe = liveness.handle_traffic(now, Upkeep::Prompt).is_some();
            prop_assert_eq!(has_ended_a_probe, silence >= 10);
        }
    }

    #[test]
    fn round_trip_stays_among_its_samples(samples in vec(1..4000u64, 1..30)) {
        let samples: Vec<_> = samples.into_iter().map(Duration::from_millis).collect();
        let mut estimate = RoundTrip::new(samples[0]);
        for sample in &samples {
            estimate.update(*sample);
        }
        prop_assert!(samples.iter().any(|sample| *sample <= estimate.smoothed()));
        prop_assert!(samples.iter().any(|sample| *sample >= estimate.smoothed()));
        prop_assert!(estimate.upper_bound() >= *samples.last().unwrap());
    }

    #[test]
    fn peer_covers_exactly_the_shards_that_it_lists(
        listed in vec(0..8u16, 0..8),
        wanted in 0..8u16,
    ) {
        let shards = RelayedShards::read(&Metadata::new(5, listed.clone()), 5).unwrap();
        let topic = Shard::new(5, wanted).unwrap().into();
        prop_assert_eq!(shards.cover(&topic), listed.contains(&wanted));
    }

    #[test]
    fn pool_is_full_prefers_working_peers_and_comes_to_rest(
        size in 1..4usize,
        rounds in vec(candidates(), 1..8),
    ) {
        let is_working = |candidate: &&Candidate| !candidate.rank.is_penalized();
        let mut pool = Pool::default();
        for candidates in rounds {
            pool.update(size, candidates.clone());

            let members = candidates.iter().filter(|it| pool.members().contains(&it.id));
            prop_assert_eq!(members.clone().count(), pool.members().len());
            prop_assert_eq!(members.clone().count(), size.min(candidates.len()));
            let working_candidates = candidates.iter().filter(is_working).count();
            prop_assert_eq!(members.filter(is_working).count(), size.min(working_candidates));

            let comes_to_rest = (0..=size).any(|_| pool.update(size, candidates.clone()) == 0);
            prop_assert!(comes_to_rest);
        }
    }

    #[test]
    fn no_penalty_outlasts_five_minutes_and_no_failure_is_remembered_for_fifteen(
        steps in vec((0..200u64, any::<bool>()), 1..30),
    ) {
        let mut reputation = Reputation::default();
        let mut now = at(0);
        for (wait, fails) in steps {
            now = now + secs(wait);
            if fails {
                let was_penalized = reputation.rank(now).is_penalized();
                let is_new_failure = reputation.handle_failure(now, PeerFailure::TimedOut);
                prop_assert_eq!(is_new_failure, !was_penalized);
            } else {
                reputation.handle_success(now);
            }
            prop_assert_eq!(reputation.rank(now).is_penalized(), fails);
            prop_assert!(!reputation.rank(now + secs(300)).is_penalized());
            prop_assert_eq!(reputation.rank(now + secs(900)), Rank::default());
        }
    }

    /// The model is the whole history of the true health.
    #[test]
    fn reported_health_is_never_worse_than_the_truth_nor_better_for_long(
        steps in vec((1..700u64, 0..3usize), 1..30),
    ) {
        let config = Config::new(Network::shard(1, 0));
        let health_with = |peers| Health::new(&config, |_| peers);
        let mut reporter = HealthReporter::new(health_with(0));
        let mut now = at(0);
        let mut history = BTreeMap::new();
        for (millis, peers) in steps {
            now = now + Duration::from_millis(millis);
            let truth = health_with(peers);
            history.insert(now, truth);
            let before = reporter.reported();
            let has_changed = reporter.update(now, truth);

            let reported = reporter.reported();
            prop_assert_eq!(has_changed, reported != before);
            prop_assert!(reported.level() >= truth.level());
            let mut lately = history.iter().filter(|(then, _)| now.since(**then) < secs(2));
            prop_assert!(lately.any(|(_, health)| *health == reported));
            prop_assert_eq!(reporter.poll_timeout().is_none(), reported == truth);
        }
    }
}
