//! Why a message waited at the client that sent it.

use std::time::Duration;

use waku_machine::channel::StepKind;
use waku_machine::proto::PeerId;

use super::Window;
use crate::explain::conditions::State;
use crate::explain::facts::{Exchange, Question};
use crate::explain::life::{Life, Send};
use crate::explain::reason::{Kind, Reason, Wait};

/// A message at its sender, from when it was queued to its outcome.
pub(in crate::explain) struct Sending<'a> {
    window: Window<'a>,
    sends: Vec<Send<'a>>,
    /// When a channel had it in storage.
    durable_at: Option<Duration>,
}

impl<'a> Sending<'a> {
    /// Returns `None` if the client is not the message's author. One that repairs it is not.
    pub(in crate::explain) fn of(life: Life<'a>) -> Option<Self> {
        let sends = life.sends();
        let queued_at =
            life.steps(|it| matches!(it, StepKind::Queued | StepKind::SyncQueued(_))).next();
        let outcome_at = life.steps(is_outcome).next_back();
        let is_author = queued_at.is_some() || outcome_at.is_some();
        let (from, to) = if !life.is_in_channel() {
            (sends.first()?.queued_at, sends.first()?.done_at)
        } else if !is_author {
            return None;
        } else if life.steps(|it| matches!(it, StepKind::Sent(_) | StepKind::CopyFailed(_))).count()
            == 0
        {
            // A sync message or an ephemeral one ends with its only copy.
            let copy_done_at = sends.first().and_then(|send| send.done_at);
            (queued_at.unwrap_or(life.conditions.start), outcome_at.or(copy_done_at))
        } else {
            (queued_at.unwrap_or(life.conditions.start), outcome_at)
        };
        let window = Window::new(life, from, to.unwrap_or(life.conditions.end));
        Some(Self { window, sends, durable_at: life.steps(|it| *it == StepKind::Durable).next() })
    }

    pub(in crate::explain) fn times(&self) -> (Duration, Duration) {
        (self.window.from, self.window.to)
    }

    /// When the copy left that a receiver is likely to have got at `arrived_at`.
    pub(in crate::explain) fn left_before(&self, arrived_at: Duration) -> Option<Duration> {
        let copies = self.window.exchanges.iter().filter(|it| it.is_transmission());
        let earlier = copies.clone().filter(|it| it.at <= arrived_at);
        let likeliest = earlier.max_by_key(|it| (it.has_succeeded(), it.status().is_none(), it.at));
        // The receiver's clock may be behind.
        likeliest.or(copies.min_by_key(|it| it.at)).map(|it| it.at)
    }

    pub(in crate::explain) fn waits(&self) -> Vec<Wait> {
        self.window.cut(|time| self.reason_at(time))
    }

    fn reason_at(&self, time: Duration) -> Reason {
        if let Some(reason) = self.window.standstill(time) {
            return reason;
        }
        if let Some(send) =
            self.sends.iter().find(|it| (it.queued_at..it.unsent_until).contains(&time))
        {
            return self.before_acceptance(time, send);
        }
        if !self.window.life.is_in_channel() {
            return self.before_confirmation(time);
        }
        // A message from before the recording has most likely left by then.
        let is_earlier = self.window.life.steps(|it| *it == StepKind::Queued).next().is_none();
        if is_earlier || self.sends.iter().any(|send| send.queued_at <= time) {
            self.before_acknowledgement(time)
        } else if self.durable_at.is_some_and(|durable_at| time < durable_at) {
            Kind::Saving.into()
        } else {
            Kind::ChannelQueue.into()
        }
    }

    /// No node has taken `send` yet.
    fn before_acceptance(&self, time: Duration, send: &Send) -> Reason {
        let window = &self.window;
        let is_on_its_way =
            |it: &Exchange| it.is_transmission() || matches!(it.question, Question::Proof(_));
        if let Some(reason) = window.open_requests(time, is_on_its_way) {
            return reason;
        }
        if window.ready_peers(time).is_empty() {
            return Kind::NoPeer.about(window.lost_peers(time));
        }
        if let Some(reason) = window.last_setback(time, is_on_its_way) {
            return reason;
        }
        let shard = send.queued.and_then(|queued| queued.shard.clone());
        let limiting = window.peers(time, limiting_peer);
        if window.is(time, &State::NoQuota) {
            Kind::NoQuota.into()
        } else if !limiting.is_empty() {
            Kind::RateLimit.about(limiting)
        } else if shard.is_some_and(|shard| window.is(time, &State::NoWayOut(shard))) {
            Kind::NoWayOut.about(window.lost_peers(time))
        } else if window.is(time, &State::Saving) {
            Kind::Saving.into()
        } else {
            Kind::Queue(send.queued.map_or(0, |it| it.ahead)).about(window.silent_peers(time))
        }
    }

    /// Whether a Store is asked for the message after a node has taken it.
    fn is_check(&self, exchange: &Exchange) -> bool {
        exchange.is_presence_check() && self.sends.iter().any(|it| it.unsent_until <= exchange.at)
    }

    /// A node has taken a plain message, and no witness has been seen to have it.
    fn before_confirmation(&self, time: Duration) -> Reason {
        let window = &self.window;
        let is_check = |it: &Exchange| self.is_check(it);
        let of_checks = window.open_requests(time, is_check);
        if let Some(reason) = of_checks.or_else(|| window.last_setback(time, is_check)) {
            return reason;
        }
        let mut gone = window.silent_peers(time);
        gone.extend(window.lost_peers(time));
        let was_sent_to = |peer: &PeerId| {
            window
                .exchanges
                .iter()
                .any(|it| it.is_transmission() && it.peer == Some(*peer) && it.at <= time)
        };
        let has_witness = window.ready_peers(time).difference(&gone).any(|peer| !was_sent_to(peer));
        if has_witness || gone.is_empty() {
            Kind::Confirming.into()
        } else {
            Kind::NoWitness.about(gone)
        }
    }

    /// A copy of a channel's message has left or failed, and nobody has acknowledged it.
    fn before_acknowledgement(&self, time: Duration) -> Reason {
        let window = &self.window;
        let has_left =
            |it: &&Exchange| it.is_transmission() && it.has_succeeded() && it.until <= time;
        if !window.exchanges.iter().any(has_left)
            && let Some(reason) = window.last_setback(time, Exchange::is_transmission)
        {
            return reason;
        }
        let topic = self.sends.iter().find_map(|send| Some(&send.queued?.topic));
        let is_check = |it: &Exchange| self.is_check(it);
        topic
            .and_then(|topic| window.filter_trouble(time, topic))
            .or_else(|| window.last_setback(time, is_check).filter(|it| it.kind == Kind::Absent))
            .unwrap_or_else(|| Kind::Acknowledging.into())
    }
}

fn is_outcome(kind: &StepKind) -> bool {
    matches!(kind, StepKind::Acknowledged(_) | StepKind::Unacknowledged | StepKind::Failed(_))
}

fn limiting_peer(state: &State) -> Option<PeerId> {
    if let State::Limits(peer) = state { Some(*peer) } else { None }
}
