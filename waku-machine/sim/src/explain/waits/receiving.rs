//! Why a message waited on its way to a client, and at that client.

use std::time::Duration;

use waku_machine::channel::StepKind;

use super::{Sending, Window};
use crate::explain::conditions::State;
use crate::explain::facts::{Exchange, Fact, Taken};
use crate::explain::life::Life;
use crate::explain::reason::{Kind, Reason, Wait};

/// A message at a receiver, from when that could first have had it until it was delivered.
pub(in crate::explain) struct Receiving<'a> {
    window: Window<'a>,
    /// The copy that the client gave out, if one came.
    copy: Option<ArrivedCopy<'a>>,
    /// When a channel had all of it.
    received_at: Option<Duration>,
    /// When a channel no longer held it back.
    ready_at: Option<Duration>,
    is_delivered: bool,
}

struct ArrivedCopy<'a> {
    taken: &'a Taken,
    /// When it entered the network, going by its sender's recording or else by its timestamp.
    published_at: Duration,
    /// When its bytes had reached the client.
    arrived_at: Duration,
    was_pushed: bool,
}

impl<'a> Receiving<'a> {
    /// Returns `None` if the client neither got the message nor missed it. `sending` is the same
    /// message at its sender, if that was recorded too.
    pub(in crate::explain) fn of(life: Life<'a>, sending: Option<&Sending>) -> Option<Self> {
        let missed_at = life.steps(|it| matches!(it, StepKind::Missing(_))).next();
        let received_at = life.steps(|it| matches!(it, StepKind::Received(_))).next_back();
        let taken_by_application = life.steps(|it| *it == StepKind::Delivered).next();
        let taking = match received_at {
            Some(received_at) => life.takings().rfind(|(at, _)| *at <= received_at),
            None => life.takings().next(),
        };
        let mut copy = taking.map(|(at, taken)| ArrivedCopy::of(life, at, taken));
        let left_at = sending.and_then(|it| it.left_before(copy.as_ref()?.arrived_at));
        let from = match (&mut copy, left_at) {
            (Some(copy), Some(left_at)) => {
                copy.published_at = left_at;
                left_at
            }
            (Some(copy), None) => match copy.taken.queried_at {
                Some(queried_at) if !life.is_in_channel() => queried_at,
                _ => {
                    let expected_at = copy.published_at.max(copy.taken.subscribed_at);
                    let first_part_at = life.steps(|it| matches!(it, StepKind::Received(_))).next();
                    [missed_at, first_part_at]
                        .into_iter()
                        .flatten()
                        .fold(expected_at, Duration::min)
                }
            },
            (None, _) => {
                missed_at.or(received_at).or(taken_by_application.map(|_| life.conditions.start))?
            }
        };

        // A message that came before the recording began has only its last steps in it.
        let came_earlier = taken_by_application.is_some() && received_at.is_none();
        let ready_at =
            life.steps(|it| *it == StepKind::Ready).next().or(came_earlier.then_some(from));
        let received_at = received_at.or(came_earlier.then_some(from));
        let is_for_channel = missed_at.is_some() || received_at.is_some();
        let delivered_at =
            if is_for_channel { taken_by_application } else { taking.map(|(at, _)| at) };
        let given_up_at =
            life.steps(|it| matches!(it, StepKind::Lost | StepKind::Skipped(_))).next_back();
        let to = delivered_at.or(given_up_at).unwrap_or(life.conditions.end);
        let window = Window::new(life, from, to);
        Some(Self { window, copy, received_at, ready_at, is_delivered: delivered_at.is_some() })
    }

    pub(in crate::explain) fn times(&self) -> (Duration, Duration) {
        (self.window.from, self.window.to)
    }

    pub(in crate::explain) fn is_delivered(&self) -> bool {
        self.is_delivered
    }

    pub(in crate::explain) fn waits(&self) -> Vec<Wait> {
        self.window.cut(|time| self.reason_at(time))
    }

    fn reason_at(&self, time: Duration) -> Reason {
        let window = &self.window;
        let has_come = |at: Option<Duration>| at.is_some_and(|at| at <= time);
        if let Some(reason) = window.standstill(time) {
            return reason;
        }
        if has_come(self.ready_at) {
            return Kind::Unread.into();
        }
        if has_come(self.received_at) {
            return self.held_back();
        }
        let Some(copy) = &self.copy else {
            return self.store_trouble(time, Kind::Unavailable.into());
        };
        if copy.arrived_at <= time {
            return if window.life.is_in_channel() { Kind::ChannelBusy } else { Kind::Unread }
                .into();
        }
        if time < copy.published_at && window.life.is_in_channel() {
            return self.store_trouble(time, Kind::Unavailable.into());
        }
        if copy.taken.is_recovered {
            self.store_trouble(time, self.why_late(copy))
        } else {
            self.why_late(copy)
        }
    }

    /// A channel has it, or a part of it, and does not deliver it.
    fn held_back(&self) -> Reason {
        let life = self.window.life;
        let is_waiting = life.steps(|it| matches!(it, StepKind::Waiting(_))).next().is_some();
        if !is_waiting && self.ready_at.is_none() {
            return Kind::Unavailable.into();
        }
        let blocker = life.message.blockers.iter().find(|(client, _)| *client == life.client);
        Kind::Earlier(blocker.map(|(_, id)| id.clone())).into()
    }

    /// What kept the client from fetching the message at `time`, or else `otherwise`.
    fn store_trouble(&self, time: Duration, otherwise: Reason) -> Reason {
        if self.window.is(time, &State::Metered) {
            return Kind::Metered.into();
        }
        let of_requests = self.window.open_requests(time, Exchange::is_to_store);
        of_requests
            .filter(|it| !matches!(it.kind, Kind::RoundTrip(_) | Kind::Absent))
            .unwrap_or(otherwise)
    }

    /// Why the copy did not come as soon as it was published.
    fn why_late(&self, copy: &ArrivedCopy) -> Reason {
        let window = &self.window;
        let Taken { arrival, is_recovered, subscribed_at, queried_at, .. } = copy.taken;
        if queried_at.is_some() && !window.life.is_in_channel() {
            return Kind::Query.into();
        }
        if *is_recovered && copy.was_pushed {
            return Kind::Overflow.into();
        }
        if *is_recovered && copy.published_at <= *subscribed_at {
            return Kind::BeforeSubscription.into();
        }
        let time = copy.published_at.max(window.from);
        if let Some(reason) = window.standstill(time) {
            return reason;
        }
        // A peer that pushes the message after all had it only once it was subscribed to.
        let trouble = window.filter_trouble(time, &arrival.topic);
        match trouble {
            Some(reason) if *is_recovered || reason.kind == Kind::FilterSilent => reason,
            _ if *is_recovered => Kind::NotPushed.about(window.filter_peers(time, &arrival.topic)),
            _ => Kind::Network.into(),
        }
    }
}

impl<'a> ArrivedCopy<'a> {
    fn of(life: Life, taken_at: Duration, taken: &'a Taken) -> Self {
        let hash = taken.arrival.hash;
        let is_push = |fact: &Fact| matches!(fact, Fact::Pushed(arrival) if arrival.hash == hash);
        let pushed_at = life.facts.iter().find(|it| is_push(&it.fact)).map(|it| it.at);
        let pushed_at = pushed_at.filter(|at| *at <= taken_at);
        let has_brought =
            |it: &&Exchange| it.wants_data() && it.listed().contains(&hash) && it.until <= taken_at;
        let fetched_at = life.exchanges().rfind(has_brought).map(|exchange| exchange.until);
        Self {
            taken,
            published_at: taken_at.saturating_sub(taken.arrival.age),
            arrived_at: if taken.is_recovered { fetched_at } else { pushed_at }.unwrap_or(taken_at),
            was_pushed: pushed_at.is_some(),
        }
    }
}
