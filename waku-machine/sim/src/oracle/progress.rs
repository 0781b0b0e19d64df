//! Whether a client uses most of what there is, while a rate limit or a slow link holds it back.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::proto::PubsubTopic;
use waku_machine::{Outgoing, Progress, SendId, Service};

use super::{Verdict, View, ensure};
use crate::fault::Fault;
use crate::names::{NodeId, secs};

/// A message that has waited this long to be taken shows that there is a backlog.
const BACKLOG_AGE: Duration = secs(10);
/// Throughput is measured over this long: six of nwaku's ten-second refills.
const WINDOW: Duration = secs(60);
/// The share of the nodes' allowance, or of the link, that useful traffic must reach.
const MIN_SHARE: f64 = 0.6;
/// The same where each message must also wait for its proof, once its turn has come.
const MIN_SHARE_WITH_PROOFS: f64 = 0.4;
/// What a node without a limit is taken to allow in a second. Round trips bound even that one.
const UNLIMITED: f64 = 10.0;

#[derive(Debug)]
struct Waiting {
    since: Duration,
    topic: PubsubTopic,
    bytes: usize,
}

/// What nodes have taken since a backlog was first seen.
#[derive(Debug)]
struct Tally {
    since: Duration,
    messages: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Throughput {
    /// The sends that no node has taken yet.
    waiting: BTreeMap<SendId, Waiting>,
    tally: Option<Tally>,
}

impl Throughput {
    pub(crate) fn queued(&mut self, view: View, id: SendId, outgoing: &Outgoing) {
        let message = outgoing.get_message();
        let routed = || view.config.network().route(message.content_topic()).ok();
        if let Some(topic) = outgoing.get_pubsub_topic().cloned().or_else(routed) {
            let bytes = message.payload().len();
            self.waiting.insert(id, Waiting { since: view.now(), topic, bytes });
        }
    }

    pub(crate) fn progress(&mut self, id: SendId, progress: &Progress) {
        if !matches!(progress, Progress::Sent { .. } | Progress::Done(_)) {
            return;
        }
        let waiting = self.waiting.remove(&id);
        if let (Some(waiting), Some(tally), Progress::Sent { .. }) =
            (waiting, &mut self.tally, progress)
        {
            tally.messages += 1;
            tally.bytes += waiting.bytes;
        }
    }

    pub(super) fn audit(
        &mut self,
        view: View,
        listens_on: impl Fn(&PubsubTopic) -> bool,
    ) -> Verdict {
        let now = view.now();
        let Some(oldest) = self.waiting.values().next().filter(|it| it.since + BACKLOG_AGE <= now)
        else {
            self.tally = None;
            return Ok(());
        };
        self.tally.get_or_insert(Tally { since: now, messages: 0, bytes: 0 });
        let Some(tally) = self.tally.take_if(|tally| tally.since + WINDOW <= now) else {
            return Ok(());
        };
        let Some(allowance) = allowance(view, &oldest.topic, tally.since) else { return Ok(()) };
        let seconds = (now - tally.since).as_secs_f64();
        let of_the_nodes = tally.messages as f64 / seconds / allowance;
        // Each Filter peer pushes a subscriber's own messages back, so on a slow link it is the other
        // direction that sets the pace.
        if view.out.env.faults.bandwidth(view.client).is_some() && listens_on(&oldest.topic) {
            return Ok(());
        }
        // The oldest message may be nearly through.
        let of_the_link = view.out.env.faults.bandwidth(view.client).map_or(0.0, |rate| {
            (tally.bytes + oldest.bytes + 200 * tally.messages) as f64 / seconds / f64::from(rate)
        });
        // Where both are scarce, a message that a node refuses has used the link all the same.
        let least = if view.config.get_proofs() { MIN_SHARE_WITH_PROOFS } else { MIN_SHARE };
        let is_enough = of_the_nodes + of_the_link >= least;
        ensure!(
            is_enough,
            Progress,
            "used {of_the_nodes:.2} of what the nodes allow and {of_the_link:.2} of its link"
        );
        Ok(())
    }
}

/// How many messages a second the nodes would have taken from this client since `from`, each with
/// a witness. `None` if anything but steady scarcity was wrong, or another client had a share.
fn allowance(view: View, topic: &PubsubTopic, from: Duration) -> Option<f64> {
    let spells = view.out.weather.spells().iter().filter(|spell| spell.concerns(view.client));
    let mut recent = spells.filter(|spell| view.is_felt(spell, from, view.now()));
    let is_steady = recent.all(|spell| match spell.fault {
        Some(Fault::Bandwidth(..) | Fault::TokenBuckets(_, Service::LightPush, ..)) => {
            spell.from + BACKLOG_AGE <= from && spell.to == Duration::MAX
        }
        Some(_) => false,
        None => spell.is_a_rate_limit(),
    });
    let mut messages =
        view.out.ledger.messages.iter().rev().take_while(|it| it.published_at >= from);
    let is_alone = messages.all(|it| it.author.is_none_or(|author| author == view.client));
    if !is_steady || !is_alone || !view.may_connect_to_all() || view.config.get_relay() {
        return None;
    }
    let has_witness = |node: &NodeId| view.offering(Service::Store, topic).any(|it| it != *node);
    let mut total = 0.0;
    for node in view.offering(Service::LightPush, topic).filter(has_witness) {
        let limit = view.out.nodes[node.0].allowance(node, &view.out.env.faults);
        if limit.is_some_and(|limit| limit.period > WINDOW / 6) {
            return None;
        }
        total += limit.map_or(UNLIMITED, |limit| limit.per_second());
    }
    (total > 0.0).then_some(total)
}
