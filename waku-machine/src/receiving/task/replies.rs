//! Checks what a Store has sent a task, and delivers what is new.

use alloc::vec::Vec;

use waku_proto::store;

use super::{Task, known};
use crate::capacity::Waiting;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::fetch::Asked;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::receiving::feeds::{Arrival, Feeds};
use crate::request::Reply;

/// Where the messages of a reply go.
pub(in crate::receiving) struct Recipients<'a> {
    pub(in crate::receiving) feeds: &'a mut Feeds,
    /// The hashes of our own messages.
    pub(in crate::receiving) own: &'a Dedup,
    /// The size in bytes of the page that they come on.
    pub(in crate::receiving) page_len: usize,
    /// Gathers what a routine comparison has found, which Filter should have pushed.
    pub(in crate::receiving) missed: Vec<Arrival>,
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

    pub(in crate::receiving) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        recipients: &mut Recipients,
        reply: &Reply,
    ) {
        self.waiting = Waiting::until(cx.now.mono);
        let Some(index) = self.readers.iter().position(|it| it.peer == reply.peer) else { return };
        let Some(asked) = self.readers[index].asked.take() else { return };
        let was_too_large =
            asked.bodies().is_some_and(|count| self.sizer.handle_reply(count, reply));
        // The time under a limit must not count against the shorter wait that follows it.
        if self.readers[index].is_limited && !reply.is_rate_limited() {
            self.waiting_since = cx.now.mono;
        }
        self.readers[index].is_limited = reply.is_rate_limited();
        match reply.page().and_then(|page| self.read(cx, recipients, index, &asked, page)) {
            Ok(()) => {
                if let Some(conn) = peers.connection(reply.connection) {
                    conn.report_success(cx, Service::Store);
                }
            }
            // The reader keeps its place and its listing, and asks again at the Store's pace.
            Err(failure) if reply.is_rate_limited() => cx.blame(reply, &failure),
            Err(_) if was_too_large => {}
            Err(PeerFailure::Disconnected) => self.readers[index].handle_interruption(),
            Err(failure) => {
                self.readers[index].handle_failure(cx.now.mono, &mut cx.rng);
                cx.blame(reply, &failure);
            }
        }
    }

    fn read(
        &mut self,
        cx: &mut Context,
        recipients: &mut Recipients,
        index: usize,
        asked: &Asked,
        page: &store::Response,
    ) -> Result<(), PeerFailure> {
        if let Asked::Bodies(hashes, _) = asked {
            let mut entries = page.entries.iter().filter(|it| hashes.contains(&it.hash)).peekable();
            // A Store that returns none of what it has listed would be asked for ever.
            entries.peek().ok_or(PeerFailure::BadPage)?;
            entries.try_for_each(|entry| self.take_body(cx, recipients, index, entry))?;
            self.waiting_since = cx.now.mono;
            return Ok(());
        }
        self.readers[index].handle_page(page)?;
        if self.readers[index].pager.reached() >= self.best() {
            let is_new =
                |it: &&store::Entry| known(&self.members, recipients.feeds, &it.hash).is_none();
            let news = page.entries.iter().filter(is_new).count();
            // A listing that comes just after another Store's bodies finds nothing new.
            if news > 0 || matches!(asked, Asked::FullPage(..)) {
                self.news_on_last_page = news;
            }
        }
        let mut bodies = page.entries.iter().filter(|entry| entry.data.is_some());
        match asked {
            Asked::FullPage(..) => {
                bodies.try_for_each(|it| self.take_body(cx, recipients, index, it))
            }
            _ => Ok(()),
        }
    }

    fn take_body(
        &mut self,
        cx: &mut Context,
        recipients: &mut Recipients,
        index: usize,
        entry: &store::Entry,
    ) -> Result<(), PeerFailure> {
        let reader = &mut self.readers[index];
        let arrival =
            entry.data.clone().map(|data| Arrival::new(data, reader.peer, true, recipients.own));
        if arrival.as_ref().is_some_and(|arrival| arrival.wire_hash != entry.hash) {
            return Err(PeerFailure::BadPage);
        }
        let arrival = arrival.filter(|arrival| arrival.received.pubsub_topic == self.shard);
        reader.handle_body(&entry.hash, arrival.as_ref().map(|arrival| arrival.stamp));
        let Some(arrival) = arrival.map(|it| it.detach_from(recipients.page_len)) else {
            return Ok(());
        };
        let topic = arrival.received.content_topic();
        let mut is_new = false;
        for member in &self.members {
            if let Some(feed) = recipients.feeds.get_mut(member.feed) {
                feed.seen.handle_stored(arrival.stamp);
            }
            if member.topic.as_ref().is_none_or(|it| it == topic)
                && member.wants(recipients.feeds, &entry.hash, arrival.stamp)
            {
                is_new |= recipients.feeds.deliver(cx, member.feed, arrival.clone());
            }
        }
        if is_new && self.is_routine() {
            recipients.missed.push(arrival);
        }
        Ok(())
    }
}
