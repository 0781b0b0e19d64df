//! The leaves that several parents share, each against a model.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use fastrand::Rng;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use waku_proto::RequestId;
use waku_proto::store::{Entry, Request, Response};

use super::{hash, secs, seeded, wall};
use crate::backoff::Backoff;
use crate::dedup::Dedup;
use crate::pager::Pager;

const HOUR: u64 = 3600;

/// An honest Store's page, from messages that are named by their hour.
fn page(hours: &BTreeSet<u32>, request: &Request, len: usize) -> (Vec<u32>, Response) {
    let times = request.time_start.unwrap()..=request.time_end.unwrap();
    let mut found: Vec<_> = hours
        .iter()
        .copied()
        .filter(|hour| times.contains(&wall(u64::from(*hour) * HOUR)))
        .collect();
    if !request.forward {
        found.reverse();
    }
    let done = found.iter().position(|hour| Some(hash(*hour)) == request.cursor);
    found.drain(..done.map_or(0, |index| index + 1));
    let cursor = (found.len() > len).then(|| hash(found[len - 1]));
    found.truncate(len);
    let entries = BTreeSet::from_iter(&found).into_iter().map(|hour| Entry::new(hash(*hour), None));
    let response = Response::page(RequestId::default(), entries.collect(), cursor);
    (found, response)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn wait_is_between_half_and_all_of_the_doubled_time(
        seed: u64,
        (first, cap) in (1..10u64, 1..10_000u64),
        resets in vec(prop::bool::weighted(0.05), 0..80),
    ) {
        let (mut backoff, mut rng, mut full) = (Backoff::default(), Rng::with_seed(seed), first);
        for reset in resets {
            if reset {
                backoff.reset();
                full = first;
            }
            full = full.min(cap);
            let wait = backoff.next(&mut rng, secs(first), secs(cap));
            prop_assert!((secs(full) / 2..=secs(full)).contains(&wait));
            full *= 2;
        }
    }

    /// The model remembers every message for ever.
    #[test]
    fn what_dedup_has_forgotten_is_under_its_floor(
        secret: u64,
        capacity in 1..10usize,
        arrivals in vec((0..30u32, 0..3u64), 0..80),
    ) {
        let (mut dedup, mut ever, mut now) = (Dedup::new(secret), BTreeMap::new(), 30);
        for (name, wait) in arrivals {
            now += wait;
            let stamp = wall(name.into());
            let was_held = dedup.get(&hash(name)).is_some();
            prop_assert!(!was_held || ever.contains_key(&name));
            prop_assert_eq!(dedup.insert(hash(name), stamp, wall(now)), !was_held);
            ever.insert(name, stamp);
            while dedup.len() > capacity {
                dedup.evict();
            }

            let held = |name: &u32| dedup.get(&hash(*name));
            prop_assert_eq!(ever.keys().filter_map(held).count(), capacity.min(ever.len()));
            for (name, stamp) in &ever {
                prop_assert!(held(name).map_or(*stamp <= dedup.floor(), |it| it == *stamp));
            }
        }
    }

    /// The Store may change after any page, and with it the cursor's worth.
    #[test]
    fn paging_ends_and_misses_nothing(
        hours in btree_set(0..100u32, 0..40),
        (start, end, forward) in (0..60u32, 40..100u32, any::<bool>()),
        pages in vec((1..6usize, prop::bool::weighted(0.2)), 200),
    ) {
        let stamp = |hour: u32| wall(u64::from(hour) * HOUR);
        let (mut pager, mut seen) = (Pager::new(stamp(start), stamp(end), forward), BTreeSet::new());
        for (len, changes_store) in pages {
            if pager.is_exhausted() {
                break;
            }
            if changes_store {
                pager.resume();
            }
            let request = pager.request(&"shard".parse().unwrap(), Vec::new());
            prop_assert!(request.time_end.unwrap().since(request.time_start.unwrap()) <= secs(24 * HOUR));
            let (found, response) = page(&hours, &request, len);
            prop_assert_eq!(pager.turn(&response), Ok(()));
            pager.settle(found.last().copied().map(stamp));
            seen.extend(found);
        }
        prop_assert!(pager.is_exhausted());
        prop_assert!(seen.iter().eq(hours.iter().filter(|hour| (start..=end).contains(*hour))));
    }
}
