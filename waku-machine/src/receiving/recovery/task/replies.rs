//! Checks what a Store has sent a task.
//!
//! A reply is taken in three steps. [`Task::check_reply`] returns the messages in it that are
//! sound. The caller has the feeds deliver each of them to its [`Task::recipients`].
//! [`Task::finish_reply`] then credits or blames the Store.

use alloc::vec::Vec;

use waku_proto::{MessageHash, store};

use super::Task;
use crate::capacity::Waiting;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::fetch::Asked;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::receiving::arrival::Arrival;
use crate::receiving::changes::Recipient;
use crate::receiving::feeds::Feeds;
use crate::receiving::recovery::member::known_timestamp;
use crate::request::Reply;
use crate::time::Instant;

/// A reply that has been checked.
#[derive(Debug)]
#[must_use]
pub(in crate::receiving) struct CheckedReply {
    /// The sound messages in it. If it has a forged one, these are the ones before that.
    pub(in crate::receiving) messages: Vec<Arrival>,
    /// The index of the reader that had asked.
    reader: usize,
    result: Result<(), PeerFailure>,
    /// Whether the request may have failed because it asked for too many messages at once.
    was_too_large: bool,
}

impl Task {
    pub(in crate::receiving) fn handle_survey_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        reply: &Reply,
    ) {
        if let Some(survey) = &mut self.survey {
            survey.handle_reply(cx, peers, reply);
            self.waiting = Waiting::until(cx.now.mono);
        }
    }

    /// Ends a reader's request, and checks the answer. Returns `None` if no reader is waiting for
    /// this reply. `own` has the hashes of our own messages.
    pub(in crate::receiving) fn check_reply(
        &mut self,
        now: Instant,
        feeds: &Feeds,
        own: &Dedup,
        reply: &Reply,
    ) -> Option<CheckedReply> {
        self.waiting = Waiting::until(now);
        let index = self.readers.iter().position(|reader| reader.peer() == reply.peer)?;
        let reader = &mut self.readers[index];
        let asked = reader.take_asked()?;
        // The time under a rate limit must not count against the shorter timeout that follows it.
        if reader.was_rate_limited() && !reply.is_rate_limited() {
            self.timeout_from = now;
        }
        reader.set_rate_limited(reply.is_rate_limited());
        let was_too_large = match asked.bodies() {
            Some(count) => self.sizer.handle_reply(count, reply),
            None => false,
        };

        let mut messages = Vec::new();
        let result = reply.page().and_then(|page| {
            for entry in self.read_page(feeds, index, &asked, page)? {
                messages.extend(self.check_message(own, index, entry, reply.bytes)?);
            }
            Ok(())
        });
        if result.is_ok() && matches!(asked, Asked::Bodies(..)) {
            self.timeout_from = now;
        }
        Some(CheckedReply { messages, reader: index, result, was_too_large })
    }

    /// Has the reader at `index` take the page if it is a listing. Returns the entries whose
    /// messages we have asked for.
    fn read_page<'a>(
        &mut self,
        feeds: &Feeds,
        index: usize,
        asked: &Asked,
        page: &'a store::Response,
    ) -> Result<Vec<&'a store::Entry>, PeerFailure> {
        if let Asked::Bodies(hashes, _) = asked {
            let entries: Vec<_> =
                page.entries.iter().filter(|entry| hashes.contains(&entry.hash)).collect();
            // A Store that returns none of what it has listed would be asked for ever.
            return if entries.is_empty() { Err(PeerFailure::BadPage) } else { Ok(entries) };
        }

        self.readers[index].handle_page(page)?;
        let has_messages = matches!(asked, Asked::FullPage(..));
        if self.readers[index].reached() >= self.furthest_reached() {
            let is_new = |hash: &MessageHash| known_timestamp(&self.members, feeds, hash).is_none();
            let new = page.entries.iter().filter(|entry| is_new(&entry.hash)).count();
            // A listing that comes just after another Store's messages finds nothing new, which
            // says nothing about the next page.
            if new > 0 || has_messages {
                self.new_on_last_page = new;
            }
        }
        if !has_messages {
            return Ok(Vec::new());
        }
        Ok(page.entries.iter().filter(|entry| entry.data.is_some()).collect())
    }

    /// Checks one entry of a page that has `page_len` bytes, and tells the reader at `index` of it.
    /// There is no message if the entry has none that can be read, or one of another shard.
    fn check_message(
        &mut self,
        own: &Dedup,
        index: usize,
        entry: &store::Entry,
        page_len: usize,
    ) -> Result<Option<Arrival>, PeerFailure> {
        let reader = &mut self.readers[index];
        let Some((shard, message)) = entry.data.clone() else {
            reader.handle_message(&entry.hash, None);
            return Ok(None);
        };
        let mut arrival = Arrival::stored(shard, message, reader.peer(), own);
        if arrival.wire_hash != entry.hash {
            return Err(PeerFailure::BadPage);
        }
        if arrival.received.pubsub_topic != self.shard {
            reader.handle_message(&entry.hash, None);
            return Ok(None);
        }
        reader.handle_message(&entry.hash, Some(arrival.timestamp));
        for reader in &mut self.readers {
            reader.listed_mut().handle_message(&entry.hash, Some(arrival.timestamp));
        }
        arrival.received.detach_from(page_len);
        Ok(Some(arrival))
    }

    /// The task's feeds, each with whether a message of a checked reply is meant for it.
    pub(in crate::receiving) fn recipients(
        &self,
        arrival: &Arrival,
    ) -> impl Iterator<Item = Recipient> {
        self.members.iter().map(|member| member.as_recipient_of(arrival))
    }

    /// Tells the peers how the Store has done, and sets its reader back if the request has failed.
    pub(in crate::receiving) fn finish_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        reply: &Reply,
        checked: CheckedReply,
    ) {
        let reader = &mut self.readers[checked.reader];
        match checked.result {
            Ok(()) => {
                if let Some(conn) = peers.connection(reply.connection) {
                    conn.report_success(cx, Service::Store);
                }
            }
            // The reader keeps its place and its listing, and asks again at the Store's pace.
            Err(failure) if reply.is_rate_limited() => cx.blame(reply, &failure),
            // The reader asks again for fewer messages.
            Err(_) if checked.was_too_large => {}
            Err(PeerFailure::Disconnected) => reader.handle_interruption(),
            Err(failure) => {
                reader.handle_failure(cx.now.mono, &mut cx.rng);
                cx.blame(reply, &failure);
            }
        }
    }
}
