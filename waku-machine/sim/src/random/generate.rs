//! What a seed picks.

mod hardship;

use std::time::Duration;

use fastrand::Rng;
use waku_machine::{Network, Service};

use super::step::{Action, Batch, Call, Kind, Step, TOPICS};
use super::{Scenario, Setting};
use crate::fault::{Fault, PagingBug};
use crate::names::{ALICE, BOB, ClientId, NodeId, Seed, millis, secs};
use crate::node::{NodeSpec, Software};

const SERVICES: [Service; 3] = [Service::LightPush, Service::Filter, Service::Store];
/// In seconds: within what Stores allow, just beyond it, and up to three days.
const CLOCK_ERRORS: [u64; 7] = [3, 10, 30, 600, 3600, 100_000, 260_000];
/// An audit makes a client several times slower, so only one run in this many has one.
const AUDIT_ODDS: u32 = 10;

/// Kinds of fault that need each other, and certain settings, to reach the deepest paths.
struct Theme {
    faults: &'static [&'static str],
    /// The client that the faults befall.
    victim: ClientId,
    settings: &'static [Setting],
}

const THEMES: [Theme; 6] = [
    Theme {
        faults: &["SlowConsumer", "Quit", "Discards"],
        victim: BOB,
        settings: &[Setting::Storage, Setting::ByteCapacity(10_000)],
    },
    Theme {
        faults: &["Kill", "Quit", "SlowConsumer", "SlowDisk"],
        victim: BOB,
        settings: &[Setting::Storage],
    },
    Theme {
        faults: &["SlowConsumer", "StoreHole", "Reset"],
        victim: BOB,
        settings: &[Setting::SubscriptionCapacity(2)],
    },
    Theme { faults: &["StoreHole", "Crash", "BlackHole", "Sleep"], victim: BOB, settings: &[] },
    Theme {
        faults: &["Stalls", "Refuses", "Discards", "Partition"],
        victim: ALICE,
        settings: &[Setting::PoolSize(1)],
    },
    Theme {
        faults: &["Paused", "Metered", "Removed", "SilentBreak", "Suspend"],
        victim: BOB,
        settings: &[],
    },
];

struct Dice {
    rng: Rng,
    nodes: usize,
    clients: usize,
    /// How many of the topics are in use.
    topics: usize,
    batches: usize,
}

impl Scenario {
    /// The scenario of a seed. Seeds are not stable across versions.
    ///
    /// It has one to six nodes, two or three clients, and up to three minutes of traffic and
    /// faults. Only some kinds of fault are on in each, so that rare combinations get their turn.
    pub fn random(seed: Seed) -> Self {
        let mut dice =
            Dice { rng: seed.rng("scenario", 0), nodes: 0, clients: 0, topics: 0, batches: 0 };
        dice.nodes = dice.pick(&[1, 2, 2, 3, 3, 3, 3, 4, 5, 6]);
        dice.clients = dice.pick(&[2, 2, 2, 3]);
        dice.topics = dice.pick(&[1, 1, 1, 2, 2, 3, TOPICS]);
        let network =
            dice.pick(&[Network::cluster(66, 8), Network::cluster(66, 8), Network::shard(66, 5)]);
        let nodes: Vec<_> = (0..dice.nodes).map(|index| dice.node(index)).collect();
        let mut clients: Vec<_> = (0..dice.clients).map(|_| dice.settings()).collect();
        let theme = dice.one_in(3).then(|| &THEMES[dice.rng.usize(..THEMES.len())]);
        if let Some(theme) = theme {
            clients[theme.victim.0].extend(theme.settings);
        }

        let length = secs(dice.rng.u64(60..=180));
        let mut steps = dice.traffic(length);
        let nearest = (0..dice.nodes).min_by_key(|node| nodes[*node].round_trip).unwrap_or(0);
        steps.extend(dice.faults(length, theme, NodeId(nearest)));
        if dice.one_in(5) {
            dice.add_hardship(&mut steps, length);
        }
        steps.sort_by_key(|step| step.at);
        if dice.one_in(AUDIT_ODDS) {
            clients[dice.rng.usize(..2)].push(Setting::Audited);
        }
        Self { seed, network, nodes, clients, steps }
    }

    /// A scenario for measuring speed: five nodes and two clients with the default settings, one
    /// message a second for `length`, and a fault of any kind every 20 seconds.
    pub fn steady(seed: Seed, length: Duration) -> Self {
        let mut dice =
            Dice { rng: seed.rng("scenario", 0), nodes: 5, clients: 2, topics: 1, batches: 0 };
        let subscribe = Call::Subscribe { topics: vec![0], recovery: None, reach_back: None };
        let mut steps =
            vec![Step { at: Duration::ZERO, action: Action::Call(ClientId(1), subscribe) }];
        for second in 1..=length.as_secs() {
            let batch =
                Batch { number: second as usize, count: 1, topic: 0, size: 256, kind: Kind::Plain };
            steps.push(Step {
                at: secs(second),
                action: Action::Call(ClientId(0), Call::Send(batch)),
            });
            if second % 20 == 0 {
                let (client, node) = (dice.client(), dice.any_node());
                let faults = dice.every_fault(client, node);
                let action = Action::Fault(dice.pick(&faults), secs(dice.rng.u64(1..=15)));
                steps.push(Step { at: secs(second), action });
            }
        }
        let (nodes, clients) = (vec![NodeSpec::default(); 5], vec![Vec::new(); 2]);
        Self { seed, network: Network::cluster(66, 8), nodes, clients, steps }
    }
}

/// One fault of each kind.
pub(super) fn catalogue() -> Vec<Fault> {
    Dice { rng: Rng::with_seed(0), nodes: 1, clients: 1, topics: 1, batches: 0 }
        .every_fault(ALICE, NodeId(0))
}

impl Dice {
    fn node(&mut self, index: usize) -> NodeSpec {
        let software = if self.rng.bool() { Software::Nwaku036 } else { self.pick(&Software::ALL) };
        let spec =
            NodeSpec::new(software).round_trip(millis(self.pick(&[2, 20, 40, 40, 100, 100, 300])));
        let spec = if self.one_in(4) { spec.database(0) } else { spec };
        match self.rng.u8(..24) {
            0..=2 => spec.without(self.pick(&SERVICES)),
            3 if index > 0 => spec.network(Network::cluster(5, 8)),
            4 if index > 0 => spec.network(Network::shard(66, 900)),
            5 => spec.without(Service::Relay),
            _ => spec,
        }
    }

    fn settings(&mut self) -> Vec<Setting> {
        let odds = [
            (2, Setting::Storage),
            (4, Setting::EagerNegotiation),
            (4, Setting::Relay),
            (16, Setting::NoResends),
            (12, Setting::FixedIdentity),
            (30, Setting::DropsATenth),
            (5, Setting::PoolSize(self.pick(&[1, 3]))),
            (8, Setting::MaxConnections(self.rng.usize(1..=3))),
            (16, Setting::NoRetries),
            (12, Setting::NoConfirmation),
            (12, Setting::NoRestamping),
            (8, Setting::NoOwnMessages),
            (8, Setting::TimeToLive(secs(self.pick(&[10, 45, 200])))),
            (12, Setting::OutboxCapacity(self.pick(&[1, 16]))),
            (6, Setting::SubscriptionCapacity(self.pick(&[2, 16]))),
            (8, Setting::DedupCapacity(1000)),
            (10, Setting::ByteCapacity(10_000)),
            (12, Setting::Proofs),
            (16, Setting::Discovery),
        ];
        let mut settings = Vec::new();
        for (odds, setting) in odds {
            // A relay client cannot verify proofs, and is refused on a network that needs them.
            let is_refused = setting == Setting::Proofs && settings.contains(&Setting::Relay);
            if self.one_in(odds) && !is_refused {
                settings.push(setting);
            }
        }
        settings
    }

    fn traffic(&mut self, length: Duration) -> Vec<Step> {
        let mut steps = Vec::new();
        for client in (0..self.clients).map(ClientId) {
            if client.0 == 1 || self.rng.bool() {
                let topics = (0..self.topics).collect();
                let at = if self.one_in(5) { self.time(length) } else { Duration::ZERO };
                steps.push(Step { at, action: Action::Call(client, self.subscribe(topics)) });
            }
        }
        let is_varied = self.rng.bool();
        for _ in 0..self.rng.usize(25..=70) {
            let batch = self.batch(is_varied);
            let client = if self.one_in(3) { self.client() } else { ClientId(0) };
            let action = match self.rng.u8(..40) {
                0 => Action::Call(client, Call::SendAndCancel(batch)),
                1..=5 => Action::Publish(batch),
                6 => Action::Publish(Batch { kind: Kind::Padded, ..batch }),
                _ => Action::Call(client, Call::Send(batch)),
            };
            steps.push(Step { at: self.time(length), action });
        }
        // More than a page of Store, or more than the smallest dedup table.
        for (odds, count) in [(5, 130), (100, 1100)] {
            if self.one_in(odds) {
                let action = Action::Publish(Batch { count, size: 16, ..self.batch(false) });
                steps.push(Step { at: self.time(length), action });
            }
        }
        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            let topic = self.rng.usize(..self.topics);
            let query = Call::Query { topic, newest_first: self.rng.bool() };
            steps.push(Step { at: self.time(length), action: Action::Call(self.client(), query) });
        }
        for _ in 0..self.pick(&[0, 0, 1, 3, 8]) {
            steps.push(Step {
                at: self.time(length),
                action: Action::Call(self.client(), self.call()),
            });
        }
        steps
    }

    fn batch(&mut self, is_varied: bool) -> Batch {
        self.batches += 1;
        let count = if self.one_in(25) { self.rng.usize(2..=30) } else { 1 };
        let size = match self.rng.u8(..100) {
            0 if count == 1 => self.rng.usize(20_000..=150_000),
            1..=5 => 3000,
            _ => 40,
        };
        let stamped = Kind::Stamped(self.pick(&[0, 15, 60]));
        let kinds =
            [Kind::Equal, Kind::Ephemeral, Kind::WithMeta, stamped, Kind::ShortLived, Kind::Urgent];
        let kind = if is_varied && self.one_in(4) { self.pick(&kinds) } else { Kind::Plain };
        let count = if kind == Kind::Equal { count + 1 } else { count };
        Batch { number: self.batches, count, topic: self.rng.usize(..self.topics), size, kind }
    }

    fn subscribe(&mut self, topics: Vec<usize>) -> Call {
        let recovery = self.one_in(12).then(|| secs(self.pick(&[0, 30])));
        Call::Subscribe { topics, recovery, reach_back: self.one_in(6).then_some(secs(100)) }
    }

    fn call(&mut self) -> Call {
        let (subscription, topic) = (self.rng.usize(..2), self.rng.usize(..self.topics));
        let calls = [
            self.subscribe(vec![topic]),
            Call::AddTopic { subscription, topic },
            Call::RemoveTopic { subscription, topic },
            Call::Unsubscribe { subscription },
            Call::Sync { subscription },
            Call::Query { topic, newest_first: self.rng.bool() },
            Call::NetworkChanged,
            Call::Reconnect,
            Call::SubscribeToShard { topic },
        ];
        self.pick(&calls)
    }

    fn faults(&mut self, length: Duration, theme: Option<&Theme>, nearest: NodeId) -> Vec<Step> {
        let kinds: Vec<_> = catalogue().into_iter().map(Fault::kind).collect();
        let enabled: Vec<_> = match theme {
            Some(theme) => {
                (0..kinds.len()).filter(|it| theme.faults.contains(&&*kinds[*it])).collect()
            }
            None => (0..self.rng.usize(1..=8)).map(|_| self.rng.usize(..kinds.len())).collect(),
        };
        // Faults that all befall one party leave the others sound, and then the oracle demands more.
        // The nearest node is the one that clients depend on most.
        let client = self.rng.bool().then(|| self.client());
        let client = theme.map(|theme| theme.victim).or(client);
        let nodes = [None, Some(self.any_node()), Some(nearest)];
        let node = self.pick(&nodes);
        let mut steps = Vec::new();
        for _ in 0..self.pick(if theme.is_some() { &[6, 12] } else { &[0, 2, 4, 6, 8, 12, 16] }) {
            let client = client.unwrap_or_else(|| self.client());
            let node = node.unwrap_or_else(|| self.any_node());
            let fault = self.every_fault(client, node)[self.pick(&enabled)];
            let at = match (steps.last(), self.rng.u8(..8)) {
                (_, 0) => Duration::ZERO,
                // The end of one fault, when recovery is under way, is the worst time for the next.
                (Some(Step { at, action: Action::Fault(_, lasts) }), 1 | 2)
                    if *at + *lasts < 2 * length =>
                {
                    (*at + *lasts + self.time(secs(2))).saturating_sub(secs(1))
                }
                (Some(Step { at, action: Action::Fault(_, lasts) }), 3 | 4) if *at < length => {
                    *at + self.time((*lasts).min(length))
                }
                _ => self.time(length),
            };
            let longest =
                self.pick(&[2, 10, 30, 30, 90, 180][if theme.is_some() { 2 } else { 0 }..]);
            let is_absence = matches!(
                fault,
                Fault::Sleep(_)
                    | Fault::Suspend(_)
                    | Fault::Kill(_)
                    | Fault::Quit(_)
                    | Fault::BlackHole(_)
                    | Fault::Paused(_)
                    | Fault::Metered(_)
            );
            let longest = if is_absence && self.one_in(12) { 1500 } else { longest };
            steps.push(Step { at, action: Action::Fault(fault, self.time(secs(longest))) });
        }
        steps
    }

    fn every_fault(&mut self, client: ClientId, node: NodeId) -> Vec<Fault> {
        use Fault::*;
        let (service, delay) = (self.pick(&SERVICES), millis(self.pick(&[100, 400, 2000])));
        let offset = secs(self.pick(&CLOCK_ERRORS));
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
            ClockAhead(client, offset),
            ClockBehind(client, offset),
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

    fn client(&mut self) -> ClientId {
        ClientId(self.rng.usize(..self.clients))
    }

    fn any_node(&mut self) -> NodeId {
        NodeId(self.rng.usize(..self.nodes))
    }

    fn time(&mut self, limit: Duration) -> Duration {
        millis(self.rng.u64(1..=limit.as_millis() as u64))
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }
}
