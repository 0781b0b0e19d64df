//! Joins what several Stores hold for a range of time into one order.
//!
//! Every Store lists its hashes, and each body is fetched from one of them. A message is ready once
//! every Store has been read past its place.

mod requests;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::Timestamp;

use super::part::{Effect, LONGEST_LIMIT, Ready};
use super::reader::Reader;
use super::scope::Scope;
use crate::capacity::Waiting;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::fetch::Asked;
use crate::item::Received;
use crate::page_size::PageSizer;
use crate::pager::Pager;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::query::Bookmark;
use crate::request::Reply;
use crate::time::Instant;

/// How many Stores are read at once.
const MAX_READERS: usize = 6;
/// How long what one Store has sent waits for another that is failing, or is still being dialled.
const GRACE: Duration = Duration::from_secs(3);
/// More than the pages that the readers can have in hand.
const KNOWN_HASHES: usize = 2048;

#[derive(Debug)]
pub(super) struct Join {
    /// What is not ready yet. A Store that joins is read from here.
    range: Pager,
    /// The last message that became ready. Anything up to it is a repeat.
    last: Option<Bookmark>,
    readers: Vec<Reader>,
    /// Messages that wait for the other Stores to reach their place.
    fetched: BTreeMap<Bookmark, Received>,
    /// The stamps of the latest bodies, in the order that `bodies` counts.
    known: Dedup,
    bodies: i64,
    sizer: PageSizer,
    /// Since when one Store has been ahead, with nothing becoming ready.
    held_since: Option<Instant>,
    awaits_first_dials: bool,
    is_done: bool,
}

impl Join {
    pub(super) fn new(mut range: Pager, after: Option<Bookmark>, seed: u64) -> Self {
        if let Some(bookmark) = after {
            range.skip_to(bookmark.stamp);
        }
        Self {
            is_done: range.is_exhausted(),
            range,
            last: after,
            readers: Vec::new(),
            fetched: BTreeMap::new(),
            known: Dedup::new(seed),
            bodies: 0,
            sizer: PageSizer::default(),
            held_since: None,
            awaits_first_dials: true,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// Whether a request is in flight.
    pub(super) fn is_busy(&self) -> bool {
        self.active().any(|reader| reader.asked.is_some())
    }

    /// The start and end of what is not ready. An open end reaches up to `latest`.
    pub(super) fn rest(&self, latest: Timestamp) -> (Timestamp, Timestamp) {
        self.range.rest(latest)
    }

    pub(super) fn handle_resume(&mut self) {
        self.held_since = None;
    }

    pub(super) fn handle_reply(
        &mut self,
        cx: &mut Context,
        scope: &Scope,
        reply: &Reply,
    ) -> Effect {
        let index = self.readers.iter().position(|reader| reader.peer == reply.peer);
        let Some((index, asked)) = index.and_then(|it| Some((it, self.readers[it].asked.take()?)))
        else {
            return Effect::Answered;
        };
        let was_too_large =
            asked.bodies().is_some_and(|count| self.sizer.handle_reply(count, reply));
        match self.read(scope, index, &asked, reply) {
            // A Store may page for ever between failures, without giving a message.
            Ok(()) if self.readers[index].is_failing() => Effect::Answered,
            Ok(()) => Effect::Progress,
            Err(_) if was_too_large => Effect::Postponed,
            // The reader keeps its place and its listing.
            Err(failure) if reply.is_rate_limited() || failure == PeerFailure::Disconnected => {
                Effect::Failed(failure)
            }
            Err(failure) => {
                self.readers[index].handle_failure(cx.now.mono, &mut cx.rng);
                Effect::Failed(failure)
            }
        }
    }

    /// Moves to `ready` what every Store that is worth waiting for has been read past. `is_late`
    /// means that no Store has made progress for long.
    pub(super) fn merge(
        &mut self,
        cx: &Context,
        peers: &Peers,
        scope: &Scope,
        is_late: bool,
        ready: &mut Ready,
        waiting: &mut Waiting,
    ) {
        let (now, stores) = (cx.now.mono, scope.stores(peers));
        self.enlist(&stores);
        self.awaits_first_dials &= scope.only_peer.is_none() && peers.is_making_first_dials();
        self.release(ready);
        let is_held = ready.is_empty() && self.active().any(|reader| !self.is_behind(reader));
        if !is_held {
            self.held_since = None;
            return;
        }
        let since = *self.held_since.get_or_insert(now);
        let deadlines = [since + GRACE, since + LONGEST_LIMIT];
        let [is_grace_over, is_wait_over] =
            deadlines.map(|at| at <= now || is_late && !self.is_busy());
        deadlines.into_iter().filter(|at| now < *at).for_each(|at| waiting.wake_at(at));
        self.awaits_first_dials &= !is_grace_over;
        for index in 0..self.readers.len() {
            let reader = &self.readers[index];
            let is_over = if is_doubtful(reader, &stores) { is_grace_over } else { is_wait_over };
            self.readers[index].is_left_out |= is_over && self.is_behind(reader);
        }
        self.release(ready);
        if !ready.is_empty() {
            self.held_since = None;
        }
    }

    /// Starts to read the Stores that have connected. Those that were left out come back if no
    /// other works.
    fn enlist(&mut self, stores: &[&Connection]) {
        let is_connected = |reader: &Reader| stores.iter().any(|conn| conn.peer == reader.peer);
        self.readers.retain(|it| !it.is_left_out || it.asked.is_some() || is_connected(it));
        let works =
            |reader: &&Reader| reader.is_done() || is_connected(reader) && !reader.is_failing();
        let working = self.active().filter(works).count();
        if working == 0 {
            let idle = self.readers.iter_mut().filter(|it| it.is_left_out && it.asked.is_none());
            idle.for_each(|reader| reader.rejoin(self.range.clone()));
        }
        let is_new =
            |conn: &&&Connection| self.readers.iter().all(|reader| reader.peer != conn.peer);
        // A benched Store would only be waited for and left out, unless it is the last hope.
        let has_better =
            working > 0 || stores.iter().any(|conn| !conn.is_penalized(Service::Store));
        let is_fit = |conn: &&&Connection| !has_better || !conn.is_penalized(Service::Store);
        let joining =
            stores.iter().filter(is_new).filter(is_fit).take(MAX_READERS.saturating_sub(working));
        let joining: Vec<_> =
            joining.map(|conn| Reader::new(conn.peer, self.range.clone())).collect();
        self.readers.extend(joining);
    }

    fn release(&mut self, ready: &mut Ready) {
        if self.awaits_first_dials || self.active().next().is_none() {
            return;
        }
        while let Some(place) = self.next_place()
            && self.active().all(|reader| reader.has_passed(place))
        {
            ready.extend(self.fetched.remove_entry(&place));
            self.last = Some(place);
            self.range.skip_to(place.stamp);
        }
        let reached = || self.active().map(|reader| reader.pager.reached());
        let least = if self.range.is_forward() { reached().min() } else { reached().max() };
        if let Some(least) = least {
            self.range.skip_to(least);
        }
        self.is_done = self.readers.iter().all(|reader| reader.is_left_out || reader.is_done());
    }

    fn read(
        &mut self,
        scope: &Scope,
        index: usize,
        asked: &Asked,
        reply: &Reply,
    ) -> Result<(), PeerFailure> {
        let reader = &mut self.readers[index];
        let (page, found) = (reply.page()?, scope.read(reply)?);
        match asked {
            Asked::Listing | Asked::FullPage(..) => reader.handle_page(page)?,
            Asked::Bodies(hashes, _) if page.entries.iter().any(|it| hashes.contains(&it.hash)) => {
            }
            // A Store that returns none of what it has listed would be asked for ever.
            Asked::Bodies(..) => return Err(PeerFailure::BadPage),
        }
        reader.has_answered = true;
        for (place, received) in found {
            self.bodies += 1;
            self.known.insert(place.hash, place.stamp, Timestamp::from_nanos(self.bodies));
            let is_next = self.last.is_none_or(|last| self.range.is_beyond(place, last));
            if is_next && self.range.is_ahead(place.stamp) && !self.fetched.contains_key(&place) {
                self.fetched.insert(place, received);
                reader.handle_news();
            }
        }
        if !matches!(asked, Asked::Listing) {
            let useless = page.entries.iter().filter(|entry| self.known.get(&entry.hash).is_none());
            useless.for_each(|entry| reader.strike_off(&entry.hash));
        }
        self.readers.iter_mut().for_each(|reader| reader.review(&self.known));
        while self.known.len() > KNOWN_HASHES {
            self.known.evict();
        }
        Ok(())
    }

    fn active(&self) -> impl Iterator<Item = &Reader> {
        self.readers.iter().filter(|reader| !reader.is_left_out)
    }

    fn next_place(&self) -> Option<Bookmark> {
        let mut places = self.fetched.keys().copied();
        if self.range.is_forward() { places.next() } else { places.next_back() }
    }

    /// Whether the Store must be read further before anything can become ready.
    fn is_behind(&self, reader: &Reader) -> bool {
        !reader.is_done() && self.next_place().is_none_or(|place| !reader.has_passed(place))
    }
}

/// Whether a Store is failing, or has failed lately and not yet shown this query that it works.
fn is_doubtful(reader: &Reader, stores: &[&Connection]) -> bool {
    let conn = stores.iter().find(|conn| conn.peer == reader.peer);
    reader.is_failing()
        || conn.is_none_or(|conn| conn.has_failed(Service::Store) && !reader.has_answered)
}
