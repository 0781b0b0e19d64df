//! Compares one range of up to ten topics with several Stores, and delivers the union of what they
//! have. One Store is not enough: a restarted node has holes and answers 200 all the same.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::store::{self, MAX_HASHES_PER_QUERY, MAX_PAGE_LEN};
use waku_proto::{ContentTopic, MessageHash, PubsubTopic, Status, Timestamp};

use super::coverage::Plan;
use super::feeds::{Arrival, FeedId, Feeds};
use super::reader::{Asked, Reader};
use crate::boundary::ConnectionId;
use crate::context::{Context, Purpose, Quota, Reply};
use crate::dedup::Dedup;
use crate::item::GapCause;
use crate::pager::bodies_per_page;
use crate::peers::{Link, PeerFailure, Peers, STORE_POOL_SIZE, Service};
use crate::time::{Instant, earliest};

/// How long, while we are online, a task waits for further Stores once one has answered in full.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long it waits for the first.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
/// A routine comparison asks this many, in turns, to stay within two requests a minute.
const ROUTINE_STORES: usize = 2;
/// A Store's rate limit is waited out this many times in a row before another Store is preferred.
const MAX_REFUSALS: u32 = 3;
const MAX_READERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskId(pub(super) u64);

#[derive(Debug)]
pub(super) struct Member {
    pub(super) feed: FeedId,
    /// `None` for all of them.
    pub(super) topic: Option<ContentTopic>,
    pub(super) plan: Plan,
}

#[derive(Debug)]
pub(super) struct Task {
    id: TaskId,
    shard: PubsubTopic,
    members: Vec<Member>,
    /// What the queries name. It stays the same, since cursors belong to their query.
    topics: Vec<ContentTopic>,
    /// Every Store that is being waited for has come this far.
    position: Timestamp,
    /// When the task was made. It asks for stamps up to a margin later.
    made: Timestamp,
    readers: Vec<Reader>,
    /// The last progress, or the last moment at which none could be expected.
    waiting_since: Instant,
    is_excused: bool,
    /// The connections on which it waits for a free stream.
    awaited: Vec<ConnectionId>,
    pub(super) deadline: Option<Instant>,
}

impl Task {
    pub(super) fn new(cx: &Context, id: TaskId, shard: PubsubTopic, members: Vec<Member>) -> Self {
        let mut topics: Vec<_> = members.iter().filter_map(|member| member.topic.clone()).collect();
        topics.sort();
        topics.dedup();
        Self {
            id,
            shard,
            position: members.iter().map(|member| member.plan.from).min().unwrap_or(cx.now.wall),
            members,
            topics,
            made: cx.now.wall,
            readers: Vec::new(),
            waiting_since: cx.now.mono,
            is_excused: false,
            awaited: Vec::new(),
            deadline: Some(cx.now.mono),
        }
    }

    /// Starts the wait for the Stores afresh.
    pub(super) fn excuse(&mut self) {
        self.is_excused = true;
    }

    /// There can be a thousand tasks, so each is looked at only when it can do something.
    pub(super) fn has_work(&self, cx: &Context) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= cx.now.mono)
            || self.awaited.iter().any(|id| cx.free_streams(*id, Quota::Recover) > 0)
    }

    fn is_routine(&self) -> bool {
        self.members.iter().all(|member| member.plan.doubt.is_none())
    }

    /// Returns the messages that a routine comparison has found, which Filter should have pushed.
    pub(super) fn handle_reply(
        &mut self,
        cx: &mut Context,
        (peers, feeds, own): (&Peers, &mut Feeds, &Dedup),
        reply: &Reply,
    ) -> Vec<Arrival> {
        let mut news = Vec::new();
        self.deadline = Some(cx.now.mono);
        let Some(index) = self.readers.iter().position(|it| it.peer == reply.peer) else {
            return news;
        };
        let asked = core::mem::replace(&mut self.readers[index].asked, Asked::Nothing);
        let result = cx.read::<store::Response>(reply).and_then(|page| match asked {
            Asked::Nothing => Ok(()),
            Asked::Page => self.readers[index].handle_page(&page),
            Asked::Bodies(hashes) => {
                self.take_bodies(cx, (feeds, own), index, (hashes, page), &mut news)
            }
        });
        match (result, peers.link(reply.connection)) {
            (Ok(()), Some(link)) => link.report_success(cx, Service::Store),
            (Ok(()), None) => {}
            (Err(PeerFailure::Disconnected), _) => self.readers[index].restart(),
            (Err(failure), _) => {
                let failures = self.readers[index].handle_failure(cx.now.mono, &mut cx.rng);
                if failure.status() != Some(Status::TooManyRequests) || failures >= MAX_REFUSALS {
                    cx.blame(reply, &failure);
                }
            }
        }
        news
    }

    fn take_bodies(
        &mut self,
        cx: &mut Context,
        (feeds, own): (&mut Feeds, &Dedup),
        index: usize,
        (asked, page): (Vec<MessageHash>, store::Response),
        news: &mut Vec<Arrival>,
    ) -> Result<(), PeerFailure> {
        let is_routine = self.is_routine();
        let reader = &mut self.readers[index];
        // A Store that returns none of what it has listed would be asked for ever.
        let mut result = Err(PeerFailure::BadPage);
        for entry in page.entries.into_iter().filter(|entry| asked.contains(&entry.hash)) {
            let arrival = entry.data.map(|data| Arrival::new(data, reader.peer, true, own));
            if arrival.as_ref().is_some_and(|arrival| arrival.wire_hash != entry.hash) {
                return Err(PeerFailure::BadPage);
            }
            result = Ok(());
            let fits = |it: &Arrival| {
                it.received.pubsub_topic == self.shard && it.stamp <= self.made + cx.config.margin()
            };
            let arrival = arrival.filter(fits);
            reader.handle_body(&entry.hash, arrival.as_ref().map(|arrival| arrival.stamp));
            let Some(arrival) = arrival else { continue };
            let mut is_new = false;
            let topic = arrival.received.content_topic();
            for member in
                self.members.iter().filter(|it| it.topic.as_ref().is_none_or(|it| it == topic))
            {
                is_new |= member.wants(feeds, arrival.stamp)
                    && feeds.deliver(cx, member.feed, arrival.clone());
            }
            news.extend((is_new && is_routine).then_some(arrival));
        }
        result
    }

    /// Takes out the feeds whose subscriptions are full, so that they hold up no other.
    pub(super) fn split(&mut self, cx: &Context, feeds: &mut Feeds, id: TaskId) -> Option<Self> {
        self.members
            .retain(|it| feeds.get(it.feed).is_some_and(|feed| feed.coverage.has_fetch(self.id)));
        let has_room = |member: &Member| feeds.has_room(cx, member.feed);
        if self.members.iter().all(has_room) || !self.members.iter().any(has_room) {
            return None;
        }
        let full: Vec<_> = self.members.extract_if(.., |member| !has_room(member)).collect();
        for feed in full.iter().map(|member| member.feed) {
            feeds.get_mut(feed)?.coverage.transfer(self.id, id);
        }
        let readers = self.readers.iter().map(Reader::fork).collect();
        let (position, made) = (self.position, self.made);
        Some(Self { position, made, readers, ..Self::new(cx, id, self.shard.clone(), full) })
    }

    /// Does what can be done now, and returns false when the task is over.
    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) -> bool {
        let now = cx.now.mono;
        if self.members.is_empty() {
            return false;
        }
        let wanted = match self.is_routine() {
            true => peers.pool(&self.shard, Service::Store).len().clamp(1, ROUTINE_STORES),
            false => peers.prospects(&self.shard, Service::Store).take(STORE_POOL_SIZE).count(),
        };
        self.recruit(cx, peers, wanted);
        self.review(cx, feeds, wanted);

        let done = self.readers.iter().filter(|reader| reader.is_done()).count();
        let is_asking = self.readers.iter().any(|reader| reader.asked != Asked::Nothing);
        if self.is_excused {
            self.waiting_since = now;
        }
        let give_up = self.waiting_since + if done > 0 { PATIENCE } else { FIRST_PATIENCE };
        if done >= wanted || give_up <= now && !is_asking {
            self.close(cx, feeds, done > 0);
            return false;
        }

        let is_paused = !self.members.iter().all(|member| feeds.has_room(cx, member.feed));
        self.is_excused = is_paused || peers.is_offline();
        self.deadline = None;
        self.awaited.clear();
        if !is_paused {
            self.ask(cx, peers);
        }
        if !self.is_excused && now < give_up {
            self.deadline = earliest([self.deadline, Some(give_up)]);
        }
        true
    }

    /// Adds readers from the pool, while fewer than `wanted` are done or doing well.
    fn recruit(&mut self, cx: &mut Context, peers: &Peers, wanted: usize) {
        let is_sound =
            |it: &&Reader| it.is_done() || !it.is_failing() && self.link(peers, it).is_some();
        let sound = self.readers.iter().filter(is_sound).count();
        let vacancies = wanted.saturating_sub(sound).min(MAX_READERS - self.readers.len());
        if vacancies == 0 {
            return;
        }
        let pool = peers.pool(&self.shard, Service::Store).iter().filter_map(|id| peers.link(*id));
        let mut idle: Vec<_> =
            pool.filter(|link| self.readers.iter().all(|it| it.peer != link.peer)).collect();
        let turn = self.id.0 % idle.len().max(1) as u64;
        idle.rotate_left(turn as usize);
        idle.sort_by_key(|link| link.is_benched(Service::Store));
        let end = self.made + cx.config.margin();
        self.readers
            .extend(idle.iter().take(vacancies).map(|it| Reader::new(it.peer, self.position, end)));
    }

    /// Takes stock of what the readers have dealt with, and moves the feeds' positions.
    fn review(&mut self, cx: &mut Context, feeds: &mut Feeds, wanted: usize) {
        for reader in &mut self.readers {
            if reader.review(cx.now.mono, |hash| known(&self.members, feeds, hash)) {
                self.waiting_since = cx.now.mono;
            }
        }
        // Below its floor a feed cannot tell new from delivered, so that time is not read again.
        let best = self.best();
        let mut lowest_floor = Timestamp::MAX;
        for Member { feed, plan, .. } in &self.members {
            let Some(floor) = feeds.get(*feed).map(|feed| feed.seen.floor()) else { continue };
            lowest_floor = lowest_floor.min(floor);
            if let Some(start) =
                plan.doubt.map(|doubt| doubt.max(best)).filter(|it| *it < floor.min(self.made))
            {
                feeds.report(cx, *feed, (start, floor), GapCause::Overflow);
            }
        }
        for reader in self
            .readers
            .iter_mut()
            .filter(|it| it.asked == Asked::Nothing && it.unknown().is_none())
        {
            reader.pager.skip_to(lowest_floor);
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
            feed.coverage.advance(self.id, position.min(self.made));
            feeds.handle_progress(cx, member.feed);
        }
    }

    fn ask(&mut self, cx: &mut Context, peers: &Peers) {
        let working =
            self.readers.iter().filter(|it| !it.is_failing() && self.link(peers, it).is_some());
        let slowest = working.map(|reader| reader.pager.reached()).min().unwrap_or(Timestamp::MAX);
        for index in 0..self.readers.len() {
            let reader = &self.readers[index];
            let link = self.link(peers, reader).filter(|link| !link.is_in_doubt());
            let Some(link) = link.filter(|_| reader.asked == Asked::Nothing && !reader.is_done())
            else {
                continue;
            };
            if cx.now.mono < reader.ready_at(slowest) {
                self.deadline = earliest([self.deadline, Some(reader.ready_at(slowest))]);
            } else if cx.free_streams(link.id, Quota::Recover) == 0 {
                self.is_excused |= !reader.is_failing();
                self.awaited.push(link.id);
            } else if let Some((request, asked)) = self.next_request(cx, reader) {
                cx.ask_store(link, request, Purpose::Recover(self.id));
                self.readers[index].asked = asked;
            }
        }
    }

    fn next_request(&self, cx: &Context, reader: &Reader) -> Option<(store::Request, Asked)> {
        let Some(unknown) = reader.unknown() else {
            return Some((reader.pager.request(&self.shard, self.topics.clone()), Asked::Page));
        };
        // A Store that has been failing is not relied on for bodies that others have listed too.
        let is_on_its_way = |hash: &&MessageHash| {
            let mut sound = self.readers.iter().filter(|other| !other.is_failing());
            sound
                .any(|other| matches!(&other.asked, Asked::Bodies(hashes) if hashes.contains(hash)))
        };
        let count = bodies_per_page(&cx.config).min(MAX_HASHES_PER_QUERY);
        let hashes: Vec<_> =
            unknown.iter().filter(|hash| !is_on_its_way(hash)).take(count).copied().collect();
        let mut request = store::Request::default();
        (request.include_data, request.forward) = (true, true);
        (request.hashes, request.limit) = (hashes.clone(), Some(MAX_PAGE_LEN as u64));
        (!hashes.is_empty()).then_some((request, Asked::Bodies(hashes)))
    }

    /// Ends the task. What no Store has answered for is reported if it was in doubt, and otherwise
    /// left to the next comparison.
    fn close(&mut self, cx: &mut Context, feeds: &mut Feeds, is_answered: bool) {
        let best = self.best();
        for &Member { feed: id, plan, .. } in &self.members {
            if let Some(doubt) = plan.doubt.filter(|_| !is_answered) {
                let end = self.made + cx.config.margin();
                feeds.report(cx, id, (doubt.max(best), end), GapCause::NoStore);
            }
            let Some(feed) = feeds.get_mut(id) else { continue };
            feed.coverage.end(self.id, !is_answered && plan.doubt.is_none());
            feeds.handle_progress(cx, id);
        }
    }

    /// The furthest that any Store has come.
    fn best(&self) -> Timestamp {
        self.readers.iter().map(|reader| reader.pager.reached()).fold(self.position, Timestamp::max)
    }

    fn link<'a>(&self, peers: &'a Peers, reader: &Reader) -> Option<&'a Link> {
        peers
            .links()
            .find(|link| link.peer == reader.peer && link.serves(&self.shard, Service::Store))
    }
}

impl Member {
    fn wants(&self, feeds: &Feeds, stamp: Timestamp) -> bool {
        self.plan.from <= stamp
            && feeds.get(self.feed).is_some_and(|feed| feed.seen.floor() < stamp)
    }
}

/// The stamp of a listed message that no member needs. A listing names no topic, but the feed that
/// knows the hash does.
fn known(members: &[Member], feeds: &Feeds, hash: &MessageHash) -> Option<Timestamp> {
    let stamp_in = |member: &Member| feeds.get(member.feed)?.seen.get(hash);
    let (topic, stamp) =
        members.iter().find_map(|member| Some((&member.topic, stamp_in(member)?)))?;
    let mut twins = members.iter().filter(|member| member.topic == *topic);
    twins.all(|member| stamp_in(member).is_some() || !member.wants(feeds, stamp)).then_some(stamp)
}
