//! Answers the application's queries for stored messages, a page at a time and only when polled.

mod part;
mod query;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;

use waku_proto::store::{self, MAX_TOPICS_PER_QUERY};
use waku_proto::{PeerId, PubsubTopic, Timestamp};

use self::part::{Part, Source};
pub use self::query::{Bookmark, Query, QueryError, QueryId};
use self::query::{MAX_HASHES, MAX_QUERIES, MAX_RANGE, MAX_TOPICS};
use crate::backoff::Backoff;
use crate::config::STORE_RETENTION;
use crate::context::{Alarm, Context, Purpose, Quota, Reply};
use crate::dedup::Dedup;
use crate::item::{Gap, Item};
use crate::notification::Notification;
use crate::pager::{Pager, bodies_per_page};
use crate::peers::{Link, Peers, Service};
use crate::time::Instant;

/// How long a query waits for any Store to answer, before the rest is reported as a gap.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// Shorter pages would take too many to get past messages with equal stamps.
const MIN_PAGE_LEN: usize = 20;
/// How many messages back a copy under a new stamp is recognised.
const COPY_MEMORY: usize = 4096;

/// A part, and how its requests are going.
#[derive(Debug)]
struct Fetch {
    part: Part,
    is_in_flight: bool,
    /// Set while the application waits for this part.
    give_up_at: Option<Instant>,
    retry_at: Instant,
    backoff: Backoff,
}

#[derive(Debug)]
struct Run {
    fetches: Vec<Fetch>,
    newest_first: bool,
    remaining: u64,
    peer: Option<PeerId>,
    gaps: VecDeque<Gap>,
    /// The latest messages, in the order that `taken` counts.
    delivered: Dedup,
    taken: i64,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    runs: BTreeMap<QueryId, Run>,
    last_id: u64,
    pub(crate) alarm: Alarm,
}

impl History {
    pub(crate) fn start(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        query: Query,
    ) -> Result<QueryId, QueryError> {
        if self.runs.len() == MAX_QUERIES {
            return Err(QueryError::TooMany);
        }
        if let Some(peer) = query.peer.filter(|peer| !peers.knows(peer)) {
            return Err(QueryError::UnknownPeer(peer));
        }
        let fetch = |part| Fetch {
            part,
            is_in_flight: false,
            give_up_at: None,
            retry_at: cx.now.mono,
            backoff: Backoff::default(),
        };
        let run = Run {
            fetches: split(cx, &query)?.into_iter().map(fetch).collect(),
            newest_first: query.newest_first,
            remaining: query.limit.unwrap_or(u64::MAX),
            peer: query.peer,
            gaps: VecDeque::new(),
            taken: 0,
            delivered: Dedup::new(cx.rng.u64(..)),
        };
        self.last_id += 1;
        self.runs.insert(QueryId(self.last_id), run);
        Ok(QueryId(self.last_id))
    }

    pub(crate) fn cancel(&mut self, cx: &mut Context, id: QueryId) {
        self.runs.remove(&id);
        cx.notifications.withdraw(&Notification::HistoryReadable(id));
    }

    pub(crate) fn poll(
        &mut self,
        cx: &mut Context,
        own: &Dedup,
        id: QueryId,
    ) -> Poll<Option<Item>> {
        let Some(run) = self.runs.get_mut(&id) else { return Poll::Ready(None) };
        while run.remaining > 0 {
            if let Some(gap) = run.gaps.pop_front() {
                return Poll::Ready(Some(Item::Gap(gap)));
            }
            // The next message in order could be in any part, so each must have one or be done.
            if run.fetches.iter().any(|fetch| fetch.part.is_starved()) {
                for fetch in run.fetches.iter_mut().filter(|fetch| fetch.part.is_starved()) {
                    fetch.give_up_at.get_or_insert(cx.now.mono + PATIENCE);
                }
                self.alarm.ring();
                return Poll::Pending;
            }
            let buffers =
                run.fetches.iter_mut().map(|it| &mut it.part.buffer).filter(|it| !it.is_empty());
            let place = |buffer: &&mut VecDeque<(Bookmark, _)>| buffer[0].0;
            let next = if run.newest_first {
                buffers.max_by_key(place)
            } else {
                buffers.min_by_key(place)
            };
            let Some((_, mut received)) = next.and_then(|buffer| buffer.pop_front()) else { break };

            run.taken += 1;
            let order = Timestamp::from_nanos(run.taken);
            if run.delivered.insert(received.hash, order, order) {
                if run.delivered.len() > COPY_MEMORY {
                    run.delivered.evict();
                }
                run.remaining -= 1;
                received.ours = own.get(&received.hash).is_some();
                return Poll::Ready(Some(Item::Message(received)));
            }
        }
        self.cancel(cx, id);
        Poll::Ready(None)
    }

    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        (id, index): (QueryId, usize),
        reply: &Reply,
    ) {
        self.alarm.ring();
        let Some(fetch) = self.runs.get_mut(&id).and_then(|run| run.fetches.get_mut(index)) else {
            return;
        };
        fetch.is_in_flight = false;
        match cx
            .read::<store::Response>(reply)
            .and_then(|page| fetch.part.handle_page(reply.peer, &page))
        {
            Ok(()) => {
                if let Some(link) = peers.link(reply.connection) {
                    link.report_success(cx, Service::Store);
                }
                // Only a message restarts the wait: a Store may page for ever without giving one.
                if !fetch.part.buffer.is_empty() || fetch.backoff.failures() == 0 {
                    fetch.backoff.reset();
                    fetch.give_up_at = Some(cx.now.mono + PATIENCE);
                }
            }
            Err(failure) => {
                fetch.part.handle_failure();
                fetch.retry_at =
                    cx.now.mono + fetch.backoff.next(&mut cx.rng, FIRST_RETRY, LONGEST_RETRY);
                cx.blame(reply, &failure);
            }
        }
    }

    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        if !self.alarm.take(cx.now.mono) || cx.is_paused {
            return;
        }
        for (&id, run) in &mut self.runs {
            let was_waiting = run.fetches.iter().any(|fetch| fetch.give_up_at.is_some());
            for index in 0..run.fetches.len() {
                self.alarm.set(run.drive(cx, peers, (id, index)));
            }
            if was_waiting && run.fetches.iter().all(|fetch| fetch.give_up_at.is_none()) {
                cx.notifications.push_once(Notification::HistoryReadable(id));
            }
        }
    }

    /// The time of a pause does not count against the Stores.
    pub(crate) fn handle_resume(&mut self, now: Instant) {
        let fetches = self.runs.values_mut().flat_map(|run| &mut run.fetches);
        fetches.filter_map(|fetch| fetch.give_up_at.as_mut()).for_each(|at| *at = now + PATIENCE);
        self.alarm.ring();
    }

    /// Reports the rest of every query as a gap.
    pub(crate) fn close(&mut self, cx: &mut Context) {
        for (id, run) in &mut self.runs {
            for fetch in &mut run.fetches {
                let buffered = core::mem::take(&mut fetch.part.buffer);
                if fetch.part.is_starved() {
                    run.gaps.extend(fetch.part.give_up());
                }
                fetch.part.buffer = buffered;
            }
            cx.notifications.push_once(Notification::HistoryReadable(*id));
        }
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> {
        self.runs.values().flat_map(|run| &run.fetches).map(|fetch| &fetch.part.shard)
    }
}

impl Run {
    /// Fetches for one part if the application waits for it, and returns when to come back.
    fn drive(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        (id, index): (QueryId, usize),
    ) -> Option<Instant> {
        let (now, fetch) = (cx.now.mono, &mut self.fetches[index]);
        let give_up_at = fetch.give_up_at.filter(|_| !fetch.is_in_flight)?;
        let shard = fetch.part.shard.clone();
        let is_allowed = |peer: &PeerId| self.peer.is_none_or(|only| only == *peer);
        let stores = peers.serving(&shard, Service::Store).filter(|link| is_allowed(&link.peer));
        let is_left =
            |link: &Link| !fetch.part.has_asked(&link.peer) && !link.is_benched(Service::Store);
        let is_late = give_up_at <= now;
        if (is_late || !stores.clone().any(is_left)) && fetch.part.skip_batch() {
            fetch.give_up_at = Some(now + PATIENCE);
        } else if fetch.part.is_starved()
            && (is_late || !peers.prospects(&shard, Service::Store).any(is_allowed))
        {
            cx.stats.gaps_reported += 1;
            self.gaps.extend(fetch.part.give_up());
        }
        if !fetch.part.is_starved() {
            fetch.give_up_at = None;
            return None;
        }

        let usable = stores.filter(|link| !link.is_in_doubt() && !fetch.part.has_asked(&link.peer));
        let order = |it: &&Link| {
            (it.rank(Service::Store), fetch.part.peer != Some(it.peer), it.round_trip())
        };
        let link =
            usable.min_by_key(order).filter(|link| cx.free_streams(link.id, Quota::History) > 0);
        let Some(link) = link.filter(|_| fetch.retry_at <= now) else {
            return fetch
                .give_up_at
                .map(|at| if now < fetch.retry_at { at.min(fetch.retry_at) } else { at });
        };
        // One more than is wanted, for the repeat at the page's start.
        let wanted = usize::try_from(self.remaining.saturating_add(1)).unwrap_or(usize::MAX);
        let request = fetch
            .part
            .request(link.peer, bodies_per_page(&cx.config).min(wanted.max(MIN_PAGE_LEN)));
        cx.ask_store(link, request, Purpose::History(id, index));
        fetch.is_in_flight = true;
        None
    }
}

/// Cuts a query into parts that are within a Store's limits.
fn split(cx: &Context, query: &Query) -> Result<Vec<Part>, QueryError> {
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
            parts.push(Part::new(shard.clone(), topics.into(), source(cx, query)?));
        }
    }
    Ok(parts)
}

fn source(cx: &Context, query: &Query) -> Result<Source, QueryError> {
    if let Some(hashes) = &query.hashes {
        if hashes.len() > MAX_HASHES {
            return Err(QueryError::Hashes(hashes.len()));
        }
        let rest = BTreeSet::from_iter(hashes).into_iter().copied().collect();
        return Ok(Source::Hashes { rest, batch: Vec::new(), answered: Vec::new() });
    }
    let latest = cx.now.wall + cx.config.margin();
    let end = query.until.unwrap_or(latest);
    let start = query.since.unwrap_or(end.min(cx.now.wall) - STORE_RETENTION);
    if start > end {
        return Err(QueryError::Reversed(start.since(end)));
    }
    if end.since(start) > MAX_RANGE {
        return Err(QueryError::Range(end.since(start)));
    }
    let forward = !query.newest_first;
    let mut pager = Pager::new(start, end, forward);
    if let Some(bookmark) = query.after {
        pager.skip_to(bookmark.stamp);
    }
    Ok(Source::Range { pager, forward, last: query.after })
}
