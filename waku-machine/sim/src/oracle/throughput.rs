//! Checks that a sender which is held back by a rate limit or a slow link uses most of what there is.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::proto::{Bytes, PubsubTopic};
use waku_machine::{Outgoing, Progress, SendId, Service};

use super::subscriptions::Subscriptions;
use super::{CheckResult, View, ensure};
use crate::fault::Fault;
use crate::fault_history::{Cause, FaultPeriod};
use crate::names::secs;

/// A message that has waited this long for a node to take it shows that there is a backlog.
const BACKLOG_AGE: Duration = secs(10);
/// Throughput is measured over this long, which is six of nwaku's ten-second refills.
const WINDOW: Duration = secs(60);
/// A limit that is refilled more seldom than this is too uneven to be measured in one [`WINDOW`].
const LONGEST_REFILL: Duration = secs(10);
/// The share of what the nodes allow, or of the link, that useful traffic must reach.
const MIN_SHARE: f64 = 0.6;
/// The same share where each message must also wait for its RLN proof once its turn has come.
const MIN_SHARE_WITH_PROOFS: f64 = 0.4;
/// How many messages a second a node without a limit is taken to allow. Round trips bound even that one.
const UNLIMITED_RATE: f64 = 10.0;
/// About how many bytes a LightPush request takes on the link, apart from its payload.
const REQUEST_OVERHEAD: usize = 200;

/// A send that no node has taken yet.
#[derive(Debug)]
struct Waiting {
    since: Duration,
    topic: PubsubTopic,
    payload: Bytes,
}

impl Waiting {
    /// Whether a node had relayed the message before `time`, though none has told the client so.
    fn was_relayed_before(&self, view: View, time: Duration) -> bool {
        let ledger = view.ledger();
        let newest_first = ledger.messages().iter().rev();
        let mut published = newest_first.take_while(|message| message.published_at >= self.since);
        published.any(|message| {
            message.author == Some(view.client)
                && *message.original.payload() == self.payload
                && ledger.relayed_at(message).is_some_and(|at| at < time)
        })
    }
}

/// What nodes have taken during a backlog.
#[derive(Clone, Copy, Debug)]
struct Measurement {
    since: Duration,
    messages: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct Throughput {
    /// Ids grow, so the first of these is the oldest.
    waiting: BTreeMap<SendId, Waiting>,
    /// `None` while there is no backlog.
    measurement: Option<Measurement>,
    /// When the client last had a subscription on a shard for which a send was waiting.
    listened_at: Option<Duration>,
}

impl Throughput {
    pub(super) fn queued(&mut self, view: View, id: SendId, outgoing: &Outgoing) {
        let message = outgoing.get_message();
        if let Some(topic) = view.resolve(outgoing.get_pubsub_topic(), message.content_topic()) {
            let payload = message.payload().clone();
            self.waiting.insert(id, Waiting { since: view.now(), topic: topic.pubsub, payload });
        }
    }

    /// `size` is that of the send's payload. A send from an earlier run counts like any other.
    pub(super) fn progress(&mut self, id: SendId, size: usize, progress: &Progress) {
        match progress {
            Progress::Sent { .. } => {
                self.waiting.remove(&id);
                if let Some(measurement) = &mut self.measurement {
                    measurement.messages += 1;
                    measurement.bytes += size;
                }
            }
            Progress::Done(_) => {
                self.waiting.remove(&id);
            }
            _ => {}
        }
    }

    /// Starts a measurement when a backlog appears, and judges it when the backlog has lasted for a
    /// whole [`WINDOW`].
    pub(super) fn check(&mut self, view: View, subscriptions: &Subscriptions) -> CheckResult {
        let now = view.now();
        let oldest = self.waiting.values().next();
        if oldest.is_some_and(|oldest| subscriptions.is_subscribed_on(&oldest.topic)) {
            self.listened_at = Some(now);
        }
        let Some(oldest) = oldest.filter(|oldest| oldest.since + BACKLOG_AGE <= now) else {
            self.measurement = None;
            return Ok(());
        };
        // A message that has been relayed is no backlog, even if its answer is late. Every node refuses it
        // as a duplicate for two minutes, so the nodes allow nothing that the client could use.
        if self.waiting.values().all(|send| send.was_relayed_before(view, now - BACKLOG_AGE)) {
            self.measurement = None;
            return Ok(());
        }
        let Some(measurement) = self.measurement else {
            self.measurement = Some(Measurement { since: now, messages: 0, bytes: 0 });
            return Ok(());
        };
        if now < measurement.since + WINDOW {
            return Ok(());
        }
        self.measurement = None;
        // Exception: each Filter peer pushes a subscriber's own messages back to it, so on a slow link
        // it is the other direction that sets the pace. Pushes that are under way outlast the
        // subscription.
        let has_listened = self.listened_at.is_some_and(|at| at + WINDOW >= measurement.since);
        if has_listened && view.out.env.faults.bandwidth(view.client).is_some() {
            return Ok(());
        }
        measurement.check(view, oldest)
    }
}

impl Measurement {
    /// The shares that the client has used of the nodes' limits and of its link must together be enough.
    fn check(self, view: View, oldest: &Waiting) -> CheckResult {
        if !are_conditions_steady(view, self.since) {
            return Ok(());
        }
        let Some(allowed_rate) = allowed_rate(view, &oldest.topic) else { return Ok(()) };
        let bandwidth = view.out.env.faults.bandwidth(view.client);

        let seconds = (view.now() - self.since).as_secs_f64();
        let share_of_nodes = self.messages as f64 / seconds / allowed_rate;
        // The oldest waiting message counts as sent, since it may be nearly through.
        let bytes = self.bytes + oldest.payload.len() + REQUEST_OVERHEAD * self.messages;
        let share_of_link = bandwidth.map_or(0.0, |rate| bytes as f64 / seconds / f64::from(rate));
        // The shares are added, because a message that a node refuses has used the link all the same.
        let min_share = if view.config.get_proofs() { MIN_SHARE_WITH_PROOFS } else { MIN_SHARE };
        let is_enough = share_of_nodes + share_of_link >= min_share;
        ensure!(
            is_enough,
            Progress,
            "used {share_of_nodes:.2} of what the nodes allow and {share_of_link:.2} of its link"
        );
        Ok(())
    }
}

/// Whether it is known what the client could have sent since `since`.
///
/// Exception: throughput is not judged if anything was wrong but a steady limit, or if another client
/// has had a share of the limits. Nor is it for a relay client, or one that may not use all its nodes.
fn are_conditions_steady(view: View, since: Duration) -> bool {
    let mut recent = view.fault_periods().filter(|it| view.may_affect(it, since, view.now()));
    let has_only_steady_limits = recent.all(|period| is_steady_limit(period, since));

    let newest_first = view.ledger().messages().iter().rev();
    let mut published = newest_first.take_while(|message| message.published_at >= since);
    let is_only_sender = published.all(|it| it.author.is_none_or(|author| author == view.client));

    has_only_steady_limits
        && is_only_sender
        && view.may_connect_to_all()
        && !view.config.get_relay()
        && !view.may_have_waited_for_proofs(since)
}

/// Whether `period` is a slow link or a LightPush limit that began well before `since` and is still on,
/// or stands for the answers of 429 that a limit brings.
fn is_steady_limit(period: &FaultPeriod, since: Duration) -> bool {
    match period.cause {
        Cause::Fault(Fault::Bandwidth(..) | Fault::TokenBuckets(_, Service::LightPush, ..)) => {
            period.from + BACKLOG_AGE <= since && period.is_ongoing()
        }
        Cause::Unavailable { .. } => true,
        _ => false,
    }
}

/// How many messages a second the nodes take from this client. A node counts only if another node's
/// Store can be the witness for what it takes.
///
/// Exception: this is `None`, and throughput is not judged, if no node counts or if a limit is too uneven.
fn allowed_rate(view: View, topic: &PubsubTopic) -> Option<f64> {
    let mut total = 0.0;
    for node in view.nodes_offering(Service::LightPush, topic) {
        let has_witness = view.nodes_offering(Service::Store, topic).any(|store| store != node);
        if !has_witness {
            continue;
        }
        total += match view.out.profile(node).lightpush_limit(node, &view.out.env.faults) {
            Some(limit) if limit.period > LONGEST_REFILL => return None,
            Some(limit) => limit.per_second(),
            None => UNLIMITED_RATE,
        };
    }
    (total > 0.0).then_some(total)
}
