//! Cuts a message's life at one client into waits, and finds the reason for each.
//!
//! A recording does not hold the client's reasons, so they are worked out from its traffic. This file
//! has what [`sending`] and [`receiving`] share.

mod receiving;
mod sending;

use std::collections::BTreeSet;
use std::time::Duration;

use waku_machine::Service;
use waku_machine::proto::{ContentTopic, PeerId, Status};

pub(super) use self::receiving::Receiving;
pub(super) use self::sending::Sending;
use super::conditions::{Span, State};
use super::facts::{Answer, Exchange, Question};
use super::life::Life;
use super::reason::{Kind, Reason, Wait};
use crate::names::secs;

/// An answer that takes this long is no ordinary round trip.
const SLOW_ANSWER: Duration = secs(1);

/// A life, and the conditions of its client from `from` to `to`.
struct Window<'a> {
    life: Life<'a>,
    from: Duration,
    to: Duration,
    spans: Vec<&'a Span>,
    exchanges: Vec<&'a Exchange>,
}

impl<'a> Window<'a> {
    fn new(life: Life<'a>, from: Duration, to: Duration) -> Self {
        let from = from.min(to);
        let spans = life.conditions.between(from, to);
        Self { life, from, to, spans, exchanges: life.exchanges().collect() }
    }

    /// Asks for the reason at each time at which it may change, and joins equal ones.
    fn cut(&self, reason_at: impl Fn(Duration) -> Reason) -> Vec<Wait> {
        let mut times = BTreeSet::from([self.from, self.to]);
        times.extend(self.life.facts.iter().map(|dated| dated.at));
        times.extend(self.exchanges.iter().map(|exchange| exchange.at));
        times.extend(self.spans.iter().flat_map(|span| [span.from, span.to]));
        let times: Vec<_> = times.range(self.from..=self.to).copied().collect();

        let mut waits: Vec<Wait> = Vec::new();
        for (&from, &to) in times.iter().zip(&times[1..]) {
            let reason = reason_at(from);
            match waits.last_mut() {
                Some(last) if last.reason == reason => last.to = to,
                _ => waits.push(Wait { from, to, reason }),
            }
        }
        waits
    }

    fn states(&self, time: Duration) -> impl Iterator<Item = &'a State> {
        let holds = move |span: &&&Span| (span.from..span.to).contains(&time);
        self.spans.iter().filter(holds).map(|span| &span.state)
    }

    fn is(&self, time: Duration, state: &State) -> bool {
        self.states(time).any(|it| it == state)
    }

    /// The peers that `pick` finds in the states at `time`.
    fn peers(&self, time: Duration, pick: impl Fn(&State) -> Option<PeerId>) -> BTreeSet<PeerId> {
        self.states(time).filter_map(pick).collect()
    }

    fn ready_peers(&self, time: Duration) -> BTreeSet<PeerId> {
        self.peers(time, |state| if let State::Ready(peer) = state { Some(*peer) } else { None })
    }

    fn lost_peers(&self, time: Duration) -> BTreeSet<PeerId> {
        self.peers(time, |state| if let State::Lost(peer, _) = state { Some(*peer) } else { None })
    }

    fn silent_peers(&self, time: Duration) -> BTreeSet<PeerId> {
        self.peers(time, |state| if let State::Silent(peer) = state { Some(*peer) } else { None })
    }

    fn filter_peers(&self, time: Duration, topic: &ContentTopic) -> BTreeSet<PeerId> {
        self.peers(time, |state| match state {
            State::Pushes(peer, topics) if topics.contains(topic) => Some(*peer),
            _ => None,
        })
    }

    /// The reason why the client did nothing at all at `time`, if there is one.
    fn standstill(&self, time: Duration) -> Option<Reason> {
        if self.is(time, &State::Asleep) {
            return Some(Kind::Asleep.into());
        }
        self.is(time, &State::Paused).then(|| Kind::Paused.into())
    }

    /// The reason why no message on `topic` could be pushed at `time`, if the recording shows one.
    fn filter_trouble(&self, time: Duration, topic: &ContentTopic) -> Option<Reason> {
        let conditions = self.life.conditions;
        let serving = self.filter_peers(time, topic);
        if serving.is_empty() {
            let is_certain = !conditions.is_partial && !conditions.is_relay;
            return is_certain.then(|| Kind::NoFilterPeer.about(self.lost_peers(time)));
        }
        let are_unheard = serving.iter().all(|peer| self.is(time, &State::Unheard(*peer)));
        are_unheard.then(|| Kind::FilterSilent.about(serving))
    }

    /// The reason that the requests which are open at `time` give. The one that succeeds counts, and
    /// otherwise those that fail in the same way as the first.
    fn open_requests(
        &self,
        time: Duration,
        is_wanted: impl Fn(&Exchange) -> bool,
    ) -> Option<Reason> {
        let open = self.exchanges.iter().copied().filter(|it| is_wanted(it) && it.is_open_at(time));
        if let Some(success) = open.clone().find(|exchange| exchange.has_succeeded()) {
            return Some(self.kind_of(success).about(success.peer));
        }
        let kind = self.kind_of(open.clone().next()?);
        let peers = open.filter(|it| self.kind_of(it) == kind).filter_map(|it| it.peer);
        Some(kind.clone().about(peers))
    }

    /// The reason that the last request before `time` gives, if it has brought the message no further.
    /// The requests just before it that ended in the same way add their peers.
    fn last_setback(
        &self,
        time: Duration,
        is_wanted: impl Fn(&Exchange) -> bool,
    ) -> Option<Reason> {
        let ended = self.exchanges.iter().filter(|it| is_wanted(it) && it.until <= time);
        let last = ended.clone().next_back()?;
        let kind = self.kind_of(last);
        if last.has_succeeded() && kind != Kind::Absent {
            return None;
        }
        let alike = ended.rev().take_while(|it| self.kind_of(it) == kind);
        Some(kind.clone().about(alike.filter_map(|it| it.peer)))
    }

    fn kind_of(&self, exchange: &Exchange) -> Kind {
        let service = match exchange.question {
            Question::LightPush(_) => Service::LightPush,
            Question::Publish(_) => Service::Relay,
            Question::Lookup { .. } | Question::Range { .. } => Service::Store,
            Question::Filter(..) => Service::Filter,
            Question::Proof(_) => return Kind::Proving,
        };
        match &exchange.answer {
            Answer::None(_) => Kind::NoAnswer(service),
            Answer::Declined(text) => Kind::Declined(text.clone()),
            Answer::Refused(Status::TooManyRequests, _) => Kind::RateLimit,
            Answer::Refused(status, _) => Kind::Refused(service, *status),
            Answer::Page { .. } if !self.life.is_listed_in(exchange) => Kind::Absent,
            _ if exchange.took() >= SLOW_ANSWER => Kind::SlowAnswer(service),
            _ => Kind::RoundTrip(service),
        }
    }
}
