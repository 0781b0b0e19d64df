//! The state of one client over time: which peers it had, and what held all its messages up.

use std::collections::BTreeSet;
use std::time::Duration;

use waku_machine::proto::filter::Action;
use waku_machine::proto::{ContentTopic, PeerId, PubsubTopic, Status};
use waku_machine::record::Recording;
use waku_machine::{Health, HealthLevel, Notification, PeerFailure, Service, Warning};

use super::facts::{Arrival, Change, Dated, Exchange, Fact, Question};
use crate::names::{millis, secs};

/// A quicker write to storage explains nothing, and there are many of those.
const MIN_SLOW_WRITE: Duration = millis(50);
/// For this long after an answer of 429, the client is taken to pace itself for that peer. nwaku's
/// limits are for periods of up to a minute.
const PACING_TIME: Duration = secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready(PeerId),
    /// The peer has been lost, and has not been ready since.
    Lost(PeerId, PeerFailure),
    /// The peer has been asked, and nothing has come from it for long.
    Silent(PeerId),
    /// The same, but from when the peer was last heard. It may have been gone all that time.
    Unheard(PeerId),
    /// The peer holds a Filter subscription to these topics.
    Pushes(PeerId, BTreeSet<ContentTopic>),
    /// The peer has lately answered LightPush with 429.
    Limits(PeerId),
    /// No peer would take a message for the shard.
    NoWayOut(PubsubTopic),
    /// The client has no RLN message id that it may use.
    NoQuota,
    Asleep,
    Paused,
    Metered,
    Saving,
}

/// A state, and when it held. `to` is [`Duration::MAX`] if it did not end.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) from: Duration,
    pub(super) to: Duration,
    pub(super) state: State,
}

#[derive(Debug)]
pub(super) struct Conditions {
    /// The spans that have ended, and at the end of the recording all of them.
    spans: Vec<Span>,
    open: Vec<Span>,
    /// The changes that are worth a step in any life that they fall into.
    pub(super) changes: Vec<Dated>,
    pub(super) is_relay: bool,
    pool_size: usize,
    pub(super) start: Duration,
    pub(super) end: Duration,
    /// The recording began on a running client, whose Filter subscriptions it does not show.
    pub(super) is_partial: bool,
    /// Its wall clock was wrong at some time, so that it cannot be compared with others.
    pub(super) has_wrong_clock: bool,
    /// The peers whose connections are older than the recording, and still open.
    inherited: BTreeSet<PeerId>,
}

impl Conditions {
    /// `file` is the client's first, and starts at `start`.
    pub(super) fn new(file: &Recording, start: Duration) -> Self {
        let inherited: BTreeSet<_> = file.connections().map(|(_, peer)| peer).collect();
        let ready =
            |peer: &PeerId| Span { from: start, to: Duration::MAX, state: State::Ready(*peer) };
        Self {
            spans: Vec::new(),
            open: inherited.iter().map(ready).collect(),
            changes: Vec::new(),
            is_relay: file.config().get_relay(),
            pool_size: file.config().get_pool_size(),
            start,
            end: start,
            is_partial: !inherited.is_empty(),
            has_wrong_clock: false,
            inherited,
        }
    }

    /// The spans that touch the time from `from` to `to`.
    pub(super) fn between(&self, from: Duration, to: Duration) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.from <= to && span.to >= from).collect()
    }

    pub(super) fn add(&mut self, dated: &Dated) {
        match &dated.fact {
            Fact::Change(change) => {
                let is_worth_a_step = self.add_change(dated.at, change);
                if is_worth_a_step {
                    self.changes.push(dated.clone());
                }
            }
            Fact::Exchange(exchange) => self.add_exchange(exchange),
            // A push shows a subscription that was made before the recording.
            Fact::Pushed(Arrival { peer: Some(peer), topic, .. })
                if !self.is_relay && self.inherited.contains(peer) =>
            {
                self.change_topics(self.start, *peer, |topics| topics.extend([topic.clone()]));
            }
            _ => {}
        }
    }

    /// Returns true if the change is worth a step.
    fn add_change(&mut self, now: Duration, change: &Change) -> bool {
        let mut add_past = |from, state| self.spans.push(Span { from, to: now, state });
        match change {
            Change::Told(notification) => return self.add_notification(now, notification),
            Change::Silent(silence) => {
                add_past(silence.heard_at, State::Unheard(silence.peer));
                add_past(silence.asked_at, State::Silent(silence.peer));
            }
            Change::Slept(since) => add_past(*since, State::Asleep),
            Change::Saved(since) => {
                if now >= *since + MIN_SLOW_WRITE {
                    add_past(*since, State::Saving);
                }
                return false;
            }
            Change::Paused(is_on) => self.set(now, State::Paused, *is_on),
            Change::Metered(is_on) => self.set(now, State::Metered, *is_on),
            Change::ClockSetBack => self.has_wrong_clock = true,
            Change::NetworkChanged | Change::ShuttingDown => {}
            Change::End => {
                self.spans.append(&mut self.open);
                self.end = now;
                return false;
            }
        }
        true
    }

    /// Returns true if the notification is worth a step.
    fn add_notification(&mut self, now: Duration, notification: &Notification) -> bool {
        match notification {
            Notification::PeerReady(peer) => {
                self.close(now, |state| matches!(state, State::Lost(it, _) if it == peer));
                self.set(now, State::Ready(*peer), true);
            }
            Notification::PeerLost(peer, failure) => {
                self.close_peer(now, *peer);
                // Each further dial that fails is reported too, and adds nothing.
                let is_loss = |span: &Span| matches!(&span.state, State::Lost(it, _) if it == peer);
                if self.open.iter().any(is_loss) {
                    return false;
                }
                self.set(now, State::Lost(*peer, failure.clone()), true);
            }
            Notification::Warning(Warning::ClockIsOff { .. }) => self.has_wrong_clock = true,
            Notification::Warning(Warning::QuotaSpent { .. } | Warning::NoRecordOfIds { .. }) => {
                self.set(now, State::NoQuota, true);
            }
            Notification::QuotaRenewed => self.set(now, State::NoQuota, false),
            Notification::PeerDropped(peer) => self.close_peer(now, *peer),
            Notification::Health(shard, health) => {
                self.set(now, State::NoWayOut(shard.clone()), self.has_no_way_out(health));
                return false;
            }
            _ => {}
        }
        true
    }

    fn has_no_way_out(&self, health: &Health) -> bool {
        // A shard wants two LightPush peers, or one if that is the size of its pool.
        let lacks_all = |(service, missing): (Service, usize)| {
            service == Service::LightPush && missing >= self.pool_size.min(2)
        };
        health.level() == HealthLevel::Unhealthy
            && (self.is_relay || health.missing().any(lacks_all))
    }

    fn add_exchange(&mut self, exchange: &Exchange) {
        let Some(peer) = exchange.peer else { return };
        let now = exchange.until;
        match (&exchange.question, exchange.status()) {
            (Question::LightPush(_), Some(Status::TooManyRequests)) => {
                let state = State::Limits(peer);
                let to = now + PACING_TIME;
                match self.open.iter_mut().rfind(|span| span.state == state && span.to >= now) {
                    Some(span) => span.to = to,
                    None => self.open.push(Span { from: now, to, state }),
                }
            }
            (Question::Filter(Action::Ping, _), Some(Status::NotFound)) => {
                self.change_topics(now, peer, BTreeSet::clear);
            }
            (Question::Filter(action, topics), _) if exchange.has_succeeded() => match action {
                Action::Subscribe => self.change_topics(now, peer, |it| it.extend(topics.clone())),
                Action::Unsubscribe => {
                    self.change_topics(now, peer, |held| held.retain(|it| !topics.contains(it)));
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn change_topics(
        &mut self,
        now: Duration,
        peer: PeerId,
        change: impl FnOnce(&mut BTreeSet<ContentTopic>),
    ) {
        let held = self.open.iter().find_map(|span| match &span.state {
            State::Pushes(it, topics) if *it == peer => Some(topics.clone()),
            _ => None,
        });
        let mut topics = held.unwrap_or_default();
        change(&mut topics);
        let new = State::Pushes(peer, topics);
        self.close(now, |state| {
            matches!(state, State::Pushes(it, _) if *it == peer) && *state != new
        });
        self.set(now, new, true);
    }

    fn close_peer(&mut self, now: Duration, peer: PeerId) {
        self.inherited.remove(&peer);
        self.close(
            now,
            |state| matches!(state, State::Ready(it) | State::Pushes(it, _) if *it == peer),
        );
    }

    /// Begins or ends the span of `state`, unless it is so already.
    fn set(&mut self, now: Duration, state: State, is_on: bool) {
        if !is_on {
            self.close(now, |it| *it == state);
        } else if self.open.iter().all(|span| span.state != state) {
            self.open.push(Span { from: now, to: Duration::MAX, state });
        }
    }

    fn close(&mut self, now: Duration, has_ended: impl Fn(&State) -> bool) {
        let ended = self.open.extract_if(.., |span| has_ended(&span.state));
        self.spans.extend(ended.map(|span| Span { to: now, ..span }));
    }
}
