//! The record of when something was wrong, and for whom. The oracle demands less of a client during
//! such a period, and for some time after it.

use std::ops::RangeInclusive;
use std::time::Duration;

use waku_machine::Service;

use crate::fault::{Fault, Scope};
use crate::names::{ClientId, NodeId};

/// How long a client has to recover from a fault that lasted no time. A node that has forgotten a
/// subscription is found out by the next Filter ping, which comes within 32 s.
const SHORTEST_RECOVERY: Duration = Duration::from_secs(40);
/// How long a client has to find and use a node that works, whatever went before.
pub(crate) const LONGEST_RECOVERY: Duration = Duration::from_secs(150);
/// How long it is from one renewal of a Filter subscription to the next.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(300);
/// How long a client may stay away from a node that was on another cluster. Such a node must not be
/// redialled in a loop, so the client's backoff grows to hours.
const WRONG_CLUSTER_BACKOFF: Duration = Duration::from_secs(6 * 3600);
/// How long a client may stay away from a node that keeps evicting it. It is meant to leave such a
/// node alone for minutes.
const EVICTION_BACKOFF: Duration = Duration::from_secs(300);

/// What was wrong during a [`FaultPeriod`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// This fault was injected.
    Fault(Fault),
    /// The client could not use the node, though the node worked. Either the node answered it with
    /// 429, or the application had not yet given it the node's address.
    Unavailable { client: ClientId, node: NodeId },
    /// The node was waiting for a dead or very slow subscriber, which holds up that topic for everyone.
    BlockedBySubscriber { node: NodeId },
    /// The application called `network_changed` or `reconnect`, so the client dropped its connections.
    Reconnect { client: ClientId },
}

impl Cause {
    fn scope(self) -> Scope {
        match self {
            Self::Fault(fault) => fault.scope(),
            Self::Unavailable { client, node } => Scope::Pair(client, node),
            Self::BlockedBySubscriber { node } => Scope::Node(node),
            Self::Reconnect { client } => Scope::Client(client),
        }
    }
}

/// A time during which something was wrong with a client, a node or the path between them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FaultPeriod {
    pub(crate) cause: Cause,
    pub(crate) from: Duration,
    /// When it ended, or [`Duration::MAX`] while it lasts.
    pub(crate) to: Duration,
    /// The connection went silent while the client was uploading a large message, which makes a dead
    /// connection look like a slow one.
    is_hard_to_notice: bool,
    /// The node has closed its connections in good order, and not for the first time. A client cannot
    /// tell that from being evicted.
    is_repeated_close: bool,
    /// The node has forgotten its subscriptions between two requests of a renewal, which hides that.
    is_hidden_by_renewal: bool,
}

impl FaultPeriod {
    fn new(cause: Cause, from: Duration, to: Duration) -> Self {
        Self {
            cause,
            from,
            to,
            is_hard_to_notice: false,
            is_repeated_close: false,
            is_hidden_by_renewal: false,
        }
    }

    /// The injected fault, if that was the cause.
    pub(crate) fn fault(&self) -> Option<Fault> {
        match self.cause {
            Cause::Fault(fault) => Some(fault),
            _ => None,
        }
    }

    pub(crate) fn is_ongoing(&self) -> bool {
        self.to == Duration::MAX
    }

    /// Until when a client is right to stay away from the node. For most causes that is simply the
    /// end of the period.
    pub(crate) fn backoff_end(&self) -> Duration {
        let backoff = match self.fault() {
            Some(Fault::WrongCluster(_)) => WRONG_CLUSTER_BACKOFF,
            Some(Fault::CrowdedAddress(..)) => EVICTION_BACKOFF,
            _ if self.is_repeated_close => EVICTION_BACKOFF,
            _ => Duration::ZERO,
        };
        self.to.saturating_add(backoff)
    }

    /// By when a client must have recovered. Its backoffs grow while a fault lasts, so it gets more
    /// time after a long one.
    pub(crate) fn recovered_by(&self) -> Duration {
        let recovery = if self.is_hidden_by_renewal {
            RENEWAL_INTERVAL + SHORTEST_RECOVERY
        } else if self.is_hard_to_notice {
            LONGEST_RECOVERY
        } else {
            let length = self.to - self.from;
            SHORTEST_RECOVERY.saturating_add(length).min(LONGEST_RECOVERY)
        };
        self.backoff_end().saturating_add(recovery)
    }

    /// Whether it can keep `service` from working.
    pub(crate) fn harms(&self, service: Service) -> bool {
        match self.fault().and_then(Fault::service) {
            Some(only_harmed) => only_harmed == service,
            // Filter pushes come whatever the subscriber's clock says.
            None if self.is_wrong_clock() => service != Service::Filter,
            None => true,
        }
    }

    /// Whether it befell this client, or befell a node and so all clients.
    pub(crate) fn concerns_client(&self, client: ClientId) -> bool {
        self.cause.scope().client().is_none_or(|other| other == client)
    }

    /// Whether it befell this node, or befell a client and so its connections to all nodes.
    fn concerns_node(&self, node: NodeId) -> bool {
        self.cause.scope().node().is_none_or(|other| other == node)
    }

    /// Whether it befell a client, and no node had a part in it.
    pub(crate) fn is_client_only(&self) -> bool {
        matches!(self.cause.scope(), Scope::Client(_))
    }

    pub(crate) fn is_wrong_clock(&self) -> bool {
        matches!(self.fault(), Some(Fault::ClockAhead(..) | Fault::ClockBehind(..)))
    }

    /// Whether the client may have had failures or no answers from the node. A hole in a Store, a wrong
    /// clock and a wait for a dead subscriber leave no trace in the node's answers.
    pub(crate) fn is_noticeable(&self) -> bool {
        match self.cause {
            Cause::Fault(Fault::StoreHole(_)) | Cause::BlockedBySubscriber { .. } => false,
            _ => !self.is_wrong_clock(),
        }
    }

    /// Whether a client must work with a node through this fault as if nothing were wrong.
    fn must_be_tolerated(&self) -> bool {
        use Fault::*;
        matches!(
            self.fault(),
            Some(
                SplitBytes(_)
                    | OldMetadata(_)
                    | PushesTwice(_)
                    | SlowConsumer(_)
                    | SlowDisk(_)
                    | Metered(_)
                    | LowPower(_)
            )
        )
    }

    /// Whether a connection stops carrying bytes without being closed.
    fn is_silent(&self) -> bool {
        use Fault::*;
        matches!(self.fault(), Some(SilentBreak(_) | BlackHole(_) | Unreachable(..) | Hang(_)))
    }
}

#[derive(Debug, Default)]
pub(crate) struct FaultHistory {
    /// In the order in which they began.
    periods: Vec<FaultPeriod>,
}

impl FaultHistory {
    /// Records that `fault` has been injected.
    pub(crate) fn begin(&mut self, now: Duration, fault: Fault) {
        let to = if fault.happens_once() { now } else { Duration::MAX };
        let is_repeated_close =
            matches!(fault, Fault::ClosesConnections(_)) && self.periods_of(fault).next().is_some();
        let period = FaultPeriod::new(Cause::Fault(fault), now, to);
        self.periods.push(FaultPeriod { is_repeated_close, ..period });
    }

    /// Records that `fault` has been lifted.
    pub(crate) fn end(&mut self, now: Duration, fault: Fault) {
        let mut ongoing = self.periods.iter_mut().filter(|period| period.is_ongoing());
        if let Some(period) = ongoing.find(|period| period.fault() == Some(fault)) {
            period.to = now;
        }
    }

    /// Records a period whose cause is not an injected fault. If the latest period with the same cause
    /// lasts until `from` or longer, that one is extended instead.
    pub(crate) fn add(&mut self, cause: Cause, from: Duration, to: Duration) {
        match self.periods.iter_mut().rfind(|period| period.cause == cause) {
            Some(latest) if from <= latest.to => latest.to = latest.to.max(to),
            _ => {
                let index = self.periods.partition_point(|period| period.from <= from);
                self.periods.insert(index, FaultPeriod::new(cause, from, to));
            }
        }
    }

    /// Records that `client` has written a large request to `node`. If their connection has gone
    /// silent, the client will take longer to find that out.
    pub(crate) fn note_large_upload(&mut self, now: Duration, client: ClientId, node: NodeId) {
        for period in &mut self.periods {
            let concerns_both = period.concerns_client(client) && period.concerns_node(node);
            if period.is_silent() && concerns_both && now <= period.recovered_by() {
                period.is_hard_to_notice = true;
            }
        }
    }

    /// Records that a client has renewed its subscription at `node` in several requests, `during` that time.
    pub(crate) fn note_renewal(&mut self, node: NodeId, during: RangeInclusive<Duration>) {
        for period in &mut self.periods {
            let has_forgotten = period.fault() == Some(Fault::ForgetsSubscriptions(node));
            period.is_hidden_by_renewal |= has_forgotten && during.contains(&period.from);
        }
    }

    /// All periods, in the order in which they began.
    pub(crate) fn periods(&self) -> &[FaultPeriod] {
        &self.periods
    }

    /// The periods during which exactly this fault was on.
    pub(crate) fn periods_of(&self, fault: Fault) -> impl Iterator<Item = &FaultPeriod> {
        self.periods.iter().filter(move |period| period.fault() == Some(fault))
    }

    /// The periods that may have kept `client` from working with `node`.
    pub(crate) fn periods_between(
        &self,
        client: ClientId,
        node: NodeId,
    ) -> impl Iterator<Item = &FaultPeriod> {
        self.periods.iter().filter(move |period| {
            period.concerns_client(client)
                && period.concerns_node(node)
                && !period.must_be_tolerated()
        })
    }

    /// The longest stretch of the time from `from` to `to` in which nothing kept `client` from working
    /// with `node`.
    pub(crate) fn longest_fault_free(
        &self,
        client: ClientId,
        node: NodeId,
        from: Duration,
        to: Duration,
    ) -> Duration {
        let mut longest = Duration::ZERO;
        let mut free_since = from;
        for period in self.periods_between(client, node).filter(|period| period.from <= to) {
            longest = longest.max(period.from.saturating_sub(free_since));
            free_since = free_since.max(period.backoff_end());
        }
        longest.max(to.saturating_sub(free_since))
    }

    /// The latest time at which anything was wrong for anyone.
    pub(crate) fn last_end(&self) -> Duration {
        self.periods.iter().map(|period| period.to).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ALICE, BOB, secs};

    const STALLED_STORE: Fault = Fault::Stalls(NodeId(0), Service::Store);

    /// The period that `fault` leaves if it lasts from second `from` to second `to`.
    fn period(fault: Fault, from: u64, to: u64) -> FaultPeriod {
        let mut history = FaultHistory::default();
        history.begin(secs(from), fault);
        history.end(secs(to), fault);
        history.periods()[0]
    }

    #[test]
    fn only_faults_of_the_client_or_the_node_interrupt_their_fault_free_time() {
        let mut history = FaultHistory::default();
        history.begin(secs(10), Fault::BlackHole(ALICE));
        history.begin(secs(15), Fault::ClosesConnections(NodeId(1)));
        history.end(secs(20), Fault::BlackHole(ALICE));
        history.begin(secs(50), Fault::Crash(NodeId(0)));

        assert_eq!(history.longest_fault_free(ALICE, NodeId(0), secs(0), secs(100)), secs(30));
        assert_eq!(history.longest_fault_free(BOB, NodeId(1), secs(0), secs(100)), secs(85));
    }

    #[test]
    fn client_gets_longer_to_recover_from_a_long_fault_up_to_a_limit() {
        assert_eq!(period(STALLED_STORE, 0, 5).recovered_by(), secs(50));
        assert_eq!(period(STALLED_STORE, 100, 400).recovered_by(), secs(550));
    }

    #[test]
    fn fault_in_one_service_does_not_harm_another() {
        let stalled = period(STALLED_STORE, 0, 5);

        assert!(stalled.harms(Service::Store));
        assert!(!stalled.harms(Service::Filter));
    }

    #[test]
    fn wrong_clock_does_not_harm_filter() {
        let wrong_clock = period(Fault::ClockAhead(ALICE, secs(60)), 0, 5);

        assert!(wrong_clock.harms(Service::LightPush));
        assert!(!wrong_clock.harms(Service::Filter));
    }

    #[test]
    fn overlapping_periods_with_one_cause_become_one() {
        let mut history = FaultHistory::default();
        let cause = Cause::Unavailable { client: ALICE, node: NodeId(0) };

        history.add(cause, secs(1), secs(3));
        history.add(cause, secs(2), secs(4));
        history.add(cause, secs(9), secs(10));

        let times: Vec<_> = history.periods().iter().map(|it| it.from..it.to).collect();
        assert_eq!(times, [secs(1)..secs(4), secs(9)..secs(10)]);
    }
}
