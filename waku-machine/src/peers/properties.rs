//! The leaves of [`Peers`](super::Peers), each against a model.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::{option, sample};
use waku_proto::metadata::Metadata;
use waku_proto::{PeerAddress, Shard};

use super::book::{Absence, AddressBook};
use super::liveness::{Liveness, RoundTrip, Verdict};
use super::metadata::{Handshake, Shards};
use super::pool::{Candidate, Pool};
use super::standing::{Rank, Standing};
use crate::boundary::ConnectionId;
use crate::health::{Gauge, Health};
use crate::peer_info::PeerFailure;
use crate::properties::{at, peer, secs, seeded};

proptest! {
    #![proptest_config(seeded())]

    /// The model is the set of peers that are out for a dial.
    #[test]
    fn book_offers_each_peer_once_at_a_time_and_forgets_none(
        seed: u64,
        steps in vec(
            (0..4u8, 0..5u16, sample::select(&[Absence::Failed, Absence::Surplus, Absence::OtherCluster])),
            0..60,
        ),
    ) {
        let (mut book, mut rng, mut now) = (AddressBook::default(), Rng::with_seed(seed), at(0));
        let (mut known, mut out) = (BTreeSet::new(), BTreeSet::new());
        for (action, who, absence) in steps {
            match action {
                0 => {
                    book.insert(now, PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer(who)));
                    known.insert(peer(who));
                }
                1 if out.remove(&peer(who)) => book.release(now, &mut rng, peer(who), absence, None),
                2 => book.hurry(now, absence),
                _ => if let Some(due) = book.poll_timeout() {
                    prop_assert!(due <= now + secs(6 * 3600));
                    prop_assert!(due <= now || book.take_due(now).is_none());
                    now = now.max(due);
                    prop_assert!(out.insert(book.take_due(now).unwrap().0.peer()));
                },
            }
            prop_assert_eq!(book.poll_timeout().is_none(), known == out);
        }
    }

    /// The model counts the seconds since the last traffic. A ping may take 2.
    #[test]
    fn silence_brings_three_pings_and_then_death(silences in vec(1..20u64, 0..10)) {
        let (mut liveness, mut now) = (Liveness::Heard { at: at(0) }, 0);
        for silence in silences {
            for quiet_for in 1..=silence.min(16) {
                now += 1;
                let due = match quiet_for {
                    10 | 12 | 14 => Some(Verdict::Ping),
                    16 => Some(Verdict::Dead),
                    _ => None,
                };
                prop_assert_eq!(liveness.poll_timeout() <= at(now), due.is_some());
                prop_assert_eq!(liveness.handle_timeout(at(now), secs(2), false), due);
            }
            prop_assert_eq!(liveness.handle_traffic(at(now)).is_some(), silence >= 10);
        }
    }

    #[test]
    fn round_trip_stays_among_its_samples(samples in vec(1..4000u64, 1..30)) {
        let samples: Vec<_> = samples.into_iter().map(Duration::from_millis).collect();
        let mut estimate = RoundTrip::new(samples[0]);
        samples.iter().for_each(|sample| estimate.update(*sample));
        prop_assert!(samples.iter().any(|sample| *sample <= estimate.smoothed()));
        prop_assert!(samples.iter().any(|sample| *sample >= estimate.smoothed()));
        prop_assert!(estimate.upper_bound() >= *samples.last().unwrap());
    }

    #[test]
    fn peer_carries_exactly_the_shards_that_it_lists(listed in vec(0..8u16, 0..8), wanted in 0..8u16) {
        let shards = Shards::read(&Metadata::new(5, listed.clone()), 5).unwrap();
        prop_assert_eq!(shards.carry(&Shard::new(5, wanted).unwrap().into()), listed.contains(&wanted));
    }

    #[test]
    fn metadata_is_asked_for_once(steps in vec((0..2u64, any::<bool>()), 1..10)) {
        let (mut handshake, mut now, mut asked) = (Handshake::new(at(0)), 0, false);
        for (wait, in_a_hurry) in steps {
            now += wait;
            let due = !asked && (in_a_hurry || now > 0);
            prop_assert_eq!(handshake.should_ask(at(now), in_a_hurry), due);
            asked |= due;
            prop_assert_eq!(handshake.poll_timeout().is_none(), asked);
        }
    }

    #[test]
    fn pool_is_full_prefers_working_peers_and_comes_to_rest(
        size in 1..4usize,
        rounds in vec(vec(option::of((any::<bool>(), 0..2u32, 1..300u64, any::<bool>())), 6), 1..8),
    ) {
        let mut pool = Pool::default();
        for round in rounds {
            let candidate = |(number, traits): (u64, Option<(bool, u32, u64, bool)>)| {
                let (is_penalized, strikes, millis, is_settled) = traits?;
                let rank = Rank { penalized_at: is_penalized.then_some(at(number)), strikes, ..Rank::default() };
                let (id, round_trip) = (ConnectionId::outbound(number), Duration::from_millis(millis));
                Some(Candidate { id, rank, round_trip, is_settled })
            };
            let candidates: Vec<_> = (0..).zip(round).filter_map(candidate).collect();
            pool.update(size, candidates.clone());

            let members = || candidates.iter().filter(|it| pool.members().contains(&it.id));
            let works = |it: &&Candidate| it.rank.penalized_at.is_none();
            prop_assert_eq!(members().count(), pool.members().len());
            prop_assert_eq!(members().count(), size.min(candidates.len()));
            prop_assert_eq!(members().filter(works).count(), size.min(candidates.iter().filter(works).count()));
            prop_assert!((0..=size).any(|_| pool.update(size, candidates.clone()) == 0));
        }
    }

    #[test]
    fn no_bench_outlasts_five_minutes_and_no_strike_fifteen(
        steps in vec((0..200u64, any::<bool>()), 1..30),
    ) {
        let (mut standing, mut now) = (Standing::default(), 0);
        for (wait, fails) in steps {
            now += wait;
            let before = standing.rank(at(now));
            if fails {
                prop_assert_eq!(standing.blame(at(now), PeerFailure::TimedOut), before.penalized_at.is_none());
            } else {
                standing.handle_success(at(now));
            }
            prop_assert_eq!(standing.rank(at(now)).penalized_at.is_some(), fails);
            prop_assert_eq!(standing.rank(at(now + 300)).penalized_at, None);
            prop_assert_eq!(standing.rank(at(now + 900)), Rank::default());
        }
    }

    /// The model is the whole history of the number of working peers.
    #[test]
    fn reported_health_is_never_worse_than_the_truth_nor_better_for_long(
        steps in vec((1..700u64, 0..3usize), 1..30),
    ) {
        let config = crate::Config::new(crate::Network::shard(1, 0));
let with = |peers| Health::new(&config, |_| peers);
        let (mut gauge, mut now, mut history) = (Gauge::new(with(0)), at(0), BTreeMap::new());
        for (millis, peers) in steps {
            now = now + Duration::from_millis(millis);
            history.insert(now, with(peers));
            let before = gauge.reported();
            prop_assert_eq!(gauge.update(now, with(peers)), gauge.reported() != before);

            let reported = gauge.reported();
            prop_assert!(reported.level() >= with(peers).level());
            let mut lately = history.iter().filter(|(then, _)| now.since(**then) < secs(2));
            prop_assert!(lately.any(|(_, health)| *health == reported));
            prop_assert_eq!(gauge.poll_timeout().is_none(), reported == with(peers));
        }
    }
}
