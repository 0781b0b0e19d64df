//! Makes up a scenario from a seed. This module picks the nodes and the settings, and its submodules
//! pick what happens.
//!
//! Every pick draws from one generator, so changing the order of any two changes every seed's scenario.
//! A value that stands several times in a list of options is that many times as likely.

mod faults;
mod hardship;
mod proofs;
mod room;
mod traffic;

use std::time::Duration;

use fastrand::Rng;
use waku_machine::{Network, Service};

pub(super) use self::faults::catalogue;
pub(crate) use self::faults::draw_faults;
use super::step::{Action, Batch, Call, Kind, Step, TOPICS};
use super::{Scenario, Setting};
use crate::fault::Fault;
use crate::names::{ALICE, BOB, ClientId, NodeId, Seed, millis, secs};
use crate::node::{NodeSpec, Software};

/// The services that take requests.
const SERVICES: [Service; 3] = [Service::LightPush, Service::Filter, Service::Store];
/// The errors that a wall clock can have, in seconds. They range from what Stores allow, through just
/// beyond that, to three days.
const CLOCK_ERRORS: [u64; 7] = [3, 10, 30, 600, 3600, 100_000, 260_000];
/// An audit makes a client several times slower, so only one run in this many has one.
const AUDIT_ODDS: u32 = 10;
/// One run in this many has a channel.
const CHANNEL_ODDS: u32 = 6;
/// In one run in this many, a client spends some time in low-power mode.
const LOW_POWER_ODDS: u32 = 8;
/// That time is at most this long, which leaves room for a few bursts after the last fault.
const LONGEST_LOW_POWER_SECONDS: u64 = 1200;

/// Some kinds of fault that reach the deepest paths of a client only together, and only with certain
/// settings. Independent picks would hardly ever combine them.
struct Theme {
    /// The names of the [kinds](Fault::kind) of fault.
    faults: &'static [&'static str],
    /// The client that the faults befall.
    victim: ClientId,
    /// What is added to that client's settings.
    settings: &'static [Setting],
}

const THEMES: [Theme; 6] = [
    // Full queues at a shutdown.
    Theme {
        faults: &["SlowConsumer", "Quit", "Discards"],
        victim: BOB,
        settings: &[Setting::Storage, Setting::ByteCapacity(10_000)],
    },
    // Restarts while storage is behind.
    Theme {
        faults: &["Kill", "Quit", "SlowConsumer", "SlowDisk"],
        victim: BOB,
        settings: &[Setting::Storage],
    },
    // Overflows that a Store may be unable to make good.
    Theme {
        faults: &["SlowConsumer", "StoreHole", "Reset"],
        victim: BOB,
        settings: &[Setting::SubscriptionCapacity(2)],
    },
    // Recovery from Stores that have holes.
    Theme { faults: &["StoreHole", "Crash", "BlackHole", "Sleep"], victim: BOB, settings: &[] },
    // A sender whose only LightPush peer fails.
    Theme {
        faults: &["Stalls", "Refuses", "Discards", "Partition"],
        victim: ALICE,
        settings: &[Setting::PoolSize(1)],
    },
    // The life of an app on a phone.
    Theme {
        faults: &["Paused", "Metered", "Removed", "SilentBreak", "Suspend"],
        victim: BOB,
        settings: &[],
    },
];

/// Makes the random picks for one scenario.
struct Generator {
    rng: Rng,
    node_count: usize,
    clients: Vec<ClientId>,
    /// How many of the topics are in use.
    topic_count: usize,
    /// How many batches have been made. Each gets the next number.
    batch_count: usize,
}

impl Scenario {
    /// The scenario of a seed. Seeds are not stable across versions.
    ///
    /// It has one to six nodes, two or three clients, and up to three minutes of traffic and
    /// faults. Only some kinds of fault are on in each, so that rare combinations get their turn.
    /// In one of six, the clients take part in a channel.
    pub fn random(seed: Seed) -> Self {
        Self::generate(seed, seed.rng("channel", 0).u32(..CHANNEL_ODDS) == 0)
    }

    /// As [`Self::random`], but the clients always take part in a channel.
    pub fn random_with_channels(seed: Seed) -> Self {
        Self::generate(seed, true)
    }

    fn generate(seed: Seed, has_channel: bool) -> Self {
        let mut generator = Generator::new(seed.rng("scenario", 0));
        generator.node_count = generator.pick(&[1, 2, 2, 3, 3, 3, 3, 4, 5, 6]);
        generator.clients = (0..generator.pick(&[2, 2, 2, 3])).map(ClientId).collect();
        generator.topic_count = generator.pick(&[1, 1, 1, 2, 2, 3, TOPICS]);
        let networks = [Network::cluster(66, 8), Network::cluster(66, 8), Network::shard(66, 5)];
        let network = generator.pick(&networks);
        let nodes: Vec<_> =
            (0..generator.node_count).map(|it| generator.node(NodeId(it))).collect();
        let mut clients: Vec<_> =
            (0..generator.clients.len()).map(|_| generator.settings()).collect();
        let theme = generator.theme();
        if let Some(theme) = theme {
            clients[theme.victim.0].extend(theme.settings);
        }

        let length = secs(generator.rng.u64(60..=180));
        let mut steps = generator.traffic(length);
        let nearest = (0..nodes.len()).min_by_key(|index| nodes[*index].round_trip).unwrap_or(0);
        steps.extend(generator.faults(length, theme, NodeId(nearest)));
        if generator.one_in(5) {
            generator.add_hardship(&mut steps, length);
        }
        if has_channel {
            generator.add_room(&mut steps, length);
        }
        steps.extend(generator.low_power(seed.rng("low power", 0), length));
        steps.sort_by_key(|step| step.at);

        if generator.one_in(AUDIT_ODDS) {
            let audited = generator.pick(&[ALICE, BOB]);
            clients[audited.0].push(Setting::Audited);
        }
        Self { seed, network, epoch_seconds: None, nodes, clients, steps }
    }

    /// A scenario for measuring speed: five nodes and two clients with the default settings, one
    /// message a second for `length`, and a fault of any kind every 20 seconds.
    pub fn steady(seed: Seed, length: Duration) -> Self {
        let nodes = vec![NodeSpec::default(); 5];
        let clients = vec![Vec::new(); 2];
        let mut generator = Generator::new(seed.rng("scenario", 0));
        generator.node_count = nodes.len();
        generator.clients = vec![ALICE, BOB];

        let subscribe = Call::Subscribe { topics: vec![0], recovery: None, reach_back: None };
        let mut steps = vec![Step { at: Duration::ZERO, action: Action::Call(BOB, subscribe) }];
        for second in 1..=length.as_secs() {
            let at = secs(second);
            let batch =
                Batch { number: second as usize, count: 1, topic: 0, size: 256, kind: Kind::Plain };
            steps.push(Step { at, action: Action::Call(ALICE, Call::Send(batch)) });
            if second % 20 == 0 {
                let fault = generator.any_fault();
                let duration = secs(generator.rng.u64(1..=15));
                steps.push(Step { at, action: Action::Fault(fault, duration) });
            }
        }
        Self { seed, network: Network::cluster(66, 8), epoch_seconds: None, nodes, clients, steps }
    }
}

/// The nodes and the clients.
impl Generator {
    /// A generator for one node, one client and one topic.
    fn new(rng: Rng) -> Self {
        Self { rng, node_count: 1, clients: vec![ALICE], topic_count: 1, batch_count: 0 }
    }

    fn node(&mut self, id: NodeId) -> NodeSpec {
        let software = if self.rng.bool() { Software::Nwaku036 } else { self.pick(&Software::ALL) };
        let round_trip = millis(self.pick(&[2, 20, 40, 40, 100, 100, 300]));
        let mut spec = NodeSpec::new(software).round_trip(round_trip);
        if self.one_in(4) {
            spec = spec.database(0);
        }
        // The first node is always on the clients' network.
        let may_be_elsewhere = id != NodeId(0);
        match self.rng.u8(..24) {
            0..=2 => spec.without(self.pick(&SERVICES)),
            3 if may_be_elsewhere => spec.network(Network::cluster(5, 8)),
            4 if may_be_elsewhere => spec.network(Network::shard(66, 900)),
            5 => spec.without(Service::Relay),
            _ => spec,
        }
    }

    /// The settings of one client.
    fn settings(&mut self) -> Vec<Setting> {
        // One client in this many gets each setting.
        let candidates = [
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
        for (odds, setting) in candidates {
            // A relay client cannot verify proofs, and is refused on a network that needs them.
            let is_refused = setting == Setting::Proofs && settings.contains(&Setting::Relay);
            if self.one_in(odds) && !is_refused {
                settings.push(setting);
            }
        }
        settings
    }

    /// The mode is no fault that competes with the others, so it is drawn apart from them, by `rng`.
    fn low_power(&self, mut rng: Rng, length: Duration) -> Option<Step> {
        if rng.u32(..LOW_POWER_ODDS) != 0 {
            return None;
        }
        let client = self.clients[rng.usize(..self.clients.len())];
        let at = if rng.bool() { Duration::ZERO } else { secs(rng.u64(..length.as_secs())) };
        let duration = secs(rng.u64(1..=LONGEST_LOW_POWER_SECONDS));
        Some(Step { at, action: Action::Fault(Fault::LowPower(client), duration) })
    }

    /// One scenario in three has a theme.
    fn theme(&mut self) -> Option<&'static Theme> {
        self.one_in(3).then(|| &THEMES[self.rng.usize(..THEMES.len())])
    }
}

/// Single picks.
impl Generator {
    fn any_client(&mut self) -> ClientId {
        self.clients[self.rng.usize(..self.clients.len())]
    }

    fn any_node(&mut self) -> NodeId {
        NodeId(self.rng.usize(..self.node_count))
    }

    fn any_topic(&mut self) -> usize {
        self.rng.usize(..self.topic_count)
    }

    /// A time from one millisecond to `limit`.
    fn time_up_to(&mut self, limit: Duration) -> Duration {
        millis(self.rng.u64(1..=limit.as_millis() as u64))
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }
}
