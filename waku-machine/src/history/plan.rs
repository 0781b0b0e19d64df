//! Cuts a query into parts that are within a Store's limits.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::store::MAX_TOPICS_PER_QUERY;

use super::hashes::HashLookup;
use super::join::Join;
use super::part::{Part, Source};
use super::scope::Scope;
use crate::config::STORE_RETENTION;
use crate::context::Context;
use crate::ids::QueryId;
use crate::pager::Pager;
use crate::query::{MAX_HASHES, MAX_RANGE, MAX_TOPICS, Query, QueryError};
use crate::request::Purpose;

pub(super) fn split(cx: &mut Context, id: QueryId, query: &Query) -> Result<Vec<Part>, QueryError> {
    if !(1..=MAX_TOPICS).contains(&query.topics.len()) {
        return Err(QueryError::Topics(query.topics.len()));
    }
    let mut shards = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in &query.topics {
        let shard = cx.config.network.resolve(query.pubsub_topic.as_ref(), topic)?;
        shards.entry(shard).or_default().insert(topic.clone());
    }
    let mut parts = Vec::new();
    for (shard, topics) in shards {
        for topics in Vec::from_iter(topics).chunks(MAX_TOPICS_PER_QUERY) {
            let scope = Scope {
                shard: shard.clone(),
                topics: topics.into(),
                only_peer: query.peer,
                purpose: Purpose::History(id, parts.len()),
            };
            parts.push(Part::new(scope, source(cx, query)?));
        }
    }
    Ok(parts)
}

fn source(cx: &mut Context, query: &Query) -> Result<Source, QueryError> {
    if let Some(hashes) = &query.hashes {
        if hashes.len() > MAX_HASHES {
            return Err(QueryError::Hashes(hashes.len()));
        }
        return Ok(Source::Hashes(HashLookup::new(hashes)));
    }
    let end = query.until.unwrap_or(cx.now.wall + cx.config.timestamp_margin());
    let start = query.since.unwrap_or(end.min(cx.now.wall) - STORE_RETENTION);
    if start > end {
        return Err(QueryError::Reversed(start.since(end)));
    }
    if end.since(start) > MAX_RANGE {
        return Err(QueryError::Range(end.since(start)));
    }
    let mut range = Pager::new(start, end, !query.newest_first);
    if query.until.is_none() {
        range = range.open_ended();
        // A Store limits the length of a range only if the request names both ends.
        if !query.newest_first {
            range = range.in_one_query();
        }
    }
    Ok(Source::Range(Join::new(range, query.after, cx.rng.u64(..)).into()))
}
