//! Decides when each Store of a survey gets its next request, and makes that request.

use alloc::vec;
use core::time::Duration;

use waku_proto::store::{self, MAX_PAGE_LEN};
use waku_proto::{MessageHash, Timestamp};

use super::progress::{NANOSECOND, Step, StoreProgress, earliest_acceptable};
use super::{FURTHER_STORE_TIMEOUT, Survey};
use crate::capacity::{Quota, Waiting};
use crate::config::Config;
use crate::context::Context;
use crate::page_size::PageSizer;
use crate::peers::{Connection, Peers};
use crate::request::Purpose;

/// While one Store is being asked for a message that is also the newest of another, the other is
/// not asked for it for this long. It is well within [`FURTHER_STORE_TIMEOUT`], so that the other
/// can still be asked if the first is stuck.
const SHARED_FETCH_TIMEOUT: Duration = Duration::from_secs(2);

impl Survey {
    /// Sends its next request to each Store that can be asked now.
    pub(super) fn send_requests(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        purpose: &Purpose,
        waiting: &mut Waiting,
    ) {
        for index in 0..self.stores.len() {
            let store = &self.stores[index];
            let Some(conn) = peers.store(&self.shard, &store.peer) else { continue };
            if !self.should_ask(cx, conn, store, waiting) {
                continue;
            }
            match store.step {
                Step::ListNewest => {
                    cx.ask_for_hashes(conn, self.newest_hash_request(), purpose.clone())
                }
                Step::FetchNewest(hash) => {
                    let Some(budget) = waiting.for_downlink(cx.now.mono, &cx.capacity) else {
                        continue;
                    };
                    let size = PageSizer::default().fit(1, budget);
                    cx.ask_for_bodies(conn, message_request(hash), size, purpose.clone());
                }
                Step::ListRecent { newest, cursor, .. } => {
                    let request = self.recent_hashes_request(&cx.config, newest, cursor);
                    cx.ask_for_hashes(conn, request, purpose.clone());
                }
                Step::Done { .. } | Step::Failed => continue,
            }
            self.stores[index].has_request_in_flight = true;
        }
    }

    /// Whether this Store needs a request, and can take one now. If it can take one only later,
    /// that is added to `waiting`.
    fn should_ask(
        &self,
        cx: &Context,
        conn: &Connection,
        store: &StoreProgress,
        waiting: &mut Waiting,
    ) -> bool {
        let now = cx.now.mono;
        if store.has_request_in_flight || store.has_ended() {
            return false;
        }
        // If no request can leave by this time, the survey may end without this Store.
        let awaited_until = store.answered_at + FURTHER_STORE_TIMEOUT;
        if now < awaited_until {
            waiting.wake_at(awaited_until);
        }
        let shared_until = store.answered_at + SHARED_FETCH_TIMEOUT;
        if now < shared_until && self.is_another_fetching_for(store) {
            waiting.wake_at(shared_until);
            return false;
        }
        if conn.is_being_tested() {
            return false;
        }
        waiting.for_node(now, &cx.capacity, conn.id, Quota::Recovery)
    }

    /// Whether another Store is being asked for the very message that `store` would be asked for.
    fn is_another_fetching_for(&self, store: &StoreProgress) -> bool {
        matches!(store.step, Step::FetchNewest(_))
            && self
                .stores
                .iter()
                .any(|other| other.step == store.step && other.has_request_in_flight)
    }

    /// A request pages backwards unless it says otherwise, so a page of one holds the newest hash.
    fn newest_hash_request(&self) -> store::Request {
        let mut request = self.listing_request();
        request.time_end = self.before.map(|before| before - NANOSECOND);
        request.limit = Some(1);
        request
    }

    fn recent_hashes_request(
        &self,
        config: &Config,
        newest: Timestamp,
        cursor: Option<MessageHash>,
    ) -> store::Request {
        let mut request = self.listing_request();
        request.time_start = Some(earliest_acceptable(config, newest));
        request.time_end = Some(newest);
        request.cursor = cursor;
        request.forward = true;
        request.limit = Some(MAX_PAGE_LEN as u64);
        request
    }

    /// A request for the hashes in the survey's shard and topics.
    fn listing_request(&self) -> store::Request {
        let mut request = store::Request::default();
        request.pubsub_topic = Some(self.shard.clone());
        request.content_topics = self.topics.clone();
        request
    }
}

fn message_request(hash: MessageHash) -> store::Request {
    let mut request = store::Request::default();
    request.hashes = vec![hash];
    request
}
