//! Checks, at the end of a run, that each message reached its subscription as soon as it should have.

use std::time::Duration;

use waku_machine::Service;

use super::topic::SubscribedTopic;
use super::{Subscriptions, TIME_TO_PUSH};
use crate::fault::Fault;
use crate::fault_history::{Cause, FaultPeriod, LONGEST_RECOVERY};
use crate::ledger::{MessageCopy, MessageRecord, Route};
use crate::names::{NodeId, secs};
use crate::oracle::{CheckResult, View, ensure};

/// How long a subscription may take to go live, when nothing is wrong.
const TIME_TO_SUBSCRIBE: Duration = secs(30);
/// How long it may take to notice dead connections, make new ones and fetch what was missed.
const TIME_TO_CATCH_UP: Duration = secs(40);
/// How long it may be until the next routine comparison with the Stores has begun.
const TIME_TO_COMPARE: Duration = secs(80);
/// The bytes that a message costs beyond its own: its hash in three listings, and its entry in a page.
const ENTRY_OVERHEAD: usize = 250;
/// A message from before the subscription gets this many times its time on the wire, since a backlog
/// may use half of the link.
const BACKLOG_TIME_FACTOR: usize = 2;
/// A later message gets this many times its time on the wire. Each Filter peer pushes it, so it has a
/// quarter of the link.
const LIVE_TIME_FACTOR: usize = 4;

impl Subscriptions {
    pub(super) fn check_timeliness(
        &self,
        view: View,
        topic: &SubscribedTopic,
        message: &MessageRecord,
    ) -> CheckResult {
        // Exception: a message that never left its first node is due at no particular time.
        let Some(relayed_at) = view.ledger().relayed_at(message) else { return Ok(()) };
        let timing = Timing { topic, message, relayed_at };
        timing.check_live(view, self.pushed_at.get(&message.index).copied())?;

        let Some(&delivered_at) = topic.delivered.get(&message.index) else { return Ok(()) };
        timing.check_catching_up(view, delivered_at)?;
        // Exception: it is not known how several subscribed topics share a slow link.
        if self.topics.len() > 1 {
            return Ok(());
        }
        timing.check_slow_download(view, delivered_at)
    }
}

/// One message that one subscription was to get.
struct Timing<'a> {
    topic: &'a SubscribedTopic,
    message: &'a MessageRecord,
    /// When the message began to spread among the nodes.
    relayed_at: Duration,
}

impl Timing<'_> {
    /// The message must reach the client live, unless so many nodes were unsound that the subscription
    /// may have been at none but those.
    fn check_live(&self, view: View, pushed_at: Option<Duration>) -> CheckResult {
        let due = self.relayed_at + TIME_TO_PUSH;
        if pushed_at.is_some_and(|at| at <= due) {
            return Ok(());
        }
        // Exception: a new subscription may not have been live yet.
        if self.relayed_at < self.topic.subscribed_at + TIME_TO_SUBSCRIBE {
            return Ok(());
        }
        let service = view.receiving_service();
        let (sound, unsound): (Vec<_>, Vec<_>) =
            view.nodes_offering(service, &self.message.pubsub_topic).partition(|node| {
                view.is_sound(*node, service, self.relayed_at, due)
                    && !self.may_have_pushed_too_early(view, *node)
            });
        // The client subscribes at a whole pool of peers, and only one of them has to work.
        let pool_size = if view.may_connect_to_all() { view.config.get_pool_size() } else { 1 };
        let must_have_sound_peer = !sound.is_empty() && unsound.len() < pool_size;
        ensure!(
            !must_have_sound_peer,
            Recovery,
            "was not pushed {} despite {sound:?}",
            self.message.describe()
        );
        Ok(())
    }

    /// A node pushes a message when it first takes it by LightPush, even if it cannot relay it, and not
    /// when the sender tries again. The subscription may have been new the first time, or the node unsound.
    fn may_have_pushed_too_early(&self, view: View, node: NodeId) -> bool {
        let mut copies = view.ledger().copies_of(self.message);
        let first_at = self.message.published_at;
        let may_not_have_been_live = first_at < self.topic.subscribed_at + TIME_TO_SUBSCRIBE
            || !view.is_sound(node, Service::Filter, first_at, first_at + TIME_TO_PUSH);
        view.receiving_service() == Service::Filter
            && may_not_have_been_live
            && copies.all(|copy| copy.first_came_by(node) == Some(Route::LightPush))
    }

    /// What the client has missed in a short outage of its own must be fetched soon after that outage,
    /// and not be left to the next routine comparison.
    fn check_catching_up(&self, view: View, delivered_at: Duration) -> CheckResult {
        // Exception: these settings can keep a client from reconnecting to its Stores at once.
        if !view.may_connect_to_all() || view.config.get_fixed_identity() {
            return Ok(());
        }
        // Exception: a message from before the subscription was not missed in an outage.
        if self.relayed_at < self.topic.subscribed_at {
            return Ok(());
        }
        let Some(online_at) = back_online_at(view, self.relayed_at) else { return Ok(()) };
        let noticed_late_by = view.upkeep_delay(self.relayed_at, online_at + TIME_TO_CATCH_UP);
        if delivered_at <= online_at + noticed_late_by + TIME_TO_CATCH_UP {
            return Ok(());
        }
        // Exception: the first attempt may miss a message that some Store lacked or got late.
        let could_fetch_at_once = view.ledger().copies_of(self.message).any(|copy| {
            self.topic.must_recover(view, copy) && self.was_promptly_in_every_store(view, copy)
        });
        ensure!(
            !could_fetch_at_once,
            Recovery,
            "fetched {} only {:?} after its outage",
            self.message.describe(),
            delivered_at - online_at
        );
        Ok(())
    }

    fn was_promptly_in_every_store(&self, view: View, copy: &MessageCopy) -> bool {
        let due = self.relayed_at + TIME_TO_PUSH;
        let mut stores = view.nodes_offering(Service::Store, &self.message.pubsub_topic);
        stores.all(|store| copy.stored_at(store).is_some_and(|at| at <= due))
    }

    /// If a slow link is all that was ever wrong, a stored message must come within about the time that
    /// all the traffic of the run needs on that link.
    fn check_slow_download(&self, view: View, delivered_at: Duration) -> CheckResult {
        let Some(rate) = bandwidth_if_only_fault(view) else { return Ok(()) };
        // Exception: the estimate below is not for a relay client, which gets all traffic of its shards.
        if view.config.get_relay() {
            return Ok(());
        }
        let available_at = self.relayed_at.max(self.topic.subscribed_at);
        let download_starts_by =
            available_at + TIME_TO_COMPARE + view.upkeep_delay(available_at, delivered_at);
        if delivered_at <= download_starts_by {
            return Ok(());
        }
        // Exception: only a message that the client had to fetch from a Store is due.
        let mut copies = view.ledger().copies_of(self.message);
        if !copies.any(|copy| self.topic.must_recover(view, copy) && copy.is_stored()) {
            return Ok(());
        }
        ensure!(
            delivered_at <= download_starts_by + self.time_for_all_traffic(view, rate),
            Progress,
            "fetched {} only after {:?}, at {rate} bytes a second",
            self.message.describe(),
            delivered_at - available_at
        );
        Ok(())
    }

    /// How long every message of the run may take together, on a link of `rate` bytes a second.
    fn time_for_all_traffic(&self, view: View, rate: u32) -> Duration {
        let ledger = view.ledger();
        let mut bytes = 0;
        for copy in ledger.copies() {
            let is_backlog = ledger.message_of(copy).published_at < self.topic.subscribed_at;
            let factor = if is_backlog { BACKLOG_TIME_FACTOR } else { LIVE_TIME_FACTOR };
            bytes += (copy.data.len() + ENTRY_OVERHEAD) * factor;
        }
        secs(bytes as u64) / rate
    }
}

/// The bytes a second of the client's link, if one period of a slow link is all that has ever been wrong
/// for this client.
fn bandwidth_if_only_fault(view: View) -> Option<u32> {
    let mut periods = view.fault_periods();
    let Fault::Bandwidth(_, rate) = periods.next()?.fault()? else { return None };
    periods.next().is_none().then_some(rate)
}

/// When the client was back on the network, after the outages that affected it at `from` or that
/// followed before it could catch up. Without any outage that is `from` itself.
///
/// Exception: this is `None` if anything else was wrong in that time.
fn back_online_at(view: View, from: Duration) -> Option<Duration> {
    let mut online_at = from;
    for period in view.fault_periods() {
        let is_relevant =
            period.from <= online_at + TIME_TO_CATCH_UP && from <= period.recovered_by();
        // A node's wait for a dead subscriber is allowed for by the time at which it stored the message.
        if !is_relevant || matches!(period.cause, Cause::BlockedBySubscriber { .. }) {
            continue;
        }
        if !is_short_outage(period) {
            return None;
        }
        online_at = online_at.max(period.to);
    }
    Some(online_at)
}

/// Whether the client itself was off the network, and too briefly for its backoffs to grow long.
fn is_short_outage(period: &FaultPeriod) -> bool {
    use Fault::*;
    let is_outage = matches!(
        period.fault(),
        Some(Reset(_) | HalfReset(_) | SilentBreak(_) | BlackHole(_) | Paused(_))
    );
    is_outage && period.to - period.from <= LONGEST_RECOVERY
}
