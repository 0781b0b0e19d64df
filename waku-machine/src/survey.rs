//! Asks each Store for its newest message and, if wanted, for the hashes of those just before it.
//!
//! The newest timestamp shows a time that the network has reached, and a Store accepts no further
//! message whose timestamp is much earlier than that. So a message is old if its timestamp is
//! before that last stretch of time, or if the Stores have listed its hash within it. Any other
//! message is new. Our own clock, which may be wrong, plays no part in this.
//!
//! The check of the clock uses the newest timestamps. A new subscription uses the hashes too, to
//! tell which stored messages are from before its start.

mod progress;
mod replies;
mod requests;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp};

use self::progress::{Step, StoreProgress};
use crate::capacity::Waiting;
use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::{Peers, STORE_POOL_SIZE};
use crate::request::Purpose;
use crate::time::Instant;

/// How long a survey waits, while we are online, for a first Store that can be asked. A query waits
/// as long for a Store.
const FIRST_STORE_TIMEOUT: Duration = Duration::from_secs(30);
/// Once one Store has answered in full, another has this long to connect and give a first answer,
/// and then this long again for its further requests to leave. It is short because the survey
/// already has a result.
const FURTHER_STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// The most Stores that one survey asks. This allows each member of the pool to be replaced once.
const MAX_STORES: usize = 2 * STORE_POOL_SIZE;

/// What one Store has answered about its newest message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finding {
    pub(crate) store: PeerId,
    /// When the request for the newest hash was sent.
    pub(crate) asked_at: Instant,
    /// When the answer to that request arrived.
    pub(crate) answered_at: Instant,
    /// The timestamp of the newest message, or `None` if the Store has no message.
    pub(crate) newest: Option<Timestamp>,
    /// The hash of that message, or of its original if it is a re-timestamped copy.
    pub(crate) first_hash: Option<MessageHash>,
}

/// What the Stores held at the time of a survey, as far as is needed to tell it from later
/// messages.
#[derive(Debug)]
pub(crate) struct Past {
    /// No message that the Stores accept from now on has an earlier timestamp than this.
    pub(crate) anchor: Timestamp,
    /// The messages that they hold with timestamps from `anchor` up to `newest`.
    pub(crate) hashes: BTreeSet<MessageHash>,
    /// The latest timestamp that any of them holds, or `anchor` if they hold nothing.
    pub(crate) newest: Timestamp,
}

/// What is kept of a message that is the newest in some Store.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct NewestMessage {
    timestamp: Timestamp,
    /// Its hash, or that of its original if it is a re-timestamped copy.
    first_hash: MessageHash,
}

/// One round of requests to the Stores in the pool of a shard.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    shard: PubsubTopic,
    /// The content topics that are asked about. An empty list stands for all.
    topics: Vec<ContentTopic>,
    /// Set in a survey of the past. Only messages with earlier timestamps then count, and the
    /// recent hashes are listed too.
    before: Option<Timestamp>,
    stores: Vec<StoreProgress>,
    /// The newest messages that have been fetched, by the hash that the Stores list. Stores often
    /// have the same one, which is then fetched once.
    newest_messages: BTreeMap<MessageHash, NewestMessage>,
    /// The hashes that any Store has listed for the time just before its newest message.
    recent_hashes: BTreeSet<MessageHash>,
    /// When [`FIRST_STORE_TIMEOUT`] started.
    online_since: Instant,
    /// Whether we had no connection when the survey was last driven, or have slept or paused since.
    /// No timeout runs out meanwhile, and the wait for a first Store then starts again.
    was_offline: bool,
    /// When the first Store had answered in full.
    first_done_at: Option<Instant>,
}

impl Survey {
    /// A survey for the newest message of a whole shard. Its result is in [`Self::findings`].
    pub(crate) fn of_the_newest(now: Instant, shard: PubsubTopic) -> Self {
        Self {
            shard,
            topics: Vec::new(),
            before: None,
            stores: Vec::new(),
            newest_messages: BTreeMap::new(),
            recent_hashes: BTreeSet::new(),
            online_since: now,
            was_offline: false,
            first_done_at: None,
        }
    }

    /// A survey for the messages of some topics whose timestamps are earlier than `before`. Its
    /// result is in [`Self::into_past`].
    pub(crate) fn of_the_past(
        now: Instant,
        shard: PubsubTopic,
        topics: Vec<ContentTopic>,
        before: Timestamp,
    ) -> Self {
        Self { topics, before: Some(before), ..Self::of_the_newest(now, shard) }
    }

    /// Restarts the wait for a first Store. This is for after sleep or a pause, when the time so
    /// far says nothing about the Stores.
    pub(crate) fn restart_timeout(&mut self) {
        self.was_offline = true;
    }

    /// Sends the requests that can be sent now, each with `purpose`. Returns true if the survey is
    /// over. Otherwise, what it is waiting for is added to `waiting`.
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
        self.update_stores(now, peers);
        self.apply_fetched_messages(cx);
        if self.first_done_at.is_none() && self.stores.iter().any(StoreProgress::is_done) {
            self.first_done_at = Some(now);
        }
        if self.is_over(now, peers) {
            return true;
        }

        self.send_requests(cx, peers, purpose, waiting);
        if now < self.deadline() && !self.was_offline {
            waiting.wake_at(self.deadline());
        }
        false
    }

    /// One finding for each Store that has answered in full.
    pub(crate) fn findings(&self) -> impl Iterator<Item = Finding> {
        self.stores.iter().filter_map(|store| self.finding(store))
    }

    /// Returns `None` if no Store has answered in full.
    pub(crate) fn into_past(self) -> Option<Past> {
        let anchor = self.stores.iter().filter_map(StoreProgress::listed_from).max()?;
        let newest = self.newest_messages.values().map(|message| message.timestamp).max();
        Some(Past { anchor, hashes: self.recent_hashes, newest: newest.unwrap_or(anchor) })
    }

    fn finding(&self, store: &StoreProgress) -> Option<Finding> {
        let Step::Done { newest, .. } = store.step else { return None };
        let message =
            self.newest_messages.values().find(|message| Some(message.timestamp) == newest);
        Some(Finding {
            store: store.peer,
            asked_at: store.asked_at,
            answered_at: store.answered_at,
            newest,
            first_hash: message.map(|message| message.first_hash),
        })
    }

    /// Drops the Stores that have disconnected before they finished, and adds the new members of
    /// the pool.
    fn update_stores(&mut self, now: Instant, peers: &Peers) {
        self.stores.retain(|store| {
            store.has_ended()
                || store.has_request_in_flight
                || peers.store(&self.shard, &store.peer).is_some()
        });
        for &id in peers.pool(&self.shard, Service::Store) {
            let Some(conn) = peers.connection(id) else { continue };
            let is_new = self.stores.iter().all(|store| store.peer != conn.peer);
            if is_new && self.stores.len() < MAX_STORES {
                self.stores.push(StoreProgress::new(now, conn.peer));
            }
        }
    }

    /// Moves on each Store whose newest message has been fetched, from that Store or from another.
    fn apply_fetched_messages(&mut self, cx: &mut Context) {
        for store in &mut self.stores {
            if let Step::FetchNewest(hash) = store.step
                && !store.has_request_in_flight
                && let Some(message) = self.newest_messages.get(&hash)
            {
                let newest = message.timestamp;
                cx.clock.handle_stored(store.peer, &self.shard, newest);
                store.step = match self.before {
                    Some(_) => Step::ListRecent { newest, cursor: None, pages_read: 0 },
                    None => Step::done_without_hashes(newest),
                };
            }
        }
    }

    /// When the survey stops waiting for Stores that have not begun to answer.
    fn deadline(&self) -> Instant {
        match self.first_done_at {
            Some(first_done_at) => first_done_at + FURTHER_STORE_TIMEOUT,
            None => self.online_since + FIRST_STORE_TIMEOUT,
        }
    }

    fn is_over(&self, now: Instant, peers: &Peers) -> bool {
        let is_overdue = self.deadline() <= now && !self.was_offline;
        if self.stores.iter().any(|store| self.is_waiting_for(now, store, is_overdue)) {
            return false;
        }
        let is_pool_filling = self.stores.len() < STORE_POOL_SIZE && peers.is_making_first_dials();
        let expects_more_stores = self.stores.is_empty() || is_pool_filling;
        is_overdue || !expects_more_stores
    }

    /// Whether this Store keeps the survey open. `is_overdue` says that the deadline has passed.
    fn is_waiting_for(&self, now: Instant, store: &StoreProgress, is_overdue: bool) -> bool {
        match store.step {
            Step::Done { .. } | Step::Failed => false,
            _ if !is_overdue => true,
            Step::ListNewest if self.first_done_at.is_some() => false,
            // A Store that has begun gets the full time of each request, but a rate limit that
            // keeps the next request from leaving is not waited out.
            _ => store.has_request_in_flight || now < store.answered_at + FURTHER_STORE_TIMEOUT,
        }
    }
}
