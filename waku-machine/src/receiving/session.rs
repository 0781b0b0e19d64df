//! Decides what to ask of one Filter peer: the topics that we want against those that it holds,
//! pings, and renewal.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::Status;
use waku_proto::filter::{Action, MAX_TOPICS_PER_PEER, MAX_TOPICS_PER_REQUEST};

use crate::backoff::Backoff;
use crate::clock::Offset;
use crate::position::Topic;
use crate::time::{Instant, Now};

/// A node counts repeated topics twice against its limit, so room is left for one request of them.
pub(super) const CAPACITY: usize = MAX_TOPICS_PER_PEER - MAX_TOPICS_PER_REQUEST;
/// Far inside a subscription's five minutes, and 2 of the 30 requests a minute that nwaku allows.
const PING_INTERVAL: Duration = Duration::from_secs(32);
/// A ping that is due this soon shares the present wake-up. On a quiet connection that is the one
/// for its third test, at 30 s.
const EARLY: Duration = Duration::from_secs(3);
/// A good ping shows only that some topic is held, so all are repeated this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// Rate limits in a row, after which another peer is better.
const MAX_REFUSALS: u32 = 4;
/// Pushes for a topic that we have dropped may be on their way for this long.
const STRAY_GRACE: Duration = Duration::from_secs(10);
/// Unwanted pushes that are put up with between two pings.
const MAX_STRAYS: u32 = 10;
/// Two peers push the same message within this time of each other.
const PUSH_SPREAD: Duration = Duration::from_secs(10);

/// A request to send. Its topics share a pubsub topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) action: Action,
    pub(super) topics: Vec<Topic>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Done,
    Refused(Status),
    Silence,
    /// We gave it up ourselves.
    Interrupted,
}

/// What an answer has changed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) gained: Vec<Topic>,
    pub(super) lost: Vec<Topic>,
    pub(super) is_at_fault: bool,
}

#[derive(Debug)]
pub(super) struct Session {
    wanted: BTreeSet<Topic>,
    /// Each with the time since when.
    held: BTreeMap<Topic, Now>,
    /// Wanted topics that are new, or to be repeated.
    to_add: BTreeSet<Topic>,
    to_remove: BTreeSet<Topic>,
    /// Wanted topics that the node may hold, though it has not said so.
    unsure: BTreeSet<Topic>,
    /// The node may hold topics that we know nothing of.
    needs_wipe: bool,
    in_flight: Option<(Request, Now)>,
    /// When the subscription was last known to be alive.
    proof: Now,
    ping_at: Instant,
    refresh_at: Instant,
    retry_at: Instant,
    backoff: Backoff,
    missed_ping: bool,
    strays: u32,
    strays_count_from: Instant,
    /// When a push was last refused or could not be read.
    lost_push_at: Option<Instant>,
}

impl Session {
    pub(super) fn new(now: Now) -> Self {
        Self {
            wanted: BTreeSet::new(),
            held: BTreeMap::new(),
            to_add: BTreeSet::new(),
            to_remove: BTreeSet::new(),
            unsure: BTreeSet::new(),
            needs_wipe: false,
            in_flight: None,
            proof: now,
            ping_at: now.mono,
            refresh_at: now.mono,
            retry_at: now.mono,
            backoff: Backoff::default(),
            missed_ping: false,
            strays: 0,
            strays_count_from: now.mono,
            lost_push_at: None,
        }
    }

    /// Keeps the wanted topics that pass `keep`, and takes from `offered` while there is room.
    /// Returns the held topics that it has let go.
    pub(super) fn retarget(
        &mut self,
        now: Instant,
        keep: impl Fn(&Topic) -> bool,
        offered: impl Iterator<Item = Topic>,
    ) -> Vec<Topic> {
        let mut released = Vec::new();
        for topic in self.wanted.extract_if(.., |topic| !keep(topic)) {
            self.to_add.remove(&topic);
            let was_held = self.held.remove(&topic).is_some();
            if self.unsure.remove(&topic) || was_held {
                self.strays_count_from = now + STRAY_GRACE;
                self.to_remove.insert(topic.clone());
            }
            if was_held {
                released.push(topic);
            }
        }
        for topic in offered {
            if self.wanted.len() == CAPACITY {
                break;
            }
            if self.wanted.insert(topic.clone()) {
                if self.to_remove.remove(&topic) {
                    self.unsure.insert(topic.clone());
                }
                self.to_add.insert(topic);
            }
        }
        released
    }

    /// One request is in flight at a time, so changes that come meanwhile are merged.
    pub(super) fn poll_request(&mut self, now: Now) -> Option<Request> {
        if self.in_flight.is_some() || now.mono < self.retry_at {
            return None;
        }
        let (action, topics) =
            if self.needs_wipe || !self.to_remove.is_empty() && self.held.is_empty() {
                (Action::UnsubscribeAll, Vec::new())
            } else if !self.to_remove.is_empty() {
                (Action::Unsubscribe, batch(&self.to_remove))
            } else if !self.held.is_empty() && self.ping_at <= now.mono + EARLY {
                (Action::Ping, Vec::new())
            } else if !self.to_add.is_empty() {
                (Action::Subscribe, batch(&self.to_add))
            } else {
                return None;
            };
        let request = Request { action, topics };
        self.in_flight = Some((request.clone(), now));
        Some(request)
    }

    pub(super) fn handle_answer(&mut self, now: Now, rng: &mut Rng, answer: Answer) -> Change {
        let Some((request, sent)) = self.in_flight.take() else { return Change::default() };
        let mut change = Change::default();
        if request.action == Action::Subscribe
            && matches!(answer, Answer::Silence | Answer::Interrupted)
        {
            request.topics.iter().for_each(|topic| self.suspect_held(topic.clone()));
        }
        match (request.action, answer) {
            (_, Answer::Interrupted) => return change,
            (Action::UnsubscribeAll, Answer::Done | Answer::Refused(Status::NotFound)) => {
                self.needs_wipe = false;
                change.lost = self.handle_wiped();
            }
            (Action::Unsubscribe, Answer::Done) => {
                request.topics.iter().for_each(|topic| _ = self.to_remove.remove(topic));
            }
            (Action::Subscribe, Answer::Done) => change.gained = self.gain(now, request.topics),
            (Action::Ping, Answer::Done) => {
                (self.missed_ping, self.strays) = (false, 0);
                self.handle_proof(sent);
                self.ping_at = now.mono + PING_INTERVAL;
                if self.refresh_at <= now.mono {
                    self.refresh_at = now.mono + REFRESH_INTERVAL;
                    self.to_add = self.wanted.clone();
                }
            }
            (Action::Ping | Action::Unsubscribe, Answer::Refused(Status::NotFound)) => {
                // nwaku stops half way through an unsubscribe that names an unknown topic.
                self.needs_wipe |= request.action == Action::Unsubscribe;
                change.lost = self.handle_wiped();
            }
            (action, failure) => {
                self.retry_at = now.mono + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
                change.is_at_fault = match (action, failure) {
                    (_, Answer::Refused(Status::TooManyRequests)) => {
                        self.backoff.failures() >= MAX_REFUSALS
                    }
                    (Action::Ping, _) => core::mem::replace(&mut self.missed_ping, true),
                    _ => true,
                };
                if action == Action::Ping && change.is_at_fault {
                    change.lost = self.lose_all();
                }
                return change;
            }
        }
        self.backoff.reset();
        change
    }

    fn gain(&mut self, now: Now, topics: Vec<Topic>) -> Vec<Topic> {
        if self.held.is_empty() {
            (self.proof, self.missed_ping) = (now, false);
            self.ping_at = now.mono + PING_INTERVAL;
            self.refresh_at = now.mono + REFRESH_INTERVAL;
        } else if topics.iter().any(|topic| !self.held.contains_key(topic)) {
            // If the node had forgotten us, it now holds these topics alone, and pings succeed.
            self.refresh_at = now.mono;
        }
        let mut gained = Vec::new();
        for topic in topics {
            self.to_add.remove(&topic);
            self.unsure.remove(&topic);
            if !self.wanted.contains(&topic) {
                self.strays_count_from = now.mono + STRAY_GRACE;
                self.to_remove.insert(topic);
            } else if !self.held.contains_key(&topic) {
                self.held.insert(topic.clone(), now);
                gained.push(topic);
            }
        }
        gained
    }

    /// The node can no longer be relied on for any topic, though it may hold them. Returns those that
    /// it held.
    pub(super) fn lose_all(&mut self) -> Vec<Topic> {
        self.to_add = self.wanted.clone();
        let lost: Vec<_> = core::mem::take(&mut self.held).into_keys().collect();
        lost.iter().for_each(|topic| self.suspect_held(topic.clone()));
        lost
    }

    /// The node has said that it holds nothing, or is about to be wiped. Returns what it held.
    fn handle_wiped(&mut self) -> Vec<Topic> {
        let lost = self.lose_all();
        self.to_remove.clear();
        self.unsure.clear();
        lost
    }

    fn suspect_held(&mut self, topic: Topic) {
        if !self.wanted.contains(&topic) {
            self.to_remove.insert(topic);
        } else if !self.held.contains_key(&topic) {
            self.unsure.insert(topic);
        }
    }

    /// The subscription was alive `at` that time, as a wanted push shows.
    pub(super) fn handle_proof(&mut self, at: Now) {
        if self.proof.mono <= at.mono {
            self.proof = at;
        }
    }

    pub(super) fn handle_lost_push(&mut self, now: Instant) {
        self.lost_push_at = Some(now);
    }

    /// Whether its push of a message that is arriving now may have been lost.
    pub(super) fn is_losing_pushes(&self, now: Instant) -> bool {
        self.lost_push_at.is_some_and(|at| now < at + PUSH_SPREAD)
    }

    /// Counts a push that matches no subscription. Returns true when they have become too many.
    pub(super) fn handle_stray(&mut self, now: Instant) -> bool {
        if now < self.strays_count_from || !self.to_remove.is_empty() {
            return false;
        }
        self.strays += 1;
        if self.strays <= MAX_STRAYS {
            return false;
        }
        (self.needs_wipe, self.strays, self.strays_count_from) = (true, 0, now + STRAY_GRACE);
        true
    }

    /// What the node has held so far has done us no good.
    pub(super) fn hold_from(&mut self, now: Now) {
        self.held.values_mut().for_each(|since| *since = now);
    }

    /// The time that we go by has moved by `step`, and earlier readings move with it.
    pub(super) fn handle_correction(&mut self, step: Offset) {
        for reading in self.held.values_mut().chain([&mut self.proof]) {
            reading.wall = step.apply(reading.wall);
        }
    }

    /// Pings at once, and then repeats every topic.
    pub(super) fn verify(&mut self, now: Instant) {
        (self.ping_at, self.refresh_at) = (now, now);
    }

    /// Gives up everything with one request, whatever the earlier ones did.
    pub(super) fn leave(&mut self, now: Instant) {
        self.needs_wipe |= !self.is_blank();
        self.wanted.clear();
        self.handle_wiped();
        self.retry_at = now;
    }

    pub(super) fn held_since(&self, topic: &Topic) -> Option<Now> {
        self.held.get(topic).copied()
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &Topic> {
        self.held.keys()
    }

    pub(super) fn wants(&self, topic: &Topic) -> bool {
        self.wanted.contains(topic)
    }

    pub(super) fn wanted_count(&self) -> usize {
        self.wanted.len()
    }

    pub(super) fn proof(&self) -> Now {
        self.proof
    }

    /// It is taking on new topics, and nothing has gone wrong yet.
    pub(super) fn is_catching_up(&self) -> bool {
        self.held.len() < self.wanted.len() && self.backoff.failures() == 0
    }

    /// The node holds nothing of ours, as far as we know.
    pub(super) fn is_blank(&self) -> bool {
        self.held.is_empty()
            && self.unsure.is_empty()
            && self.to_remove.is_empty()
            && !self.needs_wipe
            && self.in_flight.is_none()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let has_work = self.needs_wipe || !self.to_add.is_empty() || !self.to_remove.is_empty();
        match self.in_flight {
            Some(_) => None,
            None if has_work => Some(self.retry_at),
            None => (!self.held.is_empty()).then(|| self.ping_at.max(self.retry_at)),
        }
    }
}

/// As many topics of one pubsub topic as fit a request.
fn batch(topics: &BTreeSet<Topic>) -> Vec<Topic> {
    let shard = topics.first().map(|(shard, _)| shard);
    let same = topics.iter().take_while(|(it, _)| Some(it) == shard);
    same.take(MAX_TOPICS_PER_REQUEST).cloned().collect()
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use core::ops::Range;

    use waku_proto::Timestamp;

    use super::*;

    const START: Now = Now::new(Instant::ZERO, Timestamp::from_nanos(1));

    fn want(session: &mut Session, numbers: Range<usize>) {
        let topics = numbers.map(|n| ("shard".parse().unwrap(), format!("{n}").parse().unwrap()));
        session.retarget(Instant::ZERO, |_| true, topics);
    }

    /// Answers every request that is due, and lists them.
    fn serve(session: &mut Session, now: Now) -> Vec<(Action, usize)> {
        let next = || {
            let request = session.poll_request(now)?;
            session.handle_answer(now, &mut Rng::with_seed(1), Answer::Done);
            Some((request.action, request.topics.len()))
        };
        core::iter::from_fn(next).collect()
    }

    #[test]
    fn topics_go_in_batches_within_the_nodes_limits() {
        let mut session = Session::new(START);
        want(&mut session, 0..2000);
        assert_eq!(serve(&mut session, START), [(Action::Subscribe, 100); 9]);
    }

    #[test]
    fn adding_a_topic_has_all_repeated_after_the_next_ping() {
        let mut session = Session::new(START);
        want(&mut session, 0..2);
        serve(&mut session, START);
        assert_eq!(serve(&mut session, START + PING_INTERVAL), [(Action::Ping, 0)]);
        want(&mut session, 2..3);
        assert_eq!(serve(&mut session, START + PING_INTERVAL), [(Action::Subscribe, 1)]);
        let later = START + 2 * PING_INTERVAL;
        assert_eq!(serve(&mut session, later), [(Action::Ping, 0), (Action::Subscribe, 3)]);
    }

    #[test]
    fn one_lost_ping_is_forgiven_and_a_404_renews_at_once() {
        let (mut session, mut rng) = (Session::new(START), Rng::with_seed(1));
        want(&mut session, 0..2);
        serve(&mut session, START);
        let mut ping = |now, answer| {
            assert_eq!(session.poll_request(now).unwrap().action, Action::Ping);
            session.handle_answer(now, &mut rng, answer)
        };
        assert_eq!(ping(START + PING_INTERVAL, Answer::Silence), Change::default());
        let now = START + PING_INTERVAL + FIRST_RETRY;
        assert_eq!(ping(now, Answer::Refused(Status::NotFound)).lost.len(), 2);
        assert_eq!(serve(&mut session, now), [(Action::Subscribe, 2)]);
    }
}
