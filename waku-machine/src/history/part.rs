//! One part of a query: up to ten topics of one shard, or a list of hashes. It holds what is ready
//! for the application, and decides when the rest is given up.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{PubsubTopic, Timestamp};

use super::hashes::HashLookup;
use super::join::Join;
use super::scope::Scope;
use crate::capacity::{Availability, Quota, Waiting};
use crate::context::Context;
use crate::item::{Gap, GapCause, Received};
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::query::Bookmark;
use crate::request::Reply;
use crate::time::Instant;

/// How long a part waits for any Store to answer, before the rest is reported as a gap.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a Store that is not connected gets to stand in for one that has let all that time pass.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(15);
/// A 429 is an answer, until a Store has given no other for this long. Under a limit by the minute,
/// nwaku refills a peer's bucket every three minutes.
pub(super) const LONGEST_LIMIT: Duration = Duration::from_secs(240);
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(100);
pub(super) const LONGEST_RETRY: Duration = Duration::from_secs(4);

/// Messages in the query's order.
pub(super) type Ready = VecDeque<(Bookmark, Received)>;

#[derive(Debug)]
pub(super) enum Source {
    Range(Box<Join>),
    Hashes(HashLookup),
    GivenUp,
}

/// What a reply has done for a part.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Progress,
    /// It was a good answer, but only makes up for an earlier failure.
    Answered,
    /// The request will be made again, smaller or later. Nobody is at fault.
    Postponed,
    Failed(PeerFailure),
}

#[derive(Debug)]
pub(super) struct Part {
    scope: Scope,
    source: Source,
    ready: Ready,
    /// Set while the application waits for this part.
    give_up_at: Option<Instant>,
    /// A Store has timed out since the last progress.
    has_timed_out: bool,
}

impl Part {
    pub(super) fn new(scope: Scope, source: Source) -> Self {
        Self { scope, source, ready: Ready::new(), give_up_at: None, has_timed_out: false }
    }

    pub(super) fn shard(&self) -> &PubsubTopic {
        &self.scope.shard
    }

    /// Whether a Store must answer before anything more can be said about this part.
    pub(super) fn is_starved(&self) -> bool {
        self.ready.is_empty() && !self.is_fetched()
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.give_up_at.is_some()
    }

    pub(super) fn next_place(&self) -> Option<Bookmark> {
        self.ready.front().map(|(place, _)| *place)
    }

    pub(super) fn pop(&mut self) -> Option<Received> {
        self.ready.pop_front().map(|(_, received)| received)
    }

    /// The application has asked for the next message, and must wait.
    pub(super) fn handle_poll(&mut self, now: Instant) {
        if self.is_starved() {
            self.give_up_at.get_or_insert(now + PATIENCE);
        }
    }

    pub(super) fn handle_resume(&mut self, now: Instant) {
        self.wait_until(now + PATIENCE);
        if let Source::Range(join) = &mut self.source {
            join.handle_resume();
        }
    }

    pub(super) fn handle_reply(&mut self, cx: &mut Context, peers: &Peers, reply: &Reply) {
        let effect = match &mut self.source {
            Source::Range(join) => join.handle_reply(cx, &self.scope, reply),
            Source::Hashes(lookup) => lookup.handle_reply(cx, &self.scope, reply, &mut self.ready),
            Source::GivenUp => return,
        };
        let is_limited = reply.is_rate_limited()
            && cx.capacity.refused_for(reply.connection, Quota::History) < LONGEST_LIMIT;
        if effect == Effect::Progress || effect == Effect::Postponed || is_limited {
            self.wait_until(cx.now.mono + PATIENCE);
        }
        if effect == Effect::Progress {
            self.has_timed_out = false;
        } else if effect == Effect::Failed(PeerFailure::TimedOut) && !self.has_timed_out {
            self.has_timed_out = true;
            if self.scope.has_unconnected_prospects(peers) {
                self.wait_until(cx.now.mono + REPLACEMENT_TIMEOUT);
            }
        }
        match (effect, peers.connection(reply.connection)) {
            (Effect::Progress | Effect::Answered, Some(conn)) => {
                conn.report_success(cx, Service::Store)
            }
            (Effect::Failed(failure), _) => cx.blame(reply, &failure),
            _ => {}
        }
    }

    /// Fetches if the application waits for this part. Returns the gaps if that has been given up.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        page_len: usize,
        waiting: &mut Waiting,
    ) -> Vec<Gap> {
        let Some(give_up_at) = self.give_up_at else { return Vec::new() };
        let (now, is_late) = (cx.now.mono, give_up_at <= cx.now.mono);
        let is_busy = match &mut self.source {
            Source::Range(join) => {
                join.merge(cx, peers, &self.scope, is_late, &mut self.ready, waiting);
                join.is_busy()
            }
            Source::Hashes(lookup) => {
                if lookup.skip_absent(peers, &self.scope, is_late) {
                    self.give_up_at = Some(now + PATIENCE);
                }
                lookup.is_busy()
            }
            Source::GivenUp => false,
        };
        if !self.is_starved() {
            self.give_up_at = None;
            return Vec::new();
        }
        let is_late = self.give_up_at.is_some_and(|at| at <= now);
        if !is_busy && (is_late || !self.scope.has_prospects(peers)) {
            cx.stats.gaps_reported += 1;
            return self.give_up(cx);
        }
        if !is_late {
            self.ask(cx, peers, page_len, waiting);
        }
        Vec::new()
    }

    /// Ends the part, and returns what was not fetched.
    pub(super) fn give_up(&mut self, cx: &Context) -> Vec<Gap> {
        self.give_up_at = None;
        if self.is_fetched() {
            return Vec::new();
        }
        let (start, end) = match core::mem::replace(&mut self.source, Source::GivenUp) {
            Source::Range(join) => join.rest(cx.now.wall + cx.config.timestamp_margin()),
            Source::Hashes(_) | Source::GivenUp => (Timestamp::MIN, Timestamp::MAX),
        };
        let gap = |content_topic| Gap {
            pubsub_topic: self.scope.shard.clone(),
            content_topic,
            start,
            end,
            cause: GapCause::NoStore,
        };
        self.scope.topics.iter().cloned().map(gap).collect()
    }

    fn ask(&mut self, cx: &mut Context, peers: &Peers, page_len: usize, waiting: &mut Waiting) {
        let mut own_waiting = Waiting::default();
        match &mut self.source {
            Source::Range(join) => join.ask(cx, peers, &self.scope, page_len, &mut own_waiting),
            Source::Hashes(lookup) => lookup.ask(cx, peers, &self.scope, &mut own_waiting),
            Source::GivenUp => {}
        }
        // Time that our other requests cost is not the Stores' fault.
        if own_waiting.is_for_our_own_traffic() {
            self.wait_until(cx.now.mono + PATIENCE);
            waiting.wake_at(cx.now.mono + PATIENCE / 2);
        }
        // A 429 to any of our requests is an answer, and sets the pace for this part too.
        for store in self.scope.stores(peers) {
            let availability = cx.capacity.availability(cx.now.mono, store.id, Quota::History);
            if let Availability::PacedUntil(turn) = availability
                && cx.capacity.refused_for(store.id, Quota::History) < LONGEST_LIMIT
            {
                self.wait_until(turn + PATIENCE);
            }
        }
        for time in [own_waiting.deadline(), self.give_up_at].into_iter().flatten() {
            waiting.wake_at(time);
        }
    }

    fn wait_until(&mut self, time: Instant) {
        self.give_up_at = self.give_up_at.map(|earlier| earlier.max(time));
    }

    fn is_fetched(&self) -> bool {
        match &self.source {
            Source::Range(join) => join.is_done(),
            Source::Hashes(lookup) => lookup.is_done(),
            Source::GivenUp => true,
        }
    }
}
