//! Compares one range of up to ten topics with several Stores, and delivers the union of what they
//! have. One Store is not enough: a restarted node has holes and answers 200 all the same.

mod replies;
mod requests;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{ContentTopic, MessageHash, PubsubTopic, Timestamp, WakuMessage};

pub(super) use self::replies::Recipients;
use super::coverage::Plan;
use super::feeds::Feeds;
use super::reader::Reader;
use crate::baseline::Baseline;
use crate::capacity::{Quota, Waiting};
use crate::clock::Moment;
use crate::context::Context;
use crate::ids::{FeedId, RecoveryId};
use crate::item::GapCause;
use crate::page_size::PageSizer;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers, STORE_POOL_SIZE};
use crate::request::Purpose;
use crate::survey::Survey;
use crate::time::Instant;

/// How long, while we are online, a task waits for further Stores once one has answered in full.
const FURTHER_STORE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it waits for the first.
const FIRST_STORE_TIMEOUT: Duration = Duration::from_secs(60);
/// A 429 is an answer, so a further Store that gives it is waited for longer. Under a limit by the
/// minute, nwaku refills a peer's bucket every three minutes.
const FURTHER_LIMITED_TIMEOUT: Duration = Duration::from_secs(200);
/// The same for the first.
const FIRST_LIMITED_TIMEOUT: Duration = Duration::from_secs(600);
/// A routine comparison asks this many, in turns, to stay within two requests a minute.
const ROUTINE_STORES: usize = 2;
const MAX_READERS: usize = 8;

#[derive(Debug)]
pub(super) struct Member {
    pub(super) feed: FeedId,
    /// `None` for all of them.
    pub(super) topic: Option<ContentTopic>,
    pub(super) plan: Plan,
    /// The feed's as it was when this fetch began. A later one is about a later range.
    pub(super) baseline: Option<Baseline>,
}

#[derive(Debug)]
pub(super) struct Task {
    id: RecoveryId,
    shard: PubsubTopic,
    members: Vec<Member>,
    /// What the queries name. It stays the same, since cursors belong to their query.
    topics: Vec<ContentTopic>,
    /// It comes first for feeds that have only our own clock to say where they start.
    survey: Option<Survey>,
    /// Every Store that is being waited for has come this far.
    position: Timestamp,
    /// When the task was made, by our wall clock and as a moment. It reads all that was stored by then.
    made: Timestamp,
    moment: Moment,
    readers: Vec<Reader>,
    sizer: PageSizer,
    /// How many messages were new on the foremost page.
    news_on_last_page: usize,
    /// The last progress, or the last moment at which none could be expected.
    waiting_since: Instant,
    is_excused: bool,
    waiting: Waiting,
}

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
        let unanchored = members.iter().filter(|member| member.plan.needs_baseline);
        let survey = unanchored
            .map(|member| member.plan.from)
            .max()
            .map(|before| Survey::of_the_past(cx.now.mono, shard.clone(), topics.clone(), before));
        Self {
            id,
            shard,
            position: members.iter().map(|member| member.plan.from).min().unwrap_or(cx.now.wall),
            members,
            topics,
            survey,
            made: cx.now.wall,
            moment: cx.clock.moment(),
            readers: Vec::new(),
            sizer: PageSizer::default(),
            news_on_last_page: 0,
            waiting_since: cx.now.mono,
            is_excused: false,
            waiting: Waiting::until(cx.now.mono),
        }
    }

    /// Starts the wait for the Stores afresh.
    pub(super) fn excuse(&mut self) {
        self.is_excused = true;
        self.survey.iter_mut().for_each(Survey::restart_wait);
    }

    /// There can be a thousand tasks, so each is looked at only when it can do something.
    pub(super) fn has_work(&self, cx: &Context) -> bool {
        self.waiting.is_over(cx.now.mono, &cx.capacity)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.waiting.deadline()
    }

    fn is_routine(&self) -> bool {
        self.members.iter().all(|member| member.plan.doubt.is_none())
    }

    /// Takes out the feeds whose subscriptions are full, so that they hold up no other.
    pub(super) fn split(
        &mut self,
        cx: &Context,
        feeds: &mut Feeds,
        id: RecoveryId,
    ) -> Option<Self> {
        self.members
            .retain(|it| feeds.get(it.feed).is_some_and(|feed| feed.coverage.has_fetch(self.id)));
        let has_room = |member: &Member| feeds.has_room(cx, member.feed);
        let is_mixed = self.members.iter().any(has_room) && !self.members.iter().all(has_room);
        if !is_mixed || self.survey.is_some() {
            return None;
        }
        let full: Vec<_> = self.members.extract_if(.., |member| !has_room(member)).collect();
        for feed in full.iter().map(|member| member.feed) {
            feeds.get_mut(feed)?.coverage.transfer(self.id, id);
        }
        Some(Self {
            survey: None,
            position: self.position,
            made: self.made,
            moment: self.moment,
            readers: self.readers.iter().map(Reader::fork).collect(),
            sizer: self.sizer,
            ..Self::new(cx, id, self.shard.clone(), full)
        })
    }

    /// Does what can be done now, and returns false when the task is over.
    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) -> bool {
        loop {
            let downloads = cx.capacity.downlink.started();
            let goes_on = self.step(cx, peers, feeds);
            // A Store that has been passed over may now have a later one's download to wait for.
            if !goes_on || cx.capacity.downlink.started() == downloads {
                return goes_on;
            }
        }
    }

    fn step(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) -> bool {
        let now = cx.now.mono;
        if self.members.is_empty() {
            return false;
        }
        self.waiting = Waiting::default();
        if self.is_excused {
            self.waiting_since = now;
        }
        if !self.finish_survey(cx, peers, feeds) {
            self.is_excused = peers.is_offline();
            return true;
        }
        let wanted = match self.is_routine() {
            true => peers.pool(&self.shard, Service::Store).len().clamp(1, ROUTINE_STORES),
            false => peers.candidates(&self.shard, Service::Store).take(STORE_POOL_SIZE).count(),
        };
        self.recruit(cx, peers, wanted);
        self.review(cx, feeds, wanted);

        let end = self.end(cx);
        let done = self.readers.iter().filter(|reader| reader.is_done(end)).count();
        let is_asking = self.readers.iter().any(|reader| reader.asked.is_some());
        let give_up = self.waiting_since + self.timeout(cx, peers, done > 0);
        // A Store that has left the shard is no longer among those wanted, so it stands in for none.
        let still_counts = |reader: &&Reader| {
            reader.is_done(end)
                && peers.candidates(&self.shard, Service::Store).any(|it| *it == reader.peer)
        };
        let is_complete = self.readers.iter().filter(still_counts).count() >= wanted
            && !self.awaits_listed_bodies(cx, peers);
        if is_complete || give_up <= now && !is_asking {
            self.close(cx, peers, feeds, done > 0);
            return false;
        }

        let is_paused = !self.members.iter().all(|member| feeds.has_room(cx, member.feed));
        self.is_excused = is_paused || peers.is_offline();
        // Once the time is up, only the answers that are on their way are waited for.
        if !is_paused && now < give_up {
            self.ask(cx, peers);
        }
        if !self.is_excused && now < give_up {
            self.waiting.wake_at(give_up);
        }
        true
    }

    /// Returns false while a survey is under way. Its result may move the range's start back.
    fn finish_survey(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) -> bool {
        let Some(survey) = &mut self.survey else { return true };
        if !survey.drive(cx, peers, &Purpose::Baseline(self.id), &mut self.waiting) {
            return false;
        }
        let Some(past) = self.survey.take().and_then(Survey::into_past) else { return true };
        let hashes = Arc::new(past.hashes);
        self.waiting_since = cx.now.mono;
        self.moment = cx.clock.moment();
        for Member { feed: id, plan, baseline: own_baseline, .. } in &mut self.members {
            let Some(feed) = feeds.get_mut(*id).filter(|_| plan.needs_baseline) else { continue };
            let baseline =
                Baseline { hashes: hashes.clone(), newest: past.newest, before: plan.from };
            feed.baseline = (!hashes.is_empty()).then_some(baseline);
            own_baseline.clone_from(&feed.baseline);
            plan.from = plan.from.min(past.anchor);
            feed.coverage.set_anchor(self.id, plan.from);
            self.position = self.position.min(plan.from);
            feeds.handle_anchored(cx, *id);
        }
        true
    }

    /// Whether a Store has more to read, and a rate limit sets the pace of that.
    fn is_paced(&self, cx: &Context, peers: &Peers, reader: &Reader) -> bool {
        let is_limited =
            |conn: &Connection| cx.capacity.is_limited(cx.now.mono, conn.id, Quota::Recovery);
        !reader.is_done(self.end(cx)) && self.connection(peers, reader).is_some_and(is_limited)
    }

    /// Whether only a rate limit keeps us from messages that a Store has listed. The next comparison
    /// may ask other Stores, which need not have them.
    fn awaits_listed_bodies(&self, cx: &Context, peers: &Peers) -> bool {
        self.readers.iter().any(|it| it.unknown().is_some() && self.is_paced(cx, peers, it))
    }

    fn timeout(&self, cx: &Context, peers: &Peers, is_answered: bool) -> Duration {
        let is_limited = |reader: &Reader| self.is_paced(cx, peers, reader);
        let waits_for_limit = self.awaits_listed_bodies(cx, peers)
            || !self.is_routine() && self.readers.iter().any(is_limited);
        match (waits_for_limit, is_answered) {
            (false, false) => FIRST_STORE_TIMEOUT,
            (false, true) => FURTHER_STORE_TIMEOUT,
            (true, false) => FIRST_LIMITED_TIMEOUT,
            (true, true) => FURTHER_LIMITED_TIMEOUT,
        }
    }

    /// No message that was stored when the task was made is stamped later, by our clock or by what
    /// the Stores have shown. On a busy topic, reading stops there.
    fn end(&self, cx: &Context) -> Timestamp {
        let by_stores = cx.clock.lower_bound(self.moment).unwrap_or(Timestamp::MIN);
        (self.made + cx.config.timestamp_margin()).max(by_stores + WakuMessage::STAMP_TOLERANCE * 2)
    }

    /// Adds readers from the pool, while fewer than `wanted` are done or doing well.
    fn recruit(&mut self, cx: &mut Context, peers: &Peers, wanted: usize) {
        let end = self.end(cx);
        let is_sound = |it: &&Reader| {
            it.is_done(end)
                || !it.is_failing() && !it.is_limited && self.connection(peers, it).is_some()
        };
        let sound = self.readers.iter().filter(is_sound).count();
        let vacancies = wanted.saturating_sub(sound).min(MAX_READERS - self.readers.len());
        if vacancies == 0 {
            return;
        }
        let pool =
            peers.pool(&self.shard, Service::Store).iter().filter_map(|id| peers.connection(*id));
        let mut idle: Vec<_> =
            pool.filter(|conn| self.readers.iter().all(|it| it.peer != conn.peer)).collect();
        let turn = self.id.0 % idle.len().max(1) as u64;
        idle.rotate_left(turn as usize);
        idle.sort_by_key(|conn| conn.is_penalized(Service::Store));
        let (start, end) = (self.position, self.made + cx.config.timestamp_margin());
        self.readers.extend(idle.iter().take(vacancies).map(|it| Reader::new(it.peer, start, end)));
    }

    /// Takes stock of what the readers have dealt with, and moves the feeds' positions.
    fn review(&mut self, cx: &mut Context, feeds: &mut Feeds, wanted: usize) {
        for reader in &mut self.readers {
            let before = reader.pager.reached();
            if let Some(stamp) = reader.review(cx.now.mono, |it| known(&self.members, feeds, it)) {
                cx.clock.handle_stored(reader.peer, &self.shard, stamp);
            }
            if reader.pager.reached() > before {
                self.waiting_since = cx.now.mono;
            }
        }
        // Below its floor a feed cannot tell new from delivered, so that time is not read again.
        // Whatever of it no Store has been asked for is reported.
        let best = self.best();
        let mut lowest_floor = Timestamp::MAX;
        for Member { feed: id, plan, .. } in &self.members {
            let Some(feed) = feeds.get(*id) else { continue };
            let floor = feed.seen.floor();
            lowest_floor = lowest_floor.min(floor);
            let start = feed.coverage.first_unread(plan.doubt.unwrap_or(plan.uncompared).max(best));
            if start < floor.min(self.made) {
                feeds.report(cx, *id, (start, floor), GapCause::Overflow);
            }
        }
        for reader in &mut self.readers {
            if reader.asked.is_none() && reader.unknown().is_none() {
                reader.pager.skip_to(lowest_floor);
            }
        }

        let mut reached: Vec<_> =
            self.readers.iter().map(|reader| reader.pager.reached()).collect();
        reached.sort_unstable_by(|a, b| b.cmp(a));
        let Some(&position) =
            reached.get(wanted.saturating_sub(1)).filter(|it| **it > self.position)
        else {
            return;
        };
        self.position = position;
        for member in &self.members {
            let Some(feed) = feeds.get_mut(member.feed) else { continue };
            feed.coverage.advance(self.id, position, self.made);
            feed.coverage.note_read(self.id, position.min(cx.now.wall));
            feed.coverage.raise_anchor(earliest_to_come(cx, self.moment));
            feeds.handle_progress(cx, member.feed);
        }
    }

    /// Ends the task. What no Store has answered for is reported if it was in doubt. Either way it is
    /// asked for again in the next comparison, as is the rest of a Store that a limit or an
    /// interruption has cut short.
    fn close(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds, is_answered: bool) {
        let best = self.best();
        let is_cut_short = |it: &Reader| {
            it.has_listed && self.is_paced(cx, peers, it)
                || it.was_interrupted && !it.is_done(self.end(cx))
        };
        let is_complete = is_answered && !self.readers.iter().any(is_cut_short);
        for &Member { feed: id, plan, .. } in &self.members {
            if let Some(doubt) = plan.doubt.filter(|_| !is_answered) {
                let end = self.made + cx.config.timestamp_margin();
                feeds.report(cx, id, (doubt.max(best), end), GapCause::NoStore);
            }
            let Some(feed) = feeds.get_mut(id) else { continue };
            if is_complete {
                feed.coverage.raise_anchor(earliest_to_come(cx, self.moment));
            }
            feed.coverage.end(self.id, is_complete);
            feeds.handle_progress(cx, id);
        }
    }

    /// The furthest that any Store has come.
    fn best(&self) -> Timestamp {
        self.readers.iter().map(|reader| reader.pager.reached()).fold(self.position, Timestamp::max)
    }

    fn connection<'a>(&self, peers: &'a Peers, reader: &Reader) -> Option<&'a Connection> {
        peers.store(&self.shard, &reader.peer)
    }
}

impl Member {
    fn wants(&self, feeds: &Feeds, hash: &MessageHash, stamp: Timestamp) -> bool {
        let Some(feed) = feeds.get(self.feed) else { return false };
        self.plan.from <= stamp
            && feed.seen.floor() < stamp
            && !self.baseline.as_ref().is_some_and(|baseline| baseline.excludes(hash, stamp))
    }
}

/// The earliest stamp that any Store accepts from `moment` on, if the Stores have shown a time.
pub(super) fn earliest_to_come(cx: &Context, moment: Moment) -> Option<Timestamp> {
    cx.clock.lower_bound(moment).map(|time| time - cx.config.timestamp_margin())
}

/// The stamp of a listed message that no member needs, or one that is no later. A listing names no
/// topic, but the feed that knows the hash does.
fn known(members: &[Member], feeds: &Feeds, hash: &MessageHash) -> Option<Timestamp> {
    let stamp_in = |member: &Member| feeds.get(member.feed)?.seen.get(hash);
    if let Some((topic, stamp)) = members.iter().find_map(|it| Some((&it.topic, stamp_in(it)?))) {
        let mut twins = members.iter().filter(|member| member.topic == *topic);
        let is_needless = twins.all(|it| stamp_in(it).is_some() || !it.wants(feeds, hash, stamp));
        return is_needless.then_some(stamp);
    }
    let mut baselines = members.iter().filter_map(|it| it.baseline.as_ref());
    let newest = baselines.find(|baseline| baseline.hashes.contains(hash))?.newest;
    let is_old = members.iter().all(|member| !member.wants(feeds, hash, newest));
    members.iter().map(|member| member.plan.from.min(newest)).min().filter(|_| is_old)
}
