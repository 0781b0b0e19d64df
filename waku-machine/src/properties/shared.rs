//! Property tests of the small machines that several parts share: `backoff`, `dedup` and `pager`.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use fastrand::Rng;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use waku_proto::store::{Entry, Request, Response};
use waku_proto::{RequestId, Timestamp};

use super::{hash, secs, seeded, wall};
use crate::backoff::Backoff;
use crate::dedup::Dedup;
use crate::pager::Pager;

const SECONDS_PER_HOUR: u64 = 3600;

fn timestamp_of(hour: u32) -> Timestamp {
    wall(u64::from(hour) * SECONDS_PER_HOUR)
}

/// An honest Store's answer to one request. Its messages are named by the hour of their timestamp.
struct Page {
    /// The messages on the page, in the direction of reading.
    hours: Vec<u32>,
    response: Response,
}

/// The page of up to `page_len` messages with which a Store that holds `stored` answers `request`.
fn answer(stored: &BTreeSet<u32>, request: &Request, page_len: usize) -> Page {
    let range = request.time_start.unwrap()..=request.time_end.unwrap();
    let mut hours: Vec<u32> =
        stored.iter().copied().filter(|hour| range.contains(&timestamp_of(*hour))).collect();
    if !request.forward {
        hours.reverse();
    }
    if let Some(index) = hours.iter().position(|hour| Some(hash(*hour)) == request.cursor) {
        hours.drain(..=index);
    }
    let has_more = hours.len() > page_len;
    hours.truncate(page_len);
    let cursor = if has_more { hours.last().copied().map(hash) } else { None };

    let ascending: BTreeSet<u32> = hours.iter().copied().collect();
    let entries = ascending.into_iter().map(|hour| Entry::new(hash(hour), None)).collect();
    Page { hours, response: Response::page(RequestId::default(), entries, cursor) }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn backoff_waits_between_half_and_all_of_the_doubled_time(
        seed: u64,
        first in 1..10u64,
        cap in 1..10_000u64,
        resets in vec(prop::bool::weighted(0.05), 0..80),
    ) {
        let mut backoff = Backoff::default();
        let mut rng = Rng::with_seed(seed);
        let mut full_wait = first;
        for is_reset in resets {
            if is_reset {
                backoff.reset();
                full_wait = first;
            }
            full_wait = full_wait.min(cap);
            let wait = backoff.next(&mut rng, secs(first), secs(cap));
            prop_assert!((secs(full_wait) / 2..=secs(full_wait)).contains(&wait));
            full_wait *= 2;
        }
    }

    /// The model remembers every message for ever. A message is named by the second of its
    /// timestamp.
    #[test]
    fn what_dedup_has_forgotten_is_under_its_floor(
        secret: u64,
        capacity in 1..10usize,
        arrivals in vec((0..30u32, 0..3u64), 0..80),
    ) {
        let mut dedup = Dedup::new(secret);
        let mut model = BTreeMap::new();
        let mut now = 30;
        for (name, seconds_later) in arrivals {
            now += seconds_later;
            let timestamp = wall(name.into());
            let was_remembered = dedup.get(&hash(name)).is_some();
            if was_remembered {
                prop_assert!(model.contains_key(&name));
            }
            let is_new = dedup.insert(hash(name), timestamp, wall(now));
            prop_assert_eq!(is_new, !was_remembered);
            model.insert(name, timestamp);
            while dedup.len() > capacity {
                dedup.evict();
            }

            let remembered = model.keys().filter(|name| dedup.get(&hash(**name)).is_some()).count();
            prop_assert_eq!(remembered, capacity.min(model.len()));
            for (&name, &timestamp) in &model {
                match dedup.get(&hash(name)) {
                    Some(remembered) => prop_assert_eq!(remembered, timestamp),
                    None => prop_assert!(timestamp <= dedup.floor()),
                }
            }
        }
    }

    /// Each page has a length of its own. Before any page the reader may change to another Store
    /// with the same messages, at which the cursor is no good.
    #[test]
    fn paging_ends_and_misses_nothing(
        stored in btree_set(0..100u32, 0..40),
        earliest in 0..60u32,
        latest in 40..100u32,
        is_forward: bool,
        pages in vec((1..6usize, prop::bool::weighted(0.2)), 200),
    ) {
        let mut pager = Pager::new(timestamp_of(earliest), timestamp_of(latest), is_forward);
        let mut seen = BTreeSet::new();
        for (page_len, changes_store) in pages {
            if pager.is_exhausted() {
                break;
            }
            if changes_store {
                pager.restart_by_time();
            }
            let request = pager.request(&"shard".parse().unwrap(), Vec::new());
            let window = request.time_end.unwrap().since(request.time_start.unwrap());
            prop_assert!(window <= secs(24 * SECONDS_PER_HOUR));

            let page = answer(&stored, &request, page_len);
            prop_assert_eq!(pager.handle_page(&page.response), Ok(()));
            pager.finish_page(page.hours.last().copied().map(timestamp_of));
            seen.extend(page.hours);
        }

        prop_assert!(pager.is_exhausted());
        let in_range = stored.iter().filter(|hour| (earliest..=latest).contains(*hour));
        prop_assert!(seen.iter().eq(in_range));
    }
}
