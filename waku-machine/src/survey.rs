//! Asks each Store for its newest message, and for the hashes of those just before it.
//!
//! The newest stamp shows a time that has come on the network. A message that is stored later
//! cannot be stamped much earlier, so the hashes from that last stretch tell every old message from
//! every new one, with no use of our own clock.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::store::{self, MAX_PAGE_LEN};
use waku_proto::{ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage};

use crate::capacity::{Quota, Waiting};
use crate::context::Context;
use crate::page_size::PageSizer;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers, STORE_POOL_SIZE};
use crate::request::{Purpose, Reply};
use crate::restamp;
use crate::time::Instant;

/// How long, while we are online, a survey waits for a first Store to be asked.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Once one Store has answered in full, another has this long to connect and give a first answer.
const GRACE: Duration = Duration::from_secs(5);
/// How long a Store waits for another to bring the same message, before it is asked for it too.
const SHARING_TIMEOUT: Duration = Duration::from_secs(2);
/// With more pages of recent hashes than this, a topic is busy enough to do without them.
const MAX_PAGES: u8 = 3;
const NANOSECOND: Duration = Duration::from_nanos(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    ListNewest,
    /// A listing has no stamps, so the message itself is needed.
    FetchNewest(MessageHash),
    ListRecent {
        newest: Timestamp,
        cursor: Option<MessageHash>,
        pages: u8,
    },
    /// Every message that the Store holds from `known_from` on has been listed.
    Done {
        newest: Option<Timestamp>,
        known_from: Timestamp,
    },
    Failed,
}

/// The survey's progress at one Store.
#[derive(Debug)]
struct Visit {
    store: PeerId,
    step: Step,
    is_asking: bool,
    /// When the question for its newest message left, and when the answer came.
    asked_at: Instant,
    answered_at: Instant,
}

/// One Store's newest stamp, if it has any message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finding {
    pub(crate) store: PeerId,
    pub(crate) asked_at: Instant,
    pub(crate) answered_at: Instant,
    pub(crate) newest: Option<Timestamp>,
    /// The hash of that message under its first stamp.
    pub(crate) first_hash: Option<MessageHash>,
}

/// What the Stores held before some time.
#[derive(Debug)]
pub(crate) struct Past {
    /// Nothing that they store from now on is stamped earlier.
    pub(crate) anchor: Timestamp,
    /// What they hold from `anchor` up to `newest`.
    pub(crate) hashes: BTreeSet<MessageHash>,
    pub(crate) newest: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Survey {
    shard: PubsubTopic,
    /// None stands for all.
    topics: Vec<ContentTopic>,
    /// If set, later stamps are left out, and the recent hashes are listed too.
    before: Option<Timestamp>,
    visits: Vec<Visit>,
    /// The stamps of the newest messages, and their hashes under their first stamps.
    bodies: BTreeMap<MessageHash, (Timestamp, MessageHash)>,
    recent: BTreeSet<MessageHash>,
    online_since: Instant,
    was_offline: bool,
    first_done_at: Option<Instant>,
}

impl Survey {
    /// For the newest message of a whole shard.
    pub(crate) fn of_the_newest(now: Instant, shard: PubsubTopic) -> Self {
        Self {
            shard,
            topics: Vec::new(),
            before: None,
            visits: Vec::new(),
            bodies: BTreeMap::new(),
            recent: BTreeSet::new(),
            online_since: now,
            was_offline: false,
            first_done_at: None,
        }
    }

    /// For the [`Past`] of some topics, up to the stamp `before`.
    pub(crate) fn of_the_past(
        now: Instant,
        shard: PubsubTopic,
        topics: Vec<ContentTopic>,
        before: Timestamp,
    ) -> Self {
        Self { topics, before: Some(before), ..Self::of_the_newest(now, shard) }
    }

    /// The time so far says nothing of the Stores, as after sleep or a pause.
    pub(crate) fn restart_wait(&mut self) {
        self.was_offline = true;
    }

    /// Asks what can be asked, and returns true when the survey is over.
    pub(crate) fn drive(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        purpose: &Purpose,
        waiting: &mut Waiting,
    ) -> bool {
        let now = cx.now.mono;
        if self.was_offline {
            self.online_since = now;
        }
        self.was_offline = peers.is_offline();
        self.recruit(now, peers);
        for index in 0..self.visits.len() {
            self.advance(cx, index);
        }
        let deadline = self.first_done_at.map_or(self.online_since + TIMEOUT, |at| at + GRACE);
        if self.is_over(now, peers, deadline) {
            return true;
        }
        for index in 0..self.visits.len() {
            if let Some(conn) = peers.store(&self.shard, &self.visits[index].store) {
                self.ask(cx, conn, index, purpose, waiting);
            }
        }
        if now < deadline && !self.was_offline {
            waiting.wake_at(deadline);
        }
        false
    }

    pub(crate) fn handle_reply(&mut self, cx: &mut Context, peers: &Peers, reply: &Reply) {
        let is_asked = |visit: &Visit| visit.store == reply.peer && visit.is_asking;
        let Some(index) = self.visits.iter().position(is_asked) else { return };
        self.visits[index].is_asking = false;
        let step = self.visits[index].step;
        if step == Step::ListNewest {
            self.visits[index].asked_at = reply.sent_at;
            self.visits[index].answered_at = cx.now.mono;
        }
        match reply.page().and_then(|page| self.read(cx, step, page)) {
            Ok(next) => {
                self.visits[index].step = next;
                if let Some(conn) = peers.connection(reply.connection) {
                    conn.report_success(cx, Service::Store);
                }
            }
            // The same question goes out again, when the Store's pace allows or it is back.
            Err(failure) if reply.is_rate_limited() || failure == PeerFailure::Disconnected => {}
            Err(failure) => {
                cx.blame(reply, &failure);
                self.visits[index].step = match step {
                    Step::ListRecent { newest, .. } => done_without_hashes(newest),
                    _ => Step::Failed,
                };
            }
        }
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = Finding> {
        self.visits.iter().filter_map(|&Visit { store, step, asked_at, answered_at, .. }| {
            let Step::Done { newest, .. } = step else { return None };
            let body = self.bodies.values().find(|(stamp, _)| Some(*stamp) == newest);
            let first_hash = body.map(|(_, hash)| *hash);
            Some(Finding { store, asked_at, answered_at, newest, first_hash })
        })
    }

    /// `None` if no Store has answered.
    pub(crate) fn into_past(self) -> Option<Past> {
        let known_from = |visit: &Visit| match visit.step {
            Step::Done { known_from, .. } => Some(known_from),
            _ => None,
        };
        let anchor = self.visits.iter().filter_map(known_from).max()?;
        let newest = self.bodies.into_values().map(|(stamp, _)| stamp).max().unwrap_or(anchor);
        Some(Past { anchor, hashes: self.recent, newest })
    }

    fn recruit(&mut self, now: Instant, peers: &Peers) {
        self.visits.retain(|visit| {
            let is_finished = matches!(visit.step, Step::Done { .. } | Step::Failed);
            is_finished || visit.is_asking || peers.store(&self.shard, &visit.store).is_some()
        });
        let pool =
            peers.pool(&self.shard, Service::Store).iter().filter_map(|id| peers.connection(*id));
        for store in pool.map(|conn| conn.peer) {
            let is_new = self.visits.iter().all(|visit| visit.store != store);
            if is_new && self.visits.len() < 2 * STORE_POOL_SIZE {
                let step = Step::ListNewest;
                self.visits.push(Visit {
                    store,
                    step,
                    is_asking: false,
                    asked_at: now,
                    answered_at: now,
                });
            }
        }
    }

    /// Takes the steps that need no request.
    fn advance(&mut self, cx: &mut Context, index: usize) {
        let visit = &mut self.visits[index];
        if let Step::FetchNewest(hash) = visit.step
            && let Some(&(newest, _)) = self.bodies.get(&hash).filter(|_| !visit.is_asking)
        {
            cx.clock.handle_stored(visit.store, &self.shard, newest);
            visit.step = match self.before {
                Some(_) => Step::ListRecent { newest, cursor: None, pages: 0 },
                None => done_without_hashes(newest),
            };
        }
        if matches!(visit.step, Step::Done { .. }) {
            self.first_done_at.get_or_insert(cx.now.mono);
        }
    }

    fn is_over(&self, now: Instant, peers: &Peers, deadline: Instant) -> bool {
        let is_late = deadline <= now && !self.was_offline;
        let is_awaited = |visit: &Visit| match visit.step {
            Step::Done { .. } | Step::Failed => false,
            Step::ListNewest if self.first_done_at.is_some() => !is_late,
            // A Store that has begun is given the time of each request, but not of a rate limit.
            _ => visit.is_asking || !is_late || now < visit.answered_at + GRACE,
        };
        let may_get_more = self.visits.is_empty()
            || self.visits.len() < STORE_POOL_SIZE && peers.is_making_first_dials();
        !self.visits.iter().any(is_awaited) && (is_late || !may_get_more)
    }

    fn ask(
        &mut self,
        cx: &mut Context,
        conn: &Connection,
        index: usize,
        purpose: &Purpose,
        waiting: &mut Waiting,
    ) {
        let (now, Visit { step, is_asking, answered_at, .. }) = (cx.now.mono, &self.visits[index]);
        if *is_asking || matches!(step, Step::Done { .. } | Step::Failed) {
            return;
        }
        if now < *answered_at + GRACE {
            waiting.wake_at(*answered_at + GRACE);
        }
        let is_on_its_way = matches!(step, Step::FetchNewest(_))
            && self.visits.iter().any(|other| other.step == *step && other.is_asking);
        if is_on_its_way && now < *answered_at + SHARING_TIMEOUT {
            return waiting.wake_at(*answered_at + SHARING_TIMEOUT);
        }
        if conn.is_being_tested() || !waiting.for_node(now, &cx.capacity, conn.id, Quota::Recovery)
        {
            return;
        }
        let mut request = store::Request::default();
        if let Step::FetchNewest(hash) = *step {
            let Some(budget) = waiting.for_downlink(now, &cx.capacity) else { return };
            request.hashes = Vec::from([hash]);
            cx.ask_for_bodies(conn, request, PageSizer::default().fit(1, budget), purpose.clone());
        } else {
            request.pubsub_topic = Some(self.shard.clone());
            request.content_topics = self.topics.clone();
            if let Step::ListRecent { newest, cursor, .. } = *step {
                request.time_start = Some(earliest_to_come(cx, newest));
                request.time_end = Some(newest);
                request.cursor = cursor;
                request.forward = true;
                request.limit = Some(MAX_PAGE_LEN as u64);
            } else {
                request.time_end = self.before.map(|before| before - NANOSECOND);
                request.limit = Some(1);
            }
            cx.ask_store(conn, request, purpose.clone());
        }
        self.visits[index].is_asking = true;
    }

    /// The step that follows the answer to `step`.
    fn read(
        &mut self,
        cx: &Context,
        step: Step,
        page: &store::Response,
    ) -> Result<Step, PeerFailure> {
        Ok(match step {
            // A page is oldest first in both directions.
            Step::ListNewest => match page.entries.last() {
                Some(entry) => Step::FetchNewest(entry.hash),
                None if page.cursor.is_some() => return Err(PeerFailure::BadPage),
                None => Step::Done { newest: None, known_from: Timestamp::default() + NANOSECOND },
            },
            Step::FetchNewest(hash) => {
                let mut bodies = page.entries.iter().filter_map(|entry| entry.data.as_ref());
                let body =
                    bodies.find(|(topic, it)| *topic == self.shard && it.hash(topic) == hash);
                let stamp = body.and_then(|(_, message)| message.timestamp());
                let stamp = stamp.filter(|stamp| self.before.is_none_or(|before| *stamp < before));
                let original = body.and_then(|(_, message)| restamp::original(message));
                let first_hash = original.map_or(hash, |message| message.hash(&self.shard));
                self.bodies.insert(hash, (stamp.ok_or(PeerFailure::BadPage)?, first_hash));
                step
            }
            Step::ListRecent { newest, pages, .. } => {
                self.recent.extend(page.entries.iter().take(MAX_PAGE_LEN).map(|entry| entry.hash));
                let is_whole = page.entries.len() <= MAX_PAGE_LEN && !page.entries.is_empty();
                match page.cursor {
                    None if is_whole => Step::Done {
                        newest: Some(newest),
                        known_from: earliest_to_come(cx, newest),
                    },
                    Some(cursor) if is_whole && pages + 1 < MAX_PAGES => {
                        Step::ListRecent { newest, cursor: Some(cursor), pages: pages + 1 }
                    }
                    _ => done_without_hashes(newest),
                }
            }
            Step::Done { .. } | Step::Failed => step,
        })
    }
}

/// The earliest stamp that Stores will accept, now that one has accepted `newest`.
fn earliest_to_come(cx: &Context, newest: Timestamp) -> Timestamp {
    newest - WakuMessage::STAMP_TOLERANCE - cx.config.timestamp_margin()
}

fn done_without_hashes(newest: Timestamp) -> Step {
    Step::Done { newest: Some(newest), known_from: newest + NANOSECOND }
}
