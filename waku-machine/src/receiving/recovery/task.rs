//! Compares one range of up to ten topics with several Stores, and fetches the union of what they
//! have.
//!
//! If one of its feeds has no anchor yet, a task begins with a [`Survey`] to find that. It then has
//! one [`Reader`] for each Store, and takes [steps](Task::step) until it ends. It leaves its
//! decisions to others: [`stores`] chooses the Stores, [`member`](super::member) says which
//! messages are needed, and [`progress`] says when to stop. [`requests`] and [`replies`] have its
//! traffic.

mod replies;
mod requests;

use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, MessageHash, PubsubTopic, Timestamp, WakuMessage};

use super::earliest_to_come;
use super::member::{Member, Reason, known_timestamp};
use super::progress::{self, Ending, Progress};
use super::reader::Reader;
use super::stores::{self, ShardStores};
use crate::baseline::Baseline;
use crate::capacity::Waiting;
use crate::clock::Moment;
use crate::context::Context;
use crate::ids::{FeedId, RecoveryId};
use crate::item::GapCause;
use crate::page_size::PageSizer;
use crate::peers::Peers;
use crate::receiving::changes::{RecoveryChange, RecoveryEvent};
use crate::receiving::feeds::{Feed, Feeds};
use crate::receiving::time_range::TimeRange;
use crate::request::Purpose;
use crate::survey::Survey;
use crate::time::Instant;

/// One comparison of some feeds of a shard with its Stores.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::receiving) struct Task {
    id: RecoveryId,
    shard: PubsubTopic,
    members: Vec<Member>,
    /// The content topics that the queries name. They stay the same when members leave, since a
    /// cursor is good only for the query that gave it.
    topics: Vec<ContentTopic>,
    /// The search for the anchor, while that is under way. No reader is started before it is over.
    survey: Option<Survey>,
    readers: Vec<Reader>,
    /// As many Stores as the task wants have been read up to this timestamp.
    position: Timestamp,
    /// When the task was created, by our wall clock.
    created_at: Timestamp,
    /// The task reads all that was stored by this moment, which is its creation or the end of its
    /// survey.
    reads_up_to: Moment,
    /// Decides how many messages are asked for at once.
    sizer: PageSizer,
    /// How many messages were new to us on the furthest page.
    new_on_last_page: usize,
    /// When the timeout began: at the last progress, or the last moment when none could be
    /// expected.
    timeout_from: Instant,
    /// Whether the present wait is no fault of the Stores, so that the next step restarts the
    /// timeout.
    restarts_timeout: bool,
    /// What has to happen before another step is of any use.
    waiting: Waiting,
    /// What [`Self::end`] was at the last step. Any reader of Stores may show a later time, and a
    /// reader that was done then has more to read.
    end_at_last_step: Timestamp,
}

/// What came of one step of a task.
#[derive(Debug)]
pub(super) struct Step {
    pub(super) changes: Vec<RecoveryChange>,
    pub(super) has_ended: bool,
}

/// Creating and splitting.
impl Task {
    pub(super) fn new(
        cx: &Context,
        id: RecoveryId,
        shard: PubsubTopic,
        members: Vec<Member>,
    ) -> Self {
        let mut topics: Vec<_> = members.iter().filter_map(|member| member.topic.clone()).collect();
        topics.sort();
        topics.dedup();
        let unanchored = members.iter().filter(|member| member.plan.needs_survey);
        let latest_start = unanchored.map(|member| member.plan.from).max();
        let survey = latest_start
            .map(|before| Survey::of_the_past(cx.now.mono, shard.clone(), topics.clone(), before));
        let position = members.iter().map(|member| member.plan.from).min().unwrap_or(cx.now.wall);
        Self {
            id,
            shard,
            members,
            topics,
            survey,
            readers: Vec::new(),
            position,
            created_at: cx.now.wall,
            reads_up_to: cx.clock.moment(),
            sizer: PageSizer::default(),
            new_on_last_page: 0,
            timeout_from: cx.now.mono,
            restarts_timeout: false,
            waiting: Waiting::until(cx.now.mono),
            end_at_last_step: Timestamp::MIN,
        }
    }

    /// Drops the members whose feeds have been closed, even if they have been opened again since.
    pub(super) fn remove_closed_feeds(&mut self, feeds: &Feeds) {
        let expects_us = |feed: &Feed| feed.coverage().tasks().any(|task| task == self.id);
        self.members.retain(|member| feeds.get(member.feed).is_some_and(expects_us));
    }

    /// If only some of the members have full subscriptions, moves those to a new task with the id
    /// `id`.
    pub(super) fn split_off_full_feeds(
        &mut self,
        cx: &Context,
        feeds: &Feeds,
        id: RecoveryId,
    ) -> Option<Self> {
        let has_room = |member: &Member| feeds.has_room_for_recovered(&cx.config, member.feed);
        let is_mixed = self.members.iter().any(has_room) && !self.members.iter().all(has_room);
        if !is_mixed || self.survey.is_some() {
            return None;
        }
        let full: Vec<_> = self.members.extract_if(.., |member| !has_room(member)).collect();
        Some(Self {
            survey: None,
            readers: self.readers.iter().map(Reader::fork).collect(),
            position: self.position,
            created_at: self.created_at,
            reads_up_to: self.reads_up_to,
            sizer: self.sizer,
            ..Self::new(cx, id, self.shard.clone(), full)
        })
    }

    pub(in crate::receiving) fn feeds(&self) -> impl Iterator<Item = FeedId> {
        self.members.iter().map(|member| member.feed)
    }

    /// Whether none of its feeds has a suspected gap.
    pub(in crate::receiving) fn is_routine(&self) -> bool {
        Reason::of(&self.members) == Reason::Routine
    }
}

/// Waiting.
impl Task {
    /// The time so far says nothing of the Stores, as after sleep or a pause.
    pub(super) fn restart_timeout(&mut self) {
        self.restarts_timeout = true;
        if let Some(survey) = &mut self.survey {
            survey.restart_timeout();
        }
    }

    pub(super) fn is_wait_over(&self, cx: &Context) -> bool {
        let has_end_moved = self.survey.is_none() && self.end(cx) != self.end_at_last_step;
        has_end_moved || self.waiting.is_over(cx.now.mono, &cx.capacity)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.waiting.deadline()
    }
}

/// Taking a step.
impl Task {
    /// Does what can be done now. The changes must be applied before the next step.
    pub(super) fn step(&mut self, cx: &mut Context, peers: &Peers, feeds: &Feeds) -> Step {
        let mut changes = Vec::new();
        if self.members.is_empty() {
            return Step { changes, has_ended: true };
        }
        self.waiting = Waiting::default();
        if self.restarts_timeout {
            self.timeout_from = cx.now.mono;
        }

        if let Some(survey) = &mut self.survey {
            let is_over = survey.drive(cx, peers, &Purpose::Survey(self.id), &mut self.waiting);
            if !is_over {
                self.restarts_timeout = peers.is_offline();
                return Step { changes, has_ended: false };
            }
            changes.extend(self.finish_survey(cx));
        }

        let reason = Reason::of(&self.members);
        let wanted = stores::wanted_count(reason, &ShardStores::new(cx, peers, &self.shard));
        self.end_at_last_step = self.end(cx);
        self.add_readers(cx, peers, wanted);
        self.review_pages(cx, feeds);
        let compared_up_to = self.reached_by_all_at_work(&ShardStores::new(cx, peers, &self.shard));
        changes.extend(self.skip_forgotten_time(feeds, compared_up_to));
        changes.extend(self.advance(cx, wanted));

        let stores = &ShardStores::new(cx, peers, &self.shard);
        let progress = Progress {
            readers: &self.readers,
            stores,
            reason,
            wanted,
            end: self.end(cx),
            short_sync: cx.restrictions.short_sync,
            must_make_room: self
                .feeds()
                .filter_map(|id| feeds.get(id))
                .any(|feed| feed.coverage().has_most_fetches()),
        };
        if let Some(ending) = progress.ending(cx.now.mono - self.timeout_from) {
            changes.extend(self.report_lacking_messages(feeds));
            changes.extend(self.close(cx, ending));
            return Step { changes, has_ended: true };
        }
        let give_up_at = self.timeout_from + progress.timeout();
        self.read_on(cx, peers, feeds, give_up_at);
        Step { changes, has_ended: false }
    }

    /// Gives the members that needed the survey their anchor and their baseline, unless no Store
    /// has answered it. The anchor may move the start of their ranges back.
    fn finish_survey(&mut self, cx: &Context) -> Vec<RecoveryChange> {
        let mut changes = Vec::new();
        let Some(past) = self.survey.take().and_then(Survey::into_past) else { return changes };
        self.timeout_from = cx.now.mono;
        self.reads_up_to = cx.clock.moment();

        let hashes = Arc::new(past.hashes);
        for member in self.members.iter_mut().filter(|member| member.plan.needs_survey) {
            let before = member.plan.from;
            let baseline = Baseline { hashes: hashes.clone(), newest: past.newest, before };
            let baseline = if hashes.is_empty() { None } else { Some(baseline) };
            let anchor = before.min(past.anchor);
            member.baseline = baseline.clone();
            member.plan.from = anchor;
            self.position = self.position.min(anchor);
            let event = RecoveryEvent::AnchorFound { task: self.id, anchor, baseline };
            changes.push(event.for_feed(member.feed));
        }
        changes
    }

    /// Starts reading further Stores, if fewer than `wanted` are done or doing well.
    fn add_readers(&mut self, cx: &Context, peers: &Peers, wanted: usize) {
        let stores = ShardStores::new(cx, peers, &self.shard);
        for peer in stores::choose(self.id, &stores, &self.readers, wanted, self.end(cx)) {
            self.readers.push(Reader::new(peer, self.position, self.end_by_our_clock(cx)));
        }
    }

    /// Moves each reader past its page, if the feeds now have all that they need from it.
    fn review_pages(&mut self, cx: &mut Context, feeds: &Feeds) {
        let now = cx.now.mono;
        let known = |hash: &MessageHash| known_timestamp(&self.members, feeds, hash);
        let shown = cx.clock.lower_bound(cx.clock.moment()).unwrap_or(Timestamp::MIN);
        let latest_possible = cx.now.wall.max(shown) + cx.config.timestamp_margin();
        for reader in &mut self.readers {
            let before = reader.reached();
            let latest = reader.review_page(now, known);
            reader.listed_mut().review(latest_possible, known);
            if let Some(timestamp) = latest {
                cx.clock.handle_stored(reader.peer(), &self.shard, timestamp);
            }
            if reader.reached() > before {
                self.timeout_from = now;
            }
        }
    }

    /// Below its dedup floor a feed cannot tell new messages from delivered ones, so the readers
    /// skip that time. This returns a gap for whatever part of it lies beyond `compared_up_to`, and
    /// has not been compared by another task either.
    fn skip_forgotten_time(
        &mut self,
        feeds: &Feeds,
        compared_up_to: Timestamp,
    ) -> Vec<RecoveryChange> {
        let mut gaps = Vec::new();
        let mut lowest_floor = Timestamp::MAX;
        for Member { feed: id, plan, .. } in &self.members {
            let Some(feed) = feeds.get(*id) else { continue };
            let floor = feed.dedup_floor();
            lowest_floor = lowest_floor.min(floor);

            let unasked_from =
                plan.suspected_from.unwrap_or(plan.uncompared_from).max(compared_up_to);
            let start = feed.coverage().first_unread(unasked_from);
            if start < floor.min(self.created_at) {
                let range = TimeRange { start, end: floor };
                gaps.push(RecoveryEvent::Gap { range, cause: GapCause::Overflow }.for_feed(*id));
            }
        }
        for reader in &mut self.readers {
            reader.skip_to(lowest_floor);
        }
        gaps
    }

    /// Moves the task and its feeds on to where `wanted` Stores have been read.
    fn advance(&mut self, cx: &Context, wanted: usize) -> Vec<RecoveryChange> {
        let reached = progress::reached_by(&self.readers, wanted);
        let Some(reached) = reached.filter(|reached| *reached > self.position) else {
            return Vec::new();
        };
        self.position = reached;
        let advanced = || RecoveryEvent::Advanced {
            task: self.id,
            reached,
            task_created_at: self.created_at,
            earliest_to_come: earliest_to_come(cx, self.reads_up_to),
        };
        self.feeds().map(|feed| advanced().for_feed(feed)).collect()
    }

    /// Sends the next requests if the subscriptions have room, and sets the timeout.
    fn read_on(&mut self, cx: &mut Context, peers: &Peers, feeds: &Feeds, give_up_at: Instant) {
        let has_room = self.feeds().all(|feed| feeds.has_room_for_recovered(&cx.config, feed));
        self.restarts_timeout = !has_room || peers.is_offline();
        // Once the time is up, only the answers that are on their way are waited for.
        if give_up_at <= cx.now.mono {
            return;
        }
        if has_room {
            self.send_requests(cx, peers);
        }
        if !self.restarts_timeout {
            self.waiting.wake_at(give_up_at);
        }
    }

    /// Returns gaps for the messages that Stores have listed and nobody has handed over. The next
    /// comparison may not find them, since it may ask other Stores. A listing names no topics, so
    /// every member gets these gaps.
    fn report_lacking_messages(&self, feeds: &Feeds) -> Vec<RecoveryChange> {
        let mut gaps = Vec::new();
        for Member { feed: id, plan, .. } in &self.members {
            let Some(feed) = feeds.get(*id) else { continue };
            let wanted_from = plan.from.max(feed.coverage().start()).max(feed.dedup_floor());
            let lacking =
                |reader: &Reader| reader.listed().lacking_range(wanted_from.max(reader.reached()));
            let mut ranges: Vec<_> = self.readers.iter().filter_map(lacking).collect();
            // In this order, the feed leaves out the part of a gap that it has just reported.
            ranges.sort_by_key(|range| range.start);
            for range in ranges {
                gaps.push(RecoveryEvent::Gap { range, cause: GapCause::NoStore }.for_feed(*id));
            }
        }
        gaps
    }

    /// Ends the fetch of each member.
    fn close(&self, cx: &Context, ending: Ending) -> Vec<RecoveryChange> {
        let task = self.id;
        let earliest_to_come = earliest_to_come(cx, self.reads_up_to);
        let mut changes = Vec::new();
        for &Member { feed, plan, .. } in &self.members {
            if ending == Ending::Unanswered
                && let Some(suspected_from) = plan.suspected_from
            {
                let start = suspected_from.max(self.furthest_reached());
                let range = TimeRange { start, end: self.end_by_our_clock(cx) };
                changes.push(RecoveryEvent::Gap { range, cause: GapCause::NoStore }.for_feed(feed));
            }
            let event = match ending {
                Ending::Complete => {
                    RecoveryEvent::Completed { task, up_to: self.reads_up_to, earliest_to_come }
                }
                Ending::CutShort => RecoveryEvent::Abandoned { task },
                Ending::Unanswered => RecoveryEvent::Unanswered { task },
            };
            changes.push(event.for_feed(feed));
        }
        changes
    }

    /// None of the messages that the task must read has a later timestamp than this, by our clock
    /// or by what the Stores have shown. On a busy topic, reading stops there.
    fn end(&self, cx: &Context) -> Timestamp {
        // The Stores' clocks are about one tolerance beyond the lower bound, and they accept
        // timestamps up to another one beyond that.
        let lower_bound = cx.clock.lower_bound(self.reads_up_to).unwrap_or(Timestamp::MIN);
        self.end_by_our_clock(cx).max(lower_bound + WakuMessage::STAMP_TOLERANCE * 2)
    }

    fn end_by_our_clock(&self, cx: &Context) -> Timestamp {
        self.created_at + cx.config.timestamp_margin()
    }

    /// How far the slowest of the Stores has been read that are working and have been asked. That
    /// one may hold messages which the others lack.
    fn reached_by_all_at_work(&self, stores: &ShardStores) -> Timestamp {
        let is_at_work = |reader: &&Reader| {
            stores::is_working(stores, reader) && (reader.is_asking() || reader.has_listed())
        };
        let slowest = self.readers.iter().filter(is_at_work).map(Reader::reached).min();
        slowest.unwrap_or(self.furthest_reached()).max(self.position)
    }

    /// The furthest that any Store has been read.
    fn furthest_reached(&self) -> Timestamp {
        self.readers.iter().map(Reader::reached).fold(self.position, Timestamp::max)
    }
}
