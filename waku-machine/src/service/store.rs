//! Store's service side: which page answers a query.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use waku_proto::store::{Entry, MAX_PAGE_LEN, MAX_TOPICS_PER_QUERY, Request, Response};
use waku_proto::{Bytes, MessageHash, RequestId, Status, Timestamp, Wire};

use super::archive::{Archive, Key, Relayed};

/// nwaku's.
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
        return Ok(fill(request, archive.range(first..=last)));
    }
    let found = request.hashes.iter().filter_map(|hash| archive.get(*hash));
    let found: BTreeMap<_, _> = found.filter(|(key, _)| (first..=last).contains(key)).collect();
    Ok(fill(request, found.into_iter()))
}

/// Takes a page from one end of `candidates`, which are oldest first.
fn fill<'a>(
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
    let (mut entries, mut bytes, mut cursor) = (Vec::<Entry>::new(), 0, None);
    for ((_, hash), Relayed { topic, message, size }) in matches {
        bytes += if request.include_data { *size } else { 0 };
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
