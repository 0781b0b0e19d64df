//! Decides what to ask of one Filter peer, and when: subscriptions, pings and renewals.
//!
//! [`SessionTopics`] knows which topics the node holds and which it should. The session turns the
//! difference into requests, one at a time, and pings the node in between.

mod request;
#[cfg(test)]
mod tests;
mod topics;

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::Status;
use waku_proto::filter::Action;

pub(super) use self::request::{Answer, AnswerEffect, Request};
pub(in crate::receiving) use self::topics::MAX_TOPICS_PER_SESSION;
use self::topics::SessionTopics;
use crate::backoff::Backoff;
use crate::clock::Offset;
use crate::position::Topic;
use crate::time::{Instant, Now};
use crate::upkeep::Upkeep;

/// This is far less than the five minutes after which a subscription expires, and takes only 2 of
/// the 30 requests a minute that nwaku allows.
const PING_INTERVAL: Duration = Duration::from_secs(32);
/// A ping that is due this soon is sent now, to save a wake-up. On a quiet connection it then
/// leaves with the third libp2p ping, at 30 s.
const PING_ADVANCE: Duration = Duration::from_secs(3);
/// A good ping shows only that the node holds some topic, so all are subscribed to again this
/// often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// The wait after a failed request doubles from the first of these to the second.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A rate limit is held against the peer after this many failures in a row. Another is then better.
const MAX_RATE_LIMITED_REQUESTS: u32 = 4;
/// Pushes for a topic that we have let go may be on their way for this long.
const STRAY_GRACE: Duration = Duration::from_secs(10);
/// How many pushes on unwanted topics are tolerated between two pings.
const MAX_STRAY_PUSHES: u32 = 10;
/// Two peers push the same message within this time of each other.
const MAX_PUSH_SKEW: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
struct InFlight {
    request: Request,
    sent_at: Now,
}

/// Our Filter subscription at one peer, over one connection.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Session {
    topics: SessionTopics,
    /// Whether the node may hold topics that we cannot name, which only `UnsubscribeAll` removes.
    must_unsubscribe_all: bool,
    in_flight: Option<InFlight>,
    /// When a push or a ping last showed that the node still had our subscription.
    last_known_alive: Now,
    ping_at: Instant,
    /// The first good ping after this time has every topic subscribed to again.
    refresh_at: Instant,
    /// No request is sent before this time, because the last one has failed.
    retry_at: Instant,
    backoff: Backoff,
    /// Whether a ping has failed since the last good one. One such failure is forgiven.
    has_missed_ping: bool,
    /// How many pushes on unwanted topics have come since the last good ping.
    stray_pushes: u32,
    /// Until this time such pushes are to be expected, and are not counted.
    strays_expected_until: Instant,
    /// When a push was last refused or could not be read.
    lost_push_at: Option<Instant>,
}

/// Changing what is wanted.
impl Session {
    pub(super) fn new(now: Now) -> Self {
        Self {
            topics: SessionTopics::default(),
            must_unsubscribe_all: false,
            in_flight: None,
            last_known_alive: now,
            ping_at: now.mono,
            refresh_at: now.mono,
            retry_at: now.mono,
            backoff: Backoff::default(),
            has_missed_ping: false,
            stray_pushes: 0,
            strays_expected_until: now.mono,
            lost_push_at: None,
        }
    }

    /// Wants these topics too, for as long as there is room.
    pub(super) fn add_topics(&mut self, topics: impl Iterator<Item = Topic>) {
        self.topics.add(topics);
    }

    /// Goes on wanting only the topics that pass `keep`. Returns those of the others that were
    /// held.
    pub(super) fn retain_topics(
        &mut self,
        now: Instant,
        keep: impl Fn(&Topic) -> bool,
    ) -> Vec<Topic> {
        let removed = self.topics.retain(keep);
        if removed.may_still_be_pushed {
            self.strays_expected_until = now + STRAY_GRACE;
        }
        removed.held
    }

    /// Forgets the failures of requests that were not retried, because their topics went to another peer.
    pub(super) fn forget_old_failures(&mut self, now: Instant) {
        if self.topics.wanted_count() == 0 && self.retry_at + LONGEST_RETRY <= now {
            self.backoff.reset();
        }
    }

    pub(super) fn ping_now(&mut self, now: Instant) {
        self.ping_at = now;
    }

    /// Has the node pinged at once, and every topic subscribed to again after that.
    pub(super) fn verify(&mut self, now: Instant) {
        self.ping_now(now);
        self.refresh_at = now;
    }

    /// Gives up every topic with one request, whatever the earlier ones did.
    pub(super) fn leave(&mut self, now: Instant) {
        self.must_unsubscribe_all = !self.is_unsubscribed();
        self.topics = SessionTopics::default();
        self.retry_at = now;
    }

    /// The node can no longer be relied on for any topic. Returns those that it held.
    pub(super) fn lose_all(&mut self) -> Vec<Topic> {
        self.topics.lose_all()
    }
}

/// Requests and their answers.
impl Session {
    /// The request that is due, if any. Only one is in flight at a time, so the changes that come
    /// meanwhile are merged.
    pub(super) fn poll_request(&mut self, now: Now) -> Option<Request> {
        if self.in_flight.is_some() || now.mono < self.retry_at {
            return None;
        }
        let topics = &self.topics;
        let has_nothing_to_keep = topics.has_any_to_unsubscribe() && !topics.holds_any();
        let request = if self.must_unsubscribe_all || has_nothing_to_keep {
            Request { action: Action::UnsubscribeAll, topics: Vec::new() }
        } else if topics.has_any_to_unsubscribe() {
            Request { action: Action::Unsubscribe, topics: topics.next_to_unsubscribe() }
        } else if topics.holds_any() && self.ping_at <= now.mono + PING_ADVANCE {
            Request { action: Action::Ping, topics: Vec::new() }
        } else if topics.has_any_to_subscribe() {
            Request { action: Action::Subscribe, topics: topics.next_to_subscribe() }
        } else {
            return None;
        };
        self.in_flight = Some(InFlight { request: request.clone(), sent_at: now });
        Some(request)
    }

    /// When the next request is due.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let has_changes_to_send = self.must_unsubscribe_all
            || self.topics.has_any_to_subscribe()
            || self.topics.has_any_to_unsubscribe();
        match self.in_flight {
            Some(_) => None,
            None if has_changes_to_send => Some(self.retry_at),
            None => self.topics.holds_any().then(|| self.ping_at.max(self.retry_at)),
        }
    }

    /// Takes the answer to the request that is in flight.
    pub(super) fn handle_answer(
        &mut self,
        now: Now,
        upkeep: Upkeep,
        rng: &mut Rng,
        answer: Answer,
    ) -> AnswerEffect {
        let mut effect = AnswerEffect::default();
        let Some(InFlight { request, sent_at }) = self.in_flight.take() else { return effect };
        let Request { action, topics } = request;
        let may_have_arrived = matches!(answer, Answer::Unanswered | Answer::Interrupted);
        if action == Action::Subscribe && may_have_arrived {
            self.topics.mark_possibly_held(&topics);
        }

        let next_ping = upkeep.time_for(now.mono + PING_INTERVAL);
        match (action, answer) {
            (_, Answer::Interrupted) => return effect,
            (Action::Subscribe, Answer::Done) => {
                effect.gained = self.handle_subscribed(now, next_ping, topics)
            }
            (Action::Unsubscribe, Answer::Done) => self.topics.handle_unsubscribed(&topics),
            (Action::Ping, Answer::Done) => self.handle_good_ping(now.mono, next_ping, sent_at),
            (Action::UnsubscribeAll, Answer::Done | Answer::Refused(Status::NotFound)) => {
                self.must_unsubscribe_all = false;
                effect.lost = self.topics.handle_node_holds_nothing();
            }
            (Action::Unsubscribe, Answer::Refused(Status::NotFound)) => {
                // nwaku stops half way through an unsubscribe that names an unknown topic. We
                // cannot know what it still holds, so we start again from nothing.
                self.must_unsubscribe_all = true;
                effect.lost = self.topics.handle_node_holds_nothing();
            }
            (Action::Ping, Answer::Refused(Status::NotFound)) => {
                effect.lost = self.topics.handle_node_holds_nothing();
            }
            _ => return self.handle_failure(now.mono, rng, action, answer),
        }
        self.backoff.reset();
        effect
    }

    /// Returns the topics that the node did not hold before.
    fn handle_subscribed(
        &mut self,
        now: Now,
        next_ping: Instant,
        topics: Vec<Topic>,
    ) -> Vec<Topic> {
        if !self.topics.holds_any() {
            self.last_known_alive = now;
            self.has_missed_ping = false;
            self.ping_at = next_ping;
            self.refresh_at = now.mono + REFRESH_INTERVAL;
        } else if topics.iter().any(|topic| self.topics.held_since(topic).is_none()) {
            // If the node had forgotten us, it now holds these topics alone, and pings succeed.
            self.refresh_at = now.mono;
        }
        if topics.iter().any(|topic| !self.topics.wants(topic)) {
            self.strays_expected_until = now.mono + STRAY_GRACE;
        }
        self.topics.handle_subscribed(now, topics)
    }

    fn handle_good_ping(&mut self, now: Instant, next_ping: Instant, sent_at: Now) {
        self.has_missed_ping = false;
        self.stray_pushes = 0;
        self.handle_sign_of_life(sent_at);
        self.ping_at = next_ping;
        if self.refresh_at <= now {
            self.refresh_at = now + REFRESH_INTERVAL;
            self.topics.subscribe_to_all_again();
        }
    }

    fn handle_failure(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        action: Action,
        answer: Answer,
    ) -> AnswerEffect {
        self.retry_at = now + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
        let mut effect = AnswerEffect::default();
        if answer == Answer::Refused(Status::TooManyRequests) {
            effect.is_peer_at_fault = self.backoff.failures() >= MAX_RATE_LIMITED_REQUESTS;
        } else if action == Action::Ping {
            effect.is_peer_at_fault = self.has_missed_ping;
            self.has_missed_ping = true;
        } else {
            effect.is_peer_at_fault = true;
        }
        if action == Action::Ping && effect.is_peer_at_fault {
            effect.lost = self.topics.lose_all();
        }
        effect
    }
}

/// Pushes, and the times that they are measured against.
impl Session {
    /// The node had our subscription at `time`, as a wanted push or a good ping shows.
    pub(super) fn handle_sign_of_life(&mut self, time: Now) {
        if self.last_known_alive.mono <= time.mono {
            self.last_known_alive = time;
        }
    }

    pub(super) fn handle_lost_push(&mut self, now: Instant) {
        self.lost_push_at = Some(now);
    }

    /// Counts a push that matches no subscription. Returns true when they have become too many, and
    /// then has all the node's topics removed and ours subscribed to again.
    pub(super) fn handle_stray_push(&mut self, now: Instant) -> bool {
        if now < self.strays_expected_until || self.topics.has_any_to_unsubscribe() {
            return false;
        }
        self.stray_pushes += 1;
        if self.stray_pushes <= MAX_STRAY_PUSHES {
            return false;
        }
        self.must_unsubscribe_all = true;
        self.stray_pushes = 0;
        self.strays_expected_until = now + STRAY_GRACE;
        true
    }

    /// Counts each topic as held only from `now` on, because earlier pushes may not have reached
    /// us.
    pub(super) fn reset_held_since(&mut self, now: Now) {
        self.topics.reset_held_since(now);
    }

    /// The time that we go by has moved by `step`, and earlier readings move with it.
    pub(super) fn handle_correction(&mut self, step: Offset) {
        self.last_known_alive.wall = step.apply(self.last_known_alive.wall);
        if let Some(InFlight { sent_at, .. }) = &mut self.in_flight {
            sent_at.wall = step.apply(sent_at.wall);
        }
        self.topics.handle_correction(step);
    }
}

/// Reading the state.
impl Session {
    pub(super) fn topics(&self) -> &SessionTopics {
        &self.topics
    }

    pub(super) fn last_known_alive(&self) -> Now {
        self.last_known_alive
    }

    /// Whether the peer's push of a message that is arriving now from another may have been lost.
    pub(super) fn is_losing_pushes(&self, now: Instant) -> bool {
        self.lost_push_at.is_some_and(|at| now < at + MAX_PUSH_SKEW)
    }

    /// Whether it is taking on new topics, and nothing has gone wrong yet.
    pub(super) fn is_catching_up(&self) -> bool {
        !self.topics.holds_all_wanted() && self.backoff.failures() == 0
    }

    /// Whether the node holds nothing of ours, as far as we know.
    pub(super) fn is_unsubscribed(&self) -> bool {
        !self.topics.may_hold_any() && !self.must_unsubscribe_all && self.in_flight.is_none()
    }
}
