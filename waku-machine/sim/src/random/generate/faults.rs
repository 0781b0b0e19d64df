//! Picks the faults of a scenario, whom they befall, and when.

use std::time::Duration;

use fastrand::Rng;
use waku_machine::Service;

use super::{CLOCK_ERRORS, Generator, SERVICES, Theme};
use crate::fault::{Fault, PagingBug};
use crate::names::{ALICE, ClientId, NodeId, millis, secs};
use crate::random::step::{Action, Step};
use crate::world::DrawnFault;

/// The longest that a client is away. That is long enough for nodes to drop its connections and its
/// subscriptions, and for TCP to give up.
const LONGEST_ABSENCE: Duration = secs(1500);
/// The longest that one of the added restarts of [`draw_faults`] keeps a client down.
const LONGEST_RESTART: Duration = secs(20);

/// One fault of each kind, in the order of [`Generator::one_fault_of_each_kind`].
pub(in crate::random) fn catalogue() -> Vec<Fault> {
    Generator::new(Rng::with_seed(0)).one_fault_of_each_kind(ALICE, NodeId(0))
}

/// Faults for a test's own world, in order of time. They befall any of `node_count` nodes, and only
/// these `clients`.
pub(crate) fn draw_faults(
    rng: Rng,
    node_count: usize,
    clients: &[ClientId],
    length: Duration,
) -> Vec<DrawnFault> {
    let mut generator = Generator { node_count, ..Generator::new(rng) };
    if !clients.is_empty() {
        generator.clients = clients.to_vec();
    }
    let theme = generator.theme().map(|theme| Theme { victim: generator.any_client(), ..*theme });
    let nearest = generator.any_node();
    let mut steps = generator.faults(length, theme.as_ref(), nearest);
    // An application's own mistakes show mostly at a restart, which other picks seldom bring.
    for _ in 0..generator.pick(&[0, 0, 2, 4]) {
        let client = generator.any_client();
        let fault =
            generator.pick(&[Fault::Kill(client), Fault::Kill(client), Fault::Quit(client)]);
        let action = Action::Fault(fault, generator.time_up_to(LONGEST_RESTART));
        steps.push(Step { at: generator.time_up_to(length), action });
    }
    steps.sort_by_key(|step| step.at);

    let is_wanted = |fault: Fault| fault.scope().client().is_none_or(|it| clients.contains(&it));
    (steps.into_iter())
        .filter_map(|Step { at, action }| match action {
            Action::Fault(fault, duration) if is_wanted(fault) => {
                Some(DrawnFault { at, fault, duration })
            }
            _ => None,
        })
        .collect()
}

impl Generator {
    /// The faults of a scenario that lasts for `length`, in no order of time.
    pub(super) fn faults(
        &mut self,
        length: Duration,
        theme: Option<&Theme>,
        nearest: NodeId,
    ) -> Vec<Step> {
        let enabled_kinds = self.enabled_kinds(theme);
        // Faults that all befall one client or one node leave the others sound, and then the oracle
        // demands more. The nearest node is the one that clients depend on most.
        let picked_client = self.rng.bool().then(|| self.any_client());
        let only_client = theme.map(|theme| theme.victim).or(picked_client);
        let node_options = [None, Some(self.any_node()), Some(nearest)];
        let only_node = self.pick(&node_options);

        let counts: &[usize] = if theme.is_some() { &[6, 12] } else { &[0, 2, 4, 6, 8, 12, 16] };
        let mut steps = Vec::new();
        for _ in 0..self.pick(counts) {
            let client = only_client.unwrap_or_else(|| self.any_client());
            let node = only_node.unwrap_or_else(|| self.any_node());
            let candidates = self.one_fault_of_each_kind(client, node);
            let fault = candidates[self.pick(&enabled_kinds)];
            let at = self.fault_start(length, steps.last());
            let duration = self.fault_duration(fault, theme);
            steps.push(Step { at, action: Action::Fault(fault, duration) });
        }
        steps
    }

    /// One fault of any kind, for any client and node.
    pub(super) fn any_fault(&mut self) -> Fault {
        let client = self.any_client();
        let node = self.any_node();
        let candidates = self.one_fault_of_each_kind(client, node);
        self.pick(&candidates)
    }

    /// The kinds of fault that may occur in this scenario, as indexes into the [`catalogue`]. They are
    /// those of the theme, or else up to eight random ones.
    fn enabled_kinds(&mut self, theme: Option<&Theme>) -> Vec<usize> {
        let catalogue = catalogue();
        let Some(theme) = theme else {
            let count = self.rng.usize(1..=8);
            return (0..count).map(|_| self.rng.usize(..catalogue.len())).collect();
        };
        let is_in_theme = |index: &usize| theme.faults.contains(&catalogue[*index].kind().as_str());
        (0..catalogue.len()).filter(is_in_theme).collect()
    }

    /// When a fault begins. Half of them are timed by the fault that was picked before.
    fn fault_start(&mut self, length: Duration, previous: Option<&Step>) -> Duration {
        let timing = self.rng.u8(..8);
        if timing == 0 {
            return Duration::ZERO;
        }
        let Some(&Step { at, action: Action::Fault(_, duration) }) = previous else {
            return self.time_up_to(length);
        };
        let end = at + duration;
        match timing {
            // Within a second of its end. That is the worst time, since recovery is then under way.
            1 | 2 if end < 2 * length => (end + self.time_up_to(secs(2))).saturating_sub(secs(1)),
            // While it lasts.
            3 | 4 if at < length => at + self.time_up_to(duration.min(length)),
            _ => self.time_up_to(length),
        }
    }

    fn fault_duration(&mut self, fault: Fault, theme: Option<&Theme>) -> Duration {
        use Fault::*;
        let limits: &[u64] =
            if theme.is_some() { &[30, 30, 90, 180] } else { &[2, 10, 30, 30, 90, 180] };
        let mut limit = secs(self.pick(limits));
        let is_absence = matches!(
            fault,
            Sleep(_) | Suspend(_) | Kill(_) | Quit(_) | BlackHole(_) | Paused(_) | Metered(_)
        );
        if is_absence && self.one_in(12) {
            limit = LONGEST_ABSENCE;
        }
        self.time_up_to(limit)
    }

    /// Every fault that can befall this client and node, with random parameters.
    fn one_fault_of_each_kind(&mut self, client: ClientId, node: NodeId) -> Vec<Fault> {
        use Fault::*;
        let service = self.pick(&SERVICES);
        let delay = millis(self.pick(&[100, 400, 2000]));
        let clock_error = secs(self.pick(&CLOCK_ERRORS));
        let (requests, period) = self.pick(&[(1, secs(1)), (5, secs(1)), (10, secs(60))]);
        let mut faults = vec![
            Latency(client, delay),
            Jitter(client, delay / 2),
            Bandwidth(client, self.pick(&[8_000, 50_000])),
            SplitBytes(client),
            Reset(client),
            HalfReset(client),
            SilentBreak(client),
            BlackHole(client),
            Unreachable(client, node),
            Distant(node, delay),
            Crash(node),
            Hang(node),
            Full(node),
            ClosesConnections(node),
            Partition(node),
            LossyRelay(node),
            Prunes(node),
            Junk(node, Service::Relay),
            WrongShard(node),
            WrongCluster(node),
            OldMetadata(node),
            LacksShards(node),
            CrowdedAddress(node, self.pick(&[1, 2])),
            TokenBuckets(node, service, requests, period),
            SlowStore(node, secs(self.pick(&[5, 14, 25]))),
            Discards(node),
            Hoards(node),
            RefusesButDelivers(node),
            RateLimit(node, service, self.pick(&[0, 1, 5])),
            Refuses(node, service),
            Stalls(node, service),
            HangsUp(node, service),
            Junk(node, service),
            ForgetsSubscriptions(node),
            StopsPushing(node),
            PushesLate(node, delay),
            PushesTwice(node),
            PushesStrays(node),
            StoreHole(node),
            Sleep(client),
            Suspend(client),
            ClockAhead(client, clock_error),
            ClockBehind(client, clock_error),
            SlowConsumer(client),
            Kill(client),
            Quit(client),
            SlowDisk(client),
            Paused(client),
            Metered(client),
            Removed(client, node),
        ];
        faults.extend(PagingBug::ALL.map(|bug| Paging(node, bug)));
        faults
    }
}
