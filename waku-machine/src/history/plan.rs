//! Checks a query, and splits it into subqueries that are within the limits of a Store request.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::store::MAX_TOPICS_PER_QUERY;
use waku_proto::{ContentTopic, PubsubTopic};

use super::hashes::HashLookup;
use super::range::RangeFetch;
use super::scope::Scope;
use super::subquery::{Source, Subquery};
use crate::config::STORE_RETENTION;
use crate::context::Context;
use crate::ids::QueryId;
use crate::pager::Pager;
use crate::query::{MAX_HASHES, MAX_RANGE, MAX_TOPICS, Query, QueryError};
use crate::request::Purpose;

/// A Store request names one shard and at most [`MAX_TOPICS_PER_QUERY`] content topics, so there is
/// one subquery for each such group of the query's topics.
pub(super) fn split(
    cx: &mut Context,
    id: QueryId,
    query: &Query,
) -> Result<Vec<Subquery>, QueryError> {
    if !(1..=MAX_TOPICS).contains(&query.topics.len()) {
        return Err(QueryError::Topics(query.topics.len()));
    }
    let mut subqueries = Vec::new();
    for (shard, topics) in topics_by_shard(cx, query)? {
        for group in Vec::from_iter(topics).chunks(MAX_TOPICS_PER_QUERY) {
            let scope = Scope {
                shard: shard.clone(),
                topics: group.to_vec(),
                only_peer: query.peer,
                purpose: Purpose::History(id, subqueries.len()),
            };
            subqueries.push(Subquery::new(scope, new_source(cx, query)?));
        }
    }
    Ok(subqueries)
}

fn topics_by_shard(
    cx: &Context,
    query: &Query,
) -> Result<BTreeMap<PubsubTopic, BTreeSet<ContentTopic>>, QueryError> {
    let mut by_shard = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in &query.topics {
        let shard = cx.config.network.resolve(query.pubsub_topic.as_ref(), topic)?;
        by_shard.entry(shard).or_default().insert(topic.clone());
    }
    Ok(by_shard)
}

fn new_source(cx: &mut Context, query: &Query) -> Result<Source, QueryError> {
    match &query.hashes {
        Some(hashes) if hashes.len() > MAX_HASHES => Err(QueryError::Hashes(hashes.len())),
        Some(hashes) if query.is_for_presence => {
            Ok(Source::Hashes(HashLookup::for_presence(hashes)))
        }
        Some(hashes) => Ok(Source::Hashes(HashLookup::new(hashes))),
        None => {
            let range = time_range(cx, query)?;
            let fetch = RangeFetch::new(range, query.after, cx.rng.u64(..));
            Ok(Source::Range(Box::new(fetch)))
        }
    }
}

/// The range of timestamps that the query covers, with defaults for the ends that it leaves open.
fn time_range(cx: &Context, query: &Query) -> Result<Pager, QueryError> {
    let end = query.until.unwrap_or(cx.now.wall + cx.config.timestamp_margin());
    let mut default_start = end.min(cx.now.wall) - STORE_RETENTION;
    // A query that goes on from an older bookmark must not skip the time in between.
    if let Some(bookmark) = query.after.filter(|_| !query.newest_first) {
        default_start = default_start.min(bookmark.stamp).max(end - MAX_RANGE);
    }
    let start = query.since.unwrap_or(default_start);
    if start > end {
        return Err(QueryError::Reversed(start.since(end)));
    }
    if end.since(start) > MAX_RANGE {
        return Err(QueryError::Range(end.since(start)));
    }
    let is_forward = !query.newest_first;
    let mut range = Pager::new(start, end, is_forward);
    if query.until.is_none() {
        range = range.open_ended();
        // A Store limits the length of a range only if the request names both of its ends.
        if is_forward {
            range = range.in_one_window();
        }
    }
    Ok(range)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{both, hash, wall};
    use crate::{Bookmark, Config, Network};

    #[test]
    fn query_without_a_start_goes_on_from_a_bookmark_that_is_a_week_old() {
        let a_week_later = both(7 * 24 * 3600);
        let cx = Context::new(Config::new(Network::shard(1, 0)), 1, a_week_later, false);
        let query = Query::new([]).after(Bookmark { stamp: wall(0), hash: hash(1) });

        assert_eq!(time_range(&cx, &query).unwrap().reached(), wall(0));
    }
}
