//! Reads what the Stores reply to the requests of a survey.

use waku_proto::store::{self, MAX_PAGE_LEN};
use waku_proto::{MessageHash, Timestamp};

use super::progress::{Step, earliest_acceptable};
use super::{NewestMessage, Survey};
use crate::config::Config;
use crate::context::Context;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::request::Reply;
use crate::restamp;

/// The most pages of recent hashes that are read from one Store. A topic that has more is busy
/// enough to do without them, and its past ends at the newest timestamp.
const MAX_RECENT_PAGES: u8 = 3;

impl Survey {
    /// Takes the reply to one of the survey's requests. The survey must be driven afterwards.
    pub(crate) fn handle_reply(&mut self, cx: &mut Context, peers: &Peers, reply: &Reply) {
        let asked_store = self
            .stores
            .iter()
            .position(|store| store.peer == reply.peer && store.has_request_in_flight);
        let Some(index) = asked_store else { return };
        let store = &mut self.stores[index];
        let step = store.step;
        store.has_request_in_flight = false;
        if step == Step::ListNewest {
            store.asked_at = reply.sent_at;
            store.answered_at = cx.now.mono;
        }

        match self.read_page(&cx.config, step, reply) {
            Ok(next_step) => {
                self.stores[index].step = next_step;
                if let Some(conn) = peers.connection(reply.connection) {
                    conn.report_success(cx, Service::Store);
                }
            }
            // The same request is made again, once the rate limit allows it or the Store is back.
            Err(failure) if reply.is_rate_limited() || failure == PeerFailure::Disconnected => {}
            Err(failure) => {
                cx.blame(reply, &failure);
                self.stores[index].step = match step {
                    Step::ListRecent { newest, .. } => Step::done_without_hashes(newest),
                    _ => Step::Failed,
                };
            }
        }
    }

    /// Takes the answer to the request of `step`, and returns the step that follows.
    fn read_page(
        &mut self,
        config: &Config,
        step: Step,
        reply: &Reply,
    ) -> Result<Step, PeerFailure> {
        let page = reply.page()?;
        match step {
            Step::ListNewest => read_newest_hash(page),
            Step::FetchNewest(hash) => {
                let message = self.find_newest_message(page, hash).ok_or(PeerFailure::BadPage)?;
                self.newest_messages.insert(hash, message);
                // The next drive moves on every Store that is waiting for this message.
                Ok(step)
            }
            Step::ListRecent { newest, pages_read, .. } => {
                Ok(self.read_recent_hashes(config, page, newest, pages_read + 1))
            }
            Step::Done { .. } | Step::Failed => Ok(step),
        }
    }

    /// Returns `None` if the page lacks the message with this hash, or if that message has no
    /// timestamp in the range that the Store was asked about.
    fn find_newest_message(
        &self,
        page: &store::Response,
        hash: MessageHash,
    ) -> Option<NewestMessage> {
        let mut bodies = page.entries.iter().filter_map(|entry| entry.data.as_ref());
        let (_, message) =
            bodies.find(|(shard, message)| *shard == self.shard && message.hash(shard) == hash)?;
        let timestamp = message.timestamp()?;
        if self.before.is_some_and(|before| timestamp >= before) {
            return None;
        }
        let first_hash = match restamp::original(message) {
            Some(original) => original.hash(&self.shard),
            None => hash,
        };
        Some(NewestMessage { timestamp, first_hash })
    }

    /// Takes a page of recent hashes, and returns the step that follows. `pages_read` includes it.
    fn read_recent_hashes(
        &mut self,
        config: &Config,
        page: &store::Response,
        newest: Timestamp,
        pages_read: u8,
    ) -> Step {
        self.recent_hashes.extend(page.entries.iter().take(MAX_PAGE_LEN).map(|entry| entry.hash));
        // The listing ends with the newest message, so no page of it can rightly be empty.
        let is_plausible = (1..=MAX_PAGE_LEN).contains(&page.entries.len());
        if !is_plausible {
            return Step::done_without_hashes(newest);
        }
        match page.cursor {
            None => Step::Done {
                newest: Some(newest),
                listed_from: earliest_acceptable(config, newest),
            },
            Some(cursor) if pages_read < MAX_RECENT_PAGES => {
                Step::ListRecent { newest, cursor: Some(cursor), pages_read }
            }
            Some(_) => Step::done_without_hashes(newest),
        }
    }
}

/// Takes the answer to [`Step::ListNewest`], and returns the step that follows.
fn read_newest_hash(page: &store::Response) -> Result<Step, PeerFailure> {
    // A page is in ascending order, whichever way the request pages.
    match page.entries.last() {
        Some(entry) => Ok(Step::FetchNewest(entry.hash)),
        // A cursor promises more messages, which contradicts an empty page.
        None if page.cursor.is_some() => Err(PeerFailure::BadPage),
        None => Ok(Step::done_without_messages()),
    }
}
