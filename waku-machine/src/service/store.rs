//! Store's service side: which page answers a query.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use waku_proto::store::{Entry, MAX_PAGE_LEN, MAX_TOPICS_PER_QUERY, Request, Response};
use waku_proto::{Bytes, MessageHash, RequestId, Status, Timestamp, Wire};

use super::archive::{Archive, Key, Relayed};

/// The length of a page if the query gives none. It is the same as in nwaku.
const DEFAULT_PAGE_LEN: usize = 20;
/// Room for a full page of 150 KiB messages, within the 16 MiB that clients read.
const MAX_PAGE_BYTES: usize = 15 << 20;

pub(super) fn answer(archive: &Archive, frame: Bytes) -> Response {
    let refused = |status, why| Response::refused(RequestId::default(), status, why);
    match Request::decode(frame).map(|request| page(archive, &request)) {
        Ok(Ok(page)) => page,
        Ok(Err(why)) => {
            refused(Status::ArchiveError, format!("BAD_RESPONSE: archive error: {why}"))
        }
        Err(error) => refused(Status::BadRequest, format!("decoding rpc failed: {error}")),
    }
}

pub(super) fn too_many_requests() -> Response {
    Response::refused(RequestId::new("N/A"), Status::TooManyRequests, "TOO_MANY_REQUESTS")
}

fn page(archive: &Archive, request: &Request) -> Result<Response, &'static str> {
    // Both ends are inclusive, as in nwaku.
    let mut first =
        (request.time_start.unwrap_or(Timestamp::MIN), MessageHash::from_bytes([0; 32]));
    let mut last = (request.time_end.unwrap_or(Timestamp::MAX), MessageHash::from_bytes([255; 32]));
    if let Some(cursor) = request.cursor {
        // nwaku checks this only from the second page on.
        if request.content_topics.len() > MAX_TOPICS_PER_QUERY {
            return Err("INVALID_QUERY: too many content topics");
        }
        let (&key, _) = archive.get(cursor).ok_or("DRIVER_ERROR: cursor not found")?;
        if request.forward {
            first = first.max(key);
        } else {
            last = last.min(key);
        }
    }
    if request.hashes.is_empty() {
        return Ok(take_page(request, archive.range(first..=last)));
    }
    let found = request.hashes.iter().filter_map(|hash| archive.get(*hash));
    let found: BTreeMap<_, _> = found.filter(|(key, _)| (first..=last).contains(key)).collect();
    Ok(take_page(request, found.into_iter()))
}

/// Takes a page from one end of `candidates`, which are oldest first.
fn take_page<'a>(
    request: &Request,
    mut candidates: impl DoubleEndedIterator<Item = (&'a Key, &'a Relayed)>,
) -> Response {
    let limit = match request.limit {
        None | Some(0) => DEFAULT_PAGE_LEN,
        Some(limit) => limit.min(MAX_PAGE_LEN as u64) as usize,
    };
    let next = || if request.forward { candidates.next() } else { candidates.next_back() };
    let matches = core::iter::from_fn(next).filter(|((_, hash), stored)| {
        let topics = &request.content_topics;
        request.cursor != Some(*hash)
            && request.pubsub_topic.as_ref().is_none_or(|topic| *topic == stored.topic)
            && (topics.is_empty() || topics.contains(stored.message.content_topic()))
    });
    let mut entries = Vec::<Entry>::new();
    let mut bytes = 0;
    let mut cursor = None;
    for ((_, hash), Relayed { topic, message, size }) in matches {
        if request.include_data {
            bytes += size;
        }
        if entries.len() == limit || bytes > MAX_PAGE_BYTES {
            cursor = entries.last().map(|entry| entry.hash);
            break;
        }
        let data = request.include_data.then(|| (topic.clone(), message.clone()));
        entries.push(Entry::new(*hash, data));
    }
    if !request.forward {
        entries.reverse();
    }
    Response::page(request.id.clone(), entries, cursor)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{hash, secs, seeded};
    use crate::service::archive::tests::{relayed, wall};

    /// Each message is named by its position.
    fn archive(messages: impl IntoIterator<Item = Relayed>) -> Archive {
        let mut archive = Archive::new(usize::MAX, usize::MAX, secs(3600));
        for (name, message) in (0..).zip(messages) {
            archive.insert(wall(0), hash(name), message);
        }
        archive
    }

    #[test]
    fn page_is_20_by_default_and_at_most_100_or_15_mib() {
        let archive = archive((0..150).map(|_| relayed("t", 0, 1 << 20)));
        let len = |limit, include_data| {
            let mut request = Request::default();
            request.limit = limit;
            request.include_data = include_data;
            let page = page(&archive, &request).unwrap();
            assert!(page.cursor.is_some());
            page.entries.len()
        };
        assert_eq!([None, Some(0), Some(101)].map(|limit| len(limit, false)), [20, 20, 100]);
        assert_eq!(len(Some(100), true), 15);
    }

    #[test]
    fn too_many_topics_are_refused_only_with_a_cursor() {
        let archive = archive([relayed("t", 0, 1)]);
        let mut request = Request::default();
        request.content_topics = alloc::vec!["t".parse().unwrap(); 11];
        assert!(page(&archive, &request).is_ok());
        request.cursor = Some(hash(0));
        assert!(page(&archive, &request).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model filters and sorts everything, and knows nothing of pages.
        #[test]
        fn pages_join_up_to_exactly_the_matches(
            messages in vec((0..8i64, "[ab]"), 0..25),
            (start, end) in (option::of(0..5i64), option::of(3..8i64)),
            topic in option::of("[ab]"),
            names in option::weighted(0.3, vec(0..30u32, 1..12)),
            (forward, limit) in (any::<bool>(), 1..5usize),
        ) {
            let stored = messages.iter().map(|(timestamp, topic)| relayed(topic, *timestamp, 1));
            let archive = archive(stored);
            let matches = (0..).zip(&messages).filter(|(name, (timestamp, its_topic))| {
                (start.unwrap_or(0)..=end.unwrap_or(8)).contains(timestamp)
                    && topic.as_ref().is_none_or(|topic| topic == its_topic)
                    && names.as_ref().is_none_or(|names| names.contains(name))
            });
            let mut expected: Vec<_> =
                matches.map(|(name, (timestamp, _))| (timestamp, hash(name))).collect();
            expected.sort_unstable();

            let mut request = Request::default();
            request.time_start = start.map(wall);
            request.time_end = end.map(wall);
            request.content_topics.extend(topic.map(|topic| topic.parse().unwrap()));
            request.hashes.extend(names.into_iter().flatten().map(hash));
            request.forward = forward;
            request.limit = Some(limit as u64);
            loop {
                let Response { entries, cursor, .. } = page(&archive, &request).unwrap();
                let len = limit.min(expected.len());
                let from = if forward { 0 } else { expected.len() - len };
                let due = expected.drain(from..from + len).map(|(_, hash)| hash);
                prop_assert!(entries.iter().map(|entry| entry.hash).eq(due));
                prop_assert_eq!(cursor.is_none(), expected.is_empty());
                request.cursor = cursor;
                if cursor.is_none() {
                    break;
                }
            }
        }
    }
}
