//! What a check may look at, and the questions that many checks ask about nodes, faults and clocks.

use std::time::Duration;

use waku_machine::proto::{ContentTopic, PubsubTopic, Timestamp};
use waku_machine::{Config, Service};

use crate::env::{self, Outside};
use crate::fault::Fault;
use crate::fault_history::{FaultHistory, FaultPeriod, LONGEST_RECOVERY};
use crate::ledger::Ledger;
use crate::names::{ClientId, NodeId, secs};
use crate::topics::TopicPair;

/// How long a node may hold on to a dead connection. Meanwhile it may refuse a new connection from the
/// same peer id, or push into the dead one.
pub(crate) const STALE_CONNECTION_LIFETIME: Duration = secs(20 * 60);
/// A client that is connected is called at least this often, to ping its peers.
const PING_INTERVAL: Duration = secs(10);
/// How long a client in low-power mode may put off its routine work.
const BURST_INTERVAL: Duration = secs(240);

/// One client's settings and the world around it, at the moment of a check.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) out: &'a Outside,
    /// The client that is being checked.
    pub(crate) client: ClientId,
    pub(crate) config: &'a Config,
    /// The nodes whose addresses the client has been given, or can find in its DNS tree.
    pub(crate) known_nodes: &'a [NodeId],
    /// Whether the client saves its state.
    pub(crate) has_storage: bool,
    /// The [choices](Fault::is_choice) of the application that the client has been told of.
    pub(crate) choices: &'a [Fault],
    /// What the client's wall clock reads, which may be wrong.
    pub(crate) wall: Timestamp,
}

/// The world's records.
impl<'a> View<'a> {
    pub(super) fn now(&self) -> Duration {
        self.out.env.now
    }

    pub(super) fn ledger(&self) -> &'a Ledger {
        &self.out.ledger
    }

    pub(super) fn fault_history(&self) -> &'a FaultHistory {
        &self.out.fault_history
    }
}

/// Topics, and the nodes that serve them.
impl View<'_> {
    /// See [`TopicPair::resolve`].
    pub(super) fn resolve(
        &self,
        named: Option<&PubsubTopic>,
        content: &ContentTopic,
    ) -> Option<TopicPair> {
        TopicPair::resolve(self.config.network(), named, content)
    }

    /// The known nodes that offer `service` on `topic` when nothing is wrong with them.
    pub(super) fn nodes_offering(
        &self,
        service: Service,
        topic: &PubsubTopic,
    ) -> impl Iterator<Item = NodeId> {
        let known = self.known_nodes.iter().copied();
        known.filter(move |node| self.out.profile(*node).serves(service, topic))
    }

    /// Whether any known node offers the service by which the client gets live messages on `topic`.
    pub(super) fn can_receive_live(&self, topic: &PubsubTopic) -> bool {
        self.nodes_offering(self.receiving_service(), topic).next().is_some()
    }

    /// The service by which the client sends.
    pub(super) fn sending_service(&self) -> Service {
        if self.config.get_relay() { Service::Relay } else { Service::LightPush }
    }

    /// The service by which the client gets live messages.
    pub(super) fn receiving_service(&self) -> Service {
        if self.config.get_relay() { Service::Relay } else { Service::Filter }
    }

    /// Whether the settings let the client connect to all its nodes at once. An application that allows
    /// fewer connections may have ruled out a witness, or a second Store.
    pub(super) fn may_connect_to_all(&self) -> bool {
        self.config.get_max_connections() >= self.known_nodes.len()
    }
}

/// Faults, and the time to recover from them.
impl View<'_> {
    /// Every period in which something was wrong with the client or with any node. This includes the
    /// faults that a client must tolerate.
    pub(super) fn fault_periods(&self) -> impl Iterator<Item = &FaultPeriod> {
        let low_power = Some(Fault::LowPower(self.client));
        let periods = self.fault_history().periods().iter();
        periods.filter(move |period| {
            period.concerns_client(self.client) && period.fault() != low_power
        })
    }

    /// Exception: by how much low-power mode may have put off the pings, comparisons and dials that
    /// were due between `from` and `to`.
    pub(super) fn upkeep_delay(&self, from: Duration, to: Duration) -> Duration {
        let mut periods = self.fault_history().periods_of(Fault::LowPower(self.client));
        if periods.any(|it| it.from <= to && from <= it.to) {
            BURST_INTERVAL
        } else {
            Duration::ZERO
        }
    }

    /// The periods in which the client may have had failures or no answers from `node`.
    pub(super) fn noticeable_periods(&self, node: NodeId) -> impl Iterator<Item = &FaultPeriod> {
        let periods = self.fault_history().periods_between(self.client, node);
        periods.filter(|period| period.is_noticeable())
    }

    /// Whether `period`, or the time that the client has to recover from it, overlaps the time from
    /// `from` to `to`.
    pub(super) fn may_affect(&self, period: &FaultPeriod, from: Duration, to: Duration) -> bool {
        let recovered_by = period.recovered_by().saturating_add(self.extra_recovery());
        let is_recovering =
            || from <= recovered_by.saturating_add(self.upkeep_delay(period.from, recovered_by));
        period.from <= to && (from <= recovered_by || is_recovering())
    }

    /// Whether `service` has worked between the client and `node` all the time from `from` to `to`, and
    /// for long enough before that for the client to have recovered.
    pub(super) fn is_sound(
        &self,
        node: NodeId,
        service: Service,
        from: Duration,
        to: Duration,
    ) -> bool {
        let mut periods = self.fault_history().periods_between(self.client, node);
        !periods.any(|period| period.harms(service) && self.may_affect(period, from, to))
    }

    pub(super) fn is_sound_now(&self, node: NodeId, service: Service) -> bool {
        self.is_sound(node, service, self.now(), self.now())
    }

    /// Whether every known node has been sound in every service all the time from `from` to `to`.
    pub(super) fn are_all_nodes_sound(&self, from: Duration, to: Duration) -> bool {
        self.known_nodes.iter().all(|node| {
            let mut periods = self.fault_history().periods_between(self.client, *node);
            !periods.any(|period| self.may_affect(period, from, to))
        })
    }

    /// The longest time that the client has to recover from any fault.
    pub(super) fn longest_recovery(&self) -> Duration {
        LONGEST_RECOVERY + self.extra_recovery()
    }

    /// Exception: a client with a fixed identity cannot redial under a new key, so it may have to wait
    /// until the node lets go of its dead connection.
    fn extra_recovery(&self) -> Duration {
        if self.config.get_fixed_identity() { STALE_CONNECTION_LIFETIME } else { Duration::ZERO }
    }
}

/// The client's wall clock.
impl View<'_> {
    /// What a correct wall clock reads.
    pub(super) fn correct_wall(&self) -> Timestamp {
        env::wall(self.now())
    }

    /// Whether the client's wall clock has been wrong at any time so far.
    pub(super) fn has_had_wrong_clock(&self) -> bool {
        self.fault_periods().any(FaultPeriod::is_wrong_clock)
    }

    /// Whether the client's wall clock has jumped at `since` or later. It jumps both when a fault makes
    /// it wrong and when that fault is lifted.
    pub(super) fn has_clock_jumped_since(&self, since: Duration) -> bool {
        self.fault_periods().filter(|period| period.is_wrong_clock()).any(|period| {
            let has_begun_since = period.from >= since;
            let has_ended_since = !period.is_ongoing() && period.to >= since;
            has_begun_since || has_ended_since
        })
    }

    /// By how much the client's clock has been set back without its being able to tell. That is so for
    /// a clock that was ahead, and was set right between the last call before a sleep and the first
    /// after it. Its readings are then those of a shorter sleep.
    pub(super) fn hidden_set_back(&self) -> Duration {
        let is_hidden_by_sleep = |at: Duration| {
            let mut sleeps = self.fault_history().periods_of(Fault::Sleep(self.client));
            let next_call = at.saturating_add(PING_INTERVAL + self.upkeep_delay(at, at));
            sleeps.any(|sleep| sleep.from <= next_call && at <= sleep.to)
        };
        let mut total = Duration::ZERO;
        for period in self.fault_periods().filter(|period| !period.is_ongoing()) {
            if let Some(Fault::ClockAhead(_, error)) = period.fault()
                && is_hidden_by_sleep(period.to)
            {
                total += error;
            }
        }
        total
    }

    /// How long the client has slept since `since` without being able to tell, because its clock was set
    /// back just before or just after. With no call in between, its readings show only a smaller
    /// step back.
    pub(super) fn hidden_sleep(&self, since: Duration) -> Duration {
        let set_back_at = |period: &FaultPeriod| match period.fault() {
            Some(Fault::ClockBehind(..)) => Some(period.from),
            Some(Fault::ClockAhead(..)) if !period.is_ongoing() => Some(period.to),
            _ => None,
        };
        let is_hidden = |sleep: &&FaultPeriod| {
            let between_calls = PING_INTERVAL + self.upkeep_delay(sleep.from, sleep.to);
            let before = sleep.from.saturating_sub(between_calls)..sleep.from;
            let after = sleep.to..=sleep.to + between_calls;
            let mut set_backs = self.fault_periods().filter_map(set_back_at);
            set_backs.any(|at| before.contains(&at) || after.contains(&at))
        };
        let sleeps = self.fault_history().periods_of(Fault::Sleep(self.client));
        let ended = sleeps.filter(|sleep| since <= sleep.from && !sleep.is_ongoing());
        ended.filter(is_hidden).map(|sleep| sleep.to - sleep.from).sum()
    }

    /// The latest time that the client can believe it to be.
    ///
    /// Each error that its clock has had may have moved that belief forward by the size of the error.
    /// The client adds what it has found its clock to be behind, and it may take a later jump towards
    /// the right time for sleep.
    pub(super) fn latest_believed_time(&self) -> Timestamp {
        let mut time = self.wall;
        for period in self.fault_periods() {
            if let Some(Fault::ClockBehind(_, error) | Fault::ClockAhead(_, error)) = period.fault()
            {
                time = time + error;
            }
        }
        time
    }
}
